"""Converts a stereo calibration made with OpenCV, ROS, Kalibr or MATLAB. Each is first put in OpenCV's terms."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...configs.errors import InputError
from ...models.kernel import Array
from ...models.tracks.header import LENGTH_UNITS
from ...models.vision.registration import make_transform
from ...models.vision.stereo import Lens, StereoModel
from .stereo_files import Entries, read_entries

ELEMENT_COUNTS = {"M1": (9,), "M2": (9,), "D1": (4, 5, 8, 12, 14), "D2": (4, 5, 8, 12, 14), "R": (3, 9), "T": (3,)}
_MAX_SKEW_ERROR_PX = 0.5
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "none")
_MATRIX_NAME = "(m|k|mtx|cameramatrix)"
_DISTORTION_NAME = "(d|dist|distcoeffs)"
_DERIVED_KEY = re.compile("rect|new|optimal|proj|err|std|vecs|vectors")


def import_stereo_calibration(
    paths: Sequence[Path],
    unit: str | None,
    size_px: tuple[int, int] | None,
    keys: Mapping[str, str],
    notes: list[str],
) -> StereoModel:
    """`unit`, `size_px` and `keys` are the user's --unit, --size and --key. Assumptions are appended to `notes`."""
    files = list(map(read_entries, paths))
    try:
        entries = {key: value for file in files for key, value in file.items()}
        _check_distortion_models(files)
        if keys:
            matrices = _convert_opencv(entries, keys, notes)
        elif (
            _find_entry(entries, "projectionmatrix|p") is not None
            and _find_entry(entries, "distortionmodel") is not None
        ):
            matrices = _convert_ros(files)
        elif _find_entry(entries, ".*tcncnm1") is not None:
            matrices = _convert_kalibr(entries)
        elif _find_entry(entries, ".*radialdistortion[12]?") is not None:
            matrices = _convert_matlab(entries)
        elif _find_entry(entries, "fcleft") is not None:
            matrices = _convert_bouguet(entries)
        else:
            matrices = _convert_opencv(entries, keys, notes)
        return _build_model(matrices, unit, size_px, notes)
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, paths))}: {error}") from None


def _normalize_key(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.lower())


def _find_entry(entries: Entries, *patterns: str) -> np.ndarray | None:
    """Return the first entry that matches the first of `patterns` with a match, ignoring case and punctuation."""
    matches = (
        value for pattern in patterns for key, value in entries.items() if re.fullmatch(pattern, _normalize_key(key))
    )
    return next(matches, None)


def _get_numbers(entries: Entries, description: str, counts: Sequence[int], *patterns: str) -> Array:
    values = _find_entry(entries, *patterns)
    if values is None:
        raise InputError(f"there is no {description}")
    if values.dtype.kind != "f" or len(values) not in counts or not np.isfinite(values).all():
        raise InputError(f"{description} must be {' or '.join(map(str, counts))} finite numbers")
    return values.copy()


def _check_distortion_models(files: list[Entries]) -> None:
    for key, value in (entry for file in files for entry in file.items()):
        if (
            _normalize_key(key).endswith("distortionmodel")
            and (name := "".join(map(str, value))) not in _PINHOLE_MODELS
        ):
            raise InputError(f"the {key} {name!r} is not supported; calibrate with plumb_bob or radtan")


def _convert_ros(files: list[Entries]) -> Entries:
    """Each camera's R rotates it into the common rectified frame, where P = K' [I | t]."""
    if len(files) != 2:
        raise InputError("a ROS calibration has a file for each camera; give --import for the left and for the right")
    projections = [_get_numbers(file, "projection_matrix", (12,), "projectionmatrix|p").reshape(3, 4) for file in files]
    offsets = [np.linalg.lstsq(projection[:, :3], projection[:, 3])[0] for projection in projections]
    if np.allclose(offsets[0], offsets[1]):
        raise InputError("the projection matrices hold no baseline: the cameras were not calibrated as a stereo pair")
    order = sorted((0, 1), key=lambda index: bool(offsets[index].any()))
    matrices = {"unit": np.array(["m"])}
    rotations = []
    for side, index in enumerate(order, 1):
        file = files[index]
        matrices[f"M{side}"] = _get_numbers(file, "camera_matrix", (9,), "cameramatrix|k")
        matrices[f"D{side}"] = _get_numbers(file, "distortion_coefficients", (4, 5, 8), "distortioncoefficients|d")
        rotations.append(_get_numbers(file, "rectification_matrix", (9,), "rectificationmatrix|r").reshape(3, 3))
    sizes = [_find_size(file) for file in files]
    if not np.array_equal(sizes[0], sizes[1]):
        raise InputError("the two cameras' image sizes differ")
    translation = rotations[1].T @ (offsets[order[1]] - offsets[order[0]])
    return matrices | {"R": (rotations[1].T @ rotations[0]).ravel(), "T": translation, "size": sizes[0]}


