"""Associates detections with markers across frames. Positions are in the camera frame, and NaN if unknown."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import numpy as np

from ..geometry import ZERO, Vector, add, distance, norm, scale, store_components, subtract, to_vector
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, RecordArray, build_dtype
from .blobs import BLOBS_SHAPE, MAX_BLOB_COUNT
from .outlier_rejection import is_outlier
from .stereo import CameraModel, StereoModel
from .stereo_matching import DETECTION_DTYPE, Detection, Marker, compute_size_error, match_blobs


class _FrameState(TypedDict):
    used_blob_mask: Int64  # a bit mask of the accepted detections' blobs
    detection_count: Int64
    detections: Annotated[Any, DETECTION_DTYPE, MAX_BLOB_COUNT]  # the accepted detections, no two of which share a blob
    clutter_count: Int64
    clutter_m: Annotated[Float64, MAX_BLOB_COUNT, 3]  # never associated with an occluded marker
    candidates: Annotated[Any, DETECTION_DTYPE, MAX_BLOB_COUNT**2]


_NO_INDEX = -1
_NAN_POSITION = (math.nan, math.nan, math.nan)
_ACQUISITION_GATE_M = 0.08  # covers a registration that is several degrees off
_MAX_EXTRAPOLATION_S = 0.1  # linear extrapolation of a beating heart is unreliable beyond this
_CLUTTER_GATE_M = 0.005
_MATCH_COST_WEIGHT_M = 0.02  # weights a candidate's match cost against its distance from the prediction


class MarkerTracker:
    def __init__(self, stereo: StereoModel, markers: Sequence[tuple[float, bool]]) -> None:
        """Each of `markers` is a diameter in m, and whether the marker is mounted on a robot."""
        self._cameras = stereo.cameras
        self._frame_state: _FrameState = np.zeros(1, build_dtype(_FrameState))[0]
        self.markers = np.zeros(len(markers), build_dtype(Marker))
        self.markers[["diameter_m", "is_robot_mounted"]] = list(markers)
        self.markers["expected_m"] = math.nan
        self.reset()
        self.update_markers(0.0, np.zeros(BLOBS_SHAPE))  # compiles the kernels

    def reset(self) -> None:
        for marker in self.markers:
            _reset_marker(marker)
        self._frame_state["detection_count"] = 0
        self._frame_state["clutter_count"] = 0

    def update_markers(self, now_s: float, blobs: Array) -> None:
        _update_markers(self._cameras, self.markers, self._frame_state, now_s, blobs)

    @property
    def detections_m(self) -> Array:
        """The position of every detection in the latest frame, associated or not."""
        return self._frame_state["detections"]["position_m"][: self._frame_state["detection_count"]]


@kernel(_nrt=False)
def _update_markers(
    cameras: RecordArray[CameraModel],
    markers: RecordArray[Marker],
    frame_state: _FrameState,
    now_s: float,
    blobs: Array,
) -> None:
    candidates = frame_state["candidates"][: match_blobs(cameras, markers, blobs, frame_state["candidates"][:])]
    frame_state["used_blob_mask"] = 0
    frame_state["detection_count"] = 0
    # A lone tissue marker could be mistaken for an occluded tool's, so associations are provisional until both appear.
    is_initialized = True
    for marker in markers:
        marker["valid"] = False
        marker["detection_index"] = _NO_INDEX
        store_components(marker["predicted_m"], _predict_position(marker, now_s))
        is_initialized &= marker["is_robot_mounted"] != 0 or marker["measured_s"] > -math.inf
    while is_initialized and _associate_best_candidate(markers, frame_state, candidates, now_s):
        pass
    while _accept_best_candidate(frame_state, candidates):
        pass
    for is_robot_mounted in (1, 0):  # the marker that is not on a robot gets the remaining detection
        for marker in markers:
            if marker["is_robot_mounted"] == is_robot_mounted and not (
                is_initialized and marker["measured_s"] > -math.inf
            ):
                _acquire_marker(marker, markers, frame_state)
    associated_count = 0
    for index, marker in enumerate(markers):
        if marker["detection_index"] != _NO_INDEX:
            _apply_measurement(
                marker,
                frame_state["detections"][marker["detection_index"]],
                now_s,
                _is_overlapping(cameras, markers, index),
            )
            associated_count += 1
    if associated_count == len(markers) < frame_state["detection_count"]:
        _record_clutter(markers, frame_state)


@kernel(_nrt=False)
def _reset_marker(marker: Marker) -> None:
    marker["valid"] = False
    marker["measured_s"] = -math.inf
    marker["outlier_state"]["frame_count"] = 0
    store_components(marker["position_m"], _NAN_POSITION)


@kernel
def _predict_position(marker: Marker, now_s: float) -> Vector:
    position_m = to_vector(marker["position_m"])
    gap_s = now_s - marker["measured_s"]
    robot_displacement_m = subtract(to_vector(marker["expected_m"]), to_vector(marker["expected_at_measurement_m"]))
    if gap_s > 2 * _MAX_EXTRAPOLATION_S and math.isfinite(robot_displacement_m[0]):
        return add(position_m, robot_displacement_m, 1.0)  # assume that it moved with its robot
    return add(position_m, to_vector(marker["velocity_m_s"]), gap_s if gap_s < _MAX_EXTRAPOLATION_S else 0.0)


@kernel
def _associate_best_candidate(
    markers: RecordArray[Marker], frame_state: _FrameState, candidates: RecordArray[Detection], now_s: float
) -> bool:
    """Associate the lowest-cost pair of a tracked marker and a candidate. Return False if there is none."""
    min_cost_m = math.inf
    best_marker_index = _NO_INDEX
    best_candidate_index = _NO_INDEX
    for index, marker in enumerate(markers):
        # The gate grows with the gap: quickly up to the size of the workspace, then slowly.
        gap_s = now_s - marker["measured_s"]
        gate_m = 0.015 + min(0.25 * gap_s, 0.045) + 0.02 * gap_s
        for candidate_index, candidate in enumerate(candidates):
            if (
                marker["detection_index"] != _NO_INDEX
                or candidate["blob_mask"] & frame_state["used_blob_mask"]
                or compute_size_error(candidate, marker) >= 1
            ):
                continue
            position_m = to_vector(candidate["position_m"])
            distance_m = distance(position_m, to_vector(marker["predicted_m"]))
            cost_m = distance_m + _MATCH_COST_WEIGHT_M * candidate["match_cost"]
            if (
                distance_m < gate_m
                and cost_m < min_cost_m
                and not _is_near_clutter(frame_state, position_m, distance_m)
            ):
                min_cost_m = cost_m
                best_marker_index = index
                best_candidate_index = candidate_index
    if best_candidate_index != _NO_INDEX:
        markers[best_marker_index]["detection_index"] = _accept_candidate(frame_state, candidates[best_candidate_index])
    return best_candidate_index != _NO_INDEX


@kernel
def _accept_best_candidate(frame_state: _FrameState, candidates: RecordArray[Detection]) -> bool:
    """Accept the lowest-cost candidate whose blobs are unused. Return False if there is none."""
    min_cost = math.inf
    best_index = _NO_INDEX
    for candidate_index, candidate in enumerate(candidates):
        if candidate["match_cost"] < min_cost and not candidate["blob_mask"] & frame_state["used_blob_mask"]:
            min_cost = candidate["match_cost"]
            best_index = candidate_index
    if best_index != _NO_INDEX:
        _accept_candidate(frame_state, candidates[best_index])
    return best_index != _NO_INDEX


@kernel
def _accept_candidate(frame_state: _FrameState, candidate: Detection) -> int:
    frame_state["detections"][frame_state["detection_count"]] = candidate
    frame_state["used_blob_mask"] |= candidate["blob_mask"]
    frame_state["detection_count"] += 1
    return frame_state["detection_count"] - 1


@kernel
def _acquire_marker(marker: Marker, markers: RecordArray[Marker], frame_state: _FrameState) -> None:
    """Associate `marker` with an unambiguous detection: the only one of its size, or much the nearest to its robot."""
    nearest_m = math.inf
    second_nearest_m = math.inf
    nearest_index = _NO_INDEX
    for detection_index in range(frame_state["detection_count"]):
        detection = frame_state["detections"][detection_index]
        if compute_size_error(detection, marker) < 1 and detection_index not in markers["detection_index"]:
            distance_m = (
                distance(to_vector(detection["position_m"]), to_vector(marker["expected_m"]))
                if marker["is_robot_mounted"]
                else 0.0
            )
            if distance_m < nearest_m:
                nearest_m, second_nearest_m, nearest_index = distance_m, nearest_m, detection_index
            elif distance_m < second_nearest_m:
                second_nearest_m = distance_m
    if nearest_m < _ACQUISITION_GATE_M and second_nearest_m >= 2 * nearest_m + 1e-3:
        marker["detection_index"] = nearest_index
        if (
            distance(to_vector(frame_state["detections"][nearest_index]["position_m"]), to_vector(marker["position_m"]))
            > marker["diameter_m"]
        ):
            _reset_marker(marker)  # its state came from a different object


@kernel
def _apply_measurement(marker: Marker, detection: Detection, now_s: float, is_overlapping: bool) -> None:
    position_m = to_vector(detection["position_m"])
    gap_s = now_s - marker["measured_s"]
    innovation_m = distance(position_m, to_vector(marker["predicted_m"])) if gap_s < _MAX_EXTRAPOLATION_S else math.nan
    if is_outlier(marker["outlier_state"], innovation_m, detection["diameter_m"], norm(position_m), is_overlapping):
        return
    displacement_m = subtract(position_m, to_vector(marker["position_m"]))
    store_components(
        marker["velocity_m_s"], scale(displacement_m, 1 / gap_s) if 0 < gap_s < _MAX_EXTRAPOLATION_S else ZERO
    )
    store_components(marker["position_m"], position_m)
    store_components(marker["expected_at_measurement_m"], to_vector(marker["expected_m"]))
    marker["valid"] = True
    marker["measured_s"] = now_s


@kernel
def _is_overlapping(cameras: RecordArray[CameraModel], markers: RecordArray[Marker], index: int) -> bool:
    """Return whether another marker overlaps marker `index` in either image, where blobs can merge or be swapped."""
    for other_index, other in enumerate(markers):
        overlap_distance_m = 0.6 * (other["diameter_m"] + markers[index]["diameter_m"])
        for camera in cameras:
            own_ray = subtract(to_vector(markers[index]["predicted_m"]), to_vector(camera["origin_m"]))
            other_ray = subtract(to_vector(other["predicted_m"]), to_vector(camera["origin_m"]))
            if (
                other_index != index
                and distance(own_ray, scale(other_ray, own_ray[2] / other_ray[2])) < overlap_distance_m
            ):
                return True
    return False


@kernel
def _record_clutter(markers: RecordArray[Marker], frame_state: _FrameState) -> None:
    frame_state["clutter_count"] = 0
    for detection_index in range(frame_state["detection_count"]):
        if detection_index not in markers["detection_index"]:
            store_components(
                frame_state["clutter_m"][frame_state["clutter_count"]],
                to_vector(frame_state["detections"][detection_index]["position_m"]),
            )
            frame_state["clutter_count"] += 1


@kernel
def _is_near_clutter(frame_state: _FrameState, position_m: Vector, distance_m: float) -> bool:
    """Return whether `position_m` is within both `distance_m` and `_CLUTTER_GATE_M` of known clutter."""
    for clutter_index in range(frame_state["clutter_count"]):
        if distance(position_m, to_vector(frame_state["clutter_m"][clutter_index])) <= min(distance_m, _CLUTTER_GATE_M):
            return True
    return False
