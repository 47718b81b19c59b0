"""An Elite EC63, through its controller's command port and monitor stream."""

from collections.abc import Iterator

import numpy as np

from ....configs.arms import ManipulatorConfig
from ....models.arm.records import ArmCommand, ArmReading
from ....models.kernel import Array
from ...arm import Arm
from ...driver import Fault, Finding, Setup
from ...records import allocate_record
from ..device_clock import DEVICE_CLOCK, estimate_delay_ns
from ..wires import Link, Wires, required
from . import codec
from .client import CommandClient, MonitorClient
from .codec import EliteState, MonitorFrame
from .settings import EliteSettings
from .stream import CLEAR_METHOD, PathStreamer

_FAULT_REPORT_DELAY_NS = 40_000_000  # a rejected request has no reason, but the next monitor frames may show one
_POSITION_TOLERANCE_RAD = np.radians(0.05)
_RETRY_INTERVAL_S = 0.2  # the pause that the vendor's SDK makes after synchronising
_PENDANT_REMEDY = "See the pendant, then enable."
_BRAKES_REMEDY = "Release the brakes on the pendant, which some firmware requires after power-on. Then enable."
_NOT_REMOTE = ("the Elite is not in remote mode", "Turn the pendant's key to REMOTE, then enable.")
_EMERGENCY_STOP = ("the Elite's emergency stop is pressed", "Release it, then enable.")
_ENCODERS_UNCALIBRATED = (
    "the Elite's encoders have not been calibrated since power-on",
    "Calibrate them on the pendant, which may move the arm. Then enable.",
)


