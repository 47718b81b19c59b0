"""The `[continuum]` rig section and its calibration file. The defaults describe the built-in robot."""

import itertools
import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from .calibration import Calibration
from .device import DeviceConfig
from .errors import InputError
from .follow import ContinuumFollowConfig
from .section import File, Section, Vector3
from .segments import MAX_SEGMENT_COUNT, Insertion, apply_overrides, build_override_model

LengthMetres = Annotated[float, Field(ge=1e-5, le=5)]
NonNegativeValue = Annotated[float, Field(ge=0, le=100)]
ScaleFactor = Annotated[float, Field(ge=0.1, le=10)]
DelaySeconds = Annotated[float, Field(ge=0, le=0.02)]
CostWeight = Annotated[float, Field(ge=1e-15, le=1e15)]
EncoderCount = Annotated[int, Field(ge=-(2**30), le=2**30)]
_MAX_PREVIEW_S = 1.0  # the future of a path that the loop's ring always holds


class Backbone(Section):
    length_m: LengthMetres = 0.2
    """The length from the base to the last disk."""
    radius_m: LengthMetres = 0.0007
    """The outer radius of the rod or tube."""
    bore_radius_m: NonNegativeValue = 0.0
    """The inner radius of a tube; 0 for a solid rod."""
    youngs_modulus_pa: Annotated[float, Field(ge=1e4, le=2e12)] = 54e9
    """The default is nitinol's."""
    density_kg_m3: Annotated[float, Field(ge=10, le=25_000)] = 6450.0
    """The default is nitinol's."""
    damping_nms: NonNegativeValue = 0.0
    """The damping moment per rad/s of bend rate."""

    @model_validator(mode="after")
    def _validate_bore_radius(self) -> Self:
        if self.bore_radius_m >= self.radius_m:
            raise ValueError("bore_radius_m must be less than radius_m")
        return self


class Disks(Section):
    count: Annotated[int, Field(ge=1, le=1000)] = 10
    """Evenly spaced, with the last at the tip."""
    mass_kg: NonNegativeValue = 0.0012
    """The mass of one disk."""
    radius_m: LengthMetres = 0.0125
    """The radius of one disk."""
    thickness_m: LengthMetres = 0.002
    """The thickness of one disk."""


class Tendons(Section):
    angles_rad: Annotated[tuple[float, ...], Field(min_length=3)] = (0.0, math.tau / 3, 2 * math.tau / 3)
    """The angular position of each tendon, anticlockwise from the base's +x."""
    radius_m: LengthMetres = 0.01
    """The distance from the backbone's centre to each tendon."""
    stiffness_n_m: Annotated[float, Field(ge=100)] | None = None
    """The axial stiffness of one tendon, from spool to tip. Default: rigid tendons."""
    pretension_n: Annotated[float, Field(gt=0)] | None = None
    """The minimum tension. Default: 1.6 times the motor's friction, plus 0.5 N. That is 4.6 N on an XL330."""

    @field_validator("angles_rad")
    @classmethod
    def _validate_angles(cls, angles: tuple[float, ...]) -> tuple[float, ...]:
        if max(map(abs, angles)) > math.tau + 0.01:
            raise ValueError("these look like degrees; give radians, such as [0, 2.0944, 4.1888]")
        sorted_angles = sorted(angle % math.tau for angle in angles)
        gaps = [
            angle_after - angle_before
            for angle_before, angle_after in itertools.pairwise([*sorted_angles, sorted_angles[0] + math.tau])
        ]
        if min(gaps) < math.radians(1) or max(gaps) > math.radians(170):
            raise ValueError("adjacent tendons must be 1° to 170° apart, or the robot cannot bend in every direction")
        return angles


BackboneOverrides = build_override_model(Backbone)
DisksOverrides = build_override_model(Disks)
TendonsOverrides = build_override_model(Tendons)


class SegmentOverrides(Section):
    """A key that a segment omits comes from `[continuum]`'s table of the same name."""

    backbone: BackboneOverrides = BackboneOverrides()  # type: ignore[valid-type]
    """This segment's part of the rod."""
    disks: DisksOverrides = DisksOverrides()  # type: ignore[valid-type]
    """This segment's spacers."""
    tendons: TendonsOverrides = TendonsOverrides()  # type: ignore[valid-type]
    """The tendons that end at this segment's last disk. They pass through every segment before it."""


class Segment(NamedTuple):
    """A segment's tables, with the inherited keys filled in."""

    backbone: Backbone
    disks: Disks
    tendons: Tendons


