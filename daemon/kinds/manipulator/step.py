"""The base step of arms and tissues: holding, point-to-point moves and streams, all passed through the limit stage."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypedDict

import numpy as np

from ....configs.arms import ManipulatorConfig
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....hal.arm import build_arm_model, build_kinematic_chain
from ....hal.driver import Fault
from ....hal.records import allocate_record
from ....models.arm.cartesian import solve_nearby
from ....models.arm.kinematics import (
    REACH_TOLERANCE_M,
    Chain,
    allocate_arm_record,
    compute_forward_kinematics,
    solve_inverse_kinematics,
)
from ....models.arm.moves import Move, compute_move_duration_s, compute_stopping_time_s
from ....models.arm.records import ArmCommand
from ....models.arm.tracking import continue_tracking
from ....models.geometry import IDENTITY, Quaternion, Vector, apply_rotation_vector, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...loop.step import CP, MAX_GAP_NS, Step
from .collision_model import CollisionModel
from .delays import estimate_spread_s
from .jams import release_jam, release_jam_in_port
from .limits import (
    CALIBRATING_TRAVEL_RAD,
    LimiterState,
    apply_limits,
    make_limiter_state,
    reset_velocity,
    start_port_limit,
    update_unpowered_state,
)
from .modes import BUSY_MODES, TRANSITIONS, ArmMode, ModeEvent
from .move_check import check_trajectory
from .peers import list_peers
from .port import build_port_limit, is_port_constraining, is_port_settled
from .port_moves import choose_goal_attitude, route_stop_through_port, route_through_port, sample_routed_move
from .posture import select_posture
from .records import ManipulatorRecord, RecordViews, build_record_dtype, make_record_views
from .requests import check_joint_limits, check_value_count
from .stream import SetpointStream
from .violations import FAULTS, OBSTACLES, Violation

_MAX_MOVE_DURATION_S = 3600.0
_ARRIVAL_TOLERANCE_RAD = 1e-4
_MIN_SETTLING_NS = 600_000_000
_MAX_DRIVER_BACKLOG_NS = 1_500_000_000  # as after a stream that was slow to start
_MOVE_IK_ITERATIONS = 300


class JointGoal(TypedDict):
    position_rad: Annotated[Float64, "joint_count"]
    due_ns: Int64
    last_rad: Annotated[Float64, "joint_count"]


class ManipulatorStep[LoopRecord: ManipulatorRecord](Step):
    """On each tick, the mode's handler writes a goal to `command`, and `limit_command` replaces it with a setpoint."""

    FIELDS: ClassVar[type[ManipulatorRecord]]

    def __init__(self, rig: Rig, config: ManipulatorConfig) -> None:
        self._config = config
        self._arm_model = build_arm_model(config)
        self._peers = list_peers(rig, config)
        self._collision_model = CollisionModel(rig, config, self._arm_model, self._peers)
        self._port = build_port_limit(rig, config)
        """Copied into the limit stage's state at each `start`."""
        self._views: RecordViews | None = None
        self._latency_s = config.latency_s
        self._spread_s = 0.0
        """The standard deviation in time of the calibrated response."""
        self._period_ns = round(1e9 / config.rate_hz)
        self._chain = build_kinematic_chain(config, self._arm_model)
        """For the inverse kinematics of the current goal."""
        self._planning_chain = build_kinematic_chain(config, self._arm_model)
        """For those of a move that may still be refused."""
        self._stream = SetpointStream(self._chain, self._period_ns, round(config.stream_timeout_s * 1e9))
        self._release_jam = release_jam if self._port is None else release_jam_in_port
        self._may_be_jammed = False
        """True from `start` until `release_jam` has finished."""
        self._goal = allocate_arm_record(JointGoal, config.joint_count)
        self._move = allocate_arm_record(Move, config.joint_count)
        self._is_redundant = config.joint_count > 6
        self._mode = ArmMode.HOLDING
        self._mode_handlers: dict[ArmMode, Callable[[LoopRecord], None]] = {
            ArmMode.HOLDING: self._hold_position,
            ArmMode.MOVING: self._execute_move,
            ArmMode.STOPPING: self._execute_move,
            ArmMode.STREAMING: self._follow_stream,
        }

    def _warm_up_kernels(self) -> LoopRecord:
        """Compile every kernel that the shared modes use, and return the scratch record used to do so."""
        record = allocate_record(build_record_dtype(self.FIELDS, self._config, self._peers))[0]
        record["reading"]["position_rad"] = record["reading"]["sent_rad"] = self._config.start_rad
        self.start(record)
        self.estimate_state(record)
        self._hold_position(record)
        self.limit_command(record)
        self.accept_setpoint(record)
        self._follow_stream(record)
        self._move = self._plan_stop(self._limiter_state["acceleration_rad_s2"])
        self._execute_move(record)
        self._solve_destination(np.zeros(3), self._limiter_state["position_rad"], True)
        self._solve_destination(np.zeros(6), self._limiter_state["position_rad"], False)
        if self._port is not None:
            route_through_port(self._limiter_state["port"], self._planning_chain, self._move)
        self._may_be_jammed = False
        check_trajectory(self._limiter_state, self._move, np.zeros((2, self._config.joint_count)))
        return record

    def _get_views(self, record: LoopRecord) -> RecordViews:
        if not (self._views and self._views.record is record):
            self._views = make_record_views(record, self._config, self._peers)
        return self._views

    def estimate_state(self, record: LoopRecord) -> None:
        views = self._get_views(record)
        if self._may_be_jammed:
            self._may_be_jammed = not self._release_jam(
                self._limiter_state, views.reading, views.command, record["now_ns"]
            )
        update_unpowered_state(self._limiter_state, views.reading, views.poses, views.own_body)
        if self._collision_model.carries_rod:
            self._collision_model.read_topics(views)
            self._collision_model.publish_tool_limits(views)

    def start(self, record: LoopRecord) -> None:
        calibrating = bool(record["calibrating"])
        joints_rad = record["reading"]["sent_rad"]
        clearances_m = [peer.clearance_m for peer in self._peers]
        limiter_state = make_limiter_state(
            self._config, self._arm_model, clearances_m, self._latency_s, calibrating, joints_rad, self._spread_s
        )
        if self._port is not None:
            spread_s = estimate_spread_s(self._config, self._latency_s, self._spread_s)
            start_port_limit(limiter_state, self._port, spread_s)
        self._collision_model.start(limiter_state)
        if self._may_be_jammed:
            continue_tracking(limiter_state["tracking"], self._limiter_state["tracking"], record["now_ns"])
        self._limiter_state: LimiterState = limiter_state
        self._may_be_jammed = True
        self._ik_violation = Violation.NONE
        self._posture_rad: Array | None = None
        """That of the last goal, if it was Cartesian and the arm is redundant."""
        self._handle_event(ModeEvent.HALTED, record)

    def halt_motion(self, record: LoopRecord) -> None:
        if int(record["missed"]) * self._period_ns >= MAX_GAP_NS - self._period_ns:
            # The arm has stopped at its last setpoint, so braking would move it.
            reset_velocity(self._limiter_state)
        self._handle_event(ModeEvent.HALTED, record)

    def compute_command(self, record: LoopRecord) -> None:
        self._mode_handlers[self._mode](record)

    def limit_command(self, record: LoopRecord) -> None:
        views = self._get_views(record)
        self._collision_model.read_topics(views)
        violation = apply_limits(
            self._limiter_state, views.reading, views.command, views.poses, views.own_body, views.now_ns[0]
        )
        if self._collision_model.carries_rod:
            self._collision_model.publish_tool_limits(views)
        if self._ik_violation and not violation:
            violation = views.poses["blocked"] = self._ik_violation
        if violation in FAULTS:
            raise Fault(f"the {self._config.name} {FAULTS[violation][0]}", FAULTS[violation][1])
        if violation:
            self._handle_event(ModeEvent.LIMIT_VIOLATED, record, f"stopped by {OBSTACLES[violation]}")

    def get_abort_reason(self, record: LoopRecord) -> str | None:
        return self._abort_reason

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: LoopRecord) -> None:
        if not isinstance(goal, MoveRequest):
            return super().accept_goal(goal, record)
        limiter_state = self._limiter_state
        config = self._config
        end_rad = self._compute_destination(goal)
        acceleration = np.minimum(0.5 * limiter_state["acceleration_rad_s2"], config.move_acceleration_rad_s2)
        move = self._plan_stop(acceleration)
        travel_rad = end_rad - move["end_rad"]
        if record["calibrating"] and np.abs(travel_rad).max() > CALIBRATING_TRAVEL_RAD:
            raise InputError(f"while calibrating, a joint moves at most {CALIBRATING_TRAVEL_RAD} rad at a time")
        if not 0 <= (goal.duration_s or 0) <= _MAX_MOVE_DURATION_S:
            raise InputError(f"duration_s must be from 0 to {_MAX_MOVE_DURATION_S:g}")
        speed = np.minimum(0.9 * limiter_state["speed_rad_s"], config.move_speed_rad_s)
        min_duration_s = compute_move_duration_s(travel_rad, speed, acceleration)
        move["end_rad"] = end_rad
        move["duration_s"] = max(min_duration_s, move["stopping_s"])
        if self._port is not None:
            route_through_port(limiter_state["port"], self._planning_chain, move)
        self._collision_model.read_topics(self._get_views(record))
        violation, speed_ratio = check_trajectory(limiter_state, move, np.zeros((2, config.joint_count)))
        if violation:
            raise InputError(f"the {config.name}'s path to the goal is blocked by {OBSTACLES[violation]}")
        move["duration_s"] *= max(1.0, speed_ratio / 0.9)
        move["duration_s"] = max(move["duration_s"], goal.duration_s or 0)
        self._move = move
        self._posture_rad = self._planning_chain["posture_rad"].copy() if goal.space[0] == "c" else None
        self._handle_event(ModeEvent.MOVE_ACCEPTED, record)
        return None

    def accept_setpoint(self, record: LoopRecord) -> None:
        is_new_stream = self._mode is not ArmMode.STREAMING
        if is_new_stream:
            self._handle_event(ModeEvent.SETPOINT_RECEIVED, record)
            self._stream.begin_stream(self._limiter_state, record)
        if self._is_redundant and record["setpoint"]["space"] != CP:
            self._posture_rad = None
        elif is_new_stream or self._posture_rad is None:
            self._begin_cartesian_goal()
        self._stream.set_target(self._limiter_state, record)
        self._ik_violation = self._stream.violation

    # Mode handlers.

    def _hold_position(self, record: LoopRecord) -> None:
        _write_hold_command(self._limiter_state, self._get_views(record).command)

    def _execute_move(self, record: LoopRecord) -> None:
        elapsed_s = self._get_elapsed_s(record)
        _write_move_command(self._limiter_state, self._move, self._goal, elapsed_s, record["due_ns"], record["command"])
        if elapsed_s >= self._move["duration_s"]:
            self._finish_when_settled(record)

    def _follow_stream(self, record: LoopRecord) -> None:
        if self._stream.has_expired(record["now_ns"]):
            self._handle_event(ModeEvent.STREAM_EXPIRED, record)
            self._hold_position(record)
        else:
            self._stream.fill_command(self._limiter_state, record)
            self._ik_violation = self._stream.violation

    # Mode transitions.

    def _handle_event(self, event: ModeEvent, record: LoopRecord, abort_reason: str | None = None) -> None:
        """Take the event's transition, if the mode has one. `abort_reason` is why that ends the goal unreached."""
        sources, mode = TRANSITIONS[event]
        if self._mode not in sources:
            return
        self._mode = mode
        self._abort_reason = abort_reason
        record["busy"] = mode in BUSY_MODES
        if mode is ArmMode.HOLDING:
            return
        # Time zero is the previous command, so that motion is continuous.
        self._mode_start_ns = self._goal["due_ns"] = int(record["due_ns"]) - self._period_ns
        self._goal["position_rad"] = self._goal["last_rad"] = self._limiter_state["position_rad"]
        self._ik_violation = Violation.NONE
        self._settling_deadline_ns = 0
        if mode is ArmMode.STOPPING:
            self._move = self._plan_stop(0.5 * self._limiter_state["acceleration_rad_s2"])

    def _begin_cartesian_goal(self) -> None:
        if self._is_redundant:
            select_posture(self._chain, self._posture_rad, self._limiter_state["position_rad"])
        self._posture_rad = self._chain["posture_rad"].copy()
        port = self._limiter_state["port"]
        port["geometry"]["aims_shaft"] = self._port is not None and is_port_constraining(port)

    def _finish_when_settled(self, record: LoopRecord) -> None:
        """Finish once the encoders reach the goal. At the settling deadline, apply the rig's goal tolerances."""
        limiter_state = self._limiter_state
        goal_rad = self._goal["position_rad"]
        if not np.abs(limiter_state["position_rad"] - goal_rad).max() < 1e-9:
            return
        if self._port is not None and not is_port_settled(limiter_state["port"]):  # or the next move could be refused
            return
        if not self._settling_deadline_ns:
            self._settling_deadline_ns = record["due_ns"] + self._compute_settling_ns()
            self._backlog_deadline_ns = record["due_ns"] + _MAX_DRIVER_BACKLOG_NS
        is_driver_behind = np.abs(record["reading"]["sent_rad"] - goal_rad).max() > _ARRIVAL_TOLERANCE_RAD
        if is_driver_behind and record["due_ns"] < self._backlog_deadline_ns:
            self._settling_deadline_ns = record["due_ns"] + self._compute_settling_ns()
        error_rad = np.abs(record["reading"]["position_rad"] - goal_rad).max()
        config = self._config
        has_arrived = error_rad < min(_ARRIVAL_TOLERANCE_RAD, config.goal_tolerance_rad)
        if not has_arrived and record["due_ns"] <= self._settling_deadline_ns:
            return
        abort_reason = self._abort_reason
        error_m = math.dist(record["poses"]["measured_m"], limiter_state["tip_m"])
        is_within_tolerance = error_m <= config.goal_tolerance_m and error_rad <= config.goal_tolerance_rad
        if not (has_arrived or is_within_tolerance or abort_reason):
            abort_reason = (
                f"the encoders stayed {error_m * 1e3:.2f} mm and {error_rad:.4f} rad from the goal, with "
                f"{config.name}.goal_tolerance_m = {config.goal_tolerance_m:g} and "
                f"goal_tolerance_rad = {config.goal_tolerance_rad:g}"
            )
        self._handle_event(ModeEvent.SETTLED, record, abort_reason)

    def _compute_settling_ns(self) -> int:
        pure_delay_ns = round(1e9 * self._config.driver_properties["min_latency_s"])
        return max(pure_delay_ns + _MIN_SETTLING_NS, self._limiter_state["tracking"]["max_delay_ns"])

    def _get_elapsed_s(self, record: LoopRecord) -> float:
        return (int(record["due_ns"]) - self._mode_start_ns) * 1e-9

    # Planning.

    def _plan_stop(self, acceleration_rad_s2: Array) -> Move:
        move = allocate_arm_record(Move, self._config.joint_count)
        velocity = self._limiter_state["velocity_rad_s"]
        move["start_rad"] = self._limiter_state["position_rad"]
        move["start_rad_s"] = velocity
        move["stopping_s"] = move["duration_s"] = compute_stopping_time_s(velocity, acceleration_rad_s2)
        move["end_rad"] = move["start_rad"] + velocity * move["stopping_s"] / 2
        if self._port is not None:
            route_stop_through_port(self._limiter_state["port"], self._planning_chain, move)
        return move

    def _compute_destination(self, goal: MoveRequest) -> Array:
        values = np.array(goal.goal)
        is_relative = goal.space[1] == "r"
        check_value_count(self._config, goal.space, goal.goal)
        # A relative move adds to the active move's end point, so that rapid jogs lose no distance.
        is_moving = self._mode is ArmMode.MOVING
        origin_rad = self._move["end_rad"] if is_relative and is_moving else self._limiter_state["position_rad"]
        if goal.space[0] == "j":
            end_rad = values + is_relative * origin_rad
            check_joint_limits(self._config, self._limiter_state["chain"], end_rad)
            return end_rad
        if is_moving and self._posture_rad is not None:  # between its ends, a move departs from its posture
            self._planning_chain["posture_rad"] = self._posture_rad
        elif self._is_redundant:
            select_posture(self._planning_chain, self._posture_rad, origin_rad)
        end_rad, error_m = self._solve_destination(values, origin_rad, is_relative)
        if not error_m < REACH_TOLERANCE_M:
            raise InputError(
                f"that pose is out of the {self._config.name}'s reach, or past a joint's limit or a singularity"
            )
        return end_rad

    def _solve_destination(self, values: Array, origin_rad: Array, is_relative: bool) -> tuple[Array, float]:
        """Return the joint angles for a position and an optional rotation vector, and the residual error in m."""
        chain = self._planning_chain
        joints_rad = origin_rad.copy()
        origin_m, attitude = compute_forward_kinematics(chain, joints_rad)
        tip_m: Vector = to_vector(values[:3] + is_relative * np.array(origin_m))
        if len(values) == 6:
            attitude = apply_rotation_vector(attitude if is_relative else IDENTITY, to_vector(values[3:].copy()))
        elif self._port is not None:
            attitude = choose_goal_attitude(self._limiter_state["port"], tip_m, attitude)
        return joints_rad, solve_inverse_kinematics(chain, joints_rad, tip_m, attitude, _MOVE_IK_ITERATIONS)


