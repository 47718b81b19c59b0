"""The step of a continuum robot on an arm's flange."""

import math

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....configs.mounting import find_carrier
from ....configs.rig import Rig
from ....hal.mounting import build_flange_from_base
from ....hal.records import allocate_record, cache_views, get_field_view
from ....hal.tendon_rig import build_calibrated_model
from ....models.continuum.base_motion import pack_gravity_terms
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.continuum.stability import build_planar_models
from ....models.geometry import from_matrix
from ....models.kernel import compile_entry_point
from ....models.record_fields import build_dtype
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...ipc.subscriptions import TopicState
from ..manipulator.violations import OBSTACLES
from .following_step import FollowingStep
from .guidance import set_mode
from .mounted import PERCUSSION_FRACTION, MountedRecord, MountState, load_apparent_gravity, load_base_motion
from .shape_limits import limit_setpoint, pack_shape_limiter, publish_backbone

# The highest mean speeds of a link and of the arm, while they bring the robot to the middle of its range.
_CENTRING_RAD_S = 0.2
_CENTRING_M_S = 0.01
_MIN_CENTRING_S = 1.0
_OK = TopicState.OK.value


class MountedStep(FollowingStep[MountedRecord]):
    FIELDS = MountedRecord
    HAS_FIXED_BASE = False

    def __init__(self, rig: Rig, config: Continuum) -> None:
        self._load_base_motion = None
        self._get_blocked_view = cache_views(lambda record: get_field_view(record, "blocked"))
        self._get_flange_state_view = cache_views(lambda record: get_field_view(record, "flange_state"))
        super().__init__(rig, config)
        arm = find_carrier(rig, config)
        assert arm
        robot = build_calibrated_model(config)
        self._arm_name = arm.name
        self._lacks_calibration = config.is_real and not config.calibration
        mount: MountState = allocate_record(build_dtype(MountState))[0]
        self._mount = mount
        flange_from_base = build_flange_from_base(config)
        mount["base_m"] = flange_from_base[:3, 3]
        mount["base_attitude"] = from_matrix(flange_from_base)
        mount["start_base"] = self._follow_state["base"]
        mount["flange_interval_s"] = 1 / arm.rate_hz
        mount["percussion_m"] = PERCUSSION_FRACTION * sum(segment.length_m for segment in robot.segments)
        mount["gravity_terms"] = pack_gravity_terms(robot)
        planar_model = build_planar_models(robot, 1)[0]
        sag = np.linalg.solve(planar_model.elastic_stiffness, planar_model.deflection_kg_m)
        mount["bend_per_acceleration"] = sag.max()
        mount["min_amplitude_rad"] = self.schedule["min_amplitude_rad"]
        if robot.stage:
            mount["percussion_m"] += robot.stage.centre_m
            mount["stage_load_kg"] = robot.stage.mass_kg + robot.mass_kg
        self._initial_shape_limiter = pack_shape_limiter(config)
        self._shape_limiter = limiter = self._initial_shape_limiter.copy()
        record = allocate_record(self._record_dtype)[0]
        self._load_base_motion = compile_entry_point(load_base_motion, record, self._state, mount, self._follow_state)
        self._load_limiter_gravity = compile_entry_point(load_apparent_gravity, record, mount, self._limits.model)
        self._publish_backbone = compile_entry_point(publish_backbone, record, self._state, mount, limiter)
        self._limit_setpoint = compile_entry_point(limit_setpoint, record, self._state, mount, limiter)

    def _read_base_motion(self, record: MountedRecord) -> None:
        if self._load_base_motion:  # None while the base class compiles its kernels
            self._load_base_motion(record, self._state, self._mount, self._follow_state)

    def estimate_state(self, record: MountedRecord) -> None:
        super().estimate_state(record)
        self._get_blocked_view(record)[0] = 0
        self._publish_shape(record)

    def _publish_shape(self, record: MountedRecord) -> None:
        self._publish_backbone(record, self._state, self._mount, self._shape_limiter)
        if self._jogging or self._lacks_calibration:  # the counts do not give the shape
            record["backbone"]["stamp_ns"] = 0

    def start(self, record: MountedRecord) -> None:
        self._mount["gravity_m_s2"] = math.nan  # so that the shapes get this tick's, as in a replay from here
        self._mount["excitation_rad"] = 0.0
        self._shape_limiter = self._initial_shape_limiter.copy()
        super().start(record)

    def compute_command(self, record: MountedRecord) -> None:
        if self._is_following and self._get_flange_state_view(record)[0] != _OK:
            self._abort_goal(self._describe_silent_arm(), record)
        super().compute_command(record)

    def _advance_setpoint(self, record: MountedRecord) -> None:
        super()._advance_setpoint(record)
        state = self._state
        violation = self._limit_setpoint(record, state, self._mount, self._shape_limiter)
        self._get_blocked_view(record)[0] = violation
        if not violation:
            return
        mode = int(state["mode"])
        if mode == ContinuumMode.PULLING or state["has_pending_tensions"]:
            set_mode(state, ContinuumMode.HOLDING.value)
        elif mode in (ContinuumMode.MOVING, ContinuumMode.PLAYING):  # streams and following wait at the limit
            is_arm_reporting = int(record["tool_limits_state"]) == int(record["flange_state"]) == _OK
            obstacle = OBSTACLES[violation] if is_arm_reporting else None
            self._abort_goal(f"stopped by {obstacle}" if obstacle else self._describe_silent_arm(), record)

    def _describe_silent_arm(self) -> str:
        return f"{self._arm_name} is not reporting the pose of its flange"

    def limit_command(self, record: MountedRecord) -> None:
        self._publish_shape(record)
        self._load_limiter_gravity(record, self._mount, self._limits.model)
        super().limit_command(record)

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: MountedRecord) -> None:
        if isinstance(goal, FollowRequest) and int(record["flange_state"]) != _OK:
            raise InputError(f"cannot follow: {self._describe_silent_arm()}")
        self._planner.set_gravity(self._mount["gravity_m_s2"])
        super().accept_goal(goal, record)

    def accept_setpoint(self, record: MountedRecord) -> None:
        self._planner.set_gravity(self._mount["gravity_m_s2"])
        super().accept_setpoint(record)
        state = self._state
        # Tensions that began and were ended at once would let the setpoint creep through the limit.
        if state["has_pending_tensions"] and self._limit_setpoint(record, state, self._mount, self._shape_limiter):
            set_mode(state, ContinuumMode.HOLDING.value)

    def _plan_centring(self, record: MountedRecord) -> float:
        follow_state = self._follow_state
        tip = self._state["tip"]
        offset_m = follow_state["home_m"] - tip["bias_m"] - self._planner.compute_centred_tip()
        bend_rad = float(np.abs(follow_state["home_bends"]).max())
        duration_s = max(_MIN_CENTRING_S, bend_rad / _CENTRING_RAD_S, math.hypot(*offset_m) / _CENTRING_M_S)
        centring = record["centring"]
        centring["engaged_ns"] = follow_state["engaged_ns"]
        centring["offset_m"] = tip["world_from_base"][:, :3] @ offset_m
        centring["duration_s"] = duration_s
        return duration_s

    def _disengage(self, record: MountedRecord) -> None:
        super()._disengage(record)
        record["centring"]["engaged_ns"] = 0
