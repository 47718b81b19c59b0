"""`steadyhand calibrate gluon` and `steadyhand release`: the commands during which a person must support the Gluon."""

from pathlib import Path

import click

from ...configs.arms import TissueCalibration, TissueConfig
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...daemon.api.client import Client
from ..daemon_rig import fetch_rig, require_device
from ..options import PATH, device_option, endpoint_option
from .readiness import require_idle_status

_yes_option = click.option("--yes", is_flag=True, help="Confirm that the arm is supported, without being asked.")


@click.command(epilog="Example: steadyhand calibrate gluon --output gluon-zero.toml")
@click.option("--output", type=PATH, required=True, help="The calibration file to write.")
@click.option("--keep-zero", is_flag=True, help="Keep the actuators' current zero, and only write the file.")
@device_option
@_yes_option
@endpoint_option
def command(output: Path, keep_zero: bool, device_name: str | None, yes: bool, endpoint: str | None) -> None:
    """Make the Gluon's present pose its zero: straight up, with the flange facing along its base's -y.

    Bring it there first: by hand after `steadyhand release`, or with `steadyhand jog tissue`. Each joint lets go for
    a moment, and the zero is saved in its actuator. The arm holds itself afterwards.
    """
    check_writable(output)
    question = "Is the Gluon straight up, and is somebody holding it? Its old zero will be lost"
    if keep_zero:
        question = "Do the angles that `steadyhand status` shows match the Gluon's pose?"
    with Client(endpoint) as client:
        name, identity = _identify_device(client, device_name)
        if not yes:
            click.confirm(f"{name}: {question}", abort=True, err=True)
        if not keep_zero:
            client.robot(name).service("zero", confirm=True)
        TissueCalibration(device=identity).save(output)
        client.tune({f"{name}.calibration": output})
    click.echo(f'Wrote and loaded {output}. To keep it, add calibration = "{output.absolute()}" to [{name}].')


@click.command(epilog="Example: steadyhand release")
@device_option
@_yes_option
@endpoint_option
def release(device_name: str | None, yes: bool, endpoint: str | None) -> None:
    """Switch the Gluon's actuators off. It has no brakes, so it falls unless it is supported.

    Do this before cutting its power, or it may lose its zero.
    """
    with Client(endpoint) as client:
        name = _identify_device(client, device_name)[0]
        if not yes:
            click.confirm(
                f"{name}: The Gluon will go limp. Is somebody holding it, or is it on a rest?", abort=True, err=True
            )
        client.robot(name).service("release", confirm=True)
    click.echo("The Gluon is released.")


def _identify_device(client: Client, device_name: str | None) -> tuple[str, str]:
    """Return the name of the selected tissue arm, and its driver's identity."""
    name = require_device(fetch_rig(client), TissueConfig, device_name).name
    if not (identity := require_idle_status(client, name).loops[name].device):
        raise InputError(f"{name} is simulated, or has not been reached; see `steadyhand status`")
    return name, identity
