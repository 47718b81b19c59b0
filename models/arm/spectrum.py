"""A running power spectrum of a position that is sampled at any rate, by an exponentially windowed DFT."""

import cmath
import math
from typing import Annotated, TypedDict

import numpy as np

from ..geometry import Vector
from ..kernel import kernel
from ..prediction.curve import KNOT_INTERVAL_S
from ..record_fields import Float64

_BIN_WIDTH_HZ = 0.25
FREQUENCIES_HZ = np.arange(_BIN_WIDTH_HZ / 2, 0.5 / KNOT_INTERVAL_S, _BIN_WIDTH_HZ)
BIN_COUNT = len(FREQUENCIES_HZ)
_WINDOW_DECAY_PER_S = math.pi * _BIN_WIDTH_HZ
_AVERAGING_TIME_CONSTANT_S = 3.0


class Spectrum(TypedDict):
    transform_m: Annotated[Float64, BIN_COUNT, 3, 2]  # of the position's increments: real and imaginary parts
    power_m2: Annotated[Float64, BIN_COUNT]  # the mean square of a sinusoid at the bin's frequency, over all axes


@kernel(_nrt=False)
def update_spectrum(spectrum: Spectrum, elapsed_s: float, increment_m: Vector) -> None:
    """Transforming increments keeps the position's mean, and slow motion, from leaking into the other bins."""
    transform_m = spectrum["transform_m"]
    fraction = -math.expm1(-elapsed_s / _AVERAGING_TIME_CONSTANT_S)
    for index in range(BIN_COUNT):
        frequency_rad_s = 2 * math.pi * FREQUENCIES_HZ[index]
        pole = cmath.exp(complex(-_WINDOW_DECAY_PER_S, frequency_rad_s) * elapsed_s)
        power_m2 = 0.0
        for axis in range(3):
            value_m = pole * complex(transform_m[index, axis, 0], transform_m[index, axis, 1]) + increment_m[axis]
            transform_m[index, axis, 0] = value_m.real
            transform_m[index, axis, 1] = value_m.imag
            power_m2 += 2 * (_WINDOW_DECAY_PER_S / frequency_rad_s) ** 2 * (value_m.real**2 + value_m.imag**2)
        spectrum["power_m2"][index] += fraction * (power_m2 - spectrum["power_m2"][index])
