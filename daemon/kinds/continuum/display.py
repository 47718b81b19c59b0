"""The plots, outline and controls of a continuum robot."""

import cmath
import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....configs.arms import ArmConfig
from ....configs.continuum import Continuum
from ....configs.rig import Rig
from ....hal.tendon_rig import build_calibrated_shape
from ....models.continuum.shape import Shape, update_backbone, update_shape
from ....models.geometry import to_matrix
from ....models.kernel import Array
from ...api.client import Client
from ...api.errors import Refused
from ...api.robots import Goal
from ..display import (
    PLAY_DURATION_S,
    DeviceDisplay,
    MotionButton,
    MotionControls,
    Outline,
    SignalPlot,
    build_jog_buttons,
)
from ..follow_display import FollowerDisplay
from .demo_path import generate_demo_path
from .interface import make_base_locator

_JOG_RAD = 0.05
_JOG_M = 0.001


def list_plots(config: Continuum) -> list[SignalPlot]:
    segments = config.resolve_segments()
    error_fields = ("bend", "setpoint_bend")

    def compute_bend_errors_mrad(records: NDArray[Any]) -> NDArray[Any]:
        errors_rad = (records["bend"] - records["setpoint_bend"])[:, : 2 * len(segments)]
        return 1e3 * np.hypot(errors_rad[:, ::2], errors_rad[:, 1::2])

    def build_tension_plot(title: str, motors: range) -> SignalPlot:
        labels = tuple(f"tendon {motor + 1}" for motor in motors)
        return SignalPlot(
            title, "N", labels, ("command",), lambda records: records["command"]["tension_n"][:, motors], min_range=2
        )

    segment_labels = tuple(f"segment {index + 1}" for index in range(len(segments)))
    error_labels = segment_labels if len(segments) > 1 else ("by the encoders",)
    plots = [SignalPlot("Bend error", "mrad", error_labels, error_fields, compute_bend_errors_mrad)]
    first_motor = 0
    for label, segment in zip(segment_labels, segments, strict=True):
        motors = range(first_motor, first_motor + len(segment.tendons.angles_rad))
        plots.append(build_tension_plot(f"Tensions of {label}" if len(segments) > 1 else "Tensions", motors))
        first_motor = motors.stop
    if config.insertion:
        plots.append(SignalPlot("Insertion", "mm", ("measured", "setpoint"), error_fields, _get_insertions_mm))
    return plots


def _get_insertions_mm(records: NDArray[Any]) -> NDArray[Any]:
    return 1e3 * np.column_stack([records["bend"][:, -1], records["setpoint_bend"][:, -1]])


class _ShapeDisplay(DeviceDisplay):
    def __init__(self, rig: Rig, config: Continuum) -> None:
        super().__init__(rig, config)
        self.title = "Continuum robot"
        self._config = config
        self._locate_base = make_base_locator(config)

    @functools.cached_property
    def _shape(self) -> Shape:
        return build_calibrated_shape(self._config)

    def compute_outline(self, record: Any) -> Outline | None:
        if not (base := self._locate_base(record)):
            return None
        self._shape["gravity_m_s2"] = -9.81 * base.rotation[2]
        if not update_shape(self._shape, np.array(record["bend"])):
            return None
        points_m = self._shape["backbone_m"][: update_backbone(self._shape)]
        if self._config.mounted_on:  # from the end of the arm's shaft, across the insertion stage's travel
            points_m = np.vstack([np.zeros(3), points_m])
        return Outline(points_m @ base.rotation.T + base.position_m)

    def build_controls(self) -> MotionControls:
        config = self._config
        name = config.name
        segment_count = len(config.resolve_segments())
        jogger = _JointJogger(name, segment_count)
        start_joints = [0.0] * (2 * segment_count + bool(config.insertion))
        play = MotionButton(
            "Play circle", lambda client: client[name].play(generate_demo_path(config, PLAY_DURATION_S), space="jp")
        )
        start = MotionButton(
            "Start pose", lambda client: client[name].move_jp(start_joints), "Move to the straight pose"
        )
        rows = []
        for index in range(segment_count):
            suffix = str(index + 1) if segment_count > 1 else ""
            tooltip = f"Jog{f' segment {suffix}' if suffix else ''} by {_JOG_RAD:g} rad"
            rows.append(
                build_jog_buttons([f"x{suffix}", f"y{suffix}"], tooltip, functools.partial(jogger.start_jog, index))
            )
        if config.insertion:
            tooltip = f"Jog the insertion by {_JOG_M * 1e3:g} mm"
            rows.append(build_jog_buttons("z", tooltip, functools.partial(jogger.start_jog, segment_count)))
        rows[-1].append(start)
        return MotionControls([play], rows, file_units=("rad", "deg", "mm", "cm", "m"))


class ContinuumDisplay(FollowerDisplay, _ShapeDisplay):
    TOOL_NOUN = "Tip"

    def __init__(self, rig: Rig, config: Continuum) -> None:
        super().__init__(rig, config)
        if config.mounted_on or self._stylus or not rig.find_devices(ArmConfig):  # otherwise the arm is the tool
            self._add_live_plots(rig)

    def _locate_marker(self, record: Any) -> tuple[Array | None, Array | float]:
        if not (base := self._locate_base(record)):
            return None, 0.0
        tangent = base.rotation @ np.array(to_matrix(record["tip_attitude"]))[:, 2]
        is_detected = record["tip_marker"]["exposure_ns"] == record["servo"]["exposure_ns"]
        return record["tip_marker"]["position_m"] if is_detected else None, self._config.marker_offset_m * tangent


class _JointJogger:
    def __init__(self, robot_name: str, segment_count: int) -> None:
        self._robot_name = robot_name
        self._segment_count = segment_count
        self._last_jog: tuple[Goal, Array] | None = None

    def start_jog(self, link: int, client: Client, axis_index: int, sign: int) -> Goal:
        """Add one step to the last jog's goal while that is active, and otherwise to the setpoint."""
        robot = client[self._robot_name]
        joints = None
        with contextlib.suppress(Refused):  # the goal ended early
            if self._last_jog and not self._last_jog[0].wait(0):
                joints = self._last_jog[1].copy()
        if joints is None:
            joints = np.array(robot.setpoint_js().position)
        if link == self._segment_count:
            joints[-1] += sign * _JOG_M
        else:
            bend_rad = cmath.rect(joints[2 * link + 1], joints[2 * link]) + sign * _JOG_RAD * (1, 1j)[axis_index]
            joints[2 * link : 2 * link + 2] = cmath.phase(bend_rad), abs(bend_rad)
        goal = robot.move_jp(joints)
        self._last_jog = goal, joints
        return goal
