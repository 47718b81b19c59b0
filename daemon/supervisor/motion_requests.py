"""The requests that move a robot: goals, from their submission to their result, and streamed setpoints."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.records import parse_record
from ..api import messages as m
from ..ipc import loop_messages
from ..ipc.errors import RequestError, StateError
from ..loop.spec import make_loop_spec
from ..loop.trajectory import Trajectory, TrajectoryWriter
from .client_connection import ClientConnection
from .combined_follow import check_equally_real, end_other_follow, submit_combined_follow
from .extension import SupervisorExtension
from .goals import TrackedGoal
from .loop_proxy import Task
from .robot_state_machine import RobotStateMachine
from .states import POWERED_STATES
from .supervisor import Supervisor

_MAX_STORED_GOALS = 1000


class _Submission(NamedTuple):
    goal: TrackedGoal
    client: ClientConnection
    request_id: int


class MotionRequestHandlers:
    def __init__(self, supervisor: Supervisor, extensions: Sequence[SupervisorExtension]) -> None:
        self._supervisor = supervisor
        self._extensions = extensions
        self._now_ns = supervisor.clock.now_ns
        self._submissions: dict[int, _Submission] = {}
        """By goal number, oldest first."""
        self._last_goal_number = self._now_ns() // 1000  # so that a number from an earlier daemon means nothing here

    def submit_goal(
        self, request: m.MoveRequest | m.PlayRequest | m.FollowRequest, client: ClientConnection
    ) -> Task[m.GoalReply]:
        robot = self._supervisor.get_robot(request.robot)
        self._last_goal_number += 1
        goal = TrackedGoal(self._last_goal_number, robot.name, activity=str(request.__struct_config__.tag))
        self._submissions[goal.number] = _Submission(goal, client, request.id)
        try:
            with robot.track_submission(client):
                match request:
                    case m.MoveRequest():
                        reply = yield from self._submit_move(request, robot, client, goal)
                    case m.PlayRequest():
                        reply = yield from self._submit_play(request, robot, client, goal)
                    case m.FollowRequest():
                        reply = yield from self._submit_follow(request, robot, client, goal)
        except Exception:
            del self._submissions[goal.number]
            raise
        if len(self._submissions) > _MAX_STORED_GOALS:
            del self._submissions[next(number for number, old in self._submissions.items() if old.goal.result)]
        return reply

    def send_setpoint(self, request: m.StreamRequest, client: ClientConnection) -> list[float] | None:
        robot = self._supervisor.get_robot(request.robot)
        robot.check_motion_allowed(client)
        check_finite("values", request.values)
        robot.main_proxy.spec.check_setpoint(request)
        robot.send_setpoint(client, request)
        # Tensions are slewed, so a script that logs what it sent needs those in force.
        return robot.main_proxy.run_query("measured_js").effort if request.space == "jf" else None  # type: ignore[attr-defined]

    def wait_for_goal(self, request: m.WaitRequest, client: ClientConnection) -> Task[bool]:
        if request.goal not in self._submissions:
            raise InputError("this daemon does not know that goal: was it restarted?")
        goal = self._submissions[request.goal].goal
        deadline_ns = self._now_ns() + request.timeout_s * 1e9
        while goal.result is None:
            if goal.desired_force_n and self._has_reached_force(goal):
                return True
            if not (client.is_alive and self._now_ns() < deadline_ns):
                break
            yield
        if goal.result not in (None, "reached"):
            raise RequestError(f"the {goal.activity} did not finish: {goal.reason}")
        return goal.result == "reached"

    def cancel_goal(self, request: m.CancelRequest, client: ClientConnection) -> None:
        """Never a task, so that the limit on waiting requests cannot refuse it."""
        if (request.goal is None) == (request.request is None):
            raise InputError("cancel takes exactly one of `goal` and `request`")
        for goal, submitter, request_id in reversed(self._submissions.values()):
            if (goal.number == request.goal or request_id == request.request) and client.is_same_client(submitter):
                goal.is_cancel_requested = True
                robot = self._supervisor.robots[goal.robot]
                for member in (robot, *robot.group):
                    member.apply_cancellation()
                return

    def _submit_move(
        self, request: m.MoveRequest, robot: RobotStateMachine, client: ClientConnection, goal: TrackedGoal
    ) -> Task[m.GoalReply]:
        check_finite("goal", request.goal)
        _check_positive(request, "duration_s")
        yield from robot.submit_goal(client, goal, request)
        return m.GoalReply(goal.number)

    def _submit_play(
        self, request: m.PlayRequest, robot: RobotStateMachine, client: ClientConnection, goal: TrackedGoal
    ) -> Task[m.GoalReply]:
        _check_positive(request, "rate_hz", "duration_s")
        robot.check_motion_allowed(client)
        supervisor = self._supervisor
        interruption_count = robot.interruption_count
        start_record_bytes = robot.main_proxy.read_latest_record().tobytes()
        request_without_data = msgspec.structs.replace(request, robot=robot.name, data=b"")
        trajectory, sha256 = yield from supervisor.run_job(
            _plan_trajectory, request.data, request_without_data, supervisor.rig, start_record_bytes
        )
        robot.check_uninterrupted(client, interruption_count)
        goal.check_not_cancelled()
        if robot.goal and robot.goal.trajectory_writer:
            robot.halt_motion("replaced by another path", result="replaced")  # two paths cannot share the ring
        goal.details = {"name": request.name, "sha256": sha256, "seed": request.seed, "notes": trajectory.notes}
        goal.trajectory_writer = TrajectoryWriter(robot.main_proxy.rings.path, trajectory)
        goal.trajectory_writer.refill_buffer(0)
        yield from robot.submit_goal(
            client,
            goal,
            loop_messages.Path(goal.trajectory_writer.first_segment_number, trajectory.space, trajectory.duration_s),
        )
        return m.GoalReply(goal.number, trajectory.duration_s, trajectory.notes)

    def _submit_follow(
        self, request: m.FollowRequest, robot: RobotStateMachine, client: ClientConnection, goal: TrackedGoal
    ) -> Task[m.GoalReply]:
        _check_contact_request(request, robot)
        followers = robot.group if robot.carrier else (robot,)
        for follower in reversed(followers):
            follower.check_motion_allowed(client)
            if request.compensate or request.contact:
                self._check_inputs_enabled(follower)
        if robot.carrier:
            check_equally_real(self._supervisor.rig, robot, robot.carrier)
        interruption_counts = {follower: follower.interruption_count for follower in followers}
        # Entering contact, or changing the force, keeps the predictor of the present follow and what it has learned.
        keeps_predictor = request.predictor in (None, self._supervisor.rig.servo.predictor)
        continued_goal = robot.goal if request.contact and robot.is_following and keeps_predictor else None
        extensions = () if continued_goal else self._extensions
        for extension in extensions:
            goal.details |= yield from extension.prepare_follow(request, robot)
        for follower, interruption_count in interruption_counts.items():
            follower.check_uninterrupted(client, interruption_count)
        goal.details |= {"compensate": request.compensate, "keep_learned": request.keep_learned}
        if continued_goal:
            goal.details = continued_goal.details | {"compensate": request.compensate}
        if request.contact:
            goal.details |= {"contact": True, "force_n": request.force_n}
            goal.desired_force_n = request.force_n
        end_other_follow(robot)
        if robot.carrier:
            self._last_goal_number += 1
            yield from submit_combined_follow(robot, client, goal, self._last_goal_number, request.compensate)
        else:
            action = m.FollowRequest(
                robot=robot.name, compensate=request.compensate, contact=request.contact, force_n=request.force_n
            )
            yield from robot.submit_goal(client, goal, action)
        for extension in extensions:
            extension.on_follow_started(robot)
        return m.GoalReply(goal.number)

    def _has_reached_force(self, goal: TrackedGoal) -> bool:
        proxy = self._supervisor.robots[goal.robot].main_proxy
        assert proxy.spec.is_holding_force
        record = proxy.read_latest_record()
        return 0 < goal.request_number <= record["order"] and proxy.spec.is_holding_force(record)

    def _check_inputs_enabled(self, robot: RobotStateMachine) -> None:
        """Only an enabled device has had its calibration checked, and accepts requests such as a predictor's reset."""
        for proxy in self._supervisor.find_input_proxies(robot):
            if (state := self._supervisor.robots[proxy.robot_name].state) not in POWERED_STATES:
                raise StateError(
                    f"cannot follow: {proxy.device_name} is enabled with {proxy.robot_name}, which is {state}; "
                    f"enable {proxy.robot_name} first"
                )


