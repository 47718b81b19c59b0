"""Real sockets and client processes, against a virtual lab that the test serves no faster than real time."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import msgspec
import pytest
import zmq
from click.testing import CliRunner

from steadyhand import Client, SteadyhandError
from steadyhand.daemon.api.transport import configure_curve_client
from steadyhand.daemon.supervisor.server import connections
from steadyhand.daemon.supervisor.server.command_server import CommandServer
from steadyhand.daemon.supervisor.server.listener import create_command_socket, listen_on_endpoint
from steadyhand.tools.cli import main

pytestmark = pytest.mark.processes
MOVE = {"op": "move", "robot": "continuum", "space": "jp", "goal": [0, 1.5], "duration_s": 60}
MOVING_SCRIPT = """
import os, sys, time
from steadyhand import Client
lab = Client(sys.argv[1], timeout_s=30, lease_s={lease_s})
goal = lab.continuum.move_jp([0, 1.5], duration_s=60)
"""
PLAIN_MOVING_SCRIPT = f"""
import os, sys, time, msgspec, zmq
socket = zmq.Context.instance().socket(zmq.DEALER)
socket.connect(sys.argv[1])
socket.send(msgspec.msgpack.encode({MOVE}))
socket.recv()
"""
FORK_WORKER = """
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print("forked", flush=True)
sys.stdin.read()
"""


class ServedLab:
    def __init__(self, virtual_lab, socket, server):
        self.virtual_lab = virtual_lab
        self.server = server
        self.endpoint = socket.last_endpoint.decode()
        self.robot = virtual_lab.supervisor.robots["continuum"]

    def serve_once(self):
        for _ in range(100):
            self.server.serve_request(wait=False)
        self.server.poll_connections()
        self.virtual_lab.run(0.005)
        time.sleep(0.005)

    def serve_until(self, condition, timeout_s=60):
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline_s
            self.serve_once()

    @contextlib.contextmanager
    def run_script(self, source):
        """The script's stdin closes at the end, which also ends any worker that it forked."""
        command = [sys.executable, "-W", "ignore", "-c", source, self.endpoint]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as script:
            try:
                yield script
            finally:
                script.kill()

    def read_line(self, script):
        self.serve_until(lambda: zmq.select([script.stdout], [], [], 0)[0])
        return script.stdout.readline().strip()


@pytest.fixture
def served_lab(request, make_virtual_lab, tmp_path_factory, monkeypatch):
    """Over ipc, unless parametrized indirectly with "tcp"."""
    directory = tmp_path_factory.mktemp("s")
    endpoint = f"ipc://{directory}/c"
    if getattr(request, "param", "ipc") == "tcp":
        endpoint = "tcp://127.0.0.1:*"
        assert CliRunner().invoke(main, ["keys", str(directory), "laptop"]).exit_code == 0
        monkeypatch.setenv("STEADYHAND_KEYS", str(directory / "for-laptop"))
    virtual_lab = make_virtual_lab("sim-continuum")
    virtual_lab.client().enable()
    with contextlib.ExitStack() as stack:
        context = zmq.Context()
        stack.callback(context.destroy, linger=0)
        socket = create_command_socket(context)
        server = CommandServer(socket, virtual_lab.supervisor, virtual_lab.dispatcher)
        server.connections.client_keys = stack.enter_context(listen_on_endpoint(socket, endpoint, directory))
        yield ServedLab(virtual_lab, socket, server)


@contextlib.contextmanager
def connect_plain_socket(endpoint):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 10_000
        socket.sndhwm = 0
        if endpoint.startswith("tcp://"):
            configure_curve_client(socket, os.environ["STEADYHAND_KEYS"])
        socket.connect(endpoint)
        yield socket


@pytest.mark.parametrize(
    ("served_lab", "source"),
    [
        ("ipc", MOVING_SCRIPT.format(lease_s=600)),
        ("tcp", MOVING_SCRIPT.format(lease_s=600)),
        ("ipc", PLAIN_MOVING_SCRIPT),
    ],
    indirect=["served_lab"],
    ids=["ipc", "tcp", "plain"],
)
def test_script_exit_stops_robot_while_forked_worker_runs(served_lab, source):
    with served_lab.run_script(source + FORK_WORKER) as script:
        assert served_lab.read_line(script) == "forked"
        goal = served_lab.robot.goal
        script.kill()
        script.wait()
        killed_ns = served_lab.virtual_lab.clock.now_ns()
        served_lab.serve_until(lambda: goal.result, timeout_s=10)
        assert goal.result == "cancelled"
        assert served_lab.virtual_lab.clock.now_ns() - killed_ns < 0.2e9  # virtual time, and less than TCP's heartbeat
        served_lab.virtual_lab.run(0.5)
        assert not served_lab.virtual_lab.client().newest("continuum")["busy"]


