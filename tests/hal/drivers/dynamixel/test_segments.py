"""Several segments and an insertion stage on one emulated bus."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.configs.continuum import TendonCalibration
from steadyhand.configs.rig import load_rig
from steadyhand.hal.driver import Fault
from steadyhand.hal.drivers.dynamixel.stage_position import locate_stage_counts

DIRECTIONS = (1, -1, 1, -1, 1, 1, -1)
ZERO_COUNTS = (4090, 30, 2000, 100, 3000, 1500, 700)
COUNTS_PER_M = 4096 / (math.tau * 0.005)


def test_motors_move_two_segments_and_a_stage(make_emulated_lab, tmp_path):
    identity = "XL330-M288 motors 1, 2, 3, 4, 5, 6, 7 on a virtual port"
    calibration = TendonCalibration(device=identity, directions=DIRECTIONS, zero_counts=ZERO_COUNTS, delay_s=0.002)
    calibration.save(tmp_path / "seven.toml")
    lab = make_emulated_lab(
        "dynamixel",
        ids=list(range(1, 8)),
        _backbone__length_m=0.1,
        _segments=[{}, {}],
        _insertion={},
        _sim__directions=DIRECTIONS,
        _sim__zero_counts=ZERO_COUNTS,
        _calibration=str(tmp_path / "seven.toml"),
    )
    lab.api_client.enable()
    lab.robot.move_jp([0, 0.1, math.pi / 2, 0.15, 0.02]).wait()
    assert lab.run_and_sample_joints(0.2)[-1, :4] == pytest.approx([0.1, 0, 0, 0.15], abs=0.02)
    plant = lab.emulator.robot.plant
    assert plant.insertion_m == pytest.approx(0.02, abs=2e-4)

    with pytest.raises(Fault, match="insertion stage could be at"):  # a new daemon does not know the whole turns
        lab.wires.make_driver().open()


@pytest.fixture(scope="module")
def make_stage_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("stage") / "tendons.toml"
    TendonCalibration(directions=DIRECTIONS[-4:], zero_counts=ZERO_COUNTS[-4:]).save(path)
    config = load_rig("sim-geared", ["continuum.insertion={}", f"continuum.calibration={path}"]).continuum
    return lambda **travel: config.model_copy(update={"insertion": config.insertion.model_copy(update=travel)})


@given(st.floats(0, 0.028))
def test_stage_is_located_anywhere_in_travel_of_less_than_one_turn(make_stage_config, position_m):
    expected_counts = 700 - round(position_m * COUNTS_PER_M)
    assert locate_stage_counts(make_stage_config(min_m=0, max_m=0.028), expected_counts % 4096) == expected_counts


def test_stage_with_longer_travel_is_located_only_at_its_zero(make_stage_config):
    assert locate_stage_counts(make_stage_config(), 720 + 4096) == 720
    with pytest.raises(Fault, match=r"could be at -11\.4 or 20\.0 mm"):
        locate_stage_counts(make_stage_config(), (700 - round(0.02 * COUNTS_PER_M)) % 4096)
