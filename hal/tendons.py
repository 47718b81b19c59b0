"""The interface to a continuum robot's motors."""

import itertools
from typing import Annotated, TypedDict

import numpy as np

from ..configs.continuum import Continuum
from ..models.continuum.tendons import build_tendon_dtype, compute_tendon_capacity
from ..models.kernel import Array
from ..models.record_fields import Float32, Float64, Int8, Int32, Int64
from .driver import Driver, Setup
from .mounting import fix_base_at_start_pose
from .records import allocate_record
from .tendon_rig import (
    build_continuum_model,
    compute_metres_per_count,
    compute_relax_compliance,
    compute_relax_speeds_rad_s,
)

_MIN_RAMP_S = 0.1
_OPEN_LOOP_SPEED_FRACTION = 0.6  # of the relax speed, which allows for a backbone less stiff than configured
_MAX_STEP_S = 0.01  # missed ticks do not advance the ramp


class TendonReading(TypedDict):
    stamp_ns: Int64
    counts: Annotated[Int32, "tendon_capacity"]  # encoder counts, including whole turns
    sent_n: Annotated[Float64, "tendon_capacity"]  # the last `tension_n` written, or zero while unpowered
    measured_n: Annotated[Float32, "tendon_capacity"]  # NaN without tension sensors


class TendonCommand(TypedDict):
    tension_n: Annotated[Float64, "tendon_capacity"]  # a motor's torque is direction · tension · spool radius
    counts: Annotated[Int32, "tendon_capacity"]  # the goal in position mode, where `tension_n` is the force limit
    direction: Annotated[Int8, "tendon_capacity"]
    # The end point of the safe state's ramp.
    rest_n: Annotated[Float32, "tendon_capacity"]
    rest_counts: Annotated[Int32, "tendon_capacity"]


def compute_max_relax_duration_s(config: Continuum) -> float:
    """Return the duration of the open-loop ramp from the largest bend, which is slower than relaxing with feedback."""
    return _compute_ramp_duration_s(config.limits.bend_rad, compute_relax_speeds_rad_s(config))


def _compute_ramp_duration_s(travels_rad: Array | float, relax_speeds_rad_s: Array) -> float:
    # The peak speed of a minimum-jerk profile is 15/8 of its mean.
    return max(15 / 8 * float(np.sum(travels_rad / (_OPEN_LOOP_SPEED_FRACTION * relax_speeds_rad_s))), _MIN_RAMP_S)


class TendonMotors(Driver):
    """Reads encoder counts and writes tensions. The safe state ramps each motor to `rest_n`, open-loop."""

    KINDS = ("continuum",)
    SETTLE_TIMEOUT_S = 50.0
    SAFE_STATE_IS_INTERRUPTIBLE = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.config: Continuum = setup.config
        fixed_config = fix_base_at_start_pose(setup.rig, self.config)
        self.reading_dtype = build_tendon_dtype(TendonReading, self.config.motor_count)
        self.command_dtype = build_tendon_dtype(TendonCommand, self.config.motor_count)
        tendon_capacity = compute_tendon_capacity(self.config.motor_count)
        self.counts = np.zeros(tendon_capacity, np.int32)
        """The latest counts. `read` must update them, since `safe` uses them to detect a broken tendon."""
        robot = build_continuum_model(fixed_config)
        self._tendons = slice(0, robot.tendons)
        ends = np.cumsum([segment.tendons for segment in robot.segments]).tolist()
        self._segment_motors = [slice(start, end) for start, end in itertools.pairwise([0, *ends])]
        moment_arms_m = robot.moment_arms_m[::2] + 1j * robot.moment_arms_m[1::2]
        self._bend_per_n = compute_relax_compliance(robot) @ moment_arms_m
        self._tendon_radii_m = np.array([segment.tendon_radius_m for segment in robot.segments])
        self._relax_speeds_rad_s = compute_relax_speeds_rad_s(fixed_config)
        self._begin_ramp(0, allocate_record(self.command_dtype)[0])

    def _begin_ramp(self, now_ns: int, command: TendonCommand) -> None:
        self._last_ns = now_ns
        self._progress = 0.0
        self._start_tension_n = command["tension_n"].copy()
        self._start_goal_counts = command["counts"].copy()
        self._start_measured_counts = self.counts.copy()
        if self.config.motors.mode == "current":
            travels_rad = np.abs(self._bend_per_n @ (self._start_tension_n - command["rest_n"])[self._tendons])
        else:
            travels_m = np.abs(self._start_goal_counts - command["rest_counts"]) * compute_metres_per_count(self.config)
            travels_rad = [travels_m[motors].max() for motors in self._segment_motors] / self._tendon_radii_m
            travels_rad[1:] += travels_rad[:-1].copy()  # a bend is the difference of two segments' measurements
        self._ramp_duration_s = _compute_ramp_duration_s(travels_rad, self._relax_speeds_rad_s)

    def safe(self, now_ns: int, command: TendonCommand, first: bool) -> bool:
        if first:
            self._surplus_per_count = command["direction"] * compute_metres_per_count(self.config)
            for motors in self._segment_motors:
                rest_n = command["rest_n"][motors].astype(float)
                self._surplus_per_count[motors] *= rest_n / rest_n.max() if rest_n.any() else 1.0
            self._begin_ramp(now_ns, command)
        wound_m = self._surplus_per_count * (self.counts - self._start_measured_counts)
        motors = max(self._segment_motors, key=lambda motors: wound_m[motors].sum())
        if wound_m[motors].sum() > self.config.limits.slack_m:
            # A tendon has broken, and its spool spins. If the wrong motor is zeroed, this branch runs again.
            tension_n = command["tension_n"][motors]
            tension_n[np.argmax(np.where(tension_n > 0, wound_m[motors], -np.inf))] = 0.0
            self._drop_pretension(now_ns, command)
        elif self.has_motor_fault and command["rest_n"][self._tendons].any():
            self._drop_pretension(now_ns, command)

        # Store the progress only after `write` succeeds, so that motors that reconnect receive no step.
        step_s = min((now_ns - self._last_ns) * 1e-9, max(_MAX_STEP_S, 1 / self.config.rate_hz))
        progress = min(1.0, self._progress + step_s / self._ramp_duration_s)
        if self._progress < 1.0:
            fraction = progress**3 * (10 - 15 * progress + 6 * progress**2)
            command["tension_n"] = self._start_tension_n * (1 - fraction) + command["rest_n"].astype(float) * fraction
            command["counts"] = np.rint(
                self._start_goal_counts + (command["rest_counts"] - self._start_goal_counts) * fraction
            )
        self.write(now_ns, command)
        self._progress = progress
        self._last_ns = now_ns
        return progress == 1.0

    def resume_safe_state(self, reading: TendonReading, command: TendonCommand) -> bool:
        command["tension_n"] = reading["sent_n"]
        return bool(reading["sent_n"].any())

    def _drop_pretension(self, now_ns: int, command: TendonCommand) -> None:
        """Ramp to zero tension: with one tendon lost, the others' pretension would bend the robot."""
        if self.config.motors.mode == "current":
            command["tension_n"][self._tendons] = np.maximum(command["tension_n"] - command["rest_n"], 0.0)[
                self._tendons
            ]
        command["rest_n"][self._tendons] = 0.0
        self._begin_ramp(now_ns, command)
