"""How a kind of device adds its own requests to the supervisor."""

from collections.abc import Callable, Mapping
from typing import Any

from ..api.messages import FollowRequest, TuneRequest
from .client_connection import ClientConnection
from .loop_proxy import Task
from .robot_state_machine import RobotStateMachine
from .supervisor import Supervisor
from .tuning import Tuner

type RequestHandler = Callable[[Any, ClientConnection], Any]
"""Returns the reply, or a `Task` that returns it."""


class SupervisorExtension:
    """One instance serves every device of its kind, and exists even if the rig has none. No method may block."""

    def __init__(self, supervisor: Supervisor, tuner: Tuner) -> None:
        self.supervisor = supervisor
        self.tuner = tuner

    def get_handlers(self) -> Mapping[type, RequestHandler]:
        """Return a handler for each type of request that belongs to this kind."""
        return {}

    def poll(self) -> None:
        """Called after each poll of the supervisor."""

    def prepare_follow(self, request: FollowRequest, robot: RobotStateMachine) -> Task[dict[str, Any]]:
        """Runs before `robot` is sent a follow goal. Returns fields for that goal's `started` event."""
        yield from ()
        return {}

    def on_follow_started(self, robot: RobotStateMachine) -> None:
        pass

    def on_trial_started(self) -> None:
        pass

    def on_rig_tuned(self, request: TuneRequest) -> None:
        pass
