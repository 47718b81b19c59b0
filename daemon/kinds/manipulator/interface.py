"""The joint names of an arm of either kind."""

from ....configs.arms import ManipulatorConfig
from ....hal.arm import build_arm_model
from ..interface import DeviceInterface


def describe_interface(config: ManipulatorConfig) -> DeviceInterface:
    return DeviceInterface(build_arm_model(config).joint_names, accepts_attitude=True)
