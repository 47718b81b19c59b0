"""The servo loop: converts each frame's detections to world positions, and forecasts the tissue's."""

from typing import Annotated, Any

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.camera import Camera
from ....configs.markers import find_ball_diameters_m, find_markers
from ....configs.rig import Rig
from ....hal.blob_detection import BlobDetectionDriver, BlobReading
from ....hal.camera import FRAME_BYTES, FRAME_REQUEST_RINGS
from ....hal.optics import load_optics
from ....hal.records import allocate_record
from ....hal.ring import RingSpec
from ....hal.surface_messages import SELECTION_REQUEST_RING, SELECTION_RESPONSE_RING
from ....models.prediction.registry import make_predictor
from ....models.record_fields import Float64, Int64, UInt8, build_dtype
from ....models.vision.registration import invert_transform, transform_points
from ....models.vision.tracker import MarkerTracker
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...ipc.subscriptions import Subscription, TopicState
from ...ipc.topics import SERVO_TOPIC, TIP_MARKER_TOPIC, ServoTopic, SurfaceTopic, TipMarkerTopic
from ...loop.spec import LoopSpec, RecordQuery
from ...loop.step import NoCommand, Step, TickHeader

_MAX_RECORDED_DETECTIONS = 8
_MAX_ERROR_CHARACTERS = 500  # `info` must fit in one `LoopEvent`
_FALLBACK_NOTICE_NS = 2_000_000_000
_NO_POINT_NOTICE = "no point is selected: click one in the dashboard, or call select_point"
_FALLBACK_NOTICE = "holding, because the forecasts have been no better than that"


class ServoRecord(TickHeader):
    reading: BlobReading
    command: NoCommand
    tool_marker: Annotated[Float64, 3]  # each robot's expected marker position in the world frame, for association only
    tip_expected_m: Annotated[Float64, 3]
    servo: ServoTopic
    tip_marker: TipMarkerTopic
    ball_count: Int64
    balls_m: Annotated[Float64, _MAX_RECORDED_DETECTIONS, 3]  # every detection, associated or not, in the camera frame
    predictor_say: Float64  # `GuardedPredictor.forecast_weight`
    tool_marker_state: UInt8
    tip_expected_m_state: UInt8
    surface: SurfaceTopic


RECORD = build_dtype(ServoRecord)


