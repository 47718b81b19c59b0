"""`steadyhand calibrate stereo`."""

import re
from pathlib import Path
from typing import Any

import click

from ...configs.errors import InputError
from ...configs.files import check_writable
from ...daemon.api.client import Client
from ...hal.optics import build_stereo_calibration
from ...models.vision.board import DICTIONARIES, CalibrationBoard
from ...models.vision.stereo import StereoModel
from ...models.vision.stereo_fit import MIN_VIEW_COUNT, StereoFit, fit_stereo
from ..options import PATH, POSITIVE, endpoint_option, json_option, print_json
from ..progress import show_progress
from .stereo_images import capture_views, read_image_directory, read_saved_device
from .stereo_import import ELEMENT_COUNTS, import_stereo_calibration

_RECOMMENDED_COVERAGE = 0.5
Dimensions = tuple[int, int]


def _parse_dimensions(context: click.Context, option: click.Parameter, text: str | None) -> Dimensions | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"\s*([1-9]\d{0,3})\s*[xX×,]\s*([1-9]\d{0,3})\s*", text)):
        raise click.BadParameter(f"expected two whole numbers joined by x, not {text!r}")
    return int(parts[1]), int(parts[2])


def _parse_keys(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    keys = {name.upper(): key for name, _, key in (text.partition("=") for text in texts)}
    if not (keys.keys() <= ELEMENT_COUNTS.keys() and all(keys.values())):
        raise click.BadParameter(f"expected NAME=KEY, where NAME is one of {', '.join(ELEMENT_COUNTS)}")
    return keys


@click.command(epilog="Example: steadyhand calibrate stereo images --board 9x6 --square-mm 25 --output stereo.toml")
@click.argument("image_directory", metavar="[DIR]", type=PATH, required=False)
@click.option(
    "--board", "corners", metavar="9x6", callback=_parse_dimensions, help="Inner corners: one fewer than the squares."
)
@click.option("--square-mm", type=POSITIVE, help="The side of a square, measured on the print.")
@click.option(
    "--charuco", type=click.Choice(DICTIONARIES, False), metavar="4X4_50", help="A ChArUco board's dictionary."
)
@click.option("--marker-mm", type=POSITIVE, help="The side of a ChArUco marker.")
@click.option(
    "--capture",
    "view_count",
    type=click.IntRange(MIN_VIEW_COUNT, 1000),
    help="First save this many of the daemon's views in DIR.",
)
@click.option(
    "--import", "imports", type=PATH, multiple=True, help="A file of OpenCV, ROS, Kalibr or MATLAB. Repeat it for two."
)
@click.option("--key", "keys", metavar="M1=KEY", multiple=True, callback=_parse_keys, help="An imported matrix's key.")
@click.option("--unit", type=click.Choice(["m", "cm", "mm"]), help="The unit of an imported T, if it is not stated.")
@click.option(
    "--size", metavar="1280x1024", callback=_parse_dimensions, help="One camera's image size, if the import lacks it."
)
@click.option("--device", help="The camera's identity, as status shows it. Captured views bring their own.")
@click.option("--output", type=PATH, help="The calibration file. Its figure goes beside it.")
@endpoint_option
@json_option
def command(
    image_directory: Path | None,
    corners: Dimensions | None,
    square_mm: float | None,
    charuco: str | None,
    marker_mm: float | None,
    view_count: int | None,
    imports: tuple[Path, ...],
    keys: dict[str, str],
    unit: str | None,
    size: Dimensions | None,
    device: str | None,
    output: Path | None,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Calibrate both lenses and the baseline, from left and right images or side-by-side frames in DIR."""
    if bool(image_directory) == bool(imports):
        raise InputError("give either DIR, a directory of images, or --import")
    if output and output.resolve() in [path.resolve() for path in imports]:
        raise InputError(f"--output would overwrite {output}, which is being imported")
    if output:
        check_writable(output)
    fit = None
    dropped = {}
    notes: list[str] = []
    if image_directory:
        board = _build_board(corners, square_mm, charuco, marker_mm)
        if view_count:
            with Client(endpoint) as client, show_progress("Capturing") as report_progress:
                capture_views(client, image_directory, board, view_count, report_progress)
        with show_progress("Finding the board") as report_progress:
            image_set = read_image_directory(image_directory, board, report_progress)
        try:
            fit = fit_stereo(image_set.views, board, image_set.size_px)
        except InputError as error:
            reasons = [f"{name}: {reason}" for name, reason in image_set.unusable.items()]
            raise InputError("\n  ".join([f"{image_directory}: {error}", *reasons[:10]])) from None
        stereo = fit.stereo
        device = device or read_saved_device(image_directory)
        dropped = image_set.unusable | {
            name: f"{residual_px:.2f} px from the rest" for name, residual_px in fit.dropped.items()
        }
    else:
        stereo = import_stereo_calibration(imports, unit, size, keys, notes)

    calibration = build_stereo_calibration(stereo, device or "", fit.rms_px if fit else None)
    figure_path = None
    if output:
        calibration.save(output)
        if fit:
            from .stereo_figure import plot_stereo_residuals  # Matplotlib is slow to import

            figure_path = plot_stereo_residuals(fit, output.with_name(f"{output.stem}-residuals"))
    notes += _build_notes(stereo, fit, device, output)
    result = {**_summarize_fit(stereo, fit), "dropped": dropped, "notes": notes}
    if as_json:
        print_json({**result, "output": output, "figure": figure_path})
        return
    _print_result(result)
    if output:
        click.echo(
            f"Wrote {output}{f' and {figure_path}' if figure_path else ''}. "
            "Name it as stereo_calibration in the camera's table."
        )


def _build_board(
    corners: Dimensions | None, square_mm: float | None, charuco: str | None, marker_mm: float | None
) -> CalibrationBoard:
    if not (corners and square_mm):
        raise InputError("describe the board, as in --board 9x6 --square-mm 25")
    if not 3 <= min(corners) <= max(corners) <= 100:
        raise InputError("--board must have from 3 to 100 inner corners each way")
    if bool(charuco) != bool(marker_mm) or (marker_mm or 0) >= square_mm:
        raise InputError("a ChArUco board needs both --charuco and a --marker-mm smaller than --square-mm")
    return CalibrationBoard(*corners, square_mm / 1e3, charuco, (marker_mm or 0) / 1e3)


def _summarize_fit(stereo: StereoModel, fit: StereoFit | None) -> dict[str, Any]:
    return {
        "baseline_mm": stereo.baseline_m * 1e3,
        "rms_px": fit and fit.rms_px,
        "epipolar_px": fit and fit.epipolar_px,
        "views": fit and len(fit.views),
        "coverage": fit and fit.coverage,
        "swapped": stereo.swapped,
        "left": stereo.left,
        "right": stereo.right,
    }


def _build_notes(stereo: StereoModel, fit: StereoFit | None, device: str | None, output: Path | None) -> list[str]:
    notes = []
    if stereo.swapped:
        notes.append(
            "The cameras are swapped: the first image, or left half, is the right camera's. The result corrects that."
        )
    if fit and min(fit.coverage) < _RECOMMENDED_COVERAGE:
        notes.append("The board missed much of the image. Add views at its edges if markers will go there.")
    if not output:
        notes.append("Nothing was saved: give --output.")
    elif not device:
        notes.append("It names no camera. A real one needs --device, with the identity that status shows.")
    return notes


def _print_result(result: dict[str, Any]) -> None:
    click.echo(f"Baseline   {result['baseline_mm']:.2f} mm")
    for side in ("left", "right"):
        (fx, fy) = result[side].focal_px
        (cx, cy) = result[side].centre_px
        click.echo(f"{side.title():<11}focal length {fx:.1f}, {fy:.1f} px; centre {cx:.1f}, {cy:.1f} px")
    if result["views"]:
        click.echo(f"Residual   {result['rms_px']:.3f} px RMS in {result['views']} views")
        click.echo(f"Epipolar   {result['epipolar_px']:.3f} px RMS")
        click.echo("Coverage   {:.0%} left, {:.0%} right".format(*result["coverage"]))
    for name, reason in result["dropped"].items():
        click.echo(f"Dropped    {name}: {reason}")
    for note in result["notes"]:
        click.echo(note)