@kernel
def command_tip_pose(
    chain: Chain, goal: JointGoal, tip_m: Vector, attitude: Quaternion, due_ns: int, command: ArmCommand
) -> int:
    """Returns the result of `solve_nearby`. Unless that is SOLVED, `goal` keeps the last solved pose."""
    iterations: Any = np.int64(4)  # sufficient from the last tick's angles; a literal would recompile the solver
    result = solve_nearby(chain, goal["position_rad"][:], (tip_m, attitude), iterations)
    _write_goal_command(goal, due_ns, command)
    return result


@kernel
def _write_goal_command(goal: JointGoal, due_ns: int, command: ArmCommand) -> None:
    """Write the goal's position and finite-difference velocity to `command`, for the limit stage."""
    for joint in range(len(command["position_rad"])):
        angle = command["position_rad"][joint] = goal["position_rad"][joint]
        command["velocity_rad_s"][joint] = (angle - goal["last_rad"][joint]) * 1e9 / max(1, due_ns - goal["due_ns"])
        goal["last_rad"][joint] = angle
    goal["due_ns"] = due_ns


@kernel(_nrt=False)
def _write_hold_command(limiter_state: LimiterState, command: ArmCommand) -> None:
    for joint in range(len(command["position_rad"])):
        command["position_rad"][joint] = limiter_state["position_rad"][joint]
        command["velocity_rad_s"][joint] = 0.0


@kernel(_nrt=False)
def _write_move_command(
    limiter_state: LimiterState, move: Move, goal: JointGoal, elapsed_s: float, due_ns: int, command: ArmCommand
) -> None:
    sample_routed_move(limiter_state["port"], limiter_state["chain"], move, elapsed_s, goal["position_rad"][:])
    _write_goal_command(goal, due_ns, command)
