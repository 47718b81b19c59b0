"""The supervisor's process: sockets, signals and the polling loop."""

import contextlib
import logging
import os
import signal
import sys
from pathlib import Path

import zmq

from ..configs.errors import InputError
from ..configs.rig import Rig
from ..hal.clock import MonotonicClock
from ..hal.ring import Rings
from .api import endpoints
from .loop.shutdown import compute_exit_timeout_s
from .recording.recorder_monitor import RECORDER_PROCESS_NAME, RecorderMonitor
from .supervisor.notify import SystemdNotifier
from .supervisor.process_launcher import ProcessLauncher
from .supervisor.request_dispatcher import RequestDispatcher
from .supervisor.server.command_server import CommandServer
from .supervisor.server.listener import bind_socket, create_command_socket, listen_on_endpoint
from .supervisor.server.publisher import StatusPublisher, create_status_socket
from .supervisor.supervisor import POLL_PERIOD_NS, Supervisor
from .system import realtime

log = logging.getLogger(__name__)

_PROGRESS_LOG_PERIOD_NS = 5_000_000_000


def get_state_directory() -> Path:
    """Return the systemd service's StateDirectory, or else this user's XDG state directory."""
    user_directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "steadyhand"
    return Path(os.environ.get("STATE_DIRECTORY") or user_directory)


def run_daemon(rig: Rig, rings: Rings, endpoint: str, seed: int = 0) -> None:
    """Run until SIGTERM, SIGINT or SIGHUP, and leave every robot in its safe state."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda signal_number, frame: received_signals.append(signal_number))
    sys.setswitchinterval(0.0005)  # the threads that start processes must not delay a stop
    launcher = ProcessLauncher(rings, seed, get_state_directory() / "uploads")
    with contextlib.ExitStack() as stack:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stack.callback(context.destroy)
        # ZeroMQ's threads start with the first socket and inherit this priority. Later threads and children must not.
        if rig.daemon.realtime:
            realtime.raise_priority(realtime.SUPERVISOR_PRIORITY)
        commands = create_command_socket(context)
        status = create_status_socket(context)
        if rig.daemon.realtime:
            realtime.raise_priority(realtime.SUPERVISOR_PRIORITY, is_inherited=False)
        supervisor = Supervisor(rig, rings, MonotonicClock(), launcher)
        dispatcher = RequestDispatcher(supervisor, expects_recorder=rig.recording.enabled)
        server = CommandServer(commands, supervisor, dispatcher)
        server.connections.client_keys = stack.enter_context(listen_on_endpoint(commands, endpoint, rig.daemon.keys))
        _bind_status_socket(status, rig, endpoint)
        stack.callback(launcher.close, compute_exit_timeout_s(rig), last_child_name=RECORDER_PROCESS_NAME)
        realtime.freeze_heap()
        if rig.daemon.realtime:
            realtime.lock_memory()  # waiting for a page from a busy disk would stop the heartbeat
        log.info("starting %s on %s", rig.name, endpoint)
        supervisor.start_loops()
        notifier = SystemdNotifier(supervisor)
        recorder_monitor = RecorderMonitor(
            supervisor, launcher, rig.recording.folder or get_state_directory() / "recordings", seed
        )
        try:
            _run_poll_loop(
                supervisor,
                dispatcher,
                server,
                launcher,
                (StatusPublisher(status, supervisor), notifier, recorder_monitor, _StartupLogger(supervisor)),
                received_signals,
            )
        finally:
            notifier.send_notification("STOPPING=1")
            log.info("stopping")
            for robot in supervisor.robots.values():
                robot.shut_down()


def _bind_status_socket(socket: zmq.Socket[bytes], rig: Rig, endpoint: str) -> None:
    # Beside a TCP command socket, status would be open to the network, so it has no default endpoint there.
    status_endpoint = rig.daemon.status_endpoint or (endpoints.get_socket_path(endpoint) and f"{endpoint}.status")
    try:
        if status_endpoint:
            bind_socket(socket, endpoints.resolve_endpoint(status_endpoint))
    except zmq.ZMQError as error:
        raise InputError(f"cannot publish status on {status_endpoint}: {error}") from None


class _StartupLogger:
    """Logs which loops are still starting, and then each loop's priority, cores and memory locking."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._log_due_ns = supervisor.clock.now_ns() + _PROGRESS_LOG_PERIOD_NS
        self._is_done = False

    def poll(self, now_ns: int) -> None:
        proxies = self._supervisor.proxies
        if self._is_done:
            return
        if self._supervisor.is_ready:
            self._is_done = True
            for name, proxy in proxies.items():
                realtime_status = proxy.ready_event.realtime if proxy.ready_event else {}
                log.info("%s loop: %s", name, ", ".join(f"{key} {value}" for key, value in realtime_status.items()))
            log.info("ready; nothing is powered until `steadyhand enable`")
        elif now_ns > self._log_due_ns:
            self._log_due_ns += _PROGRESS_LOG_PERIOD_NS
            pending_names = ", ".join(name for name, proxy in proxies.items() if not proxy.ready_event)
            log.info("waiting for %s (a first run compiles kernels, for a minute or two)", pending_names)


def _run_poll_loop(
    supervisor: Supervisor,
    dispatcher: RequestDispatcher,
    server: CommandServer,
    launcher: ProcessLauncher,
    periodic_tasks: tuple[StatusPublisher, SystemdNotifier, RecorderMonitor, _StartupLogger],
    received_signals: list[int],
) -> None:
    wakeup_fd = launcher.wakeup_pipe.fileno()
    get_now_ns = supervisor.clock.now_ns
    poll_due_ns = 0
    poller = zmq.Poller()
    cpu_throttle = realtime.CpuThrottle()
    poller.register(server.socket, zmq.POLLIN)
    poller.register(wakeup_fd, zmq.POLLIN)
    server.socket.rcvtimeo = POLL_PERIOD_NS // 2_000_000
    while not received_signals:
        is_woken = False
        if not dispatcher.tasks:
            server.serve_request(wait=True)  # a blocking receive has lower latency than a poll and a receive
        else:
            readable = dict(poller.poll(POLL_PERIOD_NS // 2_000_000))
            if is_woken := wakeup_fd in readable:
                os.read(wakeup_fd, 4096)
            if server.socket in readable:
                server.serve_request(wait=False)
        if (now_ns := get_now_ns()) >= poll_due_ns or is_woken:
            poll_due_ns = now_ns + POLL_PERIOD_NS // 2
            server.poll_connections()
            supervisor.poll()
            dispatcher.poll()
            for periodic_task in periodic_tasks:
                periodic_task.poll(now_ns)
            realtime.collect_garbage(2)
        cpu_throttle.sleep_if_over_budget(now_ns)
