"""Detects board views in a directory of images, or captures them from a running camera."""

import io
import os
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit, write_atomically
from ...daemon.api.client import Client
from ...models.kernel import Array
from ...models.vision.board import CalibrationBoard
from ...models.vision.stereo import StereoFrame
from ...models.vision.stereo_fit import BoardView
from ..progress import ProgressCallback

MAX_IMAGE_COUNT = 4000
DEVICE_FILE = "camera.txt"
_MAX_FILE_BYTES = 128 * 2**20
_MIN_SIDE_PX = 32
_MAX_SIDE_PX = 16384
_MAX_PIXEL_COUNT = 64_000_000
_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp"}
_SIDE_PATTERNS = (re.compile(r"left|(?<!b)right"), re.compile(r"(?<![a-z])[lr](?![a-z])"))
_MAX_MOTION_PX = 0.5
_MIN_POSE_CHANGE_FRACTION = 0.03
_CAPTURE_TIMEOUT_S = 60.0
_CAPTURE_INTERVAL_S = 0.3  # the minimum time over which the board must be stationary

Image.MAX_IMAGE_PIXELS = None  # Pillow only reads headers here, and `_check_image_size` applies a lower limit


@dataclass(frozen=True)
class CalibrationImageSet:
    views: list[BoardView]
    size_px: tuple[int, int]
    unusable: dict[str, str]
    """The reason for excluding each other image or pair, by name."""


def read_image_directory(
    directory: Path, board: CalibrationBoard, report_progress: ProgressCallback
) -> CalibrationImageSet:
    groups, unusable = _group_image_files(directory)

    def load_view(name: str) -> tuple[BoardView, tuple[int, int]] | str:
        try:
            images = [_read_image(path) for path in groups[name]]
            first, second = images if len(images) == 2 else _split_frame(images[0])
            return _detect_view(name, board, first, second), first.shape[::-1]
        except InputError as error:
            return str(error)

    loaded_views = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for done_count, (name, outcome) in enumerate(zip(groups, pool.map(load_view, groups), strict=True), 1):
            report_progress(done_count / len(groups), name)
            if isinstance(outcome, str):
                unusable[name] = outcome
            else:
                loaded_views.append(outcome)
    if not loaded_views:
        reason = Counter(unusable.values()).most_common(1)[0][0]
        raise InputError(
            f"{directory} has no usable view: {reason}. The board sought has {board.columns} x {board.rows} inner "
            "corners, one fewer each way than squares, and pairs are named left and right, or by camera number"
        )
    size_px = Counter(size for _, size in loaded_views).most_common(1)[0][0]
    unusable |= {view.name: f"its size is {size} px, not {size_px}" for view, size in loaded_views if size != size_px}
    return CalibrationImageSet([view for view, size in loaded_views if size == size_px], size_px, unusable)


def capture_views(
    client: Client, directory: Path, board: CalibrationBoard, view_count: int, report_progress: ProgressCallback
) -> None:
    """Save a frame each time the board is stationary in a new pose. Existing frames in `directory` are kept."""
    loop = client.status().loops.get("servo")
    if not loop:
        raise InputError("the daemon's rig has no camera")
    if read_saved_device(directory) not in (None, loop.device or ""):
        raise InputError(f"{directory} holds another camera's frames: choose a new directory")
    write_atomically(directory / DEVICE_FILE, (loop.device or "").encode())
    frame_paths = (
        path for frame_number in range(1, 10**6) if not (path := directory / f"frame{frame_number:03}.png").exists()
    )
    saved_boxes: list[Array] = []
    previous_boxes: Array | None = None
    last_saved_s = client.now()
    while len(saved_boxes) < view_count:
        frame = client.frame()
        next_frame_s = client.now() + _CAPTURE_INTERVAL_S
        try:
            boxes = _compute_bounding_boxes_px(_detect_view("", board, *_split_frame(frame.image)))
        except InputError as error:
            previous_boxes = None
            hint = str(error)
        else:
            if any(
                np.abs(boxes - other).max() < _MIN_POSE_CHANGE_FRACTION * frame.image.shape[1] / 2
                for other in saved_boxes
            ):
                hint = "move and tilt the board"
            elif previous_boxes is not None and np.abs(boxes - previous_boxes).max() < _MAX_MOTION_PX:
                write_atomically(next(frame_paths), cv2.imencode(".png", frame.image)[1].tobytes())
                saved_boxes.append(boxes)
                hint = "saved"
                last_saved_s = client.now()
            else:
                hint = "hold still"
            previous_boxes = boxes
        report_progress(len(saved_boxes) / view_count, f"{len(saved_boxes)} of {view_count} views: {hint}")
        if client.now() - last_saved_s > _CAPTURE_TIMEOUT_S:
            raise InputError(
                f"no new view for {_CAPTURE_TIMEOUT_S:.0f} s ({hint}); {len(saved_boxes)} are saved in {directory}"
            )
        client.sleep(max(0.0, next_frame_s - client.now()))


def read_saved_device(directory: Path) -> str | None:
    path = directory / DEVICE_FILE
    return read_file_with_limit(path, 1024).decode("utf-8-sig", "replace").strip() if path.exists() else None


