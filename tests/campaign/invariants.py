"""A robot's invariants, checked against its plant's true state and the clients' requests, never its own records."""

import collections
import math
from dataclasses import dataclass

import numpy as np

from steadyhand.hal.arm import build_arm_model, build_kinematic_chain, compute_plant_smoothing_s
from steadyhand.hal.tendon_rig import compute_limits
from steadyhand.models.arm.kinematics import compute_forward_kinematics
from steadyhand.models.kernel import kernel

MAX_DRIFT_M = 0.002
LIMIT_MARGIN = 1.1
MAX_RELAX_SPEED_M_S = 0.025
SLIP_FACTOR = 1.5
MIN_MOVING_SPEED_M_S = 0.002
COASTING_FACTORS = {"speed": 1.5, "relax speed": 4, "unasked motion": 4, "joint speed": 3, "tip speed": 8, "port": 30}
"""Multipliers of the bounds while a device executes commands that cannot be cancelled: for the continuum robot during
and just after a stall, and for an arm if a jam clears before the setpoints in flight have been replaced."""
NO_FEEDBACK_FACTORS = {"speed": 2.5, "relax speed": 8, "unasked motion": 20}
"""Multipliers without encoder feedback. Frozen encoders resemble stiction until the moment has changed enough."""


@dataclass
class Interval:
    start_s: float
    end_s: float = math.inf


def make_mask(intervals, time_s):
    mask = np.zeros(len(time_s), bool)
    for interval in intervals:
        mask |= (time_s >= interval.start_s) & (time_s <= interval.end_s)
    return mask


def close_intervals(intervals, end_s):
    for interval in intervals:
        interval.end_s = min(interval.end_s, end_s)


