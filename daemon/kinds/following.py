"""What every robot that follows the tissue shares: reading the camera's frames, and the reasons to refuse or to end."""

from enum import IntEnum
from typing import TypedDict

from ...configs.camera import Camera
from ...configs.errors import InputError
from ...configs.follow import FollowConfig
from ...hal.driver import Finding
from ...models.arm.compensation import Compensation, add_tissue_measurement, add_tool_measurement
from ...models.geometry import to_vector
from ...models.kernel import kernel
from ...models.prediction.curve import HORIZON_S
from ...models.record_fields import Float64, Int64
from ..api.messages import FollowRequest
from ..ipc.topics import ServoTopic


class TissueStatus(IntEnum):
    DETECTED = 0
    LOST = 1
    EXCURSION_EXCEEDED = 2
    POINT_CHANGED = 3


class TissueMonitor(TypedDict):
    engaged_ns: Int64  # 0 while not following
    compensating: Int64
    exposure_ns: Int64  # of the latest frame processed
    selected_ns: Int64  # identifies the point of the surface that the forecasts are of
    detection_arrival_ns: Int64  # arrival time of the latest tissue detection, or 0
    excursion_m: Float64  # norm of the tissue's forecast displacement
    is_marker_carrier: Int64  # the tool marker that the camera tracks is on this robot
    period_ns: Int64
    max_gap_s: Float64
    max_excursion_m: Float64


def configure_monitor(monitor: TissueMonitor, config: FollowConfig, camera: Camera | None, period_ns: int) -> None:
    monitor["period_ns"] = period_ns
    monitor["max_excursion_m"] = config.max_excursion_m
    monitor["max_gap_s"] = config.max_gap_s + (1 / camera.rate_hz if camera else 0)


@kernel(_nrt=False)
def update_tissue_status(monitor: TissueMonitor, compensation: Compensation, servo: ServoTopic, now_ns: int) -> int:
    """Process the latest frame if it is new. Returns a `TissueStatus`."""
    exposure_ns = servo["exposure_ns"]
    detection_ns = servo["tissue_seen_ns"]
    if servo["tissue_selected_ns"] != monitor["selected_ns"]:
        if monitor["engaged_ns"] and monitor["compensating"]:
            return TissueStatus.POINT_CHANGED.value  # the distance between two points is no motion to follow
        monitor["selected_ns"] = servo["tissue_selected_ns"]
        monitor["detection_arrival_ns"] = 0
        compensation["crossfade"]["count"] = 0
        compensation["tissue_history"]["count"] = 0
    if exposure_ns > monitor["exposure_ns"]:
        monitor["exposure_ns"] = exposure_ns
        if servo["tool_valid"] and monitor["is_marker_carrier"]:
            add_tool_measurement(compensation, exposure_ns, to_vector(servo["tool_m"]))
        if detection_ns > compensation["detection_ns"]:
            arrival_ns = now_ns - monitor["period_ns"]  # approximated by the time of the previous tick
            add_tissue_measurement(
                compensation, arrival_ns, detection_ns, to_vector(servo["tissue_m"]), servo["curve_m"]
            )
            monitor["detection_arrival_ns"] = now_ns - (exposure_ns - detection_ns)
    if not monitor["detection_arrival_ns"] or (now_ns - monitor["detection_arrival_ns"]) * 1e-9 > monitor["max_gap_s"]:
        return TissueStatus.LOST.value
    if monitor["excursion_m"] <= monitor["max_excursion_m"]:
        return TissueStatus.DETECTED.value
    return TissueStatus.EXCURSION_EXCEEDED.value


def describe_tissue_status(status: int, robot_name: str, config: FollowConfig) -> str:
    """Return why a `TissueStatus` other than DETECTED ends following."""
    if status == TissueStatus.LOST:
        return f"the camera lost the tissue for more than {config.max_gap_s:g} s"
    if status == TissueStatus.POINT_CHANGED:
        return "another point of the surface was selected"
    return f"the tissue moved more than {robot_name}.follow.max_excursion_m = {config.max_excursion_m:g} m"


def check_follow_inputs(
    goal: FollowRequest, input_errors: list[Finding], has_camera: bool, has_stylus: bool, robot_noun: str
) -> None:
    """Raise `InputError` if an input of `goal` is missing, or is among `input_errors`."""
    for error in input_errors:
        if goal.compensate or error.subject == "stylus":
            raise InputError(f"cannot follow: {error.text}. {error.fix}")
    if not (goal.compensate or has_stylus):
        raise InputError(f"cannot follow: compensate=False needs a [stylus] in the rig that steers this {robot_noun}")
    if goal.compensate and not has_camera:
        raise InputError("following the tissue needs a [camera] in the rig")


def check_forecast(status: int, compensation: Compensation, now_ns: int, robot_name: str, config: FollowConfig) -> None:
    """Raise `InputError` unless there is a forecast for the time at which a command takes effect."""
    if status == TissueStatus.LOST:
        raise InputError(
            f"cannot follow: tissue marker not detected within {robot_name}.follow.max_gap_s = {config.max_gap_s:g} s"
        )
    horizon_s = (now_ns - compensation["detection_ns"]) * 1e-9 + compensation["latency_s"]
    if horizon_s > HORIZON_S:
        raise InputError(
            f"cannot follow: the delay from exposure to {robot_name} motion is {horizon_s:.2f} s, "
            f"and the forecast horizon is {HORIZON_S:g} s"
        )
