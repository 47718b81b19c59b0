"""Streams a path to the Elite, one request at a time, blocking for at most `_REPLY_WAIT_NS` in each tick.

A stream is open only while the arm moves. The controller's behaviour on an idle stream or a queue underrun is not
documented, whereas starting and clearing a stream are.
"""

import math

from ....models.kernel import Array
from ...clock import Clock
from ...driver import Fault
from ..wires import NETWORK_REMEDY
from .client import CommandClient
from .codec import EliteState
from .path import CommandPath, JointAngles, compute_max_difference
from .queue_depth import QueueDepthController
from .settings import EliteSettings

START_METHOD = "transparent_transmission_init"
PUT_METHOD = "tt_put_servo_joint_to_buf"
CLEAR_METHOD = "tt_clear_servo_joint_buf"
_IDLE_TIMEOUT_S = 0.3
_REPLY_WAIT_NS = 2_000_000  # per tick
_MAX_UNSENT_S = 0.12
_MAX_STARTUP_S = 0.3
_CLEAR_WAIT_NS = 500_000_000  # that of the vendor's SDK; it ends early if the state leaves RUNNING
_START_RETRY_NS = 50_000_000
_MAX_START_WAIT_S = 1.0
_MAX_POINT_MS = 100
_RESTART_LOOKAHEAD_MS = 40  # a restarted stream holds still, so it cannot vibrate
_MAX_LAG_S = 0.15
_STALL_TIMEOUT_S = 0.25
_STALL_RAD = math.radians(0.1)
_PENDANT_REMEDY = "Check the pendant for a safeguard stop or a speed below 100 %, then enable."


