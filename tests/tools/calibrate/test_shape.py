"""`calibrate shape` on logs of the rod plant and of a real robot."""

import math

import numpy as np
import pytest
import tomlkit
from scipy.spatial.transform import Rotation

from steadyhand import Refused
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.hal.shape_rig import build_shape, compute_encoder_map
from steadyhand.hal.sim.rod.plant import RodPlant
from steadyhand.models.continuum.shape import evaluate_shape, update_shape
from steadyhand.models.continuum.shape_inverse import InverseStatus, solve_inverse
from steadyhand.tools.calibrate.shape_files import read_log
from tests.helpers.rods import HANGING, LEVEL, TWO_SEGMENTS, make_config

# The rig's tendons go the other way round, from another start, and are rigid. Its length and tip mass are wrong too.
TRUE_ROBOT = LEVEL | {
    "backbone": {"length_m": 0.206},
    "tendons": {"angles_rad": [0.5, -1.5, -3.7], "radius_m": 0.0095, "stiffness_n_m": 3000},
    "tip_mass_kg": 0.004,
}


def simulate_log(table, seed, row_count=200, **sim):
    """Return rows of displacements and tips in metres, under tensions that vary slowly."""
    config = make_config(table, damping_ratio=1, **sim)
    plant = RodPlant(config)
    plant.state["max_step_s"] = 0.004
    generator = np.random.default_rng(seed)
    rates, phases = generator.uniform([[0.1], [0]], [[0.4], [math.tau]], (2, config.motor_count))
    rows = []
    for row in range(-5, row_count):
        waves = np.sin(rates * row + phases)
        plant.pull_n[:] = 3.5 + 3 * waves
        if config.insertion:
            plant.pull_n[-1] = 20
            plant.goal_n_m[-1] = 2e4
            plant.goal_m[-1] = 0.02 * waves[-1]
        plant.advance_time(0.3)
        rows.append([*plant.wound_m, *plant.tip_m + generator.normal(0, 5e-5, 3)])
    return np.array(rows[5:])


def write_log(path, rows_m):
    names = [f"tendon{index + 1}_mm" for index in range(rows_m.shape[1] - 3)]
    timed = np.column_stack([0.3 * np.arange(len(rows_m)), 1e3 * rows_m])
    np.savetxt(path, timed, "%.4f", ",", header=",".join(["t", *names, *"xyz"]), comments="")
    return path


def write_rig(path, table):
    path.write_text(tomlkit.dumps({"continuum": table}))
    return path


@pytest.fixture(scope="module")
def rows_m():
    return simulate_log(TRUE_ROBOT, 0, tendon_friction=0.15)


@pytest.mark.parametrize("rig_tendons", [{}, {"stiffness_n_m": 2500}])
def test_calibration_corrects_the_controllers_model_on_another_path(run_calibrate, tmp_path, rows_m, rig_tendons):
    test_m = simulate_log(TRUE_ROBOT, 1, tendon_friction=0.15)
    rig = write_rig(tmp_path / "rig.toml", LEVEL | {"tendons": rig_tendons, "shape_calibration": "shape.toml"})
    logs = write_log(tmp_path / "train.csv", rows_m), "--test", write_log(tmp_path / "test.csv", test_m)
    result = run_calibrate("shape", rig, *logs, "--output", tmp_path / "shape.toml")
    assert result["test_mean_error_mm"] < 0.005 * 200  # of the length
    assert "gravity" in result["effects"]
    assert np.exp(1j * np.array(result["tendon_angles_rad"])) == pytest.approx(np.exp([0.5j, -1.5j, -3.7j]), abs=0.05)

    config = load_rig(rig).continuum
    shape = build_shape(config, [0.5])
    errors_m = []
    joints = np.zeros(2)
    for row in test_m:
        encoder_bend = compute_encoder_map(config.resolve_segments()) @ row[:3]
        for _ in range(8):  # the estimator's compensation of stretch
            assert evaluate_shape(shape, joints)
            joints = encoder_bend - shape["moments_nm"][:2] / (1.5e-4 * (config.tendons.stiffness_n_m or math.inf))
        assert update_shape(shape, joints)
        errors_m.append(math.dist(shape["tip_m"], row[3:]))
    assert 1e3 * np.mean(errors_m) < result["test_mean_error_mm"] + 0.3  # the joints omit the co-contraction
    assert solve_inverse(shape, shape["tip_m"].copy(), np.zeros(2), 200) == InverseStatus.REACHED

    with pytest.raises(InputError, match=r"segments with \[3\] tendons, and the rig's have \[3, 3\]"):
        build_shape(load_rig(rig, ["continuum.segments=[{}, {}]"]).continuum, [0.5, 0.5])


@pytest.mark.slow
def test_calibration_loads_into_a_daemon_only_while_disabled(run_calibrate, make_virtual_lab, tmp_path, rows_m):
    rig = write_rig(tmp_path / "rig.toml", LEVEL | {"sim": {"plant": "rod"}})
    path = tmp_path / "shape.toml"
    run_calibrate("shape", rig, write_log(tmp_path / "train.csv", rows_m), "--output", path)
    lab = make_virtual_lab(rig).client()
    lab.enable()
    lab.pause()
    with pytest.raises(Refused, match="a calibration loads only while DISABLED"):
        lab.tune({"continuum.shape_calibration": path})
    lab.disable()
    lab.sleep(3)
    uncalibrated_m = lab.continuum.measured_cp().position
    lab.tune({"continuum.shape_calibration": path})
    lab.sleep(0.1)
    extension_m = lab.continuum.measured_cp().position[2] - uncalibrated_m[2]
    assert extension_m == pytest.approx(TRUE_ROBOT["backbone"]["length_m"] - 0.2, abs=0.002)


