"""Trains an LSTM, a TCN or a transformer on a track. This module imports PyTorch."""

import copy
import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import CubicSpline

from ...configs.errors import InputError
from ...models.kernel import Array
from ...models.network.model_file import ModelFile, make_model
from ...models.prediction.history import compute_resampling_step_s
from ...models.prediction.trained import KIND
from ...models.tracks.track import Track
from ..progress import ProgressCallback, ignore_progress
from .predictor_graphs import build_predictor_graph
from .predictor_networks import Lstm, PredictorNetwork, Tcn, Transformer

ARCHITECTURES: dict[str, type[PredictorNetwork]] = {"lstm": Lstm, "tcn": Tcn, "transformer": Transformer}
PAPER_STEPS = 5

_MIN_SAMPLE_COUNT = 150
_VALIDATION_FRACTION = 0.15
_MAX_VALIDATION_COUNT = 500
_VALIDATION_RUN_COUNT = 30
_INPUT_NOISE = 0.03
_MIN_DEVIATION_M = 1e-5


def fit_predictor(
    track: Track,
    method: str,
    *,
    steps: int = PAPER_STEPS,
    seed: int = 0,
    iteration_scale: float = 1.0,
    report_progress: ProgressCallback = ignore_progress,
) -> ModelFile:
    """Train on `track`, except for its end, which is the validation set that selects the best weights."""
    step_s = compute_resampling_step_s(track.rate_hz)
    position_m, is_measured = _resample_track(track, step_s)
    mean_m = position_m.mean(axis=0)
    deviation_m = np.maximum(position_m.std(axis=0), _MIN_DEVIATION_M)
    z_scores = torch.from_numpy((position_m - mean_m) / deviation_m).float()
    validation_count = min(round(_VALIDATION_FRACTION * len(z_scores)), _MAX_VALIDATION_COUNT)

    torch.set_num_threads(1)  # so that `seed` determines the weights on any number of cores
    torch.manual_seed(seed)
    network = ARCHITECTURES[method](steps)
    starts = np.flatnonzero(sliding_window_view(is_measured[:-validation_count], network.example_length).all(axis=1))
    if not len(starts):
        raise InputError(f"{track.name}: no stretch of {network.example_length} samples is free of gaps")
    examples = torch.from_numpy(starts)[:, None]
    offsets = torch.arange(network.example_length)
    iterations = max(_VALIDATION_RUN_COUNT, round(iteration_scale * network.iterations))
    optimiser = torch.optim.AdamW(network.parameters(), network.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    min_error_m = math.inf
    best_network = network
    for iteration in range(1, iterations + 1):
        clean = z_scores[examples[torch.randint(len(examples), (network.batch_size,))] + offsets]
        optimiser.zero_grad()
        network.compute_loss(clean + _INPUT_NOISE * torch.randn_like(clean), clean).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if iteration % (iterations // _VALIDATION_RUN_COUNT) == 0:
            with torch.no_grad():
                errors = (
                    network.compute_forecasts(z_scores[-3 * _MAX_VALIDATION_COUNT : -steps], validation_count)[:, -1]
                    - z_scores[-validation_count:]
                )
            error_m = float(np.sqrt(((errors.numpy() * deviation_m) ** 2).sum(axis=1).mean()))
            if error_m < min_error_m:
                min_error_m = error_m
                best_network = copy.deepcopy(network)
            report_progress(iteration / iterations, f"validation error {min_error_m * 1e3:.3f} mm")
    details = {"method": method, "rate_hz": 1 / step_s, "mean_m": mean_m.tolist(), "seed": seed}
    return make_model(
        build_predictor_graph(best_network, mean_m, deviation_m), KIND, details | {"validation_error_m": min_error_m}
    )


def _resample_track(track: Track, step_s: float) -> tuple[Array, np.ndarray]:
    """Return positions `step_s` apart, and a mask of those outside gaps. A long gap is shortened to 4 steps."""
    intervals_s = np.diff(track.time_s)
    time_s = np.concatenate([[0], np.cumsum(np.minimum(intervals_s, 4 * step_s))])
    grid_s = np.arange(int(time_s[-1] / step_s + 1e-6) + 1) * step_s
    if len(grid_s) < _MIN_SAMPLE_COUNT:
        raise InputError(
            f"{track.name}: training needs at least {_MIN_SAMPLE_COUNT * step_s:.3g} s of motion, "
            f"not {time_s[-1]:.3g} s"
        )
    interval_indices = np.minimum(np.searchsorted(time_s, grid_s, side="right"), len(intervals_s)) - 1
    return CubicSpline(time_s, track.position_m)(grid_s), intervals_s[interval_indices] < 3.5 * step_s
