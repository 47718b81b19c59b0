"""The tissue loop: an arm plays a track, relative to its current position."""

import dataclasses
import functools
from typing import Annotated, TypedDict

import numpy as np

from ....configs.arms import TissueCalibration, TissueConfig
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....hal.arm import build_arm_model, build_kinematic_chain, uses_vendor_limits
from ....models.arm.kinematics import Chain, allocate_arm_record
from ....models.arm.playback import estimate_limit_ratio, fit_track_to_limits, interpolate_track, solve_joint_path
from ....models.geometry import to_quaternion, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64, UInt8
from ....models.tracks.generator import generate_track
from ....models.tracks.reader import parse_track
from ....models.tracks.track import Track
from ...api.messages import FollowRequest, MoveRequest, PlayRequest
from ...ipc.loop_messages import Path
from ...loop.spec import LoopSpec
from ...loop.trajectory import Trajectory, TrajectorySegment, sample_segment
from ..manipulator.modes import ArmMode, ModeEvent
from ..manipulator.records import ManipulatorRecord
from ..manipulator.requests import STATUS_QUERY, check_workspace
from ..manipulator.spec import make_manipulator_spec
from ..manipulator.step import JointGoal, ManipulatorStep, command_tip_pose
from ..manipulator.violations import IK_VIOLATIONS

_DEFAULT_DURATION_S = 60.0
_MAX_DURATION_S = 86_400.0
_MAX_EXHAUSTIVE_SAMPLE_COUNT = 500_000  # planning takes about 3 µs a sample
_REACH_CHECK_SPACING_M = 0.001


class TissueRecord(ManipulatorRecord):
    segment: TrajectorySegment
    path_origin_ns: Int64
    arm_body_state: UInt8


class _PlaybackState(TypedDict):
    tip_m: Annotated[Float64, 3]  # at the track's start
    attitude: Annotated[Float64, 4]
    desired_m: Annotated[Float64, 3]


class TissueStep(ManipulatorStep[TissueRecord]):
    FIELDS = TissueRecord

    def __init__(self, rig: Rig, config: TissueConfig) -> None:
        super().__init__(rig, config)
        self._mode_handlers[ArmMode.PLAYING] = self._play_track
        if config.calibration:
            self.calibrated_for = TissueCalibration.load(config.calibration).device
        self._playback_state = allocate_arm_record(_PlaybackState, config.joint_count)
        self._duration_s = np.inf
        self._play_track(self._warm_up_kernels())

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: TissueRecord) -> None:
        if not isinstance(goal, Path):
            return super().accept_goal(goal, record)
        if record["calibrating"]:
            raise InputError(f"the {self._config.name} cannot play a track while calibrating")
        self._handle_event(ModeEvent.TRACK_ACCEPTED, record)
        self._posture_rad = None  # as in `plan_trajectory`, the posture is the track's start
        self._begin_cartesian_goal()
        self._playback_state["tip_m"] = self._limiter_state["tip_m"]
        self._playback_state["attitude"] = self._limiter_state["attitude"]
        record["path_origin_ns"] = self._mode_start_ns
        self._duration_s = goal.duration_s
        return None

    def _play_track(self, record: TissueRecord) -> None:
        elapsed_s = self._get_elapsed_s(record)
        self._ik_violation = IK_VIOLATIONS[
            _write_track_command(self._chain, self._goal, self._playback_state, elapsed_s, record)
        ]
        if elapsed_s >= self._duration_s and not self._ik_violation:
            self._finish_when_settled(record)


@kernel(_nrt=False)
def _write_track_command(
    chain: Chain, goal: JointGoal, playback_state: _PlaybackState, elapsed_s: float, record: TissueRecord
) -> int:
    for axis in range(3):
        playback_state["desired_m"][axis] = (
            playback_state["tip_m"][axis] + sample_segment(record["segment"], elapsed_s, axis)[0]
        )
    return command_tip_pose(
        chain,
        goal,
        to_vector(playback_state["desired_m"]),
        to_quaternion(playback_state["attitude"]),
        record["due_ns"],
        record["command"],
    )


def plan_trajectory(config: TissueConfig, request: PlayRequest, start_record: TissueRecord) -> Trajectory:
    track = _load_requested_track(request)
    arm_model = build_arm_model(config)
    chain = build_kinematic_chain(config)
    start_rad = start_record["poses"]["setpoint_rad"]
    notes = list(track.notes)
    is_gluon = config.model == "gluon"
    reach_track = track
    if len(track.time_s) > _MAX_EXHAUSTIVE_SAMPLE_COUNT:
        if len((decimated_track := track.decimate(config.rate_hz)).time_s) < len(track.time_s):
            notes.append(f"it is long, so one sample in each tick of {config.rate_hz:g} Hz is played")
        track = decimated_track
        reach_track = track.decimate_by_distance(_REACH_CHECK_SPACING_M)
    offsets_m = track.position_m - track.position_m[0]
    check_workspace(config, start_record["poses"]["setpoint_m"] + offsets_m, f"played from here, {track.name}")
    # This raises InputError for an unreachable point.
    solve_joint_path(track.name, chain, start_rad, reach_track.position_m - track.position_m[0])
    if is_gluon and uses_vendor_limits(config):  # no other model has limits on acceleration and jerk
        spline = fit_track_to_limits(track, arm_model, chain, start_rad)
        deviation_mm = 1e3 * np.linalg.norm(spline(track.time_s) - offsets_m, axis=1)
        notes.append(
            f"fitted to the Gluon's limits: departs from the track by {np.sqrt(np.mean(deviation_mm**2)):.3f} mm RMS "
            f"and {deviation_mm.max():.2f} mm at most"
        )
    else:
        spline = interpolate_track(track)
        if is_gluon:
            notes.append(
                "played as recorded, without the Gluon's vendor limits on acceleration and jerk; "
                f"{config.name}.vendor_limits = true applies them"
            )
        if (limit_ratio := estimate_limit_ratio(spline, arm_model, chain, start_rad, config.max_tip_speed_m_s)) > 1:
            notes.append(
                f"its fastest parts will lag: they take {limit_ratio:.1f} times the speed or acceleration limit"
            )
    return Trajectory("cp", spline.x, spline.c, notes)


def _load_requested_track(request: PlayRequest) -> Track:
    if request.space == "jp":
        raise InputError("the tissue plays positions (x, y, z), not joint angles")
    if request.duration_s is not None and not 0 < request.duration_s <= _MAX_DURATION_S:
        raise InputError(f"duration_s must be above 0 and at most {_MAX_DURATION_S:g}")
    if not (request.data or request.name):
        return generate_track(request.duration_s or _DEFAULT_DURATION_S, abs(request.seed))
    track = parse_track(
        request.data,
        request.name,
        rate_hz=request.rate_hz,
        unit=request.unit,
        marker=request.marker,
        columns=request.columns,
    )
    sample_count = max(2, int(np.searchsorted(track.time_s, (request.duration_s or np.inf) + 1e-9)))
    return dataclasses.replace(track, time_s=track.time_s[:sample_count], position_m=track.position_m[:sample_count])


def make_loop_spec(rig: Rig, config: TissueConfig) -> LoopSpec:
    return make_manipulator_spec(
        rig,
        config,
        TissueRecord,
        lambda: TissueStep(rig, config),
        status_query=STATUS_QUERY,
        plan_trajectory=functools.partial(plan_trajectory, config),
    )
