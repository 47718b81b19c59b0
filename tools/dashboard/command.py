"""`steadyhand dashboard`."""

import click

from ..options import endpoint_option
from .address import open_page_listener


@click.command(epilog="Example: steadyhand dashboard --port 8700 --no-open")
@endpoint_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. With 0, any free one.")
@click.option("--open/--no-open", "open_page", default=True, help="Open the page in a browser.")
def command(endpoint: str | None, port: int, open_page: bool) -> None:
    """Serve a page that shows the lab and operates it, until Ctrl-C. Whoever has its address can move the robots."""
    from aiohttp import web

    from .server import create_application

    with open_page_listener(port, open_page) as page:
        click.echo(f"Dashboard: {page.address}")
        application = create_application(endpoint, page.token)
        web.run_app(application, sock=page.listener, print=None, access_log=None, shutdown_timeout=3)
