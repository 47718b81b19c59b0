import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from steadyhand import Refused, load
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.tools import zero
from steadyhand.tools.cli import main

NO_CLEARANCE = "arm.clearance_m=0"  # lets a plain move press on the tissue


@pytest.fixture
def start_lab(make_virtual_lab):
    def start_lab(*settings):
        virtual_lab = make_virtual_lab("sim-contact", "stylus.rate_hz=100", "camera.rate_hz=5", *settings)
        lab = virtual_lab.client()
        lab.enable()
        lab.sleep(0.2)
        return virtual_lab, lab

    return start_lab


def test_true_force_follows_spring_damper_and_friction_and_sensor_delays_it(start_lab):
    settings = ("tissue.sim.stiffness_n_m=500", "tissue.sim.damping_n_s_m=8", "tissue.sim.friction=0.3")
    _, lab = start_lab(NO_CLEARANCE, *settings, "sensor.sim.latency_s=0.024", "sensor.mount_rpy_rad=[0.5, -1, 2]")
    watches = [lab.watch(name) for name in ("truth/sensor", "truth/arm", "truth/tissue", "sensor")]
    lab.arm.move_cr([0, 0, -0.039]).wait()
    lab.tissue.move_cr([0.008, 0, 0.002]).wait()
    truth, arm, tissue, sensor = (watch.read() for watch in watches)

    def locate_point_m(records, offset_m):
        points_m = records["marker_m"] + Rotation.from_quat(records["attitude"].copy()).apply(offset_m)
        return np.column_stack([np.interp(truth["stamp_ns"], records["stamp_ns"], column) for column in points_m.T])

    depth_m = np.sum(
        (locate_point_m(tissue, [0, 0.02, -0.005]) - locate_point_m(arm, [0, 0, 0.04])) * truth["normal"], 1
    )
    expected_n = np.where(depth_m > 0, 500 * depth_m + 8 * np.diff(depth_m, prepend=depth_m[0]) / 0.004, 0)
    assert truth["normal_force_n"] == pytest.approx(expected_n, abs=0.01)
    assert truth["normal_force_n"][-1] == pytest.approx(500 * 0.006, rel=0.15)
    assert truth["force_n"][-1][0] == pytest.approx(0.3 * truth["normal_force_n"][-1], rel=0.03)
    assert np.all(sensor["now_ns"] - sensor["tool_force"]["stamp_ns"] == 24_000_000)
    assert sensor["tool_force"]["force_n"] == pytest.approx(truth["force_n"], abs=0.025)
    assert sensor["tool_force"]["axial_force_n"] == pytest.approx(truth["normal_force_n"], abs=0.025)


@pytest.mark.parametrize("pause_ms", [500, 503])
def test_true_force_has_no_spike_after_machine_pause(start_lab, pause_ms):
    """The arm executes its setpoints in flight during the pause, and may publish that after the sensor's next tick."""
    virtual_lab, lab = start_lab(NO_CLEARANCE)
    lab.arm.move_cr([0, 0, -0.04], 0.8)
    lab.sleep(0.8)
    watch = lab.watch("truth/sensor")
    virtual_lab.clock.sleep_until(virtual_lab.clock.now_ns() + pause_ms * 1_000_000)
    lab.sleep(0.1)
    force_n = watch.read()["normal_force_n"]
    assert force_n[-1] == pytest.approx(1, abs=0.05)
    assert force_n.max() < 1.1


def test_tip_beside_surface_meets_no_force(start_lab):
    _, lab = start_lab(NO_CLEARANCE, "tissue.sim.surface_radius_m=0.005")
    lab.arm.move_cr([0, 0.01, -0.04]).wait()
    assert lab.newest("truth/sensor")["depth_m"] == pytest.approx(-0.005, abs=0.001)
    assert not lab.newest("truth/sensor")["force_n"].any()


def test_bias_and_weight_are_removed_at_another_attitude(start_lab):
    _, lab = start_lab("sensor.tool_mass_kg=0.3", "sensor.mount_rpy_rad=[0.5, -1, 2]")
    raw_n = lab.newest("sensor")["reading"]["force_n"]
    lab.arm.move_jr([0, 0, 0, 0, 0.4, 0]).wait()
    assert np.linalg.norm(lab.newest("sensor")["reading"]["force_n"] - raw_n) == pytest.approx(1.17, abs=0.03)
    assert lab["sensor"].measured_cf().force == pytest.approx([0, 0, 0], abs=0.02)
    assert lab["sensor"].measured_cf().torque == pytest.approx([0, 0, 0], abs=0.0005)
    assert lab["sensor"].zero().force == pytest.approx([0.2, -0.3, 0.6], abs=0.005)


