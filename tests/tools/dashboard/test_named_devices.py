"""A rig with several devices of each kind under a lab's own names: the page, its commands and `status`."""

import contextlib
import json

import click
import numpy as np
import pytest
from click.testing import CliRunner
from helpers.urdf_arms import PANDA

from steadyhand.configs.rig import Rig
from steadyhand.configs.schema import validate_table
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.kind import Kind
from steadyhand.daemon.kinds.tissue.kind import TissueKind
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools import cli, operate
from steadyhand.tools.dashboard.actions import HandAction, MotionAction
from steadyhand.tools.dashboard.controls import RobotControls
from steadyhand.tools.dashboard.feed import PageFeed

from .support import LIST_CONTROLS, PAGE_NAME, read_sample, save_screenshot

LONG_NAME = "a-continuum-robot-with-long-name"
TABLES = {
    "constructor": {"kind": "continuum"},  # every JavaScript object has a property of this name
    LONG_NAME: {"kind": "continuum", "base_position_m": [0.6, -0.15, 0.1], "base_rpy_rad": [0, 1.0, 0]},
    "elite": {"kind": "arm"},
    "panda": {"kind": "arm", "model": str(PANDA), "base_position_m": [0.42, 0.6, -0.15], "base_rpy_rad": [0, 0, -1.57]},
    "touch1": {"kind": "stylus", "arm": "elite"},
    "touch2": {"kind": "stylus", "arm": "panda"},
    "phantom": {"kind": "tissue"},
    "aurora": {"kind": "sensor", "attached_to": "panda"},
    "nano": {"kind": "sensor", "measures": ["force"], "sim": {"force_n": [0, -1.5, 0.5]}},
}
ROBOT_NAMES = ["constructor", LONG_NAME, "elite", "panda", "phantom"]


@pytest.fixture(scope="module")
def lab():
    with VirtualLab(validate_table(Rig, TABLES, "rig")) as started:
        yield started


@pytest.fixture
def client(lab):
    page_client = lab.client(PAGE_NAME)
    page_client.enable()
    page_client.resume()
    yield page_client
    page_client.stop()
    page_client.sleep(0.1)


def read_true_positions_mm(client):
    return {name: 1e3 * client.newest(f"truth/{name}")["marker_m"] for name in ROBOT_NAMES}


def list_moved_robots(client, start_motion):
    before_mm = read_true_positions_mm(client)
    start_motion()
    client.sleep(0.7)
    return [name for name, mm in read_true_positions_mm(client).items() if np.linalg.norm(mm - before_mm[name]) > 1]


@pytest.mark.parametrize("name", [LONG_NAME, "panda"])
def test_jog_moves_only_its_robot(client, name):
    controls = RobotControls(client, name)
    assert list_moved_robots(client, lambda: controls.submit_command(MotionAction(name, "+y", stamp_s=0)).result()) == [
        name
    ]


def test_pad_steers_only_its_arm(client):
    controls = RobotControls(client, "panda")

    def steer():
        controls.submit_command(MotionAction("panda", "Stylus only", stamp_s=0)).result()
        for x_m in np.linspace(0, 0.03, 10):
            client.sleep(0.03)
            controls.submit_hand(HandAction("panda", (float(x_m), 0, 0), True, stamp_s=0)).result()

    assert list_moved_robots(client, steer) == ["panda"]
    controls.open_clutch(client)
    client.sleep(0.05)
    assert not client.status().loops["touch2"].detail["gripped"]


@pytest.mark.parametrize(
    ("name", "expected_error"), [("phantom", "phantom has no motion 'Play circle'"), ("other", "it has constructor, ")]
)
def test_undeclared_motion_is_refused(client, name, expected_error):
    with pytest.raises(Refused, match=expected_error):
        RobotControls(client, name).submit_command(MotionAction(name, "Play circle", stamp_s=0)).result()


@pytest.mark.parametrize("width", [390, 1366])
def test_page_shows_and_addresses_each_device(lab, client, page, show_sample, monkeypatch, width):
    for hook in ("make_display", "list_plots"):  # as for a kind that declares neither
        monkeypatch.setattr(TissueKind, hook, getattr(Kind, hook))
    feed = PageFeed(client, client)
    feed.read_sample()
    client["panda"].follow(compensate=False)
    sample = read_sample(lab, feed)
    assert {name: len(outline["points_m"]) for name, outline in sample["outlines"].items() if outline} == {
        "constructor": 9,
        LONG_NAME: 9,
        "elite": 9,
        "panda": 10,
        "aurora": 1,
    }
    assert sample["series"]["nano/Force"][-1][1:] == pytest.approx([0, -1.5, 0.5], abs=0.05)

    page.set_viewport_size({"width": width, "height": 900})
    show_sample(sample)
    save_screenshot(page, f"{width} named devices")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not [control for control in page.evaluate(LIST_CONTROLS) if control["isBroken"]]
    assert page.locator("[data-robot]").evaluate_all("cards => cards.map((card) => card.dataset.robot)") == ROBOT_NAMES
    assert page.locator("[data-robot=phantom] button").count() == 4
    page.locator(f"[data-robot={LONG_NAME}]").get_by_text("+x").click()
    for name in ("elite", "panda"):
        page.locator(f".pad[data-device={name}] canvas").press("ArrowLeft")
    actions = page.evaluate("feed.actions")
    assert {(action["do"], action["robot"]) for action in actions} == {("motion", LONG_NAME), ("hand", "panda")}


@pytest.fixture
def run_command(client, monkeypatch):
    monkeypatch.setattr(operate, "Client", lambda *arguments, **options: contextlib.nullcontext(client))
    return lambda *arguments: CliRunner().invoke(cli.main, arguments)


def test_cli_takes_rig_names_and_lists_them_for_unknown_one(run_command):
    assert run_command("move", "panda", "--pose", "start").output.startswith("panda is at ")
    assert "needs constructor.start_rad" in run_command("move", "constructor", "--pose", "start").output
    robots = json.loads(run_command("stop", "elite", "--json").output)["robots"]
    assert [name for name, robot in robots.items() if robot["state"] == "PAUSED"] == ["elite"]
    for arguments in (["stop", "other"], ["move", "other", "0"], ["move", "other", "--pose", "park"]):
        result = run_command(*arguments)
        assert result.exit_code == 2
        assert f"it has {', '.join(ROBOT_NAMES)}" in result.output


def test_status_shows_kinds_in_aligned_columns(client):
    lines = click.unstyle(operate.format_status(client.status())).splitlines()
    assert len({line.index("ENABLED") for line in lines[2:7]}) == 1
    loop_lines = [line for line in lines if "µs" in line]
    assert len({line.index("µs") for line in loop_lines}) == 1
    assert [line.split()[:2] for line in loop_lines] == [[name, f"({table['kind']})"] for name, table in TABLES.items()]
    assert any(line.split()[:2] == ["nano", "force_n"] for line in lines)
