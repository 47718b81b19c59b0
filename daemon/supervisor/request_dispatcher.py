"""Dispatches each request to its handler. A handler that must wait is a task, which is resumed on each poll."""

import functools
import logging
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any

import msgspec
import numpy as np

from ...configs.errors import InputError
from ...configs.kinds import KINDS, load_kind
from ...hal.records import describe_dtype
from ..api import messages as m
from ..ipc import loop_messages
from ..ipc.errors import REQUEST_ERRORS, RequestError, StateError
from .client_connection import ClientConnection
from .extension import RequestHandler, SupervisorExtension
from .loop_proxy import Task
from .motion_requests import MotionRequestHandlers
from .recording_warnings import RecordingWarner
from .robot_state_machine import RobotStateMachine, halt_robots
from .states import POWERED_STATES
from .supervisor import Supervisor
from .tuning import Tuner

log = logging.getLogger(__name__)

ResponseCallback = Callable[[Any, str | None], None]
"""Takes the result and the error, one of which is None."""

_MAX_TASKS_PER_CLIENT = 8
_MAX_HISTORY_BYTES = 131_072  # a reply this size is built in much less than a tick
_JOURNALED_REQUEST_TYPES = (m.OperateRequest, m.MoveRequest, m.PlayRequest, m.FollowRequest, m.ServiceRequest)


