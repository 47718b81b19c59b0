"""`steadyhand calibrate hand-eye`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from ...configs.camera import HandEyeCalibration
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...daemon.api.client import Client
from ...models.kernel import Array
from ...models.vision.hand_eye import HandEyeFit, HandEyePoses, fit_free_poses, fit_seven_point
from ...models.vision.registration import compute_rotation_angle
from ..options import PATH, endpoint_option, json_option, print_json
from ..progress import show_progress
from .hand_eye_files import read_poses, write_poses
from .hand_eye_rig import ROTATION_RAD, STEP_M, check_camera_ready, collect_poses
from .hand_eye_rotations import ROTATION_CONVENTIONS
from .readiness import select_tracked_arm

_OFFSET_TOLERANCE_M = 0.002
_MAX_METHOD_DIFFERENCE_RAD = np.radians(2)


@click.command(epilog="Example: steadyhand calibrate hand-eye --output hand-eye.toml")
@click.argument("measurements", metavar="[FILE]", type=PATH, required=False)
@click.option(
    "--method",
    type=click.Choice(["least-squares", "seven-point"]),
    default="least-squares",
    help="A fit over free poses, or the paper's steps along each axis.",
)
@click.option("--reach-mm", type=click.IntRange(25, 150), default=50, help="How far free poses take the tip.")
@click.option("--marker-mm", type=float, nargs=3, help="For seven saved points: the marker in the flange frame.")
@click.option(
    "--rotation",
    "convention",
    type=click.Choice(list(ROTATION_CONVENTIONS)),
    help="How FILE gives the flange's rotation. By default, the convention that fits.",
)
@click.option("--device", default="", help="For saved measurements: the camera's identity, as status shows it.")
@click.option("--output", type=PATH, help="The calibration file. Its figure and measurements go beside it.")
@click.option("--yes", is_flag=True, help="Move the arm without asking.")
@endpoint_option
@json_option
def command(
    measurements: Path | None,
    method: str,
    reach_mm: int,
    marker_mm: tuple[float, float, float] | None,
    convention: str | None,
    device: str,
    output: Path | None,
    yes: bool,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Find the camera's pose in the world frame, by moving a running daemon's arm or from FILE (a table or .mat).

    Of several arms, it moves the one that the camera's table names as `arm`.
    """
    if marker_mm and not np.abs(marker_mm).max() < 2000:
        raise InputError("--marker-mm must be within 2 m of the flange")
    if output:
        check_writable(output)
    marker_m = np.array([marker_mm]) / 1e3 if marker_mm else None
    if not measurements:
        if not output:
            raise InputError("give --output, so that the measurements are kept")
        radius_m = reach_mm / 1e3 if method == "least-squares" else None
        convention = "rpy"
        measurements = output.with_name(f"{output.stem}-poses.csv")
        device, marker_m = _measure_poses(endpoint, radius_m, yes, measurements)
    elif output and output.resolve() == measurements.resolve():
        raise InputError(f"--output would overwrite the measurements in {output}")
    pose_file = read_poses(measurements, convention)
    try:
        fit, result = solve_hand_eye(pose_file.seven_point_poses, pose_file.free_poses, method, marker_m)
    except InputError as error:
        raise InputError("\n  ".join([f"{measurements}: {error}", *pose_file.notes])) from None
    pose_numbers = pose_file.free_pose_numbers if method == "least-squares" else np.arange(len(fit.is_inlier)) + 1
    result["dropped"] = pose_numbers[~fit.is_inlier]
    result["notes"] = pose_file.notes + result["notes"]
    figure_path = None
    if output:
        pose = fit.base_from_camera.tolist()
        errors = {"rms_m": fit.rms_m, "held_out_m": fit.held_out_rms_m}
        HandEyeCalibration(device=device, base_from_camera=pose, **errors).save(output)
        figure_path = _plot_residuals(fit, pose_numbers, output.with_name(f"{output.stem}-residuals"))
        if not device:
            result["notes"].append("It names no camera, so it does not serve for a real one: see --device.")
    if as_json:
        print_json({**result, "output": output, "figure": figure_path, "measurements": measurements})
        return
    _print_result(result)
    saved_message = f"Wrote {output} and {figure_path}. Name it as hand_eye_calibration in the camera's table."
    click.echo(saved_message if output else "Nothing was saved: give --output.")


def _measure_poses(endpoint: str | None, radius_m: float | None, confirmed: bool, path: Path) -> tuple[str, Array]:
    """Save the measurements to `path`, and return the camera's identity and the rig's marker offset."""
    with Client(endpoint) as client:
        device = check_camera_ready(client)
        arm = select_tracked_arm(client)[0]
        rotation_text = f", and turn by {np.degrees(ROTATION_RAD):.0f}° about its tip" if radius_m else ""
        question = (
            f"The tool of {arm.name} will move slowly up to {(radius_m or STEP_M) * 1e3:.0f} mm every way"
            f"{rotation_text}. Go on?"
        )
        if not confirmed:
            click.confirm(question, abort=True, err=True)
        with show_progress("Measuring") as report_progress:
            write_poses(path, collect_poses(client, radius_m, report_progress))
        return device, np.array([arm.marker_m])


