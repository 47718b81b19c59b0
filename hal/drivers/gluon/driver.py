"""A Mintasca Gluon, through its Ethernet board. It has no brakes: only `service("release")` switches a joint off."""

import itertools
from collections.abc import Iterator

import numpy as np

from ....models.arm.records import ArmCommand, ArmReading
from ....models.arm.robots import JOINT_COUNT
from ...arm import Arm
from ...driver import Fault, Finding, Setup
from ..wires import NETWORK_REMEDY, Link, Wires, required
from . import codec
from .board import ALARM_REMEDY, OUT_OF_RANGE_REMEDY, GluonBoard
from .codec import ActuatorMode, GluonCommand
from .pacing import PacedLink
from .settings import GluonSettings

_RESPONSE_TIMEOUT_S = 0.06
_MAX_SPEED_TURNS_S = 100.0
_MAX_STEP_TURNS = 0.9  # a whole turn raises the actuator's alarm
_MODE_SETTLE_NS = 200_000_000  # the delay that the vendor's controller uses
_HEALTHY_RESPONSES = {
    GluonCommand.GET_ALARMS: bytes(2),
    GluonCommand.GET_ENABLED: codec.YES,
    GluonCommand.GET_MODE: bytes([ActuatorMode.POSITION]),
}
_CHECK_ZERO_REMEDY = "If it lost power, it may have lost its zero: compare the angles in status with the arm"
_SET_ZERO_REMEDY = "Set its zero with `steadyhand calibrate gluon`."


