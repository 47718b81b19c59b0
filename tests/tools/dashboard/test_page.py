"""The page in Chromium, with a fake WebSocket that delivers samples of labs on the virtual clock."""

import copy

import pytest
from playwright.sync_api import expect

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.dashboard.feed import PageFeed

from .support import LIST_CONTROLS, PAGE_NAME, read_sample, save_screenshot

LONG_TEXT = "a long <b>text</b> with `code` in it, " * 12 + "W" * 200


@pytest.fixture(scope="module")
def samples():
    """What the server would send in each state."""
    collected = {}

    def collect_sample(name):
        collected[name] = read_sample(lab, feed)

    with VirtualLab(load_rig("sim-lab", [])) as lab:
        feed = PageFeed(lab.client(), lab.client())
        page_client = lab.client(PAGE_NAME)
        demo_client = lab.client("steadyhand demo")
        collect_sample("disabled")
        page_client.enable()
        collect_sample("enabled")
        page_client.hand((0, 0, 0))
        page_client.arm.follow(compensate=False)
        collect_sample("stylus only")
        page_client.arm.follow()
        collect_sample("following")
        lab.client("steadyhand stop").stop()
        collect_sample("stopped")
        page_client.resume()
        collect_sample("resumed")
        demo_client.arm.follow()
        demo_client.continuum.move_jp([0, 0.5])
        collect_sample("demo")
        lab.driver("continuum").fail("broken tendon")
        lab.run(1)
        collect_sample("fault")
    with VirtualLab(load_rig("sim-continuum", [])) as lab:
        feed = PageFeed(lab.client(), lab.client())
        client = lab.client(PAGE_NAME)
        feed.read_sample()
        client.enable()
        collect_sample("continuum")
        for index, plane_rad in enumerate([0, 1.6, 3.1, -1.6]):
            client.continuum.move_jp([plane_rad, 1.5]).wait()
            collect_sample(f"continuum bent {index}")

    status = collected.setdefault("long text", copy.deepcopy(collected["following"]))["status"]
    status["rig"] = LONG_TEXT
    status["recording"]["problem"] = LONG_TEXT
    status["loops"]["arm"]["driver"] = LONG_TEXT
    status["robots"]["continuum"] |= {"state": "FAULT", "fault": {"cause": LONG_TEXT, "remedy": LONG_TEXT}}
    status["robots"]["arm"] |= {"owner": LONG_TEXT, "shortfall": LONG_TEXT, "calibrating": True}
    status["robots"]["tissue"] |= {"state": "PAUSED", "pause_reason": LONG_TEXT}
    status["ready"] = False
    collected["outage"] = {"outage": LONG_TEXT}
    return collected


@pytest.fixture
def show(show_sample, samples):
    """A function that shows a sample, or the sample of that name."""
    return lambda sample: show_sample(samples[sample] if isinstance(sample, str) else sample)


def get_card(page, robot):
    return page.locator(f"[data-robot={robot}]")


@pytest.mark.parametrize("width", [390, 761, 1101, 1366])
def test_no_control_moves_changes_label_or_is_covered_in_any_state(page, show, samples, width):
    def check_controls(state):
        save_screenshot(page, f"{width} {state}")
        controls = page.evaluate(LIST_CONTROLS)
        assert controls == expected, state
        assert page.evaluate("document.documentElement.scrollWidth") <= width, state

    page.set_viewport_size({"width": width, "height": 800})
    show("disabled")
    expected = page.evaluate(LIST_CONTROLS)
    assert len(expected) > 40
    assert all(control["box"][2] >= 24 and not control["isBroken"] for control in expected)
    for name in samples:
        if "bent" not in name:
            show(name)
            check_controls(name)
    show("enabled")
    for kind, message in [("notes", [LONG_TEXT]), ("error", LONG_TEXT)]:
        page.evaluate("message => feed.deliver(message)", {kind: message})
        check_controls(kind)
    page.evaluate("feed.isSilent = true; feed.close()")
    check_controls("dead server")


def test_double_click_on_enable_of_faulted_robot_sends_nothing_else(page, show):
    show("fault")
    box = get_card(page, "continuum").get_by_text("Enable", exact=True).bounding_box()
    for state in ("enabled", "stopped", "enabled"):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        show(state)
    assert [(action["verb"], action["robot"]) for action in page.evaluate("feed.actions")] == [("enable", "continuum")]


def test_cards_name_owner_pause_reason_and_follow_mode(page, show, samples):
    arm = get_card(page, "arm")
    for state, expected_owner, expected_detail in [
        ("stylus only", "Held by this page", "Following the stylus only"),
        ("following", "Held by this page", "Following · predictor: adaptive"),
        ("stopped", "Stopped by steadyhand stop.", "Holding"),
        ("resumed", "No client holds it", "Holding"),
        ("demo", "Held by steadyhand demo", "Following · predictor: adaptive"),
    ]:
        show(state)
        assert arm.locator(".owner, .detail").all_text_contents() == [expected_owner, expected_detail]
        assert ("The demo is in control" in page.inner_text("#notices")) == (state == "demo")
    assert arm.get_by_text("+x").is_disabled()
    assert arm.get_by_text("Pause", exact=True).is_enabled()
    show("fault")
    assert arm.locator(".owner").inner_text().startswith("Paused by a fault of continuum: ")
    assert "controller" not in get_card(page, "continuum").inner_text()
    page.get_by_text("Resume all").click()
    assert [action["robot"] for action in page.evaluate("feed.actions")] == ["arm", "tissue"]

    sample = copy.deepcopy(samples["enabled"])
    sample["status"]["recording"]["problem"] = LONG_TEXT
    show(sample)
    assert page.inner_text("#conditions") == "Recorder: " + LONG_TEXT.replace("`", "")


