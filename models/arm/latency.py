"""Batch estimation of the response from commanded to measured motion. `feedback.py` estimates it online."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from ...configs.errors import InputError
from ..kernel import Array
from .response import TAP_COUNT, compute_centred_prior_factor, get_tap_delay_s

LATENCY_RANGE_S = (-0.15, 0.5)
"""A camera that stamps its frames early can make it negative."""

_MIN_FRAME_COUNT = 60
_MIN_MOTION_M = 0.0005
_MAX_RESIDUAL_FRACTION = 0.25
_MAX_UNCERTAINTY_S = 0.001
_MAX_VARIATION_S = 0.004
_SEARCH_STEP_S = 0.01
_RESPONSE_SEARCH_RADIUS_S = 0.1  # about the pure delay's estimate
_MAX_RESIDUAL_RATIO = 0.8  # of the FIR response's to the pure delay's, for the former to be selected
_REWEIGHTING_COUNT = 4
_SCALE_PRECISION = 1 / 0.1**2
_MIN_NOISE_M = 5e-6
_OUTLIER_RATIO = 3.0  # to the median residual


@dataclass(frozen=True)
class LatencyFit:
    latency_s: float
    uncertainty_s: float
    """One standard error."""
    residual_m: float
    frames: int
    weights: Array | None
    """Those of `response.py`, or None if a pure delay explains the motion."""


def fit_latency(command_s: Array, commanded_m: Array, stamp_s: Array, measured_m: Array) -> LatencyFit:
    """The two sets of positions may be in different frames. Raises `InputError` if the uncertainty exceeds 1 ms."""
    if len(stamp_s) < _MIN_FRAME_COUNT:
        raise InputError(
            f"the tool's marker was detected in {len(stamp_s)} frames, and {_MIN_FRAME_COUNT} are needed. "
            "Keep it in view of both cameras, or measure for longer"
        )
    if (motion_m := _compute_rms(measured_m - measured_m.mean(axis=0))) < _MIN_MOTION_M:
        raise InputError(
            f"the marker moved only {motion_m * 1e3:.2f} mm RMS. Check that it is the tool's, or move further"
        )
    overall_fit = _fit_delay(command_s, commanded_m, stamp_s, measured_m)
    response_fit = _fit_response(command_s, commanded_m, stamp_s, measured_m, overall_fit.latency_s)
    if response_fit.residual_m < _MAX_RESIDUAL_RATIO * overall_fit.residual_m:
        overall_fit = response_fit
    if overall_fit.residual_m > _MAX_RESIDUAL_FRACTION * motion_m:
        raise InputError(
            f"no delay up to {LATENCY_RANGE_S[1]:g} s explains the marker's motion. Shorten the arm's look-ahead, "
            "and check that the marker is rigidly mounted and that nothing else moves"
        )
    segments = zip(np.array_split(stamp_s, 3), np.array_split(measured_m, 3), strict=True)
    segment_latencies_s = [
        _fit_delay(command_s, commanded_m, *segment, overall_fit.weights, overall_fit.latency_s).latency_s
        for segment in segments
    ]
    if np.ptp(segment_latencies_s) > max(_MAX_VARIATION_S, 6 * overall_fit.uncertainty_s):
        raise InputError(
            f"the latency is not steady: it varied from {min(segment_latencies_s) * 1e3:.0f} "
            f"to {max(segment_latencies_s) * 1e3:.0f} ms. "
            "Look for a queue that grows, or a camera that stamps frames on arrival"
        )
    if not overall_fit.uncertainty_s < _MAX_UNCERTAINTY_S:
        raise InputError(
            f"the latency's standard error is {overall_fit.uncertainty_s * 1e3:.1f} ms, and must be below "
            f"{_MAX_UNCERTAINTY_S * 1e3:g} ms. Move further, or add light"
        )
    return overall_fit


def _sample_commands(command_s: Array, commanded_m: Array, time_s: Array) -> Array:
    """Return the commands at `time_s`, minus their mean over its first axis. The last axis is x, y, z."""
    sampled_m = np.stack([np.interp(time_s, command_s, axis) for axis in commanded_m.T], axis=-1)
    return sampled_m - sampled_m.mean(axis=0)


def _sample_taps(command_s: Array, commanded_m: Array, stamp_s: Array, latency_s: float) -> Array:
    """Return the command that each tap multiplies, by frame, axis and tap."""
    delays_s = [latency_s + get_tap_delay_s(tap, latency_s) for tap in range(TAP_COUNT)]
    return _sample_commands(command_s, commanded_m, np.subtract.outer(stamp_s, delays_s)).transpose(0, 2, 1)


def _fit_response(
    command_s: Array, commanded_m: Array, stamp_s: Array, measured_m: Array, delay_s: float
) -> LatencyFit:
    """Return the most probable weights and latency, given the prior of `response.py`, near the pure delay `delay_s`."""
    centred_m = measured_m - measured_m.mean(axis=0)

    def solve_weights(latency_s: float) -> tuple[float, Array]:
        """Alternate between the camera's linear map and the weights. Return the negative log posterior too."""
        delayed_m = _sample_commands(command_s, commanded_m, stamp_s - latency_s)
        prior_factor = compute_centred_prior_factor(latency_s)
        basis_m = _sample_taps(command_s, commanded_m, stamp_s, latency_s) @ prior_factor
        coefficients = np.zeros(basis_m.shape[-1])
        frame_weights = np.ones((len(stamp_s), 1))
        for _ in range(_REWEIGHTING_COUNT):
            model_m = delayed_m + basis_m @ coefficients
            camera_map = np.linalg.lstsq(frame_weights * model_m, frame_weights * centred_m, rcond=1e-3)[0]
            errors_m = np.linalg.norm(centred_m - model_m @ camera_map, axis=1, keepdims=True)
            noise_m = max(float(np.median(errors_m)), _MIN_NOISE_M)
            frame_weights = 1 / np.maximum(noise_m, errors_m / _OUTLIER_RATIO)
            # The first unknown is a scale on the map, without which the alternation would converge slowly.
            mapped_m = camera_map.T @ np.concatenate([delayed_m[..., None], basis_m], axis=-1)
            design = (frame_weights[..., None] * mapped_m).reshape(centred_m.size, -1)
            prior = np.diag(np.r_[_SCALE_PRECISION, np.ones_like(coefficients)])
            targets = (frame_weights * (centred_m - delayed_m @ camera_map)).ravel()
            solution = np.linalg.solve(design.T @ design + prior, design.T @ targets)
            coefficients = solution[1:] / (1 + solution[0])
        errors_m = np.linalg.norm(centred_m - mapped_m[..., 0] - mapped_m @ solution, axis=1)
        cost = centred_m.size * np.log(errors_m.mean() + _MIN_NOISE_M) + coefficients @ coefficients / 2
        return float(cost), prior_factor @ coefficients

    latency_s = _search_latency(lambda latency_s: solve_weights(latency_s)[0], delay_s)
    return _fit_delay(command_s, commanded_m, stamp_s, measured_m, solve_weights(latency_s)[1], latency_s)


