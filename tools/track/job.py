"""Tracks a point through a video file, and writes its track."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...configs.camera import StereoCalibration
from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...hal.optics import build_stereo_model
from ...hal.video_file import VideoReader, convert_to_grey
from ...models.kernel import Array
from ...models.vision.stereo import StereoModel
from ...models.vision.surface.tracker import SurfaceTracker
from ..progress import ProgressCallback
from .result_video import draw_result, open_video_writer


@dataclass(frozen=True)
class SurfaceTrack:
    """A row for each frame, in the left camera's frame. Positions and normals are NaN while the point is lost."""

    time_s: Array
    position_m: Array
    normal: Array
    declared_frame_count: int

    @property
    def lost_frame_count(self) -> int:
        return int(np.isnan(self.position_m[:, 0]).sum())

    def find_lost_intervals(self) -> list[list[float]]:
        """Return the times of the first and last frame of each loss."""
        edges = np.flatnonzero(np.diff(np.isnan(self.position_m[:, 0]), prepend=False, append=False))
        return self.time_s[edges.reshape(-1, 2) - (0, 1)].tolist()


def load_stereo_model(path: Path) -> StereoModel:
    if path.suffix.lower() in (".yml", ".yaml", ".xml", ".json"):
        raise InputError(
            f"{path} is not a Steadyhand calibration. Convert OpenCV's with "
            f"`steadyhand calibrate stereo --import {path} --unit UNIT --size WIDTHxHEIGHT --output stereo.toml`"
        )
    return build_stereo_model(StereoCalibration.load(path))


def track_video(
    path: Path,
    stereo: StereoModel,
    pixel: tuple[float, float],
    patch_px: int | None,
    output_video: Path | None,
    on_progress: ProgressCallback,
) -> SurfaceTrack:
    rows: list[tuple[float, ...]] = []
    tracker = None
    writer = None
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(contextlib.closing(VideoReader(path)))
        for time_s, image in reader:
            frame = convert_to_grey(image)
            try:
                point = tracker.track_frame(frame) if tracker else None
                if not tracker:
                    tracker = SurfaceTracker(stereo, frame, pixel, patch_px)
                    point = tracker.point
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            rows.append((time_s, *point.position_m, *point.normal) if point else (time_s, *[np.nan] * 6))
            if output_video:
                writer = writer or stack.enter_context(open_video_writer(output_video, reader.rate_hz, image))
                writer.write(draw_result(image, stereo, time_s, point))
            on_progress(len(rows) / max(len(rows), reader.declared_frame_count), f"frame {len(rows)}")
    if not rows:
        raise InputError(f"{path}: no frame could be decoded")
    table = np.array(rows)
    return SurfaceTrack(table[:, 0], table[:, 1:4], table[:, 4:], reader.declared_frame_count)


def write_track(path: Path, track: SurfaceTrack, has_normals: bool) -> None:
    columns = [track.time_s, track.position_m * 1e3, *([track.normal] if has_normals else [])]
    lines = ["t,x,y,z,nx,ny,nz" if has_normals else "t,x,y,z"]
    lines += [",".join("" if np.isnan(value) else f"{value:.6f}" for value in row) for row in np.column_stack(columns)]
    write_atomically(path, "\n".join([*lines, ""]).encode())
