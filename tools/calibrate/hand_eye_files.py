"""Hand-eye measurement files: each row is a flange's position and rotation, and the marker positions."""

import itertools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit, write_atomically
from ...models.kernel import Array
from ...models.tracks.arrays import is_mat_file, load_mat_arrays
from ...models.tracks.formats import UNKNOWN_FORMAT
from ...models.tracks.header import ANGLE_UNITS, LENGTH_UNITS, HeaderCell, TableColumn, UnitScales, iterate_headers
from ...models.tracks.markers import AXES, find_markers, is_other_quantity
from ...models.tracks.series import read_column
from ...models.tracks.table import NumericTable, parse_table
from ...models.vision.hand_eye import MIN_POSE_COUNT, HandEyePoses, estimate_scale, has_one_attitude
from ...models.vision.registration import make_transform
from .hand_eye_rotations import ROTATION_COLUMNS, ROTATION_CONVENTIONS

MAX_POSE_COUNT = 2000
_MAX_FILE_BYTES = 32 * 2**20
_MAX_MARKER_COUNT = 8
_MATLAB_NAMES = (("pose_arm7", "P_C"), ("pose_arm_N", "P_C_N"))
_MIN_RESIDUAL_RATIO = 2.0
"""Another convention replaces the expected one only if its residual is this many times smaller."""
_MAX_RESIDUAL_M = 0.01
"""If no convention fits this well, the fault is elsewhere."""


@dataclass(frozen=True)
class PoseFile:
    seven_point_poses: HandEyePoses | None
    free_poses: HandEyePoses | None
    free_pose_numbers: np.ndarray
    """Each free pose's number in the file, which counts the omitted ones too."""
    notes: list[str]


@dataclass(frozen=True)
class _PoseRows:
    positions_m: Array
    rotation_values: Array
    """As the file has them."""
    markers_m: Array
    """(row, 3 * marker)."""
    row_names: list[str]
    expected_convention: str
    angle_scale: float | None = None
    """Radians per unit, if the file states the unit."""
    notes: tuple[str, ...] = ()


class _PoseColumns(NamedTuple):
    position: list[TableColumn]
    rotation: list[TableColumn]
    expected_convention: str
    markers: list[TableColumn]


def read_poses(path: Path, convention: str | None = None) -> PoseFile:
    """`convention` is the user's --rotation. Without it, the convention that fits the measurements is used."""
    data = read_file_with_limit(path, _MAX_FILE_BYTES)
    try:
        row_sets = _parse_matlab_poses(load_mat_arrays(data)) if is_mat_file(data) else [_parse_pose_table(data)]
        return _build_pose_file(row_sets, convention)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_poses(path: Path, poses: HandEyePoses) -> None:
    with warnings.catch_warnings(action="ignore"):  # at gimbal lock, any of the equivalent angles is valid
        angles = Rotation.from_matrix(poses.base_from_flange[:, :3, :3]).as_euler("xyz")
    rows = np.hstack([1e3 * poses.base_from_flange[:, :3, 3], angles, 1e3 * poses.markers_m.reshape(len(poses), -1)])
    header = [f"{axis}_mm" for axis in AXES] + [f"r{axis}_rad" for axis in AXES]
    header += [f"b{axis}{index + 1}_mm" for index in range(poses.markers_m.shape[1]) for axis in AXES]
    lines = [header, *([f"{value:.6f}" for value in row] for row in rows)]
    write_atomically(path, "".join(",".join(line) + "\n" for line in lines).encode())


def _parse_pose_table(data: bytes) -> _PoseRows:
    table = parse_table(data, max_line_count=5 * MAX_POSE_COUNT)  # allows for comments and empty lines
    indices = [index for index, column in enumerate(table.values.T) if not np.isnan(column).all()]
    headers = [
        header
        for header in iterate_headers(table.header_rows, UNKNOWN_FORMAT, len(indices))
        if sum(bool(cell.words) for cell in header) >= 9 or any("x" in cell.words for cell in header)
    ]
    if headers:
        header = next((header for header in headers if find_markers(header, UNKNOWN_FORMAT)), headers[0])
        if indices and indices[-1] >= len(header):
            raise InputError(f"the rows have more cells than the header's {len(header)}")
        position, rotation, convention, markers = _map_named_columns(header)
    else:
        position, rotation, convention, markers = _map_unnamed_columns(table, indices)
    angle_scales = {_get_scale(column.unit, ANGLE_UNITS) for column in rotation if column.unit}
    angle_scale = min(angle_scales, default=None)
    rotation_values = np.column_stack(
        [
            read_column(table, column) * (ANGLE_UNITS[column.unit] / min(angle_scales) if column.unit else 1)
            for column in rotation
        ]
    )
    row_names = [f"line {number}" for number in table.line_numbers]
    return _PoseRows(
        _read_lengths_m(table, position),
        rotation_values,
        _read_lengths_m(table, markers),
        row_names,
        convention,
        angle_scale,
        table.notes,
    )


