"""The remote centre of motion, judged by the true shaft of an arm that answers in 200 ms and smooths."""

import contextlib

import numpy as np
import pytest
from helpers.urdf_arms import PANDA
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.manipulator.port import build_port_limit
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.arm import build_kinematic_chain
from steadyhand.models.arm.kinematics import compute_forward_kinematics

TOLERANCE_M = 0.0005
MOVING_AVERAGE = ["arm.latency_s=0.2", "arm.sim.delay_s=0.1", "arm.sim.moving_average_window_s=0.2"]
LAG = ["arm.latency_s=0.2", "arm.sim.delay_s=0.14", "arm.sim.lag_s=0.06"]
EXACT = ["arm.sim.length_error_m=0", "arm.sim.zero_error_rad=0"]


class PortLab:
    """The port is `depth_m` up the shaft from the tip at the start pose. The true port is on the true shaft."""

    def __init__(self, stack, settings, depth_m=0.08, shift_m=(0, 0, 0), seed=0):
        config = load_rig("sim-teleop", settings).arm
        tip_m, attitude = compute_forward_kinematics(build_kinematic_chain(config), np.array(config.start_rad))
        self.port_m = tip_m - Rotation.from_quat(attitude).apply([0, 0, depth_m]) + shift_m
        rig = load_rig("sim-teleop", [*settings, f"arm.remote_centre.position_m={self.port_m.tolist()}"])
        self.virtual_lab = stack.enter_context(VirtualLab(rig, seed))
        self.client = self.virtual_lab.client()
        self.client.enable()
        self.arm = self.client.arm
        self._tip_from_marker_m = config.tool_m[2] - config.marker_m[2]
        self._watch = self.client.watch("truth/arm")
        self.client.sleep(0.5)
        self._samples = [self._watch.read()]
        tips_m, axes = self.get_true_shafts()
        self.true_port_m = tips_m[0] - depth_m * axes[0] + shift_m

    def sleep(self, duration_s):
        self.client.sleep(duration_s)
        self._samples.append(self._watch.read())

    def get_true_shafts(self):
        self._samples.append(self._watch.read())
        samples = np.concatenate(self._samples)
        axes = Rotation.from_quat(samples["attitude"].copy()).apply([0, 0, 1])
        return samples["marker_m"] + self._tip_from_marker_m * axes, axes

    def get_max_offset_m(self):
        """Return the largest true distance from the port, while the tip was beyond it."""
        tips_m, axes = self.get_true_shafts()
        offsets_m = np.linalg.norm(np.cross(tips_m - self.true_port_m, axes), axis=1)
        return offsets_m[tips_m[:, 2] < self.true_port_m[2]].max()


@pytest.fixture
def make_port_lab():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: PortLab(stack, *arguments, **options)


@pytest.mark.parametrize("response", [MOVING_AVERAGE, pytest.param(LAG, marks=pytest.mark.slow)], ids=["mean", "lag"])
def test_shaft_stays_in_port_while_following_and_steering(make_port_lab, response):
    lab = make_port_lab(response)
    lab.client.tissue.play()
    lab.sleep(1)
    goal = lab.arm.follow()
    lab.sleep(3)
    goal.wait(0)
    assert np.ptp(lab.get_true_shafts()[1], axis=0).max() > 0.05
    assert lab.get_max_offset_m() < TOLERANCE_M


@pytest.mark.parametrize("model", [[], pytest.param([f"arm.model={PANDA}"], marks=pytest.mark.slow)], ids=["6", "7"])
def test_moves_and_streams_reach_their_goals_by_pivoting(make_port_lab, model):
    lab = make_port_lab([*MOVING_AVERAGE, *model, "tissue.base_position_m=[2, 0, 0]"])
    start_m = lab.arm.setpoint_cp().position
    start_rad = lab.arm.setpoint_js().position
    lab.arm.move_cr([-0.04, 0.03, 0.01]).wait()
    assert lab.arm.measured_cp().position - start_m == pytest.approx([-0.04, 0.03, 0.01], abs=1e-4)
    lab.arm.move_jp(start_rad).wait()
    for _ in range(30):
        lab.arm.servo_cp(start_m + np.array([0.03, -0.05, -0.02]))
        lab.sleep(0.06)
    assert lab.arm.measured_cp().position - start_m == pytest.approx([0.03, -0.05, -0.02], abs=1e-4)
    assert lab.get_max_offset_m() < TOLERANCE_M


def test_goals_that_leave_the_port_are_refused(make_port_lab):
    lab = make_port_lab([*MOVING_AVERAGE, "tissue.base_position_m=[2, 0, 0]"])
    for move, goal in [
        (lab.arm.move_jr, [0.01, 0, 0, 0, 0, 0]),
        (lab.arm.move_cr, [0.01, 0, 0, 0, 0, 0]),
        (lab.arm.move_cr, [0.08, 0, 0.05]),  # beyond max_tilt_rad
        (lab.arm.move_cr, [0, 0, -0.055]),  # the flange would reach the port
    ]:
        with pytest.raises(Refused, match="port"):
            move(goal)
    assert not np.ptp(lab.get_true_shafts()[0], axis=0).any()


