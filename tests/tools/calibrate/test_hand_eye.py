import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.vision.hand_eye import HandEyePoses, estimate_scale, fit_free_poses, fit_seven_point
from steadyhand.models.vision.registration import (
    compute_rotation_angle,
    fit_rigid_transform,
    make_look_at_transform,
    make_transform,
    transform_points,
)
from steadyhand.tools.calibrate.hand_eye_files import read_poses, write_poses
from steadyhand.tools.calibrate.hand_eye_rig import collect_poses

BASE_FROM_CAMERA = make_look_at_transform((0.5, -0.7, 0.4), (0.4, 0, 0.2))
OFFSETS_M = np.array([(0.01, -0.02, 0.12), (0.06, 0, 0.1), (0, 0.05, 0.08)])


def generate_poses(
    pose_count=14, marker_count=1, rotation_range_rad=(0.3, 0.3, 0.3), translation_range_m=0.06, noise_m=1e-4
):
    rng = np.random.default_rng(3)
    attitudes = Rotation.from_rotvec(rng.uniform(-1, 1, (pose_count, 3)) * rotation_range_rad).as_matrix()
    flanges = np.array(
        list(
            map(
                make_transform,
                attitudes,
                rng.uniform(-translation_range_m, translation_range_m, (pose_count, 3)) + np.array([0.4, 0, 0.1]),
                strict=True,
            )
        )
    )
    markers_m = np.array(
        [transform_points(np.linalg.inv(BASE_FROM_CAMERA) @ flange, OFFSETS_M[:marker_count]) for flange in flanges]
    )
    return HandEyePoses(flanges, markers_m + rng.normal(0, noise_m, markers_m.shape))


def test_fit_of_published_measurements(data_directory, run_calibrate, tmp_path):
    (path,) = (data_directory / "hand-eye").glob("*.mat")
    result = run_calibrate("hand-eye", path, "--output", tmp_path / "hand-eye.toml")
    assert result["rms_mm"] <= 0.45 and result["rms_mm"] < result["held_out_mm"] < 0.6 and result["poses"] == 10
    np.testing.assert_allclose(np.linalg.inv(result["base_from_camera"])[:3, 3], (-0.2246, 0.122, 0.9064), atol=1e-4)
    assert result["seven_points_mm"] < 0.45 and (tmp_path / "hand-eye-residuals.png").exists()
    seven_point = run_calibrate("hand-eye", path, "--method", "seven-point")
    assert seven_point["poses"] == 7 and seven_point["methods_apart_deg"] < 0.2


def test_least_squares_matches_ground_truth_and_opencv():
    poses = generate_poses(marker_count=3, noise_m=2e-5)
    fit = fit_free_poses(poses)
    np.testing.assert_allclose(fit.base_from_camera, BASE_FROM_CAMERA, atol=3e-4)
    np.testing.assert_allclose(fit.offsets_m, OFFSETS_M, atol=1e-4)
    arm = np.linalg.inv(poses.base_from_flange)
    camera = np.array([fit_rigid_transform(OFFSETS_M, markers_m) for markers_m in poses.markers_m])
    parts = [list(part.copy()) for poses in (arm, camera) for part in (poses[:, :3, :3], poses[:, :3, 3])]
    for method in (cv2.CALIB_HAND_EYE_PARK, cv2.CALIB_HAND_EYE_DANIILIDIS):
        rotation, translation = cv2.calibrateHandEye(*parts, method=method)
        np.testing.assert_allclose(fit.base_from_camera, make_transform(rotation, translation.ravel()), atol=3e-3)


@pytest.mark.parametrize("error_m", [0.004, 0.1])
def test_outlier_poses_are_dropped(error_m):
    poses = generate_poses(16)
    poses.markers_m[5] += (0, 0, error_m)
    poses.markers_m[11] += (error_m / 2, 0, 0)
    fit = fit_free_poses(poses)
    assert (
        np.flatnonzero(~fit.is_inlier).tolist() == [5, 11]
        and compute_rotation_angle(fit.base_from_camera, BASE_FROM_CAMERA) < 0.003
    )


@pytest.mark.parametrize(
    ("poses", "cause"),
    [
        (generate_poses(3), "there are 3 free poses"),
        (generate_poses(6, noise_m=1e-3), "uncertain by|disagree by"),
        (generate_poses(rotation_range_rad=(0, 0, 0.5)), "tilts by only"),
        (generate_poses(rotation_range_rad=(0.01, 0.01, 0.01)), "tilts by only"),
        (generate_poses(translation_range_m=0.001), "one plane"),
        (HandEyePoses(generate_poses().base_from_flange, generate_poses().markers_m[::-1]), "disagree"),
        (HandEyePoses(generate_poses().base_from_flange, generate_poses().markers_m * (-1, 1, 1)), "disagree"),
    ],
)
def test_degenerate_or_inconsistent_poses_are_rejected(poses, cause):
    with pytest.raises(InputError, match=cause):
        fit_free_poses(poses)


def scale_camera(poses, ratio):
    return HandEyePoses(poses.base_from_flange, poses.markers_m * ratio)


@pytest.mark.parametrize(
    ("ratio", "expected"), [(1.03, "3.0 % too long"), (0.985, "1.5 % too short"), (1.25, "25.0 % too long")]
)
def test_scale_error_is_named_and_nothing_is_written(run_calibrate, tmp_path, ratio, expected):
    write_poses(path := tmp_path / "poses.csv", scale_camera(generate_poses(noise_m=2e-5), ratio))
    run_calibrate(
        "hand-eye", path, "--output", tmp_path / "hand-eye.toml", refused=f"the camera's lengths are {expected}"
    )
    assert list(tmp_path.iterdir()) == [path]


