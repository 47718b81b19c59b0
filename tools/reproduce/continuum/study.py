"""Every controller on the paper's circle, scored against the SDRE."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ....models.continuum.circle import CIRCLE_PERIOD_S
from ....models.continuum.paper_law import PaperLaw, apply_gains, build_paper_inputs, convert_torques_to_moment
from ....models.continuum.riccati import CostWeights
from ....models.continuum.robot import Robot
from ....models.continuum.student import DEFAULT_MODEL_PATH, load_student
from ....models.network.model_file import ModelFile
from ....models.network.network import Network
from ...parallel import Job, run_in_processes
from ...progress import ProgressCallback
from ...train.sampling import ControlSamples, generate_paper_samples
from .circle import START_BEND, CircleRun, ControlLaw, make_bend_law, run_circle

TABLE_4 = {
    "case 1": (1.25e-3, 1.01e-5),
    "case 2": (3.1e-4, 5.28e-6),
    "case 3": (7.3e-4, 8.69e-6),
    "case 4": (2.5e-4, 6.525e-6),
}
OUTPUT_FORMS = ("torques", "gains")
_SAMPLE_COUNT = 200_000

type _TrainedCase = tuple[str, int, ModelFile, CircleRun]
"""The name, the parameter count, the network and its run."""


@dataclass(frozen=True)
class NetworkScore:
    name: str
    output: str
    mse_q1: float
    mse_q2: float
    published_mse_q1: float | None
    published_mse_q2: float | None
    parameters: int
    call_us: float
    """The duration of one evaluation, called repeatedly from Python."""


@dataclass
class Study:
    sdre_run: CircleRun
    sdre_call_us: float
    scores: list[NetworkScore] = field(default_factory=list)
    runs: dict[tuple[str, str], CircleRun] = field(default_factory=dict)
    models: dict[tuple[str, str], ModelFile] = field(default_factory=dict)


def run_study(
    robot: Robot,
    weights: CostWeights,
    training_fraction: float,
    duration_s: float,
    seed: int,
    report_progress: ProgressCallback,
) -> Study:
    """Train and score every case. `training_fraction` scales the number of samples and training steps."""
    law = PaperLaw(robot, weights)
    start_state = build_paper_inputs(START_BEND, 0j, START_BEND, 0j)[None, :4]
    study = Study(
        run_circle(robot, law.compute_moment, duration_s), _measure_call_us(lambda: law.compute_gains(start_state))
    )

    all_samples = generate_paper_samples(law, round(_SAMPLE_COUNT * training_fraction), np.random.default_rng(seed))
    jobs: dict[str, Job[list[_TrainedCase]]] = {
        output_form: partial(_train_and_run_cases, robot, samples, output_form, training_fraction, duration_s, seed)
        for output_form, samples in zip(OUTPUT_FORMS, all_samples, strict=True)
    }
    for output_form, cases in zip(OUTPUT_FORMS, run_in_processes(jobs, report_progress), strict=True):
        for name, parameter_count, model, run in cases:
            published: tuple[float | None, float | None] = TABLE_4.get(name, (None, None))
            study.scores.append(
                NetworkScore(
                    name,
                    output_form,
                    *run.compute_mse(study.sdre_run),
                    *published,
                    parameter_count,
                    _measure_call_us(Network(model).run),
                )
            )
            study.runs[name, output_form] = run
            study.models[name, output_form] = model
    study.scores.append(score_default_model(robot, weights, duration_s))
    return study


def score_default_model(robot: Robot, weights: CostWeights, duration_s: float = CIRCLE_PERIOD_S) -> NetworkScore:
    """Score the daemon's default network against the SDRE, both in θ coordinates."""
    student = load_student(DEFAULT_MODEL_PATH, robot, weights)
    student_run, sdre_run = (
        run_circle(robot, make_bend_law(robot, weights, candidate), duration_s) for candidate in (student, None)
    )
    parameter_count = student.model.metadata["training"]["parameters"]
    return NetworkScore(
        "shipped",
        "feedback",
        *student_run.compute_mse(sdre_run),
        *TABLE_4["case 4"],
        parameter_count,
        _measure_call_us(student.network.run),
    )


def _train_and_run_cases(
    robot: Robot,
    samples: ControlSamples,
    output_form: str,
    training_fraction: float,
    duration_s: float,
    seed: int,
    report_progress: ProgressCallback,
) -> list[_TrainedCase]:
    from ...train.perceptrons import seed_torch
    from .cases import train_cases

    seed_torch(seed)
    return [
        (name, parameter_count, model, run_circle(robot, _make_network_law(Network(model), output_form), duration_s))
        for name, parameter_count, model in train_cases(samples, output_form, training_fraction, report_progress)
    ]


def _make_network_law(network: Network, output_form: str) -> ControlLaw:
    def compute_moment(bend: complex, rate: complex, goal: complex, goal_rate: complex) -> complex:
        inputs = network.input[0] = build_paper_inputs(bend, rate, goal, goal_rate)
        network.run()
        outputs = network.output[0].astype(float)
        torques = outputs if output_form == "torques" else apply_gains(outputs.reshape(2, -1), inputs[4:])
        return convert_torques_to_moment(inputs, torques)

    return compute_moment


def _measure_call_us(call: Callable[[], object], call_count: int = 100) -> float:
    return min(timeit.repeat(call, number=call_count, repeat=7)) / call_count * 1e6
