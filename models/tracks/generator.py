"""Synthetic heartbeat and breathing motion, with random variation between cycles."""

from collections.abc import Sequence

import numpy as np

from ..kernel import Array
from .track import Track

_HARMONIC_AMPLITUDES = np.array([1.0, 0.5, 0.25, 0.1, 0.04])


def generate_track(
    duration_s: float,
    seed: int = 0,
    *,
    rate_hz: float = 25.0,
    heart_hz: float = 1.1,
    heart_m: float = 0.0015,
    breath_hz: float = 0.22,
    breath_m: float = 0.0015,
    variation: float = 0.02,
    rhythm_changes: Sequence[tuple[float, float]] = (),
    skipped_beats_s: Sequence[float] = (),
) -> Track:
    """Return motion about the origin. A longer track with the same `seed` begins with the shorter one.

    `heart_m` and `breath_m` are 3-D RMS amplitudes. `variation` is the relative standard deviation of the beat period;
    beat amplitudes and breaths vary more. Each of `rhythm_changes` is a time in s and the heart rate in Hz from the
    next beat on. The first beat that starts after each time in `skipped_beats_s` is omitted.
    """
    shape_rng, beat_rng, breath_rng = np.random.default_rng(seed).spawn(3)
    time_s = np.arange(int(np.ceil(duration_s * rate_hz - 1e-9)) + 1) / rate_hz

    phase, amplitude = _generate_cycles(time_s, breath_rng, [(0.0, breath_hz)], 2.5 * variation, ())
    inhalation = amplitude * np.sin(np.pi * phase) ** 4  # a longer pause after exhalation (Lujan et al., 1999)
    hysteresis = amplitude * np.sin(np.pi * phase) ** 2 * np.sin(2 * np.pi * phase)  # exhalation takes another path
    main_axis, cross_axis, _ = np.linalg.qr(shape_rng.normal(size=(3, 3)))[0]
    breathing = np.outer((inhalation - 3 / 8) / np.sqrt(17 / 128), main_axis) + np.outer(0.4 * hysteresis, cross_axis)

    phase, amplitude = _generate_cycles(
        time_s, beat_rng, [(0.0, heart_hz), *sorted(rhythm_changes)], variation, skipped_beats_s
    )
    coefficients = (
        _HARMONIC_AMPLITUDES[:, None]
        * np.exp(2j * np.pi * shape_rng.random((len(_HARMONIC_AMPLITUDES), 3)))
        * shape_rng.uniform(0.4, 1, 3)
    )
    rms_amplitude = np.sqrt(_evaluate_beat(np.linspace(0, 1, 100, endpoint=False), coefficients).var(axis=0).sum())
    heartbeat = amplitude[:, None] * _evaluate_beat(phase, coefficients) / rms_amplitude
    return Track(time_s, heart_m * heartbeat + breath_m * breathing, "generated")


def _evaluate_beat(phase: Array, coefficients: np.ndarray) -> Array:
    """Evaluate a closed curve with zero position and velocity at both ends, so beats of any amplitude join smoothly."""
    phasors = np.exp(2j * np.pi * np.outer(phase, np.arange(len(coefficients))))
    return np.sin(np.pi * phase)[:, None] ** 2 * (phasors @ coefficients).real


def _generate_cycles(
    time_s: Array,
    rng: np.random.Generator,
    rates: Sequence[tuple[float, float]],
    variation: float,
    skipped_s: Sequence[float],
) -> tuple[Array, Array]:
    """Return, for each of `time_s`, the phase from 0 to 1 within its cycle, and that cycle's amplitude."""
    starts_s = [0.0]
    amplitudes = []
    drift = np.zeros(2)
    while starts_s[-1] <= time_s[-1]:
        start_s = starts_s[-1]
        drift = 0.6 * drift + 0.8 * rng.normal(size=2)  # an AR(1) process of unit variance
        is_skipped = len(starts_s) > 1 and any(starts_s[-2] < at_s <= start_s for at_s in skipped_s)
        amplitudes.append(0.0 if is_skipped else np.exp(2 * variation * drift[1]))
        cycle_hz = [hz for from_s, hz in rates if from_s <= start_s][-1]
        starts_s.append(start_s + np.exp(variation * drift[0]) / cycle_hz)
    cycle_position = np.interp(time_s, starts_s, np.arange(len(starts_s)))
    return cycle_position % 1, np.array(amplitudes)[cycle_position.astype(int)]
