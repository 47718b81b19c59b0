"""Validates a trained controller on new samples, and in closed loop against the SDRE."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...hal.tendon_rig import build_calibrated_model, design_gains, get_delay_s
from ...models.continuum.circle import sample_paper_circle
from ...models.continuum.control_law import build_modal_transforms
from ...models.continuum.student import Student, TrainingRanges
from ...models.continuum.trial import run_trial
from ...models.kernel import Array
from .rod_trial import build_simulated_rig, generate_joint_path, run_rod_trial
from .sampling import generate_feedback_samples, generate_gain_samples

_SAMPLE_COUNT = 20_000
_MAX_RMS_PERCENT = 3.0
_MAX_ERROR_PERCENT = 25.0
_MAX_FALLBACK_PERCENT = 1.0
_DURATION_S = 8.0
# encoder steps and stiction make any two runs differ
_ERROR_FACTOR = 1.5
_ERROR_MARGIN_MRAD = 0.05
_MODAL_ERROR_STD = 1e-4  # small enough to be within the training range in every mode
_ROD_DURATION_S = 4.0
_TIP_ERROR_FACTOR = 1.1
_TIP_ERROR_MARGIN_MM = 0.01


@dataclass(frozen=True)
class ValidationCheck:
    name: str
    value: float
    limit: float
    unit: str

    @property
    def passed(self) -> bool:
        return self.value <= self.limit


def validate_controller(
    student: Student, config: Continuum, ranges: TrainingRanges, seed: int
) -> list[ValidationCheck]:
    """Compare with the law directly too, since in closed loop the observer hides much of a network's error."""
    rng = np.random.default_rng([seed, 1])  # not the training samples' stream
    if build_calibrated_model(config).link_count == 1:
        return _check_imitation(_compute_errors(student, config, ranges, rng)) + _check_closed_loop(student, config)
    return _check_imitation(_compute_modal_errors(student, config, ranges, rng)) + _check_on_rod(student, config, seed)


def _compute_errors(student: Student, config: Continuum, ranges: TrainingRanges, rng: np.random.Generator) -> Array:
    """Return the error in the feedback of one segment for each sample, relative to the size of its terms."""
    samples = generate_feedback_samples(
        build_calibrated_model(config), design_gains(config).weights, ranges, _SAMPLE_COUNT, rng
    )
    moments = np.array([student.compute_feedback(*row)[0] for row in samples.inputs.view(complex)])
    return np.asarray(np.abs(moments[:, None] - samples.outputs.view(complex)) / samples.error_scales)


def _compute_modal_errors(
    student: Student, config: Continuum, ranges: TrainingRanges, rng: np.random.Generator
) -> Array:
    """Like `_compute_errors`, for several links: in modal coordinates, where the lightest mode counts equally."""
    robot = build_calibrated_model(config)
    tuning = design_gains(config)
    joint_count = robot.joint_count
    samples = generate_gain_samples(robot, tuning, ranges, _SAMPLE_COUNT, rng)
    moment_map, state_map = build_modal_transforms(robot, tuning)
    modal_errors = rng.normal(0, _MODAL_ERROR_STD, samples.inputs.shape)
    inputs = np.zeros((len(modal_errors), 4, 2 * robot.link_count))
    inputs[:, :2, :joint_count] = samples.inputs.reshape(-1, 2, joint_count)
    inputs[:, 2:, :joint_count] = np.linalg.solve(state_map, modal_errors.T).T.reshape(-1, 2, joint_count)
    moments = np.array([student.evaluate_inputs(rows)[0] for rows in inputs.view(complex)]).view(float)
    terms = -samples.outputs.reshape(-1, joint_count, 2 * joint_count) * modal_errors[:, None]
    differences = np.linalg.solve(moment_map, moments[:, :joint_count].T).T - terms.sum(axis=2)
    return np.asarray(np.linalg.norm(differences, axis=1) / np.linalg.norm(terms, axis=(1, 2)))


