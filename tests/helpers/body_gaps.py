"""The gaps between arms' true bodies. `test_capsules.py` checks both kernels that this uses against other libraries."""

import numpy as np

from steadyhand.daemon.kinds.manipulator.bodies import BodyPart, build_body, place_capsules
from steadyhand.hal.arm import build_arm_model, build_kinematic_chain
from steadyhand.models.arm.capsules import compute_segment_distance, load_segment
from steadyhand.models.kernel import kernel


class TrueBody:
    def __init__(self, config, robot=None):
        self.chain = build_kinematic_chain(config)
        self.body = build_body(config, build_arm_model(config), self.chain, robot)
        parts = self.body["parts"][: self.body["count"]]
        self._is_rigid = np.isin(parts, [BodyPart.LINK, BodyPart.TOOL])
        self.is_link = parts[self._is_rigid] == BodyPart.LINK
        self.frames = self.body["frames"][: len(parts)][self._is_rigid]
        self.radii_m = self.body["radii_m"][: len(parts)][self._is_rigid]

    def place(self, joints_rad):
        """Return the ends of the links' and the tool's capsules, with shape (pose_count, capsule_count, 6)."""
        ends_m = np.zeros((len(joints_rad), len(self._is_rigid), 6))
        for pose_rad, pose_ends_m in zip(np.ascontiguousarray(joints_rad), ends_m, strict=True):
            place_capsules(self.body, self.chain, pose_rad, pose_ends_m)
        return np.ascontiguousarray(ends_m[:, self._is_rigid])


def interpolate_rows(times, known_times, rows):
    return np.transpose([np.interp(times, known_times, column) for column in rows.T])


def compute_gaps_m(first, first_rad, second, second_rad):
    """Return the gap between the surfaces of each pair of capsules, with shape (pose_count, count, count)."""
    distances_m = _compute_distances_m(first.place(first_rad), second.place(second_rad))
    return distances_m - first.radii_m[:, None] - second.radii_m


@kernel
def _compute_distances_m(first_m, second_m):
    distances_m = np.empty((len(first_m), first_m.shape[1], second_m.shape[1]))
    for pose, row, column in np.ndindex(distances_m.shape):
        first = load_segment(first_m[pose, row])
        distances_m[pose, row, column] = compute_segment_distance(first, load_segment(second_m[pose, column]))
    return distances_m
