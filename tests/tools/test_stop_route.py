"""`steadyhand stop` reaches a demo, and a demo leaves another daemon's endpoint alone."""

import shlex
import socket
import subprocess
import sys

import pytest
import waiting
import zmq

from steadyhand import Client
from steadyhand.daemon.api import endpoints
from steadyhand.daemon.supervisor.server.listener import listen_on_endpoint
from steadyhand.tools import launch
from steadyhand.tools.stop_route import format_stop_command, link_default_endpoint

DEMO_ARGUMENTS = "demo", "sim-continuum", "--set=daemon.watchdog_s=2", "--set=continuum.rate_hz=500", "--duration=600"


@pytest.fixture
def default_path(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("e")
    monkeypatch.setenv("STEADYHAND_ENDPOINT", f"ipc://{directory}/command")
    return directory / "command"


@pytest.mark.processes
@pytest.mark.slow
def test_stop_without_options_stops_demo(default_path, tmp_path):
    log_path = tmp_path / "log"
    with log_path.open("wb") as log, launch.run_command(*DEMO_ARGUMENTS, output=log) as demo:
        waiting.wait_until(lambda: "Running" in log_path.read_text() or demo.poll() is not None, 240)
        with Client(timeout_s=10) as client:
            waiting.wait_until(lambda: client.status().robots["continuum"].activity == "play", 60)
            assert client.status().robots["continuum"].owner == "steadyhand demo"
        subprocess.run([sys.executable, "-m", "steadyhand", "stop"], capture_output=True, check=False)
        demo.wait(60)
    assert "did not finish: stopped by steadyhand stop" in log_path.read_text()
    assert not default_path.is_symlink()


def test_link_leaves_live_daemon_socket_alone(default_path, tmp_path):
    with (
        zmq.Context() as context,
        context.socket(zmq.ROUTER) as router,
        listen_on_endpoint(router, endpoints.resolve_endpoint(), None),
    ):
        inode = default_path.lstat().st_ino
        with link_default_endpoint(f"ipc://{tmp_path}/demo") as is_linked:
            assert not is_linked
        assert default_path.lstat().st_ino == inode


def test_link_replaces_stale_socket_or_link_and_excludes_second_demo(default_path, tmp_path):
    with socket.socket(socket.AF_UNIX) as stale_socket:
        stale_socket.bind(str(default_path))
    for name in ("first", "second"):
        with link_default_endpoint(f"ipc://{tmp_path}/{name}"), link_default_endpoint("ipc:///other") as is_linked:
            assert not is_linked
            assert default_path.readlink() == tmp_path / name
        default_path.symlink_to(tmp_path / "deleted")


def test_link_keeps_regular_file(default_path, tmp_path):
    default_path.write_text("data")
    with link_default_endpoint(f"ipc://{tmp_path}/demo") as is_linked:
        assert not is_linked
    assert default_path.read_text() == "data"


def test_link_leaves_service_path_free(default_path, tmp_path, monkeypatch):
    monkeypatch.setattr(endpoints, "SERVICE_SOCKET", default_path)
    with link_default_endpoint(f"ipc://{tmp_path}/demo") as is_linked:
        assert not is_linked
        assert not list(default_path.parent.iterdir())


def test_stop_command_names_endpoint_unless_it_is_the_default(tmp_path, monkeypatch):
    monkeypatch.delenv("STEADYHAND_ENDPOINT")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("STEADYHAND_KEYS", "/my keys")
    monkeypatch.setattr(endpoints, "SERVICE_SOCKET", tmp_path / "absent/command")
    endpoint = f"ipc://{tmp_path}/a b"
    assert shlex.split(format_stop_command(endpoint)) == ["steadyhand", "stop", "--endpoint", endpoint]
    with link_default_endpoint(endpoint):
        assert format_stop_command(endpoint) == format_stop_command(None) == "steadyhand stop"
    expected = "STEADYHAND_KEYS='/my keys' steadyhand stop --endpoint tcp://127.0.0.1:5555"
    assert format_stop_command("tcp://127.0.0.1:5555") == expected
