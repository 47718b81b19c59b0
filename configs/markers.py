"""Which markers the camera tracks, and which robot carries each."""

import math
from typing import NamedTuple

from .arms import ArmConfig, TissueConfig
from .camera import Camera
from .continuum import Continuum
from .device import DeviceConfig
from .errors import InputError
from .rig import Rig


class MarkerConfig(NamedTuple):
    diameter_m: float
    """0 for a point of the tissue's surface, which has no ball."""
    carrier: DeviceConfig | None
    """None for a marker on real tissue."""


def find_markers(rig: Rig) -> dict[str, MarkerConfig]:
    """Return those of "tissue", "tool" and "tip" that `rig` has. Raises `InputError` if a carrier is ambiguous."""
    camera = rig.select_device(Camera)
    markers: dict[str, MarkerConfig] = {}
    if camera is None:
        return markers
    servo = rig.servo
    has_surface = servo.target == "surface"
    candidates: tuple[tuple[str, float, type[DeviceConfig], str | None], ...] = (
        ("tissue", 0.0 if has_surface else servo.tissue_ball_m, TissueConfig, camera.tissue),
        ("tool", servo.tool_ball_m, ArmConfig, camera.arm),
        ("tip", servo.tip_ball_m, Continuum, camera.continuum),
    )
    for marker_name, diameter_m, carrier_type, carrier_name in candidates:
        is_surface = has_surface and marker_name == "tissue"
        if diameter_m or carrier_name or is_surface:
            carrier = rig.select_device(carrier_type, carrier_name, f"{camera.name}.{carrier_type.KIND}")
            is_on_real_tissue = marker_name == "tissue" and (servo.has_tissue_ball or rig.find_devices(ArmConfig))
            if is_surface or (diameter_m and (carrier or is_on_real_tissue)):
                markers[marker_name] = MarkerConfig(diameter_m, carrier)
    return markers


def has_unmounted_tissue_marker(rig: Rig) -> bool:
    """Return whether the camera tracks a tissue that no robot of `rig` plays."""
    marker = find_markers(rig).get("tissue")
    return marker is not None and marker.carrier is None


def check_marker_separation(rig: Rig) -> None:
    """Raise `InputError` if the tool's marker overlaps that of the straight robot which the same arm carries."""
    markers = find_markers(rig)
    arm = markers["tool"].carrier if "tool" in markers else None
    robot = markers["tip"].carrier if "tip" in markers else None
    if not (isinstance(arm, ArmConfig) and isinstance(robot, Continuum) and robot.mounted_on == arm.name):
        return
    from .arm_defaults import make_base_transform  # imported here, as it loads SciPy

    length_m = sum(segment.backbone.length_m for segment in robot.resolve_segments()) + robot.marker_offset_m
    tip_marker_m = make_base_transform(robot.base_position_m, robot.base_rpy_rad).apply((0.0, 0.0, length_m))
    if (distance_m := math.dist(tip_marker_m, arm.marker_m)) < (rig.servo.tool_ball_m + rig.servo.tip_ball_m) / 2:
        raise InputError(
            f"{arm.name}.marker_m: the tool's marker is {distance_m * 1e3:.0f} mm from the one on the tip of "
            f"{robot.name}, so they overlap; move it up the shaft, or set servo.tool_ball_m = 0"
        )


def find_ball_diameters_m(rig: Rig) -> dict[str, float]:
    """Return the diameter of each of `find_markers` that is a ball."""
    return {name: marker.diameter_m for name, marker in find_markers(rig).items() if marker.diameter_m}


def is_marker_carrier(rig: Rig, config: DeviceConfig) -> bool:
    return any(marker.carrier and marker.carrier.name == config.name for marker in find_markers(rig).values())
