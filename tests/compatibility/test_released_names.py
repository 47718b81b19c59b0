"""Every import, attribute and keyword that the released manual shows. test_format_1.py covers a recording's members."""

import inspect
import operator
import pkgutil

import numpy as np
import pytest

import steadyhand
from steadyhand.models.continuum.robot import Robot
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track

DRIVER_MEMBERS = (
    "SETTINGS address identity next_sample_ns slow_s open enable read write safe close explain_silence service"
)
MEMBERS = {
    "steadyhand": "Client Refused NoDaemon SteadyhandError load",
    "steadyhand.configs.drivers": "DRIVERS",
    "steadyhand.configs.predictors": "PREDICTORS",
    "steadyhand.configs.rig": "load_rig",
    "steadyhand.configs.section": "Section",
    "steadyhand.daemon.recording.hosting": "record",
    "steadyhand.daemon.recording.replay": "Replay",
    "steadyhand.daemon.virtual": "VirtualLab.client",
    "steadyhand.hal.arm:Arm": DRIVER_MEMBERS,
    "steadyhand.hal.camera:StereoCamera": DRIVER_MEMBERS,
    "steadyhand.hal.driver": "Driver Fault Setup.settings Setup.generator",
    "steadyhand.hal.drivers.capture:CapturingCamera": "connect capture disconnect",
    "steadyhand.hal.drivers.library": "load",
    "steadyhand.hal.drivers.lines": "Lines.feed",
    "steadyhand.hal.drivers.wires": "Link.send Link.receive Link.close Wires.serial Wires.tcp Wires.udp adapter_name "
    "required",
    "steadyhand.hal.emulators.base:Emulator": "readers serve fail close",
    "steadyhand.hal.emulators.wire:WireEmulator": "receive advance send",
    "steadyhand.hal.stylus:Stylus": DRIVER_MEMBERS,
    "steadyhand.hal.tendons:TendonMotors": DRIVER_MEMBERS,
    "steadyhand.models.continuum.dynamics": "terms pack_model",
    "steadyhand.models.kernel": "Record Array",
    "steadyhand.models.prediction.curve": "LEADS_S",
    "steadyhand.tools.figures": "figure save",
}
STATE_VERBS = "enable pause resume disable stop"
MOTION_VERBS = "move_jp move_jr move_cp move_cr interpolate_jp interpolate_cp servo_jp servo_cp"
ROBOT_FIELDS = """length_m backbone_radius_m backbone_bore_radius_m youngs_modulus_pa density_kg_m3 damping_nms disks
    disk_mass_kg disk_radius_m disk_thickness_m tip_mass_kg gravity_m_s2 tendon_radius_m tendon_angles_rad
    tendon_stiffness_n_m spool_radius_m motor_inertia_kg_m2 motor_damping_nms motor_friction_nm tendons second_moment_m4
    bending_stiffness_nm moment_arms_m is_symmetric mismatched without_motors"""


def find_missing_members(owner, dotted_names):
    missing_names = []
    for name in dotted_names.split():
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            missing_names.append(name)
    return missing_names


@pytest.mark.parametrize("owner", MEMBERS)
def test_import_has_members(owner):
    assert not find_missing_members(pkgutil.resolve_name(owner), MEMBERS[owner])


def test_controller_receives_robot_with_released_fields():
    assert not find_missing_members(Robot(), ROBOT_FIELDS)


def test_errors_share_base_class():
    assert all(issubclass(error, steadyhand.SteadyhandError) for error in (steadyhand.Refused, steadyhand.NoDaemon))


def test_client_members(make_virtual_lab):
    lab = make_virtual_lab("sim-lab", seed=1).client()
    assert not find_missing_members(lab, f"{STATE_VERBS} now rig tune note log continuum.servo_jf continuum.play")
    lab.enable()
    watch = lab.watch("topic/servo")
    ticks = lab.watch("arm")
    lab.hand([0, 0, 0], [0, 0, 0], buttons=1)
    lab.sleep(0.3)
    for robot in (lab.continuum, lab.arm, lab.tissue):
        assert not find_missing_members(robot, f"{STATE_VERBS} {MOTION_VERBS}")
        for joint_state in (robot.measured_js(), robot.setpoint_js()):
            assert not find_missing_members(joint_state, "stamp_s position velocity effort")
        for pose in (robot.measured_cp(), robot.setpoint_cp()):
            assert not find_missing_members(pose, "stamp_s position rotation")
    topic_fields = {"exposure_ns", "tissue_m", "tool_m", "tissue_valid", "tool_valid", "tissue_seen_ns", "curve_m"}
    assert topic_fields <= set(watch.read().dtype.names)
    assert len(ticks.read()) > 30 and ticks.lost == 0
    assert lab.newest("topic/tip_marker")["exposure_ns"] > 0
    assert lab.frame().image.shape == (1024, 2560)
    assert lab.status().recording["state"] == "off"
    assert lab.continuum.move_jp([0.0, 0.1], duration_s=1.0).wait(0.01) is False
    assert isinstance(lab.tissue.play(duration_s=1).notes, list)
    assert lab.arm.follow(compensate=False).wait(0) is False
    lab.trial("name", frames=False)
    inspect.signature(lab.tissue.service).bind("zero", confirm=True)
    inspect.signature(steadyhand.Client).bind("ipc://daemon", timeout_s=2)


def test_track_members(tmp_path):
    generated = generate_track(3, seed=1, heart_hz=1.1, rhythm_changes=[(1, 1.6)], skipped_beats_s=[2])
    rows = np.c_[generated.time_s, 1e3 * generated.position_m]
    np.savetxt(tmp_path / "heart.csv", rows, delimiter=",", header="t,x,y,z", comments="")
    track = read_track(str(tmp_path / "heart.csv"))
    assert track.position_m == pytest.approx(generated.position_m)
    assert not find_missing_members(track, "time_s rate_hz notes")
