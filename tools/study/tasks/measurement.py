"""The tool's position against the tissue and its force, by the sensors and by a simulation's ground truth."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ....configs.force_sensor import find_force_sensor
from ....configs.markers import is_marker_carrier
from ....daemon.api.client import Client
from ....daemon.api.errors import Refused
from ....daemon.scoring.signals import interpolate_columns
from ....models.kernel import Array
from ...experiment.collect import RecordCollector
from .rules import Observation
from .setup import TaskSetup

_MAX_POSE_COUNT = 500  # 1 s at an arm's highest rate, which is more than any camera's latency


class TaskFrame(NamedTuple):
    """Fixed in the world. Its axes are the operator's right, away from them, and back along the tool's axis."""

    axes: Array
    """One in each column."""
    start_height_m: float
    """The height of the start pose above the task's surface."""

    def locate_tool(self, displacement_m: Array) -> Array:
        """`displacement_m` is the change in the vector from the tissue to the tip since they were at rest."""
        return displacement_m @ self.axes + [0, 0, self.start_height_m]


class ForceSeries(NamedTuple):
    time_s: Array
    force_n: Array


def measure_task_frame(client: Client, setup: TaskSetup) -> TaskFrame:
    """Call with the arm at rest in its start pose."""
    pose = client[setup.arm.name].measured_cp()
    normal = -pose.rotation[:, 2]
    tilt, _ = Rotation.align_vectors([normal], [[0, 0, 1]])
    axes = (tilt * Rotation.from_euler("z", setup.stylus.yaw_rad)).as_matrix()
    height_m = float((pose.position - locate_tissue(client, setup)) @ axes[:, 2]) if setup.is_contact else 0.0
    if setup.is_contact and setup.arm.contact and not setup.tissue:
        height_m += setup.arm.contact.surface_offset_m  # from the marker to the surface
    return TaskFrame(axes, height_m)


def locate_tissue(client: Client, setup: TaskSetup) -> Array:
    """Return the tissue's point in the world frame, by its own encoders if it has any."""
    if setup.tissue:
        return client[setup.tissue.name].measured_cp().position
    return client.newest(setup.arm.name)["servo"]["tissue_m"]


