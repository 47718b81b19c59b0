"""The baseline's gains: their search, and their selection while a force is held."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from steadyhand.configs.contact_baseline import list_tuned_baselines
from steadyhand.models.contact.baseline import Baseline, add_candidate, select_candidate, update_baseline
from steadyhand.models.record_fields import build_dtype
from steadyhand.models.tracks.generator import generate_track

SEARCH_PATH = Path(__file__).parents[3] / "examples/tune_force_baseline.py"
PERIOD_S = 0.008
DELAY_TICKS = 26
LATENCY_S = (DELAY_TICKS + 1) * PERIOD_S


def compute_rms_error_m(candidates, surface_m):
    """Close the loop through a pure delay, and return the error over the last third."""
    state = np.zeros(1, build_dtype(Baseline))[0]
    for gains in candidates:
        add_candidate(state, **gains.model_dump())
    tip_m = np.full(len(surface_m) + DELAY_TICKS, surface_m[0])
    integral_m = surface_m[0]
    for index, position_m in enumerate(surface_m):
        select_candidate(state, position_m, LATENCY_S, PERIOD_S)
        increment_m, offset_m = update_baseline(state, position_m - tip_m[index], LATENCY_S, PERIOD_S)
        integral_m += increment_m
        tip_m[index + DELAY_TICKS] = integral_m + offset_m
    return np.sqrt(np.mean((surface_m - tip_m[:-DELAY_TICKS])[-len(surface_m) // 3 :] ** 2))


@pytest.mark.parametrize("heart_hz", [0.8, 1.2, 1.7, 2.2])
def test_selected_gains_match_best_candidate_and_beat_holding_still(heart_hz):
    surface_m = generate_track(30, 7, rate_hz=1 / PERIOD_S, heart_hz=heart_hz).position_m[:, 2]
    candidates = list_tuned_baselines(0.2)
    error_m = compute_rms_error_m(candidates, surface_m)
    assert error_m < 1.06 * min(compute_rms_error_m([gains], surface_m) for gains in candidates)
    assert error_m < surface_m[-len(surface_m) // 3 :].std()


@pytest.mark.slow
def test_default_gains_are_result_of_search(capsys):
    runpy.run_path(str(SEARCH_PATH))["main"]("0.2")
    rows = np.loadtxt([line.strip("()") for line in capsys.readouterr().out.splitlines()], delimiter=",")
    expected = [list(gains.model_dump().values()) for gains in list_tuned_baselines(0.2)[1:]]
    assert rows == pytest.approx(np.array(expected), abs=0.05)
