"""Runs a request's slow work in a subprocess. Arrays return in shared memory, so the supervisor copies none."""

import mmap
import os
import pickle
import signal
from collections.abc import Callable
from typing import Any

from ...configs.errors import InputError
from ...hal.linux import create_memory_file
from ...hal.ring import SharedFile
from .child_process import ChildProcess, exit_with_parent


def run_in_subprocess(job: Callable[..., Any], data: bytes, arguments: tuple[Any, ...], timeout_s: int = 120) -> Any:
    """Run `job(data, *arguments)` in a child process and block. Returns its result or raises its exception."""
    shared_file = SharedFile(create_memory_file("job"))
    _write_pickle(shared_file.fd, pickle.PickleBuffer(data))
    ChildProcess(_run_job, shared_file, job, arguments, timeout_s).wait_or_kill(timeout_s + 5)
    outcome = _read_pickle(shared_file.fd) if os.fstat(shared_file.fd).st_size else None
    if not isinstance(outcome, tuple):
        raise InputError(f"the file could not be read within the timeout of {timeout_s} s and the available memory")
    result, error = outcome
    if error:
        raise error
    return result


def _run_job(shared_file: SharedFile, job: Callable[..., Any], arguments: tuple[Any, ...], timeout_s: int) -> None:
    exit_with_parent()
    signal.alarm(timeout_s)
    os.nice(5)
    data = bytes(_read_pickle(shared_file.fd))
    try:
        outcome: tuple[Any, Exception | None] = job(data, *arguments), None
    except Exception as error:
        outcome = None, error
    _write_pickle(shared_file.fd, outcome)


def _write_pickle(fd: int, value: Any) -> None:
    """Write the out-of-band buffers of `value`, then its pickle with their ranges, then that pickle's 8-byte offset."""
    buffers: list[pickle.PickleBuffer] = []
    pickled_value = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    os.ftruncate(fd, 0)
    buffer_ranges = []
    offset = 0
    for buffer in buffers:
        buffer_ranges.append((offset, offset + os.pwrite(fd, buffer.raw(), offset)))
        offset = -(-buffer_ranges[-1][1] // 64) * 64
    os.pwrite(fd, pickle.dumps((pickled_value, buffer_ranges)) + offset.to_bytes(8, "little"), offset)


def _read_pickle(fd: int) -> Any:
    memory = memoryview(mmap.mmap(fd, 0))
    pickled_value, buffer_ranges = pickle.loads(memory[int.from_bytes(memory[-8:], "little") :])
    return pickle.loads(pickled_value, buffers=[memory[start:end] for start, end in buffer_ranges])
