"""The joints and tensions that an environment uses: ranges in which the daemon accepts every combination."""

import itertools

import numpy as np

from ...configs.continuum import Continuum
from ...hal.tendon_reach import PLANES_RAD, TensionModel, compute_reachable_bend
from ...hal.tendon_rig import build_continuum_model, compute_pretensions_n
from ...models.kernel import Array

_JOINT_FRACTION = 0.95  # of the limits, which leaves margin for overshoot
_TENSION_FRACTION = 0.75  # of the bend limit, which leaves margin for gravity and a softer backbone


def compute_joint_ranges(config: Continuum) -> tuple[Array, Array]:
    """Return each joint's centre and half range. A segment's x and y have the radius of a disc as their half range."""
    tension_model = TensionModel(config)
    robot = tension_model.robot
    bend_rad = compute_reachable_bend(config)
    if robot.segment_count > 1:  # an S shape needs more tension than an arc
        signs = np.array(list(itertools.product((-1, 1), repeat=robot.segment_count)))
        unit_shapes = np.exp(1j * PLANES_RAD)[:, None, None] * signs
        candidates_rad = np.linspace(bend_rad, 0, 41)
        bend_rad = next((one for one in candidates_rad if tension_model.can_hold(one * unit_shapes).all()), 0.0)
    centres = np.zeros(robot.joint_count)
    half_ranges = np.full(robot.joint_count, bend_rad)
    if stage := robot.stage:
        centres[-1] = stage.centre_m
        half_ranges[-1] = stage.max_m - stage.centre_m
    return centres, _JOINT_FRACTION * half_ranges


def compute_tension_ranges(config: Continuum) -> tuple[Array, Array]:
    """Return each tendon's centre and half range, in N. The lowest tension is the pretension."""
    robot = build_continuum_model(config)
    pretensions_n = np.repeat(compute_pretensions_n(config, robot), [one.tendons for one in robot.segments])
    stiffness_nm = np.array([[segment.bending_stiffness_nm] for segment in robot.segments])
    bend_per_n = (robot.moment_arms_m[::2] + 1j * robot.moment_arms_m[1::2]) / stiffness_nm
    projections = (np.exp(1j * PLANES_RAD)[:, None, None] * bend_per_n).real
    available_rad = _TENSION_FRACTION * config.limits.bend_rad - projections @ pretensions_n
    range_n = max(0.0, (available_rad / projections.clip(min=0.0).sum(axis=-1)).min())
    half_ranges_n = np.minimum(range_n, config.limits.tension_n - pretensions_n) / 2
    return pretensions_n + half_ranges_n, half_ranges_n


def sample_joints(generator: np.random.Generator, centres: Array, half_ranges: Array) -> Array:
    """Return joints that are uniform in each segment's disc, and in the stage's range."""
    segment_count, stage_count = divmod(len(centres), 2)
    bends = np.sqrt(generator.random(segment_count)) * np.exp(2j * np.pi * generator.random(segment_count))
    return centres + half_ranges * np.append(bends.view(np.float64), generator.uniform(-1, 1, stage_count))
