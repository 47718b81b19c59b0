import shutil
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from steadyhand.tools import dashboard

STATIC_DIRECTORY = Path(dashboard.__file__).parent / "static"
expect.set_options(timeout=90_000)


@pytest.fixture
def endpoint(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('d')}/c"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        # Scrollbars take space, as they do on a desktop.
        options = {"args": ["--disable-gpu"], "ignore_default_args": ["--hide-scrollbars"]}
        with playwright.chromium.launch(executable_path=chromium, **options) as launched:
            yield launched


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport={"width": 1366, "height": 768}) as opened:
        opened.set_default_timeout(90_000)
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert not errors


@pytest.fixture
def show_sample(page):
    """Opens the page with a fake WebSocket, and returns a function that delivers a sample to it."""

    def serve_file(route):
        name = Path(urlsplit(route.request.url).path).name or "index.html"
        if (STATIC_DIRECTORY / name).is_file():
            route.fulfill(path=STATIC_DIRECTORY / name)
        elif name == "live":
            route.abort()
        # An upload is never answered.

    def deliver_sample(sample):
        script = "text => { Object.assign(feed, { sample: JSON.parse(text), isSilent: false }).tick(); }"
        page.evaluate(script, msgspec.json.encode(sample).decode())

    page.route("**/*", serve_file)
    page.add_init_script(path=Path(__file__).with_name("fake_socket.js"))
    page.goto("http://127.0.0.1/#token")
    return deliver_sample


def pytest_itemcollected(item):
    """Chromium has a session of its own, so it would not inherit an idle worker's priority."""
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.real_clock)