class Motors(Section):
    """Inertia and friction are those of one motor at its spool, after the gearbox. The defaults are ideal motors."""

    spool_radius_m: LengthMetres = 0.005
    """The radius from the spool's axis to the tendon's centre."""
    counts_per_turn: Annotated[int, Field(ge=64, le=2**24)] = 4096
    """Encoder counts per turn of the spool."""
    inertia_kg_m2: NonNegativeValue = 0.0
    """The rotor's inertia times the square of the gear ratio."""
    damping_nms: NonNegativeValue = 0.0
    """Viscous friction."""
    friction_nm: NonNegativeValue = 0.0
    """Dry friction. `calibrate tendons` measures it."""
    mode: Literal["current", "position"] = "current"
    """`position` is for motors that sense current poorly: their internal servos then track the setpoint."""


class Limits(Section):
    bend_rad: Annotated[float, Field(ge=0.05, le=2.8)] = 1.6
    """The workspace limit: the maximum q2."""
    speed_rad_s: Annotated[float, Field(ge=0.01, le=30)] = 2.0
    """The maximum bend rate. Reduced automatically to what geared motors can achieve."""
    acceleration_rad_s2: Annotated[float, Field(ge=0.01, le=1000)] = 10.0
    """The maximum bend acceleration. Reduced automatically to what geared motors can achieve."""
    relax_speed_m_s: Annotated[float, Field(ge=0.005, le=1)] = 0.025
    """The maximum tip speed while the robot relaxes after `disable` or at shutdown."""
    tension_n: Annotated[float, Field(gt=0, le=5000)] = 20.0
    """The maximum tension of one motor."""
    slack_m: Annotated[float, Field(gt=0, le=0.05)] = 0.002
    """The fault threshold for tendon length paid out or wound in beyond what bend and stretch explain."""
    load_nm: Annotated[float, Field(gt=0)] | None = None
    """The fault threshold for an external moment. Default: about the moment that bends the robot by 0.5 rad."""


class RiccatiWeights(Section):
    q_bend: CostWeight
    """Q's entries for the bend error."""
    q_rate: CostWeight
    """Q's entries for the bend rate error."""
    r: CostWeight
    """R's entries, for the moment."""


class Control(Section):
    controller: Literal["network", "sdre", "plugin"] | None = None
    """Default: the plug-in, if the rig has one, and otherwise the network. Both fall back to the SDRE."""
    model: File | None = None
    """The network: an ONNX file from `train controller` or another tool. Default: a shipped one, if it matches."""
    bandwidth_hz: Annotated[float, Field(ge=0.1, le=200)] | None = None
    """Default: 12 Hz, or less if the delay, the encoder resolution or the rod's higher modes require it."""
    delay_s: Annotated[float, Field(ge=0, le=0.05)] | None = None
    """The delay from an encoder sample to the motor's response. Default: the calibrated delay, or else one tick."""
    weights: RiccatiWeights | None = None
    """Q and R, as an alternative to `bandwidth_hz`."""
    tip_feedback: bool = True
    """Correct `measured_cp` and Cartesian goals by the tip that a camera or a sensor measures."""

    @model_validator(mode="after")
    def _validate_gain_settings(self) -> Self:
        if self.weights and self.bandwidth_hz:
            raise ValueError("give bandwidth_hz or weights, not both")
        return self


class Plugin(Section):
    file: File
    """A Python file that defines a custom controller."""
    name: str = "Controller"
    """The class in that file."""
    rate_hz: Annotated[float, Field(ge=1)] | None = None
    """Call it at this rate, which must divide the loop's, in its own process. Default: on each tick, in the loop."""
    delay_s: Annotated[float, Field(gt=0)] | None = None
    """With `rate_hz`, the time that a call may take, after which its moment applies. Default and maximum: a period."""
    preview_count: Annotated[int, Field(ge=0, le=200)] = 0
    """The number of future setpoints, one period apart and within 1 s, that `feedback` gets in a fifth argument."""


