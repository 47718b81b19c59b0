"""A Gluon's Ethernet board on loopback UDP. It moves the simulated arm, which falls when its actuators lose torque."""

from typing import ClassVar

import numpy as np

from ...models.arm.kinematics import compute_forward_kinematics
from ...models.arm.robots import GLUON, JOINT_COUNT
from ...models.kernel import Array
from ..arm import build_kinematic_chain
from ..driver import Setup
from ..drivers.gluon import codec
from ..drivers.gluon.codec import GluonCommand
from ..drivers.gluon.settings import GluonSettings
from ..sim.arm_plant import ArmPlant
from .gluon_actuator import EmulatedActuator
from .ports import LOOPBACK, Peer, Ports
from .wire import WIRE_FAILURES, WireEmulator

_STEP_NS = 2_000_000
_CAN_DELAY_NS = 300_000
_STALL_ALARM = 0x0004
_FIRST_SERIAL = 0xE0000001
# Estimates that sum to the arm's mass: a point mass at the distal end of each link, and each gearbox's friction.
_MASSES_KG = np.array([0.9, 0.9, 0.6, 0.5, 0.5, 0.2])
_FRICTION_NM = 0.3
_DAMPING_NMS = 2.0


class GluonEmulator(WireEmulator):
    """The arm is supported until all joints first have torque. Single-joint failures affect the third joint."""

    FAILURES = (*WIRE_FAILURES, "silent joint", "alarm", "reboot", "frozen", "power cut", "jammed")
    MERGE_NS: ClassVar = {"board": 10_000_000}

    def __init__(self, setup: Setup, ports: Ports | None = None) -> None:
        super().__init__(setup, ports)
        config = setup.config
        board_settings: GluonSettings = setup.settings
        self._options = board_settings.emulator
        self._chain = build_kinematic_chain(config)
        self._table_m = config.table_m
        self.plant = ArmPlant(config, setup.generator(), setup.rings.get(f"truth/{setup.device}"))
        self._goal_rad = np.array(config.start_rad)
        self.actuators = {
            actuator_id: EmulatedActuator(
                self._options, config.start_rad[joint] / codec.RAD_PER_TURN[joint], codec.LIMITS_TURNS[joint]
            )
            for joint, actuator_id in enumerate(board_settings.ids)
        }
        self._failing_actuator = self.actuators[board_settings.ids[2]]
        self._lag_ns = round(config.sim.delay_s * 1e9)
        self.is_supported = True
        """True while a stand or a person supports the passive joints."""
        self._is_on_rest = True
        self._host: Peer | None = None
        self._next_step_ns = 0
        self._last_frame_ns = 0
        self._deferred_requests: list[tuple[int, Peer, int, int, bytes]] = []
        self.settings = {"gluon.host": LOOPBACK, "gluon.port": self.ports.udp("board")}
        compute_forward_kinematics(self._chain, self._goal_rad)

    def fail(self, kind: str | None) -> None:
        super().fail(kind)
        self.plant.set_jammed(kind == "jammed")
        for actuator in self.actuators.values():
            if kind == "power cut" or (kind == "reboot" and actuator is self._failing_actuator):
                actuator.reboot()

    def packs(self) -> bool:
        return super().packs() or self._options.packs_replies

    def receive(self, peer: Peer, data: bytes) -> None:
        frames = codec.GluonFrameParser(parses_replies=False).feed(data)
        self._last_frame_ns = self.now_ns
        if not frames and self._options.reports_bad_crc:
            self.send(peer, codec.encode_reply(codec.BOARD_ID, GluonCommand.BAD_CRC, codec.NO), self.now_ns)
        for actuator_id, command, body in frames[:1]:  # the board is not known to accept several frames in a datagram
            if (actuator_id, command) == (codec.BOARD_ID, GluonCommand.HANDSHAKE):
                self._host = peer
                encode_frame = codec.encode_request if self._options.handshake_crc else codec.encode_reply
                self.send(peer, encode_frame(actuator_id, command, codec.YES), self.now_ns)
            elif self._options.one_host and peer is not self._host:
                continue
            elif command == GluonCommand.LIST or (command, body) == (GluonCommand.SET_ENABLED, codec.YES):
                delay_s = self._options.list_s if command == GluonCommand.LIST else self._options.enable_s
                self._deferred_requests.append((self.now_ns + round(delay_s * 1e9), peer, actuator_id, command, body))
            else:
                self._handle_request(peer, actuator_id, command, body)

    def advance(self) -> int:
        for request in [request for request in self._deferred_requests if request[0] <= self.now_ns]:
            self._deferred_requests.remove(request)
            self._handle_request(*request[1:])
        if self._options.watchdog_s and self.now_ns - self._last_frame_ns > self._options.watchdog_s * 1e9:
            for actuator in self.actuators.values():
                actuator.enabled = False
        if self.failure == "alarm":
            self._failing_actuator.alarms |= _STALL_ALARM
        if self.now_ns >= self._next_step_ns:
            self._next_step_ns = self.now_ns + _STEP_NS
            self._step_plant()
        return self._next_step_ns

    def _handle_request(self, peer: Peer, actuator_id: int, command: int, body: bytes) -> None:
        if (actuator_id, command) == (codec.BOARD_ID, GluonCommand.LIST):
            for joint, listed_id in enumerate(self.actuators):
                serial = (_FIRST_SERIAL + joint).to_bytes(4) + bytes(2 * (self._options.long_serials and not joint))
                if self._is_reachable(listed_id):
                    self.send(peer, codec.encode_reply(listed_id, command, serial), self.now_ns)
        elif self._is_reachable(actuator_id) and (
            response := self.actuators[actuator_id].handle_command(command, body)
        ):
            self.send(peer, codec.encode_reply(actuator_id, command, response), self.now_ns + _CAN_DELAY_NS)

    def _is_reachable(self, actuator_id: int) -> bool:
        emulated_actuator = self.actuators.get(actuator_id)
        return (
            bool(emulated_actuator)
            and self.failure != "power cut"
            and (emulated_actuator, self.failure) != (self._failing_actuator, "silent joint")
        )

    def _step_plant(self) -> None:
        plant = self.plant
        step_s = _STEP_NS * 1e-9
        plant.advance_to(self.now_ns)
        turns = (plant.measured_rad / codec.RAD_PER_TURN).tolist()
        turns_s = (plant.velocity_rad_s / codec.RAD_PER_TURN).tolist()
        goals = (self._goal_rad / codec.RAD_PER_TURN).tolist()
        is_passive = []
        for joint, actuator in enumerate(self.actuators.values()):
            if not (actuator is self._failing_actuator and self.failure == "frozen"):
                actuator.shaft_turns = turns[joint]
                actuator.turns_s = turns_s[joint]
            is_passive.append(actuator.is_passive)
            if not is_passive[-1]:
                goals[joint] = actuator.compute_goal_turns(goals[joint], step_s)
        self._goal_rad = codec.RAD_PER_TURN * goals
        if self._is_on_rest and not any(is_passive):
            self._is_on_rest = False
            self.is_supported = False
        if any(is_passive) and not self.is_supported:
            self._apply_gravity(np.array(is_passive), step_s)
        plant.add_waypoint(self.now_ns + max(self._lag_ns - _STEP_NS, _STEP_NS), self._goal_rad)

    def _apply_gravity(self, is_passive: Array, duration_s: float) -> None:
        """Gearbox friction dominates inertia. A joint stops at the end of its range, or when the arm hits the table."""
        height_m = self._compute_min_height_m(self._goal_rad)
        origins_m = self._chain["origins_m"]
        axes = self._chain["axes"]
        weights_n = np.outer(_MASSES_KG, (0, 0, -9.81))
        torques_nm = np.array(
            [
                axes[i] @ np.cross(origins_m[i + 1 :] - origins_m[i], weights_n[i:]).sum(axis=0)
                for i in range(JOINT_COUNT)
            ]
        )
        speeds_rad_s = is_passive * (torques_nm - np.clip(torques_nm, -_FRICTION_NM, _FRICTION_NM)) / _DAMPING_NMS
        fallen_rad = np.clip(self._goal_rad + speeds_rad_s * duration_s, GLUON.lower_rad, GLUON.upper_rad)
        if self._compute_min_height_m(fallen_rad) >= min(height_m, self._table_m + 0.03):
            self._goal_rad = fallen_rad

    def _compute_min_height_m(self, joints_rad: Array) -> float:
        tip_m, _ = compute_forward_kinematics(self._chain, joints_rad)
        return min(tip_m[2], self._chain["origins_m"][2:, 2].min())


emulator = GluonEmulator
