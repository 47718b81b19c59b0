"""The plant of any arm, for the simulated driver and the emulators: a smoothing servo with kinematic errors."""

import math
from typing import Annotated, TypedDict

import numpy as np

from ...configs.arms import ManipulatorConfig
from ...models.arm.kinematics import Chain, allocate_arm_record, compute_forward_kinematics, compute_marker_position
from ...models.geometry import store_components
from ...models.kernel import Array, kernel
from ...models.record_fields import Float64, Int64, build_dtype
from ..arm import build_kinematic_chain
from ..records import allocate_record
from ..ring import Ring
from ..truth import Truth

_QUEUE_LENGTH = 2048
_ENCODER_RESOLUTION_RAD = 2 * np.pi / (16_384 * 36)  # the Gluon's encoder; Elite specifies no resolution
_MOTOR_SPEED_RAD_S = 4.0
_MAX_LAG_STEP_NS = 4_000_000
_MAX_LAG_STEP_COUNT = 1000


class _PlantState(TypedDict):
    chain: Chain
    period_ns: Int64
    speed_rad_s: Float64
    window_ns: Int64
    lag_s: Float64
    averaged_rad: Annotated[Float64, "joint_count"]  # the moving average of the waypoints' path
    lagged_rad: Annotated[Float64, "joint_count"]  # that average after the first-order lag
    measured_rad: Annotated[Float64, "joint_count"]
    velocity_rad_s: Annotated[Float64, "joint_count"]
    # The waypoint queue, from the last one before the window to the latest.
    first: Int64
    last: Int64
    times_ns: Annotated[Int64, _QUEUE_LENGTH]
    points_rad: Annotated[Float64, _QUEUE_LENGTH, "joint_count"]


class ArmPlant:
    """Interpolates linearly between timed waypoints, starting at `config.start_rad`. The caller adds any delay.

    That path passes through the moving average and then the lag of `config.sim`.
    `measured_rad` (quantised as by the encoders) and `velocity_rad_s` are views, which `advance_to` updates.
    """

    def __init__(self, config: ManipulatorConfig, generator: np.random.Generator, ring: Ring | None) -> None:
        self._ring = ring
        self._state = allocate_arm_record(_PlantState, config.joint_count)
        self._truth, self._truth_bytes = allocate_record(build_dtype(Truth, joint_count=config.joint_count))
        state = self._state
        chain = build_kinematic_chain(config)
        for axis in (2, 0):  # along each joint's axis, and across it
            chain["link_offsets_m"][:, axis] += generator.normal(0, config.sim.length_error_m, config.joint_count)
        chain["zero_rad"] += generator.normal(0, config.sim.zero_error_rad, config.joint_count)
        state["chain"] = chain
        state["period_ns"] = round(1e9 / config.rate_hz)
        state["window_ns"] = max(1, round(1e9 * config.sim.moving_average_window_s))
        state["lag_s"] = config.sim.lag_s
        self._truth["joints"] = config.start_rad
        self.hold_position()
        self.measured_rad = state["measured_rad"]
        self.velocity_rad_s = state["velocity_rad_s"]
        self.set_jammed(False)
        self.add_waypoint(0, state["points_rad"][0])
        _advance_state(state, self._truth, 0)

    @property
    def destination_rad(self) -> Array:
        """The last waypoint, where the arm stays if no other follows."""
        return self._state["points_rad"][self._state["last"] % _QUEUE_LENGTH]

    def add_waypoint(self, arrival_ns: int, joints_rad: Array) -> None:
        """Reach `joints_rad` at `arrival_ns`. After a gap in the waypoints, motion starts up to two periods earlier."""
        _append_waypoint(self._state, self._truth, arrival_ns, joints_rad)

    def advance_to(self, now_ns: int) -> None:
        """Advance the simulation to `now_ns`, and publish the ground truth."""
        _advance_state(self._state, self._truth, now_ns)
        if self._ring:
            self._ring.write(now_ns, self._truth_bytes)

    def hold_position(self) -> None:
        """Discard the waypoints and hold the current position."""
        state = self._state
        state["first"] = 0
        state["last"] = 0
        state["times_ns"][0] = 0
        state["points_rad"][0] = state["averaged_rad"] = state["lagged_rad"] = self._truth["joints"]

    def set_jammed(self, is_jammed: bool) -> None:
        """A jammed arm does not move. When the jam clears, it moves to its setpoint at `_MOTOR_SPEED_RAD_S`."""
        self._state["speed_rad_s"] = 0.0 if is_jammed else _MOTOR_SPEED_RAD_S


