"""The camera's part of the supervisor: frames, point selection, which predictor each `follow` gets, and its resets."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.rig import flatten_table
from ....hal.camera import CLIENT_FRAME_REQUEST_RING, FRAME_HEADER
from ...api.messages import FollowRequest, FrameReply, FrameRequest, SelectPointRequest, TuneRequest
from ...ipc.errors import RequestError, StateError
from ...supervisor.client_connection import ClientConnection
from ...supervisor.extension import RequestHandler, SupervisorExtension
from ...supervisor.loop_proxy import Task
from ...supervisor.motion_requests import check_finite
from ...supervisor.robot_state_machine import RobotStateMachine
from ...supervisor.supervisor import Supervisor
from ...supervisor.tuning import Tuner
from .point_selection import pack_attached_frame, select_point

_PREDICTOR_KEY = "servo.predictor"
_FRAME_TIMEOUT_NS = 2_000_000_000


class CameraExtension(SupervisorExtension):
    def __init__(self, supervisor: Supervisor, tuner: Tuner) -> None:
        super().__init__(supervisor, tuner)
        self._default_spec = supervisor.rig.servo.predictor
        """The rig's `servo.predictor` at start-up or after the last `tune` of it."""
        self._default_upload: tuple[str, bytes] | None = None
        """The name and contents of its file, if a client sent one."""
        self._reset_tasks: list[Task[int]] = []
        self._is_selecting_point = False

    def get_handlers(self) -> Mapping[type, RequestHandler]:
        return {FrameRequest: self._get_frame, SelectPointRequest: self._select_point}

    def poll(self) -> None:
        tasks = self._reset_tasks
        self._reset_tasks = []
        for task in tasks:
            # The loop refuses a reset that a stop or a fault overtook, which has ended that follow too.
            with contextlib.suppress(StopIteration, RequestError):
                next(task)
                self._reset_tasks.append(task)

    def prepare_follow(self, request: FollowRequest, robot: RobotStateMachine) -> Task[dict[str, Any]]:
        """Load the predictor that `request` names, or else the default, unless it is active already."""
        if self._is_selecting_point:
            raise StateError("cannot follow: a point of the surface is being selected")
        current_spec = self.supervisor.rig.servo.predictor
        if request.predictor and (request.data or request.predictor != current_spec):
            if any(member.goal for member in robot.group):
                raise StateError(f"stop {robot.name} before changing its predictor")
            yield from self._load_predictor(robot, request.predictor, request.data)
        elif not request.predictor and request.compensate and current_spec != self._default_spec:
            yield from self._load_predictor(robot, *(self._default_upload or (self._default_spec, b"")))
        return {"predictor": self.supervisor.rig.servo.predictor}

    def on_follow_started(self, robot: RobotStateMachine) -> None:
        # A reset would disturb another robot that was following already.
        if all(follower in robot.group for follower in self._find_followers()):
            self._reset_predictor()

    def on_trial_started(self) -> None:
        # In contact, the error of a predictor that learns anew would be a force.
        if not any(robot.goal and robot.goal.details.get("contact") for robot in self._find_followers()):
            self._reset_predictor()

    def _reset_predictor(self) -> None:
        """Reset the predictor on the loop's next tick, if robots follow and none has asked for `keep_learned`.

        The reset is a loop request, so that the recording holds it and a replay repeats it on the same tick.
        """
        proxy = self.supervisor.proxies.get("servo")
        goals = [robot.goal for robot in self._find_followers() if robot.goal]
        if proxy and goals and not any(goal.details["keep_learned"] for goal in goals):
            self._reset_tasks.append(proxy.send_request(self.supervisor.clock.now_ns(), FollowRequest()))
            self.poll()

    def on_rig_tuned(self, request: TuneRequest) -> None:
        settings = dict(flatten_table(request.settings))
        if _PREDICTOR_KEY in settings:
            self._default_spec = self.supervisor.rig.servo.predictor
            self._default_upload = None
            if request.file_key == _PREDICTOR_KEY:
                self._default_upload = str(settings[_PREDICTOR_KEY]), bytes(request.data)

    def _find_followers(self) -> list[RobotStateMachine]:
        return [robot for robot in self.supervisor.robots.values() if robot.is_following]

    def _load_predictor(self, robot: RobotStateMachine, spec: str, data: bytes) -> Task[None]:
        if other := next((follower for follower in self._find_followers() if follower not in robot.group), None):
            current_spec = self.supervisor.rig.servo.predictor
            raise StateError(f"{other.name} is following with the predictor {current_spec}; name that one, or stop it")
        return self.tuner.tune_rig({_PREDICTOR_KEY: spec}, _PREDICTOR_KEY if data else None, data, while_enabled=True)

    def _select_point(self, request: SelectPointRequest, client: ClientConnection) -> Task[None]:
        rig = self.supervisor.rig
        if not (rig.servo.target == "surface" and (camera := rig.select_device(Camera))):
            raise InputError('selecting a point needs a [camera] in the rig, and servo.target = "surface"')
        if camera.is_real and not camera.stereo_calibration:
            raise InputError(f"selecting a point needs {camera.name}.stereo_calibration; run `calibrate stereo`")
        check_finite("the pixel", list(request.pixel))
        packed_frame = pack_attached_frame(request) if request.data else (yield from self._wait_for_frame(client))
        for robot in self._find_followers():
            raise StateError(f"{robot.name} is following the current point; stop it before selecting another")
        if self._is_selecting_point:
            raise StateError("another point is being selected")
        self._is_selecting_point = True
        try:
            yield from select_point(self.supervisor, request.pixel, packed_frame)
        finally:
            self._is_selecting_point = False

    def _get_frame(self, request: FrameRequest, client: ClientConnection) -> Task[FrameReply]:
        payload = yield from self._wait_for_frame(client)
        stamp_ns, height, width = FRAME_HEADER.unpack_from(payload)
        return FrameReply(stamp_ns / 1e9, height, width, payload[FRAME_HEADER.size :])

    def _wait_for_frame(self, client: ClientConnection) -> Task[bytes]:
        rings = self.supervisor.rings
        now_ns = self.supervisor.clock.now_ns
        if "frames" not in rings:
            raise InputError("this rig has no camera")
        if client.task_count > 1:
            raise InputError("ask for a frame only when no other request is waiting")
        frame_ring = rings["frames"]
        last_frame_number = frame_ring.head[0]
        deadline_ns = now_ns() + _FRAME_TIMEOUT_NS
        rings[CLIENT_FRAME_REQUEST_RING].write(now_ns(), (now_ns() + _FRAME_TIMEOUT_NS // 8).to_bytes(8, "little"))
        while frame_ring.head[0] == last_frame_number or not (payload := frame_ring.read_latest()):
            if now_ns() > deadline_ns:
                raise RequestError("the camera sends no frames; see status")
            yield
        return payload
