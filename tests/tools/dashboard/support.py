"""Shared by the dashboard's tests. STEADYHAND_SCREENSHOTS names a directory for screenshots of the page."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import msgspec

from steadyhand.tools import launch

DAEMON_SETTINGS = ["daemon.watchdog_s=2", "recording.enabled=false"]
PAGE_NAME = "dashboard page abc123"
LIST_CONTROLS = """() => [...document.querySelectorAll("button, select, .pad canvas, #bench canvas")].map((control) => {
    const { x, y, width, height } = control.getBoundingClientRect();
    const isCovered = document.elementFromPoint(x + width / 2, y + height / 2)?.closest("button, select, canvas") !== control;
    const isTestable = y > 0 && y + height < innerHeight && control.checkVisibility({ visibilityProperty: true });
    const label = control.firstChild?.textContent ?? "canvas";
    return { label, box: [x, y, width, height], isBroken: isTestable && (isCovered || control.scrollWidth > control.clientWidth) };
})"""  # noqa: E501


def read_sample(lab, feed):
    """Advances the virtual `lab`, and returns what the server would then send."""
    lab.run(0.2)
    sample = msgspec.to_builtins(feed.read_sample(), enc_hook=lambda value: value.tolist())
    for loop in sample["status"]["loops"].values():
        loop["pid"] = 1  # a virtual loop has no process
    return sample


@contextlib.contextmanager
def start_dashboard(endpoint):
    """Yields the page's address and the server's process."""
    with launch.run_command("dashboard", "--no-open", "--endpoint", endpoint, output=subprocess.PIPE) as process:
        yield process.stdout.readline().split()[-1].decode(), process


def save_screenshot(page, name, delay_s=0):
    if directory := os.environ.get("STEADYHAND_SCREENSHOTS"):
        page.wait_for_timeout(1000 * delay_s)
        page.screenshot(path=Path(directory, f"{name}.png"))


def click_until(button, condition):
    """On an overloaded machine a heartbeat can be late, which rightly drops a click or cancels its motion."""
    deadline_s = time.monotonic() + 60
    next_click_s = 0
    while not condition():
        assert time.monotonic() < deadline_s, button.page.inner_text("body")
        if time.monotonic() > next_click_s and button.is_visible() and button.is_enabled():
            button.click(force=True)
            next_click_s = time.monotonic() + 5
        button.page.wait_for_timeout(30)
