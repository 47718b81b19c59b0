"""What a page set moving stops within 1 s of any failure between it and the daemon, by the plant's true state."""

import asyncio
import contextlib
import ctypes
import functools
import signal
import threading
import time

import numpy as np
import pytest
from aiohttp import web
from playwright.sync_api import expect
from yarl import URL

from steadyhand import Client
from steadyhand.tools import launch
from steadyhand.tools.dashboard.server import create_application

from .support import DAEMON_SETTINGS, click_until, save_screenshot, start_dashboard

pytestmark = pytest.mark.processes
OUTAGE_S = 1.3
REST_TOLERANCE_RAD = 0.004  # the circle covers this in 30 ms


class BlockableProxy:
    """Forwards a loopback port. While `blocked` is set it delays all data, as TCP does when packets are dropped."""

    def __init__(self, server_port):
        self.blocked = threading.Event()
        self._server_port = server_port

    async def forward_connection(self, page_reader, page_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._server_port)
        await asyncio.gather(
            self._copy_stream(page_reader, server_writer),
            self._copy_stream(server_reader, page_writer),
        )

    async def _copy_stream(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                while self.blocked.is_set():
                    await asyncio.sleep(0.01)
                writer.write(data)


@pytest.fixture(scope="module")
def daemon():
    with launch.run_daemon("sim-continuum", [*DAEMON_SETTINGS, "continuum.rate_hz=500"]) as started:
        yield started


@pytest.fixture
def lab(daemon):
    with Client(daemon.endpoint, timeout_s=10) as client:
        yield client


@pytest.fixture
def submit():
    """A function that runs a coroutine on an event loop in another thread, and returns its future."""
    loop = asyncio.new_event_loop()
    finished = asyncio.Event()
    thread = threading.Thread(target=asyncio.run, args=(finished.wait(),), kwargs={"loop_factory": lambda: loop})
    thread.start()
    yield functools.partial(asyncio.run_coroutine_threadsafe, loop=loop)
    loop.call_soon_threadsafe(finished.set)
    thread.join()


@pytest.fixture
def address(daemon, submit, page):
    """The page's address, on a server in this process."""
    runner = web.AppRunner(create_application(daemon.endpoint, "secret"))
    submit(runner.setup()).result()
    submit(web.TCPSite(runner, "127.0.0.1", 0).start()).result()
    yield URL.build(scheme="http", host="127.0.0.1", port=runner.addresses[0][1], path="/", fragment="secret")
    page.goto("about:blank")
    submit(runner.cleanup()).result()


def check_motion_stops(page, lab, address, begin_failure, end_failure=lambda: None, is_page_running=True):
    lab.enable()
    page.goto(str(address))
    play_button = page.get_by_text("Play circle")

    def is_moving():
        before = lab.newest("truth/continuum")["joints"]
        time.sleep(0.1)
        distance_rad = np.linalg.norm(lab.newest("truth/continuum")["joints"] - before)
        return distance_rad > REST_TOLERANCE_RAD and lab.status().robots["continuum"].activity == "play"

    click_until(play_button, is_moving)
    truth = lab.watch("truth/continuum")
    failure_s = time.monotonic()
    begin_failure()
    try:
        if is_page_running:
            play_button.click(force=True)
            expect(page.locator("#outage")).to_contain_text("Stop is not working: the dashboard's server")
            save_screenshot(page, "server failed")
        time.sleep(max(0, failure_s + OUTAGE_S - time.monotonic()))
    finally:
        end_failure()
    expect(page.locator("#outage")).to_be_hidden()
    page.wait_for_timeout(300)

    records = truth.read()
    elapsed_s = records["stamp_ns"] / 1e9 - failure_s
    moving = np.linalg.norm(records["joints"] - records["joints"][-1], axis=1) > REST_TOLERANCE_RAD
    assert moving.any()
    assert elapsed_s[moving].max() < 1
    assert lab.status().robots["continuum"].activity is None


def test_motion_stops_when_server_process_is_stopped(page, lab, daemon):
    with start_dashboard(daemon.endpoint) as (address, server):
        stop, resume = (functools.partial(server.send_signal, number) for number in (signal.SIGSTOP, signal.SIGCONT))
        check_motion_stops(page, lab, address, stop, resume)
        expect(page.locator("#errors")).to_contain_text('"Play circle"')


def test_motion_stops_when_server_event_loop_hangs(page, lab, address, submit):
    released = threading.Event()

    async def block_event_loop():
        released.wait(60)

    check_motion_stops(page, lab, address, lambda: submit(block_event_loop()), released.set)


def test_motion_stops_when_server_holds_gil(page, lab, address):
    hold_gil = functools.partial(ctypes.PyDLL(None).usleep, round(1e6 * OUTAGE_S))
    check_motion_stops(page, lab, address, hold_gil, is_page_running=False)


def test_motion_stops_when_network_drops_traffic(page, lab, address, submit):
    proxy = BlockableProxy(address.port)
    listener = submit(asyncio.start_server(proxy.forward_connection, "127.0.0.1", 0)).result()
    proxy_address = address.with_port(listener.sockets[0].getsockname()[1])
    with contextlib.closing(listener):
        check_motion_stops(page, lab, proxy_address, proxy.blocked.set, proxy.blocked.clear)
    expect(page.locator("#errors")).to_contain_text('"Play circle"')
