"""The topic of an arm that may touch the tissue."""

from enum import IntEnum
from typing import Annotated, TypedDict

from ...models.record_fields import Float64, Int64, build_dtype


class ContactPhase(IntEnum):
    """Recorded as `contact.phase`. Kernels use a member's `value`."""

    INACTIVE = 0  # the clearance from the tissue applies
    APPROACHING = 1
    TOUCHING = 2  # under the stylus's control, or before `desired_force_n` is reached
    HOLDING = 3
    WITHDRAWING = 4


class ContactTopic(TypedDict):
    """`contact`: the arm's phase, and its model of the tissue with the beat removed."""

    phase: Int64
    engaged_ns: Int64  # as in `guide`
    axis: Annotated[Float64, 3]  # a unit vector into the tissue, in the world frame
    desired_force_n: Float64  # of `hold_force`, or else 0
    stiffness_n_m: Float64  # the estimate, or 0 before the first touch
    surface_m: Float64  # the operator's offset along `axis` at which the tool touches


CONTACT_TOPIC = build_dtype(ContactTopic)
