"""The errors of a continuum robot's tip against the tissue, whether the robot follows or only its arm does."""

from collections.abc import Iterator

import numpy as np

from ....configs.continuum import Continuum
from ....configs.device import DeviceConfig
from ....configs.markers import is_marker_carrier
from ....configs.mounting import find_carrier
from ....models.kernel import Array
from ...scoring.base_poses import convert_to_rotations, interpolate_base_poses, list_base_fields
from ...scoring.markers import MarkerPositions, get_true_delay_s
from ...scoring.signals import PATH_FIELDS, PathTimeline, Records, Rows, Signal, SignalSource, interpolate_columns
from .report_signals import FollowingSignals

_MAX_TICK_LATENESS_NS = 100_000_000
_FOLLOW_FIELDS = ["due_ns", "powered", "events", "guide", "compensating"]
_ARM_FIELDS = [*_FOLLOW_FIELDS, "operator", "poses"]
_ROBOT_FIELDS = [*_FOLLOW_FIELDS, "operator_m", "latency_s", "tip_expected_m", "tip_attitude"]


class TipFollowingSignals(FollowingSignals):
    """Presents the robot's records to `FollowingSignals` as those of an arm whose marker is at the tip."""

    def __init__(
        self, source: SignalSource, config: DeviceConfig, robot: Continuum, tracks: PathTimeline | None
    ) -> None:
        """`config` is the device under whose name the signals are reported."""
        super().__init__(source, config, tracks, is_marker_carrier(source.rig, robot), true_delay_s=0.0)
        self._robot = robot
        self._arm = find_carrier(source.rig, robot)

    def list_fields(self) -> dict[str, list[str]]:
        name = self._robot.name
        fields = {name: _ROBOT_FIELDS, f"truth/{name}": ["stamp_ns", "tip_m"]}
        fields["servo"] = ["servo", "tip_marker", "predictor_say"]
        fields |= {arm_name: [*names, *_ARM_FIELDS] for arm_name, names in list_base_fields(self._robot).items()}
        if self._tracks:
            tissue_name = self._tracks.robot_name
            fields |= {tissue_name: PATH_FIELDS, f"truth/{tissue_name}": ["stamp_ns", "marker_m"]}
        return fields

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        name = self._config.name
        robot_name = self._robot.name
        if robot_name not in context:
            return
        shared_topics = ["servo", *([self._tracks.robot_name, self._truth_topics[1]] if self._tracks else [])]
        tip_context = {topic: context[topic] for topic in shared_topics if topic in context}
        ticks = _rename_field(context[robot_name], "tip_expected_m", "tool_marker")
        marker_offsets_m = self._compute_marker_offsets_m(ticks, context)
        ticks["tool_marker"] -= marker_offsets_m
        if self._arm and self._arm.name in context:
            _copy_arm_following(ticks, context[self._arm.name], get_true_delay_s(self._arm))
        tip_context[name] = ticks
        if (truth := context.get(f"truth/{robot_name}")) is not None and "tip_m" in (truth.dtype.names or ()):
            tip_context[f"truth/{name}"] = _rename_field(truth, "tip_m", "marker_m")
        if (frames := context.get("servo")) is not None:
            tip_context["servo"] = self._substitute_tip(frames, ticks["time_s"], marker_offsets_m)
        topics = {name: robot_name, "servo": "servo"}
        yield from super().compute_signals(
            {topic: rows[original] for topic, original in topics.items() if original in rows}, tip_context
        )

    def _compute_marker_offsets_m(self, ticks: Records, context: Rows) -> Array:
        """Return the vector from the tip to its marker, in the world frame. It turns as the robot bends."""
        _, base_attitudes = interpolate_base_poses(self._source, self._robot, context, ticks["time_s"])
        tip_attitudes = base_attitudes * convert_to_rotations(ticks["tip_attitude"])
        return tip_attitudes.apply((0.0, 0.0, self._robot.marker_offset_m))

    def _substitute_tip(self, frames: Records, time_s: Array, marker_offsets_m: Array) -> Records:
        """Return `frames` with the measured tip in place of the tool's marker."""
        frames = frames.copy()
        topic = frames["servo"]
        exposure_s = self._source.convert_to_seconds(topic["exposure_ns"])
        topic["tool_m"] = frames["tip_marker"]["position_m"] - interpolate_columns(time_s, marker_offsets_m, exposure_s)
        topic["tool_valid"] = frames["tip_marker"]["exposure_ns"] == topic["exposure_ns"]
        return frames

    def _find_reference_positions(
        self, positions: MarkerPositions, ticks: Records, effect_s: Array, start_ns: int, is_noisy: bool
    ) -> tuple[Array, Array]:
        """The true tip needs no averaging, which would add the noise of the encoders."""
        if is_noisy:
            return super()._find_reference_positions(positions, ticks, effect_s, start_ns, is_noisy)
        start_s = (start_ns - self._start_ns) * 1e-9
        tool_m, tissue_m = (
            np.array([np.interp(start_s, positions.time_s, axis) for axis in positions_m.T])
            for positions_m in (positions.tool_m, positions.tissue_m)
        )
        return tool_m, tissue_m


def _rename_field(records: Records, old_name: str, new_name: str) -> Records:
    """Return a copy."""
    fields = [(new_name if name == old_name else name, records.dtype[name]) for name in records.dtype.names or ()]
    return records.astype(fields)


def _copy_arm_following(ticks: Records, arm_ticks: Records, arm_delay_s: float) -> None:
    """Where the arm follows alone, give the robot's `ticks` its engagement and its delayed operator's offset."""
    latest = arm_ticks[(arm_ticks["due_ns"].searchsorted(ticks["due_ns"], "right") - 1).clip(0)]
    arm_engaged_ns = latest["guide"]["engaged_ns"] * latest["powered"]
    # The parts of a combined follow begin and end a few ticks apart, and the robot's begins first.
    engaged_ns = ticks["guide"]["engaged_ns"]
    combined_ns = np.unique(arm_engaged_ns[(engaged_ns > 0) & (arm_engaged_ns > engaged_ns - _MAX_TICK_LATENESS_NS)])
    is_alone = (arm_engaged_ns > 0) & (engaged_ns == 0) & ~np.isin(arm_engaged_ns, combined_ns)
    if not is_alone.any():
        return
    # The arm's `operator_m` is that of its own marker. The offset is that of its tool, about which the tip turns.
    operator = arm_ticks["operator"]
    is_applied = operator["engaged_ns"] == arm_ticks["guide"]["engaged_ns"]
    commands = np.hstack([operator["offset_m"], operator["turn"]]) * is_applied[:, None]
    commands = interpolate_columns(arm_ticks["time_s"] + arm_delay_s, commands, ticks["time_s"][is_alone])
    has_acted = ticks["due_ns"][is_alone] >= arm_engaged_ns[is_alone] + arm_delay_s * 1e9
    commands = np.nan_to_num(commands) * has_acted[:, None]
    levers_m = ticks["tool_marker"][is_alone] - latest["poses"]["measured_m"][is_alone]
    turn_m = levers_m - convert_to_rotations(commands[:, 3:]).apply(levers_m, inverse=True)
    ticks["operator_m"][is_alone] = commands[:, :3] + turn_m
    ticks["guide"]["engaged_ns"][is_alone] = arm_engaged_ns[is_alone]
    ticks["compensating"][is_alone] = latest["compensating"][is_alone]
    ticks["powered"][is_alone] = True
    has_ended = np.r_[False, is_alone[:-1] & ~is_alone[1:]]
    ticks["events"][has_ended] = latest["events"][has_ended]
