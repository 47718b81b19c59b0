"""Checks that a loop can be built and its device read. The device is opened and never enabled."""

from collections.abc import Iterator

from ...configs.errors import InputError
from ...configs.plugins import describe_exception
from ...configs.rig import Rig
from ...daemon.loop.device import DeviceLifecycle
from ...daemon.loop.spec import LoopSpec, make_loop_spec, make_schedule
from ...daemon.loop.step import Step
from ...daemon.system import realtime
from ...hal.clock import MonotonicClock
from ...hal.driver import Fault, Finding, Setup
from ...hal.drivers.findings import Inspectable
from ...hal.records import allocate_record
from ...hal.ring import Rings
from .motors import check_motor_constants

_SAMPLING_DURATION_NS = 600_000_000
_CALIBRATION_COMMANDS = {
    "continuum": "`steadyhand calibrate tendons{option}`",
    "camera": "`steadyhand calibrate stereo`, then `calibrate hand-eye`",
    "arm": "`steadyhand calibrate latency{option}`",
    "tissue": "`steadyhand calibrate gluon{option}`",
}


def prepare_device_check(rig: Rig, device_name: str, rings: Rings) -> Iterator[Finding]:
    """Build the loop's step. Iterate over the result in a subprocess, because that sets real-time priority."""
    setup = Setup(rig, device_name, rings)
    loop = make_loop_spec(rig, setup.config.loop_name)
    try:
        return _check_device(loop, loop.make_step(), setup, "")
    except InputError as error:
        return _check_device(loop, None, setup, str(error))


def _check_device(loop: LoopSpec, step: Step | None, setup: Setup, step_error: str) -> Iterator[Finding]:
    if step_error:
        yield Finding("error", "files", step_error, "Correct the file, or the rig's key for it.")
    try:
        yield from _check_driver(loop, step, setup)
    except Fault as fault:
        remedy = fault.remedy.replace(", then enable", ", then check again")
        yield Finding("error", "device", fault.cause, remedy or "Remove the cause, then check again.")
    except InputError as error:
        if str(error) != step_error:
            yield Finding("error", "settings", str(error), "Correct the rig, or the driver that it names.")
    except Exception as error:  # a lab's driver may raise anything
        text = f"{setup.config.name}.driver: {setup.config.driver} raised {describe_exception(error)}"
        yield Finding("error", "driver", text, "Remove the cause. A driver should raise Fault, with a remedy.")


def _check_driver(loop: LoopSpec, step: Step | None, setup: Setup) -> Iterator[Finding]:
    config = setup.config
    record = allocate_record(loop.record_dtype)[0]
    driver = loop.driver_factory(setup)
    device = DeviceLifecycle(driver, record, loop.stale_timeout_s, lambda seconds: None)
    try:
        device.open()
        realtime.configure_realtime(make_schedule(setup.rig, config.loop_name), setup.rig.daemon.realtime)
        device_mode = "simulated" if config.is_simulated else "emulated" if config.emulate else ""
        yield Finding(
            "ok", "device", ", ".join(filter(None, (driver.identity or driver.address, device_mode))) or "open"
        )
        yield _check_sample_rate(device, config.rate_hz)
        if isinstance(driver.wrapped_driver, Inspectable):
            yield from driver.wrapped_driver.inspect()
        if config.driver == "dynamixel" and driver.identity:
            yield from check_motor_constants(config.motors, driver.identity, config.name)
        if step and not config.is_simulated:
            yield from _check_calibration(setup, driver.identity, step.calibrated_for)
    finally:
        device.close()


def _check_sample_rate(device: DeviceLifecycle, rate_hz: float) -> Finding:
    """Read until the samples span `_SAMPLING_DURATION_NS`. If they stop before that, `device.read` raises `Fault`."""
    clock = MonotonicClock()
    sample_count = 0
    first_ns = 0
    last_ns = 0
    now_ns = clock.now_ns()
    period_ns = round(1e9 / rate_hz)
    start_ns = now_ns
    while last_ns - first_ns < max(_SAMPLING_DURATION_NS, 4 * period_ns):
        device.read(now_ns)
        if device.has_new_sample:
            sample_count = sample_count + 1
            if sample_count <= 2:  # the first sample may have been waiting for up to a period
                first_ns = now_ns
            last_ns = now_ns
        now_ns = clock.sleep_until(device.driver.next_sample_ns or now_ns + period_ns - (now_ns - start_ns) % period_ns)
    measured_hz = (sample_count - 2) * 1e9 / (last_ns - first_ns)
    text = f"{measured_hz:.0f} a second, for a loop at {rate_hz:g} Hz"
    if measured_hz < 0.8 * rate_hz:
        key = f"{device.driver.setup.device}.rate_hz"
        return Finding("warning", "readings", text, f"Look for a slow link or a busy machine, or lower {key}.")
    return Finding("ok", "readings", text)


def _check_calibration(setup: Setup, identity: str | None, calibrated_identity: str | None) -> Iterator[Finding]:
    config = setup.config
    if identity is None:
        if config.is_robot:
            yield Finding("error", "calibration", "the driver sets no identity", "Set `identity` in its `open`.")
    elif calibrated_identity == identity:
        yield Finding("ok", "calibration", "made for this device")
    elif config.kind not in _CALIBRATION_COMMANDS:
        text = f"the driver sets an identity, but a {config.kind} has no calibration to match it"
        yield Finding("error", "calibration", text, "Leave the driver's `identity` None.")
    else:
        text = f"made for {calibrated_identity}, another device" if calibrated_identity else "missing or incomplete"
        option = f" --device {config.name}" if len(setup.rig.find_devices(type(config))) > 1 else ""
        calibration_command = _CALIBRATION_COMMANDS[config.kind].format(option=option)
        fix = f"Start the daemon and use {calibration_command}. Until then, only calibration mode works."
        yield Finding("error", "calibration", text, fix)
