"""The shape model of the continuum robot that a rig describes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from ..configs.continuum import Continuum, Segment, Tendons
from ..configs.errors import InputError
from ..configs.shape_calibration import ShapeCalibration
from ..models.continuum.kinematics import convert_rpy_to_matrix
from ..models.continuum.robot import Robot
from ..models.continuum.shape import DIRECTION_COUNT, Shape
from ..models.continuum.shape_parameters import ShapeParameters, apply_parameters
from ..models.continuum.tendons import allocate_tensions, pack_tendons
from ..models.geometry import IDENTITY
from ..models.kernel import Array
from ..models.record_fields import build_dtype


def build_shape(config: Continuum, pretensions_n: Sequence[float], stiffness_factor: float = 1.0) -> Shape:
    """Return a new shape model, with the rig's `shape_calibration`. `pretensions_n` has a tension for each segment."""
    shape = build_uncalibrated_shape(config, pretensions_n, stiffness_factor)
    if config.shape_calibration:
        segments = config.resolve_segments()
        passages = compute_passages(segments)
        encoder_map = compute_encoder_map(segments)
        # The encoder map inverts the moment arms' transpose, so its own transpose converts moments to tensions.
        stiffnesses_n_m = [tendons.stiffness_n_m or math.inf for _, _, tendons in segments for _ in tendons.angles_rad]
        known_compliance = encoder_map / stiffnesses_n_m @ encoder_map.T
        parameters = _load_shape_parameters(config.shape_calibration, segments)
        apply_parameters(shape, parameters, passages, encoder_map, known_compliance)
    return shape


def count_tendons(segments: Sequence[Segment]) -> tuple[int, ...]:
    return tuple(len(segment.tendons.angles_rad) for segment in segments)


def _load_shape_parameters(path: Path, segments: Sequence[Segment]) -> ShapeParameters:
    calibration = ShapeCalibration.load(path)
    tendon_counts = count_tendons(segments)
    if calibration.tendon_counts != tendon_counts:
        raise InputError(
            f"{path} is for segments with {list(calibration.tendon_counts)} tendons, and the rig's have "
            f"{list(tendon_counts)}; run `steadyhand calibrate shape` for this rig"
        )
    parameters = {key: np.array(getattr(calibration, key)) for key in ShapeParameters.__required_keys__}
    for key, values in parameters.items():
        is_per_tendon = key.startswith("tendon") and key != "tendon_stiffnesses_n_m"
        expected_count = sum(tendon_counts) if is_per_tendon else len(segments)
        if values.ndim and not key.startswith(("root", "tip")) and len(values) != expected_count:
            raise InputError(f"{path}: {key} has {len(values)} entries, and the rig needs {expected_count}")
    return cast(ShapeParameters, parameters)


def build_uncalibrated_shape(config: Continuum, pretensions_n: Sequence[float], stiffness_factor: float = 1.0) -> Shape:
    segments = config.resolve_segments()
    shape: Shape = np.zeros(1, build_dtype(Shape))[0]
    shape["segment_count"] = len(segments)
    shape["joint_count"] = 2 * len(segments) + (config.insertion is not None)
    shape["marker_offset_m"] = config.marker_offset_m
    shape["max_bend_rad"] = config.limits.bend_rad
    if config.insertion:
        shape["insertion_range_m"] = config.insertion.min_m, config.insertion.max_m
    shape["gravity_m_s2"] = -9.81 * convert_rpy_to_matrix(config.base_rpy_rad)[2]
    shape["gravity_factor"] = 1.0
    shape["root_attitude"] = IDENTITY
    shape["step_gains"] = 1.0
    shape["bend_per_joint"] = np.eye(len(shape["bend_per_joint"]))
    shape["terms_per_joint"][:, 0] = shape["bend_per_joint"]

    distal_kg = config.tip_mass_kg
    for index, (backbone, disks, tendons) in reversed(list(enumerate(segments))):
        tube = Robot(backbone.length_m, backbone.radius_m, backbone.bore_radius_m, backbone.youngs_modulus_pa)
        area_m2 = math.pi * (backbone.radius_m**2 - backbone.bore_radius_m**2)
        distributed_kg = backbone.density_kg_m3 * area_m2 * backbone.length_m + disks.count * disks.mass_kg
        shape["length_m"][index] = backbone.length_m
        shape["stiffness_nm"][index] = stiffness_factor * tube.bending_stiffness_nm
        shape["distributed_kg"][index] = distributed_kg
        # Each disk is at the end of its gap, which moves half a disk from the segment's start to its end.
        shape["end_load_kg"][index] = distal_kg + disks.mass_kg / 2
        distal_kg += distributed_kg
        shape["tendon_radius_m"][index] = tendons.radius_m
        shape["pretension_n"][index] = pretensions_n[index] * len(tendons.angles_rad)
        shape["softening_m"][index] = backbone.length_m / (12 * disks.count**2)
        shape["cubic_gain"][index] = 1 / (24 * disks.count**2)  # a tendon is a chord of each gap's arc
        shape["max_moment_nm"][index] = _compute_max_moments(tendons, pretensions_n[index], config.limits.tension_n)

    # The chords shorten all tendons alike, which the encoders read as a bend unless the tendons are evenly spread.
    shortening_m = compute_passages(segments) * shape["softening_m"][: len(segments)] / 2
    shape["bend_per_square"][: 2 * len(segments), : len(segments)] = -compute_encoder_map(segments) @ shortening_m
    return shape


def compute_passages(segments: Sequence[Segment]) -> Array:
    """Return a matrix with a row for each tendon, which is 1 in the column of each segment that the tendon passes."""
    return np.repeat(np.tri(len(segments)), count_tendons(segments), axis=0)


def compute_encoder_map(segments: Sequence[Segment]) -> Array:
    """Return the matrix from wound lengths to bends. A segment's own tendons measure the sum of the bends up to it."""
    sums = np.zeros((2 * len(segments), len(compute_passages(segments))))
    first = 0
    for index, (_, _, tendons) in enumerate(segments):
        moment_arms_m = _build_tendon_model(tendons).moment_arms_m
        sums[2 * index : 2 * index + 2, first : first + moment_arms_m.shape[1]] = np.linalg.pinv(moment_arms_m.T)
        first += moment_arms_m.shape[1]
    return (np.eye(len(sums)) - np.eye(len(sums), k=-2)) @ sums


def _build_tendon_model(tendons: Tendons) -> Robot:
    return Robot(tendon_radius_m=tendons.radius_m, tendon_angles_rad=tendons.angles_rad)


def _compute_max_moments(tendons: Tendons, pretension_n: float, max_tension_n: float) -> Array:
    geometry = pack_tendons(_build_tendon_model(tendons), pretension_n, max_tension_n)
    excessive_nm = 4 * max_tension_n * tendons.radius_m
    moments_nm = excessive_nm * np.exp(1j * np.linspace(0, math.tau, DIRECTION_COUNT, endpoint=False))
    tensions_n = np.zeros_like(geometry["rest_n"])
    return excessive_nm * np.array([allocate_tensions(geometry, moment_nm, tensions_n) for moment_nm in moments_nm])
