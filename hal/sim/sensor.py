"""A simulated sensor: the true pose of the robot that carries it and the force on its tool, with latency and noise."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.sensor import SensorConfig
from ...models.geometry import IDENTITY, apply_rotation_vector, compose_rotations, to_quaternion, to_vector
from ..driver import Fault, Setup
from ..sensor import Sensor, SensorReading
from ..truth import interpolate_marker_pose
from .force_sensor import ForceTransducer


class SimSensor(Sensor):
    SIMULATED = True
    FAILURES = ("silent", "unplugged", "lost", "frozen", "garbage", "bias_jump")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._config: SensorConfig = setup.config
        self._generator = setup.generator()
        self._truth_ring = setup.rings.get(f"truth/{self._config.attached_to}")
        base_from_world = Rotation.from_euler("xyz", self._config.base_rpy_rad).inv()
        self._base_from_world_matrix = base_from_world.as_matrix()
        self._base_from_world = to_quaternion(base_from_world.as_quat())
        self._transducer = ForceTransducer(setup) if "force" in self._config.measures else None
        self._failure: str | None = None
        self._measure_attitude(np.array(IDENTITY), np.zeros(3))  # compiles the kernels

    def fail(self, kind: str | None) -> None:
        """Inject the failure `kind`, one of `FAILURES`. None clears it. The last three affect only the force."""
        self._failure = kind
        if self._transducer:
            self._transducer.set_bias_jump(self._generator if kind == "bias_jump" else None)

    def open(self) -> None:
        if self._failure == "unplugged":
            raise Fault(f"the simulated {self._config.name} is unplugged", "Clear the failure, then enable.")

    def read(self, now_ns: int, reading: SensorReading) -> None:
        sim = self._config.sim
        stamp_ns = now_ns - round(sim.latency_s * 1e9)
        if self._transducer:  # the contact's truth continues through any failure
            stamp_ns = self._transducer.advance_to(stamp_ns, now_ns)
        self.open()
        if self._failure == "silent" or stamp_ns == reading["stamp_ns"]:
            return
        noise = self._generator.standard_normal((4, 3))
        reading["stamp_ns"] = stamp_ns
        if "pose" in self._config.measures:
            self._measure_pose(reading, noise[0] * sim.position_noise_m, noise[1] * sim.attitude_noise_rad)
        if self._transducer and self._failure == "garbage":
            reading["force_n"] = math.nan
        elif self._transducer and self._failure != "frozen":
            self._transducer.measure_wrench(reading, noise[2:])

    def close(self) -> None:
        pass

    def _measure_pose(self, reading: SensorReading, noise_m: np.ndarray, noise_rad: np.ndarray) -> None:
        pose: tuple[np.ndarray, np.ndarray] | None = np.array(self._config.sim.position_m), np.array(IDENTITY)
        if self._config.attached_to:
            pose = interpolate_marker_pose(self._truth_ring, int(reading["stamp_ns"])) if self._truth_ring else None
        if pose is None or self._failure == "lost":
            reading["position_m"] = math.nan
            return
        position_m, attitude = pose
        reading["position_m"] = self._base_from_world_matrix @ (position_m - self._config.base_position_m) + noise_m
        reading["attitude"] = self._measure_attitude(attitude, noise_rad) if attitude.any() else 0.0

    def _measure_attitude(self, attitude: np.ndarray, noise_rad: np.ndarray) -> tuple[float, ...]:
        in_base = compose_rotations(self._base_from_world, to_quaternion(attitude))
        return apply_rotation_vector(in_base, to_vector(noise_rad))
