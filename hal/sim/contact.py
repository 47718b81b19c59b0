"""The force between a tool's true tip and simulated tissue: a Kelvin-Voigt surface with Coulomb friction.

Both arms are position-controlled, so the force moves neither, and is a function of their truth rings alone.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ...configs.arms import ArmConfig, TissueConfig
from ...models.geometry import (
    IDENTITY,
    Quaternion,
    Vector,
    add,
    clamp_norm,
    invert_rotation,
    rotate_vector,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ...models.kernel import Array, kernel
from ...models.record_fields import Float64, build_dtype
from ..contact_truth import CONTACT_TRUTH, ContactTruth
from ..records import allocate_record
from ..ring import Ring, Rings
from ..truth import interpolate_marker_pose

_MAX_TRUTH_AGE_NS = 30_000_000  # beyond a period; a plant that has published nothing for longer counts as at rest
_MAX_BACKFILL_NS = 5_000_000_000


class _Surface(TypedDict):
    stiffness_n_m: Float64
    damping_n_s_m: Float64
    friction: Float64
    radius_m: Float64
    tip_from_marker_m: Annotated[Float64, 3]  # in the arm's flange frame
    point_from_marker_m: Annotated[Float64, 3]  # this and the rest are in the tissue's flange frame
    last_tip_m: Annotated[Float64, 3]  # relative to the tissue's point
    friction_n: Annotated[Float64, 3]


_SURFACE = build_dtype(_Surface)


class _TissueContact:
    def __init__(self, arm: ArmConfig, tissue: TissueConfig, ring: Ring) -> None:
        self.ring = ring
        self.truth: ContactTruth
        self.truth, self.truth_bytes = allocate_record(CONTACT_TRUTH)
        self.surface: _Surface = allocate_record(_SURFACE)[0]
        self.surface["stiffness_n_m"] = tissue.sim.stiffness_n_m
        self.surface["damping_n_s_m"] = tissue.sim.damping_n_s_m
        self.surface["friction"] = tissue.sim.friction
        self.surface["radius_m"] = tissue.sim.surface_radius_m
        self.surface["tip_from_marker_m"] = np.subtract(arm.tool_m, arm.marker_m)
        self.surface["point_from_marker_m"] = np.subtract(tissue.tool_m, tissue.marker_m)


class ContactPlant:
    """Computes the contact of one arm with every tissue, and writes it to `output_ring`."""

    def __init__(
        self, arm: ArmConfig, tissues: list[TissueConfig], rings: Rings, output_ring: Ring, period_ns: int
    ) -> None:
        self._arm_ring = rings[f"truth/{arm.name}"]
        self._contacts = [_TissueContact(arm, tissue, rings[f"truth/{tissue.name}"]) for tissue in tissues]
        self._inputs = [(self._arm_ring, round(1e9 / arm.rate_hz))] + [
            (rings[f"truth/{tissue.name}"], round(1e9 / tissue.rate_hz)) for tissue in tissues
        ]
        self._output_ring = output_ring
        self._period_ns = period_ns
        self._stamp_ns = output_ring.read_stamp_ns(output_ring.head[0])
        self._last_call_ns = 0
        self._resumed_ns = 0
        self.truth = self._contacts[0].truth
        self.tool_attitude = np.array(IDENTITY)
        unused = _TissueContact(arm, tissues[0], output_ring)
        pose = np.zeros(3), np.zeros(4)
        _update_contact(unused.surface, unused.truth, 1, *pose, *pose)  # compiles the kernel

    def advance_to(self, stamp_ns: int, now_ns: int) -> int:
        """Advance to `stamp_ns`, or as far as every running plant has published, and return that time.

        After a gap, as when this loop was restarted, the missing samples are computed from the rings' history.
        """
        if self._last_call_ns and now_ns - self._last_call_ns > self._period_ns + _MAX_TRUTH_AGE_NS:
            self._resumed_ns = now_ns  # the plants may have been paused too, and not have run again yet
        self._last_call_ns = now_ns
        for ring, period_ns in self._inputs:
            latest_ns = ring.read_stamp_ns(ring.head[0])
            if now_ns - max(latest_ns, self._resumed_ns) < period_ns + _MAX_TRUTH_AGE_NS:
                stamp_ns = min(stamp_ns, latest_ns)
        if stamp_ns > self._stamp_ns:
            start_ns = max(self._stamp_ns, stamp_ns - _MAX_BACKFILL_NS) if self._stamp_ns else stamp_ns
            for missing_ns in range(start_ns + self._period_ns, stamp_ns - self._period_ns // 2, self._period_ns):
                self._publish_sample(missing_ns)
            self._publish_sample(stamp_ns)
            self._stamp_ns = stamp_ns
        return self._stamp_ns

    def _publish_sample(self, stamp_ns: int) -> None:
        arm_pose = interpolate_marker_pose(self._arm_ring, stamp_ns)
        if arm_pose:
            self.tool_attitude = arm_pose[1]
        deepest = None
        for contact in self._contacts:
            if arm_pose and (tissue_pose := interpolate_marker_pose(contact.ring, stamp_ns)):
                _update_contact(contact.surface, contact.truth, stamp_ns, *arm_pose, *tissue_pose)
                if deepest is None or contact.truth["depth_m"] > deepest.truth["depth_m"]:
                    deepest = contact
        if deepest:
            self.truth = deepest.truth
            self._output_ring.write(stamp_ns, deepest.truth_bytes)


@kernel
def _locate_point(marker_m: Array, attitude: Quaternion, point_from_marker_m: Array) -> Vector:
    return add(to_vector(marker_m), rotate_vector(attitude, to_vector(point_from_marker_m)), 1.0)


@kernel
def _update_contact(
    surface: _Surface,
    truth: ContactTruth,
    stamp_ns: int,
    tool_marker_m: Array,
    tool_attitude: Array,
    tissue_marker_m: Array,
    tissue_attitude: Array,
) -> None:
    """The surface is a disc around the tissue's point, normal to its flange's z. It pushes and never pulls.

    Friction is a tangential spring of the same stiffness, which slips at `friction` times the normal force.
    """
    world_from_tissue = to_quaternion(tissue_attitude)
    tip_m = _locate_point(tool_marker_m, to_quaternion(tool_attitude), surface["tip_from_marker_m"])
    point_m = _locate_point(tissue_marker_m, world_from_tissue, surface["point_from_marker_m"])
    local_m = rotate_vector(invert_rotation(world_from_tissue), subtract(tip_m, point_m))
    step_m = subtract(local_m, to_vector(surface["last_tip_m"]) if truth["stamp_ns"] else local_m)
    rim_distance_m = surface["radius_m"] - math.hypot(local_m[0], local_m[1])
    depth_m = -local_m[2] if rim_distance_m >= 0 else min(-local_m[2], rim_distance_m)
    normal_force_n = 0.0
    if depth_m > 0:
        speed_m_s = -step_m[2] / ((stamp_ns - truth["stamp_ns"]) * 1e-9)
        normal_force_n = max(0.0, surface["stiffness_n_m"] * depth_m + surface["damping_n_s_m"] * speed_m_s)
    friction_n = clamp_norm(
        add(to_vector(surface["friction_n"]), (step_m[0], step_m[1], 0.0), -surface["stiffness_n_m"]),
        surface["friction"] * normal_force_n,
    )
    store_components(surface["friction_n"], friction_n)
    store_components(surface["last_tip_m"], local_m)
    truth["stamp_ns"] = stamp_ns
    truth["normal_force_n"] = normal_force_n
    truth["depth_m"] = depth_m
    store_components(truth["force_n"], rotate_vector(world_from_tissue, (friction_n[0], friction_n[1], normal_force_n)))
    store_components(truth["tip_m"], tip_m)
    store_components(truth["surface_m"], point_m)
    store_components(truth["normal"], rotate_vector(world_from_tissue, (0.0, 0.0, 1.0)))
