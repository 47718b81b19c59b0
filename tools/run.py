"""`steadyhand run`: the daemon, with any emulators that its rig asks for."""

import contextlib
import logging

import click

from ..daemon.api import endpoints
from ..daemon.system import logs
from .options import endpoint_option, rig_argument, set_option


@click.command(epilog="Example: steadyhand run sim-continuum --set continuum.rate_hz=2000")
@rig_argument
@set_option
@endpoint_option
@click.option("--seed", type=click.IntRange(0), default=0, help="For the noise of simulated devices.")
@click.option("--quiet", is_flag=True, help="Log only faults and warnings.")
def command(rig_name: str, settings: tuple[str, ...], endpoint: str | None, seed: int, quiet: bool) -> None:
    """Start the daemon on RIG: a file, or a built-in name such as sim-lab. Every robot starts DISABLED."""
    from ..daemon.system import child_process

    # Start the fork server first, so that its imports run in parallel with this process's.
    child_process.get_fork_context()
    from ..configs.rig import load_rig
    from ..daemon.main import run_daemon
    from ..daemon.supervisor.ring_registry import make_rings

    rig = load_rig(rig_name, settings)
    rings = make_rings(rig)
    with contextlib.ExitStack() as stack:
        logs.start_logging(logging.WARNING if quiet else logging.INFO)
        stack.callback(logs.stop_logging)
        if any(device.emulate for device in rig.get_devices().values()):
            from .emulate import run_emulators

            rig = stack.enter_context(run_emulators(rig, rings, seed))
        run_daemon(rig, rings, endpoints.resolve_endpoint(endpoint), seed)
