"""Calibrations and measurements from other tools. The numbers in `tests/cases/calibration` are generated."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io
import yaml
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.tools.calibrate.hand_eye_files import read_poses
from steadyhand.tools.calibrate.stereo_images import _group_image_files
from steadyhand.tools.calibrate.stereo_import import import_stereo_calibration

CASE_DIRECTORY = Path(__file__).parents[2] / "cases" / "calibration"
MATRICES = [
    np.array([[focal_px, 0, 640 + shift_px], [0, focal_px + 2, 480 - shift_px], [0, 0, 1.0]])
    for focal_px, shift_px in ((1100, 3), (1105, 9))
]
DISTORTIONS = [np.array([0.05, -0.02, 0.001, 0.002, 0.0]), np.array([0.04, -0.01, 0.003, -0.001, 0.0])]
ROTATION_VECTOR = np.array([0.02, 0.1, -0.03])
ROTATION = cv2.Rodrigues(ROTATION_VECTOR)[0]
TRANSLATION_MM = np.array([-120.0, 2, 5])


@pytest.mark.parametrize(
    ("name", "pose_count", "note"),
    [
        ("arm_pose_N.mat", 12, ""),
        ("five-poses.mat", 5, ""),
        ("lost-marker-nan.csv", 15, "line 8"),
        ("lost-marker-zero.csv", 15, "line 8"),
    ],
)
def test_hand_eye_file_gives_true_camera_position(run_calibrate, name, pose_count, note):
    result = run_calibrate("hand-eye", CASE_DIRECTORY / name)
    assert np.linalg.norm(np.array(result["base_from_camera"])[:3, 3] - (0.2, -0.4, 0.45)) < 0.002
    assert result["poses"] == pose_count and result["rms_mm"] < result["held_out_mm"] < 0.2
    assert note in "".join(result["notes"])


@pytest.mark.parametrize(
    ("name", "cause"), [("last-column-missing.csv", "bz4"), ("scaled-3-percent.csv", "3.0 % too long")]
)
def test_faulty_hand_eye_file_is_rejected(run_calibrate, name, cause):
    run_calibrate("hand-eye", CASE_DIRECTORY / name, refused=cause)


POSE_ROWS = np.delete(np.loadtxt(CASE_DIRECTORY / "lost-marker-nan.csv", delimiter=",", skiprows=1), 6, axis=0)
ATTITUDES = Rotation.from_euler("xyz", POSE_ROWS[:, 3:6])
TRANSFORM_ROWS = np.dstack([ATTITUDES.as_matrix(), POSE_ROWS[:, :3]]).reshape(-1, 12)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("rx,ry,rz", ATTITUDES.as_rotvec()),
        ("rx,ry,rz", ATTITUDES.as_euler("XYZ", degrees=True)),
        ("rx,ry,rz", ATTITUDES.as_euler("ZYZ")),
        ("yaw,pitch,roll", ATTITUDES.as_euler("ZYX")),
        ("A,B,C", ATTITUDES.as_euler("ZYX", degrees=True)),
        ("W,P,R", ATTITUDES.as_euler("xyz", degrees=True)),
        ("qw,qx,qy,qz", ATTITUDES.as_quat(scalar_first=True)),
        ("orientation.x,orientation.y,orientation.z,orientation.w", ATTITUDES.as_quat()),
        ("q1,q2,q3,q4", ATTITUDES.as_quat()),
        ("r11,r12,r13,r21,r22,r23,r31,r32,r33", ATTITUDES.as_matrix().reshape(-1, 9)),
        ("", ATTITUDES.as_rotvec()),
        ("", ATTITUDES.as_quat(scalar_first=True)),
    ],
)
def test_rotation_convention_is_identified(tmp_path, names, values):
    header = names and f"x,y,z,{names},marker_x,marker_y,marker_z"
    rows = np.hstack([POSE_ROWS[:, :3], values, POSE_ROWS[:, 6:]])
    np.savetxt(path := tmp_path / "poses.csv", rows, delimiter=",", header=header, comments="")
    poses = read_poses(path).free_poses
    np.testing.assert_allclose(poses.base_from_flange[:, :3, :3], ATTITUDES.as_matrix(), atol=1e-9)
    np.testing.assert_allclose(poses.markers_m[:, 0], POSE_ROWS[:, 6:] / 1e3)


@pytest.mark.parametrize("flange_rows", [TRANSFORM_ROWS, np.column_stack([np.arange(15), POSE_ROWS[:, :6]])])
def test_transform_or_counter_needs_no_header(tmp_path, flange_rows):
    np.savetxt(path := tmp_path / "poses.txt", np.hstack([flange_rows, POSE_ROWS[:, 6:]]))
    np.testing.assert_allclose(
        read_poses(path).free_poses.base_from_flange[:, :3, :3], ATTITUDES.as_matrix(), atol=1e-9
    )


def test_requested_convention_is_not_replaced(run_calibrate):
    run_calibrate("hand-eye", CASE_DIRECTORY / "lost-marker-nan.csv", "--rotation", "zyz", refused="disagree")
    run_calibrate("hand-eye", CASE_DIRECTORY / "lost-marker-nan.csv", "--rotation", "wxyz", refused="have 3 values")


@pytest.mark.parametrize(
    ("names", "options", "baseline_mm", "focal_lengths_px"),
    [
        (["lab-key-names"], ["--unit=mm", "--size=1280x960"], 120, [1100, 1105]),
        (["lab-key-names"], ["--unit=mm", "--size=1280x960", "--key=M1=_mRightIntrinsic"], 120, [1105, 1105]),
        (["small-skew"], ["--unit=mm", "--size=1280x960"], 120, [1100, 1105]),
        (["ros-left", "ros-right"], [], 60, [500, 500]),
    ],
)
def test_stereo_file_gives_true_geometry(run_calibrate, names, options, baseline_mm, focal_lengths_px):
    result = run_calibrate("stereo", *(f"--import={CASE_DIRECTORY / name}.yaml" for name in names), *options)
    assert result["baseline_mm"] == pytest.approx(baseline_mm)
    assert [result[side]["focal_px"][0] for side in ("left", "right")] == focal_lengths_px


def write_ros_files(directory):
    cameras = (MATRICES[0], DISTORTIONS[0], MATRICES[1], DISTORTIONS[1])
    rectification = cv2.stereoRectify(*cameras, (1280, 960), ROTATION, TRANSLATION_MM[:, None] / 1e3)
    for index, name in enumerate(("left", "right")):
        matrices = {
            "camera_matrix": MATRICES[index],
            "distortion_coefficients": DISTORTIONS[index],
            "rectification_matrix": rectification[index],
            "projection_matrix": rectification[2 + index],
        }
        entries = {key: {"data": value.ravel().tolist()} for key, value in matrices.items()}
        entries |= {"image_width": 1280, "image_height": 960, "distortion_model": "plumb_bob"}
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(entries, default_flow_style=None))
    return [directory / "right.yaml", directory / "left.yaml"]


def write_kalibr_file(directory):
    cameras = {
        f"cam{index}": {
            "intrinsics": matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
            "distortion_model": "radtan",
            "distortion_coeffs": DISTORTIONS[index][:4].tolist(),
            "resolution": [1280, 960],
        }
        for index, matrix in enumerate(MATRICES)
    }
    cameras["cam1"]["T_cn_cnm1"] = [*np.column_stack([ROTATION, TRANSLATION_MM / 1e3]).tolist(), [0, 0, 0, 1]]
    (path := directory / "camchain.yaml").write_text(yaml.safe_dump(cameras, default_flow_style=None))
    return [path]


def write_matlab_file(directory):
    parameters = {"RotationOfCamera2": ROTATION.T, "TranslationOfCamera2": TRANSLATION_MM}
    for index, matrix in enumerate(MATRICES):
        parameters[f"CameraParameters{index + 1}"] = {
            "IntrinsicMatrix": np.add(matrix, [[0, 0, 1], [0, 0, 1], [0, 0, 0]]).T,
            "RadialDistortion": DISTORTIONS[index][:2],
            "TangentialDistortion": DISTORTIONS[index][2:4],
            "ImageSize": [960, 1280],
            "WorldUnits": "millimeters",
        }
    scipy.io.savemat(path := directory / "stereo.mat", {"stereoParams": parameters})
    return [path]


def write_bouguet_file(directory):
    variables = {"om": ROTATION_VECTOR, "T": TRANSLATION_MM, "nx": 1280, "ny": 960}
    for name, matrix, distortion in zip(("left", "right"), MATRICES, DISTORTIONS, strict=True):
        variables |= {f"fc_{name}": matrix.diagonal()[:2], f"cc_{name}": matrix[:2, 2], f"kc_{name}": distortion}
    scipy.io.savemat(path := directory / "Calib_Results_stereo.mat", variables)
    return [path]


def write_numpy_file(directory):
    cameras = {"K0": MATRICES[0], "K1": MATRICES[1], "D0": DISTORTIONS[0], "D1": DISTORTIONS[1]}
    np.savez(path := directory / "stereo.npz", **cameras, R=ROTATION, T=TRANSLATION_MM, image_size=(1280, 960))
    return [path]


@pytest.mark.parametrize(
    ("write_files", "unit"),
    [
        (write_ros_files, None),
        (write_kalibr_file, None),
        (write_matlab_file, None),
        (write_bouguet_file, "mm"),
        (write_numpy_file, "mm"),
    ],
)
def test_each_tools_conventions_give_same_model(tmp_path, write_files, unit):
    model = import_stereo_calibration(write_files(tmp_path), unit, None, {}, [])
    assert (model.size_px, model.swapped) == ((1280, 960), False)
    np.testing.assert_allclose(model.right_from_left[:3], np.column_stack([ROTATION, TRANSLATION_MM / 1e3]), atol=1e-9)
    for lens, matrix, distortion in zip((model.left, model.right), MATRICES, DISTORTIONS, strict=True):
        np.testing.assert_allclose(lens.matrix, matrix)
        np.testing.assert_allclose(lens.distortion[:4], distortion[:4])


@pytest.mark.parametrize(
    ("names", "old_text", "new_text", "cause"),
    [
        (["ros-left", "ros-right"], "plumb_bob", "equidistant", "'equidistant' is not supported"),
        (["ros-left", "ros-right"], "-30", "0", "no baseline"),
        (["ros-left"], "", "", "a file for each camera"),
        (["small-skew"], "0.20000000000000001", "9.", "skew of 9 px"),
        (["lab-key-names"], "_mdisMl", "lens", "there is no D1.*--key D1=KEY"),
    ],
)
def test_unusable_stereo_file_is_rejected(tmp_path, names, old_text, new_text, cause):
    for name in names:
        (tmp_path / name).write_text((CASE_DIRECTORY / f"{name}.yaml").read_text().replace(old_text, new_text))
    with pytest.raises(InputError, match=cause):
        import_stereo_calibration([tmp_path / name for name in names], "mm", (1280, 960), {}, [])


@pytest.mark.parametrize(
    ("pattern", "first_number"),
    [
        ("view{view:02}_{camera}", 0),
        ("cam{camera}/{view}", 0),
        ("cam{camera}/data/{view}", 0),
        ("c{camera}-v{view}", 1),
    ],
)
def test_images_are_paired_by_camera_number(tmp_path, pattern, first_number):
    expected = [
        [tmp_path / f"{pattern.format(view=view, camera=first_number + side)}.png" for side in (0, 1)]
        for view in range(3)
    ]
    for path in np.ravel(expected):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.zeros((48, 64), np.uint8))
    groups, unusable = _group_image_files(tmp_path)
    assert (sorted(groups.values()), unusable) == (expected, {})


def test_side_by_side_frames_of_two_sessions_are_not_paired(tmp_path):
    for name in ("day1_a", "day1_b", "day2_a", "day2_b"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.zeros((48, 128), np.uint8))
    assert list(map(len, _group_image_files(tmp_path)[0].values())) == [1] * 4
