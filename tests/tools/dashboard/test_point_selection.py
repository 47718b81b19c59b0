"""A click on the camera's image selects the point of the surface."""

import base64
import json

import msgspec
import pytest
from playwright.sync_api import expect

from steadyhand import Refused
from steadyhand.tools.dashboard.actions import Action
from steadyhand.tools.dashboard.feed import PageFeed

from .support import read_sample, save_screenshot


@pytest.mark.parametrize("is_swapped", [False, True])
def test_click_selects_the_pixel_under_the_pointer(make_virtual_lab, page, show_sample, is_swapped):
    lab = make_virtual_lab("sim-surface", f"camera.sim.swapped={json.dumps(is_swapped)}")
    client = lab.client()
    feed = PageFeed(client, client)
    lab.run(0.3)
    show_sample(read_sample(lab, feed))
    image = feed.read_camera_image()
    page.evaluate(
        "image => setInterval(feed.deliver, 100, image)", {**image, "jpeg": base64.b64encode(image["jpeg"]).decode()}
    )
    expect(page.locator("#camera-note")).to_contain_text("tracking; click")
    save_screenshot(page, "surface")
    canvas = page.locator("#camera canvas")
    box = canvas.bounding_box()
    scale = min(box["width"] / 2560, box["height"] / 1024)
    x = box["width"] / 2 + (806 + 1280 * is_swapped - 1280) * scale
    canvas.click(position={"x": x, "y": box["height"] / 2 + (460 - 512) * scale})
    action = msgspec.convert(page.evaluate("feed.actions")[0], Action)
    client.select_point(*feed.locate_click(action.frame_stamp_s, action.x, action.y))
    assert client.newest("topic/surface")["pixel"] == pytest.approx([806, 460], abs=1.5 / scale)
    with pytest.raises(Refused, match="left camera's image"):
        feed.locate_click(action.frame_stamp_s, (action.x + 0.5) % 1, action.y)
    with pytest.raises(Refused, match="out of date"):
        feed.locate_click(-1.0, action.x, action.y)
