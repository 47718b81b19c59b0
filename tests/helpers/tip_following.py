"""Runs in which a continuum robot follows, measured on the plants' true states."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from steadyhand.hal.records import parse_record


class FollowingLog(NamedTuple):
    """Each has a row for every poll of the supervisor, in the world frame, and relative to its first row."""

    tip_m: np.ndarray
    tissue_m: np.ndarray
    operator_m: np.ndarray
    joints: np.ndarray
    """Absolute."""

    def compute_rms_error_m(self, axes=slice(None)):
        """Over the last third, by when the predictor has learned the beat."""
        errors_m = (self.tip_m - self.tissue_m - self.operator_m)[-len(self.tip_m) // 3 :, axes]
        return np.sqrt((errors_m**2).sum(axis=1).mean())


def read_truth(virtual, name):
    ring = virtual.rings[f"truth/{name}"]
    return parse_record(ring.read_latest(), ring.dtype)


def play_track(lab, track, directory):
    path = directory / "track.csv"
    np.savetxt(path, np.c_[track.time_s, track.position_m * 1e3], delimiter=",", header="t,x,y,z", comments="")
    return lab.tissue.play(path)


def follow_track(virtual, lab, track, directory):
    """Return the log until shortly before the end of `track`. The robot is still following then."""
    rows = []

    def log_row():
        operator_m = virtual.runners["continuum"].record["operator_m"].copy()
        rows.append((read_truth(virtual, "continuum"), read_truth(virtual, "tissue"), operator_m))

    goal = lab.continuum.follow()
    virtual.poll_callbacks.append(log_row)
    lab.sleep(0.3)
    play_track(lab, track, directory)
    lab.sleep(track.duration_s - 0.5)
    virtual.poll_callbacks.remove(log_row)
    assert not goal.wait(0)
    robot, tissue, operator_m = (np.array(column) for column in zip(*rows, strict=True))
    stamps_ns, indices = np.unique(tissue["stamp_ns"], return_index=True)
    tissue_m = CubicSpline(stamps_ns, tissue["marker_m"][indices])(robot["stamp_ns"])
    return FollowingLog(robot["tip_m"] - robot["tip_m"][0], tissue_m - tissue_m[0], operator_m, robot["joints"])
