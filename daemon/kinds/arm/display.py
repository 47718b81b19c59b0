"""The outline, live plots, pad and controls of a tool arm."""

from typing import Any

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ....models.geometry import to_matrix
from ..display import Outline
from ..follow_display import FollowerDisplay
from ..manipulator.display import ManipulatorDisplay


class ArmDisplay(FollowerDisplay, ManipulatorDisplay):
    def __init__(self, rig: Rig, config: ArmConfig) -> None:
        super().__init__(rig, config)
        self.title = "Tool arm"
        self._port_m = config.remote_centre.position_m if config.remote_centre else None
        self._mounted_robot = find_mounted_robot(rig, config)
        if self._mounted_robot:  # its display shows the tip
            self._follow_label = "Follow alone"
            self._follow_tooltip = f"The arm moves, and {self._mounted_robot.name} holds its joints"
        else:
            self._add_live_plots(rig)

    def compute_outline(self, record: Any) -> Outline | None:
        """The shaft of an arm that carries a robot ends at that robot's base."""
        if not (outline := super().compute_outline(record)):
            return None
        points_m = np.array(outline.points_m)
        if self._mounted_robot:
            world_from_flange = np.array(to_matrix(record["flange"]["measured_attitude"]))
            points_m[-1] = points_m[-2] + world_from_flange @ self._mounted_robot.base_position_m
        return outline._replace(points_m=points_m, port_m=self._port_m)
