"""Capsules that enclose an arm's links: from a URDF's collision primitives, or from the distances between joints."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from .arm_geometry import compute_arm_length_m
from .arm_model import ArmModel, Array, LinkCapsule

MAX_CAPSULES_PER_LINK = 4
_WRIST_LINK_COUNT = 3
# Default radii, as fractions of the arm's length.
_LINK_RADIUS = 0.1
_WRIST_RADIUS = 0.07
_FLANGE_OVERHANG_M = 0.015
"""How far the last default capsule extends beyond the flange, which covers a flange's rim."""


class UrdfPart(NamedTuple):
    """A `<link>` element, as a part of one of the rigid links of an `ArmModel`."""

    element: Element
    link_index: int
    link_from_part: RigidTransform


def build_link_capsules(
    model: ArmModel, parts: Sequence[UrdfPart], default_radius_m: float | None
) -> tuple[LinkCapsule, ...]:
    """A link with a collision mesh, or with no collision element, gets default capsules. Raises `ValueError`."""
    capsules: list[LinkCapsule] = []
    for link_index in range(model.joint_count + 1):
        link_parts = [part for part in parts if part.link_index == link_index]
        converted = [
            _convert_collision(part, element) for part in link_parts for element in part.element.findall("collision")
        ]
        link_capsules = [capsule for capsule in converted if capsule]
        if not (converted and all(converted)):
            link_capsules += _build_default_capsules(model, link_index, link_parts, default_radius_m)
        capsules += _reduce_capsules(link_capsules)
    return tuple(capsules)


def _build_default_capsules(
    model: ArmModel, link_index: int, parts: Sequence[UrdfPart], radius_m: float | None
) -> list[LinkCapsule]:
    """One from joint to joint, and one beside it through each centre of mass that shows the link to be offset."""
    is_wrist = link_index > model.joint_count - _WRIST_LINK_COUNT
    radius_m = radius_m or compute_arm_length_m(model) * (_WRIST_RADIUS if is_wrist else _LINK_RADIUS)
    end_m = model.link_offsets_m[link_index]
    direction = end_m / max(1e-9, np.linalg.norm(end_m))
    if link_index == model.joint_count:
        end_m = end_m - direction * max(0.0, radius_m - _FLANGE_OVERHANG_M)
    capsules = [LinkCapsule(link_index, np.zeros(3), end_m, radius_m)]
    for part in parts:
        for origin in part.element.findall("inertial/origin"):
            centre_m = part.link_from_part.apply(_parse_numbers(part, origin, "xyz", 3, "0 0 0"))
            shift_m = centre_m - direction * (centre_m @ direction)
            if np.linalg.norm(shift_m) > radius_m / 3:
                capsules.append(LinkCapsule(link_index, shift_m, end_m + shift_m, radius_m))
    return capsules


def _convert_collision(part: UrdfPart, collision: Element) -> LinkCapsule | None:
    """Return a capsule that encloses the primitive, or None for a mesh."""
    half_axis_m = np.zeros(3)
    shape = collision.find("geometry/*")
    if shape is None or shape.tag not in ("sphere", "cylinder", "capsule", "box"):
        return None
    if shape.tag == "box":
        half_size_m = np.abs(_parse_numbers(part, shape, "size", 3)) / 2
        half_axis_m[half_size_m.argmax()] = half_size_m.max()
        radius_m = math.hypot(*(half_size_m - half_axis_m))
    else:
        radius_m = abs(_parse_numbers(part, shape, "radius", 1)[0])
        if shape.tag != "sphere":
            half_axis_m[2] = _parse_numbers(part, shape, "length", 1)[0] / 2
    origin = next(collision.iter("origin"), Element("origin"))
    link_from_shape = part.link_from_part * RigidTransform.from_components(
        _parse_numbers(part, origin, "xyz", 3, "0 0 0"),
        Rotation.from_euler("xyz", _parse_numbers(part, origin, "rpy", 3, "0 0 0")),
    )
    return LinkCapsule(
        part.link_index, link_from_shape.apply(-half_axis_m), link_from_shape.apply(half_axis_m), radius_m
    )


def _parse_numbers(part: UrdfPart, element: Element, attribute: str, count: int, default: str = "") -> Array:
    text = element.get(attribute, default)
    try:
        values = np.array(text.split(), float)
    except ValueError:
        values = np.zeros(0)
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(
            f"in link {part.element.get('name')!r}, the {attribute} of <{element.tag}> must be "
            f"{'a finite number' if count == 1 else f'{count} finite numbers'}, not {text!r:.80}"
        )
    return values


def _reduce_capsules(capsules: list[LinkCapsule]) -> list[LinkCapsule]:
    """Drop the capsules that are inside others. If too many remain, return one that encloses all."""
    kept: list[LinkCapsule] = []
    for capsule in sorted(capsules, key=lambda capsule: -math.dist(capsule.start_m, capsule.end_m) - capsule.radius_m):
        if all(_compute_enclosing_radius_m(other, capsule) > other.radius_m + 1e-6 for other in kept):
            kept.append(capsule)
        if len(kept) > MAX_CAPSULES_PER_LINK:
            points_m = np.array([point_m for capsule in capsules for point_m in (capsule.start_m, capsule.end_m)])
            centre_m = points_m.mean(axis=0)
            direction = np.linalg.svd(points_m - centre_m, full_matrices=False).Vh[0]
            extents_m = (points_m - centre_m) @ direction
            axis = kept[0]._replace(
                start_m=centre_m + extents_m.min() * direction, end_m=centre_m + extents_m.max() * direction
            )
            return [axis._replace(radius_m=max(_compute_enclosing_radius_m(axis, other) for other in capsules))]
    return kept


def _compute_enclosing_radius_m(outer: LinkCapsule, inner: LinkCapsule) -> float:
    """Return the radius that `outer` needs to contain `inner`."""
    axis_m = outer.end_m - outer.start_m
    points_m = np.array([inner.start_m, inner.end_m]) - outer.start_m
    fractions = np.clip(points_m @ axis_m / max(1e-18, float(axis_m @ axis_m)), 0, 1)
    return float(np.linalg.norm(points_m - np.outer(fractions, axis_m), axis=1).max() + inner.radius_m)
