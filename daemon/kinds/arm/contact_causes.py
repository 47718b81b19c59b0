"""Why an arm withdraws from the tissue."""

from enum import IntEnum

from ....configs.contact import ContactConfig


class WithdrawalCause(IntEnum):
    """Recorded as `withdrawal_cause`. Kernels use a member's `value`."""

    NONE = 0
    REQUESTED = 1  # a stop, a cancellation, a lost client, or another goal or stream
    UNPOWERED = 2
    SENSOR_INVALID = 3
    FORCE_LIMIT = 4
    DEPTH_LIMIT = 5
    EARLY_TOUCH = 6
    NO_TOUCH = 7
    FORCE_DROP = 8
    TISSUE_LOST = 9
    BLOCKED = 10


def describe_cause(cause: int, arm_name: str, config: ContactConfig) -> str:
    table = f"{arm_name}.contact"
    tolerance = f"{table}.surface_tolerance_m = {config.surface_tolerance_m:g} m"
    descriptions: dict[int, str] = {
        WithdrawalCause.REQUESTED: "a stop or another command ended contact",
        WithdrawalCause.UNPOWERED: "the arm was disabled or faulted",
        WithdrawalCause.SENSOR_INVALID: "the force sensor's reading is stale, invalid or not zeroed",
        WithdrawalCause.FORCE_LIMIT: f"the force exceeded {table}.max_force_n = {config.max_force_n:g} N",
        WithdrawalCause.DEPTH_LIMIT: f"the depth exceeded {table}.max_depth_m = {config.max_depth_m:g} m",
        WithdrawalCause.EARLY_TOUCH: f"the sensor measured a force more than {tolerance} before the surface",
        WithdrawalCause.NO_TOUCH: f"the sensor measured no force within {tolerance} beyond the surface",
        WithdrawalCause.FORCE_DROP: "the force fell abruptly or below zero, as after a change of the sensor's bias",
        WithdrawalCause.TISSUE_LOST: "the camera lost the tissue",
        WithdrawalCause.BLOCKED: "another limit kept the tool from moving with the tissue",
    }
    return descriptions[cause]
