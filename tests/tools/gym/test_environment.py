"""The environment's interface, its limits, and running a policy from it in the daemon."""

import csv
import importlib
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from steadyhand.configs.errors import InputError
from steadyhand.models.continuum.setpoint_filter import FeedbackSource

ENVIRONMENT_ID = "steadyhand.tools.gym:Steadyhand/ContinuumReach-v0"
EXAMPLE_PATH = Path(__file__).parents[3] / "examples/train_policy.py"
ACTION_TYPES = ["joints", "tensions", "feedback"]
POSITION_MODE = {"continuum.motors.mode": "position"}
STAGE = {"continuum.insertion": {}, "continuum.segments": [{}, {}], "continuum.backbone.length_m": 0.1}
OTHER_RIGS = [
    {"rig": "sim-geared"},
    {"rig": "sim-geared", "settings": POSITION_MODE},
    pytest.param({"settings": STAGE}, marks=pytest.mark.slow),
    pytest.param({"rig": "sim-three-segment"}, marks=pytest.mark.slow),
    pytest.param({"rig": "sim-multi", "robot": "right"}, marks=pytest.mark.slow),
    pytest.param({"rig": "sim-macro-micro"}, marks=pytest.mark.slow),
]


def run_episode(env, policy, **reset_arguments):
    observation, info = env.reset(**reset_arguments)
    observations = [observation]
    is_terminated = is_truncated = False
    while not (is_terminated or is_truncated):
        observation, _, is_terminated, is_truncated, info = env.step(policy(observation))
        observations.append(observation)
    return np.array(observations), info


def reach_goal(observation):
    """The bend of an arc whose chord points at the goal."""
    x, y, z = observation[4:7] + observation[7:10]
    return 2 * np.arctan2(np.hypot(x, y), z) * np.array([x, y]) / np.hypot(x, y) / 1.52


@pytest.mark.parametrize("options", [*({"action_type": name} for name in ACTION_TYPES), *OTHER_RIGS], ids=str)
def test_check_env_passes_without_warning(make_env, options):
    check_env(make_env(**options).unwrapped)


def test_episode_depends_only_on_seed_and_actions(make_env):
    first_env = make_env(episode_s=0.3, control_rate_hz=100)
    second_env = make_env(episode_s=0.3, control_rate_hz=100)
    run_episode(second_env, lambda _: [1, -1], seed=9)
    options = {"goal_m": [0.05, 0, 0.19]}
    expected, _ = run_episode(first_env, reach_goal, seed=1, options=options)
    assert len(expected) == 31
    np.testing.assert_array_equal(run_episode(second_env, reach_goal, seed=1, options=options)[0], expected)
    assert (run_episode(second_env, reach_goal, seed=2, options=options)[0] != expected).any()  # by the noise


@pytest.mark.parametrize("control_rate_hz", [250, 2])
def test_inverse_kinematics_reaches_true_goal(make_env, control_rate_hz):
    env = make_env(control_rate_hz=control_rate_hz, episode_s=2)
    goal_m = env.reset(seed=3)[1]["goal_m"]
    _, info = run_episode(env, reach_goal, seed=3, options={"start_joints": [-0.2, 0.1]})
    true_tip_m = env.unwrapped.lab.client().newest("truth/continuum")["tip_m"] - [0.46, 0.12, 0.1]
    assert info["distance_m"] == pytest.approx(np.linalg.norm(true_tip_m - goal_m), abs=1e-9)
    assert info["is_success"] and info["distance_m"] < 2e-4