class Elite(Arm):
    SETTINGS = EliteSettings
    MODEL = "ec63"
    MAX_JITTER_S = 0.04  # beyond what the controller's queue absorbs
    slow_s = 60.0

    @classmethod
    def get_min_latency_s(cls, config: ManipulatorConfig) -> float:
        settings: EliteSettings = config.load_driver_settings()
        return settings.lookahead_s + 1 / config.rate_hz

    def __init__(self, setup: Setup, wires: Wires | None = None) -> None:
        super().__init__(setup)
        self._settings: EliteSettings = setup.settings
        self._wires = wires or Wires()
        self._clock = self._wires.clock
        if self._settings.host:
            self.address = f"{self._settings.host}:{self._settings.command_port}"
        self._stream = PathStreamer(self._settings, self.config.rate_hz, self._clock, self.config.settings_key)
        self._sent_rad = np.zeros(6)
        self._links: list[Link] = []
        self._pending_fault: tuple[Fault, int] | None = None
        """The fault that aborted the stream, and the time at which to raise it."""
        estimate_delay_ns(allocate_record(DEVICE_CLOCK)[0], 0, 0)

    def open(self) -> None:
        host = required(self._settings.host, f"{self.config.settings_key}.host")
        self._is_holding = False
        self.last_command_rad = None
        for port in (self._settings.command_port, self._settings.monitor_port):
            self._links.append(self._wires.tcp(host, port))
        self._command_client = CommandClient(self._links[0], self._clock)
        self._monitor = MonitorClient(self._links[1])
        if (subtype := self._command_client.call_method("getRobotSubtype")) != codec.EC63_SUBTYPE:
            raise Fault(
                f"the robot at {host} is of subtype {subtype}, not an EC63", f"Check {self.config.settings_key}.host."
            )
        self.identity = f"EC63 at {host}"  # the protocol has no serial number

    def enable(self) -> None:
        call = self._command_client.call_method
        self._is_holding = False
        self.last_command_rad = None
        if call("getRobotMode") != codec.REMOTE_MODE:
            raise Fault(*_NOT_REMOTE)
        if call("get_estop_status"):
            raise Fault(*_EMERGENCY_STOP)
        # Clear stale points from the queue before any later step can execute them.
        if call("get_transparent_transmission_state"):
            self._call_checked(CLEAR_METHOD, clear=0)
        if call("getRobotState") in (EliteState.PAUSED, EliteState.RUNNING):
            self._call_checked("stop")
        self._power_on_servos()
        if not call("get_servo_precise_position_status"):
            raise Fault(*_ENCODERS_UNCALIBRATED)
        position_rad = self._wait_for_rest_position()
        if np.abs(position_rad - self._sent_rad).max() > _POSITION_TOLERANCE_RAD:
            self._sent_rad = position_rad
        self._stream.reset(self._command_client, self._sent_rad.tolist())
        self._is_holding = True
        self._pending_fault = None

    def read(self, now_ns: int, reading: ArmReading) -> None:
        monitor = self._monitor
        if not monitor.poll_frames(now_ns):
            return
        assert monitor.frame
        position_rad = np.radians(monitor.frame.position_deg)
        reading["stamp_ns"] = monitor.stamp_ns
        reading["position_rad"] = position_rad
        reading["velocity_rad_s"] = np.radians(monitor.frame.speed_deg_s)
        reading["sent_rad"] = self._stream.get_due_position() if self._is_holding else position_rad
        if self._is_holding:
            if fault := _decode_fault(monitor.frame):
                self._pending_fault = self._pending_fault or (fault, now_ns)
                raise fault
            if not self._pending_fault:
                self._stream.process_measurement(now_ns, monitor.stamp_ns, position_rad)
                self._stream.process_state(monitor.stamp_ns, monitor.frame.state)

    def write(self, now_ns: int, command: ArmCommand) -> None:
        self._sent_rad = command["position_rad"].copy()
        self.last_command_rad = self._sent_rad
        if self._pending_fault:
            if now_ns >= self._pending_fault[1]:
                raise self._pending_fault[0]
            return
        try:
            self._stream.stream_position(now_ns, self._sent_rad.tolist())
        except Fault as fault:
            self._pending_fault = fault, now_ns + _FAULT_REPORT_DELAY_NS

    def safe(self, now_ns: int, command: ArmCommand, first: bool) -> bool:
        """Brake along the path if the stream is still running. Return True once the stream has ended."""
        if self.last_command_rad is None:
            return True
        if (command["position_rad"] != self.last_command_rad).any():
            self._reset_setpoint(command["position_rad"])
        if not self._is_holding:
            return True
        if self._pending_fault:
            self._stream.abort_stream()
            is_at_rest = True
        else:
            is_at_rest = super().safe(now_ns, command, first)
        self._is_holding = not is_at_rest or self._stream.is_open or self._stream.is_restarting
        return not self._is_holding

    def explain_silence(self) -> Fault:
        return self._monitor.make_timeout_fault()

    def close(self) -> None:
        while self._links:
            self._links.pop().close()

    def inspect(self) -> Iterator[Finding]:
        yield from super().inspect()
        call = self._command_client.call_method
        durations_ns = []
        yield Finding("ok", "firmware", str(call("getSoftVersion")))
        for _ in range(15):
            mode = call("getRobotMode")
            durations_ns.append(self._clock.now_ns() - self._command_client.sent_ns)
        text = f"a request takes {np.median(durations_ns) / 1e6:.1f} ms"
        if np.median(durations_ns) * 1e-9 < 0.8 / self.config.rate_hz:
            yield Finding("ok", "round trip", text)
        else:
            yield Finding(
                "error",
                "round trip",
                text,
                f"Give the controller a dedicated cable, or lower {self.config.name}.rate_hz.",
            )
        if mode != codec.REMOTE_MODE:
            yield Finding("error", "mode", *_NOT_REMOTE)
        if call("get_estop_status"):
            yield Finding("error", "emergency stop", *_EMERGENCY_STOP)
        if not call("get_servo_precise_position_status"):
            yield Finding("warning", "encoders", *_ENCODERS_UNCALIBRATED)
        if call("getRobotState") in (EliteState.ALARM, EliteState.COLLISION):
            text = f"alarms {call('getAlarmNum')}"
            yield Finding("warning", "state", text, "One is normal after power-on, and `enable` clears it.")

    def _reset_setpoint(self, position_rad: Array) -> None:
        """Move the setpoint to `position_rad`, where the arm is jammed. Sends nothing if the controller has faulted."""
        self.last_command_rad = position_rad.copy()
        if self._monitor.frame and not _decode_fault(self._monitor.frame):
            self._stream.restart_stream(position_rad.tolist())
            self._is_holding = True
            self._pending_fault = None

    def _power_on_servos(self) -> None:
        call = self._command_client.call_method
        if call("get_robot_power_status", missing=2) != 2:
            call("set_robot_power_status", status=1)
            self._wait_for_result("get_robot_power_status", 2, 25.0, "the Elite's arm does not power up")
        if call("getCollisionState"):
            self._call_checked("resetCollisionState")
        for _ in range(5):
            if call("getRobotState") == EliteState.STOPPED:
                break
            call("clearAlarm")
            self._sleep_and_poll_monitor(0.2)
        else:
            raise Fault(f"the Elite's alarm does not clear: {call('getAlarmNum')}", _PENDANT_REMEDY)
        self._repeat_until_set("getMotorStatus", "syncMotorStatus", 3.0, _BRAKES_REMEDY)
        self._repeat_until_set("getServoStatus", "set_servo_status", 5.0, _PENDANT_REMEDY, status=1)

    def _repeat_until_set(self, query: str, method: str, timeout_s: float, remedy: str, **parameters: int) -> None:
        """Call `method` until `query` returns true. The controller may refuse it, or accept it with no effect."""
        client = self._command_client
        deadline_ns = self._clock.now_ns() + round(timeout_s * 1e9)
        cause = f"the Elite accepted {method}, but {query} was still false after {timeout_s:g} s"
        while not client.call_method(query):
            if self._clock.now_ns() > deadline_ns:
                raise Fault(cause, remedy)
            if client.call_method(method, **parameters) is not True:
                cause = client.describe_refusal(method)
            self._sleep_and_poll_monitor(_RETRY_INTERVAL_S)

    def _wait_for_rest_position(self) -> Array:
        """Return the position at rest. The arm may move after its brakes release, or while a cleared stream stops."""
        previous_rad = np.full(6, np.inf)
        previous_stamp_ns = 0
        for _ in range(60):
            self._sleep_and_poll_monitor(0.05)
            frame = self._monitor.frame
            if frame and self._monitor.stamp_ns != previous_stamp_ns:
                position_rad = np.radians(frame.position_deg)
                previous_stamp_ns = self._monitor.stamp_ns
                if np.abs(position_rad - previous_rad).max() < _POSITION_TOLERANCE_RAD / 5 and not _decode_fault(frame):
                    return position_rad
                previous_rad = position_rad
        if not frame or self._clock.now_ns() - previous_stamp_ns > 200_000_000:
            raise self._monitor.make_timeout_fault()
        raise _decode_fault(frame) or Fault("the Elite does not come to rest", "See what moves it, then enable.")

    def _call_checked(self, method: str, **parameters: int) -> None:
        if self._command_client.call_method(method, **parameters) is not True:
            raise Fault(self._command_client.describe_refusal(method), _PENDANT_REMEDY)

    def _wait_for_result(self, method: str, expected: int, timeout_s: float, cause: str) -> None:
        deadline_ns = self._clock.now_ns() + round(timeout_s * 1e9)
        while self._command_client.call_method(method) != expected:
            if self._clock.now_ns() > deadline_ns:
                raise Fault(cause, _PENDANT_REMEDY)
            self._sleep_and_poll_monitor(0.05)

    def _sleep_and_poll_monitor(self, duration_s: float) -> None:
        """Sleep for `duration_s`, and poll the monitor meanwhile so that unread frames do not accumulate."""
        deadline_ns = self._clock.now_ns() + round(duration_s * 1e9)
        while (now_ns := self._clock.now_ns()) < deadline_ns:
            self._monitor.poll_frames(self._clock.sleep_until(min(now_ns + 4_000_000, deadline_ns)))


def _decode_fault(frame: MonitorFrame) -> Fault | None:
    """Check the flags before `frame.state`, which changes from EMERGENCY_STOP to ALARM almost immediately."""
    if frame.emergency_stop or frame.state == EliteState.EMERGENCY_STOP:
        return Fault(*_EMERGENCY_STOP)
    if frame.collision or frame.state == EliteState.COLLISION:
        return Fault("the Elite detected a collision", "Free the arm, then enable.")
    if frame.state == EliteState.ALARM:
        return Fault("the Elite raised an alarm", "Read it on the pendant. `enable` clears it.")
    if frame.mode != codec.REMOTE_MODE:
        return Fault(*_NOT_REMOTE)
    if not (frame.servo_on and frame.synchronised):
        return Fault("the Elite's servos went off", _PENDANT_REMEDY)
    if frame.state == EliteState.PAUSED:
        return Fault("the Elite was paused by its safeguard input or pendant", "Clear the safeguard, then enable.")
    return None
