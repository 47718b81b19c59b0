"""Running the recorder: in its own process, or polled by a `VirtualLab`."""

import contextlib
import multiprocessing
import os
import resource
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.clock import MonotonicClock
from ...hal.ring import Rings
from ..loop.shutdown import compute_exit_timeout_s
from ..system import logs, realtime
from ..virtual import VirtualLab
from .recorder import Recorder

_POLL_INTERVAL_S = 0.02


class RecordingError(InputError):
    """The recording could not be written, as on a full disk."""


@contextlib.contextmanager
def record(virtual_lab: VirtualLab, output_directory: Path) -> Iterator[Recorder]:
    """Records `virtual_lab` into `output_directory`. The yielded recorder's `path` is its latest file."""
    states = {name: robot.state for name, robot in virtual_lab.supervisor.robots.items()}
    recorder = Recorder(
        virtual_lab.supervisor.rig, virtual_lab.rings, virtual_lab.clock, output_directory, virtual_lab.seed, states
    )
    virtual_lab.poll_callbacks.append(recorder.poll_rings)
    try:
        yield recorder
    finally:
        virtual_lab.poll_callbacks.remove(recorder.poll_rings)
        recorder.close()
    if recorder.error_message:
        raise RecordingError(f"the recording is incomplete: {recorder.error_message}")


def run_recorder_process(
    rig: Rig, rings: Rings, output_directory: Path, seed: int, states: dict[str, str], previous_exit_reason: str
) -> None:
    realtime.set_process_name("recorder")
    if not (rig.daemon.realtime and (os.geteuid() == 0 or resource.getrlimit(resource.RLIMIT_RTPRIO)[0])):
        os.nice(5)  # the loops lack real-time priority, so lower the recorder's instead
    logs.start_logging()
    received_signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda signal_number, frame: received_signals.append(signal_number))
    for signal_number in (signal.SIGINT, signal.SIGHUP):  # sent to the whole process group; the supervisor handles them
        signal.signal(signal_number, signal.SIG_IGN)
    supervisor = multiprocessing.parent_process()
    assert supervisor
    recorder = Recorder(rig, rings, MonotonicClock(), output_directory, seed, states, previous_exit_reason)
    while not (received_signals or select.select([supervisor.sentinel], [], [], _POLL_INTERVAL_S)[0]):
        recorder.poll_rings()
    if select.select([supervisor.sentinel], [], [], 0)[0]:  # in a clean shutdown, it exits after the recorder
        recorder.record_crash()
    # After the supervisor exits, the loops move to their safe states. Record until they stop ticking.
    tick_count = -1
    deadline_s = time.monotonic() + rig.daemon.watchdog_s + compute_exit_timeout_s(rig)
    while (
        tick_count != (tick_count := sum(rings[loop].head[0] for loop in rig.get_loops()))
        and time.monotonic() < deadline_s
    ):
        recorder.poll_rings()
        time.sleep(5 * _POLL_INTERVAL_S)
    recorder.close()
    logs.stop_logging()
