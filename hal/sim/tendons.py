"""A simulated continuum robot, and a driver for it that models encoders, current quantisation and delays."""

import collections
import math
from typing import Annotated, Any, TypedDict

import numpy as np

from ...configs.continuum import Continuum
from ...configs.mounting import find_carrier
from ...models.continuum.tendons import build_tendon_dtype
from ...models.kernel import Array, compile_entry_point, kernel
from ...models.record_fields import Bool, Float64, Int32, Int64, UInt8
from ..driver import Fault, Setup
from ..mounting import fix_base_at_start_pose
from ..records import allocate_record, get_field_view
from ..tendon_rig import compute_metres_per_count
from ..tendon_truth import ContinuumTruth, build_continuum_truth_dtype
from ..tendons import TendonCommand, TendonMotors, TendonReading
from .ideal_plant import IdealPlant
from .moving_base import MovingBase
from .rod.plant import RodPlant

_COMMAND_QUEUE_LENGTH = 1024  # exceeds the number of commands in flight at the maximum delay and rate
_NOISE_ROW_COUNT = 64  # the number of samples for which noise is drawn at once


class _Bus(TypedDict):
    count_m: Float64
    step_n: Float64
    limit_n: Float64
    direction: Annotated[Float64, "tendon_capacity"]
    zero_counts: Annotated[Float64, "tendon_capacity"]
    noise_m: Annotated[Float64, _NOISE_ROW_COUNT, "tendon_capacity"]
    frozen: Bool
    has_failed: Annotated[UInt8, "tendon_capacity"]
    counts: Annotated[Int32, "tendon_capacity"]
    sent_n: Annotated[Float64, "tendon_capacity"]
    sent_count: Int64
    arrived_count: Int64
    pull_n: Annotated[Float64, _COMMAND_QUEUE_LENGTH, "tendon_capacity"]
    goal_m: Annotated[Float64, _COMMAND_QUEUE_LENGTH, "tendon_capacity"]


class SimulatedContinuumRobot:
    """The plant that `[continuum.sim]` selects, and a clock. Emulators add their own motor models."""

    def __init__(self, setup: Setup) -> None:
        config = setup.config
        sim = config.sim
        self.plant = RodPlant(fix_base_at_start_pose(setup.rig, config)) if config.simulates_rod else IdealPlant(config)
        self._moving_base = None
        if (arm := find_carrier(setup.rig, config)) and (arm_truth_ring := setup.rings.get(f"truth/{arm.name}")):
            assert isinstance(self.plant, RodPlant)
            self._moving_base = MovingBase(config, arm, arm_truth_ring, self.plant.state)
        self.plant.wound_m[: config.tendon_count] -= sim.slack_m
        self.directions = np.array(sim.directions or (1,) * config.motor_count)
        self.zero_counts = np.array(sim.zero_counts or (0,) * config.motor_count)
        """An encoder reads `zero_counts + directions * plant.wound_m / compute_metres_per_count(config)`."""
        self.servo_gain_n_m = 2e4 + 40.0**2 * self.plant.motor_kg
        """A stable value of `plant.goal_n_m` for a motor in position mode."""
        self.truth: ContinuumTruth
        self.truth, self._truth_bytes = allocate_record(build_continuum_truth_dtype(config))
        self._truth_ring = setup.rings.get(f"truth/{setup.device}")
        self._stamp_ns = 0
        self._truth_stamp_ns = get_field_view(self.truth, "stamp_ns")
        # Compile the kernels before the first tick.
        self.plant.advance_time(0.0)
        self.plant.fill_truth(self.truth)

    def integrate_to(self, stamp_ns: int) -> None:
        """Advance the plant to `stamp_ns`. The first call only sets the clock."""
        if stamp_ns > self._stamp_ns:
            if self._moving_base:
                self._moving_base.advance_to(stamp_ns)
            if self._stamp_ns > 0:
                self.plant.advance_time((stamp_ns - self._stamp_ns) * 1e-9)
            self._stamp_ns = stamp_ns

    def advance_to(self, stamp_ns: int) -> None:
        """Advance the plant to `stamp_ns` and publish its true state."""
        if stamp_ns > self._stamp_ns:
            self.integrate_to(stamp_ns)
        self._truth_stamp_ns[0] = self._stamp_ns
        self.plant.fill_truth(self.truth)
        if self._truth_ring:
            self._truth_ring.write(stamp_ns, self._truth_bytes)


