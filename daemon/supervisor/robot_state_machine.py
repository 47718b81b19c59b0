"""One robot's state, owner and goal in the supervisor."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...hal.clock import Clock
from ..api.messages import FaultReport, RobotStatus, State, StreamRequest, Verb
from ..ipc import loop_messages
from ..ipc.errors import REQUEST_ERRORS, FaultedError, RequestError, StateError, StoppedError
from .client_connection import ClientConnection
from .goals import GoalResult, TrackedGoal
from .journal import Journal
from .loop_proxy import LoopProxy, Task
from .standstill import is_at_standstill
from .states import POWERED_STATES, TRANSITIONS

log = logging.getLogger(__name__)

_STREAM_TIMEOUT_NS = 500_000_000
_STANDSTILL_TIMEOUT_NS = 2_000_000_000
_VERB_PARTICIPLES = {"stop": "stopped", "pause": "paused", "disable": "disabled"}


@dataclass(frozen=True)
class _StopLatch:
    """A pause that `enable` may not clear."""

    reason: str
    interrupted_clients: tuple[ClientConnection, ...] = ()
    """The clients that another client's stop interrupted. Empty if the daemon paused the robot."""


def halt_robots(robots: Sequence[RobotStateMachine], verb: Verb, client: ClientConnection) -> None:
    """Stop, pause or disable. A stop or pause that interrupts another client latches each robot but `client`'s own."""
    robots = list(dict.fromkeys(member for robot in robots for member in robot.group))
    own_robots = [robot for robot in robots if (owner := robot.find_owner()) and client.is_same_client(owner)]
    interrupted_clients = [
        other for robot in robots for other in robot.find_commanding_clients() if not client.is_same_client(other)
    ]
    for robot in robots:
        if interrupted_clients and verb != "disable" and robot not in own_robots:
            robot.latch_stop(verb, client, interrupted_clients)
        robot.apply_verb(verb, client)


def _describe_verb(verb: Verb, client: ClientConnection) -> str:
    return f"{_VERB_PARTICIPLES[verb]} by {client.description}"


