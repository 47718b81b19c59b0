"""The force and torque that a simulated sensor measures: contact, the tool's weight, bias and noise."""

from typing import Annotated, TypedDict

import numpy as np
from scipy.constants import g
from scipy.spatial.transform import Rotation

from ...configs.arms import TissueConfig
from ...configs.force_sensor import find_sensed_arm
from ...configs.sensor import SensorConfig
from ...models.geometry import (
    add,
    compose_rotations,
    cross,
    invert_rotation,
    rotate_vector,
    store_components,
    to_quaternion,
    to_vector,
)
from ...models.kernel import Array, kernel
from ...models.record_fields import Float64, build_dtype
from ..driver import Setup
from ..records import allocate_record, cache_views
from ..sensor import READING, SensorReading
from ..truth import interpolate_marker_pose
from .contact import ContactPlant

_BIAS_JUMP_RANGE_N = (0.3, 3.0)


class _Transducer(TypedDict):
    flange_from_sensor: Annotated[Float64, 4]
    weight_n: Float64
    force_noise_n: Float64
    torque_noise_nm: Float64
    # In the sensor's frame, whose origin is at the arm's marker.
    centre_m: Annotated[Float64, 3]
    tip_m: Annotated[Float64, 3]
    offset_n: Annotated[Float64, 3]  # the bias and `sim.force_n`


class ForceTransducer:
    def __init__(self, setup: Setup) -> None:
        config: SensorConfig = setup.config
        sim = config.sim
        arm = find_sensed_arm(setup.rig, config)
        mount = Rotation.from_euler("xyz", config.mount_rpy_rad)
        self._tool_axis = mount.inv().apply([0, 0, 1])
        self._initial_offset_n = np.add(sim.force_n, sim.bias_n)
        self._state: _Transducer = allocate_record(build_dtype(_Transducer))[0]
        self._state["flange_from_sensor"] = mount.as_quat()
        self._state["weight_n"] = g * (config.tool_mass_kg if sim.tool_mass_kg is None else sim.tool_mass_kg)
        self._state["force_noise_n"] = sim.force_noise_n
        self._state["torque_noise_nm"] = sim.torque_noise_nm
        self._state["centre_m"] = config.tool_centre_m
        self._state["offset_n"] = self._initial_offset_n
        self._arm_ring = None
        self._plant = None
        if arm:
            self._state["tip_m"] = mount.inv().apply(np.subtract(arm.tool_m, arm.marker_m))
            self._arm_ring = setup.rings.get(f"truth/{arm.name}")
            if output_ring := setup.rings.get(f"truth/{config.name}"):
                tissues = list(setup.rig.find_devices(TissueConfig).values())
                self._plant = ContactPlant(arm, tissues, setup.rings, output_ring, round(1e9 / config.rate_hz))
        self._attitude = np.array([0.0, 0.0, 0.0, 1.0])
        self._contact_force_n = np.zeros(3)
        self._get_force_view = cache_views(lambda truth: truth["force_n"])
        self.measure_wrench(allocate_record(READING)[0], np.zeros((2, 3)))  # compiles the kernel

    def set_bias_jump(self, generator: np.random.Generator | None) -> None:
        """Add a random step along the tool's axis to the bias, or with None remove it."""
        step_n = generator.uniform(*_BIAS_JUMP_RANGE_N) * generator.choice((-1, 1)) if generator else 0.0
        self._state["offset_n"] = self._initial_offset_n + step_n * self._tool_axis

    def advance_to(self, stamp_ns: int, now_ns: int) -> int:
        """Update the true loads, and return their time, which is `stamp_ns` unless the plants have not reached it."""
        if self._plant:
            stamp_ns = self._plant.advance_to(stamp_ns, now_ns)
            self._contact_force_n = self._get_force_view(self._plant.truth)
            self._attitude = self._plant.tool_attitude
        elif self._arm_ring and (pose := interpolate_marker_pose(self._arm_ring, stamp_ns)):
            self._attitude = pose[1]
        return stamp_ns

    def measure_wrench(self, reading: SensorReading, noise: Array) -> None:
        """`noise` has a row of unit variance for the force, and one for the torque."""
        _measure_wrench(self._state, reading, self._attitude, self._contact_force_n, noise)


@kernel
def _measure_wrench(
    state: _Transducer, reading: SensorReading, flange_attitude: Array, contact_force_n: Array, noise: Array
) -> None:
    sensor_from_world = invert_rotation(
        compose_rotations(to_quaternion(flange_attitude), to_quaternion(state["flange_from_sensor"]))
    )
    weight_n = rotate_vector(sensor_from_world, (0.0, 0.0, -state["weight_n"]))
    contact_n = rotate_vector(sensor_from_world, to_vector(contact_force_n))
    force_n = add(add(weight_n, contact_n, 1.0), to_vector(state["offset_n"]), 1.0)
    torque_nm = add(cross(to_vector(state["centre_m"]), weight_n), cross(to_vector(state["tip_m"]), contact_n), 1.0)
    store_components(reading["force_n"], add(force_n, to_vector(noise[0]), state["force_noise_n"]))
    store_components(reading["torque_nm"], add(torque_nm, to_vector(noise[1]), state["torque_noise_nm"]))