def _check_imitation(errors: Array) -> list[ValidationCheck]:
    return [
        ValidationCheck(
            "feedback on fresh samples, RMS error", 100 * float(np.sqrt(np.mean(errors**2))), _MAX_RMS_PERCENT, "%"
        ),
        ValidationCheck("feedback on fresh samples, worst error", 100 * float(errors.max()), _MAX_ERROR_PERCENT, "%"),
    ]


def _check_on_rod(student: Student, config: Continuum, seed: int) -> list[ValidationCheck]:
    checks = []
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        model_path = Path(directory, "student.onnx")
        model_path.write_bytes(student.model.to_bytes())
        for index, (name, stiffness, mass) in enumerate((("stiff rod", 1.2, 0.8), ("soft rod", 0.8, 1.2))):
            rig = build_simulated_rig(config, stiffness, mass, Path(directory))
            path = generate_joint_path(config, _ROD_DURATION_S, seed + index)
            sdre_trial = run_rod_trial(rig, None, path)
            if sdre_trial.abort_reason:
                raise InputError(
                    f"{config.name}: the SDRE itself did not complete a path on a simulated rod with {stiffness:g} "
                    f"times the stiffness and {mass:g} times the mass, so no network can be validated: "
                    f"{sdre_trial.abort_reason}"
                )
            trial = run_rod_trial(rig, model_path, path)
            limit_mrad = _ERROR_FACTOR * sdre_trial.link_error_rad * 1e3 + _ERROR_MARGIN_MRAD
            limit_mm = _TIP_ERROR_FACTOR * sdre_trial.tip_error_m * 1e3 + _TIP_ERROR_MARGIN_MM
            checks += [
                ValidationCheck(f"{name}, RMS error", trial.link_error_rad * 1e3, limit_mrad, "mrad"),
                ValidationCheck(f"{name}, RMS tip error", trial.tip_error_m * 1e3, limit_mm, "mm"),
                _check_fallback(name, trial.network_fraction),
            ]
    return checks


def _check_fallback(name: str, network_fraction: float) -> ValidationCheck:
    return ValidationCheck(f"{name}, fallback ticks", 100 * (1 - network_fraction), _MAX_FALLBACK_PERCENT, "%")


def _check_closed_loop(student: Student, config: Continuum) -> list[ValidationCheck]:
    robot = build_calibrated_model(config)
    tuning = design_gains(config)
    time_s = np.arange(0, _DURATION_S, 1 / tuning.rate_hz)
    # A quarter of the tension range leaves a margin for a stiffer plant, friction and tendon placement error.
    available_moment_nm = (tuning.max_tension_n - tuning.pretension_n) * robot.tendon_radius_m / 4
    amplitude_rad = min(0.8 * config.limits.bend_rad, available_moment_nm / robot.bending_stiffness_nm)
    circle = sample_paper_circle(time_s) * min(1.0, amplitude_rad / float(np.abs(sample_paper_circle(0.0))))
    rose_curve = amplitude_rad * np.sin(np.pi * time_s / 4) ** 3 * np.exp(0.7j * time_s)
    checks = []
    for name, reference, plant, start in (
        ("step onto the circle", circle, robot, circle[0] * 0.9),
        ("through straight, stiff plant", rose_curve, robot.mismatched(1.2, 0.8), 0j),
        ("through straight, soft plant", rose_curve, robot.mismatched(0.8, 1.2), 0j),
    ):
        network_trial, sdre_trial = (
            run_trial(
                robot,
                tuning,
                reference,
                plant=plant,
                student=memory,
                start=start,
                delay_s=get_delay_s(config),
                counts_per_turn=config.motors.counts_per_turn,
            )
            for memory in (student.buffer, None)
        )
        limit_mrad = _ERROR_FACTOR * sdre_trial.rms_error_rad * 1e3 + _ERROR_MARGIN_MRAD
        checks += [
            ValidationCheck(f"{name}, RMS error", network_trial.rms_error_rad * 1e3, limit_mrad, "mrad"),
            _check_fallback(name, network_trial.network_fraction),
        ]
    return checks
