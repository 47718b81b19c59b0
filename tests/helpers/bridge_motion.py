"""Checks of a simulated plant, for the bridges' tests."""

import time

import numpy as np
from scipy.spatial.transform import Rotation
from waiting import wait_until


def read_true_joints(lab, robot_name):
    return lab.newest(f"truth/{robot_name}")["joints"].copy()


def assert_motion_stops(lab, start_motion, interrupt):
    """`start_motion(goal_rad)` must move the arm's joints toward a goal that takes seconds to reach."""
    start_rad = read_true_joints(lab, "arm")
    goal_rad = start_rad.copy()
    goal_rad[5] -= np.copysign(2.5, start_rad[5] or 1)
    start_motion(goal_rad.tolist())
    wait_until(lambda: abs(read_true_joints(lab, "arm") - start_rad)[5] > 0.002, 20, 0.01)
    interrupt()
    wait_until(lambda: not lab.status().robots["arm"].owned, 5, 0.01)

    def is_at_rest():
        before_rad = read_true_joints(lab, "arm")
        time.sleep(0.25)
        return np.abs(read_true_joints(lab, "arm") - before_rad).max() < 1e-4

    wait_until(is_at_rest, 3, 0)
    assert abs(read_true_joints(lab, "arm") - goal_rad)[5] > 1.0
    assert lab.status().robots["arm"].state == "ENABLED"


def read_true_tip_m(lab, robot_name):
    """Return a continuum robot's true tip, which is behind its marker, in the world frame."""
    truth = lab.newest(f"truth/{robot_name}")
    offset_m = lab.rig()[robot_name]["marker_offset_m"]
    return truth["marker_m"] - Rotation.from_quat(truth["attitude"].copy()).apply([0, 0, offset_m])
