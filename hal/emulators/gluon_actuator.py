"""One emulated actuator of the Gluon. Positions are in turns of its motor."""

from ..drivers.gluon import codec
from ..drivers.gluon.codec import ActuatorMode, GluonCommand
from ..drivers.gluon.settings import GluonEmulation

_ALWAYS_ANSWERED = {GluonCommand.HEARTBEAT, GluonCommand.GET_ENABLED, GluonCommand.SET_ENABLED}
_ANSWERED_IN_ALARM = {GluonCommand.SET_ENABLED, GluonCommand.CLEAR_ALARMS}
_WRITE_DATA_BYTES = {
    GluonCommand.SET_POSITION: 4,
    GluonCommand.SET_ENABLED: 1,
    GluonCommand.SET_MODE: 1,
    GluonCommand.SET_PROFILE_SPEED: 4,
    GluonCommand.SET_UPPER_LIMIT: 4,
    GluonCommand.SET_LOWER_LIMIT: 4,
    GluonCommand.SET_LIMITS_ON: 1,
    GluonCommand.SET_ZERO: 4,
    GluonCommand.ERASE_HOMING: 0,
    GluonCommand.SAVE: 0,
    GluonCommand.CLEAR_ALARMS: 0,
}


class EmulatedActuator:
    def __init__(self, options: GluonEmulation, shaft_turns: float, limit_turns: float) -> None:
        self._options = options
        self.shaft_turns = shaft_turns
        self.turns_s = 0.0
        self.zero_turns = 0.0
        self.saved_zero_turns = 0.0
        """The shaft position at which the actuator reads zero."""
        self.limits_turns = [-limit_turns, limit_turns]
        self.enabled = False
        self.reboot()

    @property
    def turns(self) -> float:
        return self.shaft_turns - self.zero_turns

    @property
    def is_passive(self) -> bool:
        if self.alarms and not self._options.alarm_holds:
            return True
        return not self.enabled or self.mode not in (ActuatorMode.POSITION, ActuatorMode.PROFILE_POSITION)

    def reboot(self) -> None:
        self.clean_shutdown = not self.enabled
        self.enabled = False
        self.alarms = 0
        self.mode = int(ActuatorMode.CURRENT)
        self.setpoint_turns = 0.0
        self.zero_turns = self.saved_zero_turns
        self._profile_turns_s = 1000 / 60
        self._has_left_position_mode = False

    def compute_goal_turns(self, from_turns: float, duration_s: float) -> float:
        """Return the next goal of a shaft that has torque, given its previous goal `from_turns`."""
        if self._has_left_position_mode:  # a profile starts at the shaft, which may not have reached the last goal
            self._has_left_position_mode = False
            from_turns = self.shaft_turns
        if self.alarms:
            return from_turns
        goal_turns = self.setpoint_turns + self.zero_turns
        if self.mode == ActuatorMode.POSITION:
            return goal_turns
        max_step_turns = self._profile_turns_s * duration_s
        return min(max(goal_turns, from_turns - max_step_turns), from_turns + max_step_turns)

    def handle_command(self, command: int, data: bytes) -> bytes | None:
        """Return the reply's data, or None if there is no reply."""
        if _WRITE_DATA_BYTES.get(command) != len(data):  # type: ignore[call-overload]
            return None if data else self._handle_read(command)
        is_rejected = (self.alarms and command not in _ANSWERED_IN_ALARM) or not (
            self.enabled or command in _ALWAYS_ANSWERED
        )
        if not is_rejected:
            self._handle_write(command, data)
        if command == GluonCommand.SET_POSITION:
            return None
        return codec.NO if is_rejected else codec.YES

    def _handle_read(self, command: int) -> bytes | None:
        turns = self.turns
        if not self.enabled and command not in _ALWAYS_ANSWERED:
            if self._options.position_while_disabled == "silent":
                return None
            turns *= self._options.position_while_disabled == "true"
        if command == GluonCommand.GET_STATE:
            return codec.pack_state(turns, self.turns_s, 0.0)
        responses: dict[int, bytes] = {
            GluonCommand.HEARTBEAT: codec.YES,
            GluonCommand.GET_ENABLED: bytes([self.enabled]),
            GluonCommand.GET_MODE: bytes([self.mode]),
            GluonCommand.GET_ALARMS: self.alarms.to_bytes(2),
            GluonCommand.GET_POSITION: codec.pack_iq24(turns),
            GluonCommand.GET_VELOCITY: codec.pack_iq24(self.turns_s / codec.FULL_SPEED_TURNS_S),
            GluonCommand.GET_CLEAN_SHUTDOWN: bytes([self.clean_shutdown]),
            GluonCommand.GET_VOLTAGE: (42 * 1024).to_bytes(2),
            GluonCommand.GET_TEMPERATURE: (31 << 8).to_bytes(2),
            GluonCommand.GET_FULL_CURRENT: (33 << 8).to_bytes(2),
        }
        return responses.get(command)

    def _handle_write(self, command: int, data: bytes) -> None:
        options = self._options
        value = codec.parse_iq24(data)
        match command:
            case GluonCommand.SET_POSITION:
                self._set_setpoint(value)
            case GluonCommand.SET_ENABLED if data == codec.NO:
                self.enabled = False
                self.clean_shutdown = True
            case GluonCommand.SET_ENABLED if not self.enabled:
                self.enabled = True
                self.mode = ActuatorMode.POSITION if options.holds_when_enabled else ActuatorMode.CURRENT
                if options.holds_when_enabled:
                    self.setpoint_turns = self.turns
            case GluonCommand.SET_MODE:
                self._has_left_position_mode |= self.mode == ActuatorMode.POSITION != data[0]
                self.mode = data[0]
                if options.mode_latches_position:
                    self.setpoint_turns = self.turns
            case GluonCommand.SET_PROFILE_SPEED:
                self._profile_turns_s = abs(value) * 16
            case GluonCommand.SET_UPPER_LIMIT | GluonCommand.SET_LOWER_LIMIT:
                self.limits_turns[command == GluonCommand.SET_UPPER_LIMIT] = value
            case GluonCommand.ERASE_HOMING:
                self.limits_turns = [-127.0, 127.0]
            case GluonCommand.SET_ZERO:
                self.zero_turns += value
            case GluonCommand.SAVE:
                self.saved_zero_turns = self.zero_turns
            case GluonCommand.CLEAR_ALARMS:
                self.alarms = 0

    def _set_setpoint(self, turns: float) -> None:
        lower, upper = self.limits_turns
        if not lower <= turns <= upper and not (
            self.mode == ActuatorMode.POSITION and self._options.beyond_limits == "clamp"
        ):
            return
        reference_turns = self.setpoint_turns if self._options.step_from == "setpoint" else self.turns
        if self.mode == ActuatorMode.POSITION and abs(turns - reference_turns) > 1:
            self.alarms |= codec.STEP_TOO_LARGE
        elif self.mode in (ActuatorMode.POSITION, ActuatorMode.PROFILE_POSITION):
            self.setpoint_turns = min(max(turns, lower), upper)
