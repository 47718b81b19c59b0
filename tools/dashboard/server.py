"""The dashboard's HTTP routes. Those that carry data or commands need the token."""

import asyncio
import hmac
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from .feed import BlindedFeed, PageFeed
from .page import PageSession

MAX_UPLOAD_BYTES = 32 * 2**20
_STATIC_DIRECTORY = Path(__file__).parent / "static"
_HEADERS = {
    # Forbid framing (clickjacking) and resources from other origins.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_ACTION_BYTES = 4096


def create_application(endpoint: str | None, token: str, serve_task: Handler | None = None) -> web.Application:
    """`serve_task` is the WebSocket of a live study's panel. With it, pages receive only a `BlindedFeed`."""
    pages: dict[str, PageSession] = {}

    def check_authorised(request: web.Request) -> None:
        # A browser lets any site open a WebSocket or post a form, but sends that site in the Origin header.
        if request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="Only the dashboard's own page may connect.")
        if not hmac.compare_digest(request.query.get("token", "").encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the address that `steadyhand dashboard` printed.")

    async def serve_index(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC_DIRECTORY / "index.html")

    async def serve_socket(request: web.Request) -> web.StreamResponse:
        check_authorised(request)
        socket = web.WebSocketResponse(heartbeat=30.0, max_msg_size=_MAX_ACTION_BYTES, compress=False)
        if not socket.can_prepare(request):
            return web.Response(text="The token is valid.")
        await socket.prepare(request)
        page = PageSession(socket, endpoint, BlindedFeed if serve_task else PageFeed)
        pages[page.page_id] = page
        try:
            await page.serve()
        finally:
            del pages[page.page_id]
        return socket

    async def receive_upload(request: web.Request) -> web.StreamResponse:
        check_authorised(request)
        if not (page := pages.get(request.match_info["page_id"])):
            raise web.HTTPNotFound(text="the page's connection has closed")
        page.uploads[request.match_info["robot"]] = await request.read()
        return web.Response()

    async def serve_task_socket(request: web.Request) -> web.StreamResponse:
        check_authorised(request)
        if not serve_task:
            raise web.HTTPNotFound(text="this dashboard runs no study")
        return await serve_task(request)

    async def close_sockets(app: web.Application) -> None:
        await asyncio.gather(*(page.socket.close() for page in list(pages.values())))

    # aiohttp refuses a body of exactly client_max_size.
    app = web.Application(middlewares=[_require_loopback_host], client_max_size=MAX_UPLOAD_BYTES + 1)
    app.router.add_get("/", serve_index)
    app.router.add_route("*", "/live", serve_socket)
    app.router.add_get("/task", serve_task_socket)
    app.router.add_post("/upload/{page_id}/{robot}", receive_upload)
    app.router.add_static("/static", _STATIC_DIRECTORY)
    app.on_shutdown.append(close_sockets)
    return app


@web.middleware
async def _require_loopback_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.url.host not in ("127.0.0.1", "localhost"):  # prevents DNS rebinding
        raise web.HTTPForbidden(text="Use 127.0.0.1.")
    response = await handler(request)
    if not response.prepared:
        response.headers.update(_HEADERS)
    return response