@kernel(_nrt=False)
def _append_waypoint(state: _PlantState, truth: Truth, arrival_ns: int, joints_rad: Array) -> None:
    times = state["times_ns"]
    points = state["points_rad"]
    last_slot = state["last"] % _QUEUE_LENGTH
    # The departure must not precede the current simulation time, which matters after a gap in the waypoints.
    period_ns = state["period_ns"]
    departure_ns = min(max(truth["stamp_ns"], arrival_ns - 2 * period_ns), arrival_ns - period_ns)
    for is_new_point in range(0 if departure_ns > times[last_slot] else 1, 2):
        state["last"] += 1
        slot = state["last"] % _QUEUE_LENGTH
        times[slot] = max(arrival_ns if is_new_point else departure_ns, times[last_slot] + 1)
        for joint in range(len(state["measured_rad"])):
            points[slot, joint] = joints_rad[joint] if is_new_point else points[last_slot, joint]
        last_slot = slot
    state["first"] = max(state["first"], state["last"] - _QUEUE_LENGTH + 1)


@kernel(_nrt=False)
def _average_path(state: _PlantState, joint: int, end_ns: int) -> float:
    """Return the mean of the path over `window_ns` up to `end_ns`. The path is constant beyond both ends."""
    times = state["times_ns"]
    points = state["points_rad"]
    start_ns = end_ns - state["window_ns"]
    mean_rad = points[state["first"] % _QUEUE_LENGTH, joint]
    for index in range(state["first"], state["last"]):
        slot = index % _QUEUE_LENGTH
        next_slot = (index + 1) % _QUEUE_LENGTH
        if times[slot] >= end_ns:
            break
        # Each segment adds its step times the mean, over the window, of the fraction of the step that is complete.
        duration_ns = times[next_slot] - times[slot]
        lower_ns = min(max(start_ns - times[slot], 0), duration_ns)
        upper_ns = min(end_ns - times[slot], duration_ns)
        complete_ns = max(0, end_ns - max(start_ns, times[next_slot]))
        fraction = (complete_ns + (upper_ns - lower_ns) * (upper_ns + lower_ns) / (2 * duration_ns)) / state[
            "window_ns"
        ]
        mean_rad += fraction * (points[next_slot, joint] - points[slot, joint])
    return mean_rad


@kernel(_nrt=False)
def _advance_filters(state: _PlantState, start_ns: int, end_ns: int) -> None:
    """The lag is integrated exactly for an input that is linear within each step."""
    lag_s = state["lag_s"]
    step_count = min((end_ns - start_ns) // _MAX_LAG_STEP_NS + 1, _MAX_LAG_STEP_COUNT) if lag_s else 1
    step_ns = max(1, (end_ns - start_ns) // step_count)
    decay = math.exp(-step_ns * 1e-9 / lag_s) if lag_s else 0.0
    for remaining_count in range(step_count - 1, -1, -1):
        now_ns = end_ns - remaining_count * step_ns
        while (
            state["first"] < state["last"]
            and state["times_ns"][(state["first"] + 1) % _QUEUE_LENGTH] <= now_ns - state["window_ns"]
        ):
            state["first"] += 1
        for joint in range(len(state["measured_rad"])):
            input_rad = _average_path(state, joint, now_ns)
            steady_error_rad = lag_s * (input_rad - state["averaged_rad"][joint]) / (step_ns * 1e-9)
            transient_rad = state["lagged_rad"][joint] - state["averaged_rad"][joint] + steady_error_rad
            state["lagged_rad"][joint] = input_rad - steady_error_rad + decay * transient_rad
            state["averaged_rad"][joint] = input_rad


@kernel(_nrt=False)
def _advance_state(state: _PlantState, truth: Truth, now_ns: int) -> None:
    joints = truth["joints"]
    _advance_filters(state, truth["stamp_ns"], now_ns)
    elapsed_s = max(1, now_ns - truth["stamp_ns"]) * 1e-9
    max_step_rad = state["speed_rad_s"] * elapsed_s
    for joint in range(len(state["measured_rad"])):
        step_rad = min(max(state["lagged_rad"][joint] - joints[joint], -max_step_rad), max_step_rad)
        joints[joint] += step_rad
        state["velocity_rad_s"][joint] = step_rad / elapsed_s
        state["measured_rad"][joint] = np.rint(joints[joint] / _ENCODER_RESOLUTION_RAD) * _ENCODER_RESOLUTION_RAD
    tip_m, attitude = compute_forward_kinematics(state["chain"], joints)
    store_components(truth["marker_m"], compute_marker_position(state["chain"], tip_m, attitude))
    store_components(truth["attitude"], attitude)
    truth["stamp_ns"] = now_ns