def test_dead_loop_shows_no_figures(page, show, samples):
    sample = copy.deepcopy(samples["enabled"])
    sample["status"]["loops"]["servo"]["pid"] = None
    show(sample)
    assert page.locator("#loops tr", has_text="servo").inner_text().split("\t")[4:] == ["not running", *"\u2013" * 3]


def test_error_stays_until_cleared(page, show):
    show("enabled")
    for message in ({"error": "run `steadyhand check` on <b>x</b>"}, {"notes": []}, {"notes": ["fitted"]}):
        page.evaluate("message => feed.deliver(message)", message)
    assert page.inner_text("#notices").split("\n\n") == ["run steadyhand check on <b>x</b>", "fitted"]
    page.click("#clear")
    assert not page.inner_text("#notices")


def test_banner_names_failed_party(page, show):
    show({"outage": "no daemon answered"})
    assert page.inner_text("#outage") == "Stop is not working. Contact with the daemon is lost: no daemon answered"
    show("enabled")
    assert page.get_attribute("#stop", "class") == ""
    script = "feed.deliver({ heartbeat_s: 1, is_lease_valid: false }); document.querySelector('#stop').className"
    assert page.evaluate(script) == "failed"
    show("enabled")
    page.evaluate("feed.isSilent = true")
    expect(page.locator("#outage")).to_contain_text("Stop is not working: the dashboard's server")
    assert "daemon" not in page.inner_text("#outage")
    assert page.inner_text("#outage code") == "steadyhand stop --endpoint ipc:///run/lab/command"
    assert page.get_attribute("#stop", "class") == "failed"
    page.keyboard.press("Escape")
    assert 'did not confirm "stop"' in page.inner_text("#errors")


def test_stop_is_sent_during_upload_and_cancels_it(page, show):
    show("enabled")
    with page.expect_file_chooser() as chooser:
        get_card(page, "tissue").get_by_text("Play file…").click()
    with page.expect_request("**/upload/abc123/tissue?token=token"):
        chooser.value.set_files({"name": "big.csv", "mimeType": "text/csv", "buffer": b"0,0,0\n"})
    page.keyboard.press("Escape")
    expect(page.locator("#errors")).to_contain_text("big.csv was not played")
    assert [action["verb"] for action in page.evaluate("feed.actions")] == ["stop"]


def test_key_steering_distance_is_proportional_to_time_without_timer_ticks(page, show):
    show("following")
    duration_ms, position_m = page.evaluate("""() => {
        const canvas = document.querySelector(".pad canvas");
        const down = new KeyboardEvent("keydown", { key: "ArrowRight" });
        canvas.dispatchEvent(down);
        while (performance.now() < down.timeStamp + 200);
        const up = new KeyboardEvent("keyup", { key: "ArrowRight" });
        canvas.dispatchEvent(up);
        return [up.timeStamp - down.timeStamp, feed.actions.at(-1).position];
    }""")
    assert position_m == pytest.approx([min(0.075, 0.04 * duration_ms / 1000), 0, 0])


def find_colour_bounds(page, selector, colour):
    """Returns the left, top, right and bottom margins in pixels around the pixels of that colour."""
    return page.eval_on_selector(
        selector,
        """(canvas, colour) => {
            const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const indices = [...Array(width * height).keys()].filter((i) => colour.every((c, j) => data[4 * i + j] === c));
            const [xs, ys] = [indices.map((i) => i % width), indices.map((i) => Math.floor(i / width))];
            return indices.length && [Math.min(...xs), Math.min(...ys), width - Math.max(...xs), height - Math.max(...ys)];
        }""",  # noqa: E501
        [*colour, 255],
    )


def test_bench_keeps_continuum_tip_in_frame(page, show, samples):
    for name in filter(lambda name: name.startswith("continuum"), samples):
        show(name)
        save_screenshot(page, f"bench {name}")
        assert min(find_colour_bounds(page, "#bench canvas", (0x33, 0x33, 0x33))) > 10, name


@pytest.mark.slow
def test_pad_marks_tool_outside_it_at_edge(page, show, samples):
    sample = copy.deepcopy(samples["following"])
    stamp_s = sample["status"]["stamp_s"]
    for x_mm in (0, 60):
        sample["series"]["arm/Tool, seen from the tissue"] = [[stamp_s, x_mm, 0, 0]]
        show(sample)
    save_screenshot(page, "pad")
    assert 0 < find_colour_bounds(page, ".pad canvas", (0xD5, 0x5E, 0x00))[2] < 15
