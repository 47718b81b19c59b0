"""The interface to an arm of six or seven joints."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..configs.arm_model import ArmModel
from ..configs.arms import ArmConfig, ManipulatorConfig, TissueConfig
from ..configs.errors import InputError, KeyValueError
from ..models.arm.kinematics import Chain, make_chain
from ..models.arm.records import ArmCommand, ArmReading
from ..models.arm.robots import EC63, GLUON, JOINT_COUNT, build_gluon_model
from ..models.kernel import Array
from ..models.record_fields import build_dtype
from .driver import Driver, Finding, Setup
from .records import cache_views
from .simulated_inputs import check_simulated_inputs

# The layouts for six joints.
READING = build_dtype(ArmReading, joint_count=JOINT_COUNT)
COMMAND = build_dtype(ArmCommand, joint_count=JOINT_COUNT)
_CATCH_UP_RATE = 1.04
_SETTLING_MARGIN = 1.4


def uses_vendor_limits(config: TissueConfig) -> bool:
    return config.driver_properties["needs_vendor_limits"] if config.vendor_limits is None else config.vendor_limits


def compute_lag_settling_s(config: ManipulatorConfig, lag_s: float) -> float:
    """Return the time in which a first-order lag's error decays from its value at top speed to below the jam limits."""
    error_ratio_per_s = max(
        config.max_tip_speed_m_s / config.max_tracking_error_m, config.max_speed_rad_s / config.max_tracking_error_rad
    )
    return lag_s * math.log(max(1.0, _SETTLING_MARGIN * error_ratio_per_s * lag_s))


def compute_plant_smoothing_s(config: ManipulatorConfig) -> float:
    """Return the duration of the simulated plant's response, after its delay."""
    return config.sim.moving_average_window_s + compute_lag_settling_s(config, config.sim.lag_s)


def _load_vendor_model(config: ManipulatorConfig) -> ArmModel:
    if isinstance(config.model, Path):
        try:
            return config.load_urdf_model()
        except KeyValueError as error:
            raise InputError(f"{config.name}.{error.key}: {error}") from None
    if config.model == "ec63":
        return EC63
    return build_gluon_model(config.wrist_length_m) if isinstance(config, TissueConfig) else GLUON


def build_arm_model(config: ManipulatorConfig) -> ArmModel:
    """Return the vendor's model, with its limits narrowed by those of `config`."""
    arm_model = _load_vendor_model(config)
    unlimited = np.full(arm_model.joint_count, np.inf)
    if isinstance(config, TissueConfig) and not uses_vendor_limits(config):
        arm_model = dataclasses.replace(arm_model, acceleration_rad_s2=unlimited, jerk_rad_s3=unlimited)
    lower_rad = np.maximum(arm_model.lower_rad, config.lower_rad or -unlimited)
    upper_rad = np.minimum(arm_model.upper_rad, config.upper_rad or unlimited)
    if invalid_joints := np.flatnonzero((config.start_rad < lower_rad) | (config.start_rad > upper_rad)).tolist():
        raise InputError(f"{config.name}.start_rad: joint {invalid_joints[0] + 1} is outside its limits")
    return dataclasses.replace(
        arm_model,
        lower_rad=lower_rad,
        upper_rad=upper_rad,
        speed_rad_s=np.minimum(arm_model.speed_rad_s, config.max_speed_rad_s),
        acceleration_rad_s2=np.minimum(arm_model.acceleration_rad_s2, config.max_acceleration_rad_s2),
    )


def build_kinematic_chain(config: ManipulatorConfig, arm_model: ArmModel | None = None) -> Chain:
    """Return the arm's kinematic chain, with its base pose in the world frame and its start pose as the posture.

    `arm_model` is the result of `build_arm_model`, for a caller that must not read a URDF file again.
    """
    chain = make_chain(
        arm_model or build_arm_model(config),
        config.base_position_m,
        config.base_rpy_rad,
        config.tool_m,
        config.marker_m,
    )
    chain["posture_rad"] = config.start_rad
    return chain