def check_extreme_actions(env, duration_s):
    """Hold each of several huge or non-finite actions for a random time, and check the plant against the limits."""
    config = env.unwrapped.rig.continuum
    generator = np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    lab = env.unwrapped.lab.client()
    truth = lab.watch("truth/continuum")
    records = lab.watch("continuum")
    hold_count = 0
    for _ in range(round(duration_s / env.unwrapped.dt)):
        if not hold_count:
            action = generator.choice([-1e300, 1e300, 1e300, -1e9, np.nan, np.inf], env.action_space.shape)
            hold_count = generator.choice([1, 5, 120])
            is_resonant = generator.random() < 0.5 and np.isfinite(action).all()
        if is_resonant and env.spec.kwargs["action_type"] == "feedback":
            action = np.copysign(action, observation[-len(action) :])
        hold_count -= 1
        observation, reward, _, _, info = env.step(action)
        assert observation in env.observation_space and 0 <= reward <= 1
        assert info["is_action_finite"] == np.isfinite(action).all()
    joints = truth.read()["joints"]
    bends = np.ascontiguousarray(joints[:, : config.joint_count // 2 * 2]).view(complex)
    speeds_rad_s = np.abs(bends[10:] - bends[:-10]) * config.rate_hz / 10
    tensions_n = records.read()["command"]["tension_n"][:, : config.tendon_count]
    assert 0.01 < np.abs(bends).max() < config.limits.bend_rad
    assert speeds_rad_s.max() < config.limits.speed_rad_s
    assert tensions_n.min() >= 0 and tensions_n.max() <= config.limits.tension_n
    if stage := config.insertion:
        insertions_m = joints[:, config.joint_count - 1]
        assert stage.min_m - 1e-4 <= insertions_m.min() and insertions_m.max() <= stage.max_m
    assert lab.status().robots["continuum"].state == "ENABLED"


@pytest.mark.parametrize("action_type", ACTION_TYPES)
def test_extreme_actions_keep_true_plant_within_limits(make_env, action_type):
    check_extreme_actions(make_env(action_type=action_type, control_rate_hz=100), 5)


@pytest.mark.slow
@pytest.mark.parametrize("action_type", ACTION_TYPES)
@pytest.mark.parametrize("options", [{"rig": "sim-geared"}, {"settings": STAGE}, {"rig": "sim-three-segment"}], ids=str)
def test_extreme_actions_keep_other_plants_within_limits(make_env, action_type, options):
    check_extreme_actions(make_env(action_type=action_type, control_rate_hz=100, **options), 7)


def test_fault_terminates_episode_and_reset_clears_it(make_env):
    env = make_env(control_rate_hz=100, episode_s=0.5)

    def break_tendon(observation):
        env.unwrapped.lab.driver("continuum").fail("broken tendon")
        return [0.3, 0]

    observations, info = run_episode(env, break_tendon, seed=0)
    assert info["cause"] == env.unwrapped.lab.client().status().robots["continuum"].fault.cause
    assert len(observations) < 50
    assert "cause" not in run_episode(env, reach_goal)[1]


@pytest.mark.parametrize(("gains", "expected"), [([1e3, 0], "growing error"), ([-500, 2], "began to oscillate")])
def test_bad_feedback_terminates_episode(make_env, gains, expected):
    env = make_env(action_type="feedback")
    _, info = run_episode(env, lambda observation: gains @ observation[4:].reshape(2, 2), seed=0)
    assert expected in info["cause"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rig": "sim-teleop"}, "no continuum robot"),
        ({"rig": "sim-multi"}, "robot is required"),
        ({"rig": "emulated-lab"}, "needs simulated devices"),
        ({"action_type": "torque"}, "choose from joints, tensions, feedback"),
        ({"action_type": "feedback", "settings": POSITION_MODE}, "position mode"),
        ({"control_rate_hz": 300}, "must divide the loop's 1000 Hz, as 333.333 does"),
        ({"control_rate_hz": 3000}, "as 1000 does"),
        ({"control_rate_hz": 0}, "above 0"),
        ({"episode_s": np.nan}, "episode_s"),
    ],
)
def test_bad_argument_is_named(make_env, options, expected):
    with pytest.raises(InputError, match=expected):
        make_env(**options)


def test_bad_call_is_named(make_env):
    env = make_env()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0, 0])
    bad_options = {"no option 'goal'": {"goal": 1}, "3 finite": {"goal_m": [0, 0]}, "beyond": {"start_joints": [3, 0]}}
    for expected, options in bad_options.items():
        with pytest.raises(InputError, match=expected):
            env.reset(options=options)
    env.reset()
    bad_arrays = map(np.array, (0.5, [0.5], [0, 0, 0], [[0], [0]], [1j, 0], ["a", "b"]))
    for action in (0.5, [0.5], [[0, 0]], "ab", None, *bad_arrays):
        with pytest.raises(InputError, match="an action is 2 real numbers"):
            env.step(action)