class SimTendons(TendonMotors):
    FAILURES = ("unplugged", "silent", "frozen encoders", "broken tendon", "dead motor", "pushed")
    SIMULATED = True

    @classmethod
    def get_properties(cls, config: Continuum) -> dict[str, Any]:
        return super().get_properties(config) | {"built_in_plant": True}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        sim = self.config.sim
        motor_count = config.motor_count
        self.robot = SimulatedContinuumRobot(setup)
        self._failure: str | None = None
        if config.motors.mode == "position":
            self.robot.plant.goal_n_m[:] = self.robot.servo_gain_n_m

        self._command_delay_ns = int(1e9 * (1 / config.rate_hz if sim.command_delay_s is None else sim.command_delay_s))
        self._reading_delay_ns = round(1e9 * sim.reading_delay_s)
        self._arrivals_ns = collections.deque[int]()
        self._bus: _Bus = allocate_record(build_tendon_dtype(_Bus, motor_count))[0]
        bus = self._bus
        bus["count_m"] = compute_metres_per_count(config)
        spool_radius_m = config.motors.spool_radius_m
        bus["step_n"] = sim.torque_step_nm / spool_radius_m
        bus["limit_n"] = sim.torque_limit_nm / spool_radius_m
        bus["direction"][:motor_count] = self.robot.directions
        bus["zero_counts"][:motor_count] = self.robot.zero_counts
        tendons = config.resolve_segments()[0].tendons
        self._noise_std_m = sim.noise_rad * tendons.radius_m * math.sqrt(len(tendons.angles_rad) / 2)
        self._generator = setup.generator()
        self._noise_row = 0
        self._draw_noise()
        self.counts = bus["counts"]

        plant = self.robot.plant
        self._enqueue_command = compile_entry_point(_enqueue_command, bus, allocate_record(self.command_dtype)[0])
        reading = allocate_record(self.reading_dtype)[0]
        self._sample_encoders = compile_entry_point(_sample_encoders, bus, plant.wound_m, reading, 0, 0)
        self._apply_command = compile_entry_point(_apply_command, bus, plant.pull_n, plant.goal_m)

    def fail(self, kind: str | None) -> None:
        """Inject the failure `kind`. None clears every failure."""
        self._failure = kind
        self._bus["frozen"] = kind == "frozen encoders"
        self._bus["has_failed"][0] = kind == "dead motor"
        self.robot.plant.set_external_moment(self.robot.plant.bending_stiffness_nm * 4 if kind == "pushed" else 0j)
        self.robot.plant.repair_tendons()
        if kind == "broken tendon":
            self.robot.plant.break_tendon(0)

    def open(self) -> None:
        self._check_connection()

    def enable(self) -> None:
        self._check_connection()

    def read(self, now_ns: int, reading: TendonReading) -> None:
        if self._failure in ("unplugged", "silent"):
            reading = allocate_record(self.reading_dtype)[0]  # the plant advances, but the sample is discarded
        stamp_ns = now_ns - self._reading_delay_ns
        plant = self.robot.plant
        while self._arrivals_ns and self._arrivals_ns[0] <= stamp_ns:
            self.robot.integrate_to(self._arrivals_ns.popleft())
            self._apply_command(self._bus, plant.pull_n, plant.goal_m)
        self.robot.advance_to(stamp_ns)
        self._noise_row = (self._noise_row + 1) % _NOISE_ROW_COUNT
        if not self._noise_row:
            self._draw_noise()
        self._sample_encoders(self._bus, plant.wound_m, reading, stamp_ns, self._noise_row)
        if self._failure:
            self._check_connection()

    def write(self, now_ns: int, command: TendonCommand) -> None:
        if self._failure:
            self._check_connection()
        self._enqueue_command(self._bus, command)
        self._arrivals_ns.append(now_ns + self._command_delay_ns)

    def close(self) -> None:
        pass

    def _draw_noise(self) -> None:
        self._bus["noise_m"] = self._generator.normal(0.0, self._noise_std_m, self._bus["noise_m"].shape)

    def _check_connection(self) -> None:
        if self._failure == "unplugged":
            raise Fault("the simulated tendon motors are unplugged", "Plug them in, then enable.")


@kernel
def _enqueue_command(bus: _Bus, command: TendonCommand) -> None:
    slot = bus["sent_count"] % _COMMAND_QUEUE_LENGTH
    bus["sent_count"] += 1
    for i in range(len(bus["sent_n"])):
        pull_n = bus["sent_n"][i] = command["tension_n"][i]
        if bus["step_n"] > 0.0:
            pull_n = np.rint(pull_n / bus["step_n"]) * bus["step_n"]
        pull_n = min(max(pull_n, -bus["limit_n"]), bus["limit_n"])
        bus["pull_n"][slot, i] = 0.0 if bus["has_failed"][i] else pull_n * command["direction"][i] * bus["direction"][i]
        bus["goal_m"][slot, i] = (command["counts"][i] - bus["zero_counts"][i]) * bus["direction"][i] * bus["count_m"]


@kernel(_nrt=False)
def _apply_command(bus: _Bus, pull_n: Array, goal_m: Array) -> None:
    """Pass the oldest command in flight to the plant's motors."""
    slot = bus["arrived_count"] % _COMMAND_QUEUE_LENGTH
    bus["arrived_count"] += 1
    for i in range(len(pull_n)):
        pull_n[i] = bus["pull_n"][slot, i]
        goal_m[i] = bus["goal_m"][slot, i]


@kernel(_nrt=False)
def _sample_encoders(bus: _Bus, wound_m: Array, reading: TendonReading, stamp_ns: int, noise_row: int) -> None:
    reading["stamp_ns"] = stamp_ns
    for i in range(len(wound_m)):
        if not bus["frozen"]:
            measured_m = wound_m[i] + bus["noise_m"][noise_row, i]
            bus["counts"][i] = np.rint(bus["zero_counts"][i] + bus["direction"][i] * measured_m / bus["count_m"])
        reading["counts"][i] = bus["counts"][i]
        reading["sent_n"][i] = bus["sent_n"][i]
        reading["measured_n"][i] = np.nan
