"""The tables of arms, tissues and styluses. Positions are in the world frame: the first arm's base, with z up."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from .arm_model import ArmModel
from .calibration import Calibration
from .contact import ContactConfig
from .device import DeviceConfig
from .errors import InputError, KeyValueError
from .follow import ArmFollowConfig
from .link import LinkConfig
from .remote_centre import RemoteCentreConfig
from .section import File, Section, Vector3

JointAngles = tuple[float, ...]
ModelSource = Annotated[Literal["ec63", "gluon"] | File, Field(union_mode="left_to_right")]
Positive = Annotated[float, Field(gt=0)]
Latency = Annotated[float, Field(ge=-0.16, le=0.5)]
TapWeight = Annotated[float, Field(ge=-5, le=5)]


def _convert_to_radians(*degrees: float) -> JointAngles:
    return tuple(round(math.radians(angle), 5) for angle in degrees)


class _ModelDefaults(NamedTuple):
    start_rad: JointAngles
    park_rad: JointAngles
    workspace_m: tuple[Vector3, Vector3]
    """The lowest and the highest corner, in the base's frame."""


_EC63_DEFAULTS = _ModelDefaults(
    _convert_to_radians(-14.92, -83.08, 82.87, -89.79, 90, -14.92),
    _convert_to_radians(0, -97, 74, -67, 90, 0),
    ((0.1, -0.4, 0.02), (0.65, 0.4, 0.6)),
)
_GLUON_DEFAULTS = _ModelDefaults(
    _convert_to_radians(-20.22, 47.57, 102.42, -59.99, 90, 20.22),
    _convert_to_radians(-20, 35, 135, -80, 90, 20),
    ((-0.51, -0.4, 0.02), (0.14, 0.4, 0.6)),
)
_BUILT_IN_DEFAULTS = {"ec63": _EC63_DEFAULTS, "gluon": _GLUON_DEFAULTS}
_JOINT_KEYS = ("start_rad", "park_rad", "lower_rad", "upper_rad")
_MODEL_DEPENDENT_KEYS = {"start_rad", "park_rad", "workspace_lower_m", "workspace_upper_m"}
_TISSUE_BASE_M = (0.86, 0.0, 0.0)


class ArmSimConfig(Section):
    delay_s: Annotated[float, Field(ge=0.002, le=0.5)] = 0.04
    """The delay from a command to its effect."""
    lag_s: Annotated[float, Field(ge=0, le=0.3)] = 0.0
    """The time constant of a first-order lag of each joint. It adds that much latency, on an emulated arm too."""
    moving_average_window_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The window of a moving average of the setpoints. It adds half that much latency, on an emulated arm too."""
    length_error_m: Annotated[float, Field(ge=0, le=0.005)] = 0.0002
    """Standard deviation of the links' true lengths about the vendor's values."""
    zero_error_rad: Annotated[float, Field(ge=0, le=0.05)] = 0.0003
    """Standard deviation of the joints' true zeros about the encoders' zeros."""

    @property
    def mean_delay_s(self) -> float:
        return self.delay_s + self.lag_s + self.moving_average_window_s / 2


class TissueSimConfig(ArmSimConfig):
    delay_s: Annotated[float, Field(ge=0.002, le=0.5)] = 0.008
    """The delay from a command to its effect."""
    stiffness_n_m: Annotated[float, Field(gt=0, le=100_000)] = 200.0
    """The stiffness of its surface, a disc around its point that faces along the flange's z."""
    damping_n_s_m: Annotated[float, Field(ge=0, le=1000)] = 1.0
    """The damping of that surface."""
    friction: Annotated[float, Field(ge=0, le=2)] = 0.1
    """The coefficient of friction between a tool and that surface."""
    surface_radius_m: Annotated[float, Field(gt=0, le=0.1)] = 0.04
    """The radius of that surface."""


