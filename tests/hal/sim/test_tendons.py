"""The rod plant behind the simulated driver."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import Rig, load_rig
from steadyhand.hal.driver import Setup
from steadyhand.hal.records import allocate_record, parse_record
from steadyhand.hal.ring import Ring
from steadyhand.hal.sim.tendons import SimTendons
from steadyhand.hal.tendon_truth import build_continuum_truth_dtype
from tests.helpers.rods import HANGING, THREE_SEGMENTS, make_config


class DriverHarness:
    def __init__(self, table, **sim):
        config = make_config(table, damping_ratio=1, noise_rad=0, **sim)
        rig = Rig.model_validate({"continuum": config.model_dump(exclude_unset=True)})
        self.ring = Ring("truth/continuum", build_continuum_truth_dtype(config), 4)
        self.driver = SimTendons(Setup(rig, "continuum", {self.ring.name: self.ring}))
        self.reading = allocate_record(self.driver.reading_dtype)[0]
        self.command = allocate_record(self.driver.command_dtype)[0]
        self.command["direction"] = 1
        self.now_ns = 10**9

    def run_ticks(self, count):
        """Return the last true state."""
        for _ in range(count):
            self.driver.read(self.now_ns, self.reading)
            self.driver.write(self.now_ns, self.command)
            self.now_ns += 10**6
        return parse_record(self.ring.read_latest(), self.ring.dtype)


def test_driver_publishes_the_true_tip_and_marker_of_a_hanging_robot_on_a_stage():
    harness = DriverHarness(THREE_SEGMENTS | HANGING | {"insertion": {}, "base_position_m": [1, 2, 3]})
    harness.command["tension_n"][9] = 3
    truth = harness.run_ticks(1000)
    assert truth["joints"] == pytest.approx([0] * 6 + [0.035], abs=1e-5)
    assert truth["tip_m"] == pytest.approx([1, 2, 3 - 0.245], abs=1e-5)
    assert truth["marker_m"] == pytest.approx([1, 2, 3 - 0.255], abs=1e-5)
    assert harness.reading["counts"][9] == round(0.035 / (2 * np.pi * 0.005) * 4096)


def test_command_acts_after_its_delay():
    harness = DriverHarness({}, command_delay_s=0.005, reading_delay_s=0.002)
    harness.command["tension_n"][0] = 3
    assert harness.run_ticks(8)["joints"][0] == 0
    assert harness.run_ticks(1)["joints"][0] > 0


@pytest.mark.parametrize(("failure", "sign"), [("broken tendon", -1), ("dead motor", -1), ("pushed", 1)])
def test_injected_failure_bends_the_rod_until_it_is_cleared(failure, sign):
    harness = DriverHarness(THREE_SEGMENTS)
    harness.command["tension_n"][:3] = 2
    harness.driver.fail(failure)
    assert sign * harness.run_ticks(500)["joints"][0] > 0.1
    harness.driver.fail(None)
    assert harness.run_ticks(1500)["joints"][0] == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["continuum.sim.plant=ideal", "continuum.insertion={}"], "cannot simulate"),
        (["continuum.sim.tendon_friction=0.1"], 'need sim.plant = "rod"'),
    ],
)
def test_ideal_plant_refuses_what_it_cannot_simulate(settings, message):
    with pytest.raises(InputError, match=message):
        load_rig("sim-continuum", settings)


@pytest.mark.parametrize("plant", ["ideal", "rod"])
def test_true_attitude_points_from_the_tip_to_the_marker(plant):
    harness = DriverHarness({"base_rpy_rad": [0.3, 1.0, 2.0]}, plant=plant)
    harness.command["tension_n"][1] = 4
    truth = harness.run_ticks(200)
    tangent = Rotation.from_quat(truth["attitude"].copy()).apply([0, 0, 1])
    assert truth["marker_m"] - truth["tip_m"] == pytest.approx(0.01 * tangent, abs=1e-9)