def test_missing_gymnasium_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "steadyhand.tools.gym", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[gym\]"):
        importlib.import_module("steadyhand.tools.gym")


@pytest.mark.parametrize("mode", ["sync", pytest.param("async", marks=pytest.mark.slow)])
def test_vector_environment_matches_single_ones(make_env, mode):
    options = {"episode_s": 0.1, "control_rate_hz": 50}
    expected = [run_episode(make_env(**options), reach_goal, seed=seed)[0][-1] for seed in (4, 5)]
    envs = gymnasium.make_vec(ENVIRONMENT_ID, 2, mode, **options)
    try:
        observations, _ = envs.reset(seed=4)
        for _ in range(5):
            observations, _, _, is_truncated, _ = envs.step(np.array(list(map(reach_goal, observations))))
        np.testing.assert_array_equal(observations, expected)
        assert is_truncated.all() and not envs.step(envs.action_space.sample())[3].any()
    finally:
        envs.close()


@pytest.mark.parametrize("action_type", ["joints", pytest.param("tensions", marks=pytest.mark.slow)])
def test_streaming_policy_runs_through_client(make_env, make_virtual_lab, action_type):
    env = make_env(action_type=action_type, control_rate_hz=50, episode_s=0.6)
    policy = reach_goal if action_type == "joints" else lambda _: [-0.5, -0.8, -1]
    goal_m = [0.02, 0.03, 0.195]
    expected, _ = run_episode(env, policy, seed=0, options={"goal_m": goal_m})
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    lab.sleep(1.35)
    for _ in range(30):
        env.unwrapped.send_action(lab.continuum, policy(env.unwrapped.read_observation(lab.continuum, goal_m)))
        lab.sleep(0.02)
    tolerances = [0.003] * 2 + [0.1] * 2 + [3e-4] * 6 + [0.3] * 3
    assert (np.abs(env.unwrapped.read_observation(lab.continuum, goal_m) - expected[-1]) < tolerances).all()


def test_exported_feedback_policy_tracks_in_the_loop_as_in_the_environment(make_env, make_virtual_lab, tmp_path):
    example = runpy.run_path(str(EXAMPLE_PATH))
    gains = np.array([0.3, 0.0, -2.0, -1.5])
    env = make_env(action_type="feedback", episode_s=0.8)
    weights = example["build_weights"](gains)
    goal_m = [0.0490, 0.0, 0.1918]
    observations, _ = run_episode(env, lambda state: np.tanh(weights @ state), seed=0, options={"goal_m": goal_m})
    example["export_policy"](gains, env.unwrapped.action_half_ranges, tmp_path / "policy.onnx")

    lab = make_virtual_lab("sim-continuum", f"continuum.control.model={tmp_path / 'policy.onnx'}").client()
    lab.enable()
    lab.sleep(1.35)
    watch = lab.watch("continuum")
    lab.continuum.move_cp(goal_m, env.reset(options={"goal_m": goal_m})[1]["move_duration_s"])
    lab.sleep(0.8)
    records = watch.read()
    assert (records["source"] == FeedbackSource.NETWORK).all()
    errors_rad = records["bend"] - records["setpoint_bend"]
    assert np.abs(errors_rad).max() == pytest.approx(np.abs(observations[:, 4:6]).max(), rel=0.15)


@pytest.mark.slow
def test_training_example_ends_with_a_study(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train_policy.py", str(tmp_path), "8"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    with (tmp_path / "results/trials.csv").open(encoding="utf-8-sig") as file:
        trials = list(csv.DictReader(file))
    assert {trial["controller"] for trial in trials} == {"SDRE", "learnt"}
    assert all(float(trial["rms_tip_error_mm"]) > 0 for trial in trials)