def solve_hand_eye(
    seven_point_poses: HandEyePoses | None, free_poses: HandEyePoses | None, method: str, marker_m: Array | None
) -> tuple[HandEyeFit, dict[str, Any]]:
    """Return the fit by `method` and its summary. If both pose sets are present, cross-check the two methods."""
    if method == "seven-point" and not seven_point_poses:
        raise InputError("the seven-point method needs seven poses of one attitude, ahead of any others")
    if method == "least-squares" and not free_poses:
        raise InputError("there are only the seven points, and no free poses: use --method seven-point")
    fits = {}
    notes = []
    checks = {}
    if free_poses:
        fits["least-squares"] = free_fit = fit_free_poses(free_poses)
        if marker_m is not None and np.linalg.norm(free_fit.offsets_m - marker_m) > _OFFSET_TOLERANCE_M:
            notes.append(
                f"The fitted marker offset differs: set the arm's marker_m = {free_fit.offsets_m[0].round(4).tolist()}"
            )
        marker_m = free_fit.offsets_m
    if seven_point_poses:
        if marker_m is None or len(marker_m) != seven_point_poses.markers_m.shape[1]:
            raise InputError("seven points give only the rotation: add free poses, or use one marker and --marker-mm")
        fits["seven-point"] = fit_seven_point(seven_point_poses, marker_m)
    if seven_point_poses and free_poses:
        difference_rad = compute_rotation_angle(free_fit.base_from_camera, fits["seven-point"].base_from_camera)
        if difference_rad > _MAX_METHOD_DIFFERENCE_RAD:
            raise InputError(
                f"the seven points and the free poses differ by {np.degrees(difference_rad):.1f}°: did the camera move?"
            )
        residuals_m = np.linalg.norm(
            seven_point_poses.compute_residuals_m(free_fit.base_from_camera, free_fit.offsets_m), axis=2
        )
        checks = {
            "methods_apart_deg": np.degrees(difference_rad),
            "seven_points_mm": 1e3 * np.sqrt(np.mean(residuals_m**2)),
        }
    fit = fits[method]
    return fit, {
        "method": method,
        "poses": fit.is_inlier.sum(),
        "rms_mm": fit.rms_m * 1e3,
        "held_out_mm": fit.held_out_rms_m * 1e3,
        "scale": fit.scale.ratio,
        "scale_standard_error": fit.scale.standard_error,
        **checks,
        "base_from_camera": fit.base_from_camera,
        "marker_offsets_mm": fit.offsets_m * 1e3,
        "notes": notes,
    }


def _print_result(result: dict[str, Any]) -> None:
    click.echo(f"Residual   {result['rms_mm']:.3f} mm RMS in {result['poses']} poses, by {result['method']}")
    click.echo(f"Held out   {result['held_out_mm']:.3f} mm RMS")
    click.echo(
        "Scale      the camera's lengths are {scale:.4f} ± {scale_standard_error:.4f} times the arm's".format(**result)
    )
    if "seven_points_mm" in result:
        check = "the free poses' fit misses the seven points by {seven_points_mm:.3f} mm RMS"
        click.echo(f"Check      {check}; the methods differ by {{methods_apart_deg:.2f}}°".format(**result))
    click.echo(
        "Camera at  {:.1f}, {:.1f}, {:.1f} mm in the base frame".format(*1e3 * result["base_from_camera"][:3, 3])
    )
    for offset_mm in result["marker_offsets_mm"]:
        click.echo("Marker at  {:.1f}, {:.1f}, {:.1f} mm in the flange's frame".format(*offset_mm))
    for pose_number in result["dropped"]:
        click.echo(f"Dropped    free pose {pose_number}, which disagrees with the rest")
    for note in result["notes"]:
        click.echo(note)


def _plot_residuals(fit: HandEyeFit, pose_numbers: np.ndarray, stem: Path) -> Path:
    from ..figures import figure, save  # Matplotlib is slow to import

    residual_figure, axes = figure()
    y_limit_mm = 1.3e3 * fit.held_out_m[fit.is_inlier].max() + 1e-3
    series = (("Fitted", fit.fit_residuals_m, fit.rms_m, -0.2), ("Held out", fit.held_out_m, fit.held_out_rms_m, 0.2))
    for label, errors_m, rms_m, bar_offset in series:
        axes.bar(
            pose_numbers[fit.is_inlier] + bar_offset,
            1e3 * errors_m[fit.is_inlier],
            0.4,
            label=f"{label}: {rms_m * 1e3:.3f} mm RMS",
        )
    for pose_number, error_m in zip(pose_numbers[~fit.is_inlier], fit.held_out_m[~fit.is_inlier], strict=True):
        axes.text(pose_number, 0, f" dropped: {error_m * 1e3:.1f} mm", rotation=90, ha="center", va="bottom")
    axes.set(title="Camera against arm", xlabel="Pose", ylabel="Residual (mm)", axisbelow=True)
    axes.set(xlim=(0.4, pose_numbers[-1] + 0.6), ylim=(0, y_limit_mm))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(ncols=2, loc="upper left")
    return save(residual_figure, stem)
