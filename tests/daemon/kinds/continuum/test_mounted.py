"""A continuum robot on an arm: its moving base, its shape's limits, and following together with the arm."""

import contextlib
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.mounted_rigs import load_mounted_rig
from helpers.tip_following import follow_track, read_truth
from scipy.spatial.transform import Rotation

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track
from steadyhand.tools.experiment.run import simulate_experiments

BEAT = generate_track(9, 12, heart_hz=1.4, heart_m=0.0015, breath_m=0, variation=0)
SHIFT_M = np.outer(1 - np.cos(np.pi * np.minimum(BEAT.time_s / 2.5, 1)), [0.006, -0.004, 0.01])  # beyond the stage
SHIFT_AND_BEAT = dataclasses.replace(BEAT, position_m=BEAT.position_m + SHIFT_M)
ONLY_ROBOTS = {"camera": None, "tissue": None, "stylus": None, "arm.remote_centre": None}
SOFT_ROD = {
    "continuum.backbone.length_m": 0.16,
    "continuum.tip_mass_kg": 0.004,
    "continuum.motors": {},
    "continuum.tendons": {},
    "continuum.sim.tendon_friction": 0,
}


@pytest.fixture
def start_lab():
    with contextlib.ExitStack() as stack:

        def start(settings, rest_s=0.5):
            virtual = stack.enter_context(VirtualLab(load_rig("sim-macro-micro").copy_with_settings(settings)))
            lab = virtual.client()
            lab.enable()
            lab.sleep(rest_s)
            return virtual, lab

        yield start


@pytest.fixture(scope="module")
def following_run(tmp_path_factory):
    """The robot starts off centre, the scripted operator steers, and the frames' stamps are 20 ms late."""
    directory = tmp_path_factory.mktemp("run")
    rig = load_rig("sim-macro-micro", ["recording.min_free_gb=0", "camera.sim.stamp_error_s=0.02"])
    with VirtualLab(rig) as virtual, record(virtual, directory) as recorder:
        lab = virtual.client()
        lab.sleep(0.05)
        lab.enable()
        lab.continuum.move_jp([1.0, 0.25, 0.008]).wait()
        arm_truths = []
        virtual.poll_callbacks.append(lambda: arm_truths.append(read_truth(virtual, "arm")))
        log = follow_track(virtual, lab, SHIFT_AND_BEAT, tmp_path_factory.mktemp("track"))
        lab.continuum.stop()
        lab.sleep(0.1)
    return SimpleNamespace(rig=rig, log=log, arm_truths=np.array(arm_truths), path=recorder.path)


def compute_tip_in_base_m(virtual):
    plant = virtual.driver("continuum").robot.plant
    return np.array(plant.tip_m)


def compute_beat_amplitude_m(positions_m):
    """Rows are 10 ms apart."""
    positions_m = positions_m[-500:]
    window = np.hanning(len(positions_m))
    phasors = window * np.exp(2j * np.pi * 1.4 * 0.01 * np.arange(len(window)))
    return 2 * np.linalg.norm(phasors @ (positions_m - positions_m.mean(axis=0))) / window.sum()


def test_tip_follows_while_the_operator_steers(following_run):
    assert np.ptp(following_run.log.operator_m, axis=0).max() > 0.002
    assert following_run.log.compute_rms_error_m() < 0.2e-3


def test_arm_takes_shift_and_centres_robot_and_stage_takes_beat(following_run):
    log = following_run.log
    joints = log.joints[-500:]
    assert np.abs(log.joints[0, :3]).min() > 0.007
    assert np.abs(joints[:, :2].mean(axis=0)).max() < 0.02 and abs(joints[:, 2].mean()) < 0.5e-3
    assert compute_beat_amplitude_m(following_run.arm_truths["marker_m"]) < 0.3 * compute_beat_amplitude_m(log.tissue_m)
    assert compute_beat_amplitude_m(joints[:, 2:3]) > 0.7 * compute_beat_amplitude_m(log.tissue_m[:, 2:])