def _convert_kalibr(entries: Entries) -> Entries:
    pose = _get_numbers(entries, "cam1.T_cn_cnm1", (16,), "cam1tcncnm1").reshape(4, 4)
    size = _get_numbers(entries, "cam0.resolution", (2,), "cam0resolution")
    matrices = {"R": pose[:3, :3].ravel(), "T": pose[:3, 3], "size": size, "unit": np.array(["m"])}
    for side, camera in enumerate(("cam0", "cam1"), 1):
        fx, fy, cx, cy = _get_numbers(entries, f"{camera}.intrinsics", (4,), f"{camera}intrinsics")
        matrices[f"M{side}"] = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])
        matrices[f"D{side}"] = _get_numbers(entries, f"{camera}.distortion_coeffs", (4,), f"{camera}distortioncoeffs")
    return matrices


def _convert_matlab(entries: Entries) -> Entries:
    """`stereoParameters` counts pixels from 1, and its older properties multiply row vectors."""
    matrices = {}
    for side in "12":

        def get_property(name: str, counts: Sequence[int], pattern: str, side: str = side) -> Array:
            patterns = (f".*cam[a-z]*{side}(any|intrinsics)*({pattern})", f"({pattern}){side}")
            return _get_numbers(entries, f"CameraParameters{side}.{name}", counts, *patterns)

        matrix = get_property("K", (9,), "k|intrinsicmatrix").reshape(3, 3)
        matrix = matrix.T if matrix[2, :2].any() else matrix
        matrix[:2, 2] -= 1
        radial = get_property("RadialDistortion", (2, 3, 6), "radialdistortion")
        tangential = get_property("TangentialDistortion", (2,), "tangentialdistortion")
        matrices[f"M{side}"] = matrix.ravel()
        matrices[f"D{side}"] = np.concatenate([radial[:2], tangential, radial[2:]])
    if _find_entry(entries, ".*posecamera2r") is not None:
        matrices["R"] = _get_numbers(entries, "PoseCamera2.R", (9,), ".*posecamera2r")
    else:
        matrices["R"] = _get_numbers(entries, "RotationOfCamera2", (9,), ".*rotationofcamera2").reshape(3, 3).T.ravel()
    matrices["T"] = _get_numbers(
        entries, "TranslationOfCamera2", (3,), ".*translationofcamera2", ".*posecamera2translation"
    )
    for name, pattern, step in (("size", ".*imagesize", -1), ("unit", ".*worldunits", 1)):  # ImageSize is rows, columns
        if (value := _find_entry(entries, pattern)) is not None:
            matrices[name] = value[::step]
    return matrices


def _convert_bouguet(entries: Entries) -> Entries:
    """Bouguet's toolbox for MATLAB writes `Calib_Results_stereo.mat`, in OpenCV's conventions."""
    matrices = {"R": _get_numbers(entries, "om", (3, 9), "om", "r"), "T": _get_numbers(entries, "T", (3,), "t")}
    for side, name in enumerate(("left", "right"), 1):
        fx, fy = _get_numbers(entries, f"fc_{name}", (2,), f"fc{name}")
        cx, cy = _get_numbers(entries, f"cc_{name}", (2,), f"cc{name}")
        (skew,) = _get_numbers({**entries, "zero": np.zeros(1)}, f"alpha_c_{name}", (1,), f"alphac{name}", "zero")
        matrices[f"M{side}"] = np.array([fx, skew * fx, cx, 0, fy, cy, 0, 0, 1])
        matrices[f"D{side}"] = _get_numbers(entries, f"kc_{name}", (5,), f"kc{name}")
    return matrices | {"size": _find_size(entries)}


