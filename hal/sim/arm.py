"""A simulated arm of any model."""

import math

from ...configs.arms import ManipulatorConfig
from ...models.arm.records import ArmCommand, ArmReading
from ...models.kernel import Array
from ..arm import Arm, compute_plant_smoothing_s
from ..driver import Fault, Setup
from ..records import cache_views, get_field_view
from .arm_plant import ArmPlant


class SimArm(Arm):
    FAILURES = ("silent", "unplugged", "jammed", "garbage")
    MAX_JITTER_S = 0.0
    NEEDS_VENDOR_LIMITS = False
    SIMULATED = True

    @classmethod
    def get_min_latency_s(cls, config: ManipulatorConfig) -> float:
        return config.sim.delay_s

    @classmethod
    def get_smoothing_s(cls, config: ManipulatorConfig) -> float:
        return compute_plant_smoothing_s(config)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._plant = ArmPlant(self.config, setup.generator(), setup.rings.get(f"truth/{setup.device}"))
        self._delay_ns = round(self.config.sim.delay_s * 1e9)
        self._sent_rad = self._plant.destination_rad.copy()
        self._failure: str | None = None
        self._get_reading_views = cache_views(_make_reading_views)

    def fail(self, kind: str | None) -> None:
        """Inject the failure `kind`, one of `FAILURES`. None clears it."""
        self._failure = kind
        self._plant.set_jammed(kind == "jammed")

    def open(self) -> None:
        self._check_connection()

    def enable(self) -> None:
        self._check_connection()
        self._sent_rad[:] = self._plant.destination_rad
        self.last_command_rad = None

    def read(self, now_ns: int, reading: ArmReading) -> None:
        plant = self._plant
        plant.advance_to(now_ns)
        if self._failure:
            self._check_connection()
            if self._failure == "silent":
                return
        stamp_ns, sent_rad, position_rad, velocity_rad_s = self._get_reading_views(reading)
        stamp_ns[0] = now_ns
        sent_rad[...] = self._sent_rad
        position_rad[...] = math.nan if self._failure == "garbage" else plant.measured_rad
        velocity_rad_s[...] = plant.velocity_rad_s

    def write(self, now_ns: int, command: ArmCommand) -> None:
        self._check_connection()
        self._sent_rad[...] = self.get_command_views(command)[0]
        self.last_command_rad = self._sent_rad
        self._plant.add_waypoint(now_ns + self._delay_ns, self.pace_setpoint(now_ns, command))

    def safe(self, now_ns: int, command: ArmCommand, first: bool) -> bool:
        if self._failure == "unplugged":  # the arm stops at its last setpoint, and must stay there once reconnected
            command["position_rad"] = self._sent_rad
            command["velocity_rad_s"] = 0.0
        return not self.has_new_command(command) or super().safe(now_ns, command, first)

    def close(self) -> None:
        pass

    def _check_connection(self) -> None:
        if self._failure == "unplugged":
            raise Fault(f"the simulated {self.setup.device} is unplugged", "Clear the failure, then enable.")


def _make_reading_views(reading: ArmReading) -> tuple[memoryview, Array, Array, Array]:
    return get_field_view(reading, "stamp_ns"), reading["sent_rad"], reading["position_rad"], reading["velocity_rad_s"]
