import ctypes
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from steadyhand.hal import stylus
from steadyhand.hal.clock import MonotonicClock
from steadyhand.hal.driver import Fault
from steadyhand.hal.drivers.touch import driver as touch
from steadyhand.hal.drivers.touch import sdk as touch_sdk
from steadyhand.tools.bring_up import stylus_force
from steadyhand.tools.cli import main

pytestmark = pytest.mark.processes

# The transform of a real Touch in its inkwell: column-major, in millimetres.
DOCKED_TRANSFORM = (
    *(-0.361371, 0.848922, -0.385672, 0, -0.932422, -0.328976, 0.149546, 0),
    *(7.57409e-05, 0.413651, 0.910436, 0, 0, -65.5107, -88.1142, 1),
)
RIG_FROM_DEVICE = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


@pytest.fixture
def make_touch_bench(make_native_bench):
    """Teardown also asserts that the driver made no call that violates the library's API."""
    benches = []

    def make_bench(overrides=None, opened=True, **emulator_options):
        settings = {f"stylus.touch.emulator.{key}": value for key, value in emulator_options.items()}
        benches.append(bench := make_native_bench("stylus", {"stylus.driver": "touch", **settings}, overrides))
        if opened:
            bench.driver.open()
        return bench

    yield make_bench
    for bench in benches:
        bench.driver.close()
        assert bench.emulator.shared["misuse"] == 0


def get_output_force_n(bench):
    return RIG_FROM_DEVICE @ bench.emulator.shared["force_n"]


def set_hand_pose(bench, position_m=(0, 0, 0), rotation_vector=(0, 0, 0), buttons=1):
    hand = np.array((1, position_m, Rotation.from_rotvec(rotation_vector).as_matrix(), buttons), stylus.HAND)
    bench.rings["hand"].write(1, hand.tobytes())


def test_error_struct_matches_vendor_size():
    assert ctypes.sizeof(touch_sdk.ErrorInfo) == 12


def test_docked_pose_is_converted_to_metres_with_z_up(make_touch_bench):
    bench = make_touch_bench()
    with bench.lock:
        bench.emulator.shared["pose"]["transform"] = DOCKED_TRANSFORM
        bench.wait_until(lambda: np.allclose(bench.reading["position_m"], (0, 0.0881142, -0.0655107)))
    device_rotation = np.reshape(DOCKED_TRANSFORM, (4, 4)).T[:3, :3]
    assert bench.reading["rotation"] == pytest.approx(RIG_FROM_DEVICE @ device_rotation @ RIG_FROM_DEVICE.T)


@pytest.mark.parametrize("emulator_options", [{}, {"accepts_names": False, "docked_reads": 1, "safety_on": True}])
def test_reading_matches_hand_pose_and_buttons(make_touch_bench, emulator_options):
    bench = make_touch_bench(**emulator_options)
    set_hand_pose(bench, (0.01, 0.02, -0.03), (0.1, -0.2, 0.3), buttons=3)
    bench.wait_until(lambda: np.allclose(bench.reading["position_m"], (0.01, 0.02, -0.03), atol=5e-4))
    assert Rotation.from_matrix(bench.reading["rotation"].copy()).as_rotvec() == pytest.approx((0.1, -0.2, 0.3))
    assert bench.reading["buttons"] == 3


def test_force_requires_enable_is_clamped_and_ends_on_close(make_touch_bench):
    bench = make_touch_bench({"stylus.max_force_n": 3.0})
    end_s = time.monotonic() + 0.1
    bench.wait_until(lambda: get_output_force_n(bench).any() or time.monotonic() > end_s, (0.1, 0.2, 0.3))
    assert not get_output_force_n(bench).any()
    bench.driver.enable()
    bench.wait_until(lambda: np.allclose(get_output_force_n(bench), (0.1, 0.2, 0.3)), (0.1, 0.2, 0.3))
    bench.wait_until(lambda: np.allclose(get_output_force_n(bench), (0, 0.88 * 0.6, 0.88 * 0.8)), (0, 30, 40))
    bench.wait_until(lambda: not get_output_force_n(bench).any(), (np.nan, 0.1, 0.1))
    bench.wait_until(lambda: get_output_force_n(bench).any(), (0.1, 0, 0))
    bench.driver.close()
    assert not get_output_force_n(bench).any()


