"""The true distance of a tool's shaft from its port."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arms import ArmConfig
from ....configs.mounting import find_mounted_robot
from ....models.kernel import Array
from ...scoring.base_poses import convert_to_rotations
from ...scoring.signals import Rows, ScoringLevel, Signal, SignalSource, interpolate_columns
from ...scoring.subject import Metric

PORT_METRICS = (
    Metric("true_port_peak_mm", "Shaft from the port, true, peak", "mm", "true_port_mm", "max"),
    Metric("nominal_port_peak_mm", "The same, with the links' errors", "mm", "nominal_port_mm", "max"),
)


class PortSignals:
    """A port is located with the arm itself, so its true position is where the arm's true links put the rig's.

    `true_port_mm` is the distance from there, with the links' errors at the first sample in the port.
    `nominal_port_mm` is the distance from the rig's position as it stands. Both exist while the tip is past the port.
    """

    def __init__(self, source: SignalSource, config: ArmConfig) -> None:
        assert config.remote_centre
        self._source = source
        self._config = config
        self._port = config.remote_centre
        robot = find_mounted_robot(source.rig, config)
        self._shaft_m = robot.base_position_m if robot else config.tool_m
        self._shaft_axis = Rotation.from_euler("xyz", robot.base_rpy_rad if robot else (0, 0, 0)).apply((0, 0, 1))
        self._true_port_m: Array | None = None

    def list_fields(self) -> dict[str, list[str]]:
        name = self._config.name
        return {name: ["reading", "poses"], f"truth/{name}": ["stamp_ns", "marker_m", "attitude"]}

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        config = self._config
        truth = rows.get(f"truth/{config.name}")
        if truth is None or config.name not in context:
            return
        ticks = context[config.name][context[config.name]["reading"]["stamp_ns"] > 0]
        time_s = self._source.convert_to_seconds(truth["stamp_ns"])
        measured_poses = interpolate_columns(
            self._source.convert_to_seconds(ticks["reading"]["stamp_ns"]),
            np.hstack([ticks["poses"]["measured_m"], ticks["poses"]["measured_attitude"]]),
            time_s,
        )
        attitudes = convert_to_rotations(truth["attitude"])
        flanges_m = truth["marker_m"] - attitudes.apply(config.marker_m)
        tips_m = flanges_m + attitudes.apply(config.tool_m)
        is_inserted = (tips_m - self._port.position_m) @ self._port.direction > 0
        if self._true_port_m is None:
            if not len(indices := np.flatnonzero(is_inserted & np.isfinite(measured_poses).all(axis=1))):
                return
            index = indices[0]
            true_from_measured = attitudes[index] * Rotation.from_quat(measured_poses[index, 3:]).inv()
            port_from_tip_m = true_from_measured.apply(self._port.position_m - measured_poses[index, :3])
            self._true_port_m = tips_m[index] + port_from_tip_m
        shafts_m = flanges_m + attitudes.apply(self._shaft_m)
        axes = attitudes.apply(self._shaft_axis)
        levels = np.full(len(time_s), ScoringLevel.PATH)  # a limit holds throughout, so every sample is scored
        for name, port_m in (("true_port_mm", self._true_port_m), ("nominal_port_mm", self._port.position_m)):
            distances_mm = 1e3 * np.linalg.norm(np.cross(shafts_m - port_m, axes), axis=1)
            yield Signal(name, time_s, np.where(is_inserted, distances_mm, np.nan), levels)
