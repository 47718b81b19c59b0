"""Infers the unit of timestamps, and corrects those that are rounded or out of order."""

import bisect

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .header import TIME_UNITS

_MAX_REPAIRED_FRACTION = 0.05
_MIN_ROUNDED_SAMPLE_COUNT = 20
_INSPECTED_SAMPLE_COUNT = 20_000
_ANCHOR_SPACING = 8
_UNIX_TIME_RANGE_S = (1e9, 4e9)


def compute_typical_step(times: Array) -> float:
    """Return the mean step, excluding gaps. Unlike the median, it is accurate for coarsely rounded `times`."""
    steps = np.diff(times)
    median = np.quantile(steps[:: 1 + len(steps) // _INSPECTED_SAMPLE_COUNT], 0.5, method="lower")
    is_gap = (steps < median - abs(median) / 2) | (steps > median + abs(median) / 2)
    return float((steps[~is_gap] if is_gap.any() else steps).mean())


def match_time_unit_s(step: float, rate_hz: float) -> float | None:
    """Return the unit in which `step` is one period of `rate_hz`, if there is one."""
    return next((scale for scale in TIME_UNITS.values() if abs(step * scale * rate_hz - 1) < 0.005), None)


def infer_time_unit_s(first_tick: float, step: float, notes: list[str]) -> float:
    """Return the unit of a densely sampled recording's times, in seconds."""
    if step < 0.9:
        return 1.0
    for name, scale in (("milliseconds", 1e-3), ("microseconds", 1e-6), ("nanoseconds", 1e-9)):
        if _UNIX_TIME_RANGE_S[0] < first_tick * scale < _UNIX_TIME_RANGE_S[1] and step * scale < 0.9:
            notes.append(f"times start at {first_tick:.4g}, so they are read as Unix time in {name}")
            return scale
    if 3 < step < 900:
        notes.append(f"times step by {step:.4g}, so they are read as milliseconds; if that is wrong, give --rate")
        return 1e-3
    raise InputError(f"times step by {step:g} in no stated unit; put it in the header, as in 't (ms)', or give --rate")


def fit_uniform_times(ticks: Array, counter: Array, is_frame_counter: bool, notes: list[str]) -> Array | None:
    """Return times from 0 that are linear in `counter`, if rounding such times could have given `ticks`."""
    head = ticks[:_INSPECTED_SAMPLE_COUNT]
    if len(ticks) < _MIN_ROUNDED_SAMPLE_COUNT or ticks[-1] <= ticks[0]:
        return None
    resolution = _find_resolution(head)
    periods = np.diff(head) / np.diff(counter[: len(head)])
    is_longer = periods > periods.min() + resolution / 2
    # Without a frame counter, a few longer steps are more probably dropped samples.
    may_be_gaps = not is_frame_counter and is_longer.sum() < 4 and 0 < periods.min() < 1.5 * resolution
    if may_be_gaps or not is_longer.any():
        resolution = 0.0
    float_error = 4 * np.spacing(abs(ticks[-1]))  # significant in Unix time
    if resolution + float_error < 1e-8 * periods.max():
        return None
    offsets = counter - counter[0]
    elapsed = ticks - ticks[0]
    centred_offsets = offsets - offsets.mean()
    period = float(centred_offsets @ elapsed / (centred_offsets @ centred_offsets))
    if not period > 0:
        return None
    # The unit is a power of ten, and a rate with few digits is the most probable of those that fit.
    for digit_count, tolerance in ((2, 1.001), (3, 1.001), (4, 1.001), (17, 1.25)):
        uniform = offsets / float(f"{1 / period:.{digit_count}g}")
        if np.ptp(elapsed - uniform) <= tolerance * resolution + float_error:
            if resolution > 0.1 * period * np.diff(counter[: len(head)]).min():
                notes.append(f"times are rounded to {resolution:g}, so they are replaced by steps of {period:.4g}")
            return uniform
    return None


def spread_repeated_times(ticks: Array, counter: Array, notes: list[str]) -> Array:
    """If a coarse clock repeats many of `ticks`, return times that are linear in `counter` between gaps."""
    steps = np.diff(ticks)
    if (
        len(ticks) < _MIN_ROUNDED_SAMPLE_COUNT
        or steps.min() < 0
        or not _MAX_REPAIRED_FRACTION < np.mean(steps == 0) < 1
    ):
        return ticks
    resolution = np.median(steps[steps > 0])
    gap_indices = np.flatnonzero(steps > 1.5 * resolution)
    # The first sample with each new time is the nearest to that time. Sparse anchors average the remaining error.
    anchors = np.unique(
        [0, *(np.flatnonzero(steps)[::_ANCHOR_SPACING] + 1), *gap_indices, *(gap_indices + 1), len(steps)]
    )
    anchor_ticks = ticks[anchors]
    anchor_ticks[1:][np.diff(anchor_ticks) == 0] += resolution / 2
    notes.append(
        f"{np.sum(steps == 0)} time(s) repeat, as the clock steps by {resolution:.4g}, so they are interpolated"
    )
    return np.interp(counter, counter[anchors], anchor_ticks)


def _find_resolution(ticks: Array) -> float:
    """Return the largest power of ten that divides every step of `ticks`."""
    steps = np.diff(ticks)
    tolerance = 2 * np.spacing(np.abs(ticks).max())
    resolutions = (10.0**exponent for exponent in range(9, -10, -1))
    return next(
        (
            resolution
            for resolution in resolutions
            if resolution <= np.abs(steps).max() + tolerance
            and np.abs(steps - np.round(steps / resolution) * resolution).max() <= tolerance
        ),
        0.0,
    )


def check_single_marker(ticks: Array, values: Array, line_numbers: np.ndarray) -> None:
    """Raise `InputError` if the rows that share a timestamp are different markers, rather than successive samples."""
    values = values[:_INSPECTED_SAMPLE_COUNT]
    is_repeat = np.diff(ticks[: len(values)]) == 0
    run_starts = np.flatnonzero(np.append(True, ~is_repeat))
    if is_repeat.mean() > 0.3 and len(run_starts) > 1:
        within_runs = np.abs(np.diff(values, axis=0))[is_repeat].sum(axis=1)
        between_runs = np.abs(np.diff(values[run_starts], axis=0)).sum(axis=1)
        if np.median(within_runs) > 1.5 * np.median(between_runs):
            raise InputError(
                f"line {line_numbers[np.argmax(is_repeat) + 1]}: rows with the same time appear to be different "
                "markers; keep one marker's rows, or give each marker its own columns"
            )


def repair_timestamps(
    ticks: Array, frames: Array | None, rows: np.ndarray, lines: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, Array]:
    """Return the row order and the corrected times, for `ticks` that are not strictly increasing."""
    first_decrease = int(np.argmax(np.diff(ticks) <= 0)) + 1
    has_frame_counter = frames is not None and bool((np.diff(frames) > 0).all())
    order = np.argsort(ticks)
    steps = np.diff(ticks[order])
    reversed_rows = (np.diff(ticks) < 0).all()
    if reversed_rows or (
        not has_frame_counter and 0 < 0.7 * np.median(steps) < steps.min() <= steps.max() < 1.5 * steps.min()
    ):
        notes.append(f"sorted the rows by time, which runs backwards at line {lines[first_decrease]}")
        return order, ticks[order]

    # Replace an invalid timestamp only if the frame counter, or a gap of matching length, determines its value.
    counter = frames if has_frame_counter and frames is not None else rows.astype(float)
    valid_indices = _find_longest_increasing_subsequence(ticks)
    invalid_indices = np.setdiff1d(np.arange(len(ticks)), valid_indices)
    if len(invalid_indices) <= _MAX_REPAIRED_FRACTION * len(ticks):
        periods = np.diff(ticks[valid_indices]) / np.diff(counter[valid_indices])
        period = np.median(periods)
        is_bounded = has_frame_counter or (valid_indices[0] == 0 and valid_indices[-1] == len(ticks) - 1)
        if is_bounded and (np.abs(periods[np.diff(valid_indices) > 1] / period - 1) < 0.2).all():
            repaired = ticks.copy()
            repaired[invalid_indices] = period * counter[invalid_indices] + np.interp(
                counter[invalid_indices], counter[valid_indices], (ticks - period * counter)[valid_indices]
            )
            notes.append(
                f"replaced {len(invalid_indices)} time(s) that were out of order, from line {lines[invalid_indices[0]]}"
            )
            return np.arange(len(ticks)), repaired
    raise InputError(
        f"line {lines[first_decrease]}: time must rise, "
        f"but goes from {ticks[first_decrease - 1]:.12g} to {ticks[first_decrease]:.12g}"
    )


def _find_longest_increasing_subsequence(ticks: Array) -> np.ndarray:
    """Return the indices of a longest strictly increasing subsequence (the patience sorting algorithm)."""
    tails: list[float] = []
    lengths = []
    for tick in ticks.tolist():
        length = bisect.bisect_left(tails, tick)
        tails[length : length + 1] = [tick]
        lengths.append(length)
    indices: list[int] = []
    for index in reversed(range(len(ticks))):
        if lengths[index] == len(tails) - 1 - len(indices):
            indices.append(index)
    return np.array(indices[::-1])