class SimulatedTendons(Section):
    """How the simulated or emulated robot differs from the controller's model."""

    plant: Literal["ideal", "rod"] | None = None
    """`ideal` has constant curvature, and `rod` many modes. `segments`, `insertion` and `mounted_on` select `rod`."""
    damping_ratio: Annotated[float, Field(ge=0, le=2)] = 0.01
    """Of the backbone's first mode."""
    damping_exponent: Annotated[float, Field(ge=0, le=1)] = 1.0
    """A mode's damping ratio grows as this power of its frequency. 0 damps all alike. Needs the rod."""
    tendon_friction: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The coefficient of friction between a tendon and the disks. Needs the rod."""
    backlash_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The angle that a motor turns on reversal before its spool follows. Needs the rod."""
    stiffness_factor: ScaleFactor = 1.2
    """Multiplies the backbone's stiffness."""
    mass_factor: ScaleFactor = 0.8
    """Multiplies every mass and inertia."""
    friction_factor: Annotated[float, Field(ge=0, le=10)] = 1.2
    """Multiplies the motors' dry friction."""
    tip_load_kg: NonNegativeValue = 0.0
    """A tip mass that the controller's model does not include."""
    command_delay_s: DelaySeconds | None = None
    """The delay from a command to its effect. Default: one tick."""
    reading_delay_s: DelaySeconds = 0.0
    """The age of each reading."""
    noise_rad: Annotated[float, Field(ge=0, le=0.1)] = 2e-5
    """Encoder noise in addition to quantisation, as the standard deviation of each axis of the bend."""
    torque_step_nm: NonNegativeValue = 0.0
    """The torque of one step of current."""
    torque_limit_nm: Annotated[float, Field(gt=0)] = 100.0
    """The torque at the current limit."""
    top_speed_rad_s: Annotated[float, Field(gt=0)] = 100.0
    """The maximum speed of a spool."""
    directions: tuple[Literal[-1, 1], ...] | None = None
    """The direction in which each motor winds in. With -1, the robot needs `calibrate tendons`."""
    zero_counts: tuple[EncoderCount, ...] | None = None
    """Each encoder's count on the straight robot. Unless zero, the robot needs `calibrate tendons`."""
    slack_m: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """The slack in each tendon at start-up."""


