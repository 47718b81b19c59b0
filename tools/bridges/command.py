"""The commands that run the bridges."""

import logging

import click

from ...daemon.api.client import Client
from ...hal.drivers.ros.process import DEFAULT_PYTHON
from ..options import POSITIVE, endpoint_option
from .commander import ClientFactory

_commands_option = click.option(
    "--commands", "accepts_commands", is_flag=True, help="Let peers enable and move the robots."
)
_rate_option = click.option(
    "--rate", "max_rate_hz", type=POSITIVE, help="The most samples a second of each device.  [default: every tick]"
)


def _make_client_factory(endpoint: str | None) -> ClientFactory:
    return lambda name: Client(endpoint, name=name)


def _log_to_terminal() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)


@click.command(epilog="Example: steadyhand igtl --rate 60 --commands")
@endpoint_option
@click.option("--host", default="127.0.0.1", help="The address to listen on. OpenIGTLink has no authentication.")
@click.option("--port", type=click.IntRange(0, 65535), default=18944, help="With 0, any free one.")
@_rate_option
@_commands_option
def igtl(endpoint: str | None, host: str, port: int, max_rate_hz: float | None, accepts_commands: bool) -> None:
    """Serve poses, shapes and states over OpenIGTLink, as for 3D Slicer, until Ctrl-C."""
    from .igtl_server import IgtlServer
    from .session import run_sessions

    _log_to_terminal()
    server = IgtlServer(host, port, _make_client_factory(endpoint) if accepts_commands else None)
    run_sessions(endpoint, max_rate_hz, server.serve)


@click.command(epilog="Example: steadyhand ros --commands")
@endpoint_option
@click.option(
    "--python",
    default=DEFAULT_PYTHON,
    envvar="STEADYHAND_ROS_PYTHON",
    show_envvar=True,
    help="The Python that has rclpy.",
)
@click.option("--network", "uses_network", is_flag=True, help="Discover nodes on other machines too.")
@_rate_option
@_commands_option
def ros(
    endpoint: str | None, python: str, uses_network: bool, max_rate_hz: float | None, accepts_commands: bool
) -> None:
    """Publish CRTK's topics, /joint_states and TF to ROS 2, until Ctrl-C. Source ROS's setup.bash first."""
    from .ros_bridge import serve_ros
    from .session import run_sessions

    _log_to_terminal()
    connect_client = _make_client_factory(endpoint) if accepts_commands else None
    run_sessions(endpoint, max_rate_hz, lambda feed: serve_ros(feed, python, uses_network, connect_client))