def test_sensor_is_never_zeroed_in_contact_or_in_motion(start_lab):
    virtual_lab, lab = start_lab(NO_CLEARANCE)
    goal = lab.arm.move_cr([0, 0, -0.0355])
    with pytest.raises(Refused, match="during arm's move"):
        lab["sensor"].zero(confirm=True)
    goal.wait()
    with pytest.raises(Refused, match="Withdraw the tool"):
        lab["sensor"].zero(confirm=True)
    bias = lab.newest("sensor")["bias"]
    lab.disable()
    lab.sleep(0.1)
    virtual_lab.kill_loop("sensor")
    lab.sleep(0.1)
    lab.enable()
    lab.sleep(0.3)
    assert lab.newest("sensor")["bias"] == bias
    assert lab.newest("truth/sensor")["normal_force_n"] > 0.05


def test_tilted_tool_is_not_zeroed_in_contact_beside_tissue_point(start_lab):
    _, lab = start_lab(NO_CLEARANCE)
    lab.arm.move_cr([0, -0.03, -0.0355, 0.5, 0, 0]).wait()
    assert lab.newest("truth/sensor")["normal_force_n"] > 0.05
    with pytest.raises(Refused, match="Withdraw the tool"):
        lab["sensor"].zero()


def test_large_bias_change_needs_confirmation(start_lab):
    virtual_lab, lab = start_lab()
    virtual_lab.driver("sensor").fail("bias_jump")
    lab.disable()
    lab.sleep(0.2)
    lab.enable()
    with pytest.raises(Refused, match="max_zero_shift_n"):
        lab["sensor"].zero()
    assert abs(lab["sensor"].measured_cf().force[2]) > 0.28
    lab["sensor"].zero(confirm=True)
    assert lab["sensor"].measured_cf().force == pytest.approx([0, 0, 0], abs=0.02)


def test_unsteady_sensor_is_not_zeroed_and_gives_no_tool_force(start_lab):
    _, lab = start_lab("sensor.sim.force_noise_n=0.1")
    with pytest.raises(Refused, match="max_zero_spread_n"):
        lab["sensor"].zero(confirm=True)
    assert not lab.newest("sensor")["tool_force"]["valid"]
    assert lab.status().loops["sensor"].detail["zeroed"] is False


def test_failed_sensor_gives_no_tool_force_and_truth_has_no_gap(start_lab):
    virtual_lab, lab = start_lab()
    watch = lab.watch("truth/sensor")
    for failure, detection_s in {"frozen": 0.045, "garbage": 0.005, "silent": 0.13}.items():
        virtual_lab.driver("sensor").fail(failure)
        lab.sleep(detection_s)
        tool_force = lab.newest("sensor")["tool_force"]
        assert not tool_force["valid"]
        assert np.isfinite(tool_force["force_n"]).all()
        virtual_lab.driver("sensor").fail(None)
        lab.sleep(0.01)
        assert lab.newest("sensor")["tool_force"]["valid"]
    virtual_lab.stall_loop("sensor", 0.08)
    lab.sleep(0.1)
    assert np.diff(watch.read()["stamp_ns"]).max() <= 6_000_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["wrist.kind=sensor", "wrist.tool_mass_kg=1"], r"wrist\.tool_mass_kg: needs"),
        (["wrist.kind=sensor", 'wrist.measures=["force"]', "wrist.attached_to=arm"], "on arm's tool already"),
    ],
)
def test_inconsistent_force_sensor_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load_rig("sim-contact", settings)


LOAD_CELL_SOURCE = """
from steadyhand.hal.sensor import Sensor

class LoadCell(Sensor):
    SIMULATED = True

    def open(self):
        pass

    def read(self, now_ns, reading):
        reading["stamp_ns"] = now_ns
        reading["force_n"] = 7, -4, 12 + now_ns % 7 * 1e-4

    def close(self):
        pass
"""


def test_another_driver_is_zeroed_by_command_and_replays(start_lab, tmp_path, monkeypatch):
    (tmp_path / "load_cell.py").write_text(LOAD_CELL_SOURCE)
    virtual_lab, lab = start_lab(f"sensor.driver={tmp_path}/load_cell.py:LoadCell", "recording.min_free_gb=0")
    monkeypatch.setattr(zero, "Client", lambda endpoint: virtual_lab.client())
    lab.disable()
    with record(virtual_lab, tmp_path / "recordings"):
        lab.enable()
        lab.sleep(0.1)
        output = CliRunner().invoke(main, ["zero"]).output
        assert lab["sensor"].measured_cf().force == pytest.approx([0, 0, 0], abs=0.001)
    assert output == "sensor is zeroed. Its bias is 7.000, -4.000, 11.510 N.\n"  # 50 g hang along z
    assert "arm is not a sensor" in CliRunner().invoke(main, ["zero", "arm"]).output
    for batch in Replay(load(tmp_path / "recordings"), "sensor"):
        assert batch.recorded["tool_force"].tobytes() == batch.replayed["tool_force"].tobytes()
    assert batch.replayed["tool_force"]["valid"].all()
