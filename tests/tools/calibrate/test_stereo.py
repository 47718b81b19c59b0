import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.camera import StereoCalibration
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.optics import build_stereo_model
from steadyhand.hal.sim.camera_board import BoardRenderer
from steadyhand.models.vision.board import CalibrationBoard
from steadyhand.models.vision.registration import compute_rotation_angle, make_transform, transform_points
from steadyhand.models.vision.stereo import Lens, make_paper_stereo_model
from steadyhand.models.vision.stereo_fit import BoardView, fit_stereo

BOARD = CalibrationBoard(9, 6, 0.025)
OPTIONS = ("--board", "9x6", "--square-mm", 25)
TRUE_STEREO = make_paper_stereo_model()
HALF_RESOLUTION_STEREO = replace(
    TRUE_STEREO,
    left=Lens((578.0, 578.0), (319.0, 242.0), TRUE_STEREO.left.distortion),
    right=Lens((577.0, 577.0), (327.0, 225.0), TRUE_STEREO.right.distortion),
    size_px=(640, 512),
)


def generate_poses(pose_count, tilt_rad=0.5, room_m=0.13, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(pose_count):
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * tilt_rad).as_matrix()
        yield make_transform(
            rotation,
            rng.uniform(-room_m, room_m, 3) + np.array([0.04, 0, 0.7]) - rotation @ BOARD.corners_m.mean(axis=0),
        )


def project_corners(pose, seed=0):
    cameras = ((TRUE_STEREO.left, pose), (TRUE_STEREO.right, TRUE_STEREO.right_from_left @ pose))
    exact = [
        cv2.projectPoints(
            transform_points(camera_from_board, BOARD.corners_m),
            np.zeros(3),
            np.zeros(3),
            lens.matrix,
            np.array(lens.distortion),
        )
        for lens, camera_from_board in cameras
    ]
    return np.array([projection[0][:, 0] for projection in exact]) + np.random.default_rng(seed).normal(
        0, 0.1, (2, 54, 2)
    )


def generate_views(*arguments, **options):
    return [
        BoardView(str(index), project_corners(pose, index))
        for index, pose in enumerate(generate_poses(*arguments, **options))
    ]


def assert_matches_ground_truth(stereo, truth=TRUE_STEREO, baseline_m=3e-4):
    assert stereo.baseline_m == pytest.approx(0.165, abs=baseline_m)
    assert compute_rotation_angle(stereo.right_from_left, truth.right_from_left) < 0.01
    assert stereo.right.focal_px == pytest.approx(truth.right.focal_px, rel=0.005)


@pytest.mark.slow
def test_calibration_of_opencv_sample_pairs(data_directory, run_calibrate, tmp_path):
    result = run_calibrate(
        "stereo", data_directory / "stereo", *OPTIONS, "--output", tmp_path / "stereo.toml", "--device", "A1"
    )
    assert result["baseline_mm"] == pytest.approx(83.3, abs=0.5) and result["rms_px"] <= 0.25
    assert result["views"] == 13 and (tmp_path / "stereo-residuals.png").exists()
    calibration = StereoCalibration.load(tmp_path / "stereo.toml")
    assert (calibration.device, calibration.swapped) == ("A1", False) and calibration.left.focal_px[0] == pytest.approx(
        535.9, rel=0.01
    )


@pytest.mark.slow
def test_calibration_handles_dim_swapped_and_invalid_images(data_directory, run_calibrate, tmp_path):
    rng = np.random.default_rng(0)
    for path in (data_directory / "stereo").glob("*.jpg"):
        directory = tmp_path / ("R" if "left" in path.name else "L")
        directory.mkdir(exist_ok=True)
        dim = cv2.imread(str(path), 0) * 0.1 + 3 + rng.normal(0, 0.7, (480, 640))
        cv2.imwrite(str(directory / f"{path.stem[-2:]}.PNG"), np.rint(dim).astype(np.uint8))
    shutil.copy(tmp_path / "L/02.PNG", tmp_path / "L/01.PNG")
    (tmp_path / "R/03.PNG").write_bytes(b"")
    (tmp_path / "R/04.PNG").unlink()
    result = run_calibrate("stereo", tmp_path, *OPTIONS)
    assert sorted(result["dropped"]) == ["L/01.PNG", "L/03.PNG", "L/04.PNG"] and result["swapped"]
    assert result["baseline_mm"] == pytest.approx(83.3, abs=0.5) and "swapped" in result["notes"][0]


