"""The future of the setpoint, for a plug-in with `preview_count`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ....configs.continuum import Continuum
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.continuum.setpoint_filter import ContinuumMode, clamp_magnitude
from ....models.kernel import Array, Record, compile_entry_point, kernel
from ...loop.spec import LoopSpec
from ...loop.trajectory_preview import PREVIEW_FIELD, append_preview_field
from .guidance import _sample_target
from .state import ContinuumState


class Preview(NamedTuple):
    """The fifth argument of a plug-in's `feedback`. The arrays have a row for now, and one for each later call."""

    bend: Array
    rate: Array
    period_s: float
    """The time between rows, for which each moment is held."""
    delay_s: float
    """From the first row's time until the loop applies the moment."""

    @classmethod
    def allocate(cls, config: Continuum) -> Self | None:
        if not (config.plugin and config.plugin.preview_count):
            return None
        period_tick_count, delay_tick_count = config.count_plugin_ticks()
        bend, rate = np.zeros((2, config.plugin.preview_count + 1, config.joint_count))
        return cls(bend, rate, period_tick_count / config.rate_hz, delay_tick_count / config.rate_hz)

    def copy_arrays(self) -> Preview:
        return Preview(self.bend.copy(), self.rate.copy(), self.period_s, self.delay_s)


def add_path_preview(spec: LoopSpec, config: Continuum) -> LoopSpec:
    """Return `spec`, with the field `path_preview` if the rig's plug-in needs it."""
    if not (preview := Preview.allocate(config)):
        return spec
    record_dtype = append_preview_field(spec.record_dtype, *preview.bend.shape)
    return replace(spec, record_dtype=record_dtype, preview_interval_s=preview.period_s)


class PreviewSampler:
    def __init__(self, preview: Preview, state: ContinuumState) -> None:
        self._arguments = (state, preview.period_s, preview.bend, preview.rate)
        self._first_points = np.zeros((len(preview.bend), 2, preview.bend.shape[1]), np.float32)
        self._sample_setpoints = compile_entry_point(_sample_setpoints, self._first_points, *self._arguments)

    def update_preview(self, record: Record) -> None:
        """Call after the tick's setpoint has advanced."""
        path_preview = record[PREVIEW_FIELD]
        points = path_preview["points"]
        if record["busy"] and path_preview["due_ns"] != record["due_ns"]:  # only the path's first segment is loaded
            points = self._first_points
            points[:, 0] = record["segment"]["cubic"][3, : points.shape[2]]
        self._sample_setpoints(points, *self._arguments)


@kernel(_nrt=False)
def _sample_setpoints(
    path_points: NDArray[Any], state: ContinuumState, interval_s: float, bends: Array, rates: Array
) -> None:
    """Add the future change of a move's or a path's target to the setpoint. Any other setpoint keeps its rate."""
    inputs = state["inputs"]
    is_planned = state["mode"] in (ContinuumMode.MOVING.value, ContinuumMode.PLAYING.value)
    due_ns = state["due_ns"]
    first_target = state["work_bend"]
    for row in range(len(bends)):
        if is_planned:
            state["due_ns"] = due_ns + round(row * interval_s * 1e9)
            inputs["time_past_path_s"] = -1.0
            for link in range(state["link_count"]):
                inputs["path_bend"][link] = _get_link(path_points[row, 0], link)
                inputs["path_rate"][link] = _get_link(path_points[row, 1], link)
            _sample_target(state)
        for link in range(state["link_count"]):
            setpoint = state["setpoints"][link]
            bend = setpoint["bend"] + row * interval_s * setpoint["rate"]
            rate = setpoint["rate"]
            if row == 0:
                first_target[link] = state["target"][link]
            else:
                if is_planned:
                    bend = setpoint["bend"] + state["target"][link] - first_target[link]
                    rate = state["target_rate"][link]
                bend = clamp_magnitude(bend, max(setpoint["max_bend_rad"], abs(setpoint["bend"])))
            if link < state["segment_count"]:
                bends[row, 2 * link] = bend.real
                bends[row, 2 * link + 1] = bend.imag
                rates[row, 2 * link] = rate.real
                rates[row, 2 * link + 1] = rate.imag
            else:
                bends[row, 2 * link] = STAGE_M_PER_RAD * bend.real + state["controller"]["routing"]["stage_centre_m"]
                rates[row, 2 * link] = STAGE_M_PER_RAD * rate.real
    state["due_ns"] = due_ns


@kernel(_nrt=False)
def _get_link(components: NDArray[Any], link: int) -> complex:
    y = np.float64(components[2 * link + 1]) if 2 * link + 1 < len(components) else 0.0
    return complex(np.float64(components[2 * link]), y)