@pytest.mark.slow
def test_two_segments_on_a_stage_are_fitted_in_a_trackers_frame(run_calibrate, tmp_path):
    table = TWO_SEGMENTS | HANGING | {"insertion": {}}
    rotation = Rotation.from_rotvec([2.0, -0.7, 0.4])
    paths = []
    for seed in range(2):
        log_m = simulate_log(table, seed, stiffness_factor=0.7, backlash_rad=0.02)
        log_m[:, -3:] = rotation.apply(log_m[:, -3:]) + np.array([0.5, -0.2, 1.0])
        log_m[::20, -3:] = np.nan
        paths.append(write_log(tmp_path / f"{seed}.csv", log_m))
    result = run_calibrate("shape", write_rig(tmp_path / "rig.toml", table), paths[0], "--test", paths[1])
    assert result["test_mean_error_mm"] < 0.6
    assert result["test_row_count"] == 190
    assert "hysteresis" in result["effects"]
    assert np.array(result["log_from_base"])[:, :3] == pytest.approx(rotation.as_matrix(), abs=0.05)


def test_test_file_changes_only_its_own_score(run_calibrate, tmp_path, rows_m):
    arguments = "shape", write_rig(tmp_path / "rig.toml", LEVEL), write_log(tmp_path / "train.csv", rows_m[:100])
    run_calibrate(*arguments, "--output", tmp_path / "alone.toml")
    shifted = write_log(tmp_path / "test.csv", rows_m[100:] + np.array([0, 0, 0, 0.02, 0, 0]))
    shifted.write_text("\n".join(",".join(line.split(",")[::-1]) for line in shifted.read_text().splitlines()))
    result = run_calibrate(*arguments, "--test", shifted, "--output", tmp_path / "tested.toml")
    assert result["test_mean_error_mm"] == pytest.approx(20, abs=0.5)
    assert (tmp_path / "alone.toml").read_text() == (tmp_path / "tested.toml").read_text()
    run_calibrate(*arguments, "--test", arguments[-1], refused="has the same tips")
    run_calibrate(*arguments, "--output", arguments[-1], refused="would overwrite")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:15], "15 distinct poses"),
        (lambda rows: np.tile(rows[::20], (30, 1)), "10 distinct poses"),
        (lambda rows: rows[:, [0, 1, 1, 3, 4, 5]], "segment 1 bends in only one plane"),
        (lambda rows: rows * [1e-3, 1e-3, 1e-3, 1, 1, 1], "check their unit"),
        (lambda rows: rows * [1, 1, 1, 1e-3, 1e-3, 1e-3], "times as far as the rig predicts"),
        (lambda rows: np.column_stack([rows[:, :3], np.roll(rows[:, 3:], 3, axis=0)]), "misses held-out rows"),
        (lambda rows: rows[:, 1:], "the rig has 3 motors, and 2 columns"),
    ],
)
def test_log_that_does_not_determine_the_model_is_refused(run_calibrate, tmp_path, rows_m, change, message):
    log = write_log(tmp_path / "log.csv", change(rows_m))
    run_calibrate("shape", "sim-continuum", log, "--output", tmp_path / "shape.toml", refused=message)
    assert not (tmp_path / "shape.toml").exists()


@pytest.mark.parametrize(
    ("factor", "message"), [(1, "segment 2 bends hardly at all"), (2, "1 and 2 only bend together")]
)
def test_segment_that_never_bends_alone_is_refused(run_calibrate, tmp_path, rows_m, factor, message):
    log = write_log(tmp_path / "log.csv", np.column_stack([rows_m[:, :3], factor * rows_m[:, :3], rows_m[:, 3:]]))
    run_calibrate("shape", write_rig(tmp_path / "rig.toml", {"segments": [{}, {}]}), log, refused=message)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("time,label,servo_9_mm,servo_2_mm,tip_x,tip_y,tip_z\n0,a,1,2,3,4,5\n1,b,6,7,8,9,10", []),
        ("Run 3\nt;a;b;X;Y;Z\ns;cm;cm;m;m;m\n0;0,1;0,2;0,003;0,004;0,005\n1;0,6;0,7;0,008;0,009;0,01", []),
        ("x,y,z,cable1,cable1_n,cable2,cable2_n,t\n8,9,10,6,0,7,0,2\n3,4,5,1,0,2,0,1", []),
        ("0.5 1 2 3 4 5\n1 6 7 8 9 10", []),
        ("b,a,u,v,w,x\n2,1,3,4,5,0\n7,6,8,9,10,0", ["a", "B", "3", "4", "5"]),
    ],
)
def test_log_layouts_give_the_same_values(tmp_path, text, names):
    (tmp_path / "log.csv").write_text(text)
    log = read_log(tmp_path / "log.csv", 2, names, None).log
    assert 1e3 * np.hstack([log.displacements_m, log.tips_m]).ravel() == pytest.approx(range(1, 11))


@pytest.mark.slow
def test_real_robot_is_predicted_within_the_target(run_calibrate, tmp_path, data_directory):
    table = {
        "backbone": {"radius_m": 0.0005, "youngs_modulus_pa": 50e9},
        "tendons": {"radius_m": 0.0045},
        "segments": [{"backbone": {"length_m": length_m}} for length_m in (0.06, 0.0625, 0.064)],
    }
    logs = data_directory / "three-segment/train.csv", "--test", data_directory / "three-segment/test.csv"
    result = run_calibrate("shape", write_rig(tmp_path / "rig.toml", table), *logs)
    assert result["test_row_count"] == 443
    assert result["test_mean_error_mm"] < 7.5
