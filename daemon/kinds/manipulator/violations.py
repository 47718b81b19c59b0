"""Why the limit stage brakes an arm or faults it."""

from enum import IntEnum

from ....models.arm.cartesian import IkResult


class Violation(IntEnum):
    """Recorded as `poses.blocked`. Kernels use a member's `value`."""

    NONE = 0
    JOINT_LIMIT = 1
    WORKSPACE = 2
    TABLE = 3
    CLEARANCE = 4
    NON_FINITE_GOAL = 5
    NON_FINITE_READING = 6
    TRACKING_ERROR = 7
    UNREACHABLE = 8
    SINGULARITY = 9
    CALIBRATING_RANGE = 10
    PORT = 11
    CONTACT_DEPTH = 12
    LINK_CLEARANCE = 13
    UNKNOWN_PEER = 14


OBSTACLES: dict[int, str] = {
    Violation.JOINT_LIMIT: "a joint's limit",
    Violation.WORKSPACE: "the edge of the workspace",
    Violation.TABLE: "the table",
    Violation.CLEARANCE: "the least clearance between tool and tissue",
    Violation.UNREACHABLE: "an unreachable pose",
    Violation.SINGULARITY: "a singularity",
    Violation.CALIBRATING_RANGE: "the travel limit of calibration mode",
    Violation.PORT: "the port, which the shaft must stay in (remote_centre.tolerance_m and max_tilt_rad)",
    Violation.CONTACT_DEPTH: "the depth limit of contact mode",
    Violation.LINK_CLEARANCE: "the clearance from another arm's links or tool",
    Violation.UNKNOWN_PEER: "the reach of an arm that has not reported its position; connect it, or remove its table",
}
"""The description of each violation that brakes the arm."""

FAULTS: dict[int, tuple[str, str]] = {
    Violation.NON_FINITE_GOAL: (
        "was given a setpoint that is not finite",
        "Check the predictor and the calibrations, then enable.",
    ),
    Violation.NON_FINITE_READING: (
        "reported an angle that is not finite",
        "Check its encoders and cable, then enable.",
    ),
    Violation.TRACKING_ERROR: (
        "is not following its setpoints",
        "Look for an obstruction, a tripped controller, or a latency_s that is too low. Then enable.",
    ),
}
"""The cause and the remedy of each violation that faults it."""

IK_VIOLATIONS: dict[int, Violation] = {
    IkResult.SOLVED: Violation.NONE,
    IkResult.NO_SOLUTION: Violation.UNREACHABLE,
    IkResult.JOINT_JUMP: Violation.SINGULARITY,
}
