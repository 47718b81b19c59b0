"""The positions of the tissue's marker and the tool's, from the records of a running lab or of a recording."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...configs.arms import ArmConfig, TissueConfig
from ...configs.camera import Camera
from ...configs.rig import Rig
from ...models.kernel import Array
from ...models.tracks.track import TRAINING_SAMPLE_COUNT
from .signals import interpolate_columns

ColumnSource = Any
"""Returns a column when indexed by a field name, as a structured array or a `RecordCollector` does."""

REST_DURATION_S = 1.0
"""The wait before following begins, so that the tissue is detected and the tool's offset from it is well defined."""


@dataclass(frozen=True)
class MarkerPositions:
    time_s: Array
    tissue_m: Array
    tool_m: Array
    """With the operator's offset subtracted."""

    def __getitem__(self, rows: np.ndarray) -> MarkerPositions:
        return MarkerPositions(self.time_s[rows], self.tissue_m[rows], self.tool_m[rows])

    def compute_error_m(self, offset_m: Array) -> Array:
        """`offset_m` is from the tissue's marker to the tool's, at rest."""
        return self.tool_m - self.tissue_m - offset_m

    def compute_distance_error_m(self, offset_m: Array) -> Array:
        """The paper's Eq 8, minus its value at rest. It is insensitive to error perpendicular to `offset_m`."""
        return np.linalg.norm(self.tool_m - self.tissue_m, axis=1) - np.linalg.norm(offset_m)


def find_tracked_tissue(rig: Rig) -> TissueConfig | None:
    """Return the tissue that `camera.tissue` names, or else the only one."""
    camera = rig.select_device(Camera)
    tissues = rig.find_devices(TissueConfig)
    if len(tissues) == 1:
        return next(iter(tissues.values()))
    return tissues.get(camera.tissue) if camera and camera.tissue else None


def get_true_delay_s(arm: ArmConfig) -> float:
    """Return the mean delay from a command to the plant's motion."""
    return arm.sim.mean_delay_s if arm.is_simulated else arm.latency_s


def compute_true_positions(
    ticks: ColumnSource, tool: ColumnSource, tissue: ColumnSource, delay_s: float, origin_ns: int
) -> MarkerPositions:
    """Return the plants' ground truth, interpolated at the actuation times of the arm's `ticks`."""
    time_s = compute_actuation_times_s(ticks, delay_s, origin_ns)
    tissue_m, tool_m = (
        interpolate_columns((truth["stamp_ns"] - origin_ns) * 1e-9, truth["marker_m"], time_s)
        for truth in (tissue, tool)
    )
    return _drop_nonfinite_rows(MarkerPositions(time_s, tissue_m, tool_m - ticks["operator_m"]))


def compute_measured_positions(ticks: ColumnSource, frames: np.ndarray, origin_ns: int) -> MarkerPositions:
    """Return the camera's measurements in each of `frames` (the servo loop's topic) that has both markers."""
    frames = frames[np.unique(frames["exposure_ns"], return_index=True)[1]]
    frames = frames[(frames["tissue_valid"] > 0) & (frames["tool_valid"] > 0)]
    time_s = (frames["exposure_ns"] - origin_ns) * 1e-9
    operator_offset_m = interpolate_columns(
        compute_actuation_times_s(ticks, ticks["latency_s"], origin_ns), ticks["operator_m"], time_s
    )
    return _drop_nonfinite_rows(MarkerPositions(time_s, frames["tissue_m"], frames["tool_m"] - operator_offset_m))


def compute_actuation_times_s(ticks: ColumnSource, delay_s: Array | float, origin_ns: int) -> Array:
    """Return when each of `ticks` takes effect. The times never decrease, even if the estimate `delay_s` does."""
    return np.maximum.accumulate((ticks["due_ns"] - origin_ns) * 1e-9 + delay_s)


def compute_scoring_start_s(time_s: Array) -> float:
    """Return the time of sample 601, as in the paper, or the midpoint of a track with too few samples."""
    return float(time_s[TRAINING_SAMPLE_COUNT] if len(time_s) > TRAINING_SAMPLE_COUNT + 1 else time_s[-1] / 2)


def _drop_nonfinite_rows(markers: MarkerPositions) -> MarkerPositions:
    return markers[np.isfinite(markers.tissue_m[:, 0] + markers.tool_m[:, 0])]
