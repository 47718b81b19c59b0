"""Restarts failed loops and propagates their faults to the robots. It owns no socket or process, and never blocks."""

import itertools
import logging
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

import msgspec

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...configs.markers import has_unmounted_tissue_marker
from ...configs.rig import Rig
from ...hal.clock import Clock
from ...hal.ring import Rings
from ..api.messages import LoopStatus, Status
from ..ipc.loop_messages import RESTART_REMEDY
from .client_connection import ClientConnection
from .journal import Journal
from .loop_proxy import LoopProxy, Task
from .robot_state_machine import RobotStateMachine
from .states import POWERED_STATES, combine_states

log = logging.getLogger(__name__)

POLL_PERIOD_NS = 10_000_000
_RECORDER_TIMEOUT_NS = 2_000_000_000
_MAX_STATUS_AGE_NS = POLL_PERIOD_NS // 2
_STATUS_POLLING_TIMEOUT_NS = 100_000_000  # a slower client would use only some of the loops' timing snapshots
_encode_message = msgspec.msgpack.Encoder().encode


class LoopLauncher(Protocol):
    """Where loops and slow jobs run. No method blocks."""

    upload_directory: Path
    """The directory for files that clients send."""

    def start_loop(self, name: str, rig: Rig) -> None:
        """Terminate the loop if it is running, and start a new one."""

    def get_exit_status(self, name: str) -> str | None:
        """Return how the loop exited, or None while it runs."""

    def submit_job(self, job: Callable[..., Any], data: bytes, *arguments: Any) -> Future[Any]:
        """Run `job(data, *arguments)` outside the supervisor's thread."""


