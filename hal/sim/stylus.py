"""A simulated stylus held by a mass-spring-damper hand with tremor. The motion is scripted until a client sets it."""

import math
from typing import Annotated, TypedDict

import numpy as np

from ...models.geometry import (
    IDENTITY,
    apply_rotation_vector,
    from_matrix,
    rotate_vector,
    store_components,
    to_quaternion,
    to_vector,
)
from ...models.kernel import compile_entry_point, kernel
from ...models.record_fields import Float64, Int64, build_dtype
from ..driver import Fault, Setup
from ..records import allocate_record, cache_views
from ..stylus import GRIP_BUTTON, HAND, READING, HandPose, Stylus, StylusCommand, StylusReading

# A relaxed grip, with the stylus's own inertia.
_MASS_KG = 0.15
_STIFFNESS_N_M = 300.0
_DAMPING_N_S_M = 6.0
_BANDS_HZ = (0.04, 0.1), (0.04, 0.1), (8, 12)
_RESOLUTION_M = 0.000055
_CLUTCH_PERIOD_S = 9.0
_CLUTCH_S = 0.7


class _HandState(TypedDict):
    stamp_ns: Int64
    scripted: Int64
    epoch: Int64
    buttons: Int64
    # One row of sinusoids each for translation, rotation and tremor.
    amplitudes: Annotated[Float64, 3]
    rates_rad_s: Annotated[Float64, 3, 3]
    phases_rad: Annotated[Float64, 3, 3]
    sinusoids: Annotated[Float64, 3, 3]
    desired_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    position_m: Annotated[Float64, 3]
    velocity_m_s: Annotated[Float64, 3]
    force_n: Annotated[Float64, 3]


_STATE = build_dtype(_HandState)


class SimStylus(Stylus):
    SIMULATED = True
    FAILURES = ("silent", "unplugged", "garbage")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        sim = setup.config.sim
        generator = setup.generator()
        state: _HandState = allocate_record(_STATE)[0]
        self._state = state
        state["scripted"] = sim.motion_m > 0
        state["attitude"] = IDENTITY
        state["amplitudes"] = sim.motion_m, sim.turn_rad, sim.tremor_m
        state["rates_rad_s"] = [2 * np.pi * generator.uniform(low, high, 3) for low, high in _BANDS_HZ]
        state["phases_rad"] = generator.uniform(0, 2 * np.pi, (3, 3))
        self._force_n = state["force_n"]
        self._get_command_force = cache_views(lambda command: command["force_n"])
        self._hand_ring = setup.rings[setup.config.qualify_name("hand")]
        self._hand, self._hand_bytes = allocate_record(HAND)
        self._load_hand_pose = compile_entry_point(_load_hand_pose, state, self._hand, False)
        self._last_hand_sequence_number = 0
        self._failure: str | None = None
        reading = allocate_record(READING)[0]
        self._integrate_hand_motion = compile_entry_point(_integrate_hand_motion, state, reading, 0)
        self._integrate_hand_motion(state, reading, 0)

    def fail(self, kind: str | None) -> None:
        """Inject the failure `kind`, one of `FAILURES`. None clears it."""
        self._failure = kind

    def open(self) -> None:
        if self._failure == "unplugged":
            raise Fault("the simulated stylus is unplugged", "Clear the failure, then enable.")

    def enable(self) -> None:
        self.open()

    def read(self, now_ns: int, reading: StylusReading) -> None:
        if self._hand_ring.head[0] != self._last_hand_sequence_number:
            self._read_hand_ring()
        if not self._failure:
            self._integrate_hand_motion(self._state, reading, now_ns)
        elif self._failure == "garbage":
            reading["stamp_ns"] = now_ns
            reading["position_m"] = math.nan
        else:
            self.open()

    def write(self, now_ns: int, command: StylusCommand) -> None:
        self._force_n[...] = self._get_command_force(command)

    def close(self) -> None:
        pass

    def _read_hand_ring(self) -> None:
        sequence_number = self._hand_ring.head[0]
        if payload := self._hand_ring.read_latest():
            self._hand_bytes[:] = payload
            self._load_hand_pose(self._state, self._hand, not self._last_hand_sequence_number)
            self._last_hand_sequence_number = sequence_number


@kernel(_nrt=False)
def _load_hand_pose(state: _HandState, hand: HandPose, is_first: bool) -> None:
    if is_first:  # the client's first hand pose replaces the scripted motion
        state["scripted"] = 0
        state["epoch"] = 1
        store_components(state["position_m"], to_vector(hand["position_m"]))
    store_components(state["desired_m"], to_vector(hand["position_m"]))
    store_components(state["attitude"], from_matrix(hand["rotation"]))
    state["buttons"] = hand["buttons"]


@kernel(_nrt=False)
def _integrate_hand_motion(state: _HandState, reading: StylusReading, now_ns: int) -> None:
    time_s = now_ns * 1e-9
    sinusoids = state["sinusoids"]
    for row in range(3):
        for axis in range(3):
            angle = state["rates_rad_s"][row, axis] * time_s + state["phases_rad"][row, axis]
            sinusoids[row, axis] = state["amplitudes"][row] * math.sin(angle)
    if state["scripted"]:
        store_components(state["desired_m"], (sinusoids[0, 0], sinusoids[0, 1], sinusoids[0, 2]))
        store_components(
            state["attitude"], apply_rotation_vector(IDENTITY, (sinusoids[1, 0], sinusoids[1, 1], sinusoids[1, 2]))
        )
        state["buttons"] = GRIP_BUTTON if time_s % _CLUTCH_PERIOD_S > _CLUTCH_S else 0

    position = state["position_m"]
    velocity = state["velocity_m_s"]
    elapsed_s = min((now_ns - state["stamp_ns"]) * 1e-9, 0.01)  # a longer step would be unstable
    for axis in range(3):
        if not state["stamp_ns"]:
            position[axis] = state["desired_m"][axis]
        spring_force_n = _STIFFNESS_N_M * (state["desired_m"][axis] + sinusoids[2, axis] - position[axis])
        velocity[axis] += (
            (spring_force_n - _DAMPING_N_S_M * velocity[axis] + state["force_n"][axis]) / _MASS_KG * elapsed_s
        )
        position[axis] += velocity[axis] * elapsed_s
        reading["position_m"][axis] = np.rint(position[axis] / _RESOLUTION_M) * _RESOLUTION_M
        basis_vector = (1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2))
        rotation = reading["rotation"]
        rotation[0, axis], rotation[1, axis], rotation[2, axis] = rotate_vector(
            to_quaternion(state["attitude"]), basis_vector
        )
    state["stamp_ns"] = now_ns
    reading["stamp_ns"] = now_ns
    reading["buttons"] = state["buttons"]
    reading["epoch"] = state["epoch"]