def _map_unnamed_columns(table: NumericTable, indices: list[int]) -> _PoseColumns:
    """Tell a transform, a quaternion and three angles apart by their values. A counter or a time is ignored."""
    values = table.values[:, indices]
    columns = [TableColumn(index) for index in indices]
    if len(columns) >= 15 and _has_unit_norm(values[:, 0:3]) and _has_unit_norm(values[:, 4:7]):
        markers = columns[16 if len(columns) % 3 else 12 :]
        pose_columns = _PoseColumns(columns[3:12:4], columns[0:3] + columns[4:7] + columns[8:11], "rows", markers)
    else:
        has_quaternion = len(columns) >= 10 and _has_unit_norm(values[:, 3:7])
        if len(columns) % 3 != has_quaternion and len(columns) > 9:
            counter_indices = [index for index in (0, -1) if (np.diff(values[:, index]) > 0).all()]
            if counter_indices:
                return _map_unnamed_columns(table, np.delete(indices, counter_indices[0]).tolist())
        end = 6 + has_quaternion
        pose_columns = _PoseColumns(columns[:3], columns[3:end], "xyzw" if has_quaternion else "rpy", columns[end:])
    if not pose_columns.markers or len(pose_columns.markers) % 3:
        raise InputError(
            f"has {len(columns)} columns of numbers and no header; expected x, y, z and three angles or a quaternion, "
            "or a transform by rows, and then x, y, z for each marker"
        )
    return pose_columns


def _has_unit_norm(values: Array) -> bool:
    return bool(np.mean(np.abs(np.hypot.reduce(values, axis=1) - 1) < 0.01) > 0.7)


def _map_named_columns(header: list[HeaderCell]) -> _PoseColumns:
    triples = sorted(
        find_markers(header, UNKNOWN_FORMAT), key=lambda triple: (not triple.is_primary, triple.columns[0].index)
    )
    names = ", ".join(cell.text for cell in header)[:200]
    if not triples:
        raise InputError(f"the header has no columns x, y, z; it names {names}")
    columns_by_word = {word: cell.column for cell in reversed(header) for word in cell.words}
    for cell in filter(is_other_quantity, header):  # such as orientation.x or rot_x
        for axis in cell.words & set("xyzw"):
            columns_by_word.setdefault(f"q{axis}", cell.column)
    if "qw" not in columns_by_word and "q0" not in columns_by_word:
        columns_by_word = {
            f"r{axis}": columns_by_word[f"q{axis}"] for axis in AXES if f"q{axis}" in columns_by_word
        } | columns_by_word
    rotation_names, convention = next(
        (entry for entry in ROTATION_COLUMNS if set(entry[0].split()) <= set(columns_by_word)), ("", "")
    )
    if not convention:
        expected = "; ".join(entry[0] for entry in ROTATION_COLUMNS)
        raise InputError(f"the header has no rotation; it names {names}. Expected one of: {expected}")
    suffixes = dict.fromkeys(word[2:] for cell in header for word in cell.words if re.fullmatch(r"b[xyz]\d*", word))
    marker_names = [f"b{axis}{suffix}" for suffix in suffixes for axis in AXES]
    if missing_names := [name for name in marker_names if name not in columns_by_word]:
        raise InputError(f"the header has no column {', '.join(missing_names)}; each marker needs x, y and z")
    markers = [columns_by_word[name] for name in marker_names]
    if not markers:
        markers = [column for triple in triples[1:] for column in triple.columns]
        for cell in header:
            if (
                cell.words & set(AXES)
                and not is_other_quantity(cell)
                and cell.column not in markers + triples[0].columns
            ):
                raise InputError(f"the column {cell.text!r} belongs to no complete marker; each needs x, y and z")
    if not markers:
        raise InputError(f"the header has no marker, such as bx1, by1, bz1; it names {names}")
    return _PoseColumns(
        triples[0].columns, [columns_by_word[name] for name in rotation_names.split()], convention, markers
    )


