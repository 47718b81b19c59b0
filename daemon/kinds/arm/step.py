"""The arm loop: the arm follows the tissue's forecast, with the operator's offset added afterwards."""

import math
from typing import Any, ClassVar

import numpy as np

from ....configs.arms import ArmConfig, LatencyCalibration
from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.force_sensor import find_force_sensor
from ....configs.markers import is_marker_carrier
from ....configs.mounting import find_stylus
from ....configs.rig import Rig
from ....hal.records import allocate_record
from ....hal.simulated_inputs import check_simulated_inputs
from ....models.arm.compensation import (
    engage_compensation,
    make_compensation,
)
from ....models.arm.kinematics import allocate_arm_record
from ....models.arm.response import UNIT_IMPULSE, compute_moments_s
from ....models.geometry import (
    to_vector,
)
from ....models.kernel import Array
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...ipc.subscriptions import Subscription
from ...ipc.topics import GUIDE_TOPIC
from ...loop.spec import LoopSpec, RecordQuery
from ..following import TissueStatus, check_follow_inputs, check_forecast, configure_monitor, describe_tissue_status
from ..manipulator import requests as manipulator_requests
from ..manipulator.keep_out import MAX_REGISTRATION_ERROR_M, CameraRegistration
from ..manipulator.modes import ArmMode, ModeEvent
from ..manipulator.spec import make_manipulator_spec
from ..manipulator.step import ManipulatorStep
from ..manipulator.violations import IK_VIOLATIONS
from .following import FollowState, compute_follow_command, process_camera_frame
from .limits import update_camera_limit
from .records import ArmRecord

_MAX_EARLY_STAMP_S = 0.05


