"""Robots of several segments, with and without a stage, against the true state of the simulated rod."""

import math

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness

from steadyhand import Refused
from steadyhand.models.continuum.setpoint_filter import FeedbackSource

THREE_SEGMENT_GOAL = [0.5, 0.6, 2.5, 0.5, -2.0, 0.4]
TWO_SEGMENTS = "continuum.segments=[{backbone={length_m=0.1}}, {backbone={length_m=0.08, radius_m=0.0006}}]"
STAGE_SETTINGS = (TWO_SEGMENTS, "continuum.disks.count=5", "continuum.insertion={min_m=-0.01, max_m=0.04}")
PLUGIN_TEXT = """
import numpy as np
from steadyhand.models.continuum.chain_dynamics import compute_straight_inertia

BANDWIDTHS_RAD_S = np.array([40, 40, 40, 40, 150])

class Controller:
    def __init__(self, robot):
        self.inertia = compute_straight_inertia(robot)

    def feedback(self, bend, rate, error, error_rate):
        if bend[-1] > 0.015:
            return [0.0, 0.0]
        return -self.inertia @ (BANDWIDTHS_RAD_S**2 * error + 1.5 * BANDWIDTHS_RAD_S * error_rate)
"""


def convert_to_bends(angles):
    return np.multiply(angles[1::2], np.exp(1j * np.array(angles[: len(angles) - 1 : 2])))


def collect_truth(harness, duration_s):
    watch = harness.client.watch("truth/continuum")
    batches = []
    for _ in range(math.ceil(duration_s)):
        harness.client.sleep(duration_s / math.ceil(duration_s))
        batches.append(watch.read())
    return np.concatenate(batches)


def compute_travel_m(truth):
    return np.linalg.norm(truth["tip_m"] - truth["tip_m"][0], axis=1).max()


@pytest.fixture
def make_three_segments(make_virtual_lab):
    def make_harness(*settings):
        return ContinuumHarness(make_virtual_lab, "camera.rate_hz=5", *settings, rig="sim-three-segment")

    return make_harness


@pytest.mark.parametrize(("stiffness", "mass"), [(0.7, 1.3), (1.3, 0.7)])
@pytest.mark.parametrize(
    ("settings", "goal"),
    [
        (("continuum.sim.plant=rod",), [0.5, 1.0]),
        (
            ("continuum.sim.plant=rod", "continuum.tendons.angles_rad=[0, 1.5, 3, 4.6]", "continuum.rate_hz=2000"),
            [2, 1],
        ),
        ((*STAGE_SETTINGS, "continuum.base_rpy_rad=[3.1416, 0, 0]"), [0.5, 0.7, 3.0, 0.6, 0.02]),
    ],
)
def test_default_gains_are_stable_on_a_rod_with_wrong_parameters(make_virtual_lab, settings, goal, stiffness, mass):
    errors = f"continuum.sim.stiffness_factor={stiffness}", f"continuum.sim.mass_factor={mass}"
    harness = ContinuumHarness(make_virtual_lab, *settings, *errors)
    harness.robot.move_jp(goal).wait()
    harness.client.sleep(1)
    assert compute_travel_m(collect_truth(harness, 0.7)) < 1.5e-4  # two counts
    assert harness.plant.bends == pytest.approx(convert_to_bends(goal), abs=0.005)
    assert harness.robot.measured_js().position == pytest.approx(goal, abs=0.003)
    assert harness.status_detail["gain_fallback"] is None


def test_three_segments_move_within_limits_hold_after_stop_and_relax_slowly(make_three_segments):
    harness = make_three_segments()
    harness.robot.move_jp(2 * np.array(THREE_SEGMENT_GOAL))
    moving = collect_truth(harness, 0.6)
    harness.client.stop()
    braking = collect_truth(harness, 0.8)
    bends = np.concatenate([moving["joints"], braking["joints"]]).view(complex)
    assert 1.5 < np.abs(np.diff(bends[::5], axis=0)).max() / 0.005 < 2.2
    assert np.abs(bends[-1]) / np.abs(bends[-1, 0]) == pytest.approx([1, 5 / 6, 4 / 6], abs=0.01)  # along the line
    assert compute_travel_m(collect_truth(harness, 0.5)) < 5e-4
    harness.client.disable()
    tips_m = collect_truth(harness, 3)["tip_m"][::20]
    assert 0.005 < np.linalg.norm(np.diff(tips_m, axis=0), axis=1).max() / 0.02 < 0.025


@pytest.mark.parametrize(
    ("failure", "cause", "max_travel_m"),
    [("silent", "nothing new", 0.005), ("frozen encoders", "frozen", 0.04), ("broken tendon", "broken", math.inf)],
)
def test_failure_of_three_segments_ends_in_the_safe_state(make_three_segments, failure, cause, max_travel_m):
    harness = make_three_segments()
    goal = harness.robot.move_jp(THREE_SEGMENT_GOAL, duration_s=2)
    harness.client.sleep(0.5)
    harness.driver.fail(failure)
    truth = collect_truth(harness, 1.5)
    with pytest.raises(Refused, match=cause):
        goal.wait()
    assert compute_travel_m(truth) < max_travel_m
    assert np.abs(truth["joints"].copy().view(complex)).max() < 1.2
    assert np.abs(harness.plant.wound_m).max() < 0.02  # no spool ran away


