"""A simulated input steers no real arm, and no scripted operator steers any arm, unless the rig names it."""

import numpy as np
import pytest
from helpers.memory_wires import EmulatedLab, MemoryWires, make_driver_rig

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab


@pytest.mark.parametrize(
    ("inputs", "allowed", "compensate", "refused_input"),
    [
        (["stylus"], [], False, "stylus"),
        (["camera"], [], True, "camera"),
        (["camera", "stylus"], ["camera"], True, "stylus"),
        (["camera", "stylus"], ["stylus"], True, "camera"),
        (["camera", "stylus"], ["stylus"], False, None),
    ],
)
def test_real_arm_follows_only_named_simulated_inputs(
    tmp_path, monkeypatch, inputs, allowed, compensate, refused_input
):
    rig = make_driver_rig("elite", tmp_path, _allow_simulated_inputs=allowed).copy_with_settings(
        {name: {} for name in inputs}
    )
    with EmulatedLab(rig, "elite", monkeypatch) as emulated_lab:
        emulated_lab.api_client.enable()
        if refused_input:
            with pytest.raises(Refused, match=f"simulated {refused_input} .* arm.allow_simulated_inputs"):
                emulated_lab.robot.follow(compensate=compensate)
        else:
            emulated_lab.robot.follow(compensate=compensate)
        if "stylus" in inputs:
            for distance_m in np.linspace(0, 0.02, 20):
                emulated_lab.api_client.hand([distance_m, 0, 0], buttons=1)
                emulated_lab.run(0.01)
        travel_rad = np.abs(emulated_lab.run_and_sample_joints(0.3)[-1] - rig.arm.start_rad).max()
        assert travel_rad < 1e-4 if refused_input else travel_rad > 0.005


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stylus": {}, "camera": {}}, ["camera", "stylus"]),
        ({"stylus.driver": "touch", "stylus.emulate": True}, ["stylus"]),
        ({"stylus.driver": "touch"}, []),
        ({"stylus": {}, "arm.allow_simulated_inputs": ["stylus"]}, []),
        ({"stylus": {}, "arm.emulate": True}, []),
    ],
)
def test_inspection_reports_each_unnamed_simulated_input(tmp_path, settings, expected):
    driver = MemoryWires(make_driver_rig("elite", tmp_path).copy_with_settings(settings), "elite").make_driver()
    driver.open()
    assert [finding.subject for finding in driver.inspect() if finding.level == "error"] == expected


@pytest.mark.parametrize(("stylus_table", "is_steered"), [("", False), ("sim.motion_m = 0.015", True)])
def test_scripted_operator_exists_only_if_the_rig_names_it(tmp_path, stylus_table, is_steered):
    (tmp_path / "rig.toml").write_text(f"format = 1\n[arm]\n[stylus]\n{stylus_table}\n")
    with VirtualLab(load_rig(tmp_path / "rig.toml")) as virtual_lab:
        lab = virtual_lab.client()
        lab.enable()
        truth = lab.watch("truth/arm")
        lab.arm.follow(compensate=False)
        lab.sleep(2)
        travel_m = np.ptp(truth.read()["marker_m"], axis=0).max()
    assert travel_m > 5e-4 if is_steered else travel_m < 1e-9
