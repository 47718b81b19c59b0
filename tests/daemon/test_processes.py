"""Real processes and sockets. These tests check behaviour; `steadyhand bench reaction` measures latency."""

import contextlib
import functools
import json
import os
import re
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
import waiting
import zmq

from steadyhand import Client, NoDaemon, Refused, SteadyhandError
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.messages import MAX_ATTACHMENT_BYTES
from steadyhand.daemon.supervisor.ring_registry import make_rings
from steadyhand.tools import launch

pytestmark = pytest.mark.processes
LONG_WATCHDOG_SETTINGS = ["daemon.watchdog_s=1", "recording.enabled=false"]


wait_until = functools.partial(waiting.wait_until, timeout_s=30, poll_interval_s=0.01)


def run_cli(*arguments):
    return subprocess.run([sys.executable, "-m", "steadyhand", *arguments], capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def lab_daemon():
    with launch.run_daemon("sim-lab", LONG_WATCHDOG_SETTINGS) as daemon:
        yield daemon


@pytest.fixture
def lab(lab_daemon):
    with Client(lab_daemon.endpoint, timeout_s=10) as client:
        client.enable()
        yield client
        client.stop()


@contextlib.contextmanager
def connect_raw_socket(endpoint, socket_type=zmq.DEALER):
    with zmq.Context() as context, context.socket(socket_type) as socket:
        socket.linger = 0
        socket.rcvtimeo = 10_000
        socket.connect(endpoint)
        yield socket


def test_readme_script_runs_unmodified(lab_daemon, lab, tmp_path):
    script = re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
    rows = "".join(f"{t:.2f},{np.sin(6 * t):.3f},0,0\n" for t in np.arange(0, 1, 0.04))
    (tmp_path / "heart.csv").write_text("t,x,y,z\n" + rows)
    lab.disable()
    environment = {**os.environ, "STEADYHAND_ENDPOINT": lab_daemon.endpoint}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert [float(number) for number in re.findall(r"\d\.\d*", printed)] == pytest.approx([0.5, 0.35], abs=0.01)
    assert printed.endswith("ENABLED\n")
    assert lab.status().state == "PAUSED"


@pytest.mark.parametrize("loop", ["continuum", "servo", "arm", "stylus", "tissue"])
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stalled"])
def test_failed_loop_faults_its_robot_pauses_others_and_restarts(lab_daemon, lab, loop, signal_number):
    robot = "arm" if loop in ("servo", "stylus") else loop
    pid = lab.status().loops[loop].pid
    os.kill(pid, signal_number)
    wait_until(lambda: lab.status().loops[loop].pid not in (pid, None))
    robots = lab.status().robots
    assert f"the {loop} loop {'stalled' if signal_number == signal.SIGSTOP else ''}" in robots[robot].fault.cause
    assert {name: robot_status.state for name, robot_status in robots.items() if robot_status.state != "PAUSED"} == {
        robot: "FAULT"
    }
    assert pid not in lab_daemon.list_pids()
    lab.enable()
    assert lab.status().state == "ENABLED"


@pytest.mark.parametrize(
    "signal_number",
    [
        pytest.param(signal.SIGKILL, id="killed"),
        pytest.param(signal.SIGSTOP, id="stalled", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, id="ended", marks=pytest.mark.slow),
    ],
)
def test_supervisor_failure_leads_to_safe_state_and_exit_of_all_processes(signal_number):
    rings = make_rings(load_rig("sim-lab"))
    with (
        launch.run_daemon("sim-lab", ["daemon.watchdog_s=0.5", "continuum.limits.relax_speed_m_s=0.1"]) as daemon,
        Client(daemon.endpoint, timeout_s=10) as lab,
    ):
        taps = {name: daemon.attach_ring(rings[name]) for name in ("continuum", "tissue", "stylus")}
        lab.enable()
        lab.continuum.move_jp([0, 0.8]).wait()
        lab.tissue.play()
        lab.sleep(0.3)
        loops = {loop.pid for loop in lab.status().loops.values()}
        daemon.process.send_signal(signal_number)
        wait_until(lambda: not loops & set(daemon.list_pids()))
        last_records = {name: np.frombuffer(ring.read_latest(), ring.dtype)[0] for name, ring in taps.items()}
        assert not any(record["powered"] for record in last_records.values())
        assert last_records["continuum"]["command"]["tension_n"][:3] == pytest.approx(0.5)
        assert not last_records["tissue"]["command"]["velocity_rad_s"].any()
        assert not last_records["stylus"]["command"]["force_n"].any()
        if signal_number == signal.SIGSTOP:
            daemon.process.send_signal(signal.SIGCONT)
            wait_until(lambda: {robot.state for robot in lab.status().robots.values()} == {"FAULT"})
            daemon.process.terminate()
        assert daemon.process.wait(30) == (-9 if signal_number == signal.SIGKILL else 0)
        wait_until(lambda: not daemon.list_pids())


def test_suspending_process_group_ends_move_without_jump_or_fault(lab_daemon, lab):
    goal = lab.arm.move_cr([0.05, 0, 0], duration_s=3)
    truth = lab.watch("truth/arm")
    lab.sleep(0.5)
    os.killpg(lab_daemon.process.pid, signal.SIGSTOP)
    time.sleep(1.5)
    os.killpg(lab_daemon.process.pid, signal.SIGCONT)
    with pytest.raises(Refused, match="did not run for"):
        goal.wait()
    lab.sleep(0.5)
    assert np.ptp(truth.read()["marker_m"][:, 0]) < 0.02  # the move would have reached 0.048 m
    assert lab.status().state == "ENABLED"


def test_terminated_loop_relaxes_slowly_before_it_is_replaced(lab_daemon, lab):
    lab.continuum.move_jp([0, 0.4]).wait()
    pid = lab.status().loops["continuum"].pid
    records = lab.watch("continuum")
    os.kill(pid, signal.SIGTERM)
    chunks = []
    wait_until(lambda: chunks.append(records.read()) or lab.status().loops["continuum"].pid not in (pid, None))
    ticks = np.concatenate([*chunks, records.read()])
    tensions_n = ticks["command"]["tension_n"][:, :3]
    relaxing = ticks[(ticks["powered"] == 0) & tensions_n.any(axis=1)]  # the new process has commanded nothing
    assert relaxing["now_ns"][-1] - relaxing["now_ns"][0] > 1e9  # 40 mm at 25 mm/s
    assert relaxing["command"]["tension_n"][-1, :3] == pytest.approx(0.5)
    assert "received SIGTERM" in lab.status().robots["continuum"].fault.cause


def test_killing_client_cancels_its_goal(lab_daemon, lab):
    lab.continuum.move_jp([0, 0]).wait()
    lab.stop(), lab.resume()
    command = ["move", "continuum", "0", "1.5", "--duration", "60", "--endpoint", lab_daemon.endpoint]
    with subprocess.Popen([sys.executable, "-m", "steadyhand", *command]) as client_process:
        wait_until(lambda: lab.status().robots["continuum"].activity == "move")
        with pytest.raises(Refused, match="another client"):
            lab.continuum.move_jp([0, 0])
        client_process.kill()
    wait_until(lambda: not lab.status().robots["continuum"].owned)
    wait_until(lambda: not lab.newest("continuum")["busy"])
    assert lab.continuum.setpoint_js().position[1] < 0.5


def test_stop_from_another_thread_ends_wait(lab):
    goal = lab.continuum.move_jp([0, 1.5], duration_s=60)
    threading.Timer(0.2, lab.stop).start()
    with pytest.raises(Refused, match="stopped"):
        goal.wait()


def test_cli_operates_daemon(lab_daemon, lab):
    endpoint_arguments = ["--endpoint", lab_daemon.endpoint]
    assert json.loads(run_cli("disable", "--json", *endpoint_arguments).stdout)["state"] == "DISABLED"
    refused = run_cli("move", "continuum", "-0.5", "0.3", *endpoint_arguments)
    assert (refused.returncode, refused.stderr) == (2, "Error: continuum is DISABLED: enable it first\n")
    assert (
        run_cli("enable", "continuum", *endpoint_arguments).stdout
        == "continuum ENABLED, arm DISABLED, tissue DISABLED\n"
    )
    assert run_cli("move", "continuum", "-0.5", "0.3", *endpoint_arguments).stdout.startswith("continuum is at -0.")
    assert set(json.loads(run_cli("status", "--json", *endpoint_arguments).stdout)["loops"]["arm"]["lateness_us"]) >= {
        "p50",
        "p999",
    }
    assert "sim-lab: ENABLED" in run_cli("status", *endpoint_arguments).stdout


def test_invalid_flooding_and_oversized_requests_do_not_block_other_clients(lab_daemon, lab):
    with connect_raw_socket(lab_daemon.endpoint) as flooding_socket:
        flooding_socket.send(b"\xc1junk")
        assert "bad request" in msgspec.msgpack.decode(flooding_socket.recv())["error"]
        flooding_socket.send_multipart([b"x"] * 50)
        assert "bad request" in msgspec.msgpack.decode(flooding_socket.recv_multipart()[-1])["error"]
        with contextlib.suppress(zmq.Again):
            for _ in range(5000):  # without reading any reply
                flooding_socket.send(msgspec.msgpack.encode({"op": "status"}), zmq.DONTWAIT)
        with connect_raw_socket(lab_daemon.endpoint) as oversized_socket:
            oversized_socket.send(bytes(MAX_ATTACHMENT_BYTES + 1), copy=False)
            assert not oversized_socket.poll(300)
        lab.stop()
    assert lab.status().state == "PAUSED"


def test_req_socket_works_and_status_is_framed_for_plotjuggler(lab_daemon):
    with connect_raw_socket(lab_daemon.endpoint, zmq.REQ) as request_socket:
        request_socket.send(msgspec.msgpack.encode({"op": "status"}))
        assert msgspec.msgpack.decode(request_socket.recv())["result"]["rig"] == "sim-lab"
    with connect_raw_socket(lab_daemon.endpoint + ".status", zmq.SUB) as subscriber:
        subscriber.subscribe(b"")
        messages_by_topic = {}
        while len(messages_by_topic) < 6:
            topic, payload, stamp = subscriber.recv_multipart()
            messages_by_topic[topic] = msgspec.msgpack.decode(payload)
            assert float(stamp) == pytest.approx(messages_by_topic[topic]["timestamp"], abs=1e-5)
    assert messages_by_topic[b"status"]["timestamp"] == pytest.approx(time.time_ns() / 1e9, abs=30)
    assert messages_by_topic[b"status"]["state_code"] in range(4)
    assert len(messages_by_topic[b"arm"]["reading"]["position_rad"]) == 6


def test_sockets_have_mode_660_and_second_daemon_is_refused(lab_daemon, lab):
    for suffix in ("", ".status"):
        assert stat.S_IMODE(Path(lab_daemon.endpoint.removeprefix("ipc://") + suffix).stat().st_mode) == 0o660
    second = run_cli("run", "sim-continuum", "--endpoint", lab_daemon.endpoint)
    assert (second.returncode, "another daemon is running" in second.stderr) == (2, True)
    with Client(lab_daemon.endpoint, timeout_s=10) as new_client:
        assert new_client.status().rig == "sim-lab"


@pytest.mark.slow
def test_timed_out_request_is_not_executed_by_later_daemon(tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/c"
    with Client(endpoint, timeout_s=0.3) as early_client:
        with pytest.raises(NoDaemon, match=r"no daemon answered at .* `steadyhand run`"):
            early_client.enable()
        with (
            launch.run_daemon("sim-continuum", LONG_WATCHDOG_SETTINGS, endpoint=endpoint) as daemon,
            Client(endpoint) as lab,
        ):
            daemon.process.send_signal(signal.SIGSTOP)
            with pytest.raises(NoDaemon):
                early_client.enable()
            daemon.process.send_signal(signal.SIGCONT)
            time.sleep(0.5)
            assert lab.status().state != "ENABLED"


@pytest.mark.slow
def test_invalid_model_aborts_startup_and_error_names_file(tmp_path):
    (tmp_path / "junk.onnx").write_text("junk")
    settings = [f"servo.predictor={tmp_path}/junk.onnx", *LONG_WATCHDOG_SETTINGS]
    with pytest.raises(InputError, match=r"junk\.onnx"), launch.run_daemon("sim-teleop", settings):
        pass


@pytest.mark.slow
def test_tcp_requires_keys_and_accepts_only_authorized_clients(tmp_path):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as probe_socket:
        endpoint = f"tcp://127.0.0.1:{probe_socket.bind_to_random_port('tcp://127.0.0.1')}"
    assert "TCP needs keys" in run_cli("run", "sim-continuum", "--endpoint", endpoint).stderr
    for client in ("laptop", "revoked"):
        assert run_cli("keys", str(tmp_path), client).returncode == 0
    assert run_cli("keys", str(tmp_path), "laptop").returncode == 2
    assert stat.S_IMODE((tmp_path / "server.key_secret").stat().st_mode) == 0o600
    (tmp_path / "clients/revoked.key").unlink()
    settings = [f"daemon.keys={tmp_path}", *LONG_WATCHDOG_SETTINGS]
    with pytest.MonkeyPatch.context() as patch:
        with pytest.raises(SteadyhandError, match="TCP needs keys"):
            Client(endpoint).status()
        patch.setenv("STEADYHAND_KEYS", str(tmp_path / "for-laptop"))
        with launch.run_daemon("sim-continuum", settings, endpoint=endpoint), Client(endpoint) as lab:
            with pytest.raises(NoDaemon):
                Client(endpoint, keys=tmp_path / "for-revoked", timeout_s=0.5).enable()
            with connect_raw_socket(endpoint) as unauthenticated_socket:
                with contextlib.suppress(zmq.Again):  # already rejected, so a blocking send would never return
                    unauthenticated_socket.send(
                        msgspec.msgpack.encode({"op": "operate", "verb": "enable"}), zmq.DONTWAIT
                    )
                assert not unauthenticated_socket.poll(300)
            assert lab.status().state == "DISABLED"
            lab.enable()
            assert lab.continuum.move_jp([0, 0.1]).wait()


@pytest.mark.slow
def test_demo_prints_one_json_document_with_public_keys():
    document = json.loads(run_cli("demo", "--duration", "2", "--json", "--set", "daemon.watchdog_s=1").stdout)
    assert set(document["loops"]["continuum"]) >= {"rate_hz", "ticks", "missed", "lateness_us", "compute_us"}
    assert set(document["continuum"]) >= {"rms_error_mrad", "network_share"}
    assert document["servo"]["uncompensated_rms_error_mm"] > 0.1
