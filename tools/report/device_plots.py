"""The signals that a kind declares with `Kind.list_plots`, for a device that no other figure shows."""

from collections.abc import Iterator

from ...configs.device import DeviceConfig
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ...daemon.kinds.display import SignalPlot
from ...daemon.scoring.plots import FigureSpec, Line, Panel
from ...daemon.scoring.signals import Records, Signal

_MIN_RANGE_FRACTION = 0.01  # of a live plot's, which hides noise that a report should show


class DevicePlots:
    def __init__(self, rig: Rig, config: DeviceConfig) -> None:
        self._plots: list[SignalPlot] = list(load_kind(config.kind).list_plots(rig, config))

    def list_fields(self) -> list[str]:
        return [field for plot in self._plots for field in plot.fields]

    def compute_signals(self, ticks: Records) -> Iterator[Signal]:
        for plot in self._plots:
            if set(plot.fields) <= set(ticks.dtype.names or ()):  # an older recording may lack a field
                for label, values in zip(plot.labels, plot.compute_values(ticks).T, strict=True):
                    yield Signal(_name_signal(plot, label), ticks["time_s"], values.astype(float))

    def make_figure(self, title: str) -> FigureSpec:
        """Signals with an offset have a panel each, since a shared axis would flatten them."""
        panels = []
        for plot in self._plots:
            lines = [Line(_name_signal(plot, label), label) for label in plot.labels]
            min_range = _MIN_RANGE_FRACTION * plot.min_range
            if plot.has_offset:
                panels += [
                    Panel(f"{plot.title}\n{line.label} ({plot.unit})", [line], min_range=min_range) for line in lines
                ]
            else:
                panels.append(Panel(f"{plot.title}\n({plot.unit})", lines, min_range=min_range))
        caption = f"{title}: {', '.join(plot.title.lower() for plot in self._plots)}"
        return FigureSpec("signals", title, caption, panels, has_panel_legends=True)


def _name_signal(plot: SignalPlot, label: str) -> str:
    return f"plot.{plot.title}.{label}"