class Gluon(Arm):
    SETTINGS = GluonSettings
    MODEL = "gluon"
    slow_s = 60.0

    def __init__(self, setup: Setup, wires: Wires | None = None) -> None:
        super().__init__(setup)
        self._settings: GluonSettings = setup.settings
        self._wires = wires or Wires()
        self._ids = self._settings.ids
        if self._settings.host:
            self.address = f"{self._settings.host}:{self._settings.port}"
        self._joint_by_actuator_id = {actuator_id: joint for joint, actuator_id in enumerate(self._ids)}
        self._state_requests = [codec.encode_request(actuator_id, GluonCommand.GET_STATE) for actuator_id in self._ids]
        self._health_requests = itertools.cycle(
            [codec.encode_request(actuator_id, command) for command in _HEALTHY_RESPONSES for actuator_id in self._ids]
        )
        self._max_unanswered_count = max(3, round(_RESPONSE_TIMEOUT_S * self.config.rate_hz))
        self._turns = [0.0] * JOINT_COUNT
        self._turns_s = [0.0] * JOINT_COUNT
        self._sent_rad = np.zeros(JOINT_COUNT)
        self._is_zero_trusted = False
        self._link: Link | None = None

    def _reset_state(self, is_holding: bool) -> None:
        self._is_holding = is_holding
        self._request_ns = self._wires.clock.now_ns()
        self._parser = codec.GluonFrameParser()
        self._unanswered_counts = [0] * JOINT_COUNT
        self._updated_joints = set[int]()
        self._failed_joints = set[int]()
        self._unconfirmed_responses: dict[tuple[int, int], bytes] = {}
        self._first_fault: tuple[str, str] | None = None

    def open(self) -> None:
        self._link = self._wires.udp(
            required(self._settings.host, f"{self.config.settings_key}.host"), self._settings.port
        )
        self._board = GluonBoard(PacedLink(self._link, self._wires.clock), self._wires.clock, self._ids)
        self._reset_state(is_holding=False)
        self.identity = f"Gluon {'-'.join(self._board.read_serial_numbers())}"

    def enable(self) -> None:
        self.last_command_rad = None
        was_holding = self._is_holding and not self._failed_joints
        if was_holding and np.abs(self._sent_rad / codec.RAD_PER_TURN - self._turns).max() < 0.01:
            return  # `read` has detected no joint fault
        self._reset_state(is_holding=False)
        newly_enabled_joints = self._hold_joints()
        # A power loss that this driver instance observed has already been reported, by its own fault.
        was_zero_trusted = self._is_zero_trusted
        self._is_zero_trusted = True
        if not (
            was_zero_trusted
            or all(self._board.read_value(joint, GluonCommand.GET_CLEAN_SHUTDOWN) for joint in newly_enabled_joints)
        ):
            raise Fault(
                "the Gluon was switched off without being released", f"It holds now. {_CHECK_ZERO_REMEDY}, then enable."
            )
        self._reset_state(is_holding=True)

    def read(self, now_ns: int, reading: ArmReading) -> None:
        link = self._board.link
        for _ in range(256):
            if not (data := link.receive()):
                break
            for actuator_id, command, response in self._parser.feed(data):
                if actuator_id in self._joint_by_actuator_id:
                    self._process_response(self._joint_by_actuator_id[actuator_id], command, response)
        if len(self._updated_joints) == JOINT_COUNT:
            self._updated_joints.clear()
            position_rad = codec.RAD_PER_TURN * self._turns
            reading["stamp_ns"] = self._request_ns
            reading["position_rad"] = position_rad
            reading["velocity_rad_s"] = codec.RAD_PER_TURN * self._turns_s
            reading["sent_rad"] = self._sent_rad if self._is_holding else position_rad

        self._request_ns = now_ns
        for joint, request in enumerate(self._state_requests):
            link.send_streamed(request)
            self._unanswered_counts[joint] += 1
            if (
                not self._is_holding and self._unanswered_counts[joint] > 1
            ):  # a disabled actuator may not report its position
                link.send_streamed(codec.encode_request(self._ids[joint], GluonCommand.GET_ENABLED))
        if self._is_holding:
            link.send_streamed(next(self._health_requests))
            if max(self._unanswered_counts) > self._max_unanswered_count:
                raise self.explain_silence()
            if self._first_fault:
                raise Fault(*self._first_fault)

    def write(self, now_ns: int, command: ArmCommand) -> None:
        self._sent_rad = command["position_rad"].copy()
        self.last_command_rad = self._sent_rad
        for joint, turns in enumerate((self.pace_setpoint(now_ns, command) / codec.RAD_PER_TURN).tolist()):
            if joint in self._failed_joints:
                continue
            if abs(turns - self._turns[joint]) < _MAX_STEP_TURNS:
                self._board.link.send_streamed(
                    codec.encode_request(self._ids[joint], GluonCommand.SET_POSITION, codec.pack_iq24(turns))
                )
            elif not self._first_fault:  # not added to `_failed_joints`, so that its setpoint can still be reset
                cause = f"joint {joint + 1} of the Gluon is 9° from its setpoint"
                self._first_fault = cause, "Remove the obstruction, then enable."

    def safe(self, now_ns: int, command: ArmCommand, first: bool) -> bool:
        """Brake, then send nothing: each actuator keeps its last setpoint."""
        return not self.has_new_command(command) or super().safe(now_ns, command, first)

    def explain_silence(self) -> Fault:
        """Mark unresponsive joints as failed. They receive no more setpoints, or they would jump on reconnecting."""
        unresponsive_joints = [
            joint for joint in range(JOINT_COUNT) if 2 * self._unanswered_counts[joint] > max(self._unanswered_counts)
        ]
        self._failed_joints.update(unresponsive_joints)
        if len(unresponsive_joints) == JOINT_COUNT:
            return Fault("the Gluon stopped answering", f"{NETWORK_REMEDY} {_CHECK_ZERO_REMEDY}.")
        joints = " and ".join(str(joint + 1) for joint in unresponsive_joints)
        return Fault(
            f"joint {joints} of the Gluon stopped answering", f"Check its cable. {_CHECK_ZERO_REMEDY}, then enable."
        )

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def service(self, action: str) -> None:
        """For both actions, a person must be supporting the arm."""
        if action not in ("release", "zero"):
            super().service(action)
        self._reset_state(is_holding=False)
        if action == "release":
            for joint in reversed(range(JOINT_COUNT)):
                self._board.set_enabled(joint, False)
        else:
            self._hold_joints(is_zeroing=True)
            self._is_zero_trusted = True

    def inspect(self) -> Iterator[Finding]:
        board = self._board
        for joint in range(JOINT_COUNT):
            subject = f"joint {joint + 1}"
            if not board.read_value(joint, GluonCommand.GET_ENABLED):
                yield Finding("ok", subject, "switched off, and limp")
            elif alarms := board.read_value(joint, GluonCommand.GET_ALARMS, 2):
                remedy = (
                    _SET_ZERO_REMEDY
                    if alarms & codec.LOST_TURNS
                    else "Remove the cause. `enable` then clears the alarm."
                )
                yield Finding("error", subject, codec.describe_alarms(alarms), remedy)
            else:
                voltage_v = board.read_value(joint, GluonCommand.GET_VOLTAGE, 2) / 1024
                yield Finding(
                    "ok",
                    subject,
                    f"{voltage_v:.1f} V, {board.read_value(joint, GluonCommand.GET_TEMPERATURE, 2) >> 8} °C",
                )

    def _hold_joints(self, is_zeroing: bool = False) -> list[int]:
        """Hold every joint that can be held, then raise the first fault, if any. Return the newly enabled joints."""
        newly_enabled_joints = []
        faults = []
        for joint in range(JOINT_COUNT):
            try:
                if not self._board.read_value(joint, GluonCommand.GET_ENABLED):
                    newly_enabled_joints.append(joint)
                    self._board.set_enabled(joint, True)
                self._prepare_joint(joint, is_zeroing)
                self._turns[joint] = self._board.hold_joint(joint)
            except Fault as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        self._sent_rad = codec.RAD_PER_TURN * self._turns
        self._wires.clock.sleep_until(self._wires.clock.now_ns() + _MODE_SETTLE_NS)
        return newly_enabled_joints

    def _prepare_joint(self, joint: int, is_zeroing: bool) -> None:
        """Leave a joint with an invalid angle unchanged, including its alarm, so that the alarm survives a restart."""
        board = self._board
        alarms = board.read_value(joint, GluonCommand.GET_ALARMS, 2)
        turns = board.read_turns(joint)
        if alarms & codec.LOST_TURNS and not is_zeroing:
            raise Fault(f"joint {joint + 1} of the Gluon has {codec.describe_alarms(alarms)}", _SET_ZERO_REMEDY)
        if abs(turns) > codec.LIMITS_TURNS[joint] and not is_zeroing:
            angle = f"{np.degrees(turns * codec.RAD_PER_TURN[joint]):.0f}°"
            raise Fault(f"joint {joint + 1} of the Gluon reads {angle}, beyond its limits", OUT_OF_RANGE_REMEDY)
        if alarms:
            board.clear_alarms(joint)
        if is_zeroing:
            board.zero_joint(joint)

    def _process_response(self, joint: int, command: int, response: bytes) -> None:
        """The CRC covers neither IDs nor one-byte data, so a position jump or a fault counts only when repeated."""
        if command == GluonCommand.GET_STATE and len(response) == codec.STATE.size:
            turns, turns_s, _ = codec.parse_state(response)
            max_change_turns = _MAX_SPEED_TURNS_S * (self._unanswered_counts[joint] + 1) / self.config.rate_hz
            if abs(turns - self._turns[joint]) < max_change_turns or not self._is_holding:
                self._turns[joint] = turns
                self._turns_s[joint] = turns_s
                self._unanswered_counts[joint] = 0
                self._updated_joints.add(joint)
        elif not self._is_holding:
            if (command, response) == (GluonCommand.GET_ENABLED, codec.NO):
                self._unanswered_counts[joint] = 1
                self._updated_joints.add(joint)
        elif command in _HEALTHY_RESPONSES and len(response) == len(_HEALTHY_RESPONSES[GluonCommand(command)]):
            if response == _HEALTHY_RESPONSES[GluonCommand(command)]:
                self._unconfirmed_responses.pop((joint, command), None)
            elif self._unconfirmed_responses.get((joint, command)) != response:
                self._unconfirmed_responses[joint, command] = response
                self._board.link.send_streamed(codec.encode_request(self._ids[joint], command))
            elif command == GluonCommand.GET_ALARMS:
                alarms = codec.describe_alarms(int.from_bytes(response))
                self._mark_joint_failed(joint, f"reports {alarms}", ALARM_REMEDY)
            else:
                problem = "is no longer in position control, as after a reboot"
                self._mark_joint_failed(joint, problem, f"Support the arm. {_CHECK_ZERO_REMEDY}, then enable.")

    def _mark_joint_failed(self, joint: int, problem: str, remedy: str) -> None:
        self._failed_joints.add(joint)
        self._first_fault = self._first_fault or (f"joint {joint + 1} of the Gluon {problem}", remedy)
