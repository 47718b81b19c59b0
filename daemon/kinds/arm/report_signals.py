"""An arm's errors against the tissue, its motion and its predictor."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ....configs.device import DeviceConfig
from ....models.kernel import Array
from ...scoring import markers
from ...scoring.markers import REST_DURATION_S, MarkerPositions
from ...scoring.signals import (
    MAX_GAP_S,
    PATH_FIELDS,
    PathTimeline,
    Records,
    Rows,
    ScoringLevel,
    Signal,
    SignalSource,
    interpolate_columns,
)
from ...scoring.timeline import Timeline, build_info_timeline, select_events

_TICK_FIELDS = ["due_ns", "powered", "events", "guide", "operator_m", "tool_marker", "latency_s", "compensating"]
_TRUTH_FIELDS = ["stamp_ns", "marker_m"]
_MAX_REST_DEVIATION_M = 0.0002
_EVENT_DELAY_S = 0.1  # from a loop's tick to the supervisor's event about it


@dataclass
class _Engagement:
    """One `follow`, as far as it has been read."""

    start_s: float
    end_s: float = 0.0
    operator_m: Array = field(default_factory=lambda: np.zeros(3))
    """The operator's offset at `end_s`."""
    reference_positions: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    """By kind of error: the positions of the tool and the tissue at `start_s`."""


