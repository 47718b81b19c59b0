"""What a continuum robot that follows tells the arm that carries it."""

from typing import Annotated, TypedDict

from ...models.record_fields import Float64, Int64


class CentringTopic(TypedDict):
    """`centring`: how the arm must move so that the robot returns to the middle of its range, with its tip in place."""

    engaged_ns: Int64  # when the robot began to follow, or 0
    offset_m: Annotated[Float64, 3]  # the tip then, less its position at the middle of the range, in the world frame
    duration_s: Float64
