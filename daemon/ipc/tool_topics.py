"""The messages between a continuum robot and the limit stages of arms. Float32 keeps them small at 1 kHz."""

from typing import Annotated, TypedDict

from ...models.record_fields import Float32, Int64, build_dtype

BACKBONE_POINT_COUNT = 9
OBSTACLE_COUNT = 6


class BackboneTopic(TypedDict):
    """`backbone`: the shape of a continuum robot that an arm carries."""

    stamp_ns: Int64
    points_m: Annotated[Float32, BACKBONE_POINT_COUNT, 3]  # from its base to its tip, in the flange's frame
    margin_m: Float32  # how far any point can still move if the robot brakes now


class ToolLimitsTopic(TypedDict):
    """`tool_limits`: what the continuum robot that an arm carries must keep clear of, in the world frame."""

    stamp_ns: Int64
    flange_m: Annotated[Float32, 2, 3]  # by the encoders, and where the flange would stop if it braked now
    flange_attitude: Annotated[Float32, 2, 4]
    lower_m: Annotated[Float32, 3]  # the workspace
    upper_m: Annotated[Float32, 3]
    table_m: Float32  # raised by the robot's radius
    port_m: Annotated[Float32, 3]
    port_direction: Annotated[Float32, 3]  # zero without a port
    # The nearest capsules: both ends, and the minimum distance of the backbone from their axis, or 0 if unused.
    obstacles_m: Annotated[Float32, OBSTACLE_COUNT, 7]


BACKBONE_TOPIC = build_dtype(BackboneTopic)
