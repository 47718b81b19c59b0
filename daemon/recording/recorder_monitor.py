"""Starting the recorder process from the supervisor, and restarting it when it exits."""

import logging
from pathlib import Path
from typing import Any

from ..supervisor.process_launcher import ProcessLauncher
from ..supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

RECORDER_PROCESS_NAME = "recorder"
_RESPAWN_INTERVAL_NS = 2_000_000_000


class RecorderMonitor:
    """A stalled recorder is not restarted: it is blocked on disk I/O, which would block a new one too."""

    def __init__(self, supervisor: Supervisor, launcher: ProcessLauncher, output_directory: Path, seed: int) -> None:
        self._supervisor = supervisor
        self._launcher = launcher
        self._output_directory = output_directory
        self._seed = seed
        self._next_spawn_ns = 0

    def poll(self, now_ns: int) -> None:
        supervisor = self._supervisor
        if now_ns < self._next_spawn_ns or not supervisor.rig.recording.enabled:
            return
        if exit_reason := self._launcher.get_exit_status(RECORDER_PROCESS_NAME) if self._next_spawn_ns else "":
            log.error("the recorder %s, and is being restarted; control is not affected", exit_reason)
        elif self._next_spawn_ns:
            return
        self._next_spawn_ns = now_ns + _RESPAWN_INTERVAL_NS
        states = {name: robot.state for name, robot in supervisor.robots.items()}
        self._launcher.spawn_process(
            RECORDER_PROCESS_NAME,
            _run_recorder,
            supervisor.rig,
            supervisor.rings,
            self._output_directory,
            self._seed,
            states,
            exit_reason,
        )


def _run_recorder(*arguments: Any) -> None:
    # Deferred, so that the supervisor starts without importing MCAP and protobuf.
    from .hosting import run_recorder_process

    run_recorder_process(*arguments)