def _get_scale(unit: str, units: UnitScales) -> float:
    if unit not in units:
        raise InputError(f"a{'n angle' if units is ANGLE_UNITS else ' length'} cannot be in {unit}")
    return units[unit]


def _read_lengths_m(table: NumericTable, columns: list[TableColumn]) -> Array:
    return np.column_stack(
        [read_column(table, column) * _get_scale(column.unit or "mm", LENGTH_UNITS) for column in columns]
    )


def _parse_matlab_poses(arrays: dict[str, np.ndarray]) -> list[_PoseRows]:
    """Pair each array of poses with an array of markers, by the published names or else by their shapes."""
    arrays = {name: array.astype(float) for name, array in arrays.items() if array.dtype.kind in "iuf"}
    flange_names = [
        name
        for name, array in arrays.items()
        if array.shape[1:] in ((6,), (7,)) or (array.ndim == 3 and array.shape[:2] == (4, 4))
    ]
    flanges = {name: _flatten_flange_poses(arrays[name]) for name in flange_names if len(arrays[name]) > 1}
    markers = {
        name: array for name, array in arrays.items() if array.ndim == 2 and len(array) > 3 and array.shape[1] == 3
    }
    pairs = [pair for pair in _MATLAB_NAMES if pair[0] in flanges and pair[1] in markers]
    if (
        not (pairs and all(name in itertools.chain(*pairs) for name in flanges))
        and 0 < len(flanges) <= 2
        and len(markers) <= 8
    ):
        pairings = [
            list(zip(flanges, marker_names, strict=True))
            for marker_names in itertools.permutations(markers, len(flanges))
            if len(
                {
                    divmod(len(markers[marker]), len(flanges[flange]))
                    for flange, marker in zip(flanges, marker_names, strict=True)
                }
            )
            == 1
            and len(markers[marker_names[0]]) % len(next(iter(flanges.values()))) == 0
        ]
        pairs = pairings[0] if len(pairings) == 1 else pairs
    if not pairs:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())[:300]
        raise InputError(
            "expected n x 6, n x 7 or 4 x 4 x n poses, and one array with a row of x, y, z for each marker of each "
            f"pose; among several, those called pose_arm_N and P_C_N. It holds {shapes or 'nothing numeric'}"
        )
    row_sets = []
    for flange_name, markers_name in pairs:
        flange = flanges[flange_name]
        if len(markers[markers_name]) % len(flange):
            raise InputError(f"{markers_name} must have the same number of rows for each pose of {flange_name}")
        row_names = [f"row {index + 1} of {flange_name}" for index in range(len(flange))]
        markers_m = markers[markers_name].reshape(len(flange), -1) / 1e3
        convention = {6: "rpy", 7: "xyzw", 12: "rows"}[flange.shape[1]]
        row_sets.append(_PoseRows(flange[:, :3] / 1e3, flange[:, 3:], markers_m, row_names, convention))
    return row_sets


def _flatten_flange_poses(array: Array) -> Array:
    """Return a row of the position and the rotation's values for each pose."""
    return array if array.ndim == 2 else np.vstack([array[:3, 3], array[:3, :3].reshape(9, -1)]).T


def _build_pose_file(row_sets: list[_PoseRows], requested_convention: str | None) -> PoseFile:
    notes = [note for rows in row_sets for note in rows.notes]
    seven_point_poses = None
    free_poses = None
    free_pose_numbers = np.zeros(0, int)
    usable_indices = [_select_usable_rows(rows, notes) for rows in row_sets]
    # The seven points have one attitude, so only the set with the most poses of others can tell the convention.
    reference_rows, reference_indices = max(
        zip(row_sets, usable_indices, strict=True),
        key=lambda pair: len(np.unique(pair[0].rotation_values[pair[1]].round(2), axis=0)),
    )
    convention, angle_scale = _select_convention(reference_rows, reference_indices, requested_convention, notes)
    for rows, indices in zip(row_sets, usable_indices, strict=True):
        poses = _build_poses(rows, indices, convention, angle_scale)
        leading_count = int(np.count_nonzero(indices < 7))
        if (
            not seven_point_poses
            and len(rows.row_names) >= 7
            and leading_count > 4
            and has_one_attitude(poses[:leading_count])
        ):
            seven_point_poses = poses[:leading_count]
            poses = poses[leading_count:]
            indices = indices[leading_count:] - 7
        if poses:
            free_poses = poses
            free_pose_numbers = indices + 1
    return PoseFile(seven_point_poses, free_poses, free_pose_numbers, notes)