class ManipulatorConfig(DeviceConfig):
    """The keys that an arm and a tissue share. Validation fills in the defaults that depend on other keys."""

    model: ModelSource
    flange: str | None = None
    """The URDF's link that carries the tool. By default `tool0`, or else the frame that ends the last joint."""
    base_position_m: Vector3
    base_rpy_rad: Vector3 = (0.0, 0.0, 0.0)
    """The rotation of its base: roll, pitch and yaw about the world's x, y and z."""
    tool_m: Vector3
    marker_m: Vector3
    start_rad: JointAngles
    park_rad: JointAngles
    workspace_lower_m: Vector3
    workspace_upper_m: Vector3
    max_speed_rad_s: Positive
    max_acceleration_rad_s2: Positive
    clearance_m: float
    latency_s: Latency
    sim: ArmSimConfig

    lower_rad: JointAngles | None = None
    """Lower joint limits, where narrower than the vendor's."""
    upper_rad: JointAngles | None = None
    """Upper joint limits, where narrower than the vendor's."""
    table_m: float = 0.0
    """Height of the table, which the links and the tool stay above. It defaults to a lower base's height."""
    link_clearance_m: Annotated[float, Field(ge=0.005, le=0.5)] = 0.01
    """The minimum gap between its links and any part of another arm. The larger value of a pair applies."""
    link_radius_m: Annotated[float, Field(gt=0, le=1)] | None = None
    """The radius of a URDF's links that have no collision primitives. Default: 7 to 10 % of the arm's length."""
    tool_radius_m: Annotated[float, Field(ge=0, le=0.5)] = 0.005
    """The radius of the tool, from the flange to `tool_m`, or to the base of a mounted robot."""
    max_tip_speed_m_s: Annotated[float, Field(ge=0.001, le=2)] = 0.25
    """The tip's speed limit."""
    move_speed_rad_s: Annotated[float, Field(ge=0.001)] = 0.5
    """Peak joint speed of a point-to-point move."""
    move_acceleration_rad_s2: Annotated[float, Field(ge=0.001)] = 2.0
    """Peak joint acceleration of a point-to-point move."""
    stream_timeout_s: Annotated[float, Field(ge=0.01, le=2)] = 0.25
    """A stream with no new setpoint for this long ends, and the arm brakes."""
    max_tracking_error_m: Positive = 0.0015
    """A tip this far from where its setpoints and the latency put it is a fault."""
    max_tracking_error_rad: Positive = 0.01
    """A joint this far from where its setpoints and the latency put it is a fault."""
    goal_tolerance_m: Positive = 0.0005
    """A move or track fails if the encoders leave the tip further than this from its end."""
    goal_tolerance_rad: Positive = 0.002
    """A move or track fails if the encoders leave a joint further than this from its end."""

    @property
    def joint_count(self) -> int:
        return len(self.start_rad)

    def load_urdf_model(self) -> ArmModel:
        """Read `model`, which must be a file. Raises `KeyValueError` if it is unusable or contradicts the table."""
        from .urdf import load_urdf  # imported here, as it loads SciPy

        assert isinstance(self.model, Path)
        if not self.model.exists():
            raise KeyValueError("model", f'must be "ec63", "gluon" or a URDF file, and {self.model} does not exist')
        try:
            arm_model = load_urdf(self.model, self.flange, self.link_radius_m)
        except InputError as error:
            raise KeyValueError("model", str(error)) from None
        self._check_joint_counts(arm_model.joint_count)
        return arm_model

    @model_validator(mode="after")
    def _complete_table(self) -> Self:
        self._complete_base_pose()
        if isinstance(self.model, Path):
            self._complete_from_urdf()
        else:
            self._complete_from_built_in_model(_BUILT_IN_DEFAULTS[self.model])
        self._check_bounds_order()
        return self

    def _set_defaults(self, **values: Any) -> None:
        """They stay out of `model_fields_set`, so that a copy with another model or base derives them again."""
        self.__dict__.update({key: value for key, value in values.items() if key not in self.model_fields_set})

    def _complete_base_pose(self) -> None:
        self._set_defaults(table_m=min(0.0, self.base_position_m[2]))

    def _has_default_workspace(self) -> bool:
        """Return whether the fields' own defaults for the workspace apply."""
        is_default_model = self.model == type(self).model_fields["model"].default
        return is_default_model and not self.model_fields_set & {"base_position_m", "base_rpy_rad"}

    def _complete_from_built_in_model(self, defaults: _ModelDefaults) -> None:
        if self.flange is not None:
            raise KeyValueError("flange", f"names a link of a URDF file, but the model is {self.model}")
        if self.link_radius_m is not None:
            raise KeyValueError("link_radius_m", f"is for the links of a URDF file, but the model is {self.model}")
        self._check_joint_counts(len(defaults.start_rad))
        self._set_defaults(start_rad=defaults.start_rad, park_rad=defaults.park_rad)
        if not (self._has_default_workspace() or self.model_fields_set >= _MODEL_DEPENDENT_KEYS):
            from .arm_defaults import make_base_transform, transform_workspace

            world_from_base = make_base_transform(self.base_position_m, self.base_rpy_rad)
            self._set_defaults(**transform_workspace(world_from_base, *defaults.workspace_m))

    def _complete_from_urdf(self) -> None:
        """A table that sets every key, as a recording's does, is valid on a machine that lacks the file."""
        if self.model_fields_set >= _MODEL_DEPENDENT_KEYS:
            return
        from .arm_defaults import derive_defaults, make_base_transform

        arm_model = self.load_urdf_model()
        world_from_base = make_base_transform(self.base_position_m, self.base_rpy_rad)
        try:
            defaults = derive_defaults(arm_model, world_from_base, self.tool_m, self.table_m, self._get_given_angles())
        except ValueError as error:
            raise KeyValueError("start_rad", f"is required for this model, because {error}") from None
        self._set_defaults(**defaults)

    def _get_given_angles(self) -> dict[str, JointAngles]:
        given_keys = (key for key in _JOINT_KEYS if key in self.model_fields_set)
        return {key: angles for key in given_keys if (angles := getattr(self, key)) is not None}

    def _check_joint_counts(self, joint_count: int) -> None:
        for key, angles in self._get_given_angles().items():
            if len(angles) != joint_count:
                raise KeyValueError(key, f"must have {joint_count} angles, one for each joint, not {len(angles)}")

    def _check_bounds_order(self) -> None:
        pairs = {
            ("workspace_lower_m", "workspace_upper_m"): (self.workspace_lower_m, self.workspace_upper_m),
            ("lower_rad", "upper_rad"): (self.lower_rad or (), self.upper_rad or ()),
        }
        for (low_key, high_key), (lower, upper) in pairs.items():
            if any(low >= high for low, high in zip(lower, upper, strict=False)):
                raise ValueError(f"each value of {low_key} must be below the same value of {high_key}")