class Arm(Driver):
    """Reads joint angles and writes joint setpoints. The safe state brakes along the path and holds, still powered.

    If the arm is jammed, the limit stage moves `command` back to the measured angles, once, and `safe` must send that.
    """

    KINDS = ("arm", "tissue")
    MAX_JITTER_S: ClassVar[float] = 0.06
    """The extra delay of a setpoint or a reading that is tolerated before the arm counts as jammed."""
    NEEDS_VENDOR_LIMITS: ClassVar[bool] = True
    """The default of `tissue.vendor_limits`."""
    MODEL: ClassVar[str | None] = None
    """The built-in model of the only arm that this driver can drive. None if it takes the rig's `model`."""

    @classmethod
    def get_properties(cls, config: ManipulatorConfig) -> dict[str, Any]:
        if cls.MODEL not in (None, config.model):
            raise KeyValueError("model", f'the {config.driver} driver drives only "{cls.MODEL}", not {config.model}')
        return super().get_properties(config) | {
            "max_jitter_s": cls.MAX_JITTER_S,
            "min_latency_s": cls.get_min_latency_s(config),
            "smoothing_s": cls.get_smoothing_s(config),
            "needs_vendor_limits": cls.NEEDS_VENDOR_LIMITS,
        }

    @classmethod
    def get_min_latency_s(cls, config: ManipulatorConfig) -> float:
        """Return the pure delay that the driver's own settings imply, independently of `config.latency_s`."""
        return 0.0

    @classmethod
    def get_smoothing_s(cls, config: ManipulatorConfig) -> float:
        """Return how long the response is known to last after that delay."""
        return compute_plant_smoothing_s(config) if config.emulate else 0.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.config = setup.config
        self.robot = build_arm_model(self.config)
        self._period_s = 1 / self.config.rate_hz
        self._last_write_ns = 0
        self._backlog_s = 0.0
        self.get_command_views = cache_views(lambda command: (command["position_rad"], command["velocity_rad_s"]))
        self.last_command_rad: Array | None = None
        """For `has_new_command`. A driver that uses that sets this in `write`, and to None in `enable`."""

    def inspect(self) -> Iterator[Finding]:
        if isinstance(self.config, ArmConfig):
            yield from check_simulated_inputs(self.setup.rig, self.config)

    def has_new_command(self, command: ArmCommand) -> bool:
        """Return whether `safe` must send `command` to a servo that holds its last setpoint."""
        if self.last_command_rad is None:
            return False
        position_rad, velocity_rad_s = self.get_command_views(command)
        return any(velocity_rad_s.tolist()) or position_rad.tolist() != self.last_command_rad.tolist()

    def pace_setpoint(self, now_ns: int, command: ArmCommand) -> Array:
        """Return the angles to send to a servo that has no queue.

        A late tick is followed by a short interval, in which a full tick's step would exceed the speed limit. The
        excess is deferred, and recovered at `_CATCH_UP_RATE` times the commanded speed.
        """
        backlog_s = self._backlog_s + self._period_s - _CATCH_UP_RATE * (now_ns - self._last_write_ns) * 1e-9
        self._last_write_ns = now_ns
        position_rad, velocity_rad_s = self.get_command_views(command)
        if backlog_s <= 0:
            self._backlog_s = 0.0
            return position_rad
        self._backlog_s = min(backlog_s, self._period_s)
        return position_rad - self._backlog_s * velocity_rad_s

    def safe(self, now_ns: int, command: ArmCommand, first: bool) -> bool:
        period_s = self._period_s
        velocity = command["velocity_rad_s"]
        # Slowing every joint in the same proportion keeps the direction.
        stopping_time_s = float(np.max(np.abs(velocity) / self.robot.acceleration_rad_s2))
        velocity *= 1 - period_s / max(stopping_time_s, period_s)
        command["position_rad"] += velocity * period_s
        self.write(now_ns, command)
        return stopping_time_s <= period_s
