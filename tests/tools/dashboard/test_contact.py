import pytest

from steadyhand.daemon.kinds.arm.kind import ArmKind
from steadyhand.tools.dashboard.feed import PageFeed

from .support import LIST_CONTROLS, PAGE_NAME, read_sample, save_screenshot


@pytest.mark.slow
def test_buttons_begin_contact_and_fit_and_plot_shows_force(make_virtual_lab, page, show_sample):
    lab = make_virtual_lab("sim-contact", "stylus.rate_hz=100")
    client = lab.client(PAGE_NAME)
    client.enable()
    client.sleep(0.5)
    rig = lab.supervisor.rig
    display = ArmKind.make_display(rig, rig.arm)
    controls = display.build_controls()
    buttons = {button.label: button for row in (controls.motions, *controls.jog_rows) for button in row}
    buttons["Touch tissue"].start_motion(client)
    assert client.status().loops["arm"].detail["contact"] == "approaching"
    assert buttons["Hold 2 N"].start_motion(client).wait(10)
    feed = PageFeed(lab.client(), lab.client())
    watch = client.watch("arm")
    for _ in range(5):
        show_sample(read_sample(lab, feed))
    assert display.compute_live_rows(watch.read())["Contact force"][-1][1:] == pytest.approx([2, 2], abs=0.1)
    save_screenshot(page, "contact", 0.5)
    assert page.get_by_text("Contact force").is_visible()
    assert not [control for control in page.evaluate(LIST_CONTROLS) if control["isBroken"]]
