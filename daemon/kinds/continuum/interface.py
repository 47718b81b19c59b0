"""The joint names and base frame of a continuum robot."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....configs.continuum import Continuum
from ....models.continuum.kinematics import convert_rpy_to_matrix
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.geometry import to_matrix
from ...ipc.subscriptions import TopicState
from ..interface import BasePose, DeviceInterface


def make_base_locator(config: Continuum) -> Callable[[Any], BasePose | None]:
    """Return a function from the loop's record to the base's pose, which is None if the flange's is unknown."""
    base = BasePose(np.array(config.base_position_m), convert_rpy_to_matrix(config.base_rpy_rad))

    def locate_mounted_base(record: Any) -> BasePose | None:
        if record["flange_state"] != TopicState.OK or not record["flange"]["stamp_ns"]:
            return None
        world_from_flange = np.array(to_matrix(record["flange"]["measured_attitude"].tolist()))
        position_m = record["flange"]["measured_m"] + world_from_flange @ base.position_m
        return BasePose(position_m, world_from_flange @ base.rotation)

    return locate_mounted_base if config.mounted_on else lambda record: base


def describe_interface(config: Continuum, joint_count: int) -> DeviceInterface:
    segment_count, insertion_count = divmod(joint_count, 2)
    names = [f"segment_{number}_{angle}" for number in range(1, segment_count + 1) for angle in ("q1", "q2")]
    return DeviceInterface(
        [f"{config.name}_{name}" for name in names + ["insertion"] * insertion_count],
        make_base_locator(config),
        is_force_controlled=lambda record: record["mode"] == ContinuumMode.PULLING,
    )