class ArmConfig(ManipulatorConfig):
    KIND = "arm"

    rate_hz: Annotated[float, Field(ge=10, le=500)] = 125.0
    """The setpoint rate."""
    model: ModelSource = "ec63"
    """A built-in model, or a URDF file with six or seven joints. The poses and the workspace default to suit it."""
    base_position_m: Vector3 = (0.0, 0.0, 0.0)
    """The position of its base. The first arm's base is the world frame."""
    tool_m: Vector3 = (0.0, 0.0, 0.14)
    """The tool's tip, in the flange's frame."""
    marker_m: Vector3 = (0.0, 0.0, 0.12)
    """The centre of the tool's marker, in the flange's frame."""
    start_rad: JointAngles = _EC63_DEFAULTS.start_rad
    """The pose for experiments. A simulated arm begins there."""
    park_rad: JointAngles = _EC63_DEFAULTS.park_rad
    """A pose clear of the working area."""
    workspace_lower_m: Vector3 = _EC63_DEFAULTS.workspace_m[0]
    """The lowest corner of the box that the tip stays in."""
    workspace_upper_m: Vector3 = _EC63_DEFAULTS.workspace_m[1]
    """The highest corner of that box."""
    max_speed_rad_s: Positive = 1.5
    """The speed limit of every joint. The vendor's limit also applies."""
    max_acceleration_rad_s2: Annotated[float, Field(ge=0.01)] = 15.0
    """The acceleration and deceleration limit of every joint."""
    clearance_m: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    """The minimum distance from the tool's tip to a tissue's point or another arm's tip. Both of a pair enforce it."""
    latency_s: Latency = 0.04
    """The mean delay from a command to the timestamp of the frame that shows it. A calibration replaces it."""
    calibration: File | None = None
    """A file from `calibrate latency`."""
    allow_simulated_inputs: tuple[Literal["camera", "stylus"], ...] = ()
    """A real arm follows a simulated or emulated `camera` or `stylus` only if that is named here."""
    follow: ArmFollowConfig = ArmFollowConfig()
    """How the arm follows the tissue."""
    remote_centre: RemoteCentreConfig | None = None
    """A port that the tool's shaft stays in. The shaft is along the flange's z, or a mounted robot's."""
    contact: ContactConfig | None = None
    """Allows the tool to touch the tissue, within these limits. Without this table, `clearance_m` always applies."""
    sim: ArmSimConfig = ArmSimConfig()
    """The simulated arm."""


