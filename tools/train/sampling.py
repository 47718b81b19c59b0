"""Generates training samples: random inputs, and the SDRE law's outputs for them."""

from dataclasses import dataclass

import numpy as np

from ...models.continuum.control_law import sample_control_law, sample_modal_gains
from ...models.continuum.paper_law import PaperLaw
from ...models.continuum.riccati import CostWeights
from ...models.continuum.robot import Robot
from ...models.continuum.student import TrainingRanges
from ...models.continuum.tuning import ControllerTuning
from ...models.kernel import Array

_RATE_DECADES = 2
_ERROR_DECADES = 3
_PAPER_LOW = (0.0, 0.1, -12.0, -12.0, -0.5, -0.5, -12.0, -12.0)
_PAPER_HIGH = (2 * np.pi, 1.6, 12.0, 12.0, 0.5, 0.5, 12.0, 12.0)


@dataclass(frozen=True)
class ControlSamples:
    inputs: Array
    outputs: Array
    error_scales: Array | None = None
    """The divisor of each row's errors. Default: each output's standard deviation."""
    anchors: Array | None = None
    """If set, the prediction is the network's output at `inputs` minus its output at `anchors`."""


def generate_feedback_samples(
    robot: Robot, weights: CostWeights, ranges: TrainingRanges, sample_count: int, rng: np.random.Generator
) -> ControlSamples:
    """Sample −K(x)·e, in the bending plane's frame if `robot` is symmetric. Errors are scaled by its magnitude."""
    magnitudes = np.sqrt(rng.random((sample_count, 4))) * ranges
    magnitudes[:, 0] = rng.random(sample_count) * ranges.bend_rad
    for column, decades in enumerate((_RATE_DECADES, _ERROR_DECADES, _ERROR_DECADES), start=1):
        magnitudes[:, column] *= _sample_scale_factors(sample_count, decades, rng)
    directions = rng.uniform(0, 2 * np.pi, (sample_count, 4))
    if robot.is_symmetric:
        directions[:, 0] = 0
    inputs = (magnitudes * np.exp(1j * directions)).view(float)
    feedback_terms = -sample_control_law(robot, weights, inputs[:, :4])[0] * inputs[:, None, 4:]
    anchors = inputs * np.repeat([1, 0], 4)
    return ControlSamples(
        inputs, feedback_terms.sum(axis=2), np.linalg.norm(feedback_terms, axis=(1, 2))[:, None], anchors
    )


def generate_gain_samples(
    robot: Robot, tuning: ControllerTuning, ranges: TrainingRanges, sample_count: int, rng: np.random.Generator
) -> ControlSamples:
    """Sample the modal gains of several links, row by row. Errors are scaled by the RMS of a sample's gains."""
    shape = (sample_count, 2, robot.segment_count)
    magnitudes = np.sqrt(rng.random(shape)) * [[ranges.bend_rad], [ranges.rate_rad_s]]
    # Independent segments are rarely all near straight or all slow, so each sample is also scaled as a whole.
    magnitudes[:, 0] *= np.minimum(rng.uniform(0, 2, (sample_count, 1)), 1)
    magnitudes[:, 1] *= _sample_scale_factors(sample_count, _RATE_DECADES, rng)[:, None]
    states = (magnitudes * np.exp(2j * np.pi * rng.random(shape))).view(float)
    if robot.stage:  # the gains do not depend on the stage's state, and a network ignores a constant input
        states = np.pad(states, ((0, 0), (0, 0), (0, 1)))
    inputs = states.reshape(sample_count, -1)
    gains = sample_modal_gains(robot, tuning, inputs).reshape(sample_count, -1)
    is_solved = np.isfinite(gains).all(axis=1)
    gains = gains[is_solved]
    return ControlSamples(inputs[is_solved], gains, np.sqrt(np.mean(gains**2, axis=1, keepdims=True)))


def generate_paper_samples(
    law: PaperLaw, sample_count: int, rng: np.random.Generator
) -> tuple[ControlSamples, ControlSamples]:
    """Return the same inputs [x, e] with each of the paper's output forms: torques, and gains."""
    inputs = rng.uniform(_PAPER_LOW, _PAPER_HIGH, (sample_count, 8))
    inputs[:, 2:4] *= _sample_scale_factors(sample_count, _RATE_DECADES, rng)[:, None]
    inputs[:, 4:] *= _sample_scale_factors(sample_count, _ERROR_DECADES, rng)[:, None]
    return ControlSamples(inputs, law.compute_torques(inputs)), ControlSamples(
        inputs, law.compute_gains(inputs[:, :4]).reshape(sample_count, -1)
    )


def _sample_scale_factors(sample_count: int, decades: int, rng: np.random.Generator) -> Array:
    """Return factors that shrink 70 % of samples: the closed loop operates near zero, where uniform ones are rare."""
    return np.where(rng.random(sample_count) < 0.7, 10 ** rng.uniform(-decades, 0, sample_count), 1.0)