def test_tool_enters_and_leaves_along_its_shaft(make_port_lab):
    lab = make_port_lab([*MOVING_AVERAGE, *EXACT, "tissue.base_position_m=[2, 0, 0]"], -0.06, (0.02, 0.03, 0))
    start_rad = lab.arm.setpoint_js().position
    with pytest.raises(Refused, match="port"):
        lab.arm.move_cp(lab.port_m + np.array([0, 0, -0.03]))
    lab.arm.move_cp(lab.port_m + np.array([0.01, 0, 0.02])).wait()
    lab.arm.move_cp(lab.port_m + np.array([0, 0.01, -0.05])).wait()
    with pytest.raises(Refused, match="port"):
        lab.arm.move_jp(start_rad)
    lab.arm.move_cp(lab.port_m + np.array([0, 0, 0.02])).wait()
    lab.arm.move_jp(start_rad).wait()
    assert lab.get_max_offset_m() < TOLERANCE_M


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_random_commands_never_take_the_shaft_out_of_the_port(make_port_lab, seed):
    """Half of the seeds start 15 mm deep, so that the tip leaves and enters."""
    generator = np.random.default_rng(seed)
    response = [MOVING_AVERAGE, LAG, []][seed // 2 % 3]
    lab = make_port_lab([*response, *EXACT, "tissue.base_position_m=[2, 0, 0]"], [0.08, 0.015][seed % 2])
    start_m = lab.arm.setpoint_cp().position
    start_rad = lab.arm.setpoint_js().position
    for _ in range(25):
        verb = generator.choice(["servo_cp", "interpolate_cp", "move_cp", "servo_jp", "move_jp"])
        goal = start_m + generator.normal(0, 0.02, 3)
        if verb.endswith("jp"):
            goal = start_rad + generator.choice([0, 0.1]) * generator.normal(0, 1, 6)
        for _ in range(generator.integers(1, 5)):
            with contextlib.suppress(Refused):
                getattr(lab.arm, verb)(goal)
            lab.sleep(0.12)
    assert lab.client.status().robots["arm"].state == "ENABLED"
    assert np.ptp(lab.get_true_shafts()[0], axis=0).max() > 0.01
    assert lab.get_max_offset_m() < TOLERANCE_M


def test_jam_of_one_joint_leaves_the_setpoint_in_the_port(make_port_lab, monkeypatch):
    lab = make_port_lab([*MOVING_AVERAGE, *EXACT, "tissue.base_position_m=[2, 0, 0]"])
    driver = lab.virtual_lab.driver("arm")
    read = driver.read
    jammed_rad = lab.arm.measured_js().position[0]

    def read_with_first_joint_jammed(now_ns, reading):
        read(now_ns, reading)
        reading["position_rad"][0] = jammed_rad
        reading["velocity_rad_s"][0] = 0.0

    monkeypatch.setattr(driver, "read", read_with_first_joint_jammed)
    lab.arm.move_cr([0, 0.04, 0])
    lab.sleep(2.5)
    assert lab.client.status().robots["arm"].state == "FAULT"
    assert lab.client.newest("truth/arm")["joints"][0] == pytest.approx(jammed_rad, abs=0.002)
    tips_m, axes = lab.get_true_shafts()
    assert np.linalg.norm(np.cross(tips_m[-1] - lab.true_port_m, axes[-1])) < TOLERANCE_M


def test_zero_direction_is_refused():
    with pytest.raises(InputError, match=r"remote_centre\.direction: must be a unit vector"):
        load_rig("sim-teleop", ["arm.remote_centre={position_m=[0.4, 0, 0.3], direction=[0, 0, 0]}"])


def test_aligned_shaft_beyond_max_tilt_cannot_enter(make_port_lab):
    tilted_port = ["arm.remote_centre={position_m=[0, 0, 0], direction=[1, 0, -1], max_tilt_rad=0.3}"]
    lab = make_port_lab([*EXACT, *tilted_port, "tissue.base_position_m=[2, 0, 0]"], -0.02)
    with pytest.raises(Refused, match="port"):
        lab.arm.move_cp(lab.port_m + np.array([0.005, 0, -0.02]))


def test_inserted_shaft_that_misses_the_port_can_withdraw_but_not_sweep(make_port_lab):
    lab = make_port_lab([*EXACT, "tissue.base_position_m=[2, 0, 0]"], 0.04, (0, -0.007, 0))
    with pytest.raises(Refused, match="port"):
        lab.arm.move_cr([0, 0.03, 0.01])
    lab.arm.move_cr([0, 0, 0.06]).wait()
    assert lab.get_max_offset_m() < 0.009


def test_mounted_shaft_that_ends_beyond_the_tool_tip_is_refused():
    rig = load_rig("sim-macro-micro", ["arm.tool_m=[0, 0, 0.1]"])
    with pytest.raises(InputError, match=r"arm\.tool_m: .* 35 mm before the end of the shaft"):
        build_port_limit(rig, rig.arm)
