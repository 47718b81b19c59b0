"""The step of a continuum robot that can follow the tissue or a stylus."""

import math
from typing import ClassVar

from ....configs.camera import Camera
from ....configs.continuum import Continuum
from ....configs.mounting import find_stylus
from ....configs.rig import Rig
from ....hal.mounting import fix_base_at_start_pose
from ....hal.records import allocate_record
from ....hal.simulated_inputs import check_simulated_inputs
from ....hal.tendon_reach import compute_reachable_bend
from ....hal.tendon_rig import build_calibrated_model, get_delay_s
from ....models.arm.compensation import Compensation, engage_compensation, make_compensation
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.continuum.stamp_alignment import reset_alignment
from ....models.continuum.tip_servo import pack_tip_servo
from ....models.continuum.tuning import find_fastest_observer_rad_s
from ....models.geometry import ZERO, from_matrix
from ....models.kernel import compile_entry_point
from ....models.record_fields import build_dtype
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...ipc.topics import GUIDE_TOPIC
from ..following import check_follow_inputs, check_forecast, configure_monitor, describe_tissue_status
from .following import FollowingRecord, TipFollowState, follow_target, monitor_tissue, process_tip_measurement, set_home
from .following_control import begin_adaptation, design_friction_feedback, end_adaptation, store_idle_values
from .guidance import set_mode
from .record import build_record_dtype
from .step import ContinuumStep

_UNBOUNDED_M = 1e3


