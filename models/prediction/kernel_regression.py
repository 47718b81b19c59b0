"""Online kernel regression from a window of recent positions to the displacements that follow it.

With K = L D Lᵀ the training samples' covariance and k their covariance with the current window, the forecast is
(L⁻¹k) · (D⁻¹L⁻¹y). D⁻¹L⁻¹k is the row appended to L when the window becomes a training sample, and the first n entries
of L⁻¹y depend only on the first n targets. One triangular solve per frame therefore yields the exact regression for
every lead without a refit, and the same pass over L removes the oldest sample.
"""

import math
from typing import NamedTuple

import numpy as np

from ..kernel import Array, kernel
from .frame import LAG_COUNT, Frame
from .sliding_factor import (
    TARGET_COUNT,
    SlidingFactor,
    allocate_factor,
    allocate_row,
    append_row,
    get_element_index,
    get_row_index,
    get_target_index,
    locate_column,
    solve_row,
)
from .training_samples import LEAD_COUNT, SLOT_COUNT

MAX_SAMPLE_COUNT = 800
"""The number of training samples stored. The cost per frame is quadratic in it."""

_NOISE_M = 5e-5  # typical camera noise: windows of this scale get a larger ridge
# A displacement this many times the window's scale is a motion onset, and would dominate the regression.
_OUTLIER_RATIO = 4.0
_INNOVATION_WINDOW = 100  # in training samples
_OFFSET_WEIGHT = 0.2  # of the offset from the mean position, which indicates the breathing phase
_SPEED_LAG_COUNT = 24  # a multiple of 3, since distances are summed three features at a time
_UNWEIGHTED_FRACTION = 0.1  # of a window's squared scale; the rest comes from the lag-weighted displacements


class KernelParameters(NamedTuple):
    """The hyperparameters of the covariance between two windows."""

    decay_steps: float
    """The lag at which a sample's weight falls to 1/e of the latest sample's."""
    length_scale: float
    """The kernel's length scale."""
    smoothness: float
    """From 0 for a Matérn 1/2 kernel to 1 for a Matérn 3/2."""
    linear_weight: float
    """Weight of an added linear kernel."""
    ridge: float
    log_scale_weight: float = 1.0
    """Weight of the logarithm of the window's scale in the distance."""
    speed_weight: float = 0.0
    """Weight of the speed at each lag, which marks a beat's phase whatever the direction of its motion."""
    max_innovation: float = 1.5
    """Huber's threshold, relative to the RMS innovation. It bounds the influence of an ectopic beat or a spike."""


class _FeatureRing(NamedTuple):
    """The training samples' features and the current window's. Sample n is in slot n % (capacity + 1)."""

    motion: np.ndarray
    """A row for each feature but the log scale."""
    squared_norms: np.ndarray
    log_scales: np.ndarray


class _PendingSamples(NamedTuple):
    """The samples that still lack a label, by their slot in `TrainingSamples`."""

    scales_m: Array
    predictions: Array
    """Each target's regression on the earlier samples that have a label for it."""
    innovation_variances: Array
    """By lead."""


class KernelRegressor:
    """Normalises each window by its own scale, so the motion's amplitude need not be known in advance."""

    def __init__(self, parameters: KernelParameters, capacity: int = MAX_SAMPLE_COUNT) -> None:
        lag_weights = np.exp(-np.arange(1, min(LAG_COUNT, round(4 * parameters.decay_steps))) / parameters.decay_steps)
        self._lag_weights = lag_weights / np.linalg.norm(lag_weights)
        speed_lags = np.arange(_SPEED_LAG_COUNT if parameters.speed_weight else 0)
        self._speed_weights = parameters.speed_weight * np.exp(-speed_lags / parameters.decay_steps)
        features = np.zeros((3 * len(lag_weights) + len(speed_lags) + 5, capacity + 1), np.float32)
        # Plain tuples, because numba's dispatcher takes several microseconds to find the type of a named one.
        self._state = (
            tuple(map(float, parameters)),
            tuple(allocate_factor(capacity)),
            (features[:-2], features[-2], features[-1]),
            (np.zeros(SLOT_COUNT), np.zeros((SLOT_COUNT, TARGET_COUNT)), np.ones(LEAD_COUNT)),
        )

    def compute_forecasts(self, frames: np.ndarray, expert_index: int) -> None:
        """Fill each `Frame`'s forecast `expert_index`, and learn from it. Other threads can run meanwhile."""
        _compute_forecasts(*self._state, self._lag_weights, self._speed_weights, frames, expert_index)


