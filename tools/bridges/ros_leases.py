"""Bounds the ownership of a ROS publisher whose death the node cannot detect until its DDS lease of 20 s expires."""

import time
from collections.abc import Container

from .commander import Command

LEASE_S = 1.0


class PublisherLeases:
    """A group of robots has a lease from its first such command. Each further command renews it, and so does a move."""

    def __init__(self) -> None:
        self._deadlines_s: dict[str, float] = {}
        self._last_commands: dict[str, Command] = {}

    def renew_lease(self, group_name: str, command: Command) -> bool:
        """Return whether to send `command`. A repeated `follow` would reset the predictor, or undo a stop."""
        is_repeated = command.name == "follow" and command == self._last_commands.get(group_name)
        self._deadlines_s[group_name] = time.monotonic() + LEASE_S
        self._last_commands[group_name] = command
        return not is_repeated

    def find_expired_groups(self, moving_group_names: Container[str]) -> list[str]:
        now_s = time.monotonic()
        for group_name in self._deadlines_s:
            if group_name in moving_group_names:
                self._deadlines_s[group_name] = now_s + LEASE_S
        return [group_name for group_name, deadline_s in self._deadlines_s.items() if now_s > deadline_s]

    def end_lease(self, group_name: str) -> None:
        self._deadlines_s.pop(group_name, None)
        self._last_commands.pop(group_name, None)