def test_true_shaft_stays_in_port(following_run):
    truths = following_run.arm_truths
    axes = Rotation.from_quat(truths["attitude"]).apply([0, 0, 1])
    port_m = np.array(following_run.rig.arm.remote_centre.position_m)
    true_port_m = truths["marker_m"][0] + axes[0] * (axes[0] @ (port_m - truths["marker_m"][0]))
    assert np.linalg.norm(axes - axes[0], axis=1).max() > 0.05
    assert np.linalg.norm(np.cross(true_port_m - truths["marker_m"], axes), axis=1).max() < 0.5e-3


@pytest.mark.parametrize("loop", ["continuum", "arm"])
def test_following_replays_identically(following_run, loop):
    replay = Replay(steadyhand.load(following_run.path), loop)
    batches = list(replay)
    assert batches and not replay.step_errors and not replay.skipped_tick_count
    assert all(batch.recorded.tobytes() == batch.replayed.tobytes() for batch in batches)


def test_arm_motion_does_not_make_rod_ring(start_lab):
    def measure_peak_bend_rad(knows_base_motion):
        virtual, lab = start_lab(ONLY_ROBOTS | SOFT_ROD | {"arm.move_acceleration_rad_s2": 6}, rest_s=1.6)
        if not knows_base_motion:
            virtual.runners["continuum"].step._load_base_motion = None
        bends = []
        virtual.poll_callbacks.append(lambda: bends.append(read_truth(virtual, "continuum")["joints"][:2]))
        lab.arm.move_cr([0, 0.03, 0]).wait()
        assert not (knows_base_motion and virtual.runners["continuum"].step.info["gain_fallback"])
        return np.linalg.norm(bends - bends[0], axis=1).max()

    assert measure_peak_bend_rad(True) < 0.3 * measure_peak_bend_rad(False)


def test_tip_is_measured_and_reached_after_arm_tilts(start_lab):
    settings = {"continuum.tip_mass_kg": 0.02, "continuum.sim.mass_factor": 1, "continuum.sim.stiffness_factor": 1}
    virtual, lab = start_lab(ONLY_ROBOTS | settings | {"arm.move_speed_rad_s": 1.2, "arm.max_tip_speed_m_s": 0.6})
    lab.arm.move_jr([0, 0, 0, 0, 1.2, 0]).wait()
    assert lab.continuum.measured_cp().position == pytest.approx(compute_tip_in_base_m(virtual), abs=1e-4)
    goal_m = [0.006, -0.004, 0.082]
    lab.continuum.move_cp(goal_m).wait()
    assert compute_tip_in_base_m(virtual) == pytest.approx(goal_m, abs=2e-4)


def test_rod_stops_at_table_and_workspace_and_can_leave(start_lab):
    virtual, lab = start_lab(ONLY_ROBOTS | {"arm.table_m": 0.188, "arm.workspace_upper_m": [0.65, 0.012, 0.6]})
    tips_m = []
    virtual.poll_callbacks.append(lambda: tips_m.append(read_truth(virtual, "continuum")["tip_m"]))
    with pytest.raises(Refused, match="stopped by the table"):
        lab.continuum.move_jp([0, 0, 0.015]).wait()
    lab.continuum.move_jp([0, 0, 0]).wait()
    for _ in range(40):
        lab.continuum.servo_jp([np.pi, 0.6, 0])
        lab.sleep(0.01)
    assert lab.status().loops["continuum"].detail["blocked_by"] == "the edge of the workspace"
    for _ in range(40):
        lab.continuum.servo_jf([2, 15, 15])
        lab.sleep(0.01)
    assert 0.188 < np.min(tips_m, axis=0)[2] < 0.197
    assert np.max(tips_m, axis=0)[1] - tips_m[0][1] == pytest.approx(0.012, abs=0.001)
    assert lab.continuum.move_jp([0, 0, 0]).wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "max_error_mm"),
    [
        ({"continuum.insertion": None}, 0.45),
        ({"continuum.insertion": {}, "continuum.limits": {"tension_n": 60}}, 0.35),
        ({"continuum.segments": [{}, {}], "continuum.backbone.length_m": 0.04}, 0.2),
        (
            {
                "arm.tool_m": [0, 0, 0.1],
                "arm.remote_centre": None,
                "camera.sim.latency_s": 0.1,
                "camera.sim.registration_error_rad": 0.03,
            },
            0.3,
        ),
    ],
)
def test_other_mounted_robots_follow(start_lab, tmp_path, settings, max_error_mm):
    virtual, lab = start_lab(settings, rest_s=1.5)
    assert follow_track(virtual, lab, SHIFT_AND_BEAT, tmp_path).compute_rms_error_m() < max_error_mm * 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_error_mm"), [("invivo", 0.28), ("phantom", 0.15)])
