"""The parts of a loop request that wait. Each is a generator that the runner resumes once a tick."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...configs.schema import validate_table
from ...hal.driver import Driver, Setup
from .device import DeviceLifecycle
from .environment import RunnerEnvironment
from .spec import make_loop_spec
from .step import Step

type MultiTickRequest[Result] = Generator[None, None, Result]

_BUILD_TIMEOUT_S = 120.0  # a new step may have kernels to compile
_MAX_GIL_HOLD_S = 3.0  # by a library that is loading a model, during which the loop cannot tick
_WATCHDOG_RENEWAL_NS = 1_000_000_000


def wait_for_safe_state(device: DeviceLifecycle, is_calibrating: bool) -> MultiTickRequest[None]:
    """Wait until control can take over from the safe state."""
    device.is_relax_requested = is_calibrating  # calibration starts with weak forces, which cannot hold a bend
    while not (device.is_settled if is_calibrating else device.can_power_on):
        yield


def enable_device(device: DeviceLifecycle, step: Step, needs_calibration: bool) -> MultiTickRequest[None]:
    """Reopen the device if it has failed, enable it, and wait for a sample taken after that."""
    if device.has_failed:
        device.open()
    yield from _wait_for_sample(device)  # never power a robot whose sensor sends nothing
    if needs_calibration:
        _check_calibration(device.driver, step)
    device.enable()
    yield from _wait_for_sample(device)


def build_step_and_driver(
    setup: Setup, rig_table: dict[str, Any], needs_driver: bool
) -> tuple[Rig, Step, Driver | None]:
    rig = validate_table(Rig, rig_table, "the tuned rig")
    spec = make_loop_spec(rig, setup.config.loop_name)
    return rig, spec.make_step(), spec.driver_factory(replace(setup, rig=rig)) if needs_driver else None


def build_in_background[Result](
    build: Callable[[], Result],
    can_finish: Callable[[], bool],
    environment: RunnerEnvironment,
    suspend_watchdog: Callable[[float], None],
) -> MultiTickRequest[Result]:
    """Run `build` while the loop continues to tick, and return its result on a tick on which `can_finish()`."""
    now_ns = environment.clock.now_ns
    deadline_ns = now_ns() + round(_BUILD_TIMEOUT_S * 1e9)
    renewal_due_ns = now_ns() + _WATCHDOG_RENEWAL_NS
    suspend_watchdog(_MAX_GIL_HOLD_S)
    future = environment.run_in_background(build)
    while not (future.done() and can_finish()) and now_ns() < deadline_ns:
        if now_ns() > renewal_due_ns:  # only a loop that still ticks is given more time
            renewal_due_ns = now_ns() + _WATCHDOG_RENEWAL_NS
            suspend_watchdog(_MAX_GIL_HOLD_S)
        yield
    suspend_watchdog(0.0)
    if now_ns() >= deadline_ns:
        raise InputError(f"the new settings were still loading after {_BUILD_TIMEOUT_S:g} s")
    return future.result()


def _wait_for_sample(device: DeviceLifecycle) -> MultiTickRequest[None]:
    yield
    while not device.has_new_sample:
        yield


def _check_calibration(driver: Driver, step: Step) -> None:
    if driver.SIMULATED:
        return
    config = driver.setup.config
    if driver.identity is None and config.is_robot:
        raise InputError(f"the {config.name}'s driver sets no identity, so no calibration can be tied to it")
    if driver.identity not in (None, step.calibrated_for):
        problem = "it has no calibration of its own"
        if step.calibrated_for:
            problem = f"its calibration was made for {step.calibrated_for}"
        raise InputError(
            f"the {config.name} is {driver.identity}, and {problem}. "
            "Calibrate it, or use `enable --calibrating` for slow, bounded moves"
        )
