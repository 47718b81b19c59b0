"""`calibrate tendons` on robots whose zeros, directions, stiffness and friction the rig has wrong."""

import cmath

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness

from steadyhand.configs.continuum import TendonCalibration
from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.tendon_rig import build_continuum_model
from steadyhand.tools.calibrate.tendons import calibrate_tendons, get_idle_robot_config

UNCALIBRATED_SETTINGS = (
    "continuum.rate_hz=500",
    "continuum.sim.directions=[1, -1, -1]",
    "continuum.sim.zero_counts=[1000, -70000, 2222]",
    "continuum.sim.slack_m=0.004",
)


@pytest.mark.parametrize(
    ("rig", "mode"), [("sim-continuum", "current"), ("sim-geared", "current"), ("sim-geared", "position")]
)
@pytest.mark.slow
def test_calibration_identifies_parameters_with_bounded_moves(make_virtual_lab, tmp_path, rig, mode):
    harness = ContinuumHarness(
        make_virtual_lab, *UNCALIBRATED_SETTINGS, f"continuum.motors.mode={mode}", rig=rig, enable=False
    )
    samples = []
    harness.virtual_lab.poll_callbacks.append(
        lambda: samples.append((abs(harness.plant.bend), *np.abs(harness.plant.pull_n)))
    )
    calibration = calibrate_tendons(harness.client, get_idle_robot_config(harness.client), 0.005)
    assert calibration.directions == (1, -1, -1)
    assert calibration.zero_counts == pytest.approx((1000, -70000, 2222), abs=10 if mode == "current" else 25)
    if mode == "current":
        assert calibration.stiffness_nm == pytest.approx(harness.plant.robot.bending_stiffness_nm, rel=0.03)
        assert calibration.friction_nm == pytest.approx(harness.plant.robot.motor_friction_nm, abs=0.0005)
    assert (np.max(samples, axis=0) < [0.9, 8, 8, 8]).all()

    calibration.save(tmp_path / "tendons.toml")
    harness.client.tune({"continuum.calibration": tmp_path / "tendons.toml"})
    harness.client.enable()
    harness.robot.move_jp([2, 0.5]).wait()
    assert harness.plant.bend == pytest.approx(cmath.rect(0.5, 2), abs=0.008)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [("broken tendon", "spool 1 turned freely both ways"), ("dead motor", "spool 1 does not turn")],
)
def test_calibration_fails_on_hardware_fault(make_virtual_lab, failure, cause):
    harness = ContinuumHarness(make_virtual_lab, rig="sim-geared", enable=False)
    harness.driver.fail(failure)
    with pytest.raises(InputError, match=cause):
        calibrate_tendons(harness.client, get_idle_robot_config(harness.client), 0.001)
    assert harness.client.status().state == "DISABLED"


def test_calibration_mode_allows_only_bounded_spool_moves(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, rig="sim-geared", enable=False)
    harness.client.enable(calibrating=True)
    with pytest.raises(Refused, match="only move is move_jr"):
        harness.robot.move_jp([0, 0.3])
    with pytest.raises(Refused, match="within 80 mm"):
        harness.robot.move_jr([100, 0, 0])
    harness.robot.move_jr([0, -0.4, 0]).wait()
    assert harness.plant.wound_m == pytest.approx([0, -0.002, 0], abs=0.0002)
    with pytest.raises(Refused, match="spool 1 stalled"):
        harness.robot.move_jr([1, 0, 0]).wait()


def test_calibration_with_wrong_tendon_count_is_rejected(make_virtual_lab, tmp_path):
    TendonCalibration(directions=(1,) * 4, zero_counts=(0,) * 4).save(tmp_path / "four.toml")
    with pytest.raises(InputError, match=r"four\.toml.*3 tendons"):
        make_virtual_lab("sim-continuum", f"continuum.calibration={tmp_path / 'four.toml'}")


@pytest.mark.slow
def test_calibration_of_two_segments_on_a_stage(make_virtual_lab):
    directions = [1, -1, 1, -1, 1, -1, -1]
    zero_counts = [-3000, -2000, -1000, 0, 1000, 2000, 3000]
    settings = ("backbone.length_m=0.1", "segments=[{}, {tendons={angles_rad=[1, 3.1, 5.2]}}]", "insertion={}")
    settings += ("rate_hz=250", "sim.slack_m=0.001", f"sim.directions={directions}", f"sim.zero_counts={zero_counts}")
    harness = ContinuumHarness(
        make_virtual_lab, *(f"continuum.{setting}" for setting in settings), rig="sim-geared", enable=False
    )
    samples = []
    plant = harness.plant
    harness.virtual_lab.poll_callbacks.append(lambda: samples.append((*plant.bends, plant.insertion_m)))
    config = get_idle_robot_config(harness.client)
    calibration = calibrate_tendons(harness.client, config, 0.001, stage_direction=-1)
    assert list(calibration.directions) == directions
    assert calibration.zero_counts == pytest.approx(zero_counts, abs=20)
    true_stiffness_nm = config.sim.stiffness_factor * build_continuum_model(config).bending_stiffness_nm
    assert calibration.stiffness_nm == pytest.approx(true_stiffness_nm, rel=0.05)
    assert (np.abs(samples).max(axis=0) < [0.9, 0.9, 1e-4]).all()


def test_calibration_of_segments_on_massless_motors_is_refused(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, rig="sim-three-segment", enable=False)
    with pytest.raises(InputError, match=r"motors\.inertia_kg_m2 is too low"):
        calibrate_tendons(harness.client, get_idle_robot_config(harness.client), 0.001)
    assert harness.client.status().state == "DISABLED"
