"""Collects hand-eye measurements from a running daemon, by moving the arm to poses around its initial pose."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ...models.kernel import Array
from ...models.vision.hand_eye import HandEyePoses
from ...models.vision.registration import make_transform
from ..progress import ProgressCallback
from .readiness import require_idle_status, select_tracked_arm

STEP_M = 0.02  # the paper's
ROTATION_RAD = np.radians(15)
_SETTLE_S = 0.6  # covers the arm's settling time, and any latency that the camera's timestamps omit
_FRAME_COUNT = 10
_FRAME_TIMEOUT_S = 15.0
_MAX_POSITION_STD_M = 0.001
_CLUSTER_RADIUS_M = 0.003


def check_camera_ready(client: Client) -> str:
    """Return the camera's identity. Raise `InputError` if the daemon is not ready for this procedure."""
    arm_config, camera = select_tracked_arm(client)
    status = require_idle_status(client, arm_config.name)
    if status.loops[camera.loop_name].detail.get("needs") == "calibrate stereo":
        raise InputError(
            f"run `steadyhand calibrate stereo` first, and name its file as {camera.name}.stereo_calibration"
        )
    if not len(_measure_stationary_markers(client)):
        raise InputError("no stationary marker was detected: bring the tool's marker into both cameras' view")
    return status.loops[camera.loop_name].device or ""


def collect_poses(client: Client, radius_m: float | None, report_progress: ProgressCallback) -> HandEyePoses:
    """Measure the seven points and, if `radius_m` is set, free poses. The arm ends at its initial pose, DISABLED."""
    steps = [(0.0, 0.0, 0.0), *(sign * STEP_M * axis for axis in np.eye(3) for sign in (1, -1))]
    plan = [(np.array(step), np.zeros(3)) for step in steps] + (_plan_free_poses(radius_m) if radius_m else [])
    arm_config = select_tracked_arm(client)[0]
    arm = client.robot(arm_config.name)
    tool_m = np.array(arm_config.tool_m)
    measurements = []
    arm.enable(calibrating=True)
    try:
        home = arm.setpoint_cp()
        home_rad = arm.setpoint_js().position
        for pose_index, (translation_m, rotation_vector) in enumerate(plan):
            report_progress(pose_index / len(plan), f"pose {pose_index + 1} of {len(plan)}")
            attitude = Rotation.from_rotvec(rotation_vector) * Rotation.from_matrix(home.rotation)
            try:
                goal = arm.move_cp([*(home.position + translation_m), *attitude.as_rotvec()])
            except Refused:
                if pose_index < len(steps) or client.status().robots[arm.name].state != "ENABLED":
                    raise
                continue  # unreachable or too near an obstacle; the other poses may suffice
            goal.wait()
            markers_m = _measure_stationary_markers(client)
            tip = arm.measured_cp()
            measurements.append((make_transform(tip.rotation, tip.position - tip.rotation @ tool_m), markers_m))
        arm.move_jp(home_rad).wait()
    finally:
        arm.disable()
    return _select_tool_marker(measurements)


def _plan_free_poses(radius_m: float) -> list[tuple[Array, Array]]:
    """Return a cube's corner and face directions, with rotation axes uncorrelated with them for identifiability."""
    corners = [np.array(corner) / np.sqrt(3) for corner in itertools.product((-1, 1), repeat=3)]
    directions = corners + [sign * axis for axis in np.eye(3) for sign in (1, -1)]
    angles = np.arange(len(directions)) * np.pi * (3 - np.sqrt(5))
    axes = np.column_stack([np.cos(angles), np.sin(angles), 0.5 * np.cos(2.5 * angles)])
    return [
        (radius_m * direction, ROTATION_RAD * axis / np.linalg.norm(axis))
        for direction, axis in zip(directions, axes, strict=True)
    ]


def _measure_stationary_markers(client: Client) -> Array:
    """Return the mean position of each marker that is stationary over the next `_FRAME_COUNT` frames."""
    watch = client.watch("servo")
    start_s = client.now() + _SETTLE_S
    frames: dict[int, Array] = {}
    while len(frames) < _FRAME_COUNT:
        if client.now() > start_s + _FRAME_TIMEOUT_S:
            raise InputError(
                f"fewer than {_FRAME_COUNT} frames arrived in {_FRAME_TIMEOUT_S:g} s: see `steadyhand status`"
            )
        client.sleep(0.1)
        for record in watch.read():
            if (stamp_ns := int(record["servo"]["exposure_ns"])) > start_s * 1e9:
                frames[stamp_ns] = record["balls_m"][: record["ball_count"]]
    detections_m = np.concatenate(list(frames.values()))
    stationary_m = []
    while len(detections_m):
        is_near = np.linalg.norm(detections_m - detections_m[0], axis=1) < _CLUSTER_RADIUS_M
        if (
            is_near.sum() > 0.7 * len(frames)
            and np.linalg.norm(detections_m[is_near].std(axis=0)) < _MAX_POSITION_STD_M
        ):
            stationary_m.append(detections_m[is_near].mean(axis=0))
        detections_m = detections_m[~is_near]
    return np.reshape(stationary_m, (-1, 3))


def _select_tool_marker(measurements: list[tuple[Array, Array]]) -> HandEyePoses:
    """Identify the tool's marker without a calibration, as the only one whose position differs between poses."""
    all_markers_m = np.concatenate([markers_m for _, markers_m in measurements])
    selected = []
    for flange, markers_m in measurements:
        repeat_counts = (np.linalg.norm(markers_m[:, None] - all_markers_m, axis=2) < _CLUSTER_RADIUS_M).sum(axis=1)
        if (has_moved := repeat_counts <= 2).sum() == 1:
            selected.append((flange, markers_m[has_moved]))
    if len(selected) < max(7, len(measurements) / 2):
        raise InputError(
            f"exactly one marker moved with the arm in only {len(selected)} of {len(measurements)} poses. "
            "Start with the tool's marker near the centre of both images, and keep every other marker stationary"
        )
    return HandEyePoses(*map(np.array, zip(*selected, strict=True)))
