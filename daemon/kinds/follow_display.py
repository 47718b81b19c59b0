"""The live plots, pad and controls of a robot that can follow the tissue or a stylus."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...configs.device import DeviceConfig
from ...configs.markers import find_markers, is_marker_carrier
from ...configs.mounting import find_stylus
from ...configs.rig import Rig
from ...hal.stylus import GRIP_BUTTON
from ...models.kernel import Array
from ...models.prediction.curve import sample_curve
from ..api.client import Client
from ..api.robots import Goal
from .display import DeviceDisplay, LivePlot, MotionButton, MotionControls

_MEAN_WINDOW_FRAMES = 75
_SAMPLE_RATE_HZ = 125
_FORECAST_PLOT = LivePlot("Tissue", "mm, widest axis", ("measured", "forecast"), has_vectors=True)
_LATENCY_PLOT = LivePlot("Latency", "ms", ("exposure to motion", "command to motion"), min_range=250)
_STYLUS_PAD_TITLE = "Stylus offset"

MarkerLocator = Callable[[Any], tuple[Array | None, Array | float]]
"""From a record to the marker in its latest frame, if detected, and the present vector from the tool to the marker."""


class FollowerDisplay(DeviceDisplay):
    """Adds to the controls of the next base class. A subclass calls `_add_live_plots` to have those too."""

    TOOL_NOUN: ClassVar[str] = "Tool"

    def __init__(self, rig: Rig, config: DeviceConfig) -> None:
        super().__init__(rig, config)
        self._follower = config
        self._stylus = find_stylus(rig, config)
        self._has_tissue = "tissue" in find_markers(rig)
        self._follow_label = "Follow tissue"
        self._follow_tooltip = ""
        self._frame_series: _FrameSeries | None = None

    def _add_live_plots(self, rig: Rig) -> None:
        self.pad_title = _STYLUS_PAD_TITLE if self._stylus else None
        if not self._has_tissue:
            return
        locate_marker = self._locate_marker if is_marker_carrier(rig, self._follower) else None
        self._frame_series = series = _FrameSeries(self.TOOL_NOUN, locate_marker)
        self.live_plots = (_FORECAST_PLOT, _LATENCY_PLOT)
        if locate_marker:
            self.live_plots = (series.error_plot, *self.live_plots)
            self.pad_title = series.pad_title

    def _locate_marker(self, record: Any) -> tuple[Array | None, Array | float]:
        servo = record["servo"]
        return servo["tool_m"] if servo["tool_valid"] else None, 0.0

    def compute_live_rows(self, records: NDArray[Any]) -> Mapping[str, list[list[float]]]:
        stride = max(1, int(self._follower.rate_hz // _SAMPLE_RATE_HZ))
        rows = self._frame_series.add_records(records[::stride]) if self._frame_series else {}
        if self.pad_title == _STYLUS_PAD_TITLE:
            rows[_STYLUS_PAD_TITLE] = [[records[-1]["due_ns"] / 1e9, *(1e3 * records[-1]["operator_m"])]]
        return rows

    def build_controls(self) -> MotionControls:
        motions = [
            MotionButton(label, functools.partial(self._start_following, compensate=compensate), self._follow_tooltip)
            for label, compensate, is_offered in (
                (self._follow_label, True, self._has_tissue),
                ("Stylus only", False, self._stylus),
            )
            if is_offered
        ]
        move_hand = self._move_hand if self._stylus and self._stylus.is_simulated else None
        controls = super().build_controls()
        if controls.motions and motions:  # one row is too narrow for both
            return controls._replace(jog_rows=[motions, *controls.jog_rows], move_hand=move_hand)
        return controls._replace(motions=[*motions, *controls.motions], move_hand=move_hand)

    def _start_following(self, client: Client, compensate: bool) -> Goal:
        self._release_simulated_stylus(client)
        return client[self._follower.name].follow(compensate=compensate)

    def _release_simulated_stylus(self, client: Client) -> None:
        if self._stylus and self._stylus.is_simulated:
            self._move_hand(client, (0, 0, 0), False)  # replaces the scripted operator, so that only this user steers

    def _move_hand(self, client: Client, position_m: Sequence[float], is_gripped: bool) -> None:
        assert self._stylus
        client[self._stylus.name].hand(position_m, buttons=GRIP_BUTTON * is_gripped)


class _FrameSeries:
    """A row for each frame, as the robot's loop received it."""

    def __init__(self, tool_noun: str, locate_marker: MarkerLocator | None) -> None:
        self.error_plot = LivePlot(f"{tool_noun} against tissue", "mm", ("distance from the mean of 3 s",))
        self.pad_title = f"{tool_noun}, seen from the tissue"
        self._locate_marker = locate_marker
        self._exposure_ns = 0
        # Each entry is the activation time, the first knot's time and the knots.
        self._curves: deque[tuple[float, float, Array]] = deque(maxlen=128)
        self._operator_offsets: deque[tuple[float, Array]] = deque(maxlen=256)
        self._separations_m: deque[Array] = deque(maxlen=_MEAN_WINDOW_FRAMES)

    def add_records(self, records: NDArray[Any]) -> dict[str, list[list[float]]]:
        rows: dict[str, list[list[float]]] = defaultdict(list)
        for record in records:
            servo = record["servo"]
            actuation_s = record["due_ns"] / 1e9 + record["latency_s"]
            marker_m, marker_offset_m = self._locate_marker(record) if self._locate_marker else (None, 0.0)
            self._operator_offsets.append((actuation_s, record["operator_m"] + marker_offset_m))
            if servo["exposure_ns"] <= self._exposure_ns:
                continue
            self._exposure_ns = servo["exposure_ns"]
            exposure_s = self._exposure_ns / 1e9
            tissue_m = servo["tissue_m"]
            if record["powered"]:
                rows[_LATENCY_PLOT.title].append(
                    [exposure_s, 1e3 * (actuation_s - exposure_s), 1e3 * record["latency_s"]]
                )
            if not servo["tissue_valid"]:
                continue
            if active_curve := next((curve for curve in reversed(self._curves) if curve[0] <= exposure_s), None):
                forecast_m = sample_curve(active_curve[2], exposure_s - active_curve[1])
                rows[_FORECAST_PLOT.title].append([exposure_s, *(1e3 * tissue_m), *(1e3 * np.array(forecast_m))])
            self._curves.append((actuation_s, exposure_s, servo["curve_m"].copy()))
            if marker_m is not None:
                separation_m = marker_m - tissue_m
                rows[self.pad_title].append([exposure_s, *(1e3 * separation_m)])
                operator_offset_m = next(
                    (
                        offset_m
                        for offset_time_s, offset_m in reversed(self._operator_offsets)
                        if offset_time_s <= exposure_s
                    ),
                    self._operator_offsets[0][1],
                )
                self._separations_m.append(separation_m - operator_offset_m)
                error_m = self._separations_m[-1] - np.mean(self._separations_m, axis=0)
                rows[self.error_plot.title].append([exposure_s, 1e3 * float(np.linalg.norm(error_m))])
        return rows
