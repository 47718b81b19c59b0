"""The dashboard's server, with a WebSocket client in place of the page."""

import asyncio
import contextlib
import threading
import time

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from steadyhand.daemon.api.messages import OperateRequest, Reply
from steadyhand.daemon.api.transport import SocketTransport
from steadyhand.tools.dashboard.server import MAX_UPLOAD_BYTES, create_application

pytestmark = pytest.mark.real_clock


class StubDaemon:
    """Records each verb. It refuses every request at once, except `enable`, which blocks until `released` is set."""

    def __init__(self):
        self.verbs = []
        self.released = threading.Event()

    def answer_request(self, request, attachment=b""):
        if isinstance(request, OperateRequest):
            self.verbs.append(request.verb)
            if request.verb == "enable":
                self.released.wait(60)
                return Reply()
        return Reply(error="refused")


@pytest.fixture
def daemon(monkeypatch):
    stub = StubDaemon()
    monkeypatch.setattr(SocketTransport, "call", stub.answer_request)
    return stub


@contextlib.asynccontextmanager
async def open_session(endpoint):
    async with TestServer(create_application(endpoint, "secret")) as server:
        origin = str(server.make_url("")).rstrip("/")
        async with aiohttp.ClientSession(origin, headers={"Origin": origin}) as session:
            yield session


async def receive_field(socket, key):
    async with asyncio.timeout(60):
        while key not in (message := await socket.receive_json()):
            pass
    return message[key]


def test_stale_commands_are_dropped_and_stale_stop_is_obeyed(daemon, endpoint):

    async def run_scenario():
        async with open_session(endpoint) as session:
            socket = await session.ws_connect("/live?token=secret")
            stamp_s = await receive_field(socket, "heartbeat_s") - 6
            for action in [
                {"do": "motion", "robot": "tissue", "label": "Play heartbeat"},
                {"do": "motion", "robot": "arm", "label": "+x"},
                *({"do": "operate", "verb": verb, "robot": "arm"} for verb in ("enable", "resume", "disable")),
            ]:
                await socket.send_json(action | {"stamp_s": stamp_s})
                assert "was dropped: it reached the server" in await receive_field(socket, "error")
            await socket.send_json({"do": "motion", "robot": "tissue", "label": "Play heartbeat"})
            assert "missing required field `stamp_s`" in await receive_field(socket, "error")
            await socket.send_json({"do": "operate", "verb": "stop", "stamp_s": stamp_s})
            assert await receive_field(socket, "error") == "refused"

    asyncio.run(run_scenario())
    assert daemon.verbs == ["stop"]


def test_stop_overtakes_unfinished_upload_and_blocked_command(daemon, endpoint, monkeypatch):
    for module in ("page", "lease"):
        monkeypatch.setattr(f"steadyhand.tools.dashboard.{module}.PAGE_TIMEOUT_S", 60.0)

    async def generate_body():
        yield b"0,0,0\n"
        await asyncio.to_thread(daemon.released.wait, 60)

    async def run_scenario():
        async with open_session(endpoint) as session:
            socket = await session.ws_connect("/live?token=secret")
            upload_path = f"/upload/{(await receive_field(socket, 'session'))['page_id']}/tissue?token=secret"
            upload = asyncio.create_task(session.post(upload_path, data=generate_body()))
            for verb in ("enable", "resume", "stop"):
                await socket.send_json({"do": "operate", "verb": verb, "robot": "arm", "stamp_s": time.monotonic()})
                while not daemon.verbs:
                    await asyncio.sleep(0.01)
            await receive_field(socket, "error")
            assert daemon.verbs == ["enable", "stop"]
            assert not upload.done()
            daemon.released.set()
            assert (await upload).status == 200
            assert await receive_field(socket, "error") == 'a command for arm was cancelled: "stop" came after it'

    asyncio.run(run_scenario())
    assert daemon.verbs == ["enable", "stop"]


@pytest.mark.filterwarnings("ignore:Sending a large body")
def test_only_own_page_with_token_may_connect_or_upload(endpoint):
    async def get_socket_status(session, path, headers):
        try:
            async with session.ws_connect(path, headers=headers) as socket:
                return "no daemon answered" in await receive_field(socket, "outage") and 101
        except aiohttp.WSServerHandshakeError as error:
            return error.status

    async def run_scenario():
        async with open_session(endpoint) as session:
            origin = session.headers.pop("Origin")
            port = origin.rpartition(":")[2]
            own_headers = {"Origin": origin}
            assert await get_socket_status(session, "/live?token=secret", own_headers) == 101
            socket = await session.ws_connect("/live?token=secret", headers=own_headers)
            upload_path = f"/upload/{(await receive_field(socket, 'session'))['page_id']}/tissue"
            for query, headers in [
                ("", own_headers),
                ("?token=secreé", own_headers),
                ("?token=secret", {}),
                ("?token=secret", {"Origin": "http://other.example"}),
                ("?token=secret", {"Origin": f"http://other.example:{port}", "Host": f"other.example:{port}"}),
            ]:
                assert await get_socket_status(session, f"/live{query}", headers) == 403
                assert (await session.post(upload_path + query, headers=headers)).status == 403
            for size, expected_status in [(MAX_UPLOAD_BYTES, 200), (MAX_UPLOAD_BYTES + 2, 413)]:
                response = await session.post(f"{upload_path}?token=secret", headers=own_headers, data=bytes(size))
                assert response.status == expected_status

    asyncio.run(run_scenario())