def test_residual_matches_opencv():
    board_views = generate_views(12)
    fit = fit_stereo(board_views, BOARD, TRUE_STEREO.size_px)
    points = [
        np.float32(array)
        for array in ([BOARD.corners_m] * 12, *np.array([view.pixels for view in board_views]).swapaxes(0, 1))
    ]
    lenses = [part for lens in (fit.stereo.left, fit.stereo.right) for part in (lens.matrix, np.array(lens.distortion))]
    assert fit.rms_px == pytest.approx(cv2.stereoCalibrate(*points, *lenses, TRUE_STEREO.size_px)[0], rel=1e-3)


def test_reversed_corner_order_is_matched():
    flipped = [
        BoardView.match_corners(view.name, BOARD, view.pixels[0], view.pixels[1, :: (-1) ** index])
        for index, view in enumerate(generate_views(12))
    ]
    fit = fit_stereo(flipped, BOARD, TRUE_STEREO.size_px)
    assert_matches_ground_truth(fit.stereo)
    assert not fit.dropped and fit.epipolar_px < 0.2


def test_pairs_with_board_motion_are_dropped():
    board_views = generate_views(15)
    board_views[3].pixels[1] += (0.0, 2.0)
    board_views[9].pixels[1] = board_views[10].pixels[1]
    fit = fit_stereo(board_views, BOARD, TRUE_STEREO.size_px)
    assert sorted(fit.dropped) == ["3", "9"]
    assert_matches_ground_truth(fit.stereo)


@pytest.mark.parametrize(
    ("board_views", "cause"),
    [
        (generate_views(4), "only 4 different"),
        (generate_views(3) * 5, "only 3 different"),
        (generate_views(12, tilt_rad=0.03), "tilt"),
        (generate_views(12, room_m=0.02), "covered only"),
        ([BoardView(view.name, view.pixels[[0, 0]]) for view in generate_views(10)], "same place"),
        (
            [
                BoardView(left_view.name, np.array([left_view.pixels[0], right_view.pixels[1]]))
                for left_view, right_view in zip(generate_views(10), generate_views(10, seed=1), strict=True)
            ],
            "disagree",
        ),
    ],
)
def test_degenerate_or_inconsistent_views_are_rejected(board_views, cause):
    with pytest.raises(InputError, match=cause):
        fit_stereo(board_views, BOARD, TRUE_STEREO.size_px)


def test_calibration_from_side_by_side_frames_of_partial_charuco_board(run_calibrate, tmp_path):
    scene = BoardRenderer(
        HALF_RESOLUTION_STEREO, np.random.default_rng(0), CalibrationBoard(7, 5, 0.045, "4X4_50", 0.03)
    )
    for pose_index in range(12):
        cv2.imwrite(str(tmp_path / f"{pose_index}.png"), np.uint16(scene.get_image(pose_index) * 16))
    board = ("--board", "7x5", "--square-mm", 45, "--charuco", "4x4_50", "--marker-mm", 30)
    result = run_calibrate("stereo", tmp_path, *board)
    assert result["baseline_mm"] == pytest.approx(165, abs=0.5) and result["rms_px"] < 0.15 and result["views"] >= 10