def _select_usable_rows(rows: _PoseRows, notes: list[str]) -> np.ndarray:
    """Return the indices of the complete rows. A duplicate is omitted, as it would bias the held-out residual low."""
    if not 0 < len(rows.row_names) <= MAX_POSE_COUNT or rows.markers_m.shape[1] > 3 * _MAX_MARKER_COUNT:
        raise InputError(f"from 1 to {MAX_POSE_COUNT} poses of up to {_MAX_MARKER_COUNT} markers are read")
    values = np.hstack([rows.positions_m, rows.rotation_values, rows.markers_m])
    markers_m = rows.markers_m.reshape(len(values), -1, 3)
    is_lost = (~markers_m.any(axis=2) | (markers_m < -1e20).all(axis=2)).any(axis=1) | np.isnan(values).any(axis=1)
    if is_lost.all():
        raise InputError("every pose has a lost marker or a missing value")
    if is_lost.any():
        lost_names = ", ".join(itertools.compress(rows.row_names, is_lost))
        notes.append(f"Left out {is_lost.sum()} pose(s) with a lost marker or a missing value: {lost_names}.")
    indices = np.flatnonzero(~is_lost)
    indices = indices[np.sort(np.unique(values[indices], axis=0, return_index=True)[1])]
    lengths_m = np.abs(np.hstack([rows.positions_m, rows.markers_m])).max(axis=1)
    if (is_invalid := ~((lengths_m < 100) & (markers_m[:, :, 2].min(axis=1) > 0.01))[indices]).any():
        raise InputError(
            f"{rows.row_names[indices[is_invalid][0]]}: lengths must be in mm, or in the header's unit, "
            "with every marker in front of the camera"
        )
    if not np.abs(rows.rotation_values[indices]).max() <= (1e4 if rows.angle_scale else 720):
        raise InputError("the rotations are too large for degrees")
    return indices


def _select_convention(
    rows: _PoseRows, indices: np.ndarray, requested: str | None, notes: list[str]
) -> tuple[str, float]:
    """Return the convention's name and the scale of its values: the expected ones, unless others fit far better."""
    value_count = rows.rotation_values.shape[1]
    names = [name for name, convention in ROTATION_CONVENTIONS.items() if convention.value_count == value_count]
    if requested and requested not in names:
        raise InputError(f"its rotations have {value_count} values, so --rotation must be one of {', '.join(names)}")
    degree_rad = ANGLE_UNITS["deg"]
    if value_count > 3 or rows.angle_scale:
        scale = rows.angle_scale or 1.0
    else:
        scale = degree_rad if np.abs(rows.rotation_values[indices]).max() > 2 * np.pi else 1.0
        notes += ["The angles are too large for radians, so they are read as degrees."] * (scale == degree_rad)
    expected = requested or rows.expected_convention
    if requested or len(indices) < MIN_POSE_COUNT:
        return expected, scale
    residuals_m = {name: estimate_scale(_build_poses(rows, indices, name, scale)).rms_m for name in names}
    best = min(names, key=residuals_m.__getitem__)
    if (
        not _MIN_RESIDUAL_RATIO * max(residuals_m[best], 1e-6) < residuals_m[expected]
        or residuals_m[best] > _MAX_RESIDUAL_M
    ):
        return expected, scale
    notes.append(
        f"The rotations are read as {ROTATION_CONVENTIONS[best].description} (--rotation {best}). That fits to "
        f"{residuals_m[best] * 1e3:.2f} mm, and {expected} only to {residuals_m[expected] * 1e3:.2f} mm."
    )
    return best, scale


def _build_poses(rows: _PoseRows, indices: np.ndarray, convention: str, angle_scale: float) -> HandEyePoses:
    if rows.rotation_values.shape[1] != ROTATION_CONVENTIONS[convention].value_count:
        raise InputError("the seven points and the free poses have different rotation conventions")
    rotations = ROTATION_CONVENTIONS[convention].convert(rows.rotation_values[indices] * angle_scale).as_matrix()
    transforms = list(map(make_transform, rotations, rows.positions_m[indices], strict=True))
    return HandEyePoses(np.array(transforms), rows.markers_m[indices].reshape(len(indices), -1, 3))
