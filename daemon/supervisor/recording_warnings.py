"""Warns each client that enabled a robot when its run is not being recorded."""

from .client_connection import ClientConnection
from .loop_proxy import Task
from .supervisor import Supervisor

_CHECK_PERIOD_NS = 250_000_000
_START_TIMEOUT_NS = 10_000_000_000


class RecordingWarner:
    def __init__(self, supervisor: Supervisor, expects_recorder: bool) -> None:
        self._supervisor = supervisor
        self._now_ns = supervisor.clock.now_ns
        self._expects_recorder = expects_recorder
        self._start_deadline_ns = self._now_ns() + _START_TIMEOUT_NS
        self._check_due_ns = 0
        self._is_warned: dict[ClientConnection, bool] = {}
        """For each client that enabled this run, whether it has been warned of the current problem."""

    def wait_for_recorder(self) -> Task[None]:
        """Wait for the recorder's first status. Just after start-up, it may not yet have checked its disk."""
        while self._is_recorder_absent() and self._now_ns() < self._start_deadline_ns:
            yield

    def add_client(self, client: ClientConnection) -> None:
        self._is_warned[client] = False
        self._warn_clients()

    def poll(self) -> None:
        if self._is_warned and self._now_ns() >= self._check_due_ns:
            self._check_due_ns = self._now_ns() + _CHECK_PERIOD_NS
            is_running = any(robot.state != "DISABLED" for robot in self._supervisor.robots.values())
            self._is_warned = {
                client: is_warned for client, is_warned in self._is_warned.items() if client.is_alive and is_running
            }
            self._warn_clients()

    def _is_recorder_absent(self) -> bool:
        return self._expects_recorder and not self._supervisor.rings["recorder"].head[0]

    def _warn_clients(self) -> None:
        recording = self._supervisor.read_recorder_status()
        problem = recording.get("problem") if recording["state"] == "stopped" else None
        if self._is_recorder_absent() and self._now_ns() >= self._start_deadline_ns:
            problem = "the recorder has not started; see the daemon's log"
        for client, is_warned in self._is_warned.items():
            if problem and not is_warned:
                client.warning = f"this run is not being recorded: {problem}"
            self._is_warned[client] = bool(problem)
