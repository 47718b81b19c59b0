"""Running a predictor over a whole track."""

from collections.abc import Callable

import numpy as np

from ..kernel import Array
from ..tracks.track import Track
from .adaptive import Adaptive
from .curve import HORIZON_S, sample_curve
from .predictor import Predictor

_TIME_TOLERANCE_S = 1e-6


class BatchedAdaptive:
    """`Adaptive` for one known track, which it forecasts in batches on several cores. The curves are identical."""

    def __init__(self, predictor: Adaptive, track: Track) -> None:
        self._predictor = predictor
        # The guard passes on only the first of the samples that share a stamp.
        self._stamps_ns, sample_indices = np.unique(_compute_stamps_ns(track), return_index=True)
        self._positions_m = track.position_m[sample_indices]
        self.reset()

    def reset(self) -> None:
        self._predictor.reset()
        self._curves = self._predictor.generate_curves(self._stamps_ns.tolist(), self._positions_m)

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        """The arguments must be the track's next sample."""
        return next(self._curves)


def forecast_track(
    predictor: Predictor, track: Track, horizon_s: float, report_progress: Callable[[float, str], None] | None = None
) -> Array:
    """Return each sample's forecast from the samples at least `horizon_s` older, or NaN where there is none."""
    time_s = track.time_s.tolist()
    target_indices = np.searchsorted(track.time_s, track.time_s + horizon_s - _TIME_TOLERANCE_S).tolist()
    forecast_m = np.full_like(track.position_m, np.nan)
    stamps_ns = _compute_stamps_ns(track)
    predictor.reset()
    for sample_index, (first_index, end_index) in enumerate(
        zip(target_indices, [*target_indices[1:], len(target_indices)], strict=True)
    ):
        if report_progress and sample_index % 1000 == 999:
            report_progress(sample_index / len(target_indices), "")
        curve = predictor.update(stamps_ns[sample_index], track.position_m[sample_index])
        for target_index in range(max(first_index, sample_index + 1), end_index):
            lead_s = time_s[target_index] - time_s[sample_index]
            if lead_s < horizon_s + max(HORIZON_S, 1.5 / track.rate_hz):  # no forecast across a long gap
                forecast_m[target_index] = sample_curve(curve, lead_s)
    return forecast_m


def compute_rms_error_m(track: Track, forecast_m: Array, first_index: int = 0) -> float:
    """Return the 3-D RMS error of the non-NaN forecasts from `first_index` on."""
    squares_m2 = ((forecast_m - track.position_m)[first_index:] ** 2).sum(axis=1)
    squares_m2 = squares_m2[~np.isnan(squares_m2)]
    return float(np.sqrt(squares_m2.mean())) if len(squares_m2) else np.nan


def _compute_stamps_ns(track: Track) -> list[int]:
    return [round(time_s * 1e9) for time_s in track.time_s.tolist()]
