"""Sends one peer's commands to the daemon, as a client of its own. Closing it stops what that peer set moving."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ...configs.errors import InputError
from ...daemon.api.client import Client
from ...daemon.api.errors import SteadyhandError
from ...daemon.api.messages import HALTING_VERBS

STATE_COMMANDS = ("enable", "resume", *HALTING_VERBS)
GOAL_COMMANDS = ("move_jp", "move_jr", "move_cp", "move_cr")
STREAM_COMMANDS = ("servo_jp", "servo_cp", "servo_jf", "interpolate_jp", "interpolate_cp")
_FOLLOW_TARGETS = ("tissue", "stylus")
_MAX_QUEUE_LENGTH = 64
_MAX_SETPOINT_AGE_S = 0.25

ClientFactory = Callable[[str], Client]
"""Returns a new client with the given name."""


class Command(NamedTuple):
    robot_name: str
    name: str
    """A method of `RobotHandle`, or "follow"."""
    values: list[float] | None = None
    compensate: bool = True


def parse_follow_command(robot_name: str, target: str) -> Command:
    """An empty `target` is the tissue. "stylus" is the stylus alone."""
    if target and target not in _FOLLOW_TARGETS:
        raise InputError(f"cannot follow {target[:100]!r}; choose from {', '.join(_FOLLOW_TARGETS)}")
    return Command(robot_name, "follow", compensate=target != "stylus")


class Commander:
    """A thread sends the commands in order, since `enable` can take seconds and publishing must continue."""

    def __init__(self, client: Client, on_result: Callable[[Command, str | None], None]) -> None:
        """`on_result(command, error_message)` is called from either thread, and not for an accepted setpoint."""
        self._client = client
        self._on_result = on_result
        self._queue: deque[tuple[Command, float]] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._send_queued_commands, name="commander", daemon=True).start()

    def submit(self, command: Command) -> None:
        """A setpoint replaces the robot's queued setpoint, and a halting verb replaces all its queued commands."""
        is_halting = command.name in HALTING_VERBS
        with self._condition:
            self._queue = deque(entry for entry in self._queue if not _is_replaced(entry[0], command))
            is_full = len(self._queue) >= _MAX_QUEUE_LENGTH and not is_halting
            if not is_full:
                self._queue.append((command, time.monotonic()))
            # A halting verb must not wait. It is also queued, since it could overtake the command that is being sent.
            if is_halting:
                self._send_command(command)
            self._condition.notify()
        if is_full:
            self._on_result(command, f"{_MAX_QUEUE_LENGTH} commands are already queued")

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._client.close()

    def _send_queued_commands(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if self._is_closed:
                    return
                command, submitted_s = self._queue.popleft()
            is_setpoint = command.name in STREAM_COMMANDS
            if is_setpoint and time.monotonic() - submitted_s > _MAX_SETPOINT_AGE_S:
                continue
            error_message = self._send_command(command)
            if error_message or not is_setpoint:
                self._on_result(command, error_message)

    def _send_command(self, command: Command) -> str | None:
        """Return the reason if the command fails."""
        arguments = () if command.values is None else (command.values,)
        try:
            if command.name == "follow":
                self._client[command.robot_name].follow(compensate=command.compensate)
            else:
                getattr(self._client.robot(command.robot_name), command.name)(*arguments)
        except SteadyhandError as error:
            return str(error)
        return None


def _is_replaced(queued: Command, command: Command) -> bool:
    if queued.robot_name != command.robot_name:
        return False
    if command.name in HALTING_VERBS:
        return queued.name not in HALTING_VERBS or queued == command
    return queued.name in STREAM_COMMANDS and command.name in STREAM_COMMANDS