class ArmStep(ManipulatorStep[ArmRecord]):
    FIELDS: ClassVar[type[ArmRecord]] = ArmRecord

    def __init__(self, rig: Rig, config: ArmConfig) -> None:
        super().__init__(rig, config)
        camera = rig.select_device(Camera)
        stylus = find_stylus(rig, config)
        self._follow_config = config.follow
        self._has_camera = bool(camera)
        self._has_stylus = bool(stylus)
        self._input_errors = list(check_simulated_inputs(rig, config))
        self._calibrated_weights: Array | None = None
        if config.calibration:
            calibration = LatencyCalibration.load(config.calibration)
            self.calibrated_for = calibration.device
            self._latency_s = calibration.latency_s
            if calibration.impulse_response:
                self._calibrated_weights = np.array(calibration.impulse_response) - UNIT_IMPULSE
                _, self._spread_s = compute_moments_s(self._calibrated_weights, self._latency_s)
        min_latency_s = config.driver_properties["min_latency_s"]
        if not config.is_simulated and self._latency_s < min_latency_s - _MAX_EARLY_STAMP_S:
            self._latency_s = min_latency_s  # the value predates the driver's settings, such as a longer look-ahead
        self._follow_state = follow_state = allocate_arm_record(FollowState, config.joint_count)
        follow_state["is_marker_carrier"] = is_marker_carrier(rig, config)
        configure_monitor(follow_state, config.follow, camera, self._period_ns)
        follow_state["wall_margin_m"] = stylus.wall_margin_m if stylus else 0.0
        self.compute_command(self._warm_up_kernels())
        engage_compensation(self._compensation, 1)

    def estimate_state(self, record: ArmRecord) -> None:
        super().estimate_state(record)
        record["tool_marker"] = self._limiter_state["marker_m"]
        record["guide"]["engaged_ns"] = 0
        record["compensating"] = False

    def start(self, record: ArmRecord) -> None:
        super().start(record)
        follow_config = self._follow_config
        follow_state = self._follow_state
        marker_m = to_vector(self._limiter_state["marker_m"])
        self._compensation = make_compensation(
            self._latency_s,
            follow_config.fade_s,
            follow_config.track_latency,
            follow_config.correct_registration,
            marker_m,
            self._calibrated_weights,
        )
        follow_state["exposure_ns"] = 0
        follow_state["detection_arrival_ns"] = 0
        follow_state["has_tissue_position"] = False
        self._camera_registration = allocate_arm_record(CameraRegistration, self._config.joint_count)
        self._camera_registration["is_marker_carrier"] = follow_state["is_marker_carrier"]
        follow_state["last_due_ns"] = record["due_ns"] - self._period_ns
        record["guide"] = allocate_record(GUIDE_TOPIC)[0]

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: ArmRecord) -> None:
        if not isinstance(goal, FollowRequest):
            return super().accept_goal(goal, record)
        self._check_follow_goal(goal, record)
        # A repeated request must not move the anchor.
        if self._mode is not ArmMode.FOLLOWING or self._follow_state["compensating"] != goal.compensate:
            self._engage_following(goal.compensate, record)
        return None

    def _engage_following(self, compensate: bool, record: ArmRecord) -> None:
        follow_state = self._follow_state
        self._handle_event(ModeEvent.FOLLOW_ACCEPTED, record)
        self._begin_cartesian_goal()
        follow_state["engaged_ns"] = record["due_ns"]
        follow_state["compensating"] = compensate
        follow_state["home_m"] = follow_state["desired_m"] = self._limiter_state["tip_m"]
        follow_state["home_attitude"] = follow_state["desired_attitude"] = self._limiter_state["attitude"]
        follow_state["excursion_m"] = 0.0
        if compensate:
            engage_compensation(self._compensation, record["due_ns"])

    def compute_command(self, record: ArmRecord) -> None:
        follow_state = self._follow_state
        tissue_status = process_camera_frame(follow_state, self._compensation, record)
        if tissue_status and self._mode is ArmMode.FOLLOWING and follow_state["compensating"]:
            self._end_following(tissue_status, record)
        is_following = self._mode is ArmMode.FOLLOWING
        if not is_following:
            follow_state["engaged_ns"] = 0
            self._mode_handlers[self._mode](record)
        # In every mode, so that the estimates are current when following begins.
        ik_result = self._compute_follow_command(record)
        if is_following:
            self._ik_violation = IK_VIOLATIONS[ik_result]

    def _compute_follow_command(self, record: ArmRecord) -> int:
        return compute_follow_command(
            self._follow_state, self._compensation, self._chain, self._limiter_state, self._goal, record
        )

    def limit_command(self, record: ArmRecord) -> None:
        if self._has_camera:
            update_camera_limit(self._limiter_state, self._camera_registration, record)
        super().limit_command(record)

    def _end_following(self, tissue_status: int, record: ArmRecord) -> None:
        is_excursion = tissue_status == TissueStatus.EXCURSION_EXCEEDED
        reason = describe_tissue_status(tissue_status, self._config.name, self._follow_config)
        self._handle_event(ModeEvent.EXCURSION_EXCEEDED if is_excursion else ModeEvent.TISSUE_LOST, record, reason)

    def _check_follow_goal(self, goal: FollowRequest, record: ArmRecord) -> None:
        name = self._config.name
        if record["calibrating"]:
            raise InputError(f"the {name} does not follow while calibrating")
        input_errors = [] if self.is_replaying else self._input_errors  # a replay moves nothing
        check_follow_inputs(goal, input_errors, self._has_camera, self._has_stylus, "arm")
        if not goal.compensate:
            return
        tissue_status = process_camera_frame(self._follow_state, self._compensation, record)
        check_forecast(tissue_status, self._compensation, record["due_ns"], name, self._follow_config)
        if (offset_m := math.hypot(*record["registration_m"])) > MAX_REGISTRATION_ERROR_M:
            raise InputError(
                f"the tool marker's measured position is {offset_m * 1e3:.0f} mm from its kinematic position. "
                f"Check {name}.marker_m, or run `calibrate hand-eye`"
            )


def _describe_record(
    latency_s: float,
    response_spread_s: float,
    registration_m: list[float],
    registration_rad: list[float],
    is_compensating: int,
    *manipulator_fields: Any,
) -> dict[str, Any]:
    return manipulator_requests.STATUS_QUERY.make_response(*manipulator_fields) | {
        "latency_s": latency_s,
        "response_spread_s": response_spread_s,
        "registration_m": registration_m,
        "registration_rad": registration_rad,
        "compensating": bool(is_compensating),
    }


_STATUS_FIELDS = ("latency_s", "response_spread_s", "registration_m", "registration_rad", "compensating")
STATUS_QUERY = RecordQuery((*_STATUS_FIELDS, *manipulator_requests.STATUS_QUERY.fields), _describe_record)


def make_loop_spec(rig: Rig, config: ArmConfig, step_type: type[ArmStep] = ArmStep) -> LoopSpec:
    return make_manipulator_spec(
        rig,
        config,
        step_type.FIELDS,
        lambda: step_type(rig, config),
        published_topics=("tool_marker", "guide", *(("poses",) if find_force_sensor(rig, config) else ())),
        subscriptions=(
            Subscription("servo", rig.select_device(Camera)),
            Subscription("operator", find_stylus(rig, config)),
        ),
        status_query=STATUS_QUERY,
        tunable_keys=(f"{config.name}.follow", f"{config.name}.latency_s"),
    )
