"""A jam behind each real arm driver, and fast motion that must not be mistaken for one."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("driver", "settings", "max_lead_m"),
    [
        ("elite", {"lookahead_s": 0.04}, 0.025),
        ("elite", {}, 0.025 + 0.16 * 0.2),  # the further look-ahead, at the move's peak speed
        ("gluon", {}, 0.02),
    ],
    ids=str,
)
@pytest.mark.parametrize("jam_s", [0.0, 0.6])
def test_device_setpoint_resets_to_jammed_position(make_emulated_lab, driver, settings, max_lead_m, jam_s):
    lab = make_emulated_lab(driver, **settings)
    lab.api_client.enable()
    lab.run(0.2)
    records = lab.api_client.watch(lab.name)
    lab.robot.move_jr([0.35, 0, 0, 0, 0, 0])
    lab.run(jam_s)
    lab.inject_failure("jammed")
    while not lab.get_robot_status().fault:
        lab.run(0.01)
        assert lab.get_robot_status().activity or lab.get_robot_status().fault
    poses = records.read()["poses"]
    assert np.linalg.norm(poses["setpoint_m"] - poses["measured_m"], axis=1).max() < max_lead_m
    jammed_rad = lab.run_and_sample_joints(0.1)[-1]
    assert lab.emulator.plant.destination_rad == pytest.approx(jammed_rad, abs=5e-4)
    lab.inject_failure(None)
    lab.api_client.enable()
    assert np.abs(lab.run_and_sample_joints(0.3) - jammed_rad).max() < 5e-4


@pytest.mark.parametrize(
    ("driver", "settings"),
    [
        ("elite", {}),
        ("elite", {"lookahead_s": 0.04}),
        ("elite", {"lookahead_s": 0.4, "smoothness": 0.8}),
        ("elite", {"_sim__lag_s": 0.06}),
        ("elite", {"emulator": {"start_s": 0.2, "clock_error": -0.03}}),
        ("elite", {"emulator": {"servo_lag_s": 0.04, "clock_error": 0.03}}),
        ("gluon", {}),
        ("gluon", {"_sim": {"lag_s": 0.03}}),
    ],
    ids=str,
)
def test_abrupt_setpoint_steps_cause_no_fault(make_emulated_lab, driver, settings):
    lab = make_emulated_lab(driver, **settings)
    lab.api_client.enable()
    lab.run(0.5)
    home_m = lab.robot.setpoint_cp().position
    for offset_m in (0.1, -0.05, 0.0):
        for _ in range(8):
            lab.robot.servo_cp(home_m + np.array([0, offset_m, 0]))
            lab.run(0.1)
    assert lab.get_robot_status().state == "ENABLED", lab.get_robot_status().fault
