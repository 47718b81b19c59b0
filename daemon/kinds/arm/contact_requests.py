"""The reasons to refuse a request for contact, other than those of any `follow`."""

import math

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.contact import MAX_FORCE_FRACTION, ContactConfig
from ....configs.errors import InputError
from ....models.kernel import Array
from .contact_causes import describe_cause

_MIN_FORCE_TOUCH_FORCES = 2.0
_BEAT_MARGIN_M = 0.005
_MAX_TILT_RAD = math.pi / 4


def check_desired_force(force_n: float, arm_name: str, config: ContactConfig) -> None:
    min_n = _MIN_FORCE_TOUCH_FORCES * config.touch_force_n
    max_n = MAX_FORCE_FRACTION * config.max_force_n
    if not min_n <= force_n <= max_n:
        raise InputError(
            f"force_n must be from {min_n:g} N (twice {arm_name}.contact.touch_force_n) to {max_n:g} N "
            f"({MAX_FORCE_FRACTION:.0%} of max_force_n), not {force_n:g}. To leave contact, cancel the goal"
        )


def check_contact_inputs(input_cause: int, force_n: Array, arm_name: str, config: ContactConfig) -> None:
    """`input_cause` is the result of `monitor_inputs`, and `force_n` the force on the tool before it approaches."""
    if input_cause:
        raise InputError(f"cannot begin contact: {describe_cause(input_cause, arm_name, config)}")
    if (magnitude_n := np.linalg.norm(force_n)) > config.touch_force_n:
        raise InputError(
            f"cannot begin contact: the force sensor measures {magnitude_n:.2f} N, which exceeds "
            f"{arm_name}.contact.touch_force_n = {config.touch_force_n:g} N. Free the tool, and zero the sensor"
        )


def _split_offset(offset_m: Array, axis: Array) -> tuple[float, float]:
    """Return the distances along `axis` and across it."""
    ahead_m = float(offset_m @ axis)
    return ahead_m, float(np.linalg.norm(offset_m - ahead_m * axis))


def _compute_tilt_rad(axis: Array, config: ContactConfig) -> float:
    return math.acos(np.clip(-axis @ config.unit_normal, -1, 1))


def may_be_in_tissue(tip_m: Array, axis: Array, tissue_m: Array, config: ContactConfig) -> bool:
    """Return whether the tip is where contact can leave it, near the tracked point `tissue_m`."""
    if _compute_tilt_rad(axis, config) > _MAX_TILT_RAD:
        return False
    ahead_m, lateral_m = _split_offset(tissue_m - tip_m, -np.array(config.unit_normal))
    margin_m = config.surface_tolerance_m + _BEAT_MARGIN_M
    depth_m = -ahead_m - config.surface_offset_m
    is_below_surface = -config.surface_tolerance_m < depth_m < config.max_depth_m + margin_m
    return is_below_surface and lateral_m < config.max_lateral_m + margin_m


def check_start_pose(tip_m: Array, axis: Array, tissue_m: Array, arm: ArmConfig, config: ContactConfig) -> None:
    """The tool must point at the surface near the tracked point `tissue_m`, and have room to withdraw."""
    table = f"{arm.name}.contact"
    if (tilt_rad := _compute_tilt_rad(axis, config)) > _MAX_TILT_RAD:
        raise InputError(
            f"cannot begin contact: the tool is tilted {math.degrees(tilt_rad):.0f} degrees from "
            f"{table}.surface_normal = {list(config.surface_normal)}, and the limit is "
            f"{math.degrees(_MAX_TILT_RAD):g}. Point the tool at the surface, or correct that key"
        )
    ahead_m, lateral_m = _split_offset(tissue_m - tip_m, axis)
    if lateral_m > config.max_lateral_m:
        raise InputError(
            f"cannot begin contact: the tool's axis passes {lateral_m * 1e3:.0f} mm from the tracked point, and "
            f"{table}.max_lateral_m = {config.max_lateral_m:g} m. Point the tool at the tissue"
        )
    if (gap_m := ahead_m + config.surface_offset_m) < config.surface_tolerance_m:
        raise InputError(
            f"cannot begin contact: the surface is {gap_m * 1e3:.0f} mm ahead of the tip, which is less than "
            f"{table}.surface_tolerance_m = {config.surface_tolerance_m:g} m. Retract the tool"
        )
    end_m = tip_m - axis * max(0.0, arm.clearance_m + _BEAT_MARGIN_M - min(ahead_m, gap_m))
    if np.any(end_m < arm.workspace_lower_m) or np.any(end_m > arm.workspace_upper_m):
        raise InputError(
            f"cannot begin contact: a withdrawal to {arm.name}.clearance_m = {arm.clearance_m:g} m from the tissue "
            "would leave the workspace"
        )
