"""An Elite EC63's controller on loopback TCP, moving the simulated arm."""

import json
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..driver import Setup
from ..drivers.elite import codec
from ..drivers.elite.codec import EliteState, MonitorFrame, RpcReply
from ..drivers.elite.settings import EliteEmulation
from ..drivers.lines import Lines
from ..sim.arm_plant import ArmPlant
from .elite_queue import ServoPointQueue
from .ports import LOOPBACK, Peer, Ports
from .wire import WIRE_FAILURES, WireEmulator

_FRAME_PERIOD_S = 0.00825  # nominally 8 ms
_SERVO_ON_NS = 100_000_000
_EMERGENCY_STATE_NS = 20_000_000
_BOOT_NS = 500_000_000
_PARSE_ERROR = -32700


class EliteEmulator(WireEmulator):
    FAILURES = (
        *WIRE_FAILURES,
        *("alarm", "collision", "emergency stop", "safeguard", "teach mode", "reboot"),
        *("silent monitor", "frozen", "frozen angles", "clock wraps", "jammed"),
    )
    MERGE_NS: ClassVar = {"command": 2_000_000, "monitor": 20_000_000}
    _is_powered: bool
    _is_synchronised: bool
    _has_collided: bool

    def __init__(self, setup: Setup, ports: Ports | None = None) -> None:
        super().__init__(setup, ports)
        config = setup.config
        self._options: EliteEmulation = setup.settings.emulator
        self.plant = ArmPlant(config, setup.generator(), setup.rings.get(f"truth/{setup.device}"))
        self.queue = ServoPointQueue(self._options, self.plant, self._raise_alarm)
        self._clients: dict[Peer, Lines] = {}
        self._monitor_peers: list[Peer] = []
        self._frame = MonitorFrame(0, (), (), 0, 0, 0, 0, 0, 0)
        self._next_frame_ns = 0
        self._busy_until_ns = 0
        self._boot_end_ns = 0
        self._failed_ns = 0
        self._clear_end_ns = 0
        self._synchronise_end_ns = 0
        self._epoch_ms = 1_700_000_000_000
        self._power_on()
        self.settings = {
            "elite.host": LOOPBACK,
            "elite.command_port": self.ports.tcp("command"),
            "elite.monitor_port": self.ports.tcp("monitor"),
        }
        options = self._options
        self._queries: dict[str, Callable[[], Any]] = {
            "getRobotMode": self._get_mode,
            "getRobotState": self._get_state,
            "get_estop_status": lambda: int(self.failure == "emergency stop"),
            "getServoStatus": self._is_servo_on,
            "getMotorStatus": lambda: self._is_synchronised,
            "getCollisionState": lambda: int(self._has_collided),
            "getAlarmNum": lambda: ",".join(self._alarms[-5:]),
            "get_servo_precise_position_status": lambda: int(options.precise),
            "get_joint_pos": lambda: [*np.degrees(self.plant.measured_rad).tolist(), 0.0, 0.0][: options.joints],
            "getSoftVersion": lambda: "V3.15.3",
            "getRobotType": lambda: 62,
            "getRobotSubtype": lambda: codec.EC63_SUBTYPE,
            "get_robot_power_status": lambda: 2 * self._is_powered,
            "get_transparent_transmission_state": lambda: int(self.queue.is_open),
        }
        self._actions: dict[str, Callable[..., bool]] = {
            "set_robot_power_status": self._set_power,
            "clearAlarm": self._clear_alarm,
            "resetCollisionState": self._reset_collision,
            "syncMotorStatus": self._synchronise_encoders,
            "set_servo_status": self._set_servo,
            "stop": self._stop_motion,
            "transparent_transmission_init": self._start_stream,
            "tt_put_servo_joint_to_buf": self._put_point,
            "tt_clear_servo_joint_buf": self._clear_stream,
        }

    def fail(self, kind: str | None) -> None:
        super().fail(kind)
        self._failed_ns = self.now_ns
        self.queue.is_paused = kind == "safeguard"
        self.plant.set_jammed(kind == "jammed")
        if kind in ("alarm", "collision", "emergency stop"):
            self._has_collided |= kind == "collision"
            self._is_synchronised &= kind != "emergency stop"
            self._raise_alarm("0-7000-1")
        elif kind == "teach mode":
            self._apply_brakes()
        elif kind == "reboot":
            for peer in [*self._clients, *self._monitor_peers]:
                peer.hang_up()
            self._clients = {}
            self._monitor_peers = []
            self._boot_end_ns = self.now_ns + _BOOT_NS
            self._power_on()
            self._is_powered = False
        elif kind == "clock wraps":
            self._epoch_ms = -self._read_clock_ms()

    def receive(self, peer: Peer, data: bytes) -> None:
        if not peer.connected:
            if self._clients.pop(peer, None) and self._options.disconnect_ends_stream:
                self.queue.end_stream()
        elif self.now_ns < self._boot_end_ns:
            peer.hang_up()
        elif peer.channel == "monitor":
            self._monitor_peers += [peer] * (peer not in self._monitor_peers)
        elif peer in self._clients or self._options.several_clients or not self._clients:
            for line in self._clients.setdefault(peer, Lines()).feed(data):
                if self._options.pipelining or self.now_ns >= self._busy_until_ns:
                    self._busy_until_ns = max(self.now_ns, self._busy_until_ns) + round(self._options.reply_s * 1e9)
                    if response := self._handle_request(line):
                        self.send(peer, codec.encode_reply(response), self._busy_until_ns)
        else:
            peer.hang_up()

    def advance(self) -> int:
        point_ns = self.queue.play_due_points(self.now_ns)
        if self.now_ns >= self._next_frame_ns:
            period_ns = round(_FRAME_PERIOD_S * 1e9 / (1 + self._options.clock_error))
            self._next_frame_ns += ((self.now_ns - self._next_frame_ns) // period_ns + 1) * period_ns
            self.plant.advance_to(self.now_ns)
            self._monitor_peers = [peer for peer in self._monitor_peers if peer.connected]
            if self.failure != "frozen":
                self._frame = self._build_frame()
            for peer in self._monitor_peers if self.failure != "silent monitor" else ():
                self.send(peer, codec.pack_frame(self._frame, self._options.frame_bytes), self.now_ns)
        return math.ceil(min(point_ns, self._next_frame_ns))

    def _build_frame(self) -> MonitorFrame:
        angles_rad = self.plant.measured_rad if self._options.reports == "measured" else self.queue.commanded_rad
        return MonitorFrame(
            stamp_ms=self._epoch_ms + self._read_clock_ms(),
            position_deg=self._frame.position_deg if self.failure == "frozen angles" else tuple(np.degrees(angles_rad)),
            speed_deg_s=tuple(np.degrees(self.plant.velocity_rad_s)),
            state=min(self._get_state(), EliteState.ALARM),
            servo_on=self._is_servo_on(),
            synchronised=self._is_synchronised,
            mode=self._get_mode(),
            collision=self._has_collided,
            emergency_stop=self.failure == "emergency stop",
        )

    def _handle_request(self, line: bytes) -> RpcReply | None:
        try:
            message = json.loads(line)
            request_id = message["id"]
            method = str(message["method"])
            parameters = dict(message["params"])
        except ValueError, TypeError, KeyError:
            return RpcReply(None, None, _PARSE_ERROR, "Parse error.")
        if method in self._queries:
            return RpcReply(request_id, self._queries[method]())
        if method not in self._actions:
            return RpcReply(request_id, None, codec.UNKNOWN_METHOD, "Method not found.")
        if method == "syncMotorStatus" and not self._options.brakes_released:
            return RpcReply(request_id, None, codec.REFUSED, "Brakes not released.")
        try:
            succeeded = self._get_mode() == codec.REMOTE_MODE and self._actions[method](**parameters)
        except TypeError, ValueError:
            return RpcReply(request_id, None, codec.REFUSED, "Invalid parameters.")
        if self._actions[method] == self._put_point and not self._acknowledges_points:
            return None
        if succeeded or self._options.refusal == "false":
            return RpcReply(request_id, succeeded)
        return RpcReply(request_id, None, codec.REFUSED, "Precondition not met.")

    def _read_clock_ms(self) -> int:
        return int(self.now_ns * 1e-6 * (1 + self._options.clock_error * self._options.stamps_drift))

    def _get_mode(self) -> int:
        return 0 if self.failure == "teach mode" else codec.REMOTE_MODE

    def _get_state(self) -> int:
        if self.failure == "emergency stop" and self.now_ns - self._failed_ns < _EMERGENCY_STATE_NS:
            return EliteState.EMERGENCY_STOP
        if self._has_alarm:
            return EliteState.COLLISION if self._has_collided else EliteState.ALARM
        if self.queue.is_paused and self.queue.is_open and self._options.safeguard_shows:
            return EliteState.PAUSED
        if self.now_ns < self._clear_end_ns and self._options.runs_while_clearing:
            return EliteState.RUNNING
        running = self.queue.is_open and (self._options.runs_while_streaming or self.queue.points)
        return EliteState.RUNNING if running else EliteState.STOPPED

    def _is_servo_on(self) -> bool:
        return self.now_ns >= self._servo_ready_ns

    def _power_on(self) -> None:
        self._is_powered = True
        self._is_synchronised = False
        self._has_collided = False
        self._acknowledges_points = True
        self._alarms: list[str] = []
        self._raise_alarm("0-201-0")

    def _apply_brakes(self) -> None:
        self._servo_ready_ns = math.inf
        self.queue.apply_brakes()

    def _raise_alarm(self, alarm_code: str) -> None:
        self._alarms.append(alarm_code)
        self._has_alarm = True
        self._apply_brakes()

    def _set_power(self, status: int) -> bool:
        self._is_powered = bool(status)
        if not status:
            self._apply_brakes()
        return True

    def _clear_alarm(self) -> bool:
        self._has_alarm &= self._has_collided or self.failure in ("alarm", "emergency stop")
        return True

    def _reset_collision(self) -> bool:
        self._has_collided = self.failure == "collision"
        return True

    def _synchronise_encoders(self) -> bool:
        self._is_synchronised = self._is_powered and not self._has_alarm
        self._synchronise_end_ns = self.now_ns + round(self._options.synchronise_s * 1e9)
        return self._is_synchronised

    def _set_servo(self, status: int) -> bool:
        if not status:
            self._apply_brakes()
        elif self._has_alarm or not self._is_synchronised or self.now_ns < self._synchronise_end_ns:
            return False
        else:
            self._servo_ready_ns = min(self._servo_ready_ns, self.now_ns + _SERVO_ON_NS)
        return True

    def _stop_motion(self) -> bool:
        return self._clear_stream() if self._options.stop_ends_stream else True

    def _start_stream(self, t: float, lookahead: float, smoothness: float, response_enable: int = 1) -> bool:
        if not (2 <= t <= 100 and 10 <= lookahead <= 1000 and 0 <= smoothness <= 1):
            raise ValueError
        if not (self._is_servo_on() and self._options.precise) or self.now_ns < self._clear_end_ns:
            return False
        self._acknowledges_points = bool(response_enable)
        self._busy_until_ns += round(self._options.start_s * 1e9)
        self.queue.start_stream(t * 1e-3, lookahead * 1e-3, smoothness)
        return True

    def _put_point(self, targetPos: list[float]) -> bool:
        if len(targetPos) not in (6, 8) or not all(abs(angle) <= 360 for angle in targetPos):
            raise ValueError
        return self.queue.put_point(self.now_ns, np.radians(targetPos[:6]))

    def _clear_stream(self, clear: int = 0) -> bool:
        if self.queue.is_open:
            self._clear_end_ns = self.now_ns + round(self._options.clear_s * 1e9)
        self.queue.end_stream()
        return True


emulator = EliteEmulator
