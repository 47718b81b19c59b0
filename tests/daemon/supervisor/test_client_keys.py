"""Authentication on a loopback TCP command socket."""

import contextlib
import logging

import pytest
import zmq
from click.testing import CliRunner

from steadyhand.daemon.api.transport import configure_curve_client
from steadyhand.daemon.supervisor.server.listener import create_command_socket, listen_on_endpoint
from steadyhand.tools import keys

pytestmark = pytest.mark.real_clock


@pytest.fixture
def key_directory(tmp_path):
    for client_name in ("laptop", "tablet"):
        assert CliRunner().invoke(keys.command, [str(tmp_path), client_name]).exit_code == 0
    return tmp_path


@contextlib.contextmanager
def start_server(key_directory):
    """Yields a function that returns whether the named client passes the handshake."""

    def is_admitted(client_name):
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with context.socket(zmq.DEALER) as client, client.get_monitor_socket(events) as monitor:
            configure_curve_client(client, key_directory / f"for-{client_name}")
            client.connect(server.last_endpoint.decode())
            assert monitor.poll(20_000)
            event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
            client.disable_monitor()
        return event == zmq.EVENT_HANDSHAKE_SUCCEEDED

    with (
        zmq.Context() as context,
        create_command_socket(context) as server,
        listen_on_endpoint(server, "tcp://127.0.0.1:*", key_directory),
    ):
        yield is_admitted


@pytest.mark.parametrize("content", [b"", b"public-key\n", b'public-key = "short"\n', bytes(range(256)), None])
def test_invalid_key_file_is_logged_once_and_other_clients_are_admitted(key_directory, caplog, monkeypatch, content):
    monkeypatch.setattr(logging.getLogger("steadyhand"), "propagate", True)
    invalid_path = key_directory / "clients/invalid.key"
    invalid_path.mkdir() if content is None else invalid_path.write_bytes(content)
    with start_server(key_directory) as is_admitted:
        assert is_admitted("laptop")
        assert is_admitted("tablet")
    assert sum(str(invalid_path) in message for message in caplog.messages) == 1


def test_deleted_and_added_keys_take_effect_without_restart(key_directory):
    with start_server(key_directory) as is_admitted:
        assert is_admitted("tablet")
        (key_directory / "clients/tablet.key").unlink()
        CliRunner().invoke(keys.command, [str(key_directory), "desktop"])
        assert not is_admitted("tablet")
        assert is_admitted("desktop")
        assert is_admitted("laptop")
