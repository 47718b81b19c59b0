"""The continuum loop's step: accepts goals and setpoints, runs the kernels, and reports the active controller."""

import math
from typing import ClassVar

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.driver import Fault
from ....hal.records import allocate_record, cache_views, get_field_view
from ....hal.tendon_rig import build_calibrated_model, build_continuum_model, design_gains, load_tendon_calibration
from ....models.continuum.controller import ERROR_LIMIT_RAD, FallbackReason
from ....models.continuum.gain_schedule import is_resting
from ....models.continuum.setpoint_filter import ContinuumMode, FeedbackSource
from ....models.continuum.student import NO_STUDENT, RobotMismatchError, get_default_model_path, load_student
from ....models.continuum.tuning import ControllerTuning
from ....models.kernel import Array, compile_entry_point
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.loop_messages import Path
from ...loop.step import SafePhase, Step
from ..following import check_follow_inputs
from .control import compute_motor_command, prepare_feedback, reset_control_state
from .estimation import solve_tip, update_estimate
from .guidance import GOAL_TOLERANCE_RAD, set_mode, update_setpoint
from .jog import SpoolJogController
from .limits import TendonLimits
from .planner import MotionPlanner, reserve_overshoot_margin
from .plugin import PluginController, SupervisedFeedback, TimeBudget
from .preview import Preview, PreviewSampler
from .record import ContinuumRecord, build_record_dtype
from .record_io import TickResult, load_inputs, run_fused_tick, store_command, store_estimate
from .safe_state import begin_hold, run_safe_state
from .sampled_feedback import SampledFeedback
from .state import ContinuumState, pack_state
from .violations import TendonViolation

_PLUGIN_BUDGET_FRACTION = 0.8  # of the tick period
SAFE_MODES = (ContinuumMode.SAFE_HOLD, ContinuumMode.RELAXING)

_FALLBACK_MESSAGES = {
    FallbackReason.OUT_OF_RANGE: "the state is outside the network's training range",
    FallbackReason.INVALID_OUTPUT: "the {controller} returned an output that is not a finite, plausible moment",
    FallbackReason.GROWING_ERROR: f"the error grew by {ERROR_LIMIT_RAD * 1e3:g} mrad under the {{controller}}",
    FallbackReason.RAISED: "the {controller} raised",
    FallbackReason.OVERRAN: "the {controller} overran its time budget",
}