@kernel(nogil=True)
def _compute_forecasts(
    parameter_values: tuple[float, ...],
    factor_arrays: tuple[np.ndarray, ...],
    feature_arrays: tuple[np.ndarray, ...],
    pending_arrays: tuple[Array, ...],
    lag_weights: Array,
    speed_weights: Array,
    frames: np.ndarray,
    expert_index: int,
) -> None:
    parameters = KernelParameters(*parameter_values)
    factor = SlidingFactor(*factor_arrays)
    features = _FeatureRing(*feature_arrays)
    pending = _PendingSamples(*pending_arrays)
    capacity = len(features.log_scales) - 1
    feature = np.zeros(len(features.motion) + 1, np.float32)
    for frame_index in range(len(frames)):
        frame: Frame = frames[frame_index]
        end_index = frame["sample_count"]
        should_remove = frame["is_training_sample"] and end_index >= capacity
        first_index = max(0, end_index - capacity + should_remove)
        _add_targets(factor, pending, frame, parameters.max_innovation)
        scale_m = _compute_features(
            frame["whitened_m"], lag_weights, speed_weights, parameters.log_scale_weight, feature
        )
        row = allocate_row(end_index - first_index)
        variance = _compute_covariances(features, feature, first_index, end_index, parameters, row)
        solve_row(factor, first_index, end_index, should_remove, row)
        if should_remove:
            _clear_pending_targets(factor, pending, frame, first_index, row)
        for lead in range(LEAD_COUNT):
            for axis in range(3):
                frame["forecasts_m"][expert_index, lead, axis] = -scale_m * row[3 * lead + axis]
        if frame["is_training_sample"]:
            append_row(factor, first_index, end_index, row, variance, parameters.ridge + (_NOISE_M / scale_m) ** 2)
            pending.scales_m[end_index % SLOT_COUNT] = scale_m
            for target in range(TARGET_COUNT):
                pending.predictions[end_index % SLOT_COUNT, target] = -row[target]


@kernel
def _compute_features(
    window: Array, lag_weights: Array, speed_weights: Array, log_scale_weight: float, feature: np.ndarray
) -> float:
    """Fill `feature` with the lag-weighted displacements and speeds, the offset and the log scale. Return the scale."""
    scale_m2 = _NOISE_M**2
    for axis in range(3):
        latest_m = window[-1, axis]
        for lag in range(LAG_COUNT):
            scale_m2 += _UNWEIGHTED_FRACTION * (window[-1 - lag, axis] - latest_m) ** 2 / LAG_COUNT
        for lag in range(len(lag_weights)):
            feature[3 * lag + axis] = lag_weights[lag] * (window[-2 - lag, axis] - latest_m)
            scale_m2 += (1 - _UNWEIGHTED_FRACTION) * feature[3 * lag + axis] ** 2
        feature[-4 + axis] = _OFFSET_WEIGHT * latest_m
    for lag in range(len(speed_weights)):
        step_m2 = 0.0
        for axis in range(3):
            step_m2 += (window[-1 - lag, axis] - window[-2 - lag, axis]) ** 2
        feature[3 * len(lag_weights) + lag] = speed_weights[lag] * math.sqrt(step_m2)
    scale_m = math.sqrt(scale_m2)
    for i in range(len(feature) - 1):
        feature[i] /= scale_m
    feature[-1] = log_scale_weight * math.log(scale_m / _NOISE_M)
    return scale_m


@kernel(fastmath={"contract"})
def _compute_covariances(
    features: _FeatureRing,
    feature: np.ndarray,
    first_index: int,
    end_index: int,
    parameters: KernelParameters,
    row: np.ndarray,
) -> float:
    """Store `feature` as sample `end_index`, fill `row` with its covariances, and return its variance."""
    motion, squared_norms, log_scales = features
    current = np.uint64(end_index % len(log_scales))
    squared_norm = 0.0
    for i in range(len(feature) - 1):
        motion[i, current] = feature[i]
        squared_norm += feature[i] ** 2
    squared_norms[current] = squared_norm
    log_scales[current] = feature[-1]

    squared_distances = np.zeros(min(end_index + 1, len(log_scales)), np.float32)
    for i in range(0, len(motion), 3):
        xs, ys, zs = motion[i], motion[i + 1], motion[i + 2]
        x, y, z = xs[current], ys[current], zs[current]
        for index in range(np.uint64(len(squared_distances))):  # unsigned, so that the loop is vectorised
            dx, dy, dz = xs[index] - x, ys[index] - y, zs[index] - z
            squared_distances[index] = squared_distances[index] + dx * dx + dy * dy + dz * dz

    inverse_length_scale = np.float32(1 / parameters.length_scale)
    sample_slot = first_index % len(log_scales)
    for sample_index in range(first_index, end_index):
        slot = np.uint64(sample_slot)
        log_ratio = log_scales[slot] - log_scales[current]
        distance = np.sqrt(squared_distances[slot] + log_ratio * log_ratio) * inverse_length_scale
        distance = min(distance, np.float32(30.0))
        product = 0.5 * (squared_norm + squared_norms[slot] - squared_distances[slot])
        matern = (1.0 + parameters.smoothness * distance) * np.exp(-distance)
        row[np.uint64(get_row_index(first_index, sample_index))] = matern + parameters.linear_weight * product
        sample_slot = sample_slot + 1 if sample_slot + 1 < len(log_scales) else 0
    return 1.0 + parameters.linear_weight * squared_norm


