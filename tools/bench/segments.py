"""The SDRE step of `sim-three-segment` beside library solvers and its student, and its whole tick."""

import itertools
import math
import time
from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_continuous_are

from ...configs.continuum import Continuum
from ...configs.rig import load_rig
from ...daemon.virtual import VirtualLab
from ...hal.tendon_rig import build_continuum_model, design_gains
from ...models.continuum.chain_dynamics import compute_terms, pack_chain_model
from ...models.continuum.chain_riccati import apply_chain_gain, build_mode_shapes, update_chain_gain
from ...models.continuum.controller import (
    ControllerState,
    compute_moment,
    pack_controller,
    reset_controller,
    set_tracking_reference,
)
from ...models.continuum.link_algebra import Links
from ...models.continuum.observer import update_observer
from ...models.continuum.routing import allocate_moments
from ...models.continuum.setpoint_filter import FeedbackSource
from ...models.continuum.student import NO_STUDENT, compute_student_feedback, get_default_model_path, load_student
from ...models.kernel import Array, Record, compile_entry_point, kernel
from ...models.network.program import Program
from .measure import ROUND_COUNT, BenchmarkResult, compare_back_to_back, compare_with_budget

_RIG = "sim-three-segment"
_DT_S = 0.001
_TICK_BUDGET_US = 200.0
_ROUND_S = 1.0
_IDLE_S = 0.0005  # before each timed tick, so that the caches are as cold as in the daemon
Solver = Callable[[Array, Array, Array], Array]
"""Takes A, B and Q, for R = I."""


@kernel(_nrt=False)
def step_controller(controller: ControllerState, student: Program, sample: Links, tension_n: Array) -> None:
    """`sample` has rows of the measured bends, the applied moments, and the goal with its rate and acceleration."""
    update_observer(controller["observer"], sample[0], sample[1], _DT_S, True)
    for link in range(controller["link_count"]):
        set_tracking_reference(controller, link, sample[2, link], sample[3, link], sample[4, link])
    compute_moment(controller, student, _DT_S)
    allocate_moments(controller["routing"], controller["moment"], tension_n)


def generate_samples(link_count: int) -> Links:
    """Return 2 s of segments that circle at up to 1.9 rad/s, measured with an encoder's noise."""
    turn_rad_s = math.pi * np.resize([1, -1], link_count)
    goals = 0.6 * np.exp(1j * (turn_rad_s * _DT_S * np.arange(2000)[:, None] + np.arange(link_count)))
    noise = np.random.default_rng(0).normal(0, 3e-4, (len(goals), 2 * link_count)).view(np.complex128)
    return np.stack([goals + noise, 0 * goals, goals, 1j * turn_rad_s * goals, -(turn_rad_s**2) * goals], axis=1)


def _make_step_pair(config: Continuum, solve: Solver) -> tuple[Callable[[], object], Callable[[], object]]:
    """Return our whole step, and a peer that only computes the feedback, from our compiled model and our estimate."""
    robot = build_continuum_model(config)
    tuning = design_gains(config)
    n = robot.joint_count
    samples = generate_samples(robot.link_count)
    tension_n = np.zeros(robot.motor_count)
    controller = pack_controller(robot, tuning)
    observer = controller["observer"]
    reset_controller(controller, samples[0, 0], samples[0, 1])
    next_sample = itertools.cycle(samples).__next__

    def step_kernel() -> None:
        step_controller(controller, NO_STUDENT, next_sample(), tension_n)

    model = pack_chain_model(robot)
    shapes = build_mode_shapes(tuning)
    inverse_shapes = np.linalg.inv(shapes)
    q_bend, q_rate, r = tuning.weights
    a = np.eye(2 * n, k=n)
    b = np.zeros((2 * n, n))
    q = np.diag(np.repeat([q_bend, q_rate], n))

    def step_peer() -> Array:
        compute_terms(model, observer["bend"], observer["rate"])
        to_modes = shapes @ np.linalg.inv(model["mass"][:n, :n])
        a[n:, n:] = -to_modes @ model["coriolis"][:n, :n] @ inverse_shapes
        b[n:] = to_modes @ shapes.T / math.sqrt(r)
        errors = [shapes @ controller[name].view(float)[:n] for name in ("error", "error_rate")]
        return np.asarray(shapes.T @ (b.T @ (solve(a, b, q) @ np.concatenate(errors))) / -math.sqrt(r))

    for _ in range(100):
        step_kernel()
        feedback = controller["feedback"].view(float)[:n]
        np.testing.assert_allclose(feedback, step_peer(), atol=1e-5 * np.abs(feedback).max())
    return step_kernel, step_peer


