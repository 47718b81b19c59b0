import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from steadyhand.models.prediction import ensemble, kernel_regression, sliding_factor
from steadyhand.models.prediction.adaptive import KERNEL_PARAMETERS
from steadyhand.models.prediction.curve import HORIZON_S, KNOT_COUNT, LEADS_S, sample_curve
from steadyhand.models.prediction.frame import FRAME_DTYPE
from steadyhand.models.prediction.history import PositionHistory
from steadyhand.models.prediction.training_samples import LEAD_COUNT, TrainingSamples
from steadyhand.models.tracks.generator import generate_track

CURVE = np.random.default_rng(0).normal(size=(KNOT_COUNT, 3))


@given(st.floats(0, HORIZON_S))
def test_sample_curve_matches_scipy_spline(lead_s):
    spline = CubicSpline(LEADS_S, CURVE)
    np.testing.assert_allclose(sample_curve(CURVE, lead_s), spline(lead_s), atol=1e-9)


def test_sample_curve_clamps_out_of_range_lead():
    for lead_s, knot in ((-1.0, 0), (np.nan, 0), (0.61, -1), (np.inf, -1)):
        np.testing.assert_allclose(sample_curve(CURVE, lead_s), CURVE[knot], atol=1e-12)


def test_history_recovers_cubic_from_jittered_samples():
    def evaluate_cubic(time_s):
        return np.stack([time_s, time_s**2, time_s**3], axis=-1)

    history = PositionHistory(25, 1.0)
    window = np.zeros((20, 3))
    for stamp_ns in [0, *(np.arange(1, 300) * 40_000_000 + np.random.default_rng(0).integers(-8e6, 8e6, 299))]:
        history.add_sample(stamp_ns, evaluate_cubic(np.array(stamp_ns / 1e9)), CURVE)
    history.fill_window(window, 0.033, history.now_s)
    np.testing.assert_allclose(window, evaluate_cubic(history.now_s - 0.033 * np.arange(20)[::-1]), rtol=1e-9)


def generate_frames(position_m):
    """Yield an array of one frame for each position, at 25 Hz. Each is a training sample, and none is whitened."""
    training_samples = TrainingSamples(25)
    history = PositionHistory(25, 3.0)
    for frame_index, sample_m in enumerate(position_m):
        history.add_sample(frame_index * 40_000_000, sample_m, CURVE)
        training_samples.update_labels(history.samples)
        training_samples.add_sample(history.samples, history.now_s)
        frames = np.zeros(1, FRAME_DTYPE)
        history.fill_window(frames["whitened_m"][0], 0.04, history.now_s)
        frames["sample_count"] = frame_index
        frames["is_training_sample"] = True
        frames["previous_label_counts"] = training_samples.previous_label_counts
        frames["label_counts"] = training_samples.label_counts
        frames["labels_m"] = training_samples.displacements_m
        yield frames


@pytest.mark.parametrize(("capacity", "duration_s"), [(80, 16), (37, 16), (43, 120)])
def test_incremental_regression_matches_batch_solution_after_eviction(capacity, duration_s):
    """The track is many times the capacity. The reference solves each lead's regression in double precision."""
    parameters = KERNEL_PARAMETERS[2]._replace(speed_weight=0.5, max_innovation=np.inf)
    position_m = generate_track(duration_s, 1).position_m
    regressor = kernel_regression.KernelRegressor(parameters, capacity)
    features = np.zeros((len(position_m), 3 * len(regressor._lag_weights) + len(regressor._speed_weights) + 4), "f4")
    scales_m = np.zeros(len(position_m))
    for frame_index, frames in enumerate(generate_frames(position_m)):
        regressor.compute_forecasts(frames, 0)
        scales_m[frame_index] = kernel_regression._compute_features(
            frames["whitened_m"][0],
            regressor._lag_weights,
            regressor._speed_weights,
            parameters.log_scale_weight,
            features[frame_index],
        )
    displacements_m = frames["forecasts_m"][0, 0]

    features = features[-capacity:].astype(float)
    scales_m = scales_m[-capacity:]
    position_m = position_m[-capacity:]
    scaled_distances = cdist(features, features) / parameters.length_scale
    covariance = (1 + scaled_distances) * np.exp(-scaled_distances) + parameters.linear_weight * features[
        :, :-1
    ] @ features[:, :-1].T
    covariance += np.diag(parameters.ridge + (kernel_regression._NOISE_M / scales_m) ** 2)
    for lead_steps in range(1, LEAD_COUNT + 1):
        targets = (position_m[lead_steps:] - position_m[:-lead_steps]) / scales_m[:-lead_steps, None]
        expected_m = (
            scales_m[-1]
            * covariance[-1, :-lead_steps]
            @ np.linalg.solve(covariance[:-lead_steps, :-lead_steps], targets)
        )
        np.testing.assert_allclose(displacements_m[lead_steps - 1], expected_m, atol=1e-6)


def test_innovation_clipping_bounds_influence_of_outlying_target():
    def compute_whitened_target(size, max_innovation):
        """Return the whitened target of one sample with unit variance, after innovations with an RMS of 0.1."""
        factor = sliding_factor.allocate_factor(1)
        pending = kernel_regression._PendingSamples(
            np.ones(1), np.zeros((1, sliding_factor.TARGET_COUNT)), np.full(LEAD_COUNT, 0.01)
        )
        frame = np.zeros(1, FRAME_DTYPE)[0]
        frame["sample_count"] = 1
        frame["label_counts"] = 1
        frame["labels_m"] = [0.6 * size, 0, 0.8 * size]
        kernel_regression._add_targets(factor, pending, frame, max_innovation)
        return factor.panels[0, :3]

    np.testing.assert_allclose(compute_whitened_target(0.1, 1.5), [0.06, 0, 0.08], rtol=1e-6)
    np.testing.assert_allclose(compute_whitened_target(3.0, 1.5), [0.09, 0, 0.12], rtol=1e-6)


def test_ensemble_converges_to_optimal_convex_weights():
    errors = np.random.default_rng(0).normal(size=(4, 50))
    errors[3] += 3 * errors[0]
    products = errors @ errors.T
    weights = np.full(4, 0.25)
    for _ in range(100):
        ensemble._run_coordinate_descent(products, weights)
    cost = products + ensemble._REGULARIZATION * np.diag(products.diagonal())
    sum_constraint = {"type": "eq", "fun": lambda w: w.sum() - 1}
    optimum = minimize(
        lambda w: w @ cost @ w / 50, np.full(4, 0.25), bounds=[(0, 1)] * 4, constraints=sum_constraint, tol=1e-12
    )
    np.testing.assert_allclose(weights, optimum.x, atol=1e-4)