class FollowingStep[LoopRecord: FollowingRecord](ContinuumStep[LoopRecord]):
    FIELDS: ClassVar[type[FollowingRecord]] = FollowingRecord

    def __init__(self, rig: Rig, config: Continuum) -> None:
        self._is_following = False
        fixed_config = fix_base_at_start_pose(rig, config)
        super().__init__(fixed_config, build_record_dtype(config, self.FIELDS))
        camera = rig.select_device(Camera)
        self._follow_config = config.follow
        self._has_camera = bool(camera)
        self._has_stylus = bool(find_stylus(rig, config))
        self._input_errors = list(check_simulated_inputs(rig, config))
        self._idle_fused_tick = self._run_fused_tick
        self._abort_reason: str | None = None

        state = self._state
        follow_state: TipFollowState = allocate_record(build_dtype(TipFollowState))[0]
        self._follow_state = follow_state
        configure_monitor(follow_state, config.follow, camera, round(1e9 / config.rate_hz))
        world_from_base = state["tip"]["world_from_base"]
        follow_state["base"]["position_m"] = world_from_base[:, 3]
        follow_state["base"]["attitude"] = from_matrix(world_from_base)
        robot = build_calibrated_model(fixed_config)
        follow_state["tip_servo"] = pack_tip_servo(robot)
        max_bend_rad = follow_state["tip_servo"]["max_bend_rad"]
        max_bend_rad[:] = state["setpoints"]["max_bend_rad"]
        max_bend_rad[: state["segment_count"]] = max(compute_reachable_bend(fixed_config), 1e-3)
        follow_state["min_fade_s"] = config.follow.fade_s
        follow_state["frame_period_s"] = 1 / camera.rate_hz if camera else 0.0
        fast_observer_rad_s = find_fastest_observer_rad_s(robot, self._tuning, get_delay_s(config))
        follow_state["control"]["fast_observer_rad_s"] = fast_observer_rad_s
        lag_s = get_delay_s(config) + 1 / config.rate_hz
        design_friction_feedback(follow_state["control"], robot, float(self.schedule["bandwidth_rad_s"]), lag_s)
        store_idle_values(follow_state["control"], state)
        self._compensation = self._make_compensation()

        record = allocate_record(self._record_dtype)[0]
        self._monitor_tissue = compile_entry_point(monitor_tissue, record, follow_state, self._compensation)
        self._follow_target = compile_entry_point(follow_target, record, state, follow_state, self._compensation)
        self._process_tip_measurement = compile_entry_point(
            process_tip_measurement, state, follow_state, self._compensation
        )
        self._set_home = compile_entry_point(set_home, state, follow_state)
        self._engage_compensation = compile_entry_point(engage_compensation, self._compensation, 0)

    def _make_compensation(self) -> Compensation:
        """The feed-forward leaves the robot no latency to start from, and the tip's bias corrects the registration."""
        return make_compensation(0.0, self._follow_config.fade_s, self._follow_config.track_latency, False, ZERO)

    def estimate_state(self, record: LoopRecord) -> None:
        if self._is_following:
            self._disengage(record)
        super().estimate_state(record)

    def start(self, record: LoopRecord) -> None:
        self._disengage(record)
        super().start(record)
        self._compensation = self._make_compensation()
        self._follow_state["exposure_ns"] = 0
        self._follow_state["detection_arrival_ns"] = 0
        record["guide"] = allocate_record(GUIDE_TOPIC)[0]
        record["guide"]["walls"]["lower_m"] = -_UNBOUNDED_M
        record["guide"]["walls"]["upper_m"] = _UNBOUNDED_M
        record["latency_s"] = 0.0

    def compute_command(self, record: LoopRecord) -> None:
        tissue_status = self._monitor_tissue(record, self._follow_state, self._compensation)
        if tissue_status and self._is_following and self._follow_state["compensating"]:
            self._abort_goal(describe_tissue_status(tissue_status, self._name, self._follow_config), record)
        ContinuumStep.compute_command(self, record)

    def _read_inputs(self, record: LoopRecord) -> None:
        self._load_inputs(record, self._state)
        self._read_base_motion(record)
        if self._is_following:
            self._process_tip_measurement(self._state, self._follow_state, self._compensation)

    def _read_base_motion(self, record: LoopRecord) -> None:
        """A fixed base has none."""

    def _advance_setpoint(self, record: LoopRecord) -> None:
        if self._is_following:
            self._follow_target(record, self._state, self._follow_state, self._compensation)
        self._update_setpoint(self._state)

    def halt_motion(self, record: LoopRecord) -> None:
        super().halt_motion(record)
        self._disengage(record)

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: LoopRecord) -> None:
        super().accept_goal(goal, record)
        if not isinstance(goal, FollowRequest):
            self._disengage(record)

    def accept_setpoint(self, record: LoopRecord) -> None:
        super().accept_setpoint(record)
        if self._is_following:
            self._disengage(record)

    def get_abort_reason(self, record: LoopRecord) -> str | None:
        return self._abort_reason or super().get_abort_reason(record)

    def _begin_following(self, goal: FollowRequest, record: LoopRecord) -> None:
        state = self._state
        follow_state = self._follow_state
        now_ns = int(record["due_ns"])
        input_errors = [] if self.is_replaying else self._input_errors  # a replay moves nothing
        check_follow_inputs(goal, input_errors, self._has_camera, self._has_stylus, "robot")
        if goal.compensate:
            tissue_status = self._monitor_tissue(record, follow_state, self._compensation)
            check_forecast(tissue_status, self._compensation, now_ns, self._name, self._follow_config)
        if self._is_following and follow_state["compensating"] == goal.compensate:
            return  # a repeated request must not move the anchor
        set_mode(state, ContinuumMode.FOLLOWING.value)
        state["tip"]["is_cartesian"] = True
        self._planner.stream_limit = None
        self._is_following = True
        self._run_fused_tick = None
        self._abort_reason = None
        follow_state["engaged_ns"] = now_ns
        follow_state["compensating"] = goal.compensate
        follow_state["excursion_m"] = 0.0
        follow_state["history_start_ns"] = 0
        follow_state["history_ns"] = 0
        follow_state["measurement_ns"] = now_ns  # the encoders' history starts now
        follow_state["aligned_ns"] = 0
        reset_alignment(follow_state["alignment"])
        self._compensation["correct_registration"] = False
        follow_state["detection_ns"] = 0
        follow_state["stale_operator_ns"] = record["operator"]["engaged_ns"]
        follow_state["operator_m"] = 0.0
        follow_state["lagged_operator_m"] = 0.0
        follow_state["home_base"] = follow_state["base"]
        self._set_home(state, follow_state)
        begin_adaptation(follow_state["control"], state)
        follow_state["centring_s"] = self._plan_centring(record)
        if goal.compensate:
            self._engage_compensation(self._compensation, now_ns)

    def _plan_centring(self, record: LoopRecord) -> float:
        """Return `centring_s`. On a fixed base, the robot keeps as near to its first shape as its tip allows."""
        return math.inf

    def _abort_goal(self, reason: str, record: LoopRecord) -> None:
        self.halt_motion(record)
        self._abort_reason = reason

    def _disengage(self, record: LoopRecord) -> None:
        if self._is_following:
            end_adaptation(self._follow_state["control"], self._state)
        self._is_following = False
        self._run_fused_tick = self._idle_fused_tick
        self._abort_reason = None
        self._follow_state["engaged_ns"] = 0
        record["guide"]["engaged_ns"] = 0
        record["compensating"] = False
