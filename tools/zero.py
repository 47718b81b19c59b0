"""The command that zeroes a force sensor."""

import click

from ..daemon.api.client import Client
from ..daemon.api.robots import SensorHandle
from .options import endpoint_option


@click.command(epilog="Example: steadyhand zero sensor")
@click.argument("sensor", default="sensor")
@click.option("--yes", is_flag=True, help="The tool touches nothing, even if the sensor measures a force.")
@endpoint_option
def command(sensor: str, yes: bool, endpoint: str | None) -> None:
    """Take the present force on SENSOR, less the tool's weight, as its bias. It is refused near the tissue."""
    with Client(endpoint) as client:
        handle = client[sensor]
        if not isinstance(handle, SensorHandle):
            raise click.UsageError(f"{sensor} is not a sensor")
        bias = handle.zero(confirm=yes)
    click.echo(f"{sensor} is zeroed. Its bias is {', '.join(f'{force_n:.3f}' for force_n in bias.force)} N.")