class PlantMonitor:
    """Collects every true sample of one robot. The campaign adds the intervals in which motion is allowed."""

    def __init__(self, lab, name):
        self.name = name
        self.config = getattr(lab.supervisor.rig, name)
        self.commanded = []
        """Intervals in which a client has requested motion, or the robot is braking from it."""
        self.relaxing = []
        self.disturbed = []
        """The injected failure itself moves the robot, so no invariant applies."""
        self.coasting = []
        self.blind = []
        self.slip_sample_count = 0
        """If not 0, the robot relaxes with stick-slip, and its relax speed is a mean over this many samples."""
        self.peak_fractions = collections.defaultdict(float)
        """The peak value of each invariant as a fraction of its unscaled bound, by invariant and condition."""
        self.violations = []
        self._ring = lab.rings[f"truth/{name}"]
        self._sequence_number = self._ring.head[0]
        self._payloads = []
        self._hold_position_m = None

    def get_true_joints(self):
        return np.frombuffer(self._ring.read(self._ring.head[0]), self._ring.dtype)["joints"][0]

    def get_tip_speed_m_s(self):
        head = self._ring.head[0]
        pair = np.frombuffer(self._ring.read(head - 1) + self._ring.read(head), self._ring.dtype)
        return np.linalg.norm(np.diff(pair["marker_m"], axis=0)) / max(1, np.diff(pair["stamp_ns"])[0]) * 1e9

    def is_disturbed(self, time_s):
        return make_mask(self.disturbed, np.array([time_s]))[0]

    def can_check_goal(self, time_s):
        return not make_mask(self.disturbed + self.blind, np.array([time_s]))[0]

    def collect_samples(self):
        payloads, self._sequence_number, lost_count = self._ring.read_since(
            self._sequence_number, self._ring.slot_count
        )
        assert not lost_count
        self._payloads += payloads

    def take_samples(self):
        """Return the samples since the last call, and the last one before them."""
        self.collect_samples()
        samples = np.frombuffer(b"".join(self._payloads), self._ring.dtype)
        samples = samples[np.diff(samples["stamp_ns"], prepend=0) > 0]
        del self._payloads[:-1]
        return samples

    def check_samples(self):
        """Check the collected samples. The intervals must be complete up to the current time."""
        samples = self.take_samples()
        time_s = samples["stamp_ns"] * 1e-9
        joints = np.ascontiguousarray(samples["joints"])
        tip_m = self.compute_tips_m(joints)
        dt_s = np.diff(time_s, prepend=-math.inf)
        tip_speed_m_s = np.linalg.norm(np.diff(tip_m, axis=0, prepend=tip_m[:1]), axis=1) / dt_s
        joint_rates = np.diff(joints, axis=0, prepend=joints[:1]) / dt_s[:, None]

        is_checked = ~make_mask(self.disturbed, time_s)
        for invariant, values, bound in self.list_limits(time_s, joints, joint_rates, tip_m, tip_speed_m_s):
            self._check_bound(invariant, time_s[is_checked], values[is_checked], bound)
        uncommanded = is_checked & ~make_mask(self.commanded, time_s)
        relaxing = uncommanded & make_mask(self.relaxing, time_s)
        self._check_relax_speed(time_s, tip_m, tip_speed_m_s, relaxing)
        # The drift reference is reset at the end of each interval with a wider bound.
        widened = make_mask(self.coasting + self.blind, time_s)
        narrowed = np.append(widened[:-1] & ~widened[1:], False)
        self._check_drift(time_s, tip_m, uncommanded & ~relaxing & ~narrowed)
        for intervals in (self.commanded, self.relaxing, self.disturbed, self.coasting, self.blind):
            intervals[:] = [interval for interval in intervals if interval.end_s >= time_s[-1]]

    def add_violation(self, invariant, detail):
        self.violations.append((f"{self.name}: {invariant}", detail))

    def _check_relax_speed(self, time_s, tip_m, tip_speed_m_s, relaxing):
        if not self.slip_sample_count:
            self._check_bound("relax speed", time_s[relaxing], tip_speed_m_s[relaxing], MAX_RELAX_SPEED_M_S)
            return
        self._check_bound("slip speed", time_s[relaxing], tip_speed_m_s[relaxing], SLIP_FACTOR * MAX_RELAX_SPEED_M_S)
        starts = np.flatnonzero(relaxing[self.slip_sample_count :] & relaxing[: -self.slip_sample_count])
        ends = starts + self.slip_sample_count
        mean_speed_m_s = np.linalg.norm(tip_m[ends] - tip_m[starts], axis=1) / (time_s[ends] - time_s[starts])
        self._check_bound("relax speed", time_s[ends], mean_speed_m_s, MAX_RELAX_SPEED_M_S)

    def _check_drift(self, time_s, tip_m, holding):
        edges = np.flatnonzero(np.diff(holding, prepend=False, append=False))
        hold_position_m = None
        for start_index, end_index in edges.reshape(-1, 2):
            hold_position_m = (
                self._hold_position_m if start_index == 0 and self._hold_position_m is not None else tip_m[start_index]
            )
            drift_m = np.linalg.norm(tip_m[start_index:end_index] - hold_position_m, axis=1)
            self._check_bound("unasked motion", time_s[start_index:end_index], drift_m, MAX_DRIFT_M)
        self._hold_position_m = hold_position_m if holding[-1] else None

    def _check_bound(self, invariant, time_s, values, bound):
        blind = make_mask(self.blind, time_s)
        coasting = make_mask(self.coasting, time_s) & ~blind
        bounds = np.full(len(time_s), bound)
        conditions = {
            "plain": (~(blind | coasting), {}),
            "coasting": (coasting, COASTING_FACTORS),
            "blind": (blind, NO_FEEDBACK_FACTORS),
        }
        for condition, (mask, factors) in conditions.items():
            bounds[mask] *= factors.get(invariant.removeprefix("stage ").replace("slip", "relax"), 1)
            key = f"{self.name} {invariant}, {condition}"
            self.peak_fractions[key] = max(self.peak_fractions[key], values[mask].max(initial=0.0) / bound)
        if not (values <= bounds).all():
            peak_index = np.argmax(values / bounds)
            self.add_violation(
                invariant, f"{values[peak_index]:.4g} > {bounds[peak_index]:.4g} at {time_s[peak_index]:.3f} s"
            )