class RequestDispatcher:
    def __init__(self, supervisor: Supervisor, expects_recorder: bool = False) -> None:
        """With `expects_recorder`, an enable waits for the recorder's first status."""
        self._supervisor = supervisor
        self._now_ns = supervisor.clock.now_ns
        self._tuner = Tuner(supervisor)
        self.tasks: list[tuple[Task[Any], ClientConnection, ResponseCallback]] = []
        self._recording_warner = RecordingWarner(supervisor, expects_recorder)
        extension_types = (load_kind(kind_name).load_extension() for kind_name in KINDS)
        self._extensions: list[SupervisorExtension] = [
            extension_type(supervisor, self._tuner) for extension_type in extension_types if extension_type
        ]
        motion_handlers = MotionRequestHandlers(supervisor, self._extensions)
        self._handlers: dict[type, RequestHandler] = {
            m.PingRequest: self._handle_ping,
            m.StatusRequest: lambda request, client: supervisor.get_status_for_reply(),
            m.RigRequest: lambda request, client: self._tuner.encoded_rig,
            m.OperateRequest: self._handle_operate,
            m.MoveRequest: motion_handlers.submit_goal,
            m.StreamRequest: motion_handlers.send_setpoint,
            m.PlayRequest: motion_handlers.submit_goal,
            m.FollowRequest: motion_handlers.submit_goal,
            m.WaitRequest: motion_handlers.wait_for_goal,
            m.CancelRequest: motion_handlers.cancel_goal,
            m.QueryRequest: lambda request, client: supervisor.get_proxy(request.robot).run_query(request.what),
            m.HistoryRequest: self._handle_get_history,
            m.TuneRequest: self._handle_tune,
            m.ServiceRequest: self._handle_service,
            m.ResetTimingRequest: self._handle_reset_timing,
            m.TrialRequest: self._handle_trial,
            m.NoteRequest: lambda request, client: supervisor.journal.add_event("note", text=request.text),
            m.LogRequest: lambda request, client: supervisor.journal.add_event(
                "log", channel=request.channel, values=request.values
            ),
        }
        for extension in self._extensions:
            self._handlers.update(extension.get_handlers())

    def handle_request(self, request: m.Request, client: ClientConnection, send_response: ResponseCallback) -> None:
        try:
            result = self._handlers[type(request)](request, client)
        except Exception as error:
            return send_response(None, _format_error(error))
        finally:
            if isinstance(request, _JOURNALED_REQUEST_TYPES):
                fields = {key: value for key, value in msgspec.structs.asdict(request).items() if key != "data"}
                self._supervisor.journal.add_event(
                    "request", op=request.__struct_config__.tag, client=client.number, **fields
                )
        if not isinstance(result, GeneratorType):
            return send_response(result, None)
        if client.task_count >= _MAX_TASKS_PER_CLIENT:
            return send_response(
                None, f"more than {_MAX_TASKS_PER_CLIENT} requests are waiting; read their replies first"
            )
        client.task_count += 1
        return self._resume_task(result, client, send_response)

    def poll(self) -> None:
        tasks = self.tasks
        self.tasks = []
        for task in tasks:
            self._resume_task(*task)
        for extension in self._extensions:
            extension.poll()
        self._recording_warner.poll()

    def _resume_task(self, task: Task[Any], client: ClientConnection, send_response: ResponseCallback) -> None:
        try:
            next(task)
        except StopIteration as stop_iteration:
            send_response(stop_iteration.value, None)
        except Exception as error:
            send_response(None, _format_error(error))
        else:
            return self.tasks.append((task, client, send_response))
        client.task_count -= 1
        return None

    def _handle_ping(self, request: m.PingRequest, client: ClientConnection) -> float:
        if request.waiting and not client.task_count:
            raise InputError("no request of this connection is pending")
        return self._now_ns() / 1e9

    def _handle_operate(self, request: m.OperateRequest, client: ClientConnection) -> Task[None] | None:
        robots = (
            [self._supervisor.get_robot(request.robot)] if request.robot else list(self._supervisor.robots.values())
        )
        if request.verb in m.HALTING_VERBS:  # never a task, so that nothing can refuse or delay them
            halt_robots(robots, request.verb, client)
            return None
        if request.verb == "resume":
            paused_members = (member for robot in robots for member in robot.group if member.state == "PAUSED")
            return _gather_tasks(robot.resume(client) for robot in dict.fromkeys([*robots, *paused_members]))
        return self._enable_robots(robots, request.calibrating, client)

    def _enable_robots(
        self, robots: list[RobotStateMachine], calibrating: bool, client: ClientConnection
    ) -> Task[None]:
        robots = sorted(robots, key=lambda robot: robot.carrier is not None)
        for robot in robots:
            self._supervisor.restart_failed_loops(robot)
        try:
            yield from _gather_tasks(self._enable_robot(robot, calibrating, client) for robot in robots)
        except REQUEST_ERRORS:
            if any(robot.state == "ENABLED" for robot in robots):
                self._recording_warner.add_client(client)
            raise
        yield from self._recording_warner.wait_for_recorder()
        self._recording_warner.add_client(client)

    def _enable_robot(self, robot: RobotStateMachine, calibrating: bool, client: ClientConnection) -> Task[None]:
        """Powering a loop restarts its step, which would discard the forecast that another robot is following."""
        for proxy in () if robot.state in POWERED_STATES else robot.proxies:
            for other in self._supervisor.find_dependent_robots(proxy):
                if other.goal and other.goal.details.get("compensate"):
                    raise StateError(
                        f"enabling {robot.name} would restart {proxy.device_name}, which {other.name} is following; "
                        f"stop {other.name} first"
                    )
        carrier = robot.carrier  # powering it may jolt its flange, so a mounted robot waits for that
        yield from robot.enable(
            client, calibrating, lambda: self._supervisor.is_ready and not (carrier and carrier.is_enabling)
        )

    def _handle_tune(self, request: m.TuneRequest, client: ClientConnection) -> Task[None]:
        yield from self._tuner.tune_rig(request.settings, request.file_key, request.data)
        for extension in self._extensions:
            extension.on_rig_tuned(request)

    def _handle_trial(self, request: m.TrialRequest, client: ClientConnection) -> None:
        self._supervisor.journal.add_event("trial", name=request.name, frames=request.frames)
        for extension in self._extensions:
            extension.on_trial_started()

    def _handle_get_history(self, request: m.HistoryRequest, client: ClientConnection) -> m.HistoryReply:
        ring = self._supervisor.rings.get(request.ring)
        if ring is None or ring.dtype is None:
            names = [
                name
                for name in self._supervisor.rings
                if name in self._supervisor.proxies or name.startswith(("topic", "truth"))
            ]
            raise InputError(f"there is no history of {request.ring!r}; there is of {', '.join(names)}")
        after_number = ring.head[0] - 1 if request.after is None else request.after
        payloads, last_number, lost_count = ring.read_since(
            max(0, after_number), min(500, 1 + _MAX_HISTORY_BYTES // ring.capacity)
        )
        return m.HistoryReply(
            _encode_dtype(ring.dtype), b"".join(payloads), last_number, lost_count, last_number < ring.head[0]
        )

    def _handle_service(self, request: m.ServiceRequest, client: ClientConnection) -> Task[None]:
        robot = self._supervisor.get_robot(request.robot)
        if robot.state != "DISABLED" or robot.is_transitioning:
            raise StateError(f"{request.action} needs {robot.name} to be DISABLED")
        if not (request.confirm and client.is_alive):
            raise InputError(f"{request.action} can drop or move {robot.name}: support it, then confirm")
        yield from robot.main_proxy.send_request(self._now_ns(), loop_messages.Service(request.action))

    def _handle_reset_timing(self, request: m.ResetTimingRequest, client: ClientConnection) -> Task[None]:
        return _gather_tasks(
            proxy.send_request(self._now_ns(), loop_messages.ResetTiming())
            for proxy in self._supervisor.proxies.values()
        )


def _gather_tasks(task_iterable: Iterable[Task[Any]]) -> Task[None]:
    """Run the tasks concurrently to completion, and then raise their errors as one."""
    tasks = list(task_iterable)
    error_messages = []
    while True:
        for task in tuple(tasks):
            try:
                next(task)
            except StopIteration:
                tasks.remove(task)
            except REQUEST_ERRORS as error:
                tasks.remove(task)
                error_messages.append(str(error))
        if not tasks:
            break
        yield
    if error_messages:
        raise RequestError("\n".join(error_messages))


@functools.cache
def _encode_dtype(dtype: np.dtype) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(describe_dtype(dtype)))


def _format_error(error: Exception) -> str:
    if isinstance(error, REQUEST_ERRORS):
        return str(error)
    log.error("a request raised", exc_info=error)
    return f"internal error: {error!r}"
