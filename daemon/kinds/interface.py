"""What a kind declares for the bridges to other software, besides its queries and its outline."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    from ..loop.spec import RecordQuery


class BasePose(NamedTuple):
    """In the world frame."""

    position_m: NDArray[Any]
    rotation: NDArray[Any]
    """A matrix."""


class DeviceInterface(NamedTuple):
    """The defaults suit any kind."""

    joint_names: Sequence[str] = ()
    """Of the positions of `measured_js`. By default they are numbered."""
    locate_base: Callable[[Any], BasePose | None] | None = None
    """Returns the frame of its poses and Cartesian goals at a record, if that is known. None is the world frame."""
    accepts_attitude: bool = False
    """A Cartesian goal may have a rotation vector."""
    is_force_controlled: Callable[[Any], bool] | None = None
    """Set if it accepts `servo_jf`. Returns whether a record has a force setpoint instead of a position."""
    marker_queries: Mapping[str, RecordQuery] = {}
    """By name, each point that it tracks, as a `PoseReply` in the world frame."""
