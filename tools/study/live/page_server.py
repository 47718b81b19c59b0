"""Serves the dashboard with the task's panel, on a thread of its own."""

import asyncio
import contextlib
import functools
import socket
import threading
from collections.abc import Iterator

import msgspec
from aiohttp import WSMsgType, web

from ...dashboard.address import open_page_listener
from ...dashboard.server import create_application
from .console import Console, PageReply
from .options import LiveOptions

_FRAME_INTERVAL_S = 0.02
_MAX_REPLY_BYTES = 1024
_decode_reply = msgspec.json.Decoder(PageReply).decode
_encode_state = msgspec.json.Encoder(enc_hook=lambda array: array.round(6).tolist()).encode


@contextlib.contextmanager
def serve_task_page(console: Console, options: LiveOptions) -> Iterator[str]:
    """Yields the page's address."""
    with (
        open_page_listener(options.port, options.open_page, query="?task") as page,
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        application = create_application(options.endpoint, page.token, functools.partial(_serve_socket, console))
        finished = asyncio.Event()
        thread = threading.Thread(
            target=loop.run_until_complete, args=(_run_server(application, page.listener, finished),), name="task page"
        )
        thread.start()
        try:
            yield page.address
        finally:
            loop.call_soon_threadsafe(finished.set)
            thread.join()


async def _run_server(application: web.Application, listener: socket.socket, finished: asyncio.Event) -> None:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.3)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await finished.wait()
    await runner.cleanup()


async def _serve_socket(console: Console, request: web.Request) -> web.StreamResponse:
    """Each reply without a hand or a confirmation requests the next state, so a slow page never shows old ones."""
    web_socket = web.WebSocketResponse(max_msg_size=_MAX_REPLY_BYTES, compress=False)
    await web_socket.prepare(request)
    is_requested = asyncio.Event()

    async def send_states() -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                is_requested.clear()
                await web_socket.send_str(_encode_state(console.describe_state()).decode())
                await asyncio.sleep(_FRAME_INTERVAL_S)
                await is_requested.wait()

    sender = asyncio.create_task(send_states())
    try:
        async for message in web_socket:
            if message.type == WSMsgType.TEXT:
                reply = _decode_reply(message.data)
                console.receive_reply(reply)
                if reply.hand is None and reply.confirmed_prompt_id is None:
                    is_requested.set()
    except msgspec.DecodeError as error:
        await web_socket.close(message=f"bad request: {error}".encode()[:120])
    finally:
        sender.cancel()
    return web_socket
