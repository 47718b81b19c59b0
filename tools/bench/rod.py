"""The rod plant against MuJoCo, in computing time per simulated second, with new tensions every millisecond.

Accuracy is the largest tip error during a spatial motion, against MuJoCo with its link length extrapolated to zero.
MuJoCo runs with the cheapest link count, step and integrator that are as accurate as the rod plant.
"""

import itertools
import math
import time
from typing import Any, NamedTuple

import mujoco
import numpy as np

from ...configs.continuum import Continuum
from ...hal.sim.rod.plant import RodPlant
from ...models.kernel import Array
from .measure import ROUND_COUNT, BenchmarkResult, summarise_rounds
from .mujoco_rod import MujocoRod

_TICK_S = 0.001
_TICK_COUNT = 500
_DAMPING_RATIO = 0.02
_LINK_COUNTS = (1, 2, 3, 4, 6)  # for each gap between disks
_STEPS_S = (1e-3, 5e-4, 2.5e-4)
_REFERENCE_STEP_S = 5e-5
_THREE_SEGMENTS = {"backbone": {"length_m": 0.07}, "disks": {"count": 5}, "segments": [{}, {}, {}]}
_GEARED_MOTORS = {"inertia_kg_m2": 1e-4, "damping_nms": 0.001, "friction_nm": 0.002}


class _PeerSettings(NamedTuple):
    links_per_gap: int
    step_s: float
    integrator: str


def run() -> list[BenchmarkResult]:
    mujoco.set_mju_user_warning(lambda message: None)  # unstable steps are tried, and would be logged to a file
    headline, loose = _compare_with_mujoco("rod", _THREE_SEGMENTS)
    table = _THREE_SEGMENTS | {"motors": _GEARED_MOTORS, "tendons": {"stiffness_n_m": 2e4}}
    config = _build_config(table, tendon_friction=0.2, backlash_rad=0.01)
    costs_ms = [_simulate(config, RodPlant(config))[1] for _ in range(ROUND_COUNT)]
    note = "Three segments with tendon friction and stretch, backlash and geared motors"
    real_time = summarise_rounds("rod, all effects", costs_ms, [1e3] * ROUND_COUNT, "real time", "ms", note)
    return [headline, loose, real_time, *_compare_with_mujoco("rod, one segment", {})]


def _build_config(table: dict[str, Any], **sim: float) -> Continuum:
    exact = {"plant": "rod", "stiffness_factor": 1, "mass_factor": 1, "damping_ratio": _DAMPING_RATIO}
    return Continuum.model_validate(table | {"sim": exact | sim})


def _simulate(config: Continuum, plant: RodPlant | MujocoRod) -> tuple[Array, float]:
    """Return the tip after every tenth tick, and the milliseconds spent advancing per simulated second."""
    times_s = _TICK_S * np.arange(_TICK_COUNT)[:, None]
    waves = 1 + np.sin(math.tau * times_s + 2.0 * np.arange(config.tendon_count))
    tips_m = []
    elapsed_s = 0.0
    for block_n in np.split(2.0 * np.minimum(times_s / 0.2, 1.0) * waves, _TICK_COUNT // 10):
        start_s = time.thread_time()
        for tensions_n in block_n:
            plant.pull_n[:] = tensions_n
            plant.advance_time(_TICK_S)
        elapsed_s += time.thread_time() - start_s
        tips_m.append(plant.tip_m)
    return np.array(tips_m), 1e3 * elapsed_s / (_TICK_COUNT * _TICK_S)


def _compare_with_mujoco(name: str, table: dict[str, Any]) -> list[BenchmarkResult]:
    """Return one result at equal accuracy, and one in which MuJoCo may be wrong by 1 % of the length."""
    config = _build_config(table)
    damping_time_s = 2 * _DAMPING_RATIO / (math.tau * MujocoRod(config).compute_frequencies_hz()[0])

    def simulate_peer(settings: _PeerSettings) -> tuple[Array, float]:
        return _simulate(
            config, MujocoRod(config, **settings._asdict(), damping_time_s=damping_time_s, alternate_hinges=True)
        )

    coarse_m, fine_m = (simulate_peer(_PeerSettings(count, _REFERENCE_STEP_S, "Euler"))[0] for count in (5, 10))
    reference_m = fine_m + (fine_m - coarse_m) / 3

    def compute_error_mm(tips_m: Array) -> float:
        return 1e3 * float(np.linalg.norm(tips_m - reference_m, axis=1).max())

    own_error_mm = compute_error_mm(_simulate(config, RodPlant(config))[0])
    trials: dict[_PeerSettings, tuple[float, float]] = {}
    for link_count, step_s in itertools.product(_LINK_COUNTS, _STEPS_S):
        accurate = [key for key, (_, error_mm) in trials.items() if error_mm <= own_error_mm]
        if all(step_s > key.step_s for key in accurate):  # more links at no longer a step cannot be cheaper
            for integrator in ("Euler", "implicitfast"):
                settings = _PeerSettings(link_count, step_s, integrator)
                tips_m, cost_ms = simulate_peer(settings)
                trials[settings] = (cost_ms, compute_error_mm(tips_m))

    results = []
    length_mm = 1e3 * sum(segment.backbone.length_m for segment in config.resolve_segments())
    for suffix, tolerance_mm in (("", own_error_mm), (", MuJoCo to 1 %", 0.01 * length_mm)):
        # If no settings are accurate enough, the most accurate are used.
        settings = min(trials, key=lambda key: (max(trials[key][1], tolerance_mm), trials[key][0]))
        rounds = [(_simulate(config, RodPlant(config))[1], simulate_peer(settings)[1]) for _ in range(ROUND_COUNT)]
        costs_ms, peer_costs_ms = map(list, zip(*rounds, strict=True))
        peer_name = (
            f"MuJoCo, {settings.links_per_gap} link(s) per gap, {1e3 * settings.step_s:g} ms, {settings.integrator}"
        )
        note = f"Per simulated second. Tip errors of {own_error_mm:.2f} and {trials[settings][1]:.2f} mm"
        results.append(summarise_rounds(name + suffix, costs_ms, peer_costs_ms, peer_name, "ms", note))
    return results
