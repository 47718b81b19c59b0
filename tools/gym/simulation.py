"""One enabled continuum robot in a `VirtualLab`, which advances by one controller period at a time."""

from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...configs.rig import Rig
from ...daemon.api.errors import Refused
from ...daemon.api.robots import Goal
from ...daemon.kinds.continuum.cartesian_goals import CartesianGoals
from ...daemon.kinds.continuum.joint_goals import JointGoals
from ...daemon.kinds.continuum.step import ContinuumStep
from ...daemon.kinds.continuum.stream import SERVO_EXPIRY_S
from ...daemon.loop.step import JF, JP
from ...daemon.virtual import VirtualLab
from ...hal.mounting import fix_base_at_start_pose
from ...hal.records import allocate_record, get_field_view
from ...hal.sim.tendons import SimTendons
from ...hal.tendon_rig import build_continuum_model
from ...hal.tendon_truth import build_continuum_truth_dtype
from ...models.continuum.controller import FallbackReason
from ...models.continuum.link_algebra import convert_joints_to_links
from ...models.continuum.setpoint_filter import ContinuumMode
from ...models.kernel import Array, compile_entry_point
from ...models.record_fields import build_dtype
from .actions import Actions, FeedbackActions, StreamActions
from .kernels import ObservationState, update_observation
from .snapshot import Snapshot

type ActionType = Literal["joints", "tensions", "feedback"]

_SETTLING_S = 1.0  # after tensioning, for the estimates to converge
_POLL_PERIOD_NS = 1_000_000_000  # nothing here needs the supervisor, except after a loop's event
_RENEWAL_NS = round(SERVO_EXPIRY_S * 1e9) // 2
_REFERENCE_SPEED_FRACTION = 0.5  # of the fastest move's, which leaves the rest for the motion that feedback causes
_MAX_BEND_RAD = np.pi
_MAX_RATE_RAD_S = 100.0


