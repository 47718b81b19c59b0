"""The dashboard, the bridges and the command line, for a robot whose base moves with a flange."""

import contextlib
import queue
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.mounted_rigs import get_pair_status, load_mounted_rig, read_true_tip_m
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.mounting import fix_base_at_start_pose
from steadyhand.tools.bridges.commander import Commander
from steadyhand.tools.bridges.device import BridgedDevice
from steadyhand.tools.bridges.ros_topics import DeviceTopics
from steadyhand.tools.calibrate.tendons import calibrate_tendons, get_idle_robot_config
from steadyhand.tools.cli import main
from steadyhand.tools.dashboard.actions import MotionAction
from steadyhand.tools.dashboard.feed import PageFeed
from steadyhand.tools.dashboard.lease import PageLease

MODEL_TOLERANCE_M = 0.002  # the arm's links have errors, and there is no camera to correct them


@pytest.fixture(scope="module")
def virtual():
    """The flange has moved and turned, and the rod is bent."""
    rig = load_mounted_rig(without=["camera", "tissue", "arm.remote_centre"])
    with VirtualLab(rig) as virtual:
        with virtual.client() as lab:
            lab.enable()
            lab.continuum.move_jp([0.5, 0.3, 0.005])
            lab.arm.move_cr([0.02, 0.01, 0, 0, 0.15, 0]).wait()
        yield virtual


@pytest.fixture
def lab(virtual):
    with virtual.client() as client:
        yield client


@pytest.fixture
def topics(virtual):
    rig = virtual.supervisor.rig
    topics = DeviceTopics(BridgedDevice(rig, rig.continuum), [], lambda stamp_s: round(stamp_s * 1e9))
    topics.set_subscribed_topics({"/tf"})
    return topics


def test_bridges_convert_poses_with_moving_base(lab, topics):
    device = topics.device
    with pytest.raises(InputError, match="the pose of arm, which carries continuum, is unknown"):
        device.convert_from_world(np.zeros(3), None)
    assert not list(topics.list_static_transforms(1))

    watch = lab.watch("continuum")
    lab.sleep(0.01)
    base, tip = dict(topics.encode_records(watch.read()))["/tf"]
    assert (base[1:3], tip[1]) == (("world", "continuum_base"), "continuum_base")
    tip_m = base[3] + Rotation.from_quat(base[4]).apply(tip[3])
    assert tip_m == pytest.approx(read_true_tip_m(lab), abs=MODEL_TOLERANCE_M)
    assert device.convert_from_world(tip_m, None) == pytest.approx(lab.continuum.measured_cp().position, abs=1e-6)


def test_bench_view_joins_rod_to_shaft(virtual, lab):
    feed = PageFeed(lab, lab)
    feed.read_sample()
    virtual.run(0.02)
    outlines = feed.read_sample()["outlines"]
    assert outlines["continuum"]["points_m"][0] == pytest.approx(outlines["arm"]["points_m"][-1], abs=1e-4)
    assert outlines["continuum"]["points_m"][-1] == pytest.approx(read_true_tip_m(lab), abs=MODEL_TOLERANCE_M)
    assert feed.get_group_name("continuum") == feed.get_group_name("arm") == "arm"


def test_page_commands_both_robots_as_one_owner(virtual, lab, monkeypatch):
    transport = SimpleNamespace(renew_lease=lambda: None)
    monkeypatch.setattr("steadyhand.tools.dashboard.lease.ManualLeaseTransport", lambda *arguments: transport)
    monkeypatch.setattr("steadyhand.tools.dashboard.lease.Client", lambda transport: virtual.client("page"))
    monkeypatch.setattr("steadyhand.tools.dashboard.lease.PageLease._run_watchdog", lambda lease: None)
    lease = PageLease(None, "page", np.inf)
    for name, label in (("arm", "+z"), ("continuum", "Stylus only")):
        controls = lease.open_controls(name, "arm")
        controls.submit_command(MotionAction(name, label, stamp_s=0)).result(60)
    assert get_pair_status(lab, "activity") == ["follow", "follow"]
    controls.close("the test has ended")


def test_bridge_command_follows(virtual, lab, topics):
    with pytest.raises(InputError, match="choose from tissue, stylus"):
        topics.decode_command("follow", {"text": "heart"})
    errors = queue.SimpleQueue()
    with contextlib.closing(Commander(virtual.client(), lambda command, error: errors.put(error))) as commander:
        commander.submit(topics.decode_command("follow", {"text": "stylus"}))
        assert errors.get(timeout=60) is None
        assert get_pair_status(lab, "activity") == ["follow", "follow"]
    assert get_pair_status(lab, "activity") == [None, None]


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        (["continuum", "--stylus-only", "--duration", "0.05"], 0, "continuum has stopped following"),
        (["continuum"], 2, "needs a [camera]"),
        (["stylus"], 2, "only an arm or a continuum robot can"),
    ],
)
def test_follow_command(virtual, lab, monkeypatch, arguments, expected_status, expected_text):
    monkeypatch.setattr("steadyhand.tools.follow.Client", lambda endpoint, name: virtual.client(name))
    result = CliRunner().invoke(main, ["follow", *arguments])
    assert (result.exit_code, expected_text in result.output) == (expected_status, True), result.output
    assert get_pair_status(lab, "activity") == [None, None]


@pytest.mark.slow
def test_tendon_calibration_takes_gravity_from_present_flange():
    """The robot is level, although its `base_rpy_rad` is zero."""
    settings = {"arm": {}, "continuum.mounted_on": "arm", "continuum.sim.zero_counts": [1000, -70000, 2222]}
    settings |= {"arm.start_rad": [0, -1.45, 1.45, -3.14, 1.57, 0], "continuum.backbone.length_m": 0.15}
    mounted_rig = load_rig("sim-geared").copy_with_settings(settings)
    fixed_config = fix_base_at_start_pose(mounted_rig, mounted_rig.continuum)
    fixed_settings = {"arm": None, "continuum.mounted_on": None, "continuum.sim.plant": "rod"}
    fixed_rig = mounted_rig.copy_with_settings(fixed_settings | {"continuum.base_rpy_rad": fixed_config.base_rpy_rad})
    assert abs(Rotation.from_euler("xyz", fixed_config.base_rpy_rad).as_matrix()[2, 2]) < 0.05
    zero_counts = []
    for rig in (mounted_rig, fixed_rig):
        with VirtualLab(rig) as virtual:
            lab = virtual.client()
            zero_counts.append(calibrate_tendons(lab, get_idle_robot_config(lab), 0.001).zero_counts)
    assert zero_counts[0] == pytest.approx(zero_counts[1], abs=4)