class ContinuumStep[LoopRecord: ContinuumRecord](Step):
    HAS_FIXED_BASE: ClassVar[bool] = True

    def __init__(self, config: Continuum, record_dtype: np.dtype | None = None) -> None:
        """`record_dtype` is that of a subclass's record."""
        robot = build_calibrated_model(config)
        tuning = design_gains(config)
        position_mode = config.motors.mode == "position"
        self.calibrated_for = load_tendon_calibration(config).device or None
        self._name = config.name
        self._tuning = tuning
        self._record_dtype = record_dtype or build_record_dtype(config)
        self._limits = TendonLimits(config, self._record_dtype, self.HAS_FIXED_BASE)
        self._jog = SpoolJogController(robot, tuning, position_mode, self._limits.calibration_limits_n)
        state = self._state = pack_state(config, robot, tuning)
        reserve_overshoot_margin(state, tuning)
        self._controller = state["controller"]
        self._planner = MotionPlanner(config, state, tuning.pretensions_n, self._record_dtype)

        self._student = NO_STUDENT
        self._missing_network_reason: str | None = None
        self._python_feedback: SupervisedFeedback | SampledFeedback | None = None
        self._preview_sampler: PreviewSampler | None = None
        self._controller_name = config.control.controller or ("plugin" if config.plugin else "network")
        self._requested_source = self._controller["requested_source"] = (
            FeedbackSource.SDRE if position_mode else self._load_controller(config, tuning)
        )
        self.schedule = state["schedule"]
        self._get_busy_view = cache_views(lambda record: get_field_view(record, "busy"))
        self._jogging = False
        self._has_initial_estimate = False
        self._compile_kernels()

    def _load_controller(self, config: Continuum, tuning: ControllerTuning) -> FeedbackSource:
        budget_s = _PLUGIN_BUDGET_FRACTION / config.rate_hz
        link_count = len(tuning.link_tunings)
        if self._controller_name == "plugin" and config.plugin:
            robot = build_calibrated_model(config)
            if preview := Preview.allocate(config):
                self._preview_sampler = PreviewSampler(preview, self._state)
            if config.plugin.rate_hz:
                self._python_feedback = SampledFeedback(config, robot, preview)
            else:
                controller = PluginController(config.plugin, robot, preview)
                self._python_feedback = SupervisedFeedback(controller, link_count, budget_s, config.name)
            return FeedbackSource.PLUGIN
        if self._controller_name == "sdre":
            return FeedbackSource.SDRE
        try:
            # The feedback does not depend on stiffness, so the model is checked against the uncalibrated robot.
            robot = build_continuum_model(config)
            path = config.control.model or get_default_model_path(robot.segment_count)
            student = load_student(path, robot, tuning.weights)
        except RobotMismatchError as error:
            no_network_message = "there is no network for this rig; `steadyhand train controller` makes one"
            self._missing_network_reason = str(error) if config.control.model else no_network_message
            return FeedbackSource.SDRE
        if student.buffer is None:
            self._python_feedback = SupervisedFeedback(student.evaluate_inputs, link_count, budget_s, config.name)
            return FeedbackSource.PLUGIN
        self._student = student.buffer
        return FeedbackSource.NETWORK

    def _compile_kernels(self) -> None:
        record: LoopRecord = allocate_record(self._record_dtype)[0]
        state = self._state
        self._load_inputs = compile_entry_point(load_inputs, record, state)
        self._update_estimate = compile_entry_point(update_estimate, state)
        self._solve_tip = compile_entry_point(solve_tip, state)
        self._store_estimate = compile_entry_point(store_estimate, record, state, False)
        self._store_command = compile_entry_point(store_command, record, state)
        self._reset_state(record)
        set_mode(state, ContinuumMode.HOLDING.value)
        self._update_setpoint = compile_entry_point(update_setpoint, state)
        self._prepare_feedback = compile_entry_point(prepare_feedback, state)
        self._compute_motor_command = compile_entry_point(compute_motor_command, state, self._student)
        # The overhead of separate calls is significant only in the short tick of one link.
        is_fused = state["link_count"] == 1 and self.HAS_FIXED_BASE and not self._python_feedback
        self._run_fused_tick = compile_entry_point(run_fused_tick, record, state, self._student) if is_fused else None
        is_resting(self.schedule)
        self._begin_hold = compile_entry_point(begin_hold, state, TendonViolation.NONE.value)
        self._run_safe_state = compile_entry_point(run_safe_state, state, self._student, False)
        self._update_status_info(FeedbackSource.NONE, FallbackReason.NONE, ContinuumMode.HOLDING)

    def _reset_state(self, record: LoopRecord, sent_n: Array | None = None) -> None:
        """Start from the record's reading, with `sent_n` in place of its tensions if that is given."""
        state = self._state
        motors = slice(len(self._limits.calibration_limits_n))
        self._read_inputs(record)
        if sent_n is not None:
            state["inputs"]["sent_n"][motors] = sent_n[motors]
        goal_counts = record["command"]["counts"][motors].astype(np.int64) - state["zero_counts"][motors]
        state["goal_displacement_m"][motors] = goal_counts * state["m_per_count"][motors]
        reset_control_state(state)
        self._solve_tip(state)
        self._store_estimate(record, state, False)

    def _read_inputs(self, record: LoopRecord) -> None:
        self._load_inputs(record, self._state)

    def _estimate(self, record: LoopRecord) -> None:
        self._read_inputs(record)
        if self._update_estimate(self._state):
            self._solve_tip(self._state)
        self._store_estimate(record, self._state, False)

    def estimate_state(self, record: LoopRecord) -> None:
        if not self._has_initial_estimate and record["reading"]["stamp_ns"]:
            self._has_initial_estimate = True
            # The reading may be stale, so an inherited safe state's tensions are taken from the last command.
            self._reset_state(record, record["command"]["tension_n"])
            self._limits.reset_state(int(record["due_ns"]), is_calibrating=False)
            self._state["since_braking_s"] = math.inf  # the gains are unverified if this step inherits a safe state
        angles = record["goal_angles_rad"]
        for index in range(1, len(angles), 2):
            if angles[index] < 0:  # the next client knows the pose only from `measured_js`, where q2 ≥ 0
                angles[index - 1] += math.pi
                angles[index] *= -1
        self._estimate(record)

    def start(self, record: LoopRecord) -> None:
        self._reset_state(record)
        self._planner.reset_state()
        self._controller["requested_source"] = self._requested_source
        self._has_initial_estimate = True
        self._jogging = bool(record["calibrating"])
        record["busy"] = 0
        self._limits.reset_state(int(record["due_ns"]), is_calibrating=self._jogging)
        if self._python_feedback:
            self._python_feedback.reset_state()
        if self._jogging:
            self._state["mode"] = ContinuumMode.JOGGING
            self._jog.reset_state(self._state["inputs"]["wound_m"], record["reading"]["sent_n"])
            tendons = slice(self._controller["routing"]["tendon_count"])
            self.info = {
                "controller": "calibration",
                "pull_n": float(self._jog.limit_n[0]),
                "lead_m": float(self._jog.lead_m[tendons].max()),
            }

    def compute_command(self, record: LoopRecord) -> None:
        state = self._state
        if self._jogging:
            self._estimate(record)
            self._jog.compute_command(record, state)
            return
        if self._run_fused_tick:
            result = self._run_fused_tick(record, state, self._student)
            if not result:
                return
            if result == TickResult.STATUS_CHANGED:
                self._report_status(record)
                return
            self._solve_tip(state)
        else:
            self._read_inputs(record)
            if self._update_estimate(state):
                self._solve_tip(state)
        self._advance_setpoint(record)
        if self._python_feedback and self._python_feedback.is_active(self._controller):
            if self._preview_sampler:
                self._preview_sampler.update_preview(record)
            self._prepare_feedback(state)
            record["overran"] = self._python_feedback.compute_feedback(self._controller, self._get_time_budget(record))
        status_changed = self._compute_motor_command(state, self._student)
        self._store_command(record, state)
        if status_changed:
            self._report_status(record)

    def _advance_setpoint(self, record: LoopRecord) -> None:
        self._update_setpoint(self._state)

    def _report_status(self, record: LoopRecord) -> None:
        self._update_status_info(
            FeedbackSource(record["source"]), FallbackReason(record["trouble"]), ContinuumMode(record["mode"])
        )

    def _get_time_budget(self, record: LoopRecord) -> TimeBudget:
        if self.has_time_budget:
            return TimeBudget.ENFORCED
        return TimeBudget.EXCEEDED if record["overran"] else TimeBudget.IGNORED

    def limit_command(self, record: LoopRecord) -> None:
        self._limits.apply_limits(record)

    def compute_safe_command(self, record: LoopRecord, relax: bool) -> SafePhase:
        state = self._state
        mode = int(state["mode"])  # NumPy takes microseconds to compare its scalar with an enum's member
        if self._jogging or mode == ContinuumMode.TENSIONING:
            return SafePhase.DRIVER
        if mode not in SAFE_MODES:
            self._begin_hold(state, self._limits.violation.value)
        relax = relax or self._limits.violation in (TendonViolation.SLACK, TendonViolation.WORKSPACE)
        phase = SafePhase(self._run_safe_state(state, self._student, relax))
        self._store_command(record, state)
        self._limits.apply_safe_state_limits(record)
        if phase == SafePhase.DRIVER or self._limits.violation == TendonViolation.RUNAWAY:
            state["mode"] = ContinuumMode.HOLDING
            state["setpoints"]["rate"] = 0j
            return SafePhase.DRIVER
        return phase

    @property
    def state(self) -> ContinuumState:
        """For an environment, whose policy supplies the feedback as a plug-in does."""
        return self._state

    def close(self) -> None:
        if self._python_feedback:
            self._python_feedback.close()

    def is_steady(self) -> bool:
        return self._jogging or is_resting(self.schedule)

    def check_takeover(self, record: LoopRecord) -> None:
        trial_record = record.copy()
        self.start(trial_record)
        self._estimate(trial_record)
        try:
            self.limit_command(trial_record)
        except Fault as fault:
            raise InputError(f"the new settings violate a limit in the robot's current pose: {fault.cause}") from None

    def check_stability(self) -> bool:
        if self.schedule["fraction_limit"] < self.schedule["max_fraction"]:
            raise InputError("the robot began to oscillate")
        return self._jogging or self.schedule["age_s"] >= self.schedule["verification_s"]

    def halt_motion(self, record: LoopRecord) -> None:
        record["busy"] = 0
        if self._jogging:
            self._jog.halt_motion()
        else:
            set_mode(self._state, ContinuumMode.HOLDING.value)

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: LoopRecord) -> None:
        if self._jogging:
            self._jog.accept_goal(goal)
        elif isinstance(goal, MoveRequest):
            self._planner.plan_move(goal, record)
        elif isinstance(goal, Path):
            self._planner.plan_path(goal, record)
        else:
            self._begin_following(goal, record)
        self._report_stream_limit()
        record["busy"] = 1

    def _begin_following(self, goal: FollowRequest, record: LoopRecord) -> None:
        if goal.compensate:
            raise InputError(
                f"{self._name} cannot follow: that needs a [camera] in the rig, and a [tissue] or servo.has_tissue_ball"
            )
        check_follow_inputs(goal, [], has_camera=False, has_stylus=False, robot_noun="robot")

    def accept_setpoint(self, record: LoopRecord) -> None:
        self._get_busy_view(record)[0] = 0
        if self._jogging:
            self._jog.halt_motion()
            return
        self._planner.plan_stream(record)
        self._report_stream_limit()

    def _report_stream_limit(self) -> None:
        if self._planner.stream_limit != self.info.get("stream_limit"):
            self.info = {**self.info, "stream_limit": self._planner.stream_limit}

    def get_abort_reason(self, record: LoopRecord) -> str | None:
        if self._jogging:
            return self._jog.get_abort_reason()
        goal_error_rad = self._state["goal_error_rad"]
        if goal_error_rad > GOAL_TOLERANCE_RAD:
            return f"it stopped {goal_error_rad * 1e3:.0f} mrad short of its goal"
        return None

    def _update_status_info(self, source: FeedbackSource, fallback_reason: FallbackReason, mode: ContinuumMode) -> None:
        reason = self._missing_network_reason
        if fallback_reason:
            reason = _FALLBACK_MESSAGES[fallback_reason].format(controller=self._controller_name)
            if self._python_feedback and self._python_feedback.error_message:
                reason += (
                    " " if fallback_reason == FallbackReason.RAISED else ": "
                ) + self._python_feedback.error_message
        source = FeedbackSource(self._controller["requested_source"]) if source == FeedbackSource.NONE else source
        name = {FeedbackSource.SDRE: "sdre", FeedbackSource.HOLD: "hold"}.get(source, self._controller_name)
        if mode == ContinuumMode.PULLING or self._state["is_position_mode"]:
            name = "tensions" if mode == ContinuumMode.PULLING else "motor position"
        elif source == FeedbackSource.HOLD:
            reason = "the SDRE returned a non-finite moment"
        fraction_limit = float(self.schedule["fraction_limit"])
        oscillated = fraction_limit < self._tuning.max_fraction
        self.info = {
            "controller": name,
            "fallback": reason,
            "bandwidth_hz": round(fraction_limit * self._tuning.bandwidth_hz, 2),
            "gain_fallback": "the robot began to oscillate: check its tip mass and delay" if oscillated else None,
            "tension_slew_n_s": round(float(self._state["slew_n_s"]), 3),
            "stream_limit": self._planner.stream_limit,
        }
