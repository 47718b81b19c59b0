"""The process in which a plug-in with `rate_hz` runs, so that it never holds the loop's GIL, and the handle on it."""

import contextlib
import gc
import logging
import os
import pickle
import select
import signal
import socket
import struct
import sys
import weakref
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ....configs.continuum import Plugin
from ....configs.errors import InputError
from ....models.continuum.controller import FallbackReason
from ....models.continuum.robot import Robot
from ...system import realtime
from .plugin import CALL_TIMEOUT_S, START_TIMEOUT_S, PluginController, SupervisedFeedback, TimeBudget
from .preview import Preview

_REQUEST_HEADER = struct.Struct("<qq")  # the request's number, and whether it is a run's first
_MAX_MESSAGE_BYTES = 65_536
_PRIORITY = 20  # below the supervisor's, so that a plug-in cannot delay a stop
_LOAD_TIMEOUT_S = 3 * START_TIMEOUT_S  # for the imports, the constructor and the first call
_killed_pids: list[int] = []


class WorkerReply(NamedTuple):
    number: int
    """That of the request, or 0 for the result of loading the plug-in."""
    moment: bytes
    fallback_reason: FallbackReason
    error_message: str | None


_decode_reply = msgspec.msgpack.Decoder(WorkerReply).decode


class PluginWorker:
    """No method blocks, except `wait_for_reply`."""

    def __init__(self, plugin: Plugin, robot: Robot, preview: Preview | None) -> None:
        _killed_pids[:] = [pid for pid in _killed_pids if not _has_exited(pid)]
        self._socket, worker_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with worker_socket:
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-m", __name__],
                {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                file_actions=[(os.POSIX_SPAWN_DUP2, worker_socket.fileno(), 0)],
                scheduler=(os.SCHED_OTHER, os.sched_param(0)),
                setpgroup=0,  # so that Ctrl-C leaves it to the loop, which brakes first
            )
        self.close = weakref.finalize(self, _kill_worker, self._pid, self._socket)
        self._socket.send(pickle.dumps((plugin, robot, preview)))
        self._socket.setblocking(False)
        self._preview_arrays = [preview.bend, preview.rate] if preview else []
        self._is_realtime = False
        self.has_exited = False

    def send_request(self, number: int, is_first: bool, inputs: np.ndarray) -> None:
        with contextlib.suppress(OSError):  # the reply is then missing
            self._socket.sendmsg([_REQUEST_HEADER.pack(number, is_first), inputs.tobytes(), *self._preview_arrays])

    def read_reply(self, number: int) -> WorkerReply | None:
        """Return the reply to request `number`, if it has arrived. Earlier replies are discarded."""
        try:
            while message := self._socket.recv(_MAX_MESSAGE_BYTES):
                reply = _decode_reply(message)
                if reply.number == number:
                    return reply
        except BlockingIOError:
            return None
        except ConnectionError:
            pass
        self.has_exited = True
        return None

    def wait_for_reply(self, number: int) -> WorkerReply | None:
        """Return None only if the worker has exited, or is stuck where its own timeouts cannot interrupt it."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        timeout_ms = 1e3 * (2 * CALL_TIMEOUT_S if number > 1 else _LOAD_TIMEOUT_S)
        while not self.has_exited and poller.poll(timeout_ms):
            if reply := self.read_reply(number):
                return reply
        return None

    def set_realtime(self, is_realtime: bool) -> None:
        """If the loop has real-time priority, give the worker a lower one on the other cores, or withdraw it."""
        if is_realtime == self._is_realtime or os.sched_getscheduler(0) != os.SCHED_FIFO:
            return
        self._is_realtime = is_realtime
        policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK if is_realtime else os.SCHED_OTHER | os.SCHED_RESET_ON_FORK
        with contextlib.suppress(OSError):  # it has exited
            all_cores = os.sched_getaffinity(os.getppid())
            os.sched_setaffinity(self._pid, all_cores - os.sched_getaffinity(0) or all_cores)
            os.sched_setscheduler(self._pid, policy, os.sched_param(_PRIORITY if is_realtime else 0))


def _kill_worker(pid: int, loop_socket: socket.socket) -> None:
    """The next worker's constructor reaps it, since waiting here would delay a tick."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    loop_socket.close()
    _killed_pids.append(pid)


def _has_exited(pid: int) -> bool:
    with contextlib.suppress(ChildProcessError):  # the list was inherited by a fork
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    return True


def _serve_requests(loop_socket: socket.socket) -> None:
    def send_reply(*fields: Any) -> None:
        loop_socket.send(msgspec.msgpack.encode(WorkerReply(*fields)))

    plugin, robot, preview = pickle.loads(loop_socket.recv(_MAX_MESSAGE_BYTES))
    try:
        feedback = SupervisedFeedback(PluginController(plugin, robot, preview), robot.link_count, 0.0, "")
    except InputError as error:
        return send_reply(0, b"", FallbackReason.RAISED, str(error)[:2000])
    gc.freeze()  # a full collection would take longer than a period
    send_reply(0, b"", FallbackReason.NONE, None)
    header = bytearray(_REQUEST_HEADER.size)
    inputs = np.zeros((4, robot.link_count), np.complex128)
    moment = np.zeros(robot.link_count, np.complex128)
    buffers: list[Any] = [header, inputs, *([preview.bend, preview.rate] if preview else [])]
    while loop_socket.recvmsg_into(buffers)[0]:
        number, is_first = _REQUEST_HEADER.unpack(header)
        if is_first:
            feedback.reset_state()
        fields: Any = {"external_inputs": inputs, "external_moment": moment, "fallback_reason": FallbackReason.NONE}
        feedback.compute_feedback(fields, TimeBudget.IGNORED)
        send_reply(number, moment.tobytes(), fields["fallback_reason"], feedback.error_message)
    return None


if __name__ == "__main__":
    realtime.set_process_name("plugin")
    logging.getLogger(SupervisedFeedback.__module__).disabled = True  # the loop logs each reply's error
    with socket.socket(fileno=0) as _loop_socket, contextlib.suppress(ConnectionError):
        _serve_requests(_loop_socket)
