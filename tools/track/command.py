"""The command line of `steadyhand track`."""

import itertools
import math
from pathlib import Path

import click

from ...configs.camera import PATCH_SIZES_PX
from ...configs.errors import InputError
from ...configs.files import check_writable
from ..options import PATH, json_option, print_json
from ..progress import show_progress


def _parse_pixel(context: click.Context, parameter: click.Parameter, text: str) -> tuple[float, float]:
    try:
        u_px, v_px = map(float, text.split(","))
    except ValueError:
        u_px = v_px = math.nan
    if not math.isfinite(u_px + v_px):
        raise click.BadParameter(f"{text!r} is not a column and a row, as in 230.5,129")
    return u_px, v_px


@click.command(
    epilog="Example: steadyhand track heart.avi --calibration stereo.toml --point 230,129 --output heart.csv"
)
@click.argument("video", type=PATH)
@click.option("--calibration", type=PATH, required=True, help="From `steadyhand calibrate stereo`.")
@click.option(
    "--point", "pixel", metavar="U,V", required=True, callback=_parse_pixel, help="A pixel of the first left image."
)
@click.option("--output", type=PATH, required=True, help="The CSV file: t,x,y,z in s and mm, empty while lost.")
@click.option("--output-video", type=PATH, help="Also write an .avi or .mp4 file that shows the result.")
@click.option("--normals", "has_normals", is_flag=True, help="Add the surface's unit normal, as columns nx,ny,nz.")
@click.option(
    "--patch",
    "patch_px",
    type=click.Choice(PATCH_SIZES_PX),
    help="The patch's width in pixels.  [default: about a tenth of the image's]",
)
@json_option
def command(
    video: Path,
    calibration: Path,
    pixel: tuple[float, float],
    output: Path,
    output_video: Path | None,
    has_normals: bool,
    patch_px: int | None,
    as_json: bool,
) -> None:
    """Track a point of tissue through a side-by-side stereo VIDEO, in the left camera's frame."""
    from .job import load_stereo_model, track_video, write_track

    paths = {"VIDEO": video, "--calibration": calibration, "--output": output, "--output-video": output_video}
    for (first_name, first), (second_name, second) in itertools.combinations(paths.items(), 2):
        if first and second and first.resolve() == second.resolve():
            raise InputError(f"{second_name} {second} is the same file as {first_name}")
    for path in filter(None, (output, output_video)):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a directory")
        check_writable(path)
    stereo = load_stereo_model(calibration)
    with show_progress("Tracking") as on_progress:
        track = track_video(video, stereo, pixel, patch_px, output_video, on_progress)
    write_track(output, track, has_normals)
    frame_count = len(track.time_s)
    if frame_count < track.declared_frame_count:
        message = f"{video} declares {track.declared_frame_count} frames, but only {frame_count} could be decoded"
        click.echo(f"Warning: {message}", err=True)
    lost_intervals_s = track.find_lost_intervals()
    if as_json:
        counts = {"frame_count": frame_count, "lost_frame_count": track.lost_frame_count}
        return print_json({**counts, "lost_s": lost_intervals_s, "output": output, "output_video": output_video})
    click.echo(f"Tracked the point in {frame_count - track.lost_frame_count} of {frame_count} frames.")
    for start_s, end_s in lost_intervals_s:
        click.echo(f"Lost from {start_s:.2f} to {end_s:.2f} s.")
    return click.echo(f"Wrote {output}" + (f" and {output_video}." if output_video else "."))