class SensorObserver:
    """Reads the arm's records. The tool is located by its marker, or by the encoders if the camera never sees that."""

    def __init__(self, client: Client, setup: TaskSetup, frame: TaskFrame, rest_duration_s: float) -> None:
        """Waits for `rest_duration_s`, over which the positions at rest are averaged."""
        self._setup = setup
        self._frame = frame
        fields = ("due_ns", "tool_force") if setup.is_contact else ("due_ns",)
        self._collector = RecordCollector(client, setup.arm.name, *fields)
        self._collector.collect_records()
        self._tip_from_marker_m = np.subtract(setup.arm.tool_m, setup.arm.marker_m)
        self._exposure_ns = client.now() * 1e9
        client.sleep(rest_duration_s)
        records = self._collector.collect_records()
        self._pose_stamps_ns = records["reading"]["stamp_ns"][:0]
        self._poses = np.empty((0, 7))  # each row is a position in m and a quaternion
        self._has_tool_marker = is_marker_carrier(setup.rig, setup.arm) and records["servo"]["tool_valid"].any()
        frames, tip_m = self._locate_tips(records)
        if not len(frames):
            raise Refused(
                f"the camera did not detect the tissue in {rest_duration_s:g} s, so the task cannot be placed"
            )
        self._rest_tip_m = tip_m.mean(axis=0)
        self._rest_tissue_m = frames["servo"]["tissue_m"].mean(axis=0)
        self.latest = self._make_observations(frames, tip_m)[-1]

    def read_observations(self) -> list[Observation]:
        """Return one for each new frame that shows the markers."""
        observations = self._make_observations(*self._locate_tips(self._collector.collect_records()))
        if observations:
            self.latest = observations[-1]
        return observations

    def get_forces(self) -> ForceSeries:
        forces = self._collector["tool_force"]
        forces = forces[forces["valid"] > 0]
        return ForceSeries(forces["stamp_ns"] * 1e-9, forces["axial_force_n"])

    def _locate_tips(self, records: NDArray[Any]) -> tuple[NDArray[Any], Array]:
        """Return the first of `records` to hold each new frame, and the tip's position at its exposure."""
        stamps_ns = np.concatenate([self._pose_stamps_ns[-_MAX_POSE_COUNT:], records["reading"]["stamp_ns"]])
        new_poses = np.hstack([records["poses"]["measured_m"], records["poses"]["measured_attitude"]])
        poses = np.concatenate([self._poses[-_MAX_POSE_COUNT:], new_poses])
        self._pose_stamps_ns = stamps_ns
        self._poses = poses
        servo = records["servo"]
        is_usable = (servo["exposure_ns"] > self._exposure_ns) & (servo["tissue_valid"] > 0)
        if self._has_tool_marker:
            is_usable &= servo["tool_valid"] > 0
        if not is_usable.any():
            return records[:0], np.empty((0, 3))
        exposures_ns, first_indices = np.unique(servo["exposure_ns"][is_usable], return_index=True)
        self._exposure_ns = exposures_ns[-1]
        frames = records.take(np.flatnonzero(is_usable)[first_indices])
        frame_poses = poses[np.minimum(stamps_ns.searchsorted(exposures_ns), len(poses) - 1)]
        if not self._has_tool_marker:
            return frames, frame_poses[:, :3]
        attitudes = Rotation.from_quat(frame_poses[:, 3:])
        return frames, frames["servo"]["tool_m"] + attitudes.apply(self._tip_from_marker_m)

    def _make_observations(self, frames: NDArray[Any], tip_m: Array) -> list[Observation]:
        tissue_displacement_m = frames["servo"]["tissue_m"] - self._rest_tissue_m
        tool_m = self._frame.locate_tool(tip_m - self._rest_tip_m - tissue_displacement_m)
        tissue_m = tissue_displacement_m @ self._frame.axes
        return [
            Observation(
                int(frame["servo"]["exposure_ns"]) * 1e-9,
                tool_m[index],
                tissue_m[index],
                float(frame["tool_force"]["axial_force_n"]) if self._setup.is_contact else None,
                int(frame["due_ns"]) * 1e-9,
            )
            for index, frame in enumerate(frames)
        ]


class TruthObserver:
    """Collects the ground truth of simulated or emulated plants. Only scoring reads it."""

    def __init__(self, client: Client, setup: TaskSetup, frame: TaskFrame) -> None:
        assert setup.tissue
        self._frame = frame
        self._tip_from_marker_m = np.subtract(setup.arm.tool_m, setup.arm.marker_m)
        self._tool = RecordCollector(client, f"truth/{setup.arm.name}", "stamp_ns", "marker_m", "attitude")
        self._tissue = RecordCollector(client, f"truth/{setup.tissue.name}", "stamp_ns", "marker_m")
        sensor = find_force_sensor(setup.rig, setup.arm) if setup.is_contact else None
        self._force = sensor and RecordCollector(client, f"truth/{sensor.name}", "stamp_ns", "normal_force_n")
        self.collect_records()

    @staticmethod
    def is_available(setup: TaskSetup) -> bool:
        sensor = find_force_sensor(setup.rig, setup.arm) if setup.is_contact else None
        has_plants = setup.tissue is not None and not (setup.arm.is_real or setup.tissue.is_real)
        return has_plants and (sensor is None or sensor.is_simulated)

    def collect_records(self) -> None:
        for collector in (self._tool, self._tissue, self._force):
            if collector:
                collector.collect_records()

    def locate_tool(self, times_s: Array) -> Array:
        """The first samples are the positions at rest."""
        tip_m = self._tool["marker_m"] + Rotation.from_quat(self._tool["attitude"]).apply(self._tip_from_marker_m)
        tissue_m = self._tissue["marker_m"]
        tip_displacement_m = interpolate_columns(self._tool["stamp_ns"] * 1e-9, tip_m - tip_m[0], times_s)
        tissue_displacement_m = interpolate_columns(self._tissue["stamp_ns"] * 1e-9, tissue_m - tissue_m[0], times_s)
        return self._frame.locate_tool(tip_displacement_m - tissue_displacement_m)

    def get_forces(self) -> ForceSeries:
        assert self._force
        return ForceSeries(self._force["stamp_ns"] * 1e-9, self._force["normal_force_n"])
