"""The tracking check, on arms whose response is a filter from SciPy."""

import numpy as np
import pytest
from scipy.signal import lfilter

from steadyhand.configs.arms import ArmConfig
from steadyhand.daemon.kinds.manipulator.limits import make_limiter_state
from steadyhand.hal.arm import READING, build_arm_model
from steadyhand.hal.records import allocate_record
from steadyhand.models.arm.tracking import detect_tracking_error

PERIOD_S = 0.008
START_RAD = np.array(ArmConfig().start_rad)
# Each has a mean delay of `latency_s`: the numerator and denominator of a filter, with one sample for each tick.
RESPONSES = {
    "delay": (0.2, [0] * 25 + [1], [1]),
    "moving average": (0.1, [1 / 26] * 26, [1]),
    "look-ahead and moving average": (0.3, [0] * 25 + [1 / 26] * 26, [1]),
    "delay and lag": (0.2, [0] * 17 + [1 / 9], [1, -8 / 9]),
}


def find_first_error(latency_s, sent_rad, measured_rad):
    """Returns the index of the first tick that is reported, or None."""
    limiter_state = make_limiter_state(ArmConfig(), build_arm_model(ArmConfig()), [], latency_s, False, START_RAD)
    reading = allocate_record(READING)[0]
    for index in range(1, len(sent_rad)):
        now_ns = round(index * PERIOD_S * 1e9)
        reading["stamp_ns"] = now_ns
        reading["sent_rad"] = sent_rad[index - 1]
        reading["position_rad"] = measured_rad[index]
        if detect_tracking_error(
            limiter_state["tracking"], limiter_state["chain"], reading, sent_rad[index - 1], now_ns
        ):
            return index
    return None


def simulate_response(response, base_rad_s):
    """Returns the latency, the setpoints and the readings for these speeds of the base joint."""
    latency_s, numerator, denominator = RESPONSES[response]
    travel_rad = np.outer(np.cumsum(base_rad_s) * PERIOD_S, [1, 0, 0, 0, 0, 0])
    return latency_s, START_RAD + travel_rad, START_RAD + lfilter(numerator, denominator, travel_rad, axis=0)


@pytest.mark.parametrize("response", RESPONSES)
def test_smoothing_is_no_error_even_on_abrupt_motion(response):
    generator = np.random.default_rng(0)
    base_rad_s = np.repeat(generator.choice([-0.6, 0, 0.6], 40), generator.integers(2, 120, 40))  # 0.24 m/s
    assert find_first_error(*simulate_response(response, base_rad_s)) is None


@pytest.mark.parametrize("response", RESPONSES)
def test_jam_in_steady_motion_is_detected_within_3_mm_whatever_the_latency(response):
    latency_s, sent_rad, measured_rad = simulate_response(response, np.full(300, 0.2))
    free_rad = measured_rad.copy()
    measured_rad[150:] = measured_rad[150]
    index = find_first_error(latency_s, sent_rad, measured_rad)
    assert 0 < 0.4 * (free_rad - measured_rad)[index, 0] < 0.003  # the tip is 0.4 m from the base's axis
