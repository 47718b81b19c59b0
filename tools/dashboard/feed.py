"""The data for one page: the daemon's status and records, sampled at about 10 Hz, and camera images."""

from collections import deque
from typing import Any

import cv2
from msgspec.structs import replace

from ...configs.camera import Camera
from ...daemon.api.client import Client, Frame
from ...daemon.api.errors import NoDaemon, Refused
from .daemon_rig import validate_daemon_rig
from .device_view import DeviceView
from .markers import MarkerProjector

_IMAGE_WIDTH_PX = 1280
_KEPT_FRAME_COUNT = 8  # a click refers to a frame that the page shows for up to 1 s


class PageFeed:
    def __init__(self, status_client: Client, camera_client: Client) -> None:
        self._status_client = status_client
        self._camera_client = camera_client
        self._pids: list[int | None] | None = None
        self._views: dict[str, DeviceView] = {}
        self._parts: list[dict[str, Any]] = []
        self._projector: MarkerProjector | None = None
        self._sent_frames: deque[Frame] = deque(maxlen=_KEPT_FRAME_COUNT)

    def close(self) -> None:
        self._status_client.close()
        self._camera_client.close()

    def get_group_name(self, robot_name: str) -> str:
        """Return the name of the arm that carries that robot, or else `robot_name`."""
        view = self._views.get(robot_name)
        return (view and view.carrier_name) or robot_name

    def read_sample(self) -> dict[str, Any]:
        try:
            status = self._status_client.status()
            # Changed pids may mean a restarted daemon, with another rig and new rings.
            if (pids := [loop.pid for loop in status.loops.values()]) != self._pids:
                self._attach_to_daemon()
                self._pids = pids
            series = {key: rows for view in self._views.values() for key, rows in view.read_series().items()}
        except (NoDaemon, Refused) as error:
            self._pids = None
            return {"outage": str(error)}
        outlines = {name: view.compute_outline(status.stamp_s) for name, view in self._views.items()}
        return {"status": status, "parts": self._parts, "series": series, "outlines": outlines}

    def read_camera_image(self) -> dict[str, Any] | None:
        """Return the stereo frame as a JPEG, with the markers' image positions."""
        if self._pids is None or not (projector := self._projector):
            return None
        try:
            frame = self._camera_client.frame()
            markers_m = self._camera_client.status().loops[projector.loop_name].detail.get("markers_m", {})
        except NoDaemon, Refused, KeyError:  # KeyError: the daemon has restarted without a camera
            return None
        self._sent_frames.append(frame)
        scale = min(1.0, _IMAGE_WIDTH_PX / frame.image.shape[1])
        resized = cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", resized)[1].tobytes()
        return {"jpeg": jpeg, "frame_stamp_s": frame.stamp_s, "labels": projector.project_markers(markers_m)}

    def locate_click(self, frame_stamp_s: float, x: float, y: float) -> tuple[float, float, Frame]:
        """Return the left image's pixel at the fractions (`x`, `y`) of a frame that was sent, and that frame."""
        frame = next((frame for frame in list(self._sent_frames) if frame.stamp_s == frame_stamp_s), None)
        if not (frame and (projector := self._projector)):
            raise Refused("the image that was clicked is out of date; click again")
        x -= 0.5 * projector.is_swapped
        if not 0 <= x < 0.5:
            raise Refused("click the point in the left camera's image")
        height, width = frame.image.shape
        return x * width - 0.5, y * height - 0.5, frame

    def _attach_to_daemon(self) -> None:
        client = self._status_client
        rig = validate_daemon_rig(client.rig())
        robots_first = sorted(rig.get_devices().values(), key=lambda config: not config.is_robot)
        self._views = {config.name: DeviceView(rig, config, client.watch(config.loop_name)) for config in robots_first}
        self._parts = [part for view in self._views.values() for part in view.describe_parts()]
        self._projector = None
        if camera := rig.select_device(Camera):
            self._projector = MarkerProjector(camera)
            part = {"type": "camera", "device": camera.name, "loop": camera.loop_name}
            self._parts.append({**part, "has_surface": rig.servo.target == "surface"})


class BlindedFeed(PageFeed):
    """For a study's participant: states and faults, but no card, plot, image or detail that shows the condition."""

    def read_sample(self) -> dict[str, Any]:
        try:
            status = self._status_client.status()
        except (NoDaemon, Refused) as error:
            return {"outage": str(error)}
        loops = {name: replace(loop, detail={}) for name, loop in status.loops.items()}
        return {"status": replace(status, loops=loops), "parts": [], "series": {}, "outlines": {}}
