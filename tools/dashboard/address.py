"""The dashboard's listening socket and secret address, and opening that in a browser."""

import contextlib
import html
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...configs.errors import InputError


class PageListener(NamedTuple):
    listener: socket.socket
    token: str
    address: str


@contextlib.contextmanager
def open_page_listener(port: int, open_page: bool, query: str = "") -> Iterator[PageListener]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}. Choose another --port") from None
    token = secrets.token_urlsafe(24)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/{query}#{token}"
    # Every user can read a browser's command line, so pass it a private file that redirects to `address`. The file is
    # in the home directory, because a sandboxed browser has a separate /tmp.
    with tempfile.TemporaryDirectory(prefix="steadyhand-", dir=Path.home() if open_page else None) as directory:
        if open_page:
            redirect_path = Path(directory, "dashboard.html")
            redirect_path.write_text(
                f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">', encoding="utf-8"
            )
            threading.Thread(target=webbrowser.open, args=(redirect_path.as_uri(),), daemon=True).start()
        yield PageListener(listener, token, address)