@kernel
def _add_targets(factor: SlidingFactor, pending: _PendingSamples, frame: Frame, max_innovation: float) -> None:
    """Extend L⁻¹y with the new targets' innovations, clipped to `max_innovation` times their running RMS.

    A missing or outlying target gets an innovation of zero.
    """
    scales_m, predictions, innovation_variances = pending
    innovations = np.zeros(TARGET_COUNT)
    if frame["sample_count"] == 0:
        for lead in range(LEAD_COUNT):
            innovation_variances[lead] = 1.0
    for sample_index in range(frame["previous_label_counts"][-1], frame["label_counts"][0]):
        slot = sample_index % SLOT_COUNT
        panel, column = locate_column(factor, sample_index)
        variance = factor.diagonal[panel, column]
        for lead in range(LEAD_COUNT):
            x, y, z = (
                frame["labels_m"][slot, lead, 0],
                frame["labels_m"][slot, lead, 1],
                frame["labels_m"][slot, lead, 2],
            )
            is_new = frame["previous_label_counts"][lead] <= sample_index < frame["label_counts"][lead]
            if not (is_new and x * x + y * y + z * z < (_OUTLIER_RATIO * scales_m[slot]) ** 2):
                continue
            squared_innovation = 1e-12
            for target in range(3 * lead, 3 * lead + 3):
                innovations[target] = (x, y, z)[target - 3 * lead] / scales_m[slot] - predictions[slot, target]
                squared_innovation += innovations[target] ** 2 / variance
            clip_factor = min(1.0, max_innovation * math.sqrt(innovation_variances[lead] / squared_innovation))
            for target in range(3 * lead, 3 * lead + 3):
                innovations[target] *= clip_factor
                factor.panels[panel, get_target_index(target, column)] = innovations[target] / variance
            window_length = min(sample_index + 2, _INNOVATION_WINDOW)
            innovation_variances[lead] += (squared_innovation - innovation_variances[lead]) / window_length
        _propagate_innovations(factor, sample_index, frame["sample_count"], innovations, predictions)


@kernel
def _clear_pending_targets(
    factor: SlidingFactor, pending: _PendingSamples, frame: Frame, first_index: int, row: np.ndarray
) -> None:
    """Removing a sample also updates the targets that have no label. Undo their effect on `row` and on `pending`."""
    innovations = np.zeros(TARGET_COUNT)
    for sample_index in range(frame["label_counts"][-1], frame["sample_count"]):
        panel, column = locate_column(factor, sample_index)
        for target in range(3 * LEAD_COUNT):
            if sample_index >= frame["label_counts"][target // 3]:
                value = factor.panels[panel, get_target_index(target, column)]
                factor.panels[panel, get_target_index(target, column)] = 0.0
                row[target] += row[get_row_index(first_index, sample_index)] * value
                innovations[target] = -value * factor.diagonal[panel, column]
        _propagate_innovations(factor, sample_index, frame["sample_count"], innovations, pending.predictions)


@kernel(fastmath={"contract"})
def _propagate_innovations(
    factor: SlidingFactor, sample_index: int, end_index: int, innovations: Array, predictions: Array
) -> None:
    """Add `innovations` times the sample's column of L to `predictions`, and then zero `innovations`."""
    panel, column = locate_column(factor, sample_index)
    for offset in range(end_index - sample_index):
        weight = factor.panels[panel, get_element_index(offset, column)] if offset else 1.0
        slot = (sample_index + offset) % SLOT_COUNT
        for target in range(TARGET_COUNT):
            predictions[slot, target] += weight * innovations[target]
    for target in range(TARGET_COUNT):
        innovations[target] = 0.0
