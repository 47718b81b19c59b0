"""The spheres that the limit stage keeps an arm's tip out of. They depend on topics, encoders and the rig only.

There are two around each other arm, at its tip and at its stopping point, and one around the tissue as the camera
measures it. On a rig that allows contact, those between the tool and the tissue are swept over a `SurfaceExtent`.
"""

import math
from collections.abc import Sequence
from typing import Annotated, TypedDict

from ....configs.device_tables import MAX_DEVICE_COUNT
from ....models.arm.history import History, append_sample, interpolate_position
from ....models.geometry import Vector, add, distance, dot, norm, store_components, subtract, to_vector
from ....models.kernel import kernel
from ....models.prediction.curve import sample_curve
from ....models.record_fields import Float64, Int64, RecordArray
from ...ipc.topics import BodyTopic, ServoTopic
from .surface_extent import SurfaceExtent, approaches_surface, compute_wall_sphere

MAX_REGISTRATION_ERROR_M = 0.03
"""A tool marker that the camera measures further than this from its kinematic position means a wrong calibration."""
CAMERA_SPHERE = 0
_OFFSET_WINDOW_FRAMES = 20


class CameraRegistration(TypedDict):
    """The limit stage's own estimate of the camera's offset, so that no error of the controller's moves a limit."""

    is_marker_carrier: Int64
    exposure_ns: Int64  # of the latest frame processed
    frame_count: Int64
    offset_m: Annotated[Float64, 3]  # the tool marker's position by the camera, minus that by the encoders
    marker_history: History  # by the encoders


class KeepOutSpheres(TypedDict):
    count: Int64
    clearance_m: Float64  # from the tissue that the camera measures
    latency_s: Float64
    peer_clearances_m: Annotated[Float64, MAX_DEVICE_COUNT]
    is_contact_pair: Annotated[Int64, MAX_DEVICE_COUNT]  # of this arm and the peer, one follows the other
    peer_lifts_clearance: Annotated[Int64, MAX_DEVICE_COUNT]
    spheres_m: Annotated[Float64, 2 * MAX_DEVICE_COUNT + 1, 4]  # centre and radius; inactive if the radius is 0
    surfaces: Annotated[RecordArray[SurfaceExtent], MAX_DEVICE_COUNT + 1]  # the camera's, then each peer's


def initialise_spheres(
    keep_out: KeepOutSpheres, clearance_m: float, peer_clearances_m: Sequence[float], latency_s: float
) -> None:
    keep_out["count"] = 1 + 2 * len(peer_clearances_m)
    keep_out["clearance_m"] = clearance_m
    keep_out["latency_s"] = latency_s
    keep_out["peer_clearances_m"][: len(peer_clearances_m)] = peer_clearances_m


@kernel(_nrt=False)
def update_peer_spheres(keep_out: KeepOutSpheres, peer_index: int, body: BodyTopic) -> None:
    """Call for a stale message too, since a peer that has stopped publishing is still there."""
    if body["stamp_ns"]:
        keep_out["peer_lifts_clearance"][peer_index] = body["lifts_clearance"]
        # The two spheres together cover the clearance around the travel that the peer has yet to make.
        travel_m = distance(to_vector(body["tip_m"]), to_vector(body["stop_m"]))
        clearance_m = keep_out["peer_clearances_m"][peer_index]
        radius_m = (math.hypot(clearance_m, travel_m / 2) if clearance_m else 0.0) + body["margin_m"]
        _store_sphere(keep_out, 1 + 2 * peer_index, to_vector(body["tip_m"]), radius_m)
        _store_sphere(keep_out, 2 + 2 * peer_index, to_vector(body["stop_m"]), radius_m)