def _compute_bounding_boxes_px(view: BoardView) -> Array:
    """Return the board's bounding box in each image, which does not depend on the order of the corners."""
    return np.nanpercentile(view.pixels, (0, 100), axis=1)


def _detect_view(name: str, board: CalibrationBoard, first: StereoFrame, second: StereoFrame) -> BoardView:
    if first.shape != second.shape:
        raise InputError("the two images differ in size")
    if (left := board.find_corners(first)) is None or (right := board.find_corners(second)) is None:
        raise InputError(f"no board was found in the {'left' if left is None else 'right'} image")
    view = BoardView.match_corners(name, board, left, right)
    if not board.has_enough_corners(view.detected_indices):
        raise InputError("too few of the board's corners were detected in both images")
    return view


def _split_frame(frame: StereoFrame) -> list[StereoFrame]:
    if frame.shape[1] < 2 * frame.shape[0] or frame.shape[1] % 2:
        raise InputError("it is neither one of a pair nor a side-by-side frame")
    return np.hsplit(frame, 2)


def _group_image_files(directory: Path) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """Return the image files, paired if their paths differ only in the camera, and the ambiguous ones."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    paths = sorted(
        path.relative_to(directory)
        for pattern in ("*", "*/*", "*/data/*")
        for path in directory.glob(pattern)
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
    )
    if not 0 < len(paths) <= MAX_IMAGE_COUNT:
        raise InputError(f"{directory} has {len(paths)} images; from 1 to {MAX_IMAGE_COUNT} are read")
    by_stem: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for path in paths:
        stem = str(path.with_suffix("")).lower()
        matches = [pattern.search(stem) for pattern in _SIDE_PATTERNS]
        side = next((side_match[0][0] for side_match in matches if side_match), "")
        for pattern in _SIDE_PATTERNS:
            stem = pattern.sub(lambda side_match, side=side: "*" if side_match[0][0] == side else side_match[0], stem)  # type: ignore[misc]
        by_stem[stem].append((side, path))
    has_named_pairs = any([side for side, _ in sorted(members)] == ["l", "r"] for members in by_stem.values())
    if not has_named_pairs:
        by_stem = _group_by_camera_number(directory, paths) or by_stem
    groups = {}
    unusable = {}
    for members in map(sorted, by_stem.values()):
        if len(members) == 1 or [side for side, _ in members] == ["l", "r"]:
            groups[str(members[0][1])] = [directory / path for _, path in members]
        else:
            unusable[str(members[0][1])] = "several files have this name and side"
    return groups, unusable


def _group_by_camera_number(directory: Path, paths: list[Path]) -> dict[str, list[tuple[str, Path]]]:
    """Pair paths that differ in one number, which has only two values. The lower is the left camera's."""
    groupings: dict[str, dict[str, list[tuple[int, Path]]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        stem = str(path.with_suffix("")).lower()
        for number in re.finditer(r"\d+", stem):
            prefix = stem[: number.start()]
            grouping = groupings[re.sub(r"\d+", "#", prefix)]
            grouping[f"{prefix}*{stem[number.end() :]}"].append((int(number[0]), path))
    candidates = []
    for prefix, grouping in groupings.items():
        numbers = sorted({number for members in grouping.values() for number, _ in members})
        pairs = [members for members in grouping.values() if len(members) == 2]
        is_camera = bool(re.search(r"cam(era)?[_ -]?$", prefix))
        # Side-by-side frames may be numbered by session instead.
        if len(numbers) == 2 and len(pairs) > 1 and (is_camera or not _is_side_by_side(directory / pairs[0][0][1])):
            by_stem = {
                stem: [("lr"[numbers.index(number)], path) for number, path in members]
                for stem, members in grouping.items()
            }
            candidates.append(((is_camera, len(pairs), len(prefix)), by_stem))
    by_stem = max(candidates, key=lambda candidate: candidate[0], default=((), {}))[1]
    grouped_paths = {path for members in by_stem.values() for _, path in members}
    return by_stem and by_stem | {str(path): [("", path)] for path in paths if path not in grouped_paths}


def _is_side_by_side(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.width >= 2 * image.height
    except OSError, ValueError:
        return False


def _read_image(path: Path) -> StereoFrame:
    data = read_file_with_limit(path, _MAX_FILE_BYTES)
    _check_image_size(data)
    try:
        # Ignore the EXIF orientation: calibration needs the sensor's own rows and columns.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        image = None
    if image is None:
        raise InputError("not a readable image")
    return np.asarray(image if image.dtype == np.uint8 else image * (255 / (image.max() or 1)), np.uint8)


def _check_image_size(data: bytes) -> None:
    """Read the size from the header, which OpenCV cannot do: a small file can decode to gigabytes."""
    try:
        width, height = Image.open(io.BytesIO(data)).size
    except OSError, ValueError:
        raise InputError("not a readable image") from None
    if width * height > _MAX_PIXEL_COUNT:
        raise InputError(f"the image is larger than the limit of {_MAX_PIXEL_COUNT // 10**6} megapixels")
    if min(width, height) < _MIN_SIDE_PX or max(width, height) > _MAX_SIDE_PX:
        raise InputError(
            f"the image is {width} x {height}, and the limits are {_MIN_SIDE_PX} to {_MAX_SIDE_PX} px a side"
        )