def _convert_opencv(entries: Entries, keys: Mapping[str, str], notes: list[str]) -> Entries:
    """Find each matrix under the key that the user gave, or a usual key, or the only key that can hold it."""
    numbers = {key: value for key, value in entries.items() if value.dtype.kind == "f"}
    is_zero_based = any(_is_camera_matrix(value) and _normalize_key(key)[-1:] == "0" for key, value in numbers.items())
    sides = [f"{number - is_zero_based}|{name}|{name[0]}" for number, name in ((1, "left"), (2, "right"))]
    patterns: dict[str, tuple[str, ...]] = {
        "R": ("r|rotation", "om|rvec|.*rot.*|rmat.*"),
        "T": ("t|translation", "tvec|.*trans.*|tmat.*"),
    }
    for number, side in enumerate(sides, 1):
        side_word = side.rpartition("|")[0]
        any_key = f".*({side_word}).*|.*({side})|({side}).*"
        patterns[f"M{number}"] = (f"{_MATRIX_NAME}({side})|({side}){_MATRIX_NAME}", f".*({side_word}).*", any_key)
        patterns[f"D{number}"] = (
            f"{_DISTORTION_NAME}({side})|({side}){_DISTORTION_NAME}",
            f"(?=.*(dis|coef|kc)).*({side_word}).*",
            f"(?=.*(dis|coef|kc))({any_key})",
        )
    matrices = {"size": _find_size(numbers)}
    inferred_keys = {}
    for name, counts in ELEMENT_COUNTS.items():
        usual_pattern, *other_patterns = patterns[name]
        matches = (
            [key for key in numbers if key == keys[name]] if name in keys else _match_keys(numbers, usual_pattern)[-1:]
        )
        if not matches and name not in keys:
            candidates = {
                key: value
                for key, value in numbers.items()
                if len(value) in counts
                and _is_camera_matrix(value) == name.startswith("M")
                and not _DERIVED_KEY.search(key.lower())
            }
            matches = next(filter(None, (_match_keys(candidates, pattern) for pattern in other_patterns)), [])
            inferred_keys[name] = "".join(matches)
        if len(matches) != 1:
            problem = (
                f"{' and '.join(matches)} could each be {name}" if matches else f"there is no {keys.get(name, name)}"
            )
            raise InputError(
                f"{problem}; all of {', '.join(ELEMENT_COUNTS)} are needed. "
                f"Give --key {name}=KEY with one of: {', '.join(numbers)[:400]}"
            )
        matrices[name] = _get_numbers({"key": numbers[matches[0]]}, name, counts, "key")
    if len(set(inferred_keys.values())) < len(inferred_keys):
        raise InputError(f"the keys do not tell the cameras apart; give --key for each of {', '.join(inferred_keys)}")
    if inferred_keys:
        notes.append(
            f"Read {', '.join(f'{key} as {name}' for name, key in inferred_keys.items())}, with R and T mapping "
            "points from the first camera's frame to the second's. If a key is wrong, give --key."
        )
    if inferred_keys.get("R", "").lower().endswith("ofcamera2"):  # as from MATLAB's `stereoParametersToOpenCV`
        matrices["size"] = matrices["size"][::-1]
    return matrices


def _match_keys(entries: Entries, pattern: str) -> list[str]:
    return [key for key in entries if re.fullmatch(pattern, _normalize_key(key))]


def _is_camera_matrix(values: Array) -> bool:
    return len(values) == 9 and values[8] == 1 and min(values[0], values[4]) > 2


def _find_size(entries: Entries) -> Array:
    """Return the stated width and height, or another number of values."""
    if (size := _find_entry(entries, "(image|img)?size|resolution")) is not None:
        return size
    sides = [_find_entry(entries, f"(image|img)?{name}|n{axis}") for name, axis in (("width", "x"), ("height", "y"))]
    return np.concatenate([np.zeros(0), *(side for side in sides if side is not None and side.dtype.kind == "f")])


def _build_model(matrices: Entries, unit: str | None, size_px: tuple[int, int] | None, notes: list[str]) -> StereoModel:
    unit = unit or "".join(map(str, matrices.get("unit", ()))).lower()
    if unit not in LENGTH_UNITS:
        raise InputError("the unit of T is not stated: give --unit, that of the board's squares")
    stated_size = matrices.get("size", np.zeros(0))
    if size_px is None:
        if (
            stated_size.dtype.kind != "f"
            or len(stated_size) != 2
            or not 1 <= stated_size.min() <= stated_size.max() < 1e6
        ):
            raise InputError("the image size is not stated; give one camera's, as in --size 1280x1024")
        size_px = (int(stated_size[0]), int(stated_size[1]))
    first, second = (_build_lens(side, matrices, size_px, notes) for side in "12")
    rotation = cv2.Rodrigues(matrices["R"])[0] if len(matrices["R"]) == 3 else matrices["R"].reshape(3, 3)
    pose = make_transform(rotation, matrices["T"] * LENGTH_UNITS[unit])
    return StereoModel(first, second, pose, size_px).order_left_first()


def _build_lens(side: str, matrices: Entries, size_px: tuple[int, int], notes: list[str]) -> Lens:
    matrix = matrices[f"M{side}"].reshape(3, 3)
    distortion = matrices[f"D{side}"]
    if matrix[2].tolist() != [0, 0, 1] or matrix[1, 0] or not matrix[1, 1] > 0:
        raise InputError(
            f"M{side} is no camera matrix, or is transposed as MATLAB writes it; "
            "import the .mat file of its stereoParameters instead"
        )
    if distortion[8:].any():
        raise InputError("thin-prism and tilted-sensor distortion are not supported")
    if (np.abs(matrix[:2, 2] / size_px - 0.5) > 0.2).any():
        raise InputError(f"a principal point is far from the middle of {size_px[0]} x {size_px[1]}: check --size")
    skew_error_px = abs(matrix[0, 1]) * max(matrix[1, 2], size_px[1] - matrix[1, 2]) / matrix[1, 1]
    skew_description = f"Camera {side}'s skew of {matrix[0, 1]:.3g} px moves a pixel by up to {skew_error_px:.2f} px"
    if skew_error_px > _MAX_SKEW_ERROR_PX:
        raise InputError(f"{skew_description}, and the limit is {_MAX_SKEW_ERROR_PX:g} px; calibrate without skew")
    if skew_error_px > 0.005:
        notes.append(f"{skew_description}, and is ignored.")
    return Lens.from_opencv(matrix, distortion[:8])
