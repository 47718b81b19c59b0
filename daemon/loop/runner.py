"""The one runner that serves every loop, on either clock: read, step, write, record."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.clock import VirtualClock
from ...hal.driver import Driver, Fault, Setup
from ...hal.ring import Rings
from ..api.messages import FollowRequest, MoveRequest
from ..ipc import loop_messages
from ..ipc.errors import REQUEST_ERRORS, FaultedError, LoopUnavailableError, StateError, StoppedError
from ..ipc.loop_rings import LoopRings
from . import multi_tick_requests
from .device import DeviceLifecycle
from .environment import RunnerEnvironment
from .multi_tick_requests import MultiTickRequest
from .record_channel import RecordChannel
from .spec import make_loop_spec
from .step import ACCEPTED, HALTED, HEADER_STRUCT, MAX_GAP_NS, STARTED, STREAMED, run_step
from .supervisor_channel import SupervisorChannel
from .timing import TimingHistogram

log = logging.getLogger(__name__)

_TIMING_PERIOD_NS = 100_000_000
_SLOW_PERIOD_NS = 10_000_000
_STEADY_TIMEOUT_NS = 3_000_000_000
_NEVER_NS = 2**63
_MAX_COMPUTE_NS = 2**31 - 1
_pack_header = HEADER_STRUCT.pack_into


class LoopRunner:
    def __init__(self, rig: Rig, name: str, rings: Rings, seed: int, environment: RunnerEnvironment) -> None:
        config = rig.get_loops()[name]
        spec = make_loop_spec(rig, name)
        self.name = name
        self.environment = environment
        self._spec = spec
        self._now_ns = environment.clock.now_ns
        self.period_ns = round(1e9 / config.rate_hz)
        # A longer wait for a device with its own clock would look like a stall.
        self._max_sample_wait_ns = self.period_ns * 3 // 2
        self._max_gap_ns = max(MAX_GAP_NS, 3 * self.period_ns) if config.is_robot else _NEVER_NS
        self._records = RecordChannel(config, spec, rings)
        self.record = self._records.record
        self.step = spec.make_step()
        self.step.has_time_budget = not isinstance(environment.clock, VirtualClock)
        self.device = self._wrap_driver(spec.driver_factory(Setup(rig, config.name, rings, seed)))

        loop_rings = LoopRings.select(rings, name)
        self._supervisor = SupervisorChannel(name, loop_rings, environment)
        self._timing_ring = loop_rings.timing
        # A slow loop sleeps through much of the watchdog's timeout, so the start of a tick counts as progress too.
        self._tick_start_ring = loop_rings.tick_start if self.period_ns > _SLOW_PERIOD_NS else None
        self.is_powered = False
        self.is_calibrating = False
        self.has_faulted = False
        self._has_blocked = False
        self._is_shutting_down = False
        self._is_powering_on = False
        self._multi_tick_request: MultiTickRequest[None] | None = None
        self._pending_goal: MoveRequest | FollowRequest | loop_messages.Path | None = None
        self._goal_request_number = 0
        self._event_flags = 0
        self._seek_due_ns = _NEVER_NS
        self._reported_info: object = None
        self._timing_due_ns = 0
        self.deadline_ns = 0

    def open(self, pid: int | None, configure_realtime: Callable[[], dict[str, str]]) -> None:
        self._open_device()
        realtime_status = configure_realtime()
        self.deadline_ns = self.environment.compute_first_deadline(self._now_ns(), self.period_ns)
        self._has_blocked = False
        self._timing = TimingHistogram(self._now_ns(), self.environment.get_cpu_time_ns())
        first_numbers = self._records.ring.head[0] + 1, self._timing_ring.head[0] + 1
        self._supervisor.send_event(loop_messages.LoopReady(pid, realtime_status, *first_numbers))

    def tick(self, now_ns: int) -> None:
        """Call at or after `deadline_ns`. Ticks that are already past are skipped, never run in a burst."""
        due_ns = self.deadline_ns
        late_ns = now_ns - due_ns
        missed_count = 0
        if late_ns >= self.period_ns:
            missed_count = late_ns // self.period_ns
            due_ns += missed_count * self.period_ns
        device = self.device
        supervisor = self._supervisor
        records = self._records
        self._event_flags = 0
        header_flags = None
        if self._tick_start_ring:
            self._tick_start_ring.write(now_ns, b"")
        try:
            if supervisor.stop_head[0] != supervisor.stop_count:
                self._process_stop()
            if missed_count and self.is_powered and late_ns > self._max_gap_ns:
                self._halt_after_gap(late_ns)
            if device.is_open:
                device.read(now_ns)
        except Exception as error:
            self._handle_fault(error)
        try:
            if self._multi_tick_request or supervisor.request_head[0] != supervisor.request_number:
                self._process_request()
            elif supervisor.setpoint_head[0] != supervisor.setpoint_number:
                self._process_setpoint()
            if due_ns >= self._seek_due_ns and not self._pending_goal:  # a new path has no origin yet
                self._seek_due_ns = records.trajectory_reader.seek_segment(due_ns) or _NEVER_NS
            for topic_reader in records.topic_readers:
                topic_reader.update(now_ns)
            self._write_header(due_ns, now_ns, missed_count)
            header_flags = self._event_flags
            if device.is_open:
                run_step(self.step, self.record, header_flags, self.is_powered, self._accept_pending_goal)
            if self.is_powered:
                device.write(now_ns)
        except Exception as error:
            self._handle_fault(error)
        if not self.is_powered:
            try:
                device.step_safe_state(now_ns, self.step)
            except Exception as error:
                self._handle_fault(error)
        for ring, field in records.publications:
            ring.write(device.last_sample_ns, field)

        end_ns = self._now_ns()
        compute_ns = 0 if self._has_blocked else end_ns - now_ns
        if compute_ns > _MAX_COMPUTE_NS:
            compute_ns = _MAX_COMPUTE_NS
        if header_flags != self._event_flags or not self.is_powered:  # a refused goal or a fault has outdated it
            self._write_header(due_ns, now_ns, missed_count)
        records.compute_ns[0] = compute_ns
        records.ring.write(now_ns, records.record_bytes)
        self._timing.add_tick(missed_count, late_ns, compute_ns)
        if self._goal_request_number and not records.busy[0]:
            abort_reason = self.step.get_abort_reason(self.record) or None
            supervisor.send_event(loop_messages.GoalFinished(self._goal_request_number, abort_reason))
            self._end_goal()
        if self.step.info is not self._reported_info:
            self._reported_info = self.step.info
            supervisor.send_event(loop_messages.LoopInfo(device.driver.identity, dict(self.step.info)))
        if now_ns >= self._timing_due_ns:
            self._timing_due_ns = now_ns + _TIMING_PERIOD_NS
            self._timing_ring.write(now_ns, self._timing.take_snapshot(end_ns, self.environment.get_cpu_time_ns()))

        if self._has_blocked:  # a blocking driver call happens at rest, so it counts as no missed ticks
            self.deadline_ns = self.environment.compute_first_deadline(end_ns + self.period_ns, self.period_ns)
            self._has_blocked = False
            supervisor.suspend_watchdog(0.0)
        else:
            self.deadline_ns = due_ns + self.period_ns
            next_sample_ns = device.driver.next_sample_ns
            if next_sample_ns and now_ns < next_sample_ns < now_ns + self._max_sample_wait_ns:
                self.deadline_ns = next_sample_ns

    def begin_shutdown(self) -> None:
        """Start the safe state and refuse further requests. Tick until `device.is_settled`, then close the device."""
        self._is_shutting_down = True
        self.device.is_relax_requested = True
        if self.is_powered and not self.has_faulted:  # it keeps ticking for a while, so the watchdog would not notice
            self.has_faulted = True
            cause = f"the {self.name} loop received SIGTERM, or the supervisor's heartbeat stopped"
            remedy = "It is started again once its device is in the safe state. Enable then."
            self._supervisor.send_event(loop_messages.LoopFaulted(cause, remedy, is_exiting=True))
        self._power_off(LoopUnavailableError(f"loop {self.name!r} is shutting down"))

    def _write_header(self, due_ns: int, now_ns: int, missed_count: int) -> None:
        _pack_header(
            self._records.record_bytes,
            0,
            due_ns,
            now_ns,
            self._supervisor.request_number,
            0,  # `compute_ns`
            missed_count,
            self.is_powered,
            self.is_calibrating,
            self._event_flags,
        )

    def _wrap_driver(self, driver: Driver) -> DeviceLifecycle:
        return DeviceLifecycle(driver, self.record, self._spec.stale_timeout_s, self._on_blocking_call)

    def _open_device(self) -> None:
        try:
            self.device.open()
        except Exception as error:
            self._handle_fault(error)

    def _process_stop(self) -> None:
        is_disable, is_relax = self._supervisor.read_stop()
        self.device.is_relax_requested |= is_relax
        if is_disable:
            self._power_off(StoppedError("disabled meanwhile"))
        elif self.is_powered:
            self._event_flags |= HALTED
            self._end_goal()

    def _halt_after_gap(self, gap_ns: int) -> None:
        """Drop the goal and setpoints from before a long gap, since catching up with them would be fast motion."""
        self._event_flags |= HALTED
        self._end_goal()
        self._supervisor.discard_setpoints()
        self._supervisor.send_event(
            loop_messages.MotionInterrupted(f"the {self.name} loop did not run for {gap_ns / 1e9:.2f} s")
        )

    def _process_setpoint(self) -> None:
        if (payload := self._supervisor.read_setpoint()) and self.is_powered:
            self._records.setpoint_bytes[:] = payload
            self._event_flags |= STREAMED
            self._end_goal()

    def _process_request(self) -> None:
        """Read at most one request a tick, and none until the last has its response."""
        try:
            if self._multi_tick_request:
                next(self._multi_tick_request)
            elif request := self._supervisor.read_request():
                self._start_request(request)
        except StopIteration:
            self._send_response()
        except REQUEST_ERRORS as error:
            self._send_response(error)
        except Exception as error:
            self._handle_fault(error)
            self._send_response(FaultedError(str(error) or repr(error)))

    def _start_request(self, request: loop_messages.LoopRequest) -> None:
        if self._is_shutting_down:
            raise LoopUnavailableError(f"loop {self.name!r} is shutting down")
        match request.action:
            case loop_messages.PowerOn(is_calibrating):
                if request.disables != self._supervisor.disable_count:
                    raise StoppedError("disabled meanwhile")
                self._multi_tick_request = self._power_on(is_calibrating)
                self._is_powering_on = True
            case loop_messages.Retune(rig_table, is_recalibrated):
                self._multi_tick_request = self._replace_step(rig_table, is_recalibrated)
            case loop_messages.VerifyStability():
                self._multi_tick_request = self._verify_stability()
            case loop_messages.Service(action):
                if self.is_powered:
                    raise StateError("disable the robot first")
                self.device.run_service_action(action)
                self._reported_info = None
                self._send_response()
            case loop_messages.ResetTiming():
                self._timing = TimingHistogram(self._now_ns(), self.environment.get_cpu_time_ns())
                self._timing_due_ns = 0
                self._send_response()
            case goal:
                if not self.is_powered or request.stops != self._supervisor.stop_count:
                    raise StoppedError("the robot was stopped meanwhile")
                if isinstance(goal, loop_messages.Path):
                    self._records.trajectory_reader.load_segment(goal.first)
                self._pending_goal = goal
                self._supervisor.discard_setpoints()
                self._event_flags |= ACCEPTED

    def _power_on(self, is_calibrating: bool) -> MultiTickRequest[None]:
        yield from multi_tick_requests.wait_for_safe_state(self.device, is_calibrating)
        self.has_faulted = False
        self.is_calibrating = is_calibrating
        if self.device.has_failed:
            self._reported_info = None  # reopening may find another device
        needs_calibration = bool(self._spec.calibration_keys) and not is_calibrating
        yield from multi_tick_requests.enable_device(self.device, self.step, needs_calibration)
        self.is_powered = True
        self._event_flags |= STARTED

    def _replace_step(self, rig_table: dict[str, Any], is_recalibrated: bool) -> MultiTickRequest[None]:
        """Build a step from the new rig while the old step continues, and switch between two ticks."""
        steady_deadline_ns = self._now_ns() + _STEADY_TIMEOUT_NS

        def can_switch_step() -> bool:
            if self.is_powered:
                return self.step.is_steady() or self._now_ns() > steady_deadline_ns
            return self.device.is_settled or (self.device.can_power_on and not is_recalibrated)

        old_driver = self.device.driver
        needs_driver = is_recalibrated and not old_driver.SIMULATED  # a new simulated plant would jump to its start
        build = functools.partial(multi_tick_requests.build_step_and_driver, old_driver.setup, rig_table, needs_driver)
        rig, step, driver = yield from multi_tick_requests.build_in_background(
            build, can_switch_step, self.environment, self._supervisor.suspend_watchdog
        )
        if self.is_powered:
            step.check_takeover(self.record)
            self._event_flags |= STARTED
        step.has_time_budget = self.step.has_time_budget
        self.step.close()
        self.step = step
        self._reported_info = None
        if driver:
            self.device.close()
            self.device = self._wrap_driver(driver)
            self._open_device()
        else:
            old_driver.apply_tuned_rig(rig)

    def _verify_stability(self) -> MultiTickRequest[None]:
        while self.is_powered and not self.step.check_stability():
            yield
            if self.has_faulted:
                raise FaultedError("the robot faulted")

    def _accept_pending_goal(self) -> None:
        assert self._pending_goal
        try:
            self.step.accept_goal(self._pending_goal, self.record)
        except InputError as error:
            self._event_flags &= ~ACCEPTED
            self._send_response(error)
        else:
            self._goal_request_number = self._supervisor.request_number
            self._seek_due_ns = 0 if isinstance(self._pending_goal, loop_messages.Path) else _NEVER_NS
            self._send_response()

    def _send_response(self, error: Exception | None = None) -> None:
        self._multi_tick_request = None
        self._pending_goal = None
        self._is_powering_on = False
        self._supervisor.send_response(error)

    def _end_goal(self) -> None:
        self._goal_request_number = 0
        self._seek_due_ns = _NEVER_NS

    def _power_off(self, error: Exception) -> None:
        """`error` is the response to a pending power-on or goal."""
        self.is_powered = False
        self._event_flags = 0
        self.record["busy"] = 0
        self._end_goal()
        if self._is_powering_on or self._pending_goal:
            self._send_response(error)

    def _handle_fault(self, error: Exception) -> None:
        """Report only the first fault since an enable, because the robot is unpowered from then on."""
        if self.has_faulted:
            return
        fault = error if isinstance(error, Fault) else Fault(f"internal error: {error!r}", "See the daemon's log.")
        if self.is_powered:
            self._records.restore_last_command()  # the safe state starts from it
        self.has_faulted = True
        self._supervisor.send_event(loop_messages.LoopFaulted(fault.cause[:1000], fault.remedy[:500]))
        if fault is not error:
            log.error("the %s loop raised", self.name, exc_info=error)
        self._power_off(FaultedError(fault.cause))

    def _on_blocking_call(self, timeout_s: float) -> None:
        self._has_blocked = True
        self._supervisor.suspend_watchdog(timeout_s)