def test_lease_survives_held_gil_and_expires_when_process_is_suspended(served_lab):
    hold_gil = "import ctypes; print('holding', flush=True); ctypes.PyDLL(None).sleep(600)"
    source = MOVING_SCRIPT.format(lease_s=0.4) + f"if os.fork() == 0: sys.stdin.read(); os._exit(0)\n{hold_gil}"
    with served_lab.run_script(source) as script:
        assert served_lab.read_line(script) == "holding"
        goal = served_lab.robot.goal
        end_ns = served_lab.virtual_lab.clock.now_ns() + 1e9
        served_lab.serve_until(lambda: served_lab.virtual_lab.clock.now_ns() > end_ns)
        assert goal.result is None
        assert served_lab.robot.get_status().owner == f"python (pid {script.pid})"
        script.send_signal(signal.SIGSTOP)
        served_lab.serve_until(lambda: goal.result, timeout_s=10)
        assert goal.result == "abandoned"
        assert f"the lease of python (pid {script.pid}) expired" in goal.reason


@pytest.mark.parametrize("served_lab", ["tcp"], indirect=True)
def test_revoking_key_cancels_its_clients_goal(served_lab):
    with served_lab.run_script(
        MOVING_SCRIPT.format(lease_s=600) + "print('moving', flush=True); sys.stdin.read()"
    ) as script:
        assert served_lab.read_line(script) == "moving"
        goal = served_lab.robot.goal
        (Path(os.environ["STEADYHAND_KEYS"]).parent / "clients" / "laptop.key").unlink()
        served_lab.serve_until(lambda: goal.result, timeout_s=10)
        assert goal.result == "cancelled"
        assert served_lab.robot.owner is None


def test_path_in_planning_does_not_start_after_lease_expiry(served_lab, monkeypatch):
    jobs = []
    submit = served_lab.virtual_lab.submit_job

    def submit_slowly(job, data, *arguments):
        jobs.append((Future(), submit(job, bytes(data), *arguments)))
        return jobs[-1][0]

    monkeypatch.setattr(served_lab.virtual_lab, "submit_job", submit_slowly)
    source = (
        "import sys, steadyhand; steadyhand.Client(sys.argv[1], lease_s=0.4).continuum.play([[0, 0, 0], [9, 0, 1]])"
    )
    with served_lab.run_script(source) as script:
        served_lab.serve_until(lambda: jobs)
        script.send_signal(signal.SIGSTOP)
        end_ns = served_lab.virtual_lab.clock.now_ns() + 1e9
        served_lab.serve_until(lambda: served_lab.virtual_lab.clock.now_ns() > end_ns)
        jobs[0][0].set_result(jobs[0][1].result())
        served_lab.virtual_lab.run(0.05)
        assert served_lab.robot.goal is None


@pytest.mark.parametrize("served_lab", ["ipc", "tcp"], indirect=True)
def test_request_of_closed_connection_is_not_attributed_to_next_on_its_descriptor(served_lab):
    gc.collect()  # closes the descriptors of earlier tests now, and not between the two listings
    with connect_plain_socket(served_lab.endpoint) as closed_socket:
        closed_socket.send(msgspec.msgpack.encode(MOVE))
        time.sleep(0.1)
        closed_descriptors = set(Path("/proc/self/fd").iterdir())
    time.sleep(0.1)
    with connect_plain_socket(served_lab.endpoint) as idle_socket:
        time.sleep(0.1)
        assert set(Path("/proc/self/fd").iterdir()) == closed_descriptors
        for _ in range(5):
            served_lab.serve_once()
        assert served_lab.robot.get_status().activity is None
        idle_socket.send(msgspec.msgpack.encode(MOVE))
        served_lab.serve_until(lambda: served_lab.robot.get_status().activity == "move", timeout_s=10)