@kernel(_nrt=False)
def _solve_feedback(controller: ControllerState, inputs: Links) -> None:
    model = controller["observer"]["model"]
    compute_terms(model, inputs[0], inputs[1])
    update_chain_gain(controller["riccati"], model["mass"], model["coriolis"])
    apply_chain_gain(controller["riccati"], inputs[2], inputs[3], controller["feedback"])


def _compare_student(config: Continuum) -> list[BenchmarkResult]:
    """Compare the shipped student with the SDRE: from the state to the feedback, and within the whole step."""
    robot = build_continuum_model(config)
    tuning = design_gains(config)
    student = load_student(get_default_model_path(robot.segment_count), robot, tuning.weights).buffer
    assert student is not None
    samples = generate_samples(robot.link_count)
    tension_n = np.zeros(robot.motor_count)
    network, sdre = (pack_controller(robot, tuning) for _ in range(2))
    network["requested_source"] = FeedbackSource.NETWORK
    for controller in (network, sdre):
        reset_controller(controller, samples[0, 0], samples[0, 1])
    inputs = []
    for sample in samples:
        step_controller(network, student, sample, tension_n)
        inputs.append(network["external_inputs"][:, : robot.link_count].copy())
    moment = np.zeros(robot.link_count, np.complex128)
    joint_count = robot.joint_count
    evaluate = compile_entry_point(compute_student_feedback, student, inputs[0], joint_count, moment)
    solve = compile_entry_point(_solve_feedback, sdre, inputs[0])
    step = compile_entry_point(step_controller, sdre, student, samples[0], tension_n)
    network_inputs, sdre_inputs, network_samples, sdre_samples = map(itertools.cycle, [inputs] * 2 + [[*samples]] * 2)
    rows = [
        compare_back_to_back(
            "segments-student",
            lambda: evaluate(student, next(network_inputs), joint_count, moment),
            lambda: solve(sdre, next(sdre_inputs)),
            "our SDRE, from the state to the feedback",
        ),
        compare_back_to_back(
            "segments-student-step",
            lambda: step(network, student, next(network_samples), tension_n),
            lambda: step(sdre, student, next(sdre_samples), tension_n),
            "our SDRE, both with the observer, feed-forward and tensions",
        ),
    ]
    assert (network["source"], sdre["source"]) == (FeedbackSource.NETWORK, FeedbackSource.SDRE)
    return rows


def _measure_tick_p99_us() -> list[float]:
    """Time the step's estimate, control and limits, with the SDRE, on a path that the camera corrects."""
    durations_ns = []
    with VirtualLab(load_rig(_RIG, ["continuum.control.controller=sdre", "continuum.sim.tip_load_kg=0.005"])) as lab:
        client = lab.client()
        client.enable()
        time_s = np.arange(0, ROUND_COUNT * _ROUND_S + 1, 0.04)
        points_m = np.column_stack([0.05 * np.cos(time_s), 0.05 * np.sin(time_s), 0.19 + 0.005 * np.sin(2 * time_s)])
        client.continuum.move_cp(points_m[0]).wait()
        client.continuum.play(np.column_stack([time_s, points_m]))
        step = lab.runners["continuum"].step
        compute_command = step.compute_command
        limit_command = step.limit_command

        def run_timed_tick(record: Record) -> None:
            time.sleep(_IDLE_S)
            start_ns = time.perf_counter_ns()
            compute_command(record)
            limit_command(record)
            durations_ns.append(time.perf_counter_ns() - start_ns)

        vars(step).update(compute_command=run_timed_tick, limit_command=lambda record: None)
        client.sleep(ROUND_COUNT * _ROUND_S)
    return [float(np.percentile(part, 99)) / 1e3 for part in np.array_split(durations_ns, ROUND_COUNT)]


def run() -> list[BenchmarkResult]:
    from slycot import sb02md

    config = load_rig(_RIG).find_devices(Continuum)["continuum"]
    scipy_pair = _make_step_pair(config, lambda a, b, q: solve_continuous_are(a, b, q, np.eye(b.shape[1])))
    slycot_pair = _make_step_pair(config, lambda a, b, q: sb02md(len(a), a, b @ b.T, q.copy(), "C")[0])
    return [
        compare_back_to_back("segments", *scipy_pair, "SciPy's solve_continuous_are, on our compiled model"),
        compare_back_to_back("segments-slycot", *slycot_pair, "slycot's sb02md, on our compiled model"),
        *_compare_student(config),
        compare_with_budget("segments-tick", _measure_tick_p99_us(), _TICK_BUDGET_US, "us", "At the 99th percentile"),
    ]