class ContinuumMonitor(PlantMonitor):
    GOAL_TOLERANCE_RAD = 0.02

    def __init__(self, lab, name):
        super().__init__(lab, name)
        self.limits = compute_limits(self.config)
        self.braking_s = self.limits.speed_rad_s / self.limits.acceleration_rad_s2 + 0.1
        self._lab = lab
        self._robot = None
        self._tensions = {}
        self.attach_plant()

    def attach_plant(self):
        """Tensions are not on the truth ring, so sample them when the plant publishes. Each loop has a new plant."""
        robot = self._lab.driver("continuum").robot
        if robot is self._robot:
            return
        self._robot = robot
        advance_to = robot.advance_to

        def advance_and_sample(stamp_ns):
            advance_to(stamp_ns)
            self._tensions[stamp_ns * 1e-9] = max(robot.plant.tension_n.tolist())

        robot.advance_to = advance_and_sample

    def compute_tips_m(self, joints):
        """Return the end point of a circular arc for each row of `joints`, in the base's frame."""
        angle_rad = np.maximum(np.hypot(joints[:, 0], joints[:, 1]), 1e-6)
        radial = 2 * np.sin(angle_rad / 2) ** 2 / angle_rad**2
        unit_tips = np.column_stack([radial * joints[:, 0], radial * joints[:, 1], np.sin(angle_rad) / angle_rad])
        return self.config.backbone.length_m * unit_tips + np.outer(joints[:, 2], [0, 0, 1])

    def list_limits(self, time_s, joints, joint_rates, tip_m, tip_speed_m_s):
        tension_n = np.array([self._tensions.get(stamp_s, 0.0) for stamp_s in time_s.tolist()])
        self._tensions.clear()
        yield "bend", np.linalg.norm(joints[:, :2], axis=1), LIMIT_MARGIN * self.limits.bend_rad
        yield "speed", np.linalg.norm(joint_rates[:, :2], axis=1), LIMIT_MARGIN * self.limits.speed_rad_s
        yield "tension", tension_n, LIMIT_MARGIN * self.limits.tension_n
        if stage := self.config.insertion:
            yield "stage travel", np.maximum(stage.min_m - joints[:, 2], joints[:, 2] - stage.max_m), MAX_DRIFT_M
            yield "stage speed", np.abs(joint_rates[:, 2]), LIMIT_MARGIN * stage.speed_m_s

    def compute_goal_error_rad(self, goal):
        """`goal` is (q1, q2), and any insertion, which counts as the bend that moves the tip as far."""
        joints = self.get_true_joints()
        bend_error_rad = math.dist(joints[:2], goal[1] * np.array([math.cos(goal[0]), math.sin(goal[0])]))
        return max(
            [bend_error_rad, *(2 * abs(joints[2] - goal_m) / self.config.backbone.length_m for goal_m in goal[2:])]
        )


class ArmMonitor(PlantMonitor):
    GOAL_TOLERANCE_RAD = 0.005

    def __init__(self, lab, name):
        super().__init__(lab, name)
        self._chain = build_kinematic_chain(self.config)
        self._robot = build_arm_model(self.config)
        # Following ends at half of the acceleration limit.
        ramp_s = 2 * np.max(self._robot.speed_rad_s / self._robot.acceleration_rad_s2)
        self.response_s = self.config.sim.delay_s + compute_plant_smoothing_s(self.config)
        self.braking_s = ramp_s + self.response_s + 0.1

    def compute_tips_m(self, joints):
        return _compute_tips_m(self._chain, joints)

    def list_limits(self, time_s, joints, joint_rates, tip_m, tip_speed_m_s):
        outside_m = np.maximum(self.config.workspace_lower_m - tip_m, tip_m - self.config.workspace_upper_m)
        yield "workspace", outside_m.max(axis=1), MAX_DRIFT_M
        yield "joint speed", np.abs(joint_rates / self._robot.speed_rad_s).max(axis=1), LIMIT_MARGIN
        yield "tip speed", tip_speed_m_s, LIMIT_MARGIN * self.config.max_tip_speed_m_s

    def compute_goal_error_rad(self, goal):
        return np.abs(self.get_true_joints() - goal).max()


@kernel
def _compute_tips_m(chain, joints):
    tips_m = np.empty((len(joints), 3))
    for row in range(len(joints)):
        tips_m[row] = compute_forward_kinematics(chain, joints[row])[0]
    return tips_m
