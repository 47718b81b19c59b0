"""A continuum robot's errors, motion and controller."""

from collections.abc import Iterator

import numpy as np

from ....configs.continuum import Continuum
from ....models.continuum.kinematics import Bends, compute_tip_positions
from ....models.continuum.setpoint_filter import ContinuumMode, FeedbackSource
from ....models.kernel import Array
from ...scoring.base_poses import interpolate_base_poses
from ...scoring.signals import (
    PATH_FIELDS,
    PathTimeline,
    Records,
    Rows,
    ScoringLevel,
    Signal,
    SignalSource,
    interpolate_columns,
)
from ...scoring.timeline import Timeline, build_info_timeline, build_state_timeline, select_events
from .report_tip import compute_tip_error_m

_OUTPUT_FIELDS = ["mode", "source", "trouble", "bend", "setpoint_bend", "command", "tip_marker", "tip_error_m"]
TICK_FIELDS = [*PATH_FIELDS, "powered", "setpoint_tip_m", *_OUTPUT_FIELDS]
TRUTH_FIELDS = ["stamp_ns", "joints", "tip_m"]

INFO_DELAY_S = 0.02
"""An `info` event is stamped at the end of the tick that it describes, and within this time of its start."""
OUT_OF_RANGE_CODE = 1
"""`FallbackReason.OUT_OF_RANGE`, fixed by the recording format. Importing it would load onnxruntime (30 MB)."""
_MIN_BEND_RAD = 0.05  # below it, q1 is ill-conditioned
_BRANCH_CUT_RAD = 0.05  # q1 is plotted from this much above -π, so that rounding at π does not flip its sign
_MOTION_MODES = (ContinuumMode.MOVING, ContinuumMode.PLAYING, ContinuumMode.STREAMING, ContinuumMode.FOLLOWING)


