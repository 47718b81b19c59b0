"""Motors that lose their power, and with it their RAM and their count of whole turns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.configs.rig import load_rig
from steadyhand.hal.driver import Fault
from steadyhand.hal.drivers.dynamixel.control_table import Register
from steadyhand.hal.drivers.dynamixel.turns import find_windings

GEARED = load_rig("sim-geared").continuum


def cut_power(emulator, now_ns):
    for motor in emulator.motors.values():
        motor.reboot(now_ns)
    emulator.fail(None)


def get_shaft_counts(emulator):
    return [motor.shaft_counts for motor in emulator.motors.values()]


@pytest.mark.parametrize("is_new_process", [False, True])
def test_turns_are_recovered_after_power_cut_at_bend_limit(make_emulated_lab, is_new_process):
    lab = make_emulated_lab("dynamixel")
    lab.api_client.enable()
    lab.robot.move_jp([np.pi / 3, 1.6]).wait()
    cut_power(lab.emulator, lab.clock.now_ns())
    lab.run(1.5)
    assert get_shaft_counts(lab.emulator)[2] < 2000 - 2048, "the third spool must be over half a turn out"

    if is_new_process:
        (new_driver := lab.wires.make_driver()).open()
        assert new_driver.counts[:3] == pytest.approx(get_shaft_counts(lab.emulator), abs=5)
    else:
        lab.api_client.enable()
        lab.robot.move_jp([0.0, 0.2]).wait()
        assert lab.run_and_sample_joints(0.3)[-1, :2] == pytest.approx([0.2, 0.0], abs=0.03)


@given(plane_rad=st.floats(0, 2 * np.pi), bend_rad=st.floats(0, 1.6), remaining_fraction=st.floats(0, 1))
def test_windings_are_correct_or_reported_ambiguous(plane_rad, bend_rad, remaining_fraction):
    tendons = GEARED.tendons
    lengths_m = bend_rad * tendons.radius_m * np.cos(plane_rad - np.array(tendons.angles_rad))
    turns = np.minimum(lengths_m, remaining_fraction * lengths_m) / (2 * np.pi * GEARED.motors.spool_radius_m)
    windings, is_unambiguous = find_windings(GEARED, turns - np.rint(turns), np.ones(3, bool))
    assert is_unambiguous or bend_rad > 1.2
    assert not is_unambiguous or windings == pytest.approx(turns)


def test_ambiguous_turns_refuse_enable_with_cause(make_memory_wires):
    bench = make_memory_wires("dynamixel", _motors__spool_radius_m=0.004, _calibration=None)
    zero_counts = np.array(get_shaft_counts(bench.emulator)) - np.rint(4096 * np.array([0.5, 0.5, 0])).astype(int)
    calibration = make_memory_wires("dynamixel").rig.continuum.calibration
    calibration.write_text(calibration.read_text().replace("[4090, 30, 2000]", str(zero_counts.tolist())))
    bench.rig = bench.rig.copy_with_settings({"continuum.calibration": str(calibration)})
    (driver := bench.make_driver()).open()
    with pytest.raises(Fault, match="fit more than one pose"):
        driver.enable()
    assert not any(motor[Register.TORQUE_ENABLE] for motor in bench.emulator.motors.values())


def test_motors_that_start_with_torque_on_are_configured(make_emulated_lab):
    lab = make_emulated_lab("dynamixel", emulator__torque_at_startup=True)
    lab.api_client.enable()
    assert not any(motor[Register.STARTUP_CONFIGURATION] for motor in lab.emulator.motors.values())
    lab.robot.move_jp([0.0, 0.1]).wait()
    assert lab.run_and_sample_joints(0.3)[-1, :2] == pytest.approx([0.1, 0.0], abs=0.02)
