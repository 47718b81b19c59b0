"""Search the gains of `[arm.contact.baseline]` on a model of `sim-contact`: a delay, a spring and a damper.

    python examples/tune_force_baseline.py [LATENCY_S [TRACK]]

With a track, it tunes on the last fifth of that. Without one, it prints the default candidates, from generated
heartbeats: a row of gains for each of `HEART_RATES_HZ`.
"""

import sys

import numba
import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import differential_evolution

from steadyhand.models.contact.baseline import BaselinePid, update_pid
from steadyhand.models.record_fields import build_dtype
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track

PERIOD_S = 0.008
SENSOR_DELAY_S = 0.01
STIFFNESS_N_M = 200.0
DAMPING_N_S_M = 1.0
HEART_RATES_HZ = (0.75, 0.9, 1.1, 1.35, 1.6, 1.95, 2.35)
TRACKING_NOISE_M = 0.0001
BOUNDS = {"proportional_gain": (-1, 1), "integral_gain": (0.05, 2), "derivative_gain": (0, 2), "filter_ratio": (0.1, 2)}


@numba.njit
def compute_rms_error_n(pid, surface_m, delay_count, compliance_m_n, scored_fraction):
    """Return the error in holding 1 N, over the last `scored_fraction` of `surface_m`."""
    tip_m = np.full(len(surface_m) + delay_count, surface_m[0] + 1 / STIFFNESS_N_M)
    errors_n = np.zeros(len(surface_m))
    integral_m = tip_m[0]
    for index in range(1, len(surface_m)):
        depth_m = tip_m[index] - surface_m[index]
        speed_m_s = (depth_m - tip_m[index - 1] + surface_m[index - 1]) / PERIOD_S
        errors_n[index] = 1 - max(0.0, STIFFNESS_N_M * depth_m + DAMPING_N_S_M * speed_m_s)
        increment_m, offset_m = update_pid(
            pid, compliance_m_n * errors_n[index], (delay_count + 1) * PERIOD_S, PERIOD_S
        )
        integral_m += increment_m
        tip_m[index + delay_count] = min(max(integral_m + offset_m, -1.0), 1.0)
    return np.sqrt(np.mean(errors_n[-int(scored_fraction * len(errors_n)) :] ** 2))


def compute_cost_n(gains, surfaces_m, delay_count, scored_fraction):
    """The mean is also over a compliance estimate that is 15 % low or 8 % high, which keeps a stability margin."""
    errors_n = []
    for surface_m in surfaces_m:
        for ratio in (0.85, 1.08):
            pid = np.array([(*gains, 0, 0)], build_dtype(BaselinePid))[0]
            errors_n.append(compute_rms_error_n(pid, surface_m, delay_count, ratio / STIFFNESS_N_M, scored_fraction))
    return np.mean(errors_n)


def sample_surface_m(time_s, height_m):
    return CubicSpline(time_s, height_m[0] - height_m)(np.arange(time_s[0], time_s[-1], PERIOD_S))


def generate_surfaces_m(heart_hz):
    """Return heartbeats within 10 % of `heart_hz`, with the frame-to-frame noise of a tracked point."""
    surfaces_m = []
    for index, ratio in enumerate(np.linspace(0.9, 1.1, 4)):
        seed = round(100 * heart_hz) + index
        track = generate_track(25, seed, heart_hz=ratio * heart_hz, variation=0.04)
        noise_m = np.random.default_rng(seed).normal(0, TRACKING_NOISE_M, len(track.time_s))
        surfaces_m.append(sample_surface_m(track.time_s, track.position_m[:, 2] + noise_m))
    return surfaces_m


def search_gains(surfaces_m, latency_s, scored_fraction=0.8):
    arguments = surfaces_m, round((latency_s + SENSOR_DELAY_S) / PERIOD_S), scored_fraction
    bounds = list(BOUNDS.values())
    return differential_evolution(compute_cost_n, bounds, arguments, popsize=8, tol=0.002, rng=0, polish=False).x


def main(latency_s="0.2", track_path=None):
    if track_path:
        track = read_track(track_path)
        gains = search_gains([sample_surface_m(track.time_s, track.position_m[:, 2])], float(latency_s), 0.2)
        print("[arm.contact.baseline]")
        for key, value in zip(BOUNDS, gains, strict=True):
            print(f"{key} = {value:.3f}")
        return
    for heart_hz in HEART_RATES_HZ:
        print(tuple(search_gains(generate_surfaces_m(heart_hz), float(latency_s)).round(3).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