class ContinuumSignals:
    def __init__(self, source: SignalSource, config: Continuum, paths: PathTimeline) -> None:
        self._source = source
        self._config = config
        self._paths = paths
        self._segments = config.resolve_segments()
        states = build_state_timeline(source.events, config.name)
        self._is_paused = Timeline(False, ((start_s, state == "PAUSED") for start_s, _, state in states))
        crashes = [(event["time_s"], True) for event in select_events(source.events, "crash")]
        self._is_faulted = Timeline(False, [*((start_s, state == "FAULT") for start_s, _, state in states), *crashes])
        # FeedbackSource.PLUGIN also marks a network that onnxruntime runs.
        names = build_info_timeline(source.events, config.name, "controller")
        self._is_network = Timeline(
            False, ((start_s, name == "network") for start_s, _, name in names if name in ("network", "plugin"))
        )
        self._tip_exposure_ns = 0
        self._last_setpoint = np.array(complex(np.nan))

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        """`context` is `rows` with the previous and next batches."""
        if (ticks := rows.get(self._config.name)) is None:
            return
        time_s = ticks["time_s"]
        is_powered = ticks["powered"] > 0
        has_setpoint = is_powered & np.isin(ticks["mode"], (ContinuumMode.HOLDING, *_MOTION_MODES))
        levels = self._compute_levels(ticks, has_setpoint)
        self._source.mark_levels(self._config, time_s, levels)
        self._mark_fallbacks(ticks, has_setpoint)
        yield from self._compute_control_signals(ticks, levels)
        yield from self._compute_tip_error(ticks, is_powered, levels)
        for index, tension_n in enumerate(ticks["command"]["tension_n"].T):
            if tension_n.any():
                yield Signal(f"tension_n.{index + 1}", time_s, tension_n)

        setpoint = np.where(has_setpoint[:, None], self._convert_to_bends(ticks["setpoint_bend"]), np.nan)
        bends = {"measured": self._convert_to_bends(ticks["bend"])}
        if (truth := context.get(f"truth/{self._config.name}")) is not None:
            truth_s = self._source.convert_to_seconds(truth["stamp_ns"])
            due_s = self._source.convert_to_seconds(ticks["due_ns"])
            true_joints = interpolate_columns(truth_s, truth["joints"], due_s)
            bends["true"] = self._convert_to_bends(true_joints)
            if "tip_m" in (truth.dtype.names or ()):  # version 0.1.0 recorded none
                bases_m, base_attitudes = interpolate_base_poses(self._source, self._config, context, due_s)
                true_tips_m = base_attitudes.inv().apply(interpolate_columns(truth_s, truth["tip_m"], due_s) - bases_m)
                error_m = compute_tip_error_m(self._config, setpoint, self._get_desired_tips_m(ticks), true_tips_m)
                yield Signal("true_tip_mm", time_s, np.where(has_setpoint, 1e3 * error_m, np.nan), levels)
        last_setpoint = self._fill_forward(setpoint, has_setpoint)
        is_faulted = self._is_faulted.sample_values(time_s) & ~has_setpoint
        for kind, bend in bends.items():
            error_mrad = 1e3 * np.linalg.norm(bend - last_setpoint, axis=1)
            yield Signal(f"{kind}_mrad", time_s, np.where(has_setpoint, error_mrad, np.nan), levels)
            yield Signal(f"after_failure.{kind}", time_s[is_faulted], error_mrad[is_faulted])
        for kind, bend in {**bends, "setpoint": setpoint}.items():
            yield from _compute_angles(kind, time_s, bend)
        # The mean squared errors pool the samples of all segments.
        for measured, desired in zip(bends["measured"].T, setpoint.T, strict=True):
            q1_error_rad = np.where(np.abs(desired) > _MIN_BEND_RAD, np.angle(measured * desired.conj()), np.nan)
            yield Signal("q1_rad", time_s, q1_error_rad, levels, is_plotted=False)
            yield Signal("q2_rad", time_s, np.abs(measured) - np.abs(desired), levels, is_plotted=False)

    def _convert_to_bends(self, joints: Array) -> Bends:
        """Return a column for each segment, from rows that begin with the x and y of each."""
        return np.ascontiguousarray(joints[:, : 2 * len(self._segments)]).view(np.complex128)

    def _get_desired_tips_m(self, ticks: Records) -> Array:
        """In the base frame. A record without `setpoint_tip_m` is of one segment, modelled as an arc."""
        if "setpoint_tip_m" in (ticks.dtype.names or ()):
            return ticks["setpoint_tip_m"]
        bends = self._convert_to_bends(ticks["setpoint_bend"])
        return compute_tip_positions(self._segments[0].backbone.length_m, bends[:, 0])

    def _compute_levels(self, ticks: Records, has_setpoint: np.ndarray) -> np.ndarray:
        levels = np.where(np.isin(ticks["mode"], _MOTION_MODES), ScoringLevel.MOTION, ScoringLevel.ENABLED)
        levels[self._paths.select_scored_ticks(ticks)] = ScoringLevel.PATH
        levels[~has_setpoint | self._is_paused.sample_values(ticks["time_s"])] = ScoringLevel.UNSCORED
        return levels

    def _mark_fallbacks(self, ticks: Records, has_setpoint: np.ndarray) -> None:
        conditions = {
            "controller_failed": (ticks["trouble"] > OUT_OF_RANGE_CODE) | (ticks["source"] == FeedbackSource.HOLD),
            "out_of_range": ticks["trouble"] == OUT_OF_RANGE_CODE,
            "sdre_selected": (ticks["trouble"] == 0) & (ticks["source"] == FeedbackSource.SDRE),
        }
        for condition, mask in conditions.items():
            self._source.mark_condition(self._config, condition, ticks["time_s"][mask & has_setpoint])

    def _compute_control_signals(self, ticks: Records, levels: np.ndarray) -> Iterator[Signal]:
        is_network = self._is_network.sample_values(ticks["time_s"] + INFO_DELAY_S)
        codes = np.where(
            (ticks["source"] == FeedbackSource.PLUGIN) & is_network, FeedbackSource.NETWORK, ticks["source"]
        )
        is_position_mode = self._config.motors.mode == "position"
        # In torque mode, FeedbackSource.NONE occurs only on the tick that ends tensioning.
        for code in np.unique(
            codes[(levels > ScoringLevel.UNSCORED) & ((codes != FeedbackSource.NONE) | is_position_mode)]
        ).tolist():
            name = "motor position" if code == FeedbackSource.NONE else FeedbackSource(code).name.lower()
            mask = codes == code
            yield Signal(f"control.{name}", ticks["time_s"][mask], np.ones(mask.sum()), levels[mask], is_plotted=False)

    def _compute_tip_error(self, ticks: Records, is_powered: np.ndarray, levels: np.ndarray) -> Iterator[Signal]:
        """Yield one sample for each camera frame."""
        exposures_ns = np.r_[self._tip_exposure_ns, ticks["tip_marker"]["exposure_ns"]]
        self._tip_exposure_ns = exposures_ns[-1]
        mask = (np.diff(exposures_ns) != 0) & is_powered
        error_mm = 1e3 * np.linalg.norm(ticks["tip_error_m"][mask], axis=1)
        yield Signal("tip_mm", ticks["time_s"][mask], error_mm, levels[mask], is_plotted=False)

    def _fill_forward(self, setpoint: Bends, has_setpoint: np.ndarray) -> Bends:
        """Return `setpoint` with the last known one in place of each that is missing."""
        indices = np.maximum.accumulate(np.where(has_setpoint, 1 + np.arange(len(setpoint)), 0))
        filled = np.vstack([np.broadcast_to(self._last_setpoint, setpoint.shape[1]), setpoint])[indices]
        self._last_setpoint = filled[-1]
        return filled


def name_segment_signal(name: str, segment_index: int) -> str:
    return f"{name}.{segment_index + 1}" if segment_index else name


def _compute_angles(kind: str, time_s: Array, bends: Bends) -> Iterator[Signal]:
    for index, bend in enumerate(bends.T):
        q2_rad = np.abs(bend)
        q1_rad = np.angle(bend * np.exp(-1j * _BRANCH_CUT_RAD)) + _BRANCH_CUT_RAD
        yield Signal(name_segment_signal(f"{kind}_q1", index), time_s, np.where(q2_rad > _MIN_BEND_RAD, q1_rad, np.nan))
        yield Signal(name_segment_signal(f"{kind}_q2", index), time_s, q2_rad)