@pytest.mark.parametrize("motors", [slice(3, 6), slice(6, 9)])
def test_frozen_encoders_of_one_segment_are_detected(make_three_segments, motors):
    harness = make_three_segments()
    read = harness.driver.read
    frozen_counts = harness.driver.counts[motors].copy()

    def read_with_frozen_counts(now_ns, reading):
        read(now_ns, reading)
        reading["counts"][motors] = frozen_counts

    harness.driver.read = read_with_frozen_counts
    harness.robot.move_jp([0, 0.3] * 3, duration_s=3)
    truth = collect_truth(harness, 2.5)
    assert "frozen" in harness.fault_cause
    assert np.abs(truth["joints"].copy().view(complex)).max() < 0.3


def test_broken_distal_tendon_stops_its_own_spool(make_three_segments):
    harness = make_three_segments()
    harness.plant.break_tendon(7)
    harness.client.sleep(1.5)
    assert "broken" in harness.fault_cause
    assert not harness.plant.pull_n.any()
    assert harness.plant.wound_m[7] < 0.01


def test_goal_beyond_a_limit_is_refused_with_one_that_can_be_reached(make_three_segments):
    harness = make_three_segments("continuum.limits.tension_n=25")
    robot = harness.robot
    for request, cause in (
        (lambda: robot.move_jp([0, 0.1]), "takes 6 angles, q1 and q2 of each segment"),
        (lambda: robot.servo_jp([0, 0, 0, 1.3, 0, 0]), r"beyond continuum.limits.bend_rad.*0.0000, 1.2, 0.0000, 0\]"),
        (lambda: robot.move_cp([0, 0, 0.3]), "outside its workspace"),
        (lambda: robot.servo_cp([0, 0, 0.3]), "0.21 m long"),
        (lambda: robot.move_cp([0.01, 0, 0.175]), "cannot hold the tip"),
        (lambda: robot.servo_jf([1, 1, 1]), "takes 9 tensions"),
        (lambda: robot.play([[0, *[0] * 6], [0.1, 0, 0, 0, 0.5, 0, 0]]), "segment 2 changes by 5 rad/s"),
        (lambda: robot.play([[0, *[0] * 6], [2, 0, 1.1, 3, 1.1, 0, 0]]), "at 2 s: .* cannot hold"),
    ):
        with pytest.raises(Refused, match=cause):
            request()
    with pytest.raises(Refused, match="cannot hold") as exception_info:
        robot.move_jp([0, 1.1, 3, 1.1, 0, 0])
    nearest = [float(text) for text in str(exception_info.value).rpartition("[")[2].strip("]").split(",")]
    robot.move_jp(nearest).wait()
    assert harness.plant.bends == pytest.approx(convert_to_bends(nearest), abs=0.01)


def test_streams_drive_three_segments(make_three_segments):
    harness = make_three_segments()
    for _ in range(40):
        harness.robot.servo_jp(THREE_SEGMENT_GOAL)
        harness.client.sleep(0.025)
    assert harness.plant.bends == pytest.approx(convert_to_bends(THREE_SEGMENT_GOAL), abs=0.01)
    tensions_n = harness.robot.measured_js().effort + np.eye(9)[8]
    for _ in range(30):
        harness.robot.servo_jf(tensions_n)
        harness.client.sleep(0.025)
    assert harness.plant.pull_n == pytest.approx(tensions_n)


def test_stage_follows_a_file_and_keeps_its_position_when_disabled(make_virtual_lab, tmp_path):
    harness = ContinuumHarness(make_virtual_lab, *STAGE_SETTINGS)
    assert harness.plant.insertion_m == pytest.approx(0, abs=1e-4)
    with pytest.raises(Refused, match=r"outside continuum\.insertion"):
        harness.robot.move_jp([0, 0, 0, 0, -0.02])
    (tmp_path / "path.csv").write_text("t,q1,q2,q3,q4,insertion\n0,0,0,0,0,0\n1,90,10,0,15,0.03\n")
    harness.robot.play(tmp_path / "path.csv", unit="deg").wait()
    assert harness.plant.bends == pytest.approx([1j * math.radians(10), math.radians(15)], abs=0.005)
    harness.client.disable()
    truth = collect_truth(harness, 5)
    assert truth["joints"][:, 4] == pytest.approx(0.03, abs=3e-4)
    assert np.abs(harness.plant.bends).max() < 0.01


def test_plugin_gets_every_joint_and_falls_back_on_a_short_output(make_virtual_lab, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_TEXT)
    harness = ContinuumHarness(make_virtual_lab, *STAGE_SETTINGS, f"continuum.plugin.file={tmp_path / 'mine.py'}")
    harness.robot.move_jp([0, 0.2, 1, 0.2, 0.01]).wait()
    assert harness.client.newest("continuum")["source"] == FeedbackSource.PLUGIN
    harness.robot.move_jr([0, 0, 0, 0, 0.01]).wait()
    assert harness.status_detail["controller"] == "sdre"
    assert "expected 5 real numbers" in harness.status_detail["fallback"]
    assert harness.plant.insertion_m == pytest.approx(0.02, abs=2e-4)