class TissueConfig(ManipulatorConfig):
    KIND = "tissue"

    rate_hz: Annotated[float, Field(ge=10, le=1000)] = 250.0
    """The setpoint rate."""
    model: ModelSource = "gluon"
    """A built-in model, or a URDF file with six or seven joints. The poses and the workspace default to suit it."""
    base_position_m: Vector3 = _TISSUE_BASE_M
    """The position of its base. The default workspace moves with it."""
    base_m: Vector3 = _TISSUE_BASE_M
    """The same as `base_position_m`, except that a Gluon's default workspace stays where it is."""
    yaw_rad: float = 0.0
    """The same as the yaw of `base_rpy_rad`, with that exception."""
    clearance_m: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    """The minimum distance from another tissue's point. The distance from an arm is that arm's `clearance_m`."""
    wrist_length_m: Annotated[float, Field(ge=0.07, le=0.1)] = 0.0795
    """From a Gluon's fourth axis to its sixth. The vendor's software has 79.5 mm, and its drawing 85.17."""
    tool_m: Vector3 = (0.0, 0.0, 0.05)
    """The tissue's point, in the flange's frame."""
    marker_m: Vector3 = (0.0, 0.0, 0.05)
    """The centre of the tissue's marker, in the flange's frame."""
    start_rad: JointAngles = _GLUON_DEFAULTS.start_rad
    """The pose for experiments. A simulated arm begins there."""
    park_rad: JointAngles = _GLUON_DEFAULTS.park_rad
    """A low, folded pose, from which a released arm falls only a short distance."""
    workspace_lower_m: Vector3 = (0.35, -0.4, 0.02)
    """The lowest corner of the box that the tissue's point stays in."""
    workspace_upper_m: Vector3 = (1.0, 0.4, 0.6)
    """The highest corner of that box."""
    max_speed_rad_s: Positive = 2.0
    """The speed limit of every joint. The vendor's limit also applies."""
    max_acceleration_rad_s2: Annotated[float, Field(ge=0.01)] = 100.0
    """The acceleration limit of every joint. The vendor's limit is far lower, and applies under `vendor_limits`."""
    latency_s: Annotated[float, Field(ge=0, le=0.5)] = 0.015
    """The delay from a command to the reading that shows it. The tracking check allows twice this."""
    vendor_limits: bool | None = None
    """Fit each track to the vendor's acceleration and jerk limits. By default, on except for a simulated Gluon."""
    calibration: File | None = None
    """A file that names the Gluon whose zero has been set."""
    sim: TissueSimConfig = TissueSimConfig()
    """The simulated arm."""

    def _complete_base_pose(self) -> None:
        if "base_position_m" in self.model_fields_set:
            super()._complete_base_pose()
        self._set_defaults(base_position_m=self.base_m, base_rpy_rad=(0.0, 0.0, self.yaw_rad))
        self._set_defaults(base_m=self.base_position_m, yaw_rad=self.base_rpy_rad[2])
        if self.base_m != self.base_position_m:
            raise KeyValueError("base_m", "differs from base_position_m; give only one of them")
        if self.yaw_rad != self.base_rpy_rad[2]:
            raise KeyValueError("yaw_rad", "differs from the yaw of base_rpy_rad; give only one of them")


