"""A client, as the robots' state machines know it."""

from dataclasses import dataclass

from ..ipc.errors import StoppedError


@dataclass(eq=False)
class ClientConnection:
    """A client's connection."""

    number: int
    is_alive: bool = True
    task_count: int = 0
    name: str = ""
    token: bytes = b""
    """The same on every connection of one client. Empty for a client that sent no identity."""
    lease_s: float = 0.0
    """0 for a client whose connection and process alone show that it is alive."""
    warning: str = ""
    """Sent with the next reply to this client."""
    closed_reason: str = "the client disconnected"

    @property
    def description(self) -> str:
        return self.name or f"client {self.number}"

    def check_alive(self) -> None:
        if not self.is_alive:
            raise StoppedError(self.closed_reason)

    def is_same_client(self, other: ClientConnection) -> bool:
        return other is self or (bool(self.token) and other.token == self.token)