@pytest.mark.parametrize("keeps_force", [True, False])
def test_scheduler_stall_freezes_stamp_and_keeps_force_within_limit(make_touch_bench, keeps_force):
    bench = make_touch_bench(keeps_force=keeps_force)
    bench.driver.enable()
    bench.wait_until(lambda: get_output_force_n(bench).any(), (3, 0, 0))
    bench.inject_failure("stalled")
    bench.wait_until(lambda: time.monotonic_ns() - bench.reading["stamp_ns"] > 100e6, (3, 0, 0))
    bench.wait_until(lambda: bench.emulator._command["force_n"][0] <= (0.8 + 1e-9) * keeps_force)


def test_stale_force_command_ramps_to_zero(make_touch_bench):
    bench = make_touch_bench()
    bench.driver.enable()
    bench.wait_until(lambda: get_output_force_n(bench).any(), (0.5, 0, 0))
    bench.wait_until(lambda: not get_output_force_n(bench).any())


@pytest.mark.parametrize("kind", ["warm motors", "exceeded force"])
def test_force_error_suspends_force_and_keeps_pose_updates(make_touch_bench, kind, caplog, monkeypatch):
    monkeypatch.setattr(touch, "_FORCE_COOLDOWN_NS", 200_000_000)
    bench = make_touch_bench()
    bench.driver.enable()
    bench.inject_failure(kind)
    bench.wait_until(lambda: caplog.records, (0.5, 0, 0))
    assert bench.read_next()["stamp_ns"] < bench.read_next()["stamp_ns"]
    bench.inject_failure(None)
    bench.wait_until(lambda: get_output_force_n(bench)[0] > 0.1, (0.5, 0, 0))
    assert "force output is suspended" in caplog.text


def test_calibration_update_that_fails_raises_fault(make_touch_bench):
    bench = make_touch_bench(calibrated=False, update_reports_error=True, update_succeeds=False)
    bench.inject_failure("docked")
    with pytest.raises(Fault, match=r"calibration failed: rejected operation \(0x0102\)"):
        bench.wait_until(lambda: False)


@pytest.mark.parametrize(("renders_force", "expected_peak_n"), [(True, 0.6), (False, 0.0)])
def test_force_pulses_push_upward_and_end_at_zero(make_touch_bench, monkeypatch, renders_force, expected_peak_n):
    monkeypatch.setattr(stylus_force, "_PULSE_S", 0.25)
    bench = make_touch_bench(opened=False, renders_force=renders_force)
    forces_n = []
    clock = MonotonicClock()
    clock.sleep_until = lambda ns: forces_n.append(get_output_force_n(bench)) or MonotonicClock().sleep_until(ns)
    stylus_force.apply_force_pulses(bench.setup, clock)
    assert np.max(forces_n, axis=0) == pytest.approx([0, 0, expected_peak_n], abs=0.1)
    assert not get_output_force_n(bench).any()


@pytest.mark.parametrize(("answer", "exit_code", "text"), [("y", 0, "renders force"), ("n", 1, "2024 and 2025")])
def test_force_command_reports_operator_answer(monkeypatch, answer, exit_code, text):
    monkeypatch.setattr(stylus_force, "_PULSE_S", 0.01)
    result = CliRunner().invoke(main, ["test-force", "sim-teleop"], input=f"y\n{answer}\n")
    assert result.exit_code == exit_code and text in result.output


def test_udev_rules_open_raw_usb_node():
    rules = (Path(__file__).parents[4] / "systemd/99-steadyhand.rules").read_text().splitlines()
    assert 'SUBSYSTEM=="usb", ATTR{idVendor}=="2988", GROUP="dialout", MODE="0660"' in rules


