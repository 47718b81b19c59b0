"""The JSON messages that a page sends to the dashboard's server."""

from typing import Annotated

from msgspec import Meta, Struct

from ...daemon.api.messages import Verb

RobotName = Annotated[str, Meta(min_length=1, max_length=32)]
HandCoordinate = Annotated[float, Meta(ge=-0.08, le=0.08)]


def _derive_tag(class_name: str) -> str:
    return class_name.removesuffix("Action").lower()


class _Action(Struct, tag_field="do", tag=_derive_tag, forbid_unknown_fields=True, kw_only=True):
    stamp_s: float
    """The server's monotonic time in the last heartbeat that the page had received when the user acted."""


class HeartbeatAction(_Action):
    """The page's reply to a heartbeat."""


class OperateAction(_Action):
    verb: Verb
    robot: RobotName | None = None
    """None is every robot, for `stop`, `pause` and `disable` only."""


class MotionAction(_Action):
    """Start the motion of the `MotionButton` that has this `label`."""

    robot: RobotName
    label: Annotated[str, Meta(max_length=255)]


class PlayFileAction(_Action):
    """Play the file that the page last uploaded for `robot`."""

    robot: RobotName
    name: Annotated[str, Meta(max_length=255)]
    unit: Annotated[str, Meta(max_length=16)] | None = None


class HandAction(_Action):
    """Set the simulated stylus that steers `robot`."""

    robot: RobotName
    position: tuple[HandCoordinate, HandCoordinate, HandCoordinate]
    gripped: bool


class SelectPointAction(_Action):
    """Track the tissue at (`x`, `y`), in fractions of the width and height of the frame that the page was showing."""

    frame_stamp_s: float
    x: Annotated[float, Meta(ge=0, le=1)]
    y: Annotated[float, Meta(ge=0, le=1)]


Command = OperateAction | MotionAction | PlayFileAction
Action = HeartbeatAction | HandAction | SelectPointAction | Command
