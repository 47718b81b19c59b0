"""The default predictor: an ensemble of four online regressors, weighted by their recent errors."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, repeat, zip_longest

import numpy as np
from scipy.linalg.lapack import dsyev

from ..kernel import Array, kernel
from .autoregression import Autoregression
from .curve import KNOT_COUNT
from .ensemble import ForecastEnsemble
from .frame import EXPERT_COUNT, FRAME_DTYPE, LAG_COUNT, Frame
from .history import PositionHistory, compute_resampling_step_s
from .kernel_regression import MAX_SAMPLE_COUNT, KernelParameters, KernelRegressor
from .training_samples import MIN_SPACING_S, TrainingSamples

KERNEL_PARAMETERS = (
    # For noisy motion, and breathing.
    KernelParameters(decay_steps=5, length_scale=0.8, smoothness=1.0, linear_weight=0.05, ridge=0.01),
    # For irregular beats.
    KernelParameters(
        decay_steps=8,
        length_scale=1.25,
        smoothness=0.0,
        linear_weight=0.05,
        ridge=0.003,
        log_scale_weight=1.8,
        speed_weight=1.0,
    ),
    # For regular beats.
    KernelParameters(decay_steps=28, length_scale=0.5, smoothness=1.0, linear_weight=0.3, ridge=0.003),
)
_MEAN_WINDOW_STEPS = 150
_BATCH_FRAME_COUNT = 128


class Adaptive:
    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        # Every frame gets a forecast, but training samples are about `KNOT_INTERVAL_S` apart at any frame rate.
        self._step_s = compute_resampling_step_s(rate_hz)
        self._spacing_s = max(self._step_s - 0.5 / rate_hz, MIN_SPACING_S)
        self._history = PositionHistory(rate_hz, LAG_COUNT * self._step_s)
        self._kernel_regressors = [KernelRegressor(parameters) for parameters in KERNEL_PARAMETERS]
        self._window = np.zeros((LAG_COUNT, 3))
        self._frames = np.zeros(1, FRAME_DTYPE)
        self._curve = np.zeros((KNOT_COUNT, 3))
        self.reset()

    def reset(self) -> None:
        self._history.reset()
        # This also resets the kernel regressors, which index by its `count`.
        self._training_samples = TrainingSamples(self._rate_hz)
        self._autoregression = Autoregression()
        self._ensemble = ForecastEnsemble()
        self._mean_m = np.zeros(3)
        self._step_covariance_m2 = np.zeros((3, 3))
        self._principal_axes: tuple[Array, Array] = np.ones(3), np.eye(3, order="F")

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        self._prepare_frame(stamp_ns, position_m, self._frames, 0)
        self._finish_forecasts(self._frames, self._start_forecasts(self._frames, map))
        return self._curve

    def generate_curves(self, stamps_ns: Sequence[int], positions_m: Array) -> Iterator[Array]:
        """Yield exactly what `update` would return for each sample, using a thread for each kernel regressor.

        While they work on one batch of frames, the caller consumes the previous batch and the next is prepared.
        """
        running_batch = None
        with ThreadPoolExecutor(len(self._kernel_regressors)) as executor:
            for frames, is_before_gap in self._prepare_batches(stamps_ns, positions_m):
                curves = self._finish_forecasts(*running_batch) if running_batch else ()
                running_batch = frames, self._start_forecasts(frames, executor.map)
                yield from curves
                if is_before_gap:  # the gap is filled from this batch's last curve
                    yield from self._finish_forecasts(*running_batch)
                    running_batch = None

    def _prepare_batches(self, stamps_ns: Sequence[int], positions_m: Array) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield each batch of frames, and whether a gap or the end of the samples follows it."""
        frame_count = 0
        for stamp_ns, position_m, next_ns in zip_longest(stamps_ns, positions_m, stamps_ns[1:]):
            if not frame_count:
                frames = np.zeros(_BATCH_FRAME_COUNT, FRAME_DTYPE)
            self._prepare_frame(stamp_ns, position_m, frames, frame_count)
            frame_count += 1
            is_before_gap = next_ns is None or self._history.is_after_gap(next_ns)
            if is_before_gap or frame_count == len(frames):
                yield frames[:frame_count], is_before_gap
                frame_count = 0

    def _prepare_frame(self, stamp_ns: int, position_m: Array, frames: np.ndarray, frame_index: int) -> None:
        history = self._history
        training_samples = self._training_samples
        history.add_sample(stamp_ns, position_m, self._curve)
        samples = history.samples
        history.fill_window(self._window, self._step_s, history.now_s)
        training_samples.update_labels(samples)
        frame: Frame = frames[frame_index]
        frame["sample_count"] = training_samples.count
        frame["is_training_sample"] = is_training_sample = history.now_s - training_samples.latest_s >= self._spacing_s
        if is_training_sample:
            training_samples.add_sample(samples, history.now_s)
            _update_statistics(position_m, self._window, training_samples.count, self._mean_m, self._step_covariance_m2)
            self._principal_axes = dsyev(self._step_covariance_m2)[:2]
        _whiten_window(self._window, self._mean_m, *self._principal_axes, frames["whitened_m"][frame_index])
        frame["window_m"] = self._window
        frame["previous_label_counts"] = training_samples.previous_label_counts
        frame["label_counts"] = training_samples.label_counts
        frame["labels_m"] = training_samples.displacements_m
        frame["curve_m"] = position_m

    def _start_forecasts(self, frames: np.ndarray, map_function: Callable[..., Iterator[None]]) -> Iterator[None]:
        """Run the autoregression, and return an iterator whose exhaustion completes the kernel regressions."""
        regressions = map_function(KernelRegressor.compute_forecasts, self._kernel_regressors, repeat(frames), count())
        self._autoregression.compute_forecasts(frames, EXPERT_COUNT - 1)
        return regressions

    def _finish_forecasts(self, frames: np.ndarray, regressions: Iterator[None]) -> Array:
        """Complete `regressions`, and return the frames' curves."""
        list(regressions)
        self._ensemble.blend_forecasts(frames)
        curves = frames["curve_m"]
        self._curve[:] = curves[-1]
        return curves


@kernel
def _update_statistics(
    position_m: Array, window: Array, sample_count: int, mean_m: Array, step_covariance_m2: Array
) -> None:
    for a in range(3):
        mean_m[a] += (position_m[a] - mean_m[a]) / min(sample_count, _MEAN_WINDOW_STEPS)
        for b in range(3):
            step_covariance_m2[a, b] *= 1 - 1 / MAX_SAMPLE_COUNT
            step_covariance_m2[a, b] += (window[-1, a] - window[-2, a]) * (window[-1, b] - window[-2, b])


@kernel
def _whiten_window(window: Array, mean_m: Array, variances_m2: Array, eigenvectors: Array, whitened_m: Array) -> None:
    """Equalise the directions' speeds in the kernel's distance, so that a minor axis also helps to find the phase.

    The whitening is bounded, because a direction with no motion holds only noise.
    """
    for lag in range(LAG_COUNT):
        for axis in range(3):
            whitened_m[lag, axis] = 0.0
    for direction in range(3):
        gain = (0.1 + 0.9 * (variances_m2[direction] + 1e-12) / (variances_m2[-1] + 1e-12)) ** -0.45
        for lag in range(LAG_COUNT):
            component_m = 0.0
            for axis in range(3):
                component_m += (window[lag, axis] - mean_m[axis]) * eigenvectors[axis, direction]
            for axis in range(3):
                whitened_m[lag, axis] += gain * component_m * eigenvectors[axis, direction]
