"""What the dashboard adds for an arm that may touch the tissue."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....configs.arms import ArmConfig
from ....configs.contact import MAX_FORCE_FRACTION
from ....configs.rig import Rig
from ...api.client import Client
from ...api.robots import Goal
from ..display import LivePlot, MotionButton, MotionControls
from .display import ArmDisplay

_FORCE_PLOT = LivePlot("Contact force", "N", ("measured", "desired"), min_range=1.5)
_FORCE_FRACTIONS = (1 / 6, 1 / 3, 2 / 3)  # of the largest force that can be held: 0.5, 1 and 2 N by default


class ContactDisplay(ArmDisplay):
    def __init__(self, rig: Rig, config: ArmConfig) -> None:
        super().__init__(rig, config)
        assert config.contact
        self._max_force_n = MAX_FORCE_FRACTION * config.contact.max_force_n
        self.live_plots = (_FORCE_PLOT, *self.live_plots)

    def compute_live_rows(self, records: NDArray[Any]) -> Mapping[str, list[list[float]]]:
        valid = records[(records["tool_force"]["valid"] > 0) & (records["tool_force_state"] == 0)]
        columns = (valid["due_ns"] / 1e9, valid["tool_force"]["axial_force_n"], valid["contact"]["desired_force_n"])
        return {**super().compute_live_rows(records), _FORCE_PLOT.title: np.column_stack(columns).tolist()}

    def build_controls(self) -> MotionControls:
        controls = super().build_controls()
        tooltip = "Approach the tissue and hold this force. Stop withdraws the tool."
        forces_n = [float(f"{fraction * self._max_force_n:.2g}") for fraction in _FORCE_FRACTIONS]
        hold_row = [
            MotionButton(f"Hold {force_n:g} N", functools.partial(self._hold_force, force_n=force_n), tooltip)
            for force_n in forces_n
        ]
        touch = MotionButton("Touch tissue", self._start_touching, "Follow the tissue, and let the stylus touch it")
        motions = [*controls.motions, touch] if self._stylus else controls.motions
        return controls._replace(motions=motions, jog_rows=[hold_row, *controls.jog_rows])

    def _hold_force(self, client: Client, force_n: float) -> Goal:
        self._release_simulated_stylus(client)
        return client[self._config.name].hold_force(force_n)

    def _start_touching(self, client: Client) -> Goal:
        self._release_simulated_stylus(client)
        return client[self._config.name].follow(contact=True)
