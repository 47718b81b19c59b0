"""A predictor in an ONNX file: one from `train predictor`, or a user's graph. docs/prediction.md has the contract."""

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array, kernel
from ..network.model_file import ModelFile
from .curve import HORIZON_S, KNOT_COUNT, KNOT_INTERVAL_S
from .graph import PredictorGraph
from .history import PositionHistory, interpolate_samples

KIND = "predictor"

_MEAN_WINDOW_STEPS = 600
_EXTRAPOLATION_STEPS = np.array([0.7, 1.1, 1.2, 1.2, 1.2])  # past the last forecast, in units of its final step


class OnnxPredictor:
    """Resamples the input to the graph's training rate, whatever the frame rate."""

    def __init__(self, model: ModelFile, rate_hz: float) -> None:
        self._is_centred = "mean_m" in model.metadata
        try:
            self._step_s = 1 / float(model.metadata.get("rate_hz", rate_hz))
            self._trained_mean_m = np.array(model.metadata.get("mean_m", [0, 0, 0]), float).reshape(3)
        except TypeError, ValueError, ZeroDivisionError:
            self._step_s = np.nan
        if not 1e-3 <= self._step_s <= 1:
            raise InputError(f"{model.source}: in its metadata, rate_hz must be 1 to 1000, and mean_m three numbers")
        self._graph = PredictorGraph(model, self._trained_mean_m)
        self._window = np.zeros((len(self._graph.positions_m), 3))
        self._history = PositionHistory(rate_hz, len(self._window) * self._step_s + HORIZON_S)
        self._rate_hz = rate_hz
        self._trajectory = np.zeros((2 + len(self._graph.forecast_m) + len(_EXTRAPOLATION_STEPS), 4))
        self._curve = np.zeros((KNOT_COUNT, 3))
        self.reset()

    def reset(self) -> None:
        self._history.reset()
        self._graph.reset()
        self._last_input_s = -np.inf
        self._mean_m = np.zeros(3)
        self._mean_sample_count = 0.0

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        history = self._history
        step_s = self._step_s
        history.add_sample(stamp_ns, position_m, self._curve)
        if self._is_centred:
            # The training track's origin differs from the camera's, so shift the input to the training data's mean.
            self._mean_sample_count = min(self._mean_sample_count + 1, _MEAN_WINDOW_STEPS * step_s * self._rate_hz)
            self._mean_m += (position_m - self._mean_m) / self._mean_sample_count
        if not self._graph.is_recurrent or self._last_input_s < history.samples[0, 0] - step_s:
            self._run_graph(history.now_s)
        # A recurrent state must advance by whole steps. A step within 0.15 * step_s of this frame is snapped to it.
        while (time_to_step_s := self._last_input_s + step_s - history.now_s) < 0.15 * step_s:
            self._run_graph(history.now_s if time_to_step_s > -0.15 * step_s else self._last_input_s + step_s)
        _sample_knots(self._trajectory, history.now_s, self._curve)
        return self._curve

    def _run_graph(self, time_s: float) -> None:
        offset_m = self._trained_mean_m - self._mean_m
        self._history.fill_window(self._window, self._step_s, time_s)
        self._graph.positions_m[:] = self._window + offset_m
        self._graph.run()
        _build_trajectory(
            self._history.samples, time_s, self._step_s, self._graph.forecast_m - offset_m, self._trajectory
        )
        self._last_input_s = time_s


@kernel
def _build_trajectory(samples: Array, time_s: float, step_s: float, forecast_m: Array, trajectory: Array) -> None:
    """Fill `trajectory` with rows of time and position: two of history, `forecast_m`, then a deceleration to rest."""
    last_forecast_row = 1 + len(forecast_m)
    for row in range(len(trajectory)):
        trajectory[row, 0] = time_s + (row - 1) * step_s
        for axis in range(1, 4):
            if row < 2:
                trajectory[row, axis] = interpolate_samples(samples, trajectory[row, 0])[axis - 1]
            elif row <= last_forecast_row:
                trajectory[row, axis] = forecast_m[row - 2, axis - 1]
            else:
                trajectory[row, axis] = trajectory[last_forecast_row, axis] + _EXTRAPOLATION_STEPS[
                    row - last_forecast_row - 1
                ] * (trajectory[last_forecast_row, axis] - trajectory[last_forecast_row - 1, axis])


@kernel
def _sample_knots(trajectory: Array, now_s: float, curve: Array) -> None:
    for knot in range(KNOT_COUNT):
        curve[knot, 0], curve[knot, 1], curve[knot, 2] = interpolate_samples(
            trajectory, min(now_s + knot * KNOT_INTERVAL_S, trajectory[-1, 0])
        )