def test_recorded_heart_motion_is_followed(data_directory, name, max_error_mm):
    track = read_track(data_directory / "heart" / f"{name}.csv")
    outcome = simulate_experiments(load_rig("sim-macro-micro"), track, arm_alone=False)
    assert outcome.servo.measures["rms_error_mm"] < max_error_mm


def test_enable_while_relaxing_does_not_jerk_tip(make_virtual_lab):
    lab = make_virtual_lab("sim-macro-micro").client()
    lab.enable()
    lab.continuum.move_jp([-1.2, 0.45, -0.003]).wait()
    lab.continuum.disable()
    lab.sleep(1.3)
    watcher = lab.watch("truth/continuum")
    lab.continuum.enable()
    lab.sleep(0.05)
    truth = watcher.read()
    speeds_m_s = np.linalg.norm(np.diff(truth["tip_m"], axis=0), axis=1) / np.diff(truth["stamp_ns"] * 1e-9)
    assert speeds_m_s[0] > 0.005  # it was relaxing
    assert speeds_m_s.max() < 0.025


def test_follow_of_arm_alone_does_not_repeat_centring_of_late_robot(start_lab):
    virtual, lab = start_lab({"stylus.sim.motion_m": 0})
    lab.continuum.move_jp([1.0, 0.3, 0.01]).wait()
    lab.continuum.follow(compensate=False)
    lab.sleep(0.05)
    start_m = read_truth(virtual, "arm")["marker_m"].copy()
    virtual.stall_loop("continuum", 0.015)
    lab.arm.follow(compensate=False)
    lab.sleep(1.0)
    assert np.linalg.norm(read_truth(virtual, "arm")["marker_m"] - start_m) < 0.001


def test_robot_moves_near_camera_tracked_tissue_only_while_camera_runs():
    with VirtualLab(load_mounted_rig(without=["tissue"])) as virtual:
        lab = virtual.client()
        lab.continuum.enable()
        with pytest.raises(Refused, match="enable arm first"):
            lab.continuum.move_jp([0, 0, 0.01])
        lab.arm.enable()
        lab.continuum.move_jp([0, 0, 0.01]).wait()
        assert read_truth(virtual, "continuum")["joints"][2] == pytest.approx(0.01, abs=3e-4)


def test_calibrating_robot_publishes_no_shape(start_lab):
    _, lab = start_lab(ONLY_ROBOTS, rest_s=0.02)
    assert lab.newest("continuum")["backbone"]["stamp_ns"]
    lab.disable()
    lab.continuum.enable(calibrating=True)
    lab.sleep(0.02)
    assert not lab.newest("continuum")["backbone"]["stamp_ns"]


def test_real_robot_on_simulated_arm_is_refused():
    with pytest.raises(InputError, match="the simulated arm would give the real continuum a false gravity"):
        load_mounted_rig("continuum.driver=dynamixel", "continuum.dynamixel.ids=[1, 2, 3, 4]")


def test_following_from_a_large_bend_does_not_excite_rod(start_lab):
    _, lab = start_lab({"camera": None, "tissue": None}, rest_s=0.3)
    for angle_rad in (0, -0.3):
        lab.continuum.move_jp([angle_rad, 0.58, 0.014]).wait()
        lab.continuum.follow(compensate=False)
        watcher = lab.watch("truth/continuum")
        lab.sleep(2)
        bends = watcher.read()["joints"][:, :2]
        assert np.linalg.norm(np.diff(bends, axis=0), axis=1).max() * 1000 < 3