def test_seven_point_method_names_scale_error():
    steps_m = np.vstack([np.zeros(3), 0.02 * np.eye(3), -0.02 * np.eye(3)])
    flanges = np.array([make_transform(np.eye(3), np.add((0.4, 0, 0.1), step_m)) for step_m in steps_m])
    poses = HandEyePoses(
        flanges,
        np.array([transform_points(np.linalg.inv(BASE_FROM_CAMERA) @ flange, OFFSETS_M[:1]) for flange in flanges]),
    )
    assert fit_seven_point(poses, OFFSETS_M[:1]).scale.ratio == pytest.approx(1)
    with pytest.raises(InputError, match=r"3\.0 % too long.*board's size"):
        fit_seven_point(scale_camera(poses, 1.03), OFFSETS_M[:1])


def test_standard_error_of_scale_matches_spread_of_estimates():
    exact = scale_camera(generate_poses(8, noise_m=0), 1.004)
    noise_m = np.random.default_rng(0).normal(0, 2e-4, (300, *exact.markers_m.shape))
    scales = [
        estimate_scale(HandEyePoses(exact.base_from_flange, exact.markers_m + noise_sample_m))
        for noise_sample_m in noise_m
    ]
    ratios = [scale.ratio for scale in scales]
    assert np.mean(ratios) == pytest.approx(1.004, abs=5e-4)
    assert np.mean([scale.standard_error for scale in scales]) == pytest.approx(np.std(ratios), rel=0.15)


def test_oversize_pose_file_is_refused(run_calibrate, tmp_path):
    (tmp_path / "poses.csv").write_text("1,2,3,0,0,0,1,2,300\n" * 10_001)
    run_calibrate("hand-eye", tmp_path / "poses.csv", refused="limit of 10,000 lines")


def test_spreadsheet_file_in_other_units_parses_to_same_poses(tmp_path):
    path = tmp_path / "poses.csv"
    poses = generate_poses()
    write_poses(path, poses)
    rows = np.loadtxt(path, delimiter=",", skiprows=1) * np.repeat([0.1, 180 / np.pi, 1], 3)
    lines = ["X (cm);Y (cm);Z (cm);Rx (deg);Ry (deg);Rz (deg);bx1;by1;bz1", *(";".join(map(str, row)) for row in rows)]
    path.write_text("\r\n".join(lines).replace(".", ","), encoding="utf-8-sig")
    pose_file = read_poses(path)
    free_poses = pose_file.free_poses
    assert pose_file.seven_point_poses is None
    np.testing.assert_allclose(free_poses.base_from_flange, poses.base_from_flange, atol=1e-5)
    np.testing.assert_allclose(free_poses.markers_m, poses.markers_m, atol=1e-8)
    path.write_text("\n".join(lines).replace(" (deg)", ""))
    pose_file = read_poses(path)
    np.testing.assert_allclose(pose_file.free_poses.base_from_flange, poses.base_from_flange, atol=1e-5)
    assert "read as degrees" in pose_file.notes[0]


@pytest.mark.slow
def test_live_calibration_corrects_camera_pose_and_restores_arm(run_calibrate, tmp_path, monkeypatch):
    error = ["camera.sim.registration_error_rad=0.035", "camera.sim.registration_error_m=0.005"]
    (tmp_path / "rig.toml").write_text("[camera]\nrate_hz = 12\n[arm]\n[tissue]\nrate_hz = 50\n")
    output = tmp_path / "hand-eye.toml"
    with VirtualLab(load_rig(tmp_path / "rig.toml", error)) as virtual:
        monkeypatch.setattr("steadyhand.tools.calibrate.hand_eye.Client", lambda endpoint: virtual.client())
        client = virtual.client()
        true_pose = virtual.driver("servo").camera.scene.world_from_camera

        def measure_tissue_error_m():
            client.sleep(1.0)
            return np.linalg.norm(client.newest("topic/servo")["tissue_m"] - client.newest("truth/tissue")["marker_m"])

        assert measure_tissue_error_m() > 0.01
        initial_rad = client.arm.measured_js().position
        result = run_calibrate("hand-eye", "--yes", "--output", output)
        assert client.status().state == "DISABLED" and client.arm.measured_js().position == pytest.approx(
            initial_rad, abs=1e-3
        )
        client.tune({"camera.hand_eye_calibration": output})
        assert measure_tissue_error_m() < 0.001  # the simulated arm's links are a few tenths of a millimetre off
    assert result["poses"] >= 12 and result["held_out_mm"] < 0.2
    assert compute_rotation_angle(np.array(result["base_from_camera"]), true_pose) < 0.003

    poses_path = tmp_path / "hand-eye-poses.csv"
    poses_path.write_text("\n".join(poses_path.read_text().splitlines()[:8]))
    run_calibrate("hand-eye", poses_path, refused="--method seven-point")
    run_calibrate("hand-eye", poses_path, "--method", "seven-point", refused="only the rotation")
    seven_point = run_calibrate("hand-eye", poses_path, "--method", "seven-point", "--marker-mm", 0, 0, 120)
    np.testing.assert_allclose(seven_point["base_from_camera"], true_pose, atol=3e-3)


def test_stop_aborts_pose_collection():
    with VirtualLab(load_rig("sim-teleop")) as virtual:
        client = virtual.client()
        poses = []

        def report_progress(fraction, note):
            poses.append(note)
            if len(poses) == 2:
                virtual.client().stop()

        with pytest.raises(Refused):
            collect_poses(client, 0.05, report_progress)
        assert len(poses) == 2 and client.status().robots["arm"].state == "DISABLED"