@kernel(_nrt=False)
def update_camera_sphere(
    keep_out: KeepOutSpheres,
    registration: CameraRegistration,
    servo: ServoTopic,
    reading_ns: int,
    marker_m: Vector,
    now_ns: int,
) -> None:
    """Centre the sphere on the forecast for when this tick's command acts. `marker_m` is by the encoders."""
    append_sample(registration["marker_history"], reading_ns, marker_m)
    offset_m = to_vector(registration["offset_m"])
    if registration["is_marker_carrier"] and servo["tool_valid"] and servo["exposure_ns"] > registration["exposure_ns"]:
        registration["exposure_ns"] = servo["exposure_ns"]
        registration["frame_count"] = min(registration["frame_count"] + 1, _OFFSET_WINDOW_FRAMES)
        expected_m = add(interpolate_position(registration["marker_history"], servo["exposure_ns"]), offset_m, 1.0)
        offset_m = add(offset_m, subtract(to_vector(servo["tool_m"]), expected_m), 1 / registration["frame_count"])
        store_components(registration["offset_m"], offset_m)
    if servo["tissue_seen_ns"] and norm(offset_m) < MAX_REGISTRATION_ERROR_M:
        forecast_m = sample_curve(servo["curve_m"], (now_ns - servo["tissue_seen_ns"]) * 1e-9 + keep_out["latency_s"])
        _store_sphere(keep_out, CAMERA_SPHERE, subtract(forecast_m, offset_m), keep_out["clearance_m"])


@kernel(_nrt=False)
def may_touch_peer(keep_out: KeepOutSpheres, peer_index: int, lifts_clearance: bool) -> bool:
    """Return whether contact mode lifts the clearance between the two tools. `lifts_clearance` is this arm's flag."""
    is_lifted = lifts_clearance or keep_out["peer_lifts_clearance"][peer_index] != 0
    return is_lifted and keep_out["is_contact_pair"][peer_index] != 0


@kernel(_nrt=False)
def approaches_sphere(keep_out: KeepOutSpheres, start_m: Vector, end_m: Vector, lifts_clearance: bool) -> bool:
    """Return whether the segment moves toward the centre of a sphere while inside it."""
    displacement_m = subtract(end_m, start_m)
    for index in range(keep_out["count"]):
        if lifts_clearance if index == CAMERA_SPHERE else may_touch_peer(keep_out, (index - 1) // 2, lifts_clearance):
            continue
        centre_m = to_vector(keep_out["spheres_m"][index])
        radius_m = keep_out["spheres_m"][index, 3]
        surface = keep_out["surfaces"][(index + 1) // 2]
        to_centre_m = subtract(centre_m, start_m)
        if surface["radius_m"]:
            if radius_m and approaches_surface(surface, centre_m, radius_m, start_m, displacement_m):
                return True
        elif dot(to_centre_m, displacement_m) > 1e-14:
            fraction = min(1.0, dot(to_centre_m, displacement_m) / dot(displacement_m, displacement_m))
            if norm(add(to_centre_m, displacement_m, -fraction)) < radius_m:
                return True
    return False


@kernel(_nrt=False)
def find_nearest_peer(
    keep_out: KeepOutSpheres, first_peer_index: int, point_m: Vector, centre_m: Vector, clearance_m: float
) -> tuple[Vector, float]:
    """Return the centre and the clearance whose limit is nearest to `point_m`: the given ones, or a peer's tip's."""
    centre_m, clearance_m = compute_wall_sphere(keep_out["surfaces"][CAMERA_SPHERE], centre_m, clearance_m, point_m)
    for peer_index in range(first_peer_index, keep_out["count"] // 2):
        sphere_m = keep_out["spheres_m"][1 + 2 * peer_index]
        peer_centre_m, peer_clearance_m = compute_wall_sphere(
            keep_out["surfaces"][1 + peer_index],
            to_vector(sphere_m),
            keep_out["peer_clearances_m"][peer_index],
            point_m,
        )
        gap_m = distance(peer_centre_m, point_m) - peer_clearance_m
        if sphere_m[3] and gap_m < distance(centre_m, point_m) - clearance_m:
            centre_m = peer_centre_m
            clearance_m = peer_clearance_m
    return centre_m, clearance_m


@kernel(_nrt=False)
def _store_sphere(keep_out: KeepOutSpheres, index: int, centre_m: Vector, radius_m: float) -> None:
    store_components(keep_out["spheres_m"][index], centre_m)
    keep_out["spheres_m"][index, 3] = radius_m
