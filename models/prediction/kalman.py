"""The classical baseline: a Kalman filter on a drifting mean and the harmonics of one fundamental frequency."""

import numpy as np

from ..kernel import Array
from .curve import KNOT_COUNT, LEADS_S
from .history import PositionHistory, compute_resampling_step_s

_HARMONIC_ORDERS = np.arange(7)  # the pair of states for order 0 is the mean and its velocity
_VELOCITY_INDEX = len(_HARMONIC_ORDERS)
_WINDOW_STEPS = 256
_FFT_LENGTH = 4096
_FUNDAMENTAL_RANGE_HZ = (0.1, 3.0)
_HARMONIC_PROCESS_NOISE = 3.0
_MEAN_PROCESS_NOISE = 10.0
_VELOCITY_PROCESS_NOISE = 300.0
_VELOCITY_TIME_CONSTANT_S = 0.5


class Kalman:
    """Each harmonic is a phasor. The axes share one covariance, and the discretisation is exact for any time step."""

    def __init__(self, rate_hz: float) -> None:
        self._step_s = compute_resampling_step_s(rate_hz)
        self._history = PositionHistory(rate_hz, _WINDOW_STEPS * self._step_s)
        self._window = np.zeros((_WINDOW_STEPS + 1, 3))
        self._taper = np.sqrt(np.hanning(_WINDOW_STEPS + 2)[1:-1, None])
        low_bin, high_bin = (round(hz * _FFT_LENGTH * self._step_s) for hz in _FUNDAMENTAL_RANGE_HZ)
        self._bins = np.arange(min(low_bin, _FFT_LENGTH // 8), min(high_bin, _FFT_LENGTH // 4))
        self._curve = np.zeros((KNOT_COUNT, 3))
        # Process noise per second, relative to the measurement variance: the gain depends only on the ratio.
        harmonics = _HARMONIC_PROCESS_NOISE / _HARMONIC_ORDERS[1:]
        self._process_noise = np.diag([_MEAN_PROCESS_NOISE, *harmonics, _VELOCITY_PROCESS_NOISE, *harmonics])
        self._observation_row = np.repeat([1.0, 0.0], len(_HARMONIC_ORDERS))
        self.reset()

    def reset(self) -> None:
        self._history.reset()
        self._state = np.zeros((2 * len(_HARMONIC_ORDERS), 3))
        self._covariance = np.zeros_like(self._process_noise)

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        previous_s = self._history.now_s
        self._history.add_sample(stamp_ns, position_m, self._curve)
        elapsed_s = self._history.now_s - previous_s
        if not elapsed_s:
            self._state[0] = position_m
        frequencies_rad_s = 2 * np.pi * self._estimate_fundamental_hz() * _HARMONIC_ORDERS
        cos = np.diag(np.cos(frequencies_rad_s * elapsed_s))
        sin = np.diag(np.sin(frequencies_rad_s * elapsed_s))
        transition = np.block([[cos, sin], [-sin, cos]])
        transition[_VELOCITY_INDEX, _VELOCITY_INDEX] = decay = np.exp(-elapsed_s / _VELOCITY_TIME_CONSTANT_S)
        transition[0, _VELOCITY_INDEX] = _VELOCITY_TIME_CONSTANT_S * (1 - decay)
        state = transition @ self._state
        covariance = transition @ self._covariance @ transition.T + elapsed_s * self._process_noise
        cross_covariance = covariance @ self._observation_row
        gain = cross_covariance[:, None] / (cross_covariance @ self._observation_row + 1)
        self._state = state + gain * (position_m - self._observation_row @ state)
        self._covariance = covariance - gain * cross_covariance
        angles = np.outer(LEADS_S, frequencies_rad_s)
        forecast_matrix = np.hstack([np.cos(angles), np.sin(angles)])
        forecast_matrix[:, _VELOCITY_INDEX] = -_VELOCITY_TIME_CONSTANT_S * np.expm1(
            -LEADS_S / _VELOCITY_TIME_CONSTANT_S
        )
        return np.matmul(forecast_matrix, self._state, out=self._curve)

    def _estimate_fundamental_hz(self) -> float:
        """Return the frequency whose first three harmonics have the most power in the recent window."""
        self._history.fill_window(self._window, self._step_s, self._history.now_s)
        spectrum = np.fft.rfft(self._taper * np.diff(self._window, axis=0), _FFT_LENGTH, axis=0)
        power = np.pad((spectrum.real**2 + spectrum.imag**2).sum(axis=1), (0, _FFT_LENGTH // 4))
        power /= np.arange(len(power)) + 20  # harmonics dominate the velocity spectrum, and drift the position's
        score = power[self._bins] + 0.8 * power[2 * self._bins] + 0.6 * power[3 * self._bins]
        return float(self._bins[np.argmax(score)] / (_FFT_LENGTH * self._step_s))
