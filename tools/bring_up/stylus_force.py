"""`steadyhand test-force`. A stylus has no force sensor, so only a person can confirm that its motors work."""

import contextlib
import math

import click

from ...configs.arms import StylusConfig
from ...configs.errors import InputError
from ...configs.rig import load_rig
from ...daemon.loop.device import DeviceLifecycle
from ...daemon.loop.spec import make_loop_spec
from ...daemon.supervisor.ring_registry import make_rings
from ...hal.clock import Clock, MonotonicClock
from ...hal.driver import Fault, Setup
from ...hal.records import allocate_record
from ..emulate import run_emulators
from ..options import device_option, rig_argument, set_option

_PEAK_FORCE_N = 0.6
_PULSE_COUNT = 3
_PULSE_S = 1.0
_NO_FORCE_MESSAGE = (
    "the stylus renders no force, so the operator would not feel the walls. Check its power supply. "
    "One user of a Touch got no force from the 2024 and 2025 drivers, so try an earlier one"
)


def apply_force_pulses(setup: Setup, clock: Clock) -> None:
    """Open the stylus, push it upward in smooth pulses, and close it."""
    config = setup.config
    loop = make_loop_spec(setup.rig, config.loop_name)
    record = allocate_record(loop.record_dtype)[0]
    peak_force_n = min(_PEAK_FORCE_N, config.max_force_n)
    device = DeviceLifecycle(loop.driver_factory(setup), record, loop.stale_timeout_s, lambda timeout_s: None)
    with contextlib.closing(device):
        device.open()
        device.enable()
        start_ns = now_ns = clock.now_ns()
        while (phase := (now_ns - start_ns) * 1e-9 / _PULSE_S) < _PULSE_COUNT:
            device.read(now_ns)
            record["command"]["force_n"] = 0.0, 0.0, peak_force_n * math.sin(math.pi * phase) ** 2
            device.write(now_ns)
            now_ns = clock.sleep_until(now_ns + round(1e9 / config.rate_hz))
        device.driver.safe(now_ns, record["command"], True)


@click.command(epilog="Example: steadyhand test-force bench.toml")
@rig_argument
@set_option
@device_option
def command(rig_name: str, settings: tuple[str, ...], device_name: str | None) -> None:
    """Push RIG's stylus upward three times, with at most 0.6 N, and ask whether you felt it. No arm is powered.

    Stop the daemon first, since it owns the devices. Exits 1 if you felt nothing.
    """
    rig = load_rig(rig_name, settings)
    if (stylus := rig.select_device(StylusConfig, device_name, "--device")) is None:
        raise InputError(f"{rig.name} has no stylus")
    click.confirm("The stylus will push upward. Are you holding it, out of its inkwell?", abort=True, err=True)
    rings = make_rings(rig)
    with run_emulators(rig, rings) as connected_rig:
        try:
            apply_force_pulses(Setup(connected_rig, stylus.name, rings), MonotonicClock())
        except Fault as fault:
            raise click.ClickException(
                f"{fault.cause}. {fault.remedy.replace('then enable', 'then try again')}"
            ) from None
    if not click.confirm(f"Did you feel {_PULSE_COUNT} pushes?", default=None, err=True):
        raise click.ClickException(_NO_FORCE_MESSAGE)
    click.echo("The stylus renders force.")
