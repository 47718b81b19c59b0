"""When a task is complete, and what its error is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from steadyhand.tools.study.tasks.options import TaskOptions
from steadyhand.tools.study.tasks.rules import TASK_CLASSES, Observation

FRAME_PERIOD_S = 0.04


def make_task(kind, touch_force_n=None, seed=0, **keys):
    return TASK_CLASSES[kind](TaskOptions(kind=kind, **keys), touch_force_n, seed)


def count_frames_until_complete(task, positions_m, forces_n=None, period_s=FRAME_PERIOD_S):
    for index, tool_m in enumerate(positions_m):
        force_n = None if forces_n is None else forces_n[index]
        task.add_observation(Observation(index * period_s, np.array(tool_m), np.zeros(3), force_n, 0.0))
        if task.is_complete:
            return index + 1
    return None


def make_circle_m(radius_m, angles_rad):
    return np.column_stack([radius_m * np.cos(angles_rad), radius_m * np.sin(angles_rad), 0 * angles_rad])


@settings(max_examples=20)
@given(st.integers(3, 30), st.integers(0, 2**33))
def test_targets_are_distinct_and_movements_are_equally_long(target_count, seed):
    points_m = make_task("touch", seed=seed, target_count=target_count).points_m
    assert len(np.unique(points_m.round(9), axis=0)) == target_count
    assert np.ptp(np.linalg.norm(np.diff(points_m, axis=0), axis=1)) < 1e-12


def test_dwell_restarts_after_leaving_target():
    task = make_task("touch", points_m=[(0, 0)], dwell_s=0.2)
    positions_m = [(0.005, 0, 0)] * 3 + [(0, 0, 0)] * 5 + [(0, 0, 0.003)] + [(0, 0, 0)] * 9
    assert count_frames_until_complete(task, positions_m) == 3 + 5 + 1 + 6
    assert len(task.scored_samples) == 5 + 1 + 6


def test_gap_between_frames_is_no_dwell():
    assert count_frames_until_complete(make_task("touch", points_m=[(0, 0)]), [(0, 0, 0)] * 9, period_s=0.5) is None


def test_touch_in_contact_needs_force_and_ignores_height():
    task = make_task("touch", 0.1, points_m=[(0, 0)], dwell_s=0)
    assert count_frames_until_complete(task, [(0.001, 0, -0.005)] * 4, [0, 0.05, 0.2, 0.2]) == 3
    assert task.compute_error_m(np.array([0.001, 0, -0.005]), 0) == pytest.approx(0.001)


def test_trace_error_is_distance_from_circle():
    task = make_task("trace", seed=3)
    angles_rad = np.arctan2(*task.points_m[0, ::-1]) + np.linspace(0, 2 * np.pi, 200)
    assert count_frames_until_complete(task, make_circle_m(0.009, angles_rad)) >= 198
    errors_m = [task.compute_error_m(sample.observation.tool_m, sample.goal_index) for sample in task.scored_samples]
    assert errors_m == pytest.approx([0.001] * len(errors_m), abs=2e-6)


@pytest.mark.parametrize("angles_rad", [np.zeros(300), np.linspace(0, -6.3, 200), np.linspace(0, 6.3, 4)])
def test_trace_is_not_completed_by_waiting_reversing_or_skipping(angles_rad):
    task = make_task("trace")
    positions_m = make_circle_m(0.008, np.arctan2(*task.points_m[0, ::-1]) + angles_rad)
    assert count_frames_until_complete(task, positions_m) is None
    assert task.progress_fraction < 0.1


def test_only_time_in_force_band_counts():
    task = make_task("hold_force", 0.1, hold_s=0.4)
    forces_n = [0.5] * 3 + [1.1] * 6 + [1.3] * 4 + [0.9] * 9
    assert count_frames_until_complete(task, [(0, 0, 0)] * len(forces_n), forces_n) == 3 + 6 + 4 + 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "hold_force", "contact": False}, "cannot be false"),
        ({"kind": "hold_force", "force_tolerance_n": 1}, "below force_n"),
        ({"kind": "hold_force", "hold_s": 40}, "below timeout_s"),
        ({"kind": "trace", "points_m": [(0, 0)]}, "two or more points"),
    ],
)
def test_contradictory_options_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        TaskOptions(**keys)