class PathStreamer:
    def __init__(self, settings: EliteSettings, rate_hz: float, clock: Clock, settings_key: str) -> None:
        self._settings_key = settings_key
        self._settings = settings
        self._clock = clock
        self._period_s = 1 / rate_hz
        # Fewer points than ticks, so that one request per tick suffices even if the controller's clock is fast.
        self._point_ms = min(max(10, math.ceil(1250 / rate_hz)), round(settings.lookahead_s * 500), _MAX_POINT_MS)
        self._depth_controller = QueueDepthController(self._point_ms * 1e-3, settings.lookahead_s, self._period_s)
        self._earliest_start_ns = 0
        self._cleared_ns = math.inf
        """When the last clear was answered, until a later monitor frame shows that the stream has ended."""

    def reset(self, command_client: CommandClient, position_rad: JointAngles) -> None:
        """Requires that the controller has no open stream, and that the arm is at rest at `position_rad`."""
        self._path = CommandPath(position_rad, self._period_s)
        self._command_client = command_client
        self.is_open = False
        self.is_restarting = False
        """True from `restart_stream` until its first point is sent."""
        self._must_clear = False
        self._lookahead_ms = round(self._settings.lookahead_s * 1e3)
        self._sent_s = 0.0
        self._startup_lag_s = 0.0
        self._start_wait_s = 0.0
        self._stall_position_rad = position_rad
        self._stall_goal_rad = position_rad
        self._stall_start_s = math.inf

    def restart_stream(self, position_rad: JointAngles) -> None:
        """Clear the queue, and replace the controller's setpoint with the arm's measured `position_rad`."""
        was_open = self.is_open
        self.reset(self._command_client, position_rad)
        self.is_open = was_open
        self.is_restarting = True
        self._must_clear = was_open
        self._lookahead_ms = min(self._lookahead_ms, max(_RESTART_LOOKAHEAD_MS, 2 * self._point_ms))
        self._path.last_motion_s = self._period_s
        self._depth_controller.reset_stream()

    def get_due_position(self) -> JointAngles:
        """Return the last command, moved back along the path by the lag from a slow stream start or a slow reply."""
        path = self._path
        if path.last_motion_s < self._sent_s - self._startup_lag_s - 3 * self._period_s:
            return path.end_rad
        if not (self.is_open and self._depth_controller.sent_count):
            return path.interpolate_position(self._sent_s)
        return path.interpolate_position(min(path.end_s - self._startup_lag_s, self._sent_s + 2e-3 * self._point_ms))

    def process_measurement(self, now_ns: int, stamp_ns: int, position_rad: Array) -> None:
        path = self._path
        measured_rad = position_rad.tolist()
        if self._get_played_s() - path.last_motion_s > _IDLE_TIMEOUT_S:
            self._depth_controller.set_rest_offset(position_rad, path.end_rad)
        if self.is_open and self._depth_controller.sent_count:
            self._depth_controller.predict_playback(now_ns)
            self._depth_controller.correct_playback(stamp_ns, position_rad)
        if compute_max_difference(measured_rad, self._stall_position_rad) > _STALL_RAD / 5:
            self._stall_position_rad = measured_rad
            self._stall_goal_rad = path.end_rad
            self._stall_start_s = math.inf
        elif (
            self.is_open
            and self._depth_controller.sent_count
            and compute_max_difference(path.end_rad, self._stall_goal_rad) > _STALL_RAD
        ):
            self._stall_start_s = min(self._stall_start_s, path.end_s)
        if (
            path.end_s - self._stall_start_s
            > _STALL_TIMEOUT_S + self._depth_controller.target_latency_s + self._startup_lag_s + self._start_wait_s
        ):
            raise Fault("the Elite reports no motion while motion is commanded", _PENDANT_REMEDY)

    def process_state(self, stamp_ns: int, state: int) -> None:
        """End the wait after a clear, if a later monitor frame shows that the controller is no longer running."""
        if stamp_ns > self._cleared_ns and state != EliteState.RUNNING:
            self._cleared_ns = math.inf
            self._earliest_start_ns = 0

    def stream_position(self, now_ns: int, position_rad: JointAngles) -> None:
        path = self._path
        command_client = self._command_client
        path.append_position(position_rad)
        if self.is_open and self._depth_controller.sent_count:
            self._depth_controller.predict_playback(now_ns)
        deadline_ns = self._clock.now_ns() + _REPLY_WAIT_NS
        self._process_reply(0)
        while self._has_pending_request():
            self._process_reply(deadline_ns)
            if command_client.pending_method:
                break
            if not self.is_open and now_ns < self._earliest_start_ns:
                self._start_wait_s += self._period_s
                break
            self._send_next_request()
        is_playing = self.is_open and self._depth_controller.sent_count
        max_unsent_s = _MAX_UNSENT_S + self._startup_lag_s if is_playing else _MAX_STARTUP_S + self._start_wait_s
        if self._has_pending_request() and path.end_s - self._sent_s > max_unsent_s:
            raise Fault(f"the Elite controller is too slow to answer {command_client.pending_method}", NETWORK_REMEDY)
        if is_playing:
            lag_s = path.end_s - self._depth_controller.playback_time_s - self._depth_controller.target_latency_s
            self._startup_lag_s = min(self._startup_lag_s, max(0.0, lag_s))
            if lag_s > _MAX_LAG_S + self._startup_lag_s or self._depth_controller.innovation_s > _MAX_LAG_S / 2:
                raise Fault("the Elite has fallen behind its stream", _PENDANT_REMEDY)

    def abort_stream(self) -> None:
        """Clear the queue immediately, so that no stale point is executed when the arm can move again."""
        self.is_restarting = False
        self._command_client.receive_reply(self._clock.now_ns() + _REPLY_WAIT_NS)
        if self.is_open and (
            not self._command_client.pending_method or self._clock.now_ns() - self._command_client.sent_ns > 250_000_000
        ):
            self._command_client.send_request(CLEAR_METHOD, clear=0)
            self.is_open = False

    def _process_reply(self, deadline_ns: int) -> None:
        method = self._command_client.pending_method
        reply = self._command_client.receive_reply(deadline_ns) if method else None
        if reply and method == CLEAR_METHOD:
            self._cleared_ns = self._clock.now_ns()
            self._earliest_start_ns = self._clock.now_ns() + _CLEAR_WAIT_NS
        elif reply and reply.id is not None and reply.result is not True:
            if method == START_METHOD and self._start_wait_s < _MAX_START_WAIT_S:
                self.is_open = False
                self._earliest_start_ns = self._clock.now_ns() + _START_RETRY_NS
            elif method == PUT_METHOD and self._get_played_s() - self._path.last_observable_motion_s > _IDLE_TIMEOUT_S:
                self._clear_stream()  # an underrun while the motion was too slow to estimate the playback time
            else:
                raise Fault(
                    self._command_client.describe_refusal(method),
                    f"Check the pendant for a message. After a queue underrun, raise {self._settings_key}.lookahead_s.",
                )

    def _get_played_s(self) -> float:
        """Return the path time that the controller has reached."""
        is_playing = self.is_open and self._depth_controller.sent_count
        return self._depth_controller.playback_time_s if is_playing else self._sent_s

    def _has_pending_request(self) -> bool:
        if not self.is_open:
            if self._path.last_motion_s <= self._sent_s:
                self._sent_s = self._path.end_s
            return self._path.last_motion_s > self._sent_s
        return (
            not self._depth_controller.sent_count
            or self._sent_s + self._depth_controller.compute_spacing_s(self._path) <= self._path.end_s
        )

    def _send_next_request(self) -> None:
        path = self._path
        depth_controller = self._depth_controller
        settings = self._settings
        if self._must_clear:
            self._command_client.send_request(CLEAR_METHOD, clear=0)
            self.is_open = False
            self._must_clear = False
            return
        if not self.is_open:
            self._cleared_ns = math.inf
            self._command_client.send_request(
                START_METHOD, lookahead=self._lookahead_ms, t=self._point_ms, smoothness=settings.smoothness
            )
            self.is_open = True
            depth_controller.reset_stream()
            return
        if depth_controller.sent_count:
            playback_time_s = depth_controller.playback_time_s
            if playback_time_s - path.last_motion_s > _IDLE_TIMEOUT_S or (
                depth_controller.is_estimate_uncertain
                and playback_time_s - path.last_observable_motion_s > _IDLE_TIMEOUT_S
            ):
                self._clear_stream()
                return
            self._sent_s += depth_controller.compute_spacing_s(path)
        else:  # the start-up lag is recovered gradually
            self._startup_lag_s = path.end_s - self._sent_s
            self._start_wait_s = 0.0
            self.is_restarting = False
        point_rad = path.interpolate_position(self._sent_s)
        self._command_client.send_request(PUT_METHOD, targetPos=[round(math.degrees(angle), 6) for angle in point_rad])
        depth_controller.add_point(self._command_client.sent_ns, self._sent_s, point_rad)

    def _clear_stream(self) -> None:
        """Clear the stream. If the path is still moving slowly, the next stream resumes from the playback time."""
        self._command_client.send_request(CLEAR_METHOD, clear=0)
        self.is_open = False
        self._sent_s = min(self._sent_s, self._depth_controller.playback_time_s)