class LatencyCalibration(Calibration):
    KIND = "latency"

    latency_s: Latency
    """The mean delay from a command to the timestamp of the frame that shows it."""
    impulse_response: Annotated[tuple[TapWeight, ...], Field(min_length=16, max_length=16)] | None = None
    """The weights of the commands whose delays are `latency_s` - 0.2 s to + 0.4 s. None for a pure delay."""

    @model_validator(mode="after")
    def _check_steady_state_gain(self) -> Self:
        if self.impulse_response and abs((gain := sum(self.impulse_response)) - 1) > 0.001:
            raise KeyValueError("impulse_response", f"must sum to 1, not {gain:g}")
        return self


class TissueCalibration(Calibration):
    """The zero itself is stored in the actuators."""

    KIND = "gluon-zero"


class StylusSimConfig(Section):
    motion_m: Annotated[float, Field(ge=0, le=0.07)] = 0.0
    """The amplitude of a scripted operator's hand motion. 0 disables the script. The built-in rigs have 0.015."""
    turn_rad: Annotated[float, Field(ge=0, le=1)] = 0.03
    """The amplitude of the hand's rotation."""
    tremor_m: Annotated[float, Field(ge=0, le=0.005)] = 0.0002
    """The amplitude of its tremor, at 8 to 12 Hz."""


class StylusConfig(DeviceConfig):
    KIND = "stylus"

    rate_hz: Annotated[float, Field(ge=100, le=2000)] = 1000.0
    """The rate of readings and force commands."""
    arm: str | None = None
    """The name of the arm that it steers. Required if the rig has several."""
    continuum: str | None = None
    """The name of the continuum robot that it steers instead. Default: the only one, if the rig has no arm."""
    scale: Annotated[float, Field(ge=0.01, le=2)] = 0.2
    """The tool moves this many times as far as the hand."""
    attitude_scale: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The ratio of the tool's rotation to the hand's. With 0, the tool keeps its attitude."""
    yaw_rad: float = 0.0
    """The rotation about the vertical from the world's x to the operator's right. With 0, they look along y."""
    max_speed_m_s: Annotated[float, Field(ge=0.001, le=0.5)] = 0.08
    """The speed limit of the operator's offset. A faster hand feels drag."""
    max_turn_rad_s: Annotated[float, Field(ge=0.01, le=3)] = 0.8
    """The angular speed limit of the operator's offset."""
    tremor_cutoff_hz: Annotated[float, Field(ge=0.2, le=100)] = 3.5
    """The cutoff frequency of the tremor filter's two first-order lags."""
    stiffness_n_m: Annotated[float, Field(ge=1, le=400)] = 250.0
    """The stiffness of a wall (a virtual fixture), at the hand. A Touch oscillates above 400."""
    max_force_n: Annotated[float, Field(ge=0, le=3.3)] = 0.8
    """The force limit. A Touch overheats under much more, and may hold its last force if its loop crashes."""
    force_scale: Annotated[float, Field(ge=0, le=5)] = 0.25
    """In contact, the hand feels this fraction of the tool's force. 0 turns that feedback off."""
    wall_margin_m: Annotated[float, Field(ge=0, le=0.1)] = 0.01
    """The walls' margin from the workspace and clearance limits, which leaves room for compensation."""
    link: LinkConfig = LinkConfig()
    """An emulated network between the operator and the arm, for real and simulated styluses."""
    sim: StylusSimConfig = StylusSimConfig()
    """The simulated operator."""