class Supervisor:
    def __init__(self, rig: Rig, rings: Rings, clock: Clock, launcher: LoopLauncher) -> None:
        self.rig = rig
        self.rings = rings
        self.clock = clock
        self.launcher = launcher
        self.journal = Journal(rings["journal"], clock)
        self.proxies = {name: LoopProxy(rig, name, rings) for name in rig.get_loops()}
        self.robots = {
            name: RobotStateMachine(
                name, [proxy for proxy in self.proxies.values() if proxy.robot_name == name], clock, self.journal
            )
            for name, main_proxy in self.proxies.items()
            if main_proxy.robot_name == name
        }
        for name, config in rig.get_devices().items():
            if carrier_name := load_kind(config.kind).get_carrier_name(config):
                carrier = self.robots[carrier_name]
                carrier.group = self.robots[name].group = (carrier, self.robots[name])
                self.robots[name].needs_powered_carrier = has_unmounted_tissue_marker(rig)
        self.is_ready = False
        self._encoded_status_fields = msgspec.Raw(), msgspec.Raw()
        self._encoded_status_expiry_ns = 0
        self._last_status_request_ns = -_STATUS_POLLING_TIMEOUT_NS
        self._client_numbers = itertools.count(1)
        self._last_poll_ns = clock.now_ns()

    def start_loops(self) -> None:
        for name in self.proxies:
            self.launcher.start_loop(name, self.rig)

    def poll(self) -> None:
        """Call every `POLL_PERIOD_NS` or sooner. Raises `InputError` if a loop cannot be built at start-up."""
        now_ns = self.clock.now_ns()
        # If the whole machine was paused, the loops have had no more time than the supervisor.
        elapsed_ns = min(now_ns - self._last_poll_ns, 2 * POLL_PERIOD_NS)
        self._last_poll_ns = now_ns
        self.rings["heartbeat"].write(now_ns, b"")
        self._encoded_status_expiry_ns = 0
        for proxy in self.proxies.values():
            self._monitor_loop(proxy, now_ns, elapsed_ns)
        for robot in self.robots.values():
            robot.apply_cancellation()
            robot.poll()
        for robot in self.robots.values():
            robot.apply_cancellation()
        self.is_ready = self.is_ready or all(proxy.ready_event for proxy in self.proxies.values())
        if now_ns - self._last_status_request_ns < _STATUS_POLLING_TIMEOUT_NS:
            for proxy in self.proxies.values():
                proxy.update_timing_summary()  # so that the next request does not wait for it

    def connect_client(self) -> ClientConnection:
        return ClientConnection(next(self._client_numbers))

    def disconnect_client(self, client: ClientConnection) -> None:
        client.is_alive = False
        for robot in self.robots.values():
            if robot.owner is client:
                robot.halt_motion("its client disconnected")

    def get_robot(self, name: str) -> RobotStateMachine:
        """Return the robot called `name`, or the only robot of the kind called `name`."""
        if robot := self.robots.get(name):
            return robot
        devices = self.rig.get_devices()
        robots_of_kind = [robot for robot in self.robots.values() if devices[robot.name].kind == name]
        if len(robots_of_kind) != 1:
            raise InputError(f"this rig has no robot {name!r}; it has {', '.join(self.robots)}")
        return robots_of_kind[0]

    def get_proxy(self, name: str) -> LoopProxy:
        """Return the proxy of the loop called `name`, or else as `get_robot` resolves it."""
        return self.proxies.get(name) or self.get_robot(name).main_proxy

    def find_input_proxies(self, robot: RobotStateMachine) -> list[LoopProxy]:
        """Return the loops that `robot` subscribes to, other than robots. Each may share another robot's state."""
        publishers = (subscription.publisher for subscription in robot.main_proxy.spec.subscriptions)
        return [self.proxies[publisher.loop_name] for publisher in publishers if publisher and not publisher.is_robot]

    def find_dependent_robots(self, proxy: LoopProxy) -> list[RobotStateMachine]:
        """Return the robot whose state the loop shares, then each other for which the loop is an input.

        A robot of another kind depends on the loop only while it follows.
        """
        if proxy.name == proxy.robot_name:
            return [self.robots[proxy.name]]
        devices = self.rig.get_devices()
        return [self.robots[proxy.robot_name]] + [
            robot
            for name, robot in self.robots.items()
            if name != proxy.robot_name
            and (devices[name].kind == devices[proxy.robot_name].kind or robot.is_following)
            and proxy in self.find_input_proxies(robot)
        ]

    def restart_failed_loops(self, robot: RobotStateMachine) -> None:
        """Retry each loop of `robot` that failed to start."""
        for proxy in robot.proxies:
            if proxy.start_error:
                proxy.start_error = ""
                proxy.fail_pending_requests()
                self.launcher.start_loop(proxy.name, self.rig)

    def run_job[Result](self, job: Callable[..., Result], data: bytes, *arguments: Any) -> Task[Result]:
        future = self.launcher.submit_job(job, data, *arguments)
        while not future.done():
            yield
        return future.result()

    def get_status(self) -> Status:
        return self._build_status(self.clock.now_ns(), self._get_loop_statuses(), self.read_recorder_status())

    def get_status_for_reply(self) -> Status:
        """Return the status with `loops` and `recording` encoded. They are reused until the next poll, at most."""
        now_ns = self.clock.now_ns()
        self._last_status_request_ns = now_ns
        if now_ns >= self._encoded_status_expiry_ns:
            self._encoded_status_fields = (
                msgspec.Raw(_encode_message(self._get_loop_statuses())),
                msgspec.Raw(_encode_message(self.read_recorder_status())),
            )
            self._encoded_status_expiry_ns = now_ns + _MAX_STATUS_AGE_NS
        return self._build_status(now_ns, *self._encoded_status_fields)

    def _get_loop_statuses(self) -> dict[str, LoopStatus]:
        return {name: proxy.get_status() for name, proxy in self.proxies.items()}

    def _build_status(self, now_ns: int, loops: Any, recording: Any) -> Status:
        robots = {name: robot.get_status() for name, robot in self.robots.items()}
        state = combine_states([robot.state for robot in robots.values()])
        return Status(state, self.is_ready, self.rig.name, now_ns / 1e9, robots, loops, recording)

    def read_recorder_status(self) -> dict[str, Any]:
        ring = self.rings["recorder"]
        payload = ring.read_latest()
        if payload is None:
            return {"state": "off"}
        recorder_status = msgspec.msgpack.decode(payload)
        if self.clock.now_ns() - ring.read_stamp_ns(ring.head[0]) > _RECORDER_TIMEOUT_NS:
            recorder_status |= {
                "state": "silent",
                "problem": "the recorder has stopped answering; control is not affected",
            }
        return recorder_status

    def _monitor_loop(self, proxy: LoopProxy, now_ns: int, elapsed_ns: int) -> None:
        if proxy.start_error:
            return
        # Read the exit status before the event ring, so that this poll handles events written just before the exit.
        exit_status = self.launcher.get_exit_status(proxy.name)
        for fault in proxy.read_events():
            self._propagate_fault(proxy, fault.cause, fault.remedy)
        if proxy.interruption_reason:
            self._handle_interruption(self.robots[proxy.robot_name], proxy.interruption_reason)
            proxy.interruption_reason = ""
        if proxy.ready_event:
            if problem := exit_status or self._find_kill_reason(proxy, now_ns, elapsed_ns):
                is_reported = proxy.is_exiting and exit_status == "exited"
                proxy.fail_pending_requests()
                if not is_reported:
                    self._propagate_fault(proxy, f"the {proxy.name} loop {problem}", RESTART_REMEDY)
                self.launcher.start_loop(proxy.name, self.rig)
        elif exit_status or proxy.start_error or proxy.has_open_timed_out(now_ns):
            proxy.start_error = (
                proxy.start_error
                or f"the {proxy.name} loop {exit_status or 'timed out opening its device'} while starting"
            )
            if not self.is_ready:
                raise InputError(proxy.start_error)
            self.robots[proxy.robot_name].fault = None
            self._propagate_fault(proxy, proxy.start_error, "Fix the cause, then enable.")

    def _find_kill_reason(self, proxy: LoopProxy, now_ns: int, elapsed_ns: int) -> str | None:
        """Return why a running loop must be killed. One that is ticking toward its safe state is left to finish."""
        robot = self.robots[proxy.robot_name]
        if proxy.has_stalled(now_ns, elapsed_ns):
            return "stalled"
        if proxy.is_powered_unexpectedly(robot.state in POWERED_STATES or robot.is_transitioning):
            return f"stayed powered while {robot.name} was {robot.state}"
        return None

    def _handle_interruption(self, robot: RobotStateMachine, reason: str) -> None:
        # A stream's client was paused too, so its next setpoint is far ahead.
        has_stream = any(member.get_status().activity == "stream" for member in robot.group)
        for member in robot.group:
            if has_stream:
                member.abort_motion(reason)
            elif member.owner:
                member.halt_motion(reason, result="abandoned")

    def _propagate_fault(self, proxy: LoopProxy, cause: str, remedy: str) -> None:
        faulted_robot = self.robots[proxy.robot_name]
        description = f"a fault of {faulted_robot.name}: {cause}"
        for robot in self.robots.values():
            if robot is faulted_robot:
                robot.enter_fault(cause, remedy)
            elif robot in faulted_robot.group and robot.state in POWERED_STATES:
                robot.enter_fault(description, remedy)
            else:
                robot.pause_for_peer_fault(description)
