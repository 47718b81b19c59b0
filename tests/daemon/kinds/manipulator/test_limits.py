import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyhand.configs.arms import ArmConfig
from steadyhand.daemon.kinds.manipulator import limits
from steadyhand.daemon.kinds.manipulator.keep_out import update_peer_spheres
from steadyhand.daemon.kinds.manipulator.records import ManipulatorRecord, build_record_dtype
from steadyhand.daemon.kinds.manipulator.violations import Violation
from steadyhand.daemon.kinds.stylus import step as stylus
from steadyhand.daemon.kinds.stylus.limits import limit_force
from steadyhand.hal.arm import build_arm_model
from steadyhand.hal.records import allocate_record
from steadyhand.models.arm.kinematics import compute_forward_kinematics

START_RAD = np.array(ArmConfig().start_rad)
PERIOD_S = 0.008


class LimitStageHarness:
    """The limit stage, on an ideal arm whose reading equals its last setpoint."""

    def __init__(self, **settings):
        self.config = ArmConfig(**settings)
        self.record = allocate_record(build_record_dtype(ManipulatorRecord, self.config, []))[0]
        self.limiter_state = limits.make_limiter_state(
            self.config,
            build_arm_model(self.config),
            [self.config.clearance_m],
            self.config.latency_s,
            False,
            START_RAD,
        )

    def run_tick(self, goal, velocity=0.0):
        record = self.record
        record["reading"]["position_rad"] = self.limiter_state["position_rad"]
        record["command"]["position_rad"] = goal
        record["command"]["velocity_rad_s"] = velocity
        parts = (record[key] for key in ("reading", "command", "poses", "arm_body"))
        update_peer_spheres(self.limiter_state["keep_out"], 0, record["tissue_body"])
        self.limit_result = limits.apply_limits(self.limiter_state, *parts, 0)
        return record["command"]["position_rad"].copy()


def test_motion_within_limits_is_unchanged():
    goals = START_RAD + np.outer(1 - np.cos(np.arange(300) * PERIOD_S * 9), [0.01, -0.02, 0.03, 0.01, 0, 0.02])
    stage = LimitStageHarness()
    velocities = np.diff(goals, axis=0) / PERIOD_S
    sent = [stage.run_tick(goal, velocity) for goal, velocity in zip(goals[1:], velocities, strict=True)]
    assert np.array(sent) == pytest.approx(goals[1:], abs=1e-12)


@pytest.mark.parametrize("size", [1e-4, 0.003, 0.05, 0.4])
def test_step_response_is_straight_without_overshoot(size):
    stage = LimitStageHarness()
    step = size * np.array([1, -0.5, 0.2, 0, 0.3, -1])
    travel = np.array([stage.run_tick(START_RAD + step) for _ in range(200)]) - START_RAD
    fraction = travel[:, 0] / step[0]
    assert travel == pytest.approx(np.outer(fraction, step), abs=1e-12)
    assert np.diff(fraction).min() > -1e-9
    assert fraction[-1] == pytest.approx(1)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0.25, 2.0]))
def test_random_goals_violate_no_limit(seed, tip_speed):
    generator = np.random.default_rng(seed)
    tissue = np.array([0.44, 0.0, 0.18])
    box = {"workspace_lower_m": (0.33, -0.06, 0.05), "workspace_upper_m": (0.5, 0.06, 0.24), "table_m": 0.15}
    stage = LimitStageHarness(
        lower_rad=tuple(START_RAD - 0.3), upper_rad=tuple(START_RAD + 0.3), max_tip_speed_m_s=tip_speed, **box
    )
    other_body = stage.record["tissue_body"]
    other_body["stamp_ns"] = 1
    other_body["tip_m"] = tissue
    other_body["stop_m"] = tissue
    sent = [START_RAD, START_RAD]
    for _ in range(15):
        goal = START_RAD + generator.normal(0, 0.3, 6)
        velocity = generator.normal(0, 1, 6) * generator.choice([0, 1, 1e6])
        sent += [stage.run_tick(goal, velocity) for _ in range(generator.integers(1, 60))]
    sent = np.array(sent)
    tips = np.array([compute_forward_kinematics(stage.limiter_state["chain"], joints)[0] for joints in sent])
    assert np.abs(sent - START_RAD).max() <= 0.3 + 1e-9
    assert np.abs(np.diff(sent, axis=0)).max() <= 1.5 * PERIOD_S + 1e-12
    assert np.abs(np.diff(sent, 2, axis=0)).max() <= 15 * PERIOD_S**2 + 1e-12
    assert np.linalg.norm(np.diff(tips, axis=0), axis=1).max() <= 1.02 * tip_speed * PERIOD_S
    assert (tips >= np.array([0.33, -0.06, 0.15]) - 1e-4).all()
    assert (tips <= np.array([0.5, 0.06, 0.24]) + 1e-4).all()
    assert np.linalg.norm(tips - tissue, axis=1).min() >= 0.02 - 1e-4


def test_arm_outside_workspace_moves_only_inward():
    stage = LimitStageHarness(workspace_upper_m=(0.65, 0.4, 0.15))
    lift = np.array([0, -0.1, 0, 0, 0, 0])
    assert stage.run_tick(START_RAD + lift) == pytest.approx(START_RAD)
    assert stage.limit_result == Violation.WORKSPACE
    assert [stage.run_tick(START_RAD - lift) for _ in range(100)][-1] == pytest.approx(START_RAD - lift)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_goal_faults(invalid_value):
    stage = LimitStageHarness()
    stage.run_tick(START_RAD + np.array([0, 0, 0, 0, 0, invalid_value]))
    assert stage.limit_result == Violation.NON_FINITE_GOAL
    assert stage.limiter_state["position_rad"] == pytest.approx(START_RAD)


@pytest.mark.parametrize(
    ("requested_n", "expected_n"), [([0.3, 0, 0], [0.3, 0, 0]), ([0, 6, 8], [0, 0.48, 0.64]), ([np.nan, 1, 0], [0] * 3)]
)
def test_stylus_force_is_finite_and_clamped(requested_n, expected_n):
    record = allocate_record(stylus.RECORD)[0]
    record["command"]["force_n"] = requested_n
    limit_force(record, 0.8)
    assert record["command"]["force_n"] == pytest.approx(expected_n)


def test_clearance_covers_travel_that_peer_has_queued():
    stage = LimitStageHarness()
    tip_m = stage.limiter_state["tip_m"].copy()
    body = stage.record["tissue_body"]
    body["stamp_ns"] = 1
    body["tip_m"] = tip_m + np.array([0.03, 0.05, 0])
    body["stop_m"] = tip_m + np.array([-0.03, 0.05, 0])
    for _ in range(100):
        stage.run_tick(START_RAD + np.array([0.12, 0, 0, 0, 0, 0]))
    assert 0.005 < stage.limiter_state["tip_m"][1] - tip_m[1] <= 0.05 - stage.config.clearance_m
