"""One device's part of the page, from its kind's declaration: its card, pad and plots, and their data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...configs.device import DeviceConfig
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ...daemon.api.client import Watch
from ...daemon.kinds.display import DeviceDisplay, LivePlot, SignalPlot
from ...daemon.loop.timing import compute_lateness_us
from ...models.kernel import Array, Record

_BIN_NS = 20_000_000
_MIN_GAP_S = 0.3


class DeviceView:
    def __init__(self, rig: Rig, config: DeviceConfig, watch: Watch) -> None:
        kind = load_kind(config.kind)
        self._config = config
        self._watch = watch
        self.carrier_name: str | None = kind.get_carrier_name(config)
        self._display: DeviceDisplay = kind.make_display(rig, config)
        self._plots: list[SignalPlot] = list(kind.list_plots(rig, config))
        if kind.SPINS:
            self._plots.append(_build_timing_plot(config.rate_hz))
        self._max_gap_s = max(_MIN_GAP_S, 2.5 / config.rate_hz)
        """Data that is older than this is drawn as missing."""
        self._latest_record: Record | None = None

    def describe_parts(self) -> list[dict[str, Any]]:
        """Return what the page needs to build each of the device's parts. `series` is a key of `read_series`."""
        name = self._config.name
        display = self._display
        controls = display.build_controls()
        parts: list[dict[str, Any]] = []
        if self._config.is_robot:
            motions, *jog_rows = (
                [{"label": button.label, "tooltip": button.tooltip} for button in row]
                for row in (controls.motions, *controls.jog_rows)
            )
            title, subtitle = (display.title, "") if name == self._config.kind else (name, display.title.lower())
            card = {"title": title, "subtitle": subtitle, "motions": motions, "jog_rows": jog_rows}
            parts.append({"type": "card", "file_units": controls.file_units, **card})
        if self.carrier_name:
            parts.append({"type": "closeup", "carrier": self.carrier_name})
        if pad_title := display.pad_title:
            has_hand = controls.move_hand is not None
            pad = {"title": pad_title, "has_hand": has_hand, "carrier": self.carrier_name}
            parts.append({"type": "pad", "series": self._make_key(pad_title), **pad})
        plots: list[LivePlot | SignalPlot] = [*display.live_plots, *self._plots]
        for plot in plots:
            style = {key: value for key, value in plot._asdict().items() if key not in ("fields", "compute_values")}
            parts.append({"type": "plot", "series": self._make_key(plot.title), "max_gap_s": self._max_gap_s, **style})
        return [{"device": name, **part} for part in parts]

    def read_series(self) -> dict[str, Any]:
        """Return the rows since the last call. Each is a time in seconds and then its values."""
        if not len(records := self._watch.read()):
            return {}
        self._latest_record = records[-1]
        series = {plot.title: _downsample(records["due_ns"], plot.compute_values(records)) for plot in self._plots}
        return {
            self._make_key(title): rows
            for title, rows in {**series, **self._display.compute_live_rows(records)}.items()
        }

    def compute_outline(self, now_s: float) -> dict[str, Any] | None:
        record = self._latest_record
        if record is None or now_s - record["due_ns"] / 1e9 > self._max_gap_s:
            return None
        outline = self._display.compute_outline(record)
        if not (outline and np.isfinite(outline.points_m).all()):
            return None
        return outline._asdict() | {"is_carried": bool(self.carrier_name)}

    def _make_key(self, title: str) -> str:
        return f"{self._config.name}/{title}"


def _build_timing_plot(rate_hz: float) -> SignalPlot:
    def compute_timing_us(records: NDArray[Any]) -> Array:
        return np.column_stack([records["compute_ns"] / 1e3, compute_lateness_us(records, rate_hz)])

    fields = ("compute_ns", "now_ns", "due_ns", "missed")
    return SignalPlot("Loop timing", "µs, peaks", ("compute", "lateness"), fields, compute_timing_us, min_range=50)


def _downsample(due_ns: NDArray[np.int64], values: Array) -> Array:
    """Keep the value of greatest magnitude in each 20 ms bin, which preserves spikes and gaps."""
    bin_starts = np.flatnonzero(np.diff(due_ns // _BIN_NS, prepend=-1))
    maxima = np.maximum.reduceat(values, bin_starts, dtype=float)
    minima = np.minimum.reduceat(values, bin_starts, dtype=float)
    return np.column_stack([due_ns[bin_starts] / 1e9, np.where(maxima >= -minima, maxima, minima)])