@pytest.mark.slow
def test_live_capture_recovers_simulated_intrinsics(run_calibrate, tmp_path, monkeypatch):
    settings = ["camera.sim.board=true", "camera.sim.swapped=true", "camera.rate_hz=3"]
    (tmp_path / "rig.toml").write_text("[camera]\n[tissue]\n")
    with VirtualLab(load_rig(tmp_path / "rig.toml", settings)) as virtual:
        monkeypatch.setattr("steadyhand.tools.calibrate.stereo.Client", lambda endpoint: virtual.client())
        run_calibrate("stereo", tmp_path / "views", *OPTIONS, "--capture", 8, "--output", tmp_path / "stereo.toml")
    stereo_model = build_stereo_model(StereoCalibration.load(tmp_path / "stereo.toml"))
    assert_matches_ground_truth(stereo_model)
    assert stereo_model.swapped and len(list(tmp_path.glob("views/*.png"))) == 8


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_opencv_calibration_is_imported(run_calibrate, tmp_path, suffix):
    lenses = {
        "M1": TRUE_STEREO.left.matrix,
        "D1": TRUE_STEREO.left.distortion,
        "M2": TRUE_STEREO.right.matrix,
        "D2": TRUE_STEREO.right.distortion,
    }
    pose = {"R": TRUE_STEREO.right_from_left[:3, :3], "T": 1e3 * TRUE_STEREO.right_from_left[:3, 3:]}
    files = []
    for name, matrices in (("intrinsics", lenses), ("extrinsics", pose)):
        storage = cv2.FileStorage(str(tmp_path / f"{name}.{suffix}"), cv2.FILE_STORAGE_WRITE)
        for key, value in matrices.items():
            storage.write(key, np.atleast_2d(value))
        storage.release()
        files += ["--import", tmp_path / f"{name}.{suffix}"]
    size = ("--size", "1280x1024")
    run_calibrate("stereo", *files, "--unit", "mm", *size, "--output", tmp_path / "stereo.toml")
    stereo_model = build_stereo_model(StereoCalibration.load(tmp_path / "stereo.toml"))
    assert (stereo_model.left, stereo_model.right) == (TRUE_STEREO.left, TRUE_STEREO.right)
    np.testing.assert_allclose(stereo_model.right_from_left, TRUE_STEREO.right_from_left)
    run_calibrate("stereo", *files, "--unit", "m", *size, refused="check the unit")
    run_calibrate("stereo", *files, "--unit", "mm", refused="--size")
    run_calibrate("stereo", *files, "--unit", "mm", "--size", "2560x1024", refused="check --size")
    run_calibrate("stereo", *files[:2], "--unit", "mm", *size, refused="there is no R")


def test_invalid_input_error_names_cause(run_calibrate, tmp_path):
    run_calibrate("stereo", tmp_path / "absent", *OPTIONS, refused="is not a directory")
    run_calibrate("stereo", tmp_path, *OPTIONS, refused="has 0 images")
    cv2.imwrite(str(tmp_path / "grey.png"), np.full((100, 300), 90, np.uint8))
    run_calibrate("stereo", tmp_path, *OPTIONS, refused="inner corners")
    run_calibrate("stereo", "--import", tmp_path / "grey.png", "--unit", "m", refused="grey.png: not a YAML")


@pytest.mark.parametrize(("side_px", "expected"), [(20_000, "limit of 64 megapixels"), (16, "32 to 16384 px a side")])
def test_image_size_is_refused_from_header(run_calibrate, tmp_path, monkeypatch, side_px, expected):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("the image was decoded"))
    (tmp_path / "frame.pgm").write_bytes(f"P5 {side_px} {side_px} 255\n".encode())
    run_calibrate("stereo", tmp_path, "--board", "9x6", "--square-mm", 25, refused=expected)


def test_imported_file_with_too_many_keys_is_refused(run_calibrate, tmp_path):
    (tmp_path / "keys.yaml").write_text("%YAML:1.0\n" + "".join(f"key{index}: 1\n" for index in range(10_001)))
    run_calibrate("stereo", "--import", tmp_path / "keys.yaml", "--unit", "mm", refused="limit of 10,000 keys")
