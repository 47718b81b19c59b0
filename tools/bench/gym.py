"""A step of the Gymnasium environment, of one tick, against the same exchange through a `VirtualLab`'s client."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from ...configs.rig import load_rig
from ...daemon.virtual import VirtualLab
from .measure import BenchmarkResult, compare_back_to_back

_ENVIRONMENT_ID = "steadyhand.tools.gym:Steadyhand/ContinuumReach-v0"
_RIG_NAME = "sim-continuum"
_PEER_NAME = "the client's servo_jp, sleep, measured_js and measured_cp"
_TARGET_STEPS_PER_S = 40_000


def _make_step(env: gymnasium.Env[Any, Any], select_action: Callable[[Any], Any]) -> Callable[[], None]:
    """The time includes `select_action(observation)`, and the reset after each episode."""
    observation, _ = env.reset(seed=0)

    def run_step() -> None:
        nonlocal observation
        observation, _, is_terminated, is_truncated, _ = env.step(select_action(observation))
        if is_terminated or is_truncated:
            observation, _ = env.reset()

    return run_step


def _add_step_rate(result: BenchmarkResult) -> BenchmarkResult:
    note = f"{1e6 / result.ours:,.0f} steps a second, against {1e6 / result.peer:,.0f}"
    return dataclasses.replace(result, note=f"{note}; the target is {_TARGET_STEPS_PER_S:,}")


def run() -> list[BenchmarkResult]:
    actions = np.random.default_rng(0).uniform(-1, 1, (4001, 2)).astype(np.float32)
    with (
        gymnasium.make(_ENVIRONMENT_ID, rig=_RIG_NAME) as env,
        gymnasium.make(_ENVIRONMENT_ID, rig=_RIG_NAME, action_type="feedback") as feedback_env,
        VirtualLab(load_rig(_RIG_NAME)) as virtual_lab,
    ):
        reach_env: Any = env.unwrapped
        lab = virtual_lab.client()
        lab.enable()
        bends = (reach_env.action_half_ranges * actions) @ [1, 1j]
        angles = np.column_stack([np.angle(bends), np.minimum(np.abs(bends), reach_env.action_half_ranges[0])])
        next_angles = itertools.cycle(angles).__next__
        next_action = itertools.cycle(actions).__next__

        def step_client() -> object:
            lab.continuum.servo_jp(next_angles())
            lab.sleep(reach_env.dt)
            return lab.continuum.measured_js(), lab.continuum.measured_cp()

        gains = np.kron([0.0, 0.0, -50.0, -1.0], np.eye(2)).astype(np.float32)
        steps = {"gym": _make_step(env, lambda _: next_action()), "gym-feedback": _make_step(feedback_env, gains.dot)}
        results = [
            _add_step_rate(compare_back_to_back(name, step, step_client, _PEER_NAME)) for name, step in steps.items()
        ]
        state = reach_env.save_state()
        results.append(compare_back_to_back("gym-save", reach_env.save_state, env.reset, "reset"))
        results.append(compare_back_to_back("gym-restore", lambda: reach_env.restore_state(state), env.reset, "reset"))
    return results