class RobotStateMachine:
    def __init__(self, name: str, proxies: list[LoopProxy], clock: Clock, journal: Journal) -> None:
        self.name = name
        self.proxies = proxies
        self._now_ns = clock.now_ns
        self._journal = journal
        self.main_proxy = next(proxy for proxy in proxies if proxy.name == name)
        self.group: tuple[RobotStateMachine, ...] = (self,)
        """The robots that share an owner, a stop and a fault response: an arm and then the robot that it carries."""
        self.needs_powered_carrier = False
        """Only the camera locates the tissue that this robot keeps clear of, and it runs only with the carrier."""
        self.state: State = "DISABLED"
        self.fault: FaultReport | None = None
        self.is_calibrating = False
        self.is_transitioning = False
        """True during a power-on or a tune. A second one waits until it is False."""
        self.owner: ClientConnection | None = None
        self.goal: TrackedGoal | None = None
        self._pause_reason: str | None = None
        self._abort_reason: str | None = None
        self._last_halt: tuple[GoalResult, str] = "cancelled", ""
        self._latch: _StopLatch | None = None
        self._enabling_clients: list[ClientConnection] = []
        self._submitting_clients: list[ClientConnection] = []
        """The clients whose goals are being prepared."""
        self._pending_goal_count = 0
        self.last_stop_ns = 0
        self.last_setpoint_ns = 0
        self.interruption_count = 0
        self._power_off_count = 0
        self._relax_deadline_ns = 0
        """While it is not 0, the disabled robot holds its pose until its carrier has come to rest."""

    @property
    def carrier(self) -> RobotStateMachine | None:
        return None if self.group[0] is self else self.group[0]

    @property
    def is_enabling(self) -> bool:
        return bool(self._enabling_clients)

    @property
    def is_following(self) -> bool:
        return bool(self.goal and self.goal.activity == "follow")

    def find_owner(self) -> ClientConnection | None:
        """Return the client that owns any robot of the group."""
        return self.group[0].owner or self.group[-1].owner

    def apply_verb(self, verb: Verb, client: ClientConnection) -> None:
        """Apply the transition for `verb`. An `enable` that must power the robot goes through `enable` instead."""
        state = TRANSITIONS[self.state][verb]
        if state is None and not self._latch:
            raise StateError(f"{self.name} cannot resume from {self.state}: enable it")
        if verb == "disable":
            # A script that cleans up after being stopped must not clear that stop for its next run.
            if self._latch and not any(map(client.is_same_client, self._latch.interrupted_clients)):
                self._latch = None
            must_wait = bool(self.carrier and not is_at_standstill(self.carrier.main_proxy))
            self._enter_disabled(_describe_verb(verb, client), "cancelled", relax=not must_wait)
        elif verb in ("pause", "stop"):
            self._enter_paused(_describe_verb(verb, client), "cancelled")
        else:
            if verb == "enable":
                self._abort_reason = None
            self._latch = None
            self._set_state(state or self.state)

    def latch_stop(self, verb: Verb, client: ClientConnection, interrupted_clients: Sequence[ClientConnection]) -> None:
        """Refuse `enable` until a `resume`, because `client` is interrupting other clients with `verb`."""
        if self._latch and self._latch.interrupted_clients:
            return
        if self.state in POWERED_STATES or self.is_transitioning or self._enabling_clients or self._submitting_clients:
            reason = f"{_describe_verb(verb, client)}, which interrupted {interrupted_clients[0].description}"
            self._latch = _StopLatch(reason, tuple(interrupted_clients))

    def shut_down(self) -> None:
        self._enter_disabled("the daemon is stopping", "abandoned", relax=True)

    def find_commanding_clients(self) -> list[ClientConnection]:
        """Return the clients of `find_motion_clients`, and every client whose enable is pending."""
        return self.find_motion_clients() + [client for client in self._enabling_clients if client.is_alive]

    def find_motion_clients(self) -> list[ClientConnection]:
        """Return the owner, and every client whose goal is being prepared."""
        return [client for client in (self.owner, *self._submitting_clients) if client and client.is_alive]

    @contextlib.contextmanager
    def track_submission(self, client: ClientConnection) -> Iterator[None]:
        self._submitting_clients.append(client)
        try:
            yield
        finally:
            self._submitting_clients.remove(client)

    def enable(self, client: ClientConnection, calibrating: bool, is_daemon_ready: Callable[[], bool]) -> Task[None]:
        """Power nothing before `is_daemon_ready()`, since the limits do not know of a peer that has not started."""
        if self._latch:
            remedy_suffix = "" if self.state in POWERED_STATES else ", then enable it"
            raise StateError(
                f"{self.name} was not enabled: it was {self._latch.reason}. "
                f"Use `resume` when it is safe to go on{remedy_suffix}"
            )
        self._enabling_clients.append(client)
        try:
            yield from self._power_on(client, calibrating, is_daemon_ready)
        finally:
            self._enabling_clients.remove(client)

    def _power_on(self, client: ClientConnection, calibrating: bool, is_daemon_ready: Callable[[], bool]) -> Task[None]:
        interruption_count = self.interruption_count
        power_off_count = self._power_off_count
        while self.is_transitioning or not is_daemon_ready() or any(proxy.is_starting for proxy in self.proxies):
            yield
        client.check_alive()
        if self.state in POWERED_STATES:
            if calibrating != self.is_calibrating:
                raise StateError(f"disable {self.name} before entering or leaving calibration mode")
            if interruption_count == self.interruption_count:
                self.apply_verb("enable", client)
            return
        self.is_transitioning = True
        self._relax_deadline_ns = 0
        try:
            # Power the main loop last, so that the robot stays unpowered if another of its devices fails.
            for proxy in sorted(self.proxies, key=lambda proxy: proxy is self.main_proxy):
                self._check_enable_not_cancelled(client, power_off_count)
                yield from proxy.send_request(self._now_ns(), loop_messages.PowerOn(calibrating))
            self._check_enable_not_cancelled(client, power_off_count)
        except REQUEST_ERRORS as error:
            self._power_off("not enabled", "abandoned", relax=self.state == "DISABLED")
            remedy = f" {self.fault.remedy}" if self.fault and isinstance(error, FaultedError) else ""
            raise RequestError(f"{self.name} was not enabled: {str(error).rstrip('.')}.{remedy}") from None
        finally:
            self.is_transitioning = False
        self.fault = None
        self.is_calibrating = calibrating
        self._abort_reason = None
        self._set_state("ENABLED" if interruption_count == self.interruption_count else "PAUSED")

    def resume(self, client: ClientConnection) -> Task[None]:
        interruption_count = self.interruption_count
        while self.is_transitioning:
            yield
        client.check_alive()
        if interruption_count != self.interruption_count:
            raise StoppedError(f"{self.name} was stopped meanwhile")
        self.apply_verb("resume", client)

    def enter_fault(self, cause: str, remedy: str) -> None:
        if not self.fault or self.is_transitioning:  # otherwise the first cause is the one to show
            self.fault = FaultReport(cause, remedy)
            log.error("%s: %s. %s", self.name, cause.rstrip("."), remedy)
            self._journal.add_event("fault", robot=self.name, cause=cause, remedy=remedy)
        self._power_off(f"fault: {cause}", "abandoned")
        if self._latch and not self._latch.interrupted_clients:
            self._latch = None  # this robot's own fault now needs an enable
        self._set_state("FAULT")

    def pause_for_peer_fault(self, fault_description: str) -> None:
        """Pause for another robot's fault. An enable that has not begun to power this robot is unaffected."""
        if self.state in POWERED_STATES or self.is_transitioning:
            self.abort_motion(f"paused by {fault_description}")

    def abort_motion(self, reason: str) -> None:
        """Brake, and end the goal or stream as "abandoned". An ENABLED robot becomes PAUSED with this `reason`."""
        if self._get_activity():
            self._latch = _StopLatch(f"interrupted in motion ({reason})")
        self._enter_paused(reason, "abandoned")

    def halt_motion(
        self, reason: str, disable: bool = False, relax: bool = False, result: GoalResult = "cancelled"
    ) -> None:
        """Brake, and end each goal with `result`, including those that the loop has not yet received."""
        if self._get_activity() == "stream" and result == "abandoned":
            self._abort_reason = f"the stream ended: {reason}"
        self._send_stop(disable, relax)
        self.interruption_count += 1
        self._last_halt = result, reason
        self._end_goal(result, reason)
        self.owner = None
        self.last_setpoint_ns = 0

    def check_motion_allowed(self, client: ClientConnection) -> None:
        """Raise `StateError` unless the robot is ENABLED, and has no owner other than `client`."""
        if self.state != "ENABLED":
            remedy = "resume it" if self.state == "PAUSED" else "enable it"
            reason = self.fault.cause if self.fault else self._pause_reason if self.state == "PAUSED" else None
            cause = f" ({reason})" if reason else ""
            raise StateError(f"{self.name} is {self.state}{cause}: {remedy} first")
        carrier = self.carrier
        if carrier and self.needs_powered_carrier and carrier.state not in POWERED_STATES and not self.is_calibrating:
            raise StateError(
                f"the camera locates no tissue while {carrier.name} is {carrier.state}: enable {carrier.name} first"
            )
        if (owner := self.find_owner()) and owner is not client:
            raise StateError(
                f"another client commands {self.name}: {owner.description}, until it disconnects or somebody"
                " stops the robot"
            )
        client.check_alive()

    def check_uninterrupted(self, client: ClientConnection, interruption_count: int) -> None:
        """Raise if the robot was halted since `interruption_count` was read, as while a goal was being prepared."""
        self.check_motion_allowed(client)
        if interruption_count != self.interruption_count:
            raise StoppedError(f"{self.name} was stopped meanwhile")

    def submit_goal(self, client: ClientConnection, goal: TrackedGoal, action: loop_messages.LoopAction) -> Task[None]:
        self.check_motion_allowed(client)
        goal.check_not_cancelled()
        self._pending_goal_count += 1
        try:
            yield from self._send_goal(client, goal, action)
        finally:
            self._pending_goal_count -= 1
            self.apply_cancellation()

    def apply_cancellation(self) -> None:
        """Brake if the goal was cancelled or its linked goal ended, once no newer goal awaits the loop's response."""
        if not self.goal or self._pending_goal_count:
            return
        if self.goal.is_cancel_requested:
            self._send_stop()
            self._end_goal("cancelled", f"cancelled by {self.owner.description if self.owner else 'its client'}")
        elif (linked_goal := self.goal.linked_goal) and linked_goal.result:
            self._send_stop()
            self._end_goal(linked_goal.result, linked_goal.reason)

    def _send_goal(self, client: ClientConnection, goal: TrackedGoal, action: loop_messages.LoopAction) -> Task[None]:
        previous_owner = self.owner
        interruption_count = self.interruption_count
        last_setpoint_ns = self.last_setpoint_ns
        self.owner = client
        try:
            goal.request_number = yield from self.main_proxy.send_request(self._now_ns(), action)
        except REQUEST_ERRORS:
            if previous_owner is None and self.owner is client and client.task_count == 1 and not self._get_activity():
                self.owner = None  # a refused goal does not acquire ownership
            raise
        if interruption_count == self.interruption_count and self.last_setpoint_ns > last_setpoint_ns:
            # The setpoint was sent before this request's response was read, so either may be active in the loop.
            self.halt_motion("overtaken by a stream", result="replaced")
        if interruption_count != self.interruption_count:
            goal.record_start(self._journal)
            goal.record_end(self._journal, *self._last_halt)
            return
        self._end_goal("replaced", f"replaced by a {goal.activity}")
        goal.record_start(self._journal)
        self.goal = goal
        self.last_setpoint_ns = 0
        self._abort_reason = None

    def send_setpoint(self, client: ClientConnection, request: StreamRequest) -> None:
        self.owner = client
        self.last_setpoint_ns = self._now_ns()
        self.main_proxy.send_setpoint(self.last_setpoint_ns, request)
        self._end_goal("replaced", "replaced by a stream")
        self._abort_reason = None

    def poll(self) -> None:
        if self._relax_deadline_ns:
            self._relax_after_standstill()
        if not self.goal:
            return
        # A loop ends its part of a combined follow when the other has accepted a new goal, which is the cause to show.
        if self.goal.linked_goal and any(member._pending_goal_count for member in self.group):
            return
        if (finished := self.main_proxy.finished_event) and finished.request_number == self.goal.request_number:
            self._end_goal("abandoned" if finished.abort_reason else "reached", finished.abort_reason or "")
        elif self.goal.trajectory_writer:
            self.goal.trajectory_writer.refill_buffer(self.main_proxy.read_segment_number())

    def get_status(self) -> RobotStatus:
        owner = self.find_owner()
        return RobotStatus(
            state=self.state,
            calibrating=self.is_calibrating,
            activity=self._get_activity(),
            shortfall=self._abort_reason,
            owned=owner is not None,
            interruptions=self.interruption_count,
            fault=self.fault,
            owner=owner.description if owner else None,
            pause_reason=self._pause_reason if self.state == "PAUSED" else None,
        )

    def _get_activity(self) -> str | None:
        if self.goal:
            return self.goal.activity
        return (
            "stream" if self.last_setpoint_ns and self._now_ns() - self.last_setpoint_ns < _STREAM_TIMEOUT_NS else None
        )

    def _end_goal(self, result: GoalResult, reason: str) -> None:
        if self.goal:
            self._abort_reason = None if result == "reached" else f"the {self.goal.activity} ended: {reason}"
            self.goal.record_end(self._journal, result, reason)
            self.goal = None

    def _check_enable_not_cancelled(self, client: ClientConnection, power_off_count: int) -> None:
        client.check_alive()
        if power_off_count != self._power_off_count:
            raise FaultedError(self.fault.cause) if self.fault else StoppedError("it was disabled meanwhile")

    def _send_stop(self, disable: bool = False, relax: bool = False) -> None:
        self.last_stop_ns = self._now_ns()
        for proxy in self.proxies:
            proxy.send_stop(self.last_stop_ns, disable, relax)

    def _enter_paused(self, reason: str, result: GoalResult) -> None:
        if self.state != "PAUSED":  # otherwise the first reason is the one to show
            self._pause_reason = reason
        self.halt_motion(reason, result=result)
        self._set_state(TRANSITIONS[self.state]["pause"] or self.state)

    def _relax_after_standstill(self) -> None:
        if self._now_ns() > self._relax_deadline_ns or is_at_standstill(self.group[0].main_proxy):
            self._relax_deadline_ns = 0
            self._send_stop(disable=True, relax=True)

    def _enter_disabled(self, reason: str, result: GoalResult, relax: bool) -> None:
        self._power_off(reason, result, relax)
        self._relax_deadline_ns = 0 if relax else self._now_ns() + _STANDSTILL_TIMEOUT_NS
        self.fault = None
        self._abort_reason = None
        self._set_state("DISABLED")

    def _power_off(self, reason: str, result: GoalResult, relax: bool = False) -> None:
        self.halt_motion(reason, disable=True, relax=relax, result=result)
        self._power_off_count += 1
        self.is_calibrating = False

    def _set_state(self, state: State) -> None:
        if state != self.state:
            self.state = state
            log.info("%s is %s", self.name, state)
            self._journal.add_event("state", robot=self.name, state=state)
