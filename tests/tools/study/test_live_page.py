"""The task page: its socket, and a whole session in a browser against a real-time daemon."""

import asyncio
import csv
import json
import shutil
import signal
import subprocess
import time
from urllib.parse import urlsplit

import aiohttp
import pytest
from helpers.task_studies import write_task_study
from playwright.sync_api import sync_playwright

from steadyhand import Client
from steadyhand.tools import launch
from steadyhand.tools.study.live.console import Console, Prompt
from steadyhand.tools.study.live.options import LiveOptions
from steadyhand.tools.study.live.page_server import serve_task_page


def confirm_until_trial_runs(page, state):
    """On an overloaded machine a click can be late, which rightly drops it. Returns the trial's heading."""
    deadline_s = time.monotonic() + 90
    while not state.get("view"):
        assert time.monotonic() < deadline_s, state
        if box := page.locator("#task button").bounding_box():
            page.mouse.click(box["x"] + 20, box["y"] + 20)
        page.wait_for_timeout(300)
    page.wait_for_selector("#task canvas.steerable")
    return state["heading"]


def drag_to_goal(page, state):
    """Steer by the latest `state` that the page has received, until the trial ends."""
    y_px = 550
    page.mouse.move(640, y_px)
    page.mouse.down()
    while view := state["view"]:
        y_px -= 1000 * (0.008 - view["tool_m"][1])
        page.mouse.move(640, y_px)
        page.wait_for_timeout(80)
    page.mouse.up()


def test_socket_needs_token_and_carries_confirmation():
    console = Console("person", accepts_piped_input=False)
    prompt = Prompt("Move.", "Go")
    console.show_prompt(prompt)

    async def confirm_prompt(host, token):
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"ws://{host}/task?token={token}", origin=f"http://{host}") as socket,
        ):
            state = await socket.receive_json()
            await socket.send_json({"stamp_s": state["stamp_s"], "confirmed_prompt_id": state["prompt_id"]})
            return state

    with serve_task_page(console, LiveOptions("a", False, None, 0, False)) as address:
        url = urlsplit(address)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            asyncio.run(confirm_prompt(url.netloc, "wrong"))
        assert not console.poll_confirmation(prompt)
        assert asyncio.run(confirm_prompt(url.netloc, url.fragment))["prompt"]["button"] == "Go"
        assert console.poll_confirmation(prompt)


def test_page_receives_nothing_that_reveals_the_condition(make_virtual_lab, monkeypatch):
    lab = make_virtual_lab("sim-teleop", "stylus.rate_hz=250", "servo.predictor=kalman")
    client = lab.client()
    client.enable()
    client.sleep(0.3)
    client.arm.follow()
    client.sleep(0.1)
    monkeypatch.setattr("steadyhand.tools.dashboard.page.Client", lambda endpoint, **options: lab.client())

    async def receive_sample(host, token):
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"ws://{host}/live?token={token}", origin=f"http://{host}") as socket,
        ):
            return await anext(message.data async for message in socket if "status" in message.json())

    with serve_task_page(Console("person", False), LiveOptions("a", False, None, 0, False)) as address:
        url = urlsplit(address)
        text = asyncio.run(receive_sample(url.netloc, url.fragment))
    assert "kalman" not in text
    assert "compensat" not in text
    sample = json.loads(text)
    assert sample["status"]["robots"]["arm"]["state"] == "ENABLED"
    assert not (sample["parts"] or sample["series"] or sample["outlines"])


@pytest.mark.slow
@pytest.mark.processes
def test_pointer_completes_trial_and_interrupt_stops_robots(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    task = 'kind = "touch"\npoints_m = [[0, 0.008]]\nradius_m = 0.004\nwarm_up_s = 0\ntimeout_s = 15'
    study = write_task_study(tmp_path, '[conditions]\n"stylus.link.delay_s" = [0.05, 0.1]', task)
    settings = ["daemon.watchdog_s=5", "recording.enabled=false", "stylus.rate_hz=250"]
    arguments = ["study", str(study.path), f"--output={tmp_path}/out", "--live", "--participant=007", "--no-open"]
    with (
        launch.run_daemon("sim-teleop", settings) as daemon,
        launch.run_command(*arguments, f"--endpoint={daemon.endpoint}", output=subprocess.PIPE) as process,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]) as browser,
        Client(daemon.endpoint, timeout_s=30) as client,
    ):
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        state = {}
        page_errors = []
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("websocket", lambda socket: socket.on("framereceived", lambda text: state.update(json.loads(text))))
        page.goto(next(line for line in process.stdout if line.startswith(b"Dashboard")).split()[-1].decode())
        while (heading := confirm_until_trial_runs(page, state)) != "Trial 2 of 2":
            drag_to_goal(page, state)
        assert page.inner_text("#task h2") == f"{heading}Simulated hand"
        assert not page.locator("[data-robot], #plots canvas").count()
        assert not page_errors
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=90)
        assert process.returncode == 130, output
        assert client.status().state == "PAUSED"
        assert client.rig()["stylus"]["link"]["delay_s"] == 0
    (row,) = csv.DictReader((tmp_path / "out/trials.csv").read_text().splitlines())
    assert (row["participant"], row["status"], row["operator"]) == ("007", "completed", "simulated hand")
