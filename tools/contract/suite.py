"""What every driver must do, whether its device is simulated, emulated or real. `ContractPlugin` supplies `case`."""

import math
from collections.abc import Iterator

import numpy as np
import pytest

from ...configs.continuum import Continuum
from ...daemon.api.messages import MoveRequest
from ...daemon.ipc import loop_messages
from ...daemon.recording.columns import iterate_leaf_fields
from ...hal.truth import interpolate_marker_position
from ...models.kernel import Array
from .cases import DriverCase
from .harness import DriverHarness, open_harness

# By kind. A spool takes up its tendon's stretch.
_STATIONARY_TOLERANCES_RAD = {"continuum": 0.1, "tissue": 0.005}
_DEFAULT_STATIONARY_TOLERANCE_RAD = 0.002
_STATIONARY_TOLERANCE_M = 0.003
# No driver can prevent these: a push from outside, and brakeless actuators losing their power.
_FAILURES_THAT_MOVE_PLANT = (("continuum", "pushed"), ("tissue", "reboot"), ("tissue", "power cut"))
_SPOOL_MOVE_RAD = 0.2
_JOINT_MOVE_RAD = math.radians(2)
_SAMPLE_COUNT = 12
# NaN stands for no tension sensor, and for a sensor outside its tracker's range.
_OPTIONAL_FIELDS = (("continuum", "measured_n"), ("sensor", "position_m"))


@pytest.fixture
def harness(case: DriverCase) -> Iterator[DriverHarness]:
    with open_harness(case) as driver_harness:
        yield driver_harness


def _check_stationary(harness: DriverHarness, initial_rad: Array) -> None:
    tolerance_rad = _STATIONARY_TOLERANCES_RAD.get(harness.config.kind, _DEFAULT_STATIONARY_TOLERANCE_RAD)
    change_rad = harness.get_angles_rad() - initial_rad
    assert np.all(np.abs(change_rad) <= tolerance_rad), f"{harness.config.name} moved by {change_rad} rad, uncommanded"


def test_driver_opens_streams_and_reopens_without_motion(harness: DriverHarness) -> None:
    config = harness.config
    driver = harness.device.driver
    driver.close()  # must be a no-op while not open
    harness.open()
    identity = driver.identity
    initial_rad = harness.get_angles_rad()
    if config.is_robot and not config.is_simulated:
        assert identity, "`open` must set `identity`, or no calibration can be tied to the robot"
        assert driver.address, "the constructor must set `address`, or two daemons could drive the robot"
    stamps_ns: list[int] = []
    ages_ns = []
    while len(stamps_ns) < _SAMPLE_COUNT:
        harness.run_tick()
        harness.check_no_fault()
        if harness.device.has_new_sample:
            stamps_ns.append(int(harness.reading["stamp_ns"]))
            ages_ns.append(harness.clock.now_ns() - stamps_ns[-1])
            for name, values in iterate_leaf_fields(np.array([harness.reading])):
                is_finite = np.isfinite(values).all()
                assert is_finite or (config.kind, name) in _OPTIONAL_FIELDS, f"reading[{name!r}] must be finite"
    assert np.all(np.diff(stamps_ns) > 0), "`stamp_ns` must increase"
    assert 0 <= min(ages_ns) < 1e9, "`stamp_ns` must be on the host's monotonic clock, as `now_ns` is"

    driver.close()
    harness.device.open()
    harness.wait_until(
        lambda: harness.faults or (harness.device.has_new_sample and harness.reading["stamp_ns"] > stamps_ns[-1])
    )
    harness.check_no_fault()
    assert driver.identity == identity, "`identity` must be the same after reopening"
    _check_stationary(harness, initial_rad)


def test_enable_holds_position_small_move_completes_and_safe_state_holds(harness: DriverHarness) -> None:
    config = harness.config
    harness.open()
    assert not harness.enable()
    initial_rad = harness.get_angles_rad()
    harness.run_for(0.3)
    _check_stationary(harness, initial_rad)
    # An arm's last joint turns only the tool. A spool pays out, which cannot overload its tendon.
    joint_index = config.tendon_count - 1 if isinstance(config, Continuum) else -1
    move_rad = _SPOOL_MOVE_RAD if isinstance(config, Continuum) else _JOINT_MOVE_RAD
    for sign in (-1, 1) if len(initial_rad) else ():
        start_rad = harness.get_angles_rad()
        change_rad = sign * move_rad * np.eye(len(initial_rad))[joint_index]
        harness.events.clear()
        assert not harness.send_request(MoveRequest(robot=config.name, space="jr", goal=change_rad.tolist()))
        harness.wait_until(lambda: harness.get_events(loop_messages.GoalFinished) or harness.faults)
        harness.run_for(0.2)
        harness.check_no_fault()
        moved_rad = abs(harness.get_angles_rad() - start_rad)[joint_index]
        assert moved_rad == pytest.approx(move_rad, rel=0.5), "the readings must follow the commands of `write`"
    harness.disable()
    harness.run_for(0.2)
    harness.check_no_fault()
    assert harness.device.is_settled, "`safe` must keep returning True once the safe state is reached"
    _check_stationary(harness, initial_rad)


def test_failure_is_tolerated_or_reported_and_enable_recovers(harness: DriverHarness, failure: str) -> None:
    def get_marker_position_m() -> Array:
        """Zero if the plant publishes no marker's truth."""
        truth = harness.rings.get(f"truth/{harness.config.name}")
        position_m = (
            interpolate_marker_position(truth, harness.clock.now_ns()) if truth and harness.config.is_robot else None
        )
        return np.zeros(3) if position_m is None else position_m

    harness.open()
    assert not harness.enable()
    harness.run_for(0.1)
    initial_m = get_marker_position_m()
    harness.inject_failure(failure)
    if failure == "unplugged":
        harness.wait_until(lambda: harness.faults)
    harness.run_for(0.4, lambda: harness.faults)
    for fault in harness.faults:
        is_explained = fault.cause and fault.remedy and "internal error" not in fault.cause
        assert is_explained, "a failure must raise `Fault`, with a cause and a remedy"
    assert harness.runner.is_powered == (not harness.faults)

    harness.inject_failure(None)
    for _ in range(20):  # a device may still be booting
        if (
            harness.runner.is_powered
            and not harness.run_for(0.1, lambda: harness.faults)
            and harness.run_for(1, lambda: harness.device.has_new_sample)
        ):
            break
        if harness.enable():
            harness.run_for(0.1)
    harness.check_no_fault()
    assert harness.runner.is_powered, "`close`, `open` and `enable` must recover once the cause is removed"
    if (harness.config.kind, failure) not in _FAILURES_THAT_MOVE_PLANT:
        assert np.linalg.norm(get_marker_position_m() - initial_m) < _STATIONARY_TOLERANCE_M