def _search_latency(compute_cost: Callable[[float], float], near_s: float | None) -> float:
    """Return the latency of minimum cost: in `LATENCY_RANGE_S`, and near `near_s` if that is given."""
    grid_s = np.arange(*LATENCY_RANGE_S, _SEARCH_STEP_S)
    coarse_s = min(
        grid_s if near_s is None else grid_s[abs(grid_s - near_s) < _RESPONSE_SEARCH_RADIUS_S], key=compute_cost
    )
    bounds = coarse_s - _SEARCH_STEP_S, coarse_s + _SEARCH_STEP_S
    return float(minimize_scalar(compute_cost, bounds=bounds, options={"xatol": 1e-6}).x)


def _fit_delay(
    command_s: Array,
    commanded_m: Array,
    stamp_s: Array,
    measured_m: Array,
    weights: Array | None = None,
    near_s: float | None = None,
) -> LatencyFit:
    """Fit the latency alone, of a pure delay or of the response `weights`."""
    measured_m = measured_m - measured_m.mean(axis=0)

    def compute_residuals_m(latency_s: float) -> Array:
        delayed_m = _sample_commands(command_s, commanded_m, stamp_s - latency_s)
        if weights is not None:
            delayed_m += _sample_taps(command_s, commanded_m, stamp_s, latency_s) @ weights
        return measured_m - delayed_m @ np.linalg.lstsq(delayed_m, measured_m, rcond=1e-3)[0]

    def compute_cost(latency_s: float) -> float:
        return float(
            np.linalg.norm(compute_residuals_m(latency_s), axis=1).mean()
        )  # not squared, for robustness to outliers

    latency_s = _search_latency(compute_cost, near_s)
    speed_m_s = _compute_rms(compute_residuals_m(latency_s + 0.001) - compute_residuals_m(latency_s)) / 0.001
    residual_m = _compute_rms(compute_residuals_m(latency_s))
    uncertainty_s = residual_m / max(speed_m_s, 1e-9) / np.sqrt(len(stamp_s))
    return LatencyFit(latency_s, uncertainty_s, residual_m, len(stamp_s), weights)


def _compute_rms(vectors: Array) -> float:
    return float(np.sqrt(np.mean(np.sum(vectors**2, axis=1))))
