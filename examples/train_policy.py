"""Learn the continuum robot's feedback in the Gymnasium environment, export it, and compare it with the SDRE.

    python examples/train_policy.py [OUTPUT_DIRECTORY [EVALUATION_COUNT]]

The policy is one tanh layer, with the same four gains for x and y. A direct search maximises its reward on two moves
of the simulated rod, one with 3 g on its tip. The study then scores it on what it has not seen: the paper's circle,
other seeds, and 5 g. It needs `pip install -e '.[gym]'`.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.optimize import minimize

TRAINING_LOADS_KG = (0.0, 0.003)
EPISODE_S = 2.5
INPUT_SCALES = np.array([10.0, 20.0, 0.02, 1.0])  # of the bend, its rate, the error and its rate, in rad and rad/s
INITIAL_GAINS = np.array([0.0, 0.0, -1.0, -1.0])
GAIN_BOUNDS = [(-20, 20), (-20, 20), (-10, 0), (-10, -1)]  # unbounded, the search trades damping for reward
STUDY = """title = "A learnt policy and the SDRE"
rig = "sim-continuum"
seed_count = 5
duration_s = 5
measures = ["rms_tip_error_mm", "rms_error_mrad", "network_share"]  # the share is below 1 after a fallback
compare = ["controller"]

[settings]
"continuum.sim.plant" = "rod"

[conditions]
"continuum.sim.tip_load_kg" = [0, 0.005]
controller = [
    { label = "SDRE", "continuum.control.controller" = "sdre" },
    { label = "learnt", "continuum.control.model" = "policy.onnx" },
]
"""


def build_weights(gains):
    """Return the matrix from an observation to the action's argument of tanh."""
    return np.kron(gains / INPUT_SCALES, np.eye(2))


def compute_mean_reward(envs, gains):
    weights = build_weights(gains)
    total_reward = 0.0
    for seed, env in enumerate(envs, 100):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(np.tanh(weights @ observation))
            total_reward += reward * env.unwrapped.dt
    return total_reward / (len(envs) * EPISODE_S)


def export_policy(gains, max_moments_nm, path):
    """Write a graph from the observation to the moment in N·m, which `continuum.control.model` can name."""
    constants = {"weights": build_weights(gains).T, "max_moments": max_moments_nm}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["state", "weights"], ["activation"]),
            helper.make_node("Tanh", ["activation"], ["action"]),
            helper.make_node("Mul", ["action", "max_moments"], ["moment"]),
        ],
        "policy",
        [helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, [1, 8])],
        [helper.make_tensor_value_info("moment", onnx.TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in constants.items()],
    )
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def make_environment(load_kg):
    return gymnasium.make(
        "steadyhand.tools.gym:Steadyhand/ContinuumReach-v0",
        rig="sim-continuum",
        settings={"continuum.sim.plant": "rod", "continuum.sim.tip_load_kg": load_kg},
        action_type="feedback",
        episode_s=EPISODE_S,
    )


def train_policy(path, evaluation_count):
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(make_environment(load_kg)) for load_kg in TRAINING_LOADS_KG]
        print(f"Mean reward before training: {compute_mean_reward(envs, INITIAL_GAINS):.3f}", flush=True)
        simplex = INITIAL_GAINS + np.vstack([np.zeros(4), -0.5 * np.eye(4)])
        options = {"maxfev": evaluation_count, "initial_simplex": simplex}
        result = minimize(
            lambda gains: -compute_mean_reward(envs, gains),
            INITIAL_GAINS,
            method="Nelder-Mead",
            bounds=GAIN_BOUNDS,
            options=options,
        )
        print(f"After {result.nfev} evaluations: {-result.fun:.3f}, with the gains {result.x.round(2)}", flush=True)
        export_policy(result.x, envs[0].unwrapped.action_half_ranges, path)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "learnt-policy")
    output_directory.mkdir(parents=True, exist_ok=True)
    train_policy(output_directory / "policy.onnx", int(sys.argv[2]) if len(sys.argv) > 2 else 60)
    (output_directory / "study.toml").write_text(STUDY, encoding="utf-8")
    command = [sys.executable, "-m", "steadyhand", "study", "study.toml", "--output", "results"]
    sys.exit(subprocess.run(command, cwd=output_directory, check=False).returncode)
