"""Removes the bias and the tool's weight from a force sensor's readings, whatever its driver."""

import math
from typing import Annotated, TypedDict

from scipy.constants import g
from scipy.spatial.transform import Rotation

from ....configs.sensor import SensorConfig
from ....hal.records import allocate_record
from ....models.geometry import (
    IDENTITY,
    compose_rotations,
    cross,
    invert_rotation,
    rotate_vector,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ....models.kernel import kernel
from ....models.record_fields import Float64, build_dtype
from ...ipc.subscriptions import TopicState
from .records import ForceSensorRecord

_MIN_FROZEN_PERIODS = 3


class ForceParameters(TypedDict):
    flange_from_sensor: Annotated[Float64, 4]
    weight_n: Float64
    centre_m: Annotated[Float64, 3]
    frozen_timeout_ns: Float64


def make_force_parameters(config: SensorConfig, is_on_arm: bool) -> ForceParameters:
    parameters: ForceParameters = allocate_record(build_dtype(ForceParameters))[0]
    parameters["flange_from_sensor"] = Rotation.from_euler("xyz", config.mount_rpy_rad).as_quat()
    parameters["weight_n"] = g * config.tool_mass_kg
    parameters["centre_m"] = config.tool_centre_m
    is_noiseless = config.is_simulated and not config.sim.force_noise_n
    timeout_s = max(config.frozen_timeout_s, _MIN_FROZEN_PERIODS / config.rate_hz)
    parameters["frozen_timeout_ns"] = math.inf if is_noiseless or not is_on_arm else timeout_s * 1e9
    return parameters


@kernel(_nrt=False)
def compensate_wrench(parameters: ForceParameters, record: ForceSensorRecord) -> None:
    """Correct `wrench`, which holds the raw sample, and fill in `tool_force`."""
    wrench = record["wrench"]
    bias = record["bias"]
    raw_force_n = to_vector(wrench["force_n"])
    if raw_force_n != to_vector(record["changed_force_n"]) or not record["changed_ns"]:
        store_components(record["changed_force_n"], raw_force_n)
        record["changed_ns"] = wrench["stamp_ns"]
    record["frozen"] = wrench["stamp_ns"] - record["changed_ns"] >= parameters["frozen_timeout_ns"]

    has_attitude = record["arm_poses_state"] == TopicState.OK.value
    flange_attitude = to_quaternion(record["arm_poses"]["measured_attitude"]) if has_attitude else IDENTITY
    flange_from_sensor = to_quaternion(parameters["flange_from_sensor"])
    world_from_sensor = compose_rotations(flange_attitude, flange_from_sensor)
    weight_n = rotate_vector(invert_rotation(world_from_sensor), (0.0, 0.0, -parameters["weight_n"]))
    force_n = subtract(subtract(raw_force_n, to_vector(bias["force_n"])), weight_n)
    torque_nm = subtract(to_vector(wrench["torque_nm"]), to_vector(bias["torque_nm"]))
    store_components(wrench["force_n"], force_n)
    store_components(wrench["torque_nm"], subtract(torque_nm, cross(to_vector(parameters["centre_m"]), weight_n)))
    if record["frozen"] or (parameters["weight_n"] and not has_attitude):
        wrench["valid"] = False

    tool_force = record["tool_force"]
    tool_force["valid"] = wrench["valid"] != 0 and has_attitude and bias["stamp_ns"] != 0
    if tool_force["valid"]:
        tool_force["stamp_ns"] = wrench["stamp_ns"]
        store_components(tool_force["force_n"], rotate_vector(world_from_sensor, force_n))
        tool_force["axial_force_n"] = -rotate_vector(flange_from_sensor, force_n)[2]