class ContinuumSimulation:
    def __init__(self, rig: Rig, name: str, action_type: ActionType, seed: int) -> None:
        """Leaves the robot enabled and at rest."""
        self.lab = VirtualLab(rig, seed)
        try:
            self._connect(rig, name, action_type)
        except BaseException:
            self.lab.close()
            raise

    def _connect(self, rig: Rig, name: str, action_type: ActionType) -> None:
        config = fix_base_at_start_pose(rig, rig.find_devices(Continuum)[name])
        self._model = build_continuum_model(config)
        self._joint_goals = JointGoals(config)
        self._cartesian_goals = CartesianGoals(config)
        self._runner = self.lab.runners[name]
        self._record = self._runner.record
        self._loop_state = cast(ContinuumStep, self._runner.step).state
        self._robot = self.lab.supervisor.robots[name]
        self._fallback_reason = get_field_view(self._record, "trouble")
        self._fraction_limit = get_field_view(self._loop_state["schedule"], "fraction_limit")
        self._max_fraction = float(self._loop_state["schedule"]["max_fraction"])
        self._is_feedback = action_type == "feedback"
        self._handle = self.lab.client("environment").robot(name)
        self._enable_robot()
        self.lab.poll_period_ns = _POLL_PERIOD_NS

        self.actions: Actions
        if self._is_feedback:
            self.actions = FeedbackActions(self._loop_state)
        else:
            self.actions = StreamActions(config, self._robot.main_proxy, JP if action_type == "joints" else JF)
        driver = self.lab.driver(name)
        self.has_truth = isinstance(driver, SimTendons)
        self._truth = allocate_record(build_continuum_truth_dtype(config))[0]
        if isinstance(driver, SimTendons):
            self._truth = driver.robot.truth
        self.observation_bounds = self._compute_observation_bounds(config)
        self._observation: ObservationState = allocate_record(build_dtype(ObservationState))[0]
        self._observation["is_feedback"] = self._is_feedback
        self._observation["has_truth"] = self.has_truth
        self._observation["bounds"][: len(self.observation_bounds)] = self.observation_bounds
        self._observation_values = self._observation["values"][: len(self.observation_bounds)]
        self.goal_m: Array = self._observation["goal_m"]
        self._update_observation = compile_entry_point(
            update_observation, self._observation, self._record, self._loop_state, self._truth
        )

    def _enable_robot(self) -> None:
        try:
            self._handle.enable()
        except Refused as error:
            raise InputError(f"{self._robot.name} cannot be enabled: {error}") from None
        while self._runner.is_powered and self._record["mode"] == ContinuumMode.TENSIONING:
            self.lab.run(0.05)
        self.lab.run(_SETTLING_S)
        if self.has_ended():
            raise InputError(f"{self._robot.name} cannot hold still: {self.describe_end()}")

    def _compute_observation_bounds(self, config: Continuum) -> NDArray[np.float32]:
        """The bounds are far beyond the limits, so that clipping to them changes no observation before a fault."""
        stage_m = max(-config.insertion.min_m, config.insertion.max_m) if config.insertion else 0.0
        reach_m = stage_m + sum(segment.length_m for segment in self._model.segments)
        joints = np.append([_MAX_BEND_RAD] * 2 * self._model.segment_count, [2 * reach_m] * bool(config.insertion))
        rates = joints * _MAX_RATE_RAD_S / _MAX_BEND_RAD
        others = (
            [joints, rates]
            if self._is_feedback
            else [[2 * reach_m] * 6, [config.limits.tension_n] * config.motor_count]
        )
        return np.concatenate([joints, rates, *others], dtype=np.float32)

    def compute_tip_m(self, joints: Array) -> Array:
        self._cartesian_goals.reset_state()
        return self._cartesian_goals.compute_tip(convert_joints_to_links(self._model, joints).tolist())

    def _start_move(self, joints: Array | None, duration_s: float | None = None) -> Goal:
        """Start the daemon's move to `joints`, or without them to `goal_m`."""
        if joints is None:
            return self._handle.move_cp(self.goal_m, duration_s)
        links = convert_joints_to_links(self._model, joints).tolist()
        return self._handle.move_jp(self._joint_goals.convert_to_angles(links, [0.0] * len(joints)), duration_s)

    def start_reference(self, joints: Array | None) -> float:
        """Start the move that feedback has to track, and return its duration in s."""
        try:
            self._start_move(joints)
            duration_s = float(self._loop_state["line_duration_s"]) / _REFERENCE_SPEED_FRACTION
            self._start_move(joints, duration_s)
        except Refused as error:
            raise InputError(f"goal_m: {error}") from None
        return duration_s

    def move_to_start(self, joints: Array) -> None:
        try:
            self._start_move(joints).wait()
        except Refused as error:
            raise InputError(f"start_joints: {error}") from None

    def begin_episode(self) -> None:
        self.actions.begin_episode(self._record["setpoint_bend"])

    def run_ticks(self, action: Any, duration_ns: int) -> bool:
        """Hold `action` for `duration_ns`, and return whether it is finite."""
        lab = self.lab
        actions = self.actions
        actions.load_action(action)
        now_ns = lab.clock.now_ns()
        end_ns = now_ns + duration_ns
        while True:
            is_finite = actions.apply_action(now_ns)
            now_ns = end_ns if end_ns - now_ns <= _RENEWAL_NS else now_ns + _RENEWAL_NS
            while lab.run_until_poll(now_ns):
                pass
            if now_ns == end_ns:
                return is_finite

    def read_observation(self) -> tuple[NDArray[np.float32], float]:
        """Return the observation, and the tip's distance in m from where it should be."""
        distance_m = self._update_observation(self._observation, self._record, self._loop_state, self._truth)
        return self._observation_values.copy(), distance_m

    def has_ended(self) -> bool:
        """Return whether the robot has faulted or stopped, or the loop has rejected the policy's feedback."""
        if self._is_feedback and (self._fallback_reason[0] or self._fraction_limit[0] < self._max_fraction):
            return True
        return self._robot.state != "ENABLED"

    def describe_end(self) -> str:
        status = self._robot.get_status()
        if status.state == "ENABLED":
            if reason := FallbackReason(self._fallback_reason[0]):
                return f"the SDRE took over: {reason.name.lower().replace('_', ' ')}"
            return "the robot began to oscillate, so the loop lowered its gain"
        return status.fault.cause if status.fault else status.pause_reason or f"the robot is {status.state}"

    def take_snapshot(self) -> Snapshot:
        """Other loops read past messages of `truth` rings, and a loop reads its `path` ring ahead of the tick."""
        rings = self.lab.rings
        has_peers = len(self.lab.runners) > 1
        names = [name for name in rings if name.endswith("/path") or (has_peers and name.startswith("truth/"))]
        return Snapshot([self.lab, self.actions, self._observation], [rings[name] for name in names])