class FollowingSignals:
    def __init__(
        self,
        source: SignalSource,
        config: DeviceConfig,
        tracks: PathTimeline | None,
        is_carrier: bool,
        true_delay_s: float,
    ) -> None:
        """`tracks` are those of the tissue that the camera tracks. `is_carrier`: the tool's marker is on this arm."""
        self._source = source
        self._config = config
        self._tracks = tracks
        self._is_carrier = is_carrier
        self._true_delay_s = true_delay_s
        self._truth_topics = [f"truth/{name}" for name in (config.name, tracks.robot_name)] if tracks else []
        self._start_ns = source.start_ns
        events = source.events
        self._predictors = build_info_timeline(events, "servo", "predictor")
        self._trial_starts_s = [event["time_s"] for event in select_events(events, "trial")]
        failures = select_events(events, "fault") + select_events(events, "crash")
        failures += select_events(events, "goal", robot=config.name, result="abandoned")
        self._failures_s = sorted(event["time_s"] for event in failures)
        follow_requests = [
            event for event in select_events(events, "order", loop=config.name) if event["action"]["op"] == "follow"
        ]
        self._is_compensating = Timeline(
            True, ((event["time_s"], event["action"].get("compensate", True)) for event in follow_requests)
        )
        self._engagements: dict[int, _Engagement] = {}
        """By `guide.engaged_ns`."""
        self._exposure_ns = 0

    def list_fields(self) -> dict[str, list[str]]:
        fields = {self._config.name: _TICK_FIELDS, "servo": ["servo", "predictor_say"]}
        if self._tracks:
            fields[self._tracks.robot_name] = PATH_FIELDS
        return fields | dict.fromkeys(self._truth_topics, _TRUTH_FIELDS)

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        """`context` is `rows` with the previous and next batches."""
        name = self._config.name
        if name not in context:
            return
        ticks = context[name].copy()
        engaged_ns = ticks["guide"]["engaged_ns"]
        engaged_ns *= ticks["powered"]
        is_compensating = self._select_compensating(ticks)
        # Without compensation the operator does the tracking, so their motion is part of the result.
        ticks["operator_m"][~is_compensating] = 0.0
        self._update_engagements(ticks)
        if name in rows:
            is_in_batch = np.isin(ticks["due_ns"], rows[name]["due_ns"])
            self._mark_abandonments(ticks, is_in_batch)
            mask = is_in_batch & (engaged_ns > 0)
            yield from self._compute_control_signals(ticks["time_s"][mask], is_compensating[mask], context)
        if self._is_carrier and "servo" in rows:
            exposures_ns = np.r_[self._exposure_ns, rows["servo"]["servo"]["exposure_ns"]]
            self._exposure_ns = exposures_ns[-1]
            batch_times_s = self._source.convert_to_seconds(exposures_ns[1:][np.diff(exposures_ns) != 0])
            measured_positions = markers.compute_measured_positions(ticks, context["servo"]["servo"], self._start_ns)
            yield from self._compute_errors(
                "measured", measured_positions, batch_times_s, ticks, ticks["latency_s"], context
            )
        if name in rows and self._truth_topics and all(topic in context for topic in self._truth_topics):
            delay_s = self._true_delay_s
            tool_truth, tissue_truth = (context[topic] for topic in self._truth_topics)
            true_positions = markers.compute_true_positions(ticks, tool_truth, tissue_truth, delay_s, self._start_ns)
            batch_times_s = markers.compute_actuation_times_s(rows[name], delay_s, self._start_ns)
            yield from self._compute_errors("true", true_positions, batch_times_s, ticks, delay_s, context)

    def _select_compensating(self, ticks: Records) -> np.ndarray:
        """Recordings of version 0.1.0 lack the `compensating` field, so their `follow` requests are used instead."""
        if "compensating" in (ticks.dtype.names or ()):
            return ticks["compensating"] > 0
        return self._is_compensating.sample_values(ticks["time_s"])

    def _update_engagements(self, ticks: Records) -> None:
        engaged_ns = ticks["guide"]["engaged_ns"]
        for start_ns in np.unique(engaged_ns[engaged_ns > 0]).tolist():
            engagement = self._engagements.setdefault(start_ns, _Engagement((start_ns - self._start_ns) * 1e-9))
            last_tick = ticks[np.flatnonzero(engaged_ns == start_ns)[-1]]
            engagement.end_s = float(last_tick["time_s"])
            engagement.operator_m = last_tick["operator_m"].copy()

    def _mark_abandonments(self, ticks: Records, is_in_batch: np.ndarray) -> None:
        """Find where the arm's loop ended following by itself: on a powered tick without a stop, goal or setpoint."""
        is_engaged = ticks["guide"]["engaged_ns"] > 0
        has_ended = np.r_[False, is_engaged[:-1] & ~is_engaged[1:]] & (ticks["powered"] > 0) & (ticks["events"] == 0)
        has_ended[1:] &= np.diff(ticks["time_s"]) < MAX_GAP_S
        self._source.mark_condition(self._config, "abandoned", ticks["time_s"][has_ended & is_in_batch])
        self._failures_s = sorted({*self._failures_s, *ticks["time_s"][has_ended].tolist()})

    def _compute_control_signals(self, time_s: Array, is_compensating: np.ndarray, context: Rows) -> Iterator[Signal]:
        """Split each tick between the predictor and holding, in proportion to the forecast weight, `predictor_say`."""
        levels = self.compute_levels(time_s, context)
        self._source.mark_levels(self._config, time_s, levels)
        self._source.mark_condition(self._config, "compensating", time_s[is_compensating])
        self._source.mark_condition(self._config, "not_compensating", time_s[~is_compensating])
        weights = np.zeros(len(time_s))
        if (frames := context.get("servo")) is not None:
            weights = sample_latest(frames["time_s"], frames["predictor_say"], time_s, np.inf) * is_compensating
        predictors = self._predictors.sample_values(time_s)
        for predictor in np.unique(predictors).tolist():
            yield Signal(f"control.{predictor}", time_s, weights * (predictors == predictor), levels, is_plotted=False)
        yield Signal("control.hold", time_s, (1 - weights) * is_compensating, levels, is_plotted=False)
        yield Signal("control.operator", time_s, 1.0 - is_compensating, levels, is_plotted=False)

    def compute_levels(self, time_s: Array, context: Rows) -> np.ndarray:
        levels = np.full(len(time_s), ScoringLevel.MOTION)
        if self._tracks and (tissue := context.get(self._tracks.robot_name)) is not None:
            is_on_path = self._tracks.select_scored_ticks(tissue)
            levels[sample_latest(tissue["time_s"], is_on_path, time_s) > 0] = ScoringLevel.PATH
        return levels

    def _compute_errors(
        self,
        kind: str,
        positions: MarkerPositions,
        batch_times_s: Array,
        ticks: Records,
        delay_s: Array | float,
        context: Rows,
    ) -> Iterator[Signal]:
        """Yield the errors at `batch_times_s`. The other rows of `positions` belong to the adjacent batches."""
        effect_s = markers.compute_actuation_times_s(ticks, delay_s, self._start_ns)
        batch_positions = positions[np.isin(positions.time_s, batch_times_s)]
        engaged_ns = ticks["guide"]["engaged_ns"].copy()
        earlier_ns = max(
            (key for key, candidate in self._engagements.items() if candidate.end_s < ticks["time_s"][0]), default=0
        )
        latest_ns = sample_latest(effect_s, np.maximum.accumulate(engaged_ns).clip(earlier_ns), batch_positions.time_s)
        # `operator_m` is cleared after the last tick of following; that step is not a motion of the tool.
        engaged_ns[:-1] *= np.diff(engaged_ns) == 0
        is_engaged = sample_latest(effect_s, engaged_ns, batch_positions.time_s) > 0
        levels = self.compute_levels(batch_positions.time_s, context)
        # A command that was sent in one trial and takes effect in the next counts in neither.
        trial_indices = np.searchsorted(self._trial_starts_s, batch_positions.time_s, "right")
        command_s = sample_latest(effect_s, ticks["time_s"], batch_positions.time_s)
        levels[np.searchsorted(self._trial_starts_s, command_s, "right") != trial_indices] = ScoringLevel.UNSCORED

        for start_ns in np.unique(latest_ns[latest_ns > 0]).tolist():
            engagement = self._engagements[start_ns]
            mask = is_engaged & (latest_ns == start_ns)
            if mask.any() and kind not in engagement.reference_positions:
                engagement.reference_positions[kind] = self._find_reference_positions(
                    positions, ticks, effect_s, start_ns, kind == "measured"
                )
            if kind not in engagement.reference_positions:
                continue
            tool_reference_m, tissue_reference_m = engagement.reference_positions[kind]
            offset_m = tool_reference_m - tissue_reference_m
            engaged_positions = batch_positions[mask]
            yield Signal(
                f"{kind}_mm",
                engaged_positions.time_s,
                _compute_error_mm(engaged_positions, offset_m),
                levels[mask],
            )
            if kind == "measured":
                distance_mm = 1e3 * engaged_positions.compute_distance_error_m(offset_m)
                yield Signal("distance_mm", engaged_positions.time_s, distance_mm, levels[mask])
            yield from _compute_motion(kind, engaged_positions, tool_reference_m, tissue_reference_m)
            if self._has_failed(engagement):
                is_same_trial = trial_indices == bisect.bisect_right(self._trial_starts_s, engagement.end_s)
                positions_after = batch_positions[~is_engaged & (latest_ns == start_ns) & is_same_trial]
                operator_m = (
                    interpolate_columns(effect_s, ticks["operator_m"], positions_after.time_s) - engagement.operator_m
                )
                positions_after = MarkerPositions(
                    positions_after.time_s, positions_after.tissue_m, positions_after.tool_m + operator_m
                )
                yield Signal(
                    f"after_failure.{kind}",
                    positions_after.time_s,
                    _compute_error_mm(positions_after, offset_m),
                )
                yield from _compute_motion(kind, positions_after, tool_reference_m, tissue_reference_m)

    def _has_failed(self, engagement: _Engagement) -> bool:
        index = bisect.bisect_left(self._failures_s, engagement.start_s)
        return index < len(self._failures_s) and self._failures_s[index] <= engagement.end_s + _EVENT_DELAY_S

    def _find_reference_positions(
        self, positions: MarkerPositions, ticks: Records, effect_s: Array, start_ns: int, is_noisy: bool
    ) -> tuple[Array, Array]:
        """Return the positions of the tool and the tissue at `start_ns`. Noise is averaged over the second before."""
        first_index = np.flatnonzero(ticks["guide"]["engaged_ns"] == start_ns)[0]
        start_s = self._source.convert_to_seconds(ticks["due_ns"])[first_index]
        positions_before = positions[(positions.time_s <= start_s) & (positions.time_s > start_s - REST_DURATION_S)]
        # If the file or the view of the tool began later, only changes in the error are known.
        if not len(positions_before.time_s):
            positions_after = positions[positions.time_s >= effect_s[first_index]]
            return positions_after.tool_m.mean(axis=0), positions_after.tissue_m.mean(axis=0)
        # The tool may have been moving, so what is averaged is its deviation from its setpoint.
        setpoint_m = interpolate_columns(effect_s, ticks["tool_marker"] - ticks["operator_m"], positions_before.time_s)
        tool_m = ticks["tool_marker"][first_index] + (positions_before.tool_m - setpoint_m).mean(axis=0)
        if is_noisy and np.linalg.norm(positions_before.tissue_m.std(axis=0)) < _MAX_REST_DEVIATION_M:
            return tool_m, positions_before.tissue_m.mean(axis=0)
        return tool_m, np.array([np.interp(start_s, positions.time_s, axis) for axis in positions.tissue_m.T])


def _compute_error_mm(positions: MarkerPositions, offset_m: Array) -> Array:
    return 1e3 * np.linalg.norm(positions.compute_error_m(offset_m), axis=1)


def _compute_motion(
    kind: str, positions: MarkerPositions, tool_reference_m: Array, tissue_reference_m: Array
) -> Iterator[Signal]:
    for name, motion_m in (
        ("tissue", positions.tissue_m - tissue_reference_m),
        ("tool", positions.tool_m - tool_reference_m),
    ):
        for axis, values_m in zip("xyz", motion_m.T, strict=True):
            yield Signal(f"{kind}_{name}.{axis}", positions.time_s, 1e3 * values_m)


def sample_latest(time_s: Array, values: np.ndarray, at_s: Array, max_age_s: float = MAX_GAP_S) -> np.ndarray:
    """Return the latest of `values` at each of `at_s`, or 0 where it is older than `max_age_s`."""
    indices = time_s.searchsorted(at_s, "right") - 1
    return np.where((indices >= 0) & (at_s - time_s[indices] < max_age_s), values[indices], 0)