class Continuum(DeviceConfig):
    KIND = "continuum"

    rate_hz: Annotated[float, Field(ge=50, le=20_000)] = 1000.0
    """The rate of the control loop."""
    calibration: File | None = None
    """The file that `calibrate tendons` writes. Required for real motors."""
    shape_calibration: File | None = None
    """The file that `calibrate shape` writes. It corrects the tip that is reported and aimed at."""
    mounted_on: str | None = None
    """The name of the arm whose flange carries this robot. Default: a fixed base."""
    base_position_m: Vector3 = (0.46, 0.12, 0.1)
    """In the world frame, where z is up. With `mounted_on`, both `base_` keys are in the flange's, and default to 0."""
    base_rpy_rad: Vector3 = (0.0, 0.0, 0.0)
    """The mounting, as roll, pitch and yaw. Upright is [0, 0, 0], hanging [3.1416, 0, 0] and level [0, 1.5708, 0]."""
    tip_mass_kg: NonNegativeValue = 0.0
    """The mass of a tool or marker on the tip."""
    marker_offset_m: Annotated[float, Field(ge=0, le=1)] = 0.01
    """The distance from the tip to the centre of its marker, along the backbone."""
    allow_simulated_inputs: tuple[Literal["camera", "stylus"], ...] = ()
    """A real robot follows a simulated or emulated `camera` or `stylus` only if that is named here."""
    backbone: Backbone = Backbone()
    """The elastic rod."""
    disks: Disks = Disks()
    """The spacers that guide the tendons."""
    tendons: Tendons = Tendons()
    """Three or more, in the motors' order."""
    segments: Annotated[tuple[SegmentOverrides, ...], Field(max_length=MAX_SEGMENT_COUNT)] = ()
    """One table for each segment, from the base outward. Motors go segment by segment. Default: one segment."""
    insertion: Insertion | None = None
    """A linear stage along the base's z, on one more motor."""
    motors: Motors = Motors()
    """One identical motor for each tendon."""
    limits: Limits = Limits()
    """Enforced on every command."""
    control: Control = Control()
    """The controller and its gains."""
    follow: ContinuumFollowConfig = ContinuumFollowConfig()
    """How the tip follows the tissue."""
    plugin: Plugin | None = None
    """A custom controller, as a Python class. It executes code, so a client cannot set it."""
    sim: SimulatedTendons = SimulatedTendons()
    """The simulated robot."""

    def qualify_name(self, ring_name: str) -> str:
        """An arm publishes a `guide` too."""
        return f"{self.name}/{ring_name}" if ring_name == "guide" else super().qualify_name(ring_name)

    def resolve_segments(self) -> tuple[Segment, ...]:
        """Return every segment, from the base outward. A rig without `segments` has one."""
        return tuple(
            Segment(
                apply_overrides(self.backbone, overrides.backbone, f"segments[{index}].backbone"),
                apply_overrides(self.disks, overrides.disks, f"segments[{index}].disks"),
                apply_overrides(self.tendons, overrides.tendons, f"segments[{index}].tendons"),
            )
            for index, overrides in enumerate(self.segments)
        ) or (Segment(self.backbone, self.disks, self.tendons),)

    @property
    def tendon_count(self) -> int:
        return sum(len(segment.tendons.angles_rad) for segment in self.resolve_segments())

    @property
    def motor_count(self) -> int:
        """One motor for each tendon, and then the insertion stage's."""
        return self.tendon_count + (self.insertion is not None)

    @property
    def joint_count(self) -> int:
        """Two for each segment, and one for the insertion stage."""
        return 2 * len(self.resolve_segments()) + (self.insertion is not None)

    def count_ticks(self, rate_hz: float | None, key: str) -> int:
        """Return the number of ticks in a period of `rate_hz`, which is the value of `key`. None means the loop's."""
        ratio = self.rate_hz / (rate_hz or self.rate_hz)
        if not math.isclose(ratio, round(ratio), rel_tol=2e-3):
            nearest_hz = self.rate_hz / max(1, round(ratio))
            raise InputError(f"{key} must divide the loop's {self.rate_hz:g} Hz, as {nearest_hz:g} does")
        return round(ratio)

    def count_plugin_ticks(self) -> tuple[int, int]:
        """Return the plug-in's period, and the delay from its inputs to its moment."""
        if not (self.plugin and self.plugin.rate_hz):
            return 1, 0
        period_count = self.count_ticks(self.plugin.rate_hz, "plugin.rate_hz")
        delay_s = self.plugin.delay_s
        return period_count, max(1, math.ceil(delay_s * self.rate_hz - 1e-6)) if delay_s else period_count

    @property
    def simulates_rod(self) -> bool:
        return self.sim.plant == "rod" or bool(self.segments or self.insertion or self.mounted_on)

    @model_validator(mode="after")
    def _complete_base_pose(self) -> Self:
        """The default stays out of `model_fields_set`, so that a copy without `mounted_on` has the other default."""
        if self.mounted_on is not None and "base_position_m" not in self.model_fields_set:
            self.__dict__["base_position_m"] = (0.0, 0.0, 0.0)
        return self

    @model_validator(mode="after")
    def _validate_plant(self) -> Self:
        sim = self.sim
        if sim.plant == "ideal" and self.simulates_rod:
            raise ValueError('sim.plant = "ideal" cannot simulate `segments` or `insertion` or `mounted_on`; omit it')
        if not self.simulates_rod and (sim.tendon_friction or sim.backlash_rad or sim.damping_exponent != 1):
            raise ValueError('sim.tendon_friction, sim.backlash_rad and sim.damping_exponent need sim.plant = "rod"')
        return self

    @model_validator(mode="after")
    def _validate_plugin_timing(self) -> Self:
        if self.plugin:
            period_count, delay_count = self.count_plugin_ticks()
            period_s = period_count / self.rate_hz
            if self.plugin.delay_s and not 0 < delay_count <= period_count:
                raise ValueError("plugin.delay_s needs plugin.rate_hz, and cannot exceed its period")
            if self.plugin.preview_count * period_s > _MAX_PREVIEW_S + 1e-9:
                raise ValueError(f"plugin.preview_count periods of {period_s:g} s exceed {_MAX_PREVIEW_S:g} s")
        return self

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        per_tendon_settings = {"sim.directions": self.sim.directions, "sim.zero_counts": self.sim.zero_counts}
        for key, values in per_tendon_settings.items():
            if values is not None and len(values) != self.motor_count:
                stage = " and the insertion stage" if self.insertion else ""
                raise ValueError(f"{key} has {len(values)} entries, for {self.tendon_count} tendons{stage}")
        segments = self.resolve_segments()
        if any(tendons.radius_m * self.limits.bend_rad >= backbone.length_m for backbone, _, tendons in segments):
            raise ValueError("tendons.radius_m is too large for backbone.length_m and limits.bend_rad; use metres")
        if self.control.controller == "plugin" and not self.plugin:
            raise ValueError(f'control.controller is "plugin", but there is no [{self.name}.plugin] table')
        return self


class TendonCalibration(Calibration):
    KIND = "tendons"

    directions: tuple[Literal[-1, 1], ...]
    """The sign of the counts and torque that wind each tendon in."""
    zero_counts: tuple[EncoderCount, ...]
    """Each encoder's count with its tendon just taut on the straight robot."""
    stiffness_nm: Annotated[float, Field(gt=0)] | None = None
    """The backbone's EI/l, which replaces the rig's."""
    friction_nm: NonNegativeValue | None = None
    """The motors' dry friction, which replaces the rig's."""
    delay_s: Annotated[float, Field(ge=0, le=0.05)] | None = None
    """The delay from an encoder sample to the motor's response."""