class ServoStep(Step):
    def __init__(self, rig: Rig, config: Camera) -> None:
        optics = load_optics(config)
        self._world_from_camera = optics.world_from_camera
        self._camera_from_world = invert_transform(optics.world_from_camera)
        self._is_calibrated = optics.stereo is not None and (
            optics.is_pose_calibrated or not rig.find_devices(ArmConfig)
        )
        self.calibrated_for = optics.device if self._is_calibrated else None
        self._diameters_m = find_ball_diameters_m(rig)
        self._has_surface = rig.servo.target == "surface"
        markers = [(diameter_m, name != "tissue") for name, diameter_m in self._diameters_m.items()]
        self._tracker = MarkerTracker(optics.stereo, markers) if optics.stereo else None
        predictor = rig.servo.predictor if "tissue" in find_markers(rig) else "hold"
        self._predictor = make_predictor(predictor, config.rate_hz)
        self._static_info = {"predictor": predictor}
        if not self._is_calibrated:
            self._static_info["needs"] = "calibrate hand-eye" if optics.stereo else "calibrate stereo"
        self.info = self._static_info
        self._is_forecasting = predictor != "hold"
        self._reset_error = ""
        self._forecast_used_ns = 0
        """The stamp of the last frame with a positive `forecast_weight`, or of the first since a reset. Initially 0."""

    def start(self, record: ServoRecord) -> None:
        record["servo"] = allocate_record(SERVO_TOPIC)[0]
        record["tip_marker"] = allocate_record(TIP_MARKER_TOPIC)[0]
        record["surface"] = allocate_record(RECORD["surface"])[0]
        self._reset_predictor()
        if self._tracker:
            self._tracker.reset()

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: ServoRecord) -> None:
        """The supervisor sends a `Follow` whenever the arm begins a follow or a trial with a fresh predictor."""
        self._reset_predictor()

    def compute_command(self, record: ServoRecord) -> None:
        stamp_ns = int(record["reading"]["stamp_ns"])
        topic = record["servo"]
        if stamp_ns <= topic["exposure_ns"] or not self._tracker:
            return
        topic["exposure_ns"] = stamp_ns
        self._update_tracker(self._tracker, stamp_ns, record)
        if self._is_calibrated:  # `calibrate hand-eye` needs uncalibrated detections, but no controller may use them
            self._publish_markers(self._tracker, stamp_ns, record)
            if self._has_surface:
                self._publish_surface(stamp_ns, record)
            self._update_forecast(stamp_ns, record)

    estimate_state = compute_command  # the camera has no actuators to enable

    def limit_command(self, record: ServoRecord) -> None:
        """Do nothing: this loop has no command, and the arm's loop limits the command that uses the forecast."""

    def _update_tracker(self, tracker: MarkerTracker, stamp_ns: int, record: ServoRecord) -> None:
        expectations = {
            "tool": (record["tool_marker"], record["tool_marker_state"]),
            "tip": (record["tip_expected_m"], record["tip_expected_m_state"]),
        }
        for name, marker in zip(self._diameters_m, tracker.markers, strict=True):
            if name in expectations:
                world_m, state = expectations[name]
                # A stale position still tells a faulted robot's marker from the tissue's.
                is_known = int(state) in (TopicState.OK, TopicState.STALE) and any(world_m.tolist())
                marker["expected_m"] = transform_points(self._camera_from_world, world_m) if is_known else np.nan
        tracker.update_markers(stamp_ns * 1e-9, record["reading"]["spots"])
        detections_m = tracker.detections_m[:_MAX_RECORDED_DETECTIONS]
        record["ball_count"] = len(detections_m)
        record["balls_m"] = 0.0
        record["balls_m"][: len(detections_m)] = detections_m

    def _publish_markers(self, tracker: MarkerTracker, stamp_ns: int, record: ServoRecord) -> None:
        topic = record["servo"]
        positions_m = transform_points(self._world_from_camera, tracker.markers["position_m"])
        for name, valid, position_m in zip(self._diameters_m, tracker.markers["valid"], positions_m, strict=True):
            if name == "tissue":
                topic["tissue_valid"] = valid
                topic["tissue_m"] = position_m if valid else topic["tissue_m"]
            elif name == "tool":
                topic["tool_valid"] = valid
                topic["tool_m"] = position_m if valid else topic["tool_m"]
            elif valid:
                record["tip_marker"]["exposure_ns"] = stamp_ns
                record["tip_marker"]["position_m"] = position_m

    def _publish_surface(self, stamp_ns: int, record: ServoRecord) -> None:
        reading = record["reading"]["surface"]
        topic = record["servo"]
        surface = record["surface"]
        if topic["tissue_selected_ns"] != reading["selected_ns"]:  # the forecast of one point says nothing of another
            topic["tissue_selected_ns"] = reading["selected_ns"]
            topic["tissue_seen_ns"] = 0
            self._reset_predictor()
        topic["tissue_valid"] = surface["valid"] = reading["valid"]
        if reading["valid"]:
            topic["tissue_m"] = surface["position_m"] = transform_points(self._world_from_camera, reading["position_m"])
            surface["exposure_ns"] = stamp_ns
            surface["normal"] = self._world_from_camera[:3, :3] @ reading["normal"]
            surface["pixel"] = reading["pixel"]

    def _update_forecast(self, stamp_ns: int, record: ServoRecord) -> None:
        topic = record["servo"]
        predictor = self._predictor
        if topic["tissue_valid"]:
            topic["curve_m"] = predictor.update(stamp_ns, topic["tissue_m"])
            topic["tissue_seen_ns"] = stamp_ns
        record["predictor_say"] = predictor.forecast_weight
        if predictor.forecast_weight > 0 or not self._forecast_used_ns:
            self._forecast_used_ns = stamp_ns
        info = dict(self._static_info)
        if self._has_surface and not topic["tissue_selected_ns"]:
            info["surface"] = _NO_POINT_NOTICE
        if error := predictor.error_message or self._reset_error:
            info["predictor_error"] = error[:_MAX_ERROR_CHARACTERS]
        elif self._is_forecasting and stamp_ns - self._forecast_used_ns > _FALLBACK_NOTICE_NS:
            info["predictor_fallback"] = _FALLBACK_NOTICE
        if info != self.info:
            self.info = info

    def _reset_predictor(self) -> None:
        self._predictor.reset()
        self._reset_error = self._predictor.error_message and f"reset failed: {self._predictor.error_message}"
        self._forecast_used_ns = 0


_STATUS_FIELDS = (
    "servo.tissue_valid",
    "servo.tissue_m",
    "servo.tool_valid",
    "servo.tool_m",
    "servo.exposure_ns",
    "tip_marker.exposure_ns",
    "tip_marker.position_m",
    "ball_count",
    "predictor_say",
)


def _describe_record(
    is_tissue_valid: int,
    tissue_m: list[float],
    is_tool_valid: int,
    tool_m: list[float],
    exposure_ns: int,
    tip_exposure_ns: int,
    tip_m: list[float],
    marker_count: int,
    forecast_weight: float,
) -> dict[str, Any]:
    marker_positions_m = {}
    if is_tissue_valid:
        marker_positions_m["tissue"] = tissue_m
    if is_tool_valid:
        marker_positions_m["tool"] = tool_m
    if tip_exposure_ns == exposure_ns > 0:
        marker_positions_m["tip"] = tip_m
    return {"balls": marker_count, "markers_m": marker_positions_m, "predictor_say": forecast_weight}


def make_loop_spec(rig: Rig, config: Camera) -> LoopSpec:
    has_surface = rig.servo.target == "surface"
    carriers = {name: marker.carrier for name, marker in find_markers(rig).items()}
    return LoopSpec(
        RECORD,
        lambda: ServoStep(rig, config),
        stale_timeout_s=1.0 + 2 / config.rate_hz + rig.servo.added_delay_s,  # the arm comes to rest long before
        driver_factory=BlobDetectionDriver,
        published_topics=("servo", "tip_marker", "surface"),
        subscriptions=(
            Subscription("tool_marker", carriers.get("tool")),
            Subscription("tip_expected_m", carriers.get("tip")),
        ),
        extra_rings=(
            RingSpec("frames", FRAME_BYTES, 12),
            *(RingSpec(name, 8, 4) for name in FRAME_REQUEST_RINGS),
            *((SELECTION_REQUEST_RING, SELECTION_RESPONSE_RING) if has_surface else ()),
        ),
        status_query=RecordQuery(_STATUS_FIELDS, _describe_record),
        tunable_keys=("servo.predictor", "servo.added_delay_s"),
        calibration_keys=(f"{config.name}.stereo_calibration", f"{config.name}.hand_eye_calibration"),
    )
