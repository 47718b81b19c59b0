"""The vendors' kinematic parameters and limits for the two built-in arms, and estimates of their links' sizes."""

import numpy as np
from numpy.typing import ArrayLike

from ...configs.arm_model import ArmModel, LinkCapsule
from ..kernel import Array

JOINT_COUNT = 6
_SINGULAR_RAD = np.array([np.nan, np.nan, 0, np.nan, 0, np.nan])  # a straight elbow and a straight wrist


def _make_capsule(link_index: int, start_m: ArrayLike, end_m: ArrayLike, radius_m: float) -> LinkCapsule:
    return LinkCapsule(link_index, np.array(start_m, float), np.array(end_m, float), radius_m)


def _convert_dh_table(
    d_m: ArrayLike, a_m: ArrayLike, alpha_deg: ArrayLike, capsules: tuple[LinkCapsule, ...], **other_fields: Array
) -> ArmModel:
    """Return the model of a standard Denavit-Hartenberg table."""
    zeros = np.zeros(JOINT_COUNT)
    half_alpha_rad = np.radians(alpha_deg) / 2
    rotations = np.column_stack([np.sin(half_alpha_rad), zeros, zeros, np.cos(half_alpha_rad)])
    return ArmModel(
        link_offsets_m=np.vstack([(0, 0, 0), np.column_stack([a_m, zeros, d_m])]),
        link_rotations=np.vstack([(0, 0, 0, 1), rotations]),
        singular_rad=_SINGULAR_RAD,
        capsules=capsules,
        joint_names=(),
        **other_fields,
    )


EC63 = _convert_dh_table(
    d_m=[0.140, 0, 0, 0.103, 0.098, 0.089],
    a_m=[0, 0.270, 0.256, 0, 0, 0],
    alpha_deg=[-90, 0, 0, -90, -90, 0],
    capsules=(
        _make_capsule(1, (0, 0, 0), (0, 0, 0.14), 0.07),
        _make_capsule(2, (0, 0, 0), (0, 0, 0.12), 0.065),
        _make_capsule(2, (0, 0, 0.12), (0.27, 0, 0.12), 0.065),  # the upper arm is beside the shoulder and the elbow
        _make_capsule(3, (0, 0, 0), (0, 0, 0.12), 0.055),
        _make_capsule(3, (0, 0, 0), (0.256, 0, 0), 0.055),
        _make_capsule(4, (0, 0, 0), (0, 0, 0.103), 0.05),
        _make_capsule(5, (0, 0, -0.02), (0, 0, 0.098), 0.05),
        _make_capsule(6, (0, 0, -0.02), (0, 0, 0.054), 0.05),
    ),
    zero_rad=np.zeros(JOINT_COUNT),
    lower_rad=-np.radians([360, 360, 160, 360, 360, 360]),
    upper_rad=np.radians([360, 360, 160, 360, 360, 360]),
    speed_rad_s=np.radians([190, 190, 190, 260, 260, 260]),
    acceleration_rad_s2=np.full(JOINT_COUNT, np.inf),  # Elite specifies neither acceleration nor jerk
    jerk_rad_s3=np.full(JOINT_COUNT, np.inf),
)


def build_gluon_model(wrist_length_m: float = 0.0795) -> ArmModel:
    """Return Mintasca's lengths, with the limits of its own planner."""
    return _convert_dh_table(
        d_m=[0.1205, 0, 0, 0.1165, wrist_length_m, 0.042],
        a_m=[0, 0.2035, 0.173, 0, 0, 0],
        alpha_deg=[90, 0, 0, -90, 90, 0],
        capsules=(
            _make_capsule(1, (0, 0, 0), (0, 0, 0.1205), 0.05),
            _make_capsule(2, (0, 0, 0), (0, 0, 0.08), 0.04),
            _make_capsule(2, (0, 0, 0.08), (0.2035, 0, 0.08), 0.04),
            _make_capsule(3, (0, 0, 0), (0, 0, 0.08), 0.04),
            _make_capsule(3, (0, 0, 0.02), (0.173, 0, 0.02), 0.04),
            _make_capsule(4, (0, 0, 0.02), (0, 0, 0.1165), 0.035),
            _make_capsule(5, (0, 0, 0), (0, 0, wrist_length_m), 0.035),
            _make_capsule(6, (0, 0, -0.02), (0, 0, 0.022), 0.035),
        ),
        zero_rad=np.radians([0, 90, 0, -90, 0, 0]),
        lower_rad=-np.radians([140, 90, 140, 140, 140, 360]),
        upper_rad=np.radians([140, 90, 140, 140, 140, 360]),
        speed_rad_s=np.radians([120, 120, 120, 200, 200, 200]),
        acceleration_rad_s2=np.radians([720, 720, 720, 1200, 1200, 1200]),
        jerk_rad_s3=np.radians([3600, 3600, 3600, 6000, 6000, 6000]),
    )


GLUON = build_gluon_model()
