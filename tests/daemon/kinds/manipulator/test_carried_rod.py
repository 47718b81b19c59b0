"""The shape of a carried continuum robot in every limit stage, judged by the rod plant's true backbone."""

import contextlib

import numpy as np
import pytest

from steadyhand.configs.rig import Rig, load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.driver import Fault
from steadyhand.hal.sim.tendons import SimTendons

FAR_TISSUE = {"base_position_m": [2, 0, 0]}
EXACT = {"length_error_m": 0, "zero_error_rad": 0}
TOLERANCE_M = 0.0015


class CarrierLab:
    """`sim-macro-micro` without its port and its camera."""

    def __init__(self, stack, arm=(), tissue=FAR_TISSUE):
        table = load_rig("sim-macro-micro").model_dump(mode="json", exclude_unset=True)
        table["continuum"]["limits"]["bend_rad"] = 1.0
        table["arm"] |= {"remote_centre": None, "sim": table["arm"]["sim"] | EXACT} | dict(arm)
        rig = Rig.model_validate({"continuum": table["continuum"], "arm": table["arm"], "tissue": tissue})
        self.radius_m = rig.continuum.disks.radius_m
        self.lab = stack.enter_context(VirtualLab(rig))
        self.client = self.lab.client()

    def get_true_backbone_m(self):
        plant = self.lab.driver("continuum").robot.plant
        pose = plant.state["world_from_base"]
        return plant.backbone_m @ pose[:, :3].T + pose[:, 3]

    def stream(self, name, goal_m, duration_s=1.0):
        """Return the true backbone and the tissue's true point, every 50 ms."""
        samples = []
        for _ in range(round(duration_s / 0.05)):
            self.client[name].servo_cp(goal_m)
            self.client.sleep(0.05)
            samples.append((self.get_true_backbone_m(), self.client.newest("truth/tissue")["marker_m"].copy()))
        return map(np.array, zip(*samples, strict=True))

    def bend_rod(self, bend_rad):
        """Return the direction in which the true tip has moved across the shaft."""
        start_m = self.get_true_backbone_m()[-1]
        self.client.enable()
        self.client.continuum.move_jp([0, bend_rad, 0]).wait()
        offset_m = (self.get_true_backbone_m()[-1] - start_m) * [1, 1, 0]
        return offset_m / np.linalg.norm(offset_m)


@pytest.fixture
def make_carrier_lab():
    with contextlib.ExitStack() as stack:
        yield lambda **tables: CarrierLab(stack, **tables)


def test_bent_rod_stays_in_the_workspace_whichever_robot_moves(make_carrier_lab):
    lab = make_carrier_lab(arm={"workspace_lower_m": [0.36, -0.04, 0.02], "workspace_upper_m": [0.44, 0.04, 0.6]})
    centre_m = lab.client.arm.measured_cp().position
    direction = lab.bend_rod(0.5)
    backbones_m, _ = lab.stream("arm", centre_m + 0.035 * direction)
    assert np.abs(backbones_m[..., :2] - [0.4, 0]).max() == pytest.approx(0.04, abs=TOLERANCE_M)
    with pytest.raises(Refused, match="workspace"):
        lab.client.continuum.move_jp([0, 0.9, 0]).wait()
    assert np.abs(lab.get_true_backbone_m()[:, :2] - [0.4, 0]).max() < 0.04 + TOLERANCE_M


@pytest.mark.slow
def test_inserted_rod_stays_above_the_table(make_carrier_lab):
    lab = make_carrier_lab(arm={"table_m": 0.1})
    lab.client.enable()
    lab.client.continuum.move_jp([0, 0, 0.012]).wait()
    backbones_m, _ = lab.stream("arm", [0.4, 0, 0.101], 1.5)
    assert backbones_m[..., 2].min() - lab.radius_m == pytest.approx(0.1, abs=TOLERANCE_M)


@pytest.mark.parametrize("name", [pytest.param("arm", marks=pytest.mark.slow), "tissue"])
def test_bent_rod_keeps_the_clearance_from_the_tissue(make_carrier_lab, name):
    lab = make_carrier_lab(tissue={"sim": EXACT, "base_position_m": [0.81, 0, 0]})
    lab.client.enable()
    lab.client.arm.move_cr([0, 0, 0.02]).wait()
    lab.bend_rod(0.9)
    to_tissue_m = lab.client.tissue.measured_cp().position - lab.get_true_backbone_m()[-1]
    goal_m = lab.client[name].measured_cp().position + (to_tissue_m if name == "arm" else -to_tissue_m)
    backbones_m, points_m = lab.stream(name, goal_m, 1.5)
    assert np.linalg.norm(backbones_m - points_m[:, None], axis=2).min() == pytest.approx(0.02, abs=TOLERANCE_M)


def test_rod_of_unknown_shape_counts_with_its_whole_reach(make_carrier_lab, monkeypatch):
    def open_driver(driver):
        raise Fault("the motors are not connected", "Connect them.")

    monkeypatch.setattr(SimTendons, "open", open_driver)
    lab = make_carrier_lab()
    lab.client.arm.enable()
    robot = lab.lab.supervisor.rig.continuum
    goal_m = lab.client.arm.measured_cp().position * [1, 0, 1] + [0, 0.39, 0] - [0.15, 0, 0]
    lab.stream("arm", goal_m, 3.0)
    assert lab.client.status().loops["arm"].detail["blocked_by"] == "the edge of the workspace"
    expected_m = 0.4 - robot.backbone.length_m - robot.insertion.max_m
    assert lab.client.arm.measured_cp().position[1] == pytest.approx(expected_m, abs=TOLERANCE_M)