def check_finite(name: str, values: Iterable[float]) -> None:
    if not math.hypot(*values) < 1e6:
        raise InputError(f"{name} must be finite numbers in SI units, not {list(values)}")


def _check_contact_request(request: m.FollowRequest, robot: RobotStateMachine) -> None:
    if request.contact and not robot.main_proxy.spec.is_holding_force:
        raise InputError(f"the rig does not allow {robot.name} to touch the tissue: an arm needs a `contact` table")
    if request.force_n is not None and not (request.contact and request.compensate):
        raise InputError("force_n needs contact = true and compensate = true")


def _check_positive(request: m.Request, *names: str) -> None:
    for name in names:
        if (value := getattr(request, name)) is not None and not 0 < value < 1e6:
            raise InputError(f"{name} must be above 0 and below a million, not {value}")


def _plan_trajectory(
    data: bytes, request: m.PlayRequest, rig: Rig, start_record_bytes: bytes
) -> tuple[Trajectory, str | None]:
    """Return the trajectory, and the SHA-256 of `data`, which is None for a generated track."""
    loop_spec = make_loop_spec(rig, request.robot)
    trajectory = loop_spec.plan_trajectory(
        msgspec.structs.replace(request, data=data), parse_record(start_record_bytes, loop_spec.record_dtype)
    )
    return trajectory, hashlib.sha256(data).hexdigest() if data else None