@pytest.mark.parametrize("emulator_options", [{}, {"docked_reads": 1}, {"update_reports_error": True}], ids=str)
def test_enable_requires_inkwell_calibration(make_touch_bench, emulator_options):
    bench = make_touch_bench(calibrated=False, **emulator_options)
    with pytest.raises(Fault, match="not calibrated"):
        bench.driver.enable()
    assert [finding.subject for finding in bench.driver.inspect() if finding.level == "error"] == ["inkwell"]
    epoch = bench.read_next()["epoch"]
    bench.inject_failure("docked")
    bench.wait_until(lambda: all(finding.level == "ok" for finding in bench.driver.inspect()))
    bench.driver.enable()
    assert bench.read_next()["epoch"] != epoch
    assert bench.reading["position_m"] == pytest.approx((0, 0.0881142, -0.0655107))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("unplugged", r"communication error \(0x0302\)"),
        ("device fault", "device fault"),
        ("uncalibrated", "lost its calibration"),
        ("frozen", "frozen"),
    ],
)
def test_failure_raises_fault_zeroes_force_and_reopen_recovers(make_touch_bench, kind, cause, monkeypatch):
    monkeypatch.setattr(touch, "_FROZEN_TIMEOUT_NS", 500_000_000)
    bench = make_touch_bench()
    set_hand_pose(bench)
    bench.driver.enable()
    bench.wait_until(lambda: get_output_force_n(bench).any(), (0.5, 0, 0))
    bench.inject_failure(kind)
    with pytest.raises(Fault, match=cause):
        bench.wait_until(lambda: False, (0.5, 0, 0))
    bench.driver.close()
    assert kind == "unplugged" or not get_output_force_n(bench).any()
    epoch = bench.reading["epoch"]
    bench.inject_failure(None)
    bench.driver.open()
    bench.driver.enable()
    assert bench.read_next()["epoch"] != epoch
    bench.wait_until(lambda: np.allclose(get_output_force_n(bench), (0, 0.2, 0)), (0, 0.2, 0))


def test_position_jump_after_freeze_increments_epoch(make_touch_bench):
    bench = make_touch_bench()
    set_hand_pose(bench, buttons=0)
    bench.wait_until(lambda: np.allclose(bench.reading["position_m"], 0, atol=5e-4))
    bench.inject_failure("frozen")
    set_hand_pose(bench, (0.04, 0, 0), buttons=0)
    time.sleep(0.3)
    epoch = bench.read_next()["epoch"]
    bench.inject_failure(None)
    bench.wait_until(lambda: bench.reading["position_m"][0] > 0.006)
    assert bench.reading["epoch"] != epoch


@pytest.mark.parametrize("failed_handle", [0, 0xFFFFFFFF])
def test_failed_init_is_detected_for_any_returned_handle(make_touch_bench, failed_handle):
    bench = make_touch_bench(opened=False, failed_handle=failed_handle)
    bench.inject_failure("unplugged")
    with pytest.raises(Fault, match="does not open: communication error"):
        bench.driver.open()


def test_unknown_name_does_not_fall_back_to_default_device(make_touch_bench):
    with pytest.raises(Fault, match="'Left' does not open"):
        make_touch_bench({"stylus.touch.name": "Left"})


def test_device_left_open_by_unclean_exit_is_reinitialised(make_touch_bench):
    bench = make_touch_bench(opened=False)
    ctypes.CDLL(bench.setup.rig.stylus.touch.library).hdInitDevice(None)
    bench.driver.open()
    assert bench.read_next()["stamp_ns"]


def test_failed_reopen_exits_process(make_touch_bench):
    bench = make_touch_bench(reopens=False)
    bench.inject_failure("unplugged")
    with pytest.raises(Fault):
        bench.wait_until(lambda: False)
    bench.driver.close()
    bench.inject_failure(None)
    with pytest.raises(SystemExit):
        bench.driver.open()
