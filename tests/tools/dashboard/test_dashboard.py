"""The page in headless Chromium, against a running daemon."""

import functools
import os
import signal

import pytest
import waiting
from playwright.sync_api import expect

from steadyhand import Client
from steadyhand.tools import launch

from .support import DAEMON_SETTINGS, click_until, save_screenshot, start_dashboard

pytestmark = pytest.mark.processes
wait_until = functools.partial(waiting.wait_until, timeout_s=60)


@pytest.mark.slow
def test_page_session_from_enable_through_daemon_crash_and_restart(page, endpoint, tmp_path):
    state = page.locator("#lab-state")
    continuum, arm, tissue = (page.locator(f"[data-robot={name}]") for name in ("continuum", "arm", "tissue"))

    def click_button(card, label, result, expected_text):
        button = card.get_by_role("button", name=label, exact=True)
        click_until(button, lambda: expected_text in result.text_content())

    with start_dashboard(endpoint) as (address, server), Client(endpoint, timeout_s=10) as client:
        with launch.run_daemon("sim-lab", DAEMON_SETTINGS, endpoint=endpoint) as daemon:
            page.goto(address)
            expect(state).to_have_text("DISABLED")
            expect(continuum.get_by_text("Play circle")).to_be_disabled()
            click_button(page, "Enable all", state, "ENABLED")
            expect(page.locator("#camera-note")).to_have_text("markers found: 3")

            click_button(continuum, "+y", continuum, "Held by this page")
            wait_until(lambda: client.continuum.setpoint_js().position == pytest.approx([1.571, 0.05], abs=0.02))
            (tmp_path / "<b>x.csv").write_text("not a track")
            with page.expect_file_chooser() as chooser:
                tissue.get_by_text("Play file…").click()
            chooser.value.set_files(tmp_path / "<b>x.csv")
            expect(page.locator("#errors")).to_contain_text("<b>x.csv: ")
            page.click("#clear")

            for card, label, expected_detail in [
                (continuum, "Play circle", "Playing · controller: network"),
                (arm, "Follow tissue", "Following · predictor: adaptive"),
                (tissue, "Play heartbeat", "Playing"),
            ]:
                click_button(card, label, card.locator(".detail"), expected_detail)

            def steer_left():
                page.locator(".pad canvas").press("ArrowLeft", delay=300)
                return client.newest("arm")["operator_m"][0] < -0.001

            click_until(arm.get_by_text("Follow tissue"), steer_left)
            wait_until(lambda: not client.status().loops["stylus"].detail["gripped"])
            save_screenshot(page, "moving", delay_s=25)

            page.set_viewport_size({"width": 390, "height": 700})
            save_screenshot(page, "narrow", delay_s=1)
            page.mouse.wheel(0, 5000)
            expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
            page.locator("#stop").click()
            page.set_viewport_size({"width": 1366, "height": 768})
            page.mouse.wheel(0, -5000)
            expect(state).to_have_text("PAUSED")

            os.kill(client.status().loops["servo"].pid, signal.SIGKILL)
            expect(arm.locator(".fault")).to_contain_text("The servo loop was killed by SIGKILL. It is started again")
            save_screenshot(page, "fault", delay_s=1)
            daemon.process.kill()
            expect(page.locator("#outage")).to_contain_text("Contact with the daemon is lost")
            expect(state).to_have_text("UNKNOWN")
            expect(page.locator("#loops")).to_be_hidden()
            save_screenshot(page, "outage")

        with launch.run_daemon("sim-continuum", DAEMON_SETTINGS, endpoint=endpoint):
            expect(state).to_have_text("DISABLED")
            expect(arm).to_be_hidden()
            expect(page.locator("body")).to_contain_text("Reload the page")  # this robot's card has no Follow
            page.reload()
            click_button(page, "Enable all", state, "ENABLED")
            click_button(continuum, "Play circle", continuum.locator(".detail"), "Playing")
            save_screenshot(page, "continuum", delay_s=4)
            page.reload()  # a page that closes takes its motion with it
            expect(continuum.locator(".detail")).to_contain_text("Holding")
            server.terminate()
            expect(page.locator("#outage")).to_contain_text("Stop is not working: the dashboard's server")