def test_sigint_cancels_goal_and_own_stop_from_another_thread_is_cleared_by_enable(served_lab):
    source = MOVING_SCRIPT.format(lease_s=5) + textwrap.dedent("""
        import signal, threading
        from steadyhand import Refused
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            goal.wait()
        except KeyboardInterrupt:
            shortfall = lab.status().robots["continuum"].shortfall
        goal = lab.continuum.move_jp([0, 1.5], duration_s=60)
        threading.Timer(0.05, lab.stop).start()
        try:
            goal.wait()
        except Refused:
            lab.enable()
        print(shortfall, lab.status().state, flush=True)
    """)
    with served_lab.run_script(source) as script:
        assert served_lab.read_line(script) == f"the move ended: cancelled by python (pid {script.pid}) ENABLED"


def test_inherited_client_is_a_new_client_in_forked_child(served_lab):
    source = MOVING_SCRIPT.format(lease_s=5) + textwrap.dedent("""
        from steadyhand import Refused
        if os.fork() == 0:
            try:
                lab.continuum.move_jp([0, 0])
            except Refused as refusal:
                lab.close()
                os._exit(7 if "another client" in str(refusal) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]), goal.wait(0.1), flush=True)
    """)
    with served_lab.run_script(source) as script:
        assert served_lab.read_line(script) == "7 False"


def test_close_ends_calls_of_polling_threads(served_lab):
    source = textwrap.dedent("""
        import sys, threading, time
        from steadyhand import Client, SteadyhandError
        errors = []
        def poll_status(lab):
            try:
                while True:
                    lab.status()
            except SteadyhandError as error:
                errors.append(error)
        for index in range(40):
            with Client(sys.argv[1], timeout_s=600) as lab:
                threads = [threading.Thread(target=poll_status, args=(lab,)) for _ in range(2)]
                for thread in threads:
                    thread.start()
                time.sleep(index * 0.0005)
            for thread in threads:
                thread.join()
        print(len(errors), flush=True)
    """)
    with served_lab.run_script(source) as script:
        assert served_lab.read_line(script) == "80"


def test_close_interrupts_call_that_has_no_daemon(tmp_path):
    lab = Client(f"ipc://{tmp_path}/absent", timeout_s=600)
    threading.Timer(0.1, lab.close).start()
    with pytest.raises(SteadyhandError, match="has been closed"):
        lab.status()


@pytest.mark.parametrize("served_lab", ["tcp"], indirect=True)
def test_tcp_client_that_queues_requests_and_exits_does_not_abort_server(served_lab):
    with connect_plain_socket(served_lab.endpoint) as socket:
        for _ in range(3000):
            socket.send(msgspec.msgpack.encode({"op": "ping"}))
        time.sleep(0.1)
    time.sleep(0.7)  # three heartbeats, with the requests unread
    with connect_plain_socket(served_lab.endpoint) as socket:
        socket.send(msgspec.msgpack.encode({"op": "operate", "verb": "stop"}))
        served_lab.serve_until(lambda: served_lab.robot.state == "PAUSED")


@pytest.mark.parametrize("served_lab", ["tcp"], indirect=True)
def test_tcp_client_with_excessive_backlog_is_disconnected_and_others_are_not(served_lab, monkeypatch):
    monkeypatch.setattr(connections, "MAX_BACKLOG_BYTES", 100_000)
    with (
        connect_plain_socket(served_lab.endpoint) as owner,
        connect_plain_socket(served_lab.endpoint) as flooding_socket,
    ):
        owner.send(msgspec.msgpack.encode(MOVE))
        served_lab.serve_until(lambda: served_lab.robot.goal)
        with flooding_socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as disconnections:
            flooding_socket.linger = 0
            for _ in range(10_000):
                flooding_socket.send(msgspec.msgpack.encode({"op": "ping"}))
            time.sleep(0.2)
            served_lab.serve_until(lambda: disconnections.poll(0), timeout_s=10)
            flooding_socket.disable_monitor()
        assert served_lab.robot.get_status().activity == "move"


def test_ipc_client_with_heartbeats_that_queues_requests_and_exits_does_not_abort_server(served_lab):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.heartbeat_ivl = 10
        socket.heartbeat_timeout = 10_000
        socket.connect(served_lab.endpoint)
        for _ in range(60):
            socket.send(msgspec.msgpack.encode({"op": "ping"}))
            time.sleep(0.002)
        socket.send(msgspec.msgpack.encode({"op": "operate", "verb": "stop"}))
        for _ in range(20):
            served_lab.server.serve_request(wait=True)
        time.sleep(0.05)
    time.sleep(0.05)
    served_lab.serve_until(lambda: served_lab.robot.state == "PAUSED", timeout_s=10)
