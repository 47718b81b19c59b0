"""Distils one robot's SDRE: samples it, trains teachers on the samples, and trains students on both.

One segment gets the paper's case 4, a teacher and a student for each axis of the moment. Several links get one teacher
and one student of the gains, since a network of this size cannot also learn their product with a dozen errors.
"""

from dataclasses import asdict

import numpy as np

from ...configs.continuum import Continuum
from ...hal.tendon_rig import build_continuum_model, design_gains
from ...models.continuum.control_law import build_modal_transforms
from ...models.continuum.student import (
    BASE_FRAME,
    BENDING_PLANE_FRAME,
    CONTROLLER_KIND,
    GAINS_OUTPUT,
    MOMENT_OUTPUT,
    Student,
    TrainingRanges,
    collect_model_parameters,
)
from ...models.network.model_file import ModelFile, make_model
from ..progress import ProgressCallback, make_stage_callback
from .perceptrons import GAIN_STUDENT, GAIN_TEACHER, STUDENT, TEACHER, Perceptrons, PerceptronSpec, seed_torch
from .sampling import ControlSamples, generate_feedback_samples, generate_gain_samples
from .validation import ValidationCheck, validate_controller

_SAMPLES_PER_STEP = 16
_GAIN_SAMPLES_PER_STEP = 8  # each takes a Riccati solve from a cold start
_MAX_SAMPLE_COUNT = 200_000
_BEND_MARGIN_RAD = 0.2  # for overshoot at the edge of the workspace
_SPEED_FACTOR = 1.5
_RATE_RAD_S = 12.0
_MIN_GAIN_RATE_RAD_S = 3.0
_ERROR_RAD = 0.5


def train_controller(
    config: Continuum, steps: int, seed: int, report_progress: ProgressCallback
) -> tuple[ModelFile, list[ValidationCheck]]:
    robot = build_continuum_model(config)
    tuning = design_gains(config)
    rate_rad_s = max(_RATE_RAD_S, _SPEED_FACTOR * config.limits.speed_rad_s)
    ranges = TrainingRanges(config.limits.bend_rad + _BEND_MARGIN_RAD, rate_rad_s, _ERROR_RAD, rate_rad_s)
    seed_torch(seed)
    rng = np.random.default_rng(seed)

    def distil_students(
        teacher: PerceptronSpec, student: PerceptronSpec, network_count: int, samples: ControlSamples
    ) -> Perceptrons:
        """The students train for `steps` steps, and the teachers for a quarter of that."""
        teachers = Perceptrons(teacher, network_count, samples)
        teachers.fit(steps // 4, make_stage_callback(report_progress, 0, 0.35, "teachers"))
        students = Perceptrons(student, network_count, samples)
        return students.fit(steps, make_stage_callback(report_progress, 0.35, 0.9, "students"), teachers)

    if robot.link_count == 1:
        output = MOMENT_OUTPUT
        sample_count = min(_MAX_SAMPLE_COUNT, 1000 + _SAMPLES_PER_STEP * steps)
        samples = generate_feedback_samples(robot, tuning.weights, ranges, sample_count, rng)
        students = distil_students(TEACHER, STUDENT, 2, samples)
        graph = students.build_graph("students", output)
    else:
        output = GAINS_OUTPUT
        ranges = ranges._replace(rate_rad_s=max(_MIN_GAIN_RATE_RAD_S, _SPEED_FACTOR * config.limits.speed_rad_s))
        sample_count = min(_MAX_SAMPLE_COUNT, 1000 + _GAIN_SAMPLES_PER_STEP * steps)
        samples = generate_gain_samples(robot, tuning, ranges, sample_count, rng)
        students = distil_students(GAIN_TEACHER, GAIN_STUDENT, 1, samples)
        moment_map, state_map = build_modal_transforms(robot, tuning)
        graph = students.build_graph("student", output, np.kron(moment_map.T, state_map).astype(float))
    details = {
        "robot": collect_model_parameters(robot, tuning.weights),
        "output": output,
        "frame": BENDING_PLANE_FRAME if output == MOMENT_OUTPUT and robot.is_symmetric else BASE_FRAME,
        "ranges": ranges._asdict(),
        "training": {"steps": steps, "seed": seed, "parameters": students.count_parameters()},
    }
    report_progress(0.9, "validating")
    checks = validate_controller(
        Student(make_model(graph, CONTROLLER_KIND, details), robot, tuning.weights), config, ranges, seed
    )
    return make_model(graph, CONTROLLER_KIND, details | {"scores": [asdict(check) for check in checks]}), checks
