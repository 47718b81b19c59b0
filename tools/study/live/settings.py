"""Applies each condition's rig keys to a running daemon, and restores the daemon's own values."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....configs.errors import InputError
from ....configs.rig import Rig, flatten_table
from ....daemon.api.client import Client
from ....daemon.api.errors import Refused
from ..condition import Condition
from .roster import Roster


class ConditionTuner:
    """The robots must not be ENABLED while it tunes."""

    def __init__(self, client: Client, rig: Rig, conditions: Sequence[Condition], roster: Roster) -> None:
        """`rig` is the daemon's."""
        self._client = client
        self._roster = roster
        self._conditions = conditions
        self.ignored_keys = _find_ignored_keys(rig, conditions)
        """Fixed keys of simulators that this daemon does not run."""
        current_values = self._read_values()
        keys = {key for condition in conditions for key in condition.rig_settings} - set(self.ignored_keys)
        self._original_values = {key: current_values.get(key) for key in sorted(keys)}
        for key, value in roster.original_settings.items():  # left by a session that was killed
            if any(condition.rig_settings.get(key) == current_values.get(key) for condition in conditions):
                self._original_values[key] = value
        if any(condition.options.follow.predictor for condition in conditions):
            keys.add("servo.predictor")
        roster.check_fixed_settings(_select_fixed_settings(rig, current_values, keys))

    def check_conditions(self) -> None:
        """Apply each condition once. Raises `InputError` for one that the daemon refuses."""
        self._roster.save_original_settings(self._original_values)
        for condition in self._conditions:
            try:
                self.apply_condition(condition)
            except Refused as error:
                raise InputError(f"the daemon cannot take the settings of {condition.label}: {error}") from None

    def apply_condition(self, condition: Condition) -> None:
        self._tune_values({key: condition.rig_settings.get(key, value) for key, value in self._original_values.items()})

    def restore_settings(self) -> None:
        self._tune_values(self._original_values)
        self._roster.save_original_settings({})

    def _read_values(self) -> dict[str, Any]:
        return dict(flatten_table(self._client.rig()))

    def _tune_values(self, values: Mapping[str, Any]) -> None:
        current_values = self._read_values()
        if changes := {key: value for key, value in values.items() if value != current_values.get(key)}:
            self._client.tune(changes)


def _select_fixed_settings(rig: Rig, values: Mapping[str, Any], varied_keys: set[str]) -> dict[str, Any]:
    """Omit what a bench may change between participants: its calibrations, addresses and the daemon's own keys."""
    connection_keys = (device.settings_key for device in rig.get_devices().values() if not device.is_simulated)
    prefixes = ("name.", "daemon.", "recording.", *(f"{key}." for key in (*connection_keys, *varied_keys)))
    return {key: value for key, value in values.items() if not (f"{key}.".startswith(prefixes) or "calibration" in key)}


def _find_ignored_keys(rig: Rig, conditions: Sequence[Condition]) -> list[str]:
    """Raises `InputError` for a factor that would have no effect on this daemon."""
    first = conditions[0]
    for name in ("rig", "operator"):
        if any(getattr(condition.options, name) != getattr(first.options, name) for condition in conditions):
            raise InputError(f"--live cannot vary {name}, since the daemon and the participant stay the same")
    real_prefixes = tuple(f"{name}.sim." for name, device in rig.get_devices().items() if device.is_real)
    keys = sorted({key for condition in conditions for key in condition.rig_settings if key.startswith(real_prefixes)})
    for key in keys:
        if any(condition.rig_settings.get(key) != first.rig_settings.get(key) for condition in conditions):
            raise InputError(f"--live cannot vary {key}, since the daemon's {key.partition('.')[0]} is a real device")
    return keys
