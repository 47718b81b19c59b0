"""`steadyhand calibrate latency`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from ...configs.arms import LatencyCalibration
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...daemon.api.client import Client
from ...models.arm.latency import LatencyFit, fit_latency
from ...models.arm.response import UNIT_IMPULSE, compute_frequency_response, compute_moments_s
from ..experiment.collect import RecordCollector
from ..options import PATH, device_option, endpoint_option, json_option, print_json
from ..progress import ProgressCallback, ignore_progress, show_progress
from .readiness import require_idle_status, select_tracked_arm

_DETECTION_WAIT_S = 0.5
_FINAL_FRAME_WAIT_S = 1.0
_GAIN_FREQUENCIES_HZ = (1, 2, 3, 4)
_SUMMARY = """\
Command to frame stamp  {latency_ms:6.1f} ± {uncertainty_ms:.1f} ms
Frame stamp to forecast {delivery_ms:6.1f} ms, which each frame's stamp accounts for
Exposure to motion      {total_ms:6.1f} ms in all
Response                {response}
Residual {residual_mm:.3f} mm RMS in {frames} frames"""


@click.command(epilog="Example: steadyhand calibrate latency --output latency.toml")
@click.option("--reach-mm", type=click.IntRange(2, 20), default=5, help="How far the tool moves each way.")
@click.option("--moves", type=click.IntRange(9, 200), default=18, help="How many short moves it makes.")
@click.option("--output", type=PATH, help="The calibration file.")
@device_option
@click.option("--yes", is_flag=True, help="Move the arm without asking.")
@endpoint_option
@json_option
def command(
    reach_mm: int,
    moves: int,
    output: Path | None,
    device_name: str | None,
    yes: bool,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Measure the delay and the smoothing from an arm command to the camera, by moving the arm a few millimetres."""
    if output:
        check_writable(output)
    with Client(endpoint) as client:
        arm_name = select_tracked_arm(client, device_name)[0].name
        identity = check_arm_ready(client)
        if not yes:
            question = f"The tool of {arm_name} will move slowly up to {reach_mm} mm every way. Go on?"
            click.confirm(question, abort=True, err=True)
        with show_progress("Measuring") as report_progress:
            result = measure_latency(client, reach_mm / 1e3, moves, report_progress)
    if output:
        latency_s = round(result["latency_ms"] / 1e3, 5)
        LatencyCalibration(device=identity, latency_s=latency_s, impulse_response=result["impulse_response"]).save(
            output
        )
    if as_json:
        print_json({**result, "output": output})
        return
    click.echo(_SUMMARY.format(**result, response=_format_response(result)))
    click.echo(f"Wrote {output}. Name it as {arm_name}.calibration." if output else "Nothing was saved: give --output.")


def _format_response(result: dict[str, Any]) -> str:
    if result["impulse_response"] is None:
        return "a pure delay"
    gains = ", ".join(f"{gain:.2f} at {frequency_hz} Hz" for frequency_hz, gain in result["gain_by_hz"].items())
    return f"{result['spread_ms']:6.1f} ms of spread; gain {gains}"


def _describe_response(fit: LatencyFit) -> dict[str, Any]:
    weights = np.zeros_like(UNIT_IMPULSE) if fit.weights is None else fit.weights
    return {
        "spread_ms": 1e3 * compute_moments_s(weights, fit.latency_s)[1],
        "gain_by_hz": {
            str(frequency_hz): abs(compute_frequency_response(weights, fit.latency_s, float(frequency_hz)))
            for frequency_hz in _GAIN_FREQUENCIES_HZ
        },
        "impulse_response": None if fit.weights is None else tuple(np.round(UNIT_IMPULSE + weights, 6).tolist()),
    }


def check_arm_ready(client: Client) -> str:
    """Return the arm's identity. Raise `InputError` if the daemon is not ready for this procedure."""
    arm, camera = select_tracked_arm(client)
    status = require_idle_status(client, arm.name)
    if required_command := status.loops[camera.loop_name].detail.get("needs"):
        raise InputError(f"run `steadyhand {required_command}` first, and name its file in the rig")
    frames = client.watch("topic/servo")
    client.sleep(_DETECTION_WAIT_S)
    if not frames.read()["tool_valid"].any():
        raise InputError("the tool's marker was not detected: bring it into both cameras' view")
    return status.loops[arm.name].device or ""


def measure_latency(
    client: Client, radius_m: float, move_count: int, report_progress: ProgressCallback = ignore_progress
) -> dict[str, Any]:
    """Run `move_count` moves and fit the response. The arm ends at its initial pose, DISABLED."""
    # The directions never repeat, so that the delay estimate is unique.
    angles = np.arange(move_count - 1) * np.pi * (3 - np.sqrt(5))
    directions = np.column_stack([np.cos(angles), np.sin(angles), np.cos(1.7 * angles)])
    offsets_m = radius_m * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    arm = client.robot(select_tracked_arm(client)[0].name)
    arm.enable(calibrating=True)
    try:
        home_m = arm.setpoint_cp().position
        ticks = RecordCollector(client, arm.name, "due_ns", "poses")
        frames = RecordCollector(client, "servo", "now_ns", "servo")
        for move_index, offset_m in enumerate([*offsets_m, 0.0]):
            report_progress(move_index / move_count, f"move {move_index + 1} of {move_count}")
            arm.move_cp(home_m + offset_m).wait()
            ticks.collect_records(), frames.collect_records()
        client.sleep(_FINAL_FRAME_WAIT_S)
        ticks.collect_records(), frames.collect_records()
    finally:
        arm.disable()

    topics = frames["servo"]
    first_indices = np.unique(topics["exposure_ns"], return_index=True)[1]
    valid_indices = first_indices[topics["tool_valid"][first_indices] != 0]
    stamp_s = topics["exposure_ns"][valid_indices] * 1e-9
    fit = fit_latency(ticks["due_ns"] * 1e-9, ticks["poses"]["setpoint_m"], stamp_s, topics["tool_m"][valid_indices])
    delivery_s = float(np.median(frames["now_ns"][valid_indices] * 1e-9 - stamp_s))
    return {
        "latency_ms": 1e3 * fit.latency_s,
        "uncertainty_ms": 1e3 * fit.uncertainty_s,
        "delivery_ms": 1e3 * delivery_s,
        "total_ms": 1e3 * (fit.latency_s + delivery_s),
        "residual_mm": 1e3 * fit.residual_m,
        "frames": fit.frames,
        **_describe_response(fit),
    }
