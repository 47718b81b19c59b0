"""`steadyhand replay`."""

from importlib.metadata import version
from pathlib import Path

import click

from ...configs.errors import InputError
from ..options import PATH, json_option, print_json, set_option
from ..progress import show_progress


@click.command(epilog="Example: steadyhand replay run.mcap --predictor kalman")
@click.argument("path", metavar="RECORDING", type=PATH)
@click.option("--loop", "loops", multiple=True, help="Only this loop, by its name in the recording. Repeatable.")
@click.option("--controller", help="For each robot that has one: network, sdre, FILE.onnx or FILE.py[:Class].")
@click.option("--predictor", help="A built-in name, FILE.onnx or FILE.py:Class.")
@click.option("--from-frames", is_flag=True, help="Repeat marker detection in the recorded frames.")
@set_option
@json_option
def command(
    path: Path,
    loops: tuple[str, ...],
    controller: str | None,
    predictor: str | None,
    from_frames: bool,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run each loop's step on the inputs in RECORDING, a file or a directory's latest run, and compare every output.

    Exits 1 if the outputs differ although nothing was overridden. No device is opened.
    """
    from ...daemon.recording.loading import load
    from ...daemon.recording.setups import validate_recorded_rig
    from ...daemon.recording.writer import compute_code_hash
    from .comparison import compare_outputs, format_result
    from .overrides import build_overrides

    recording = load(path)
    rig = validate_recorded_rig(recording, recording.rig)
    overrides = build_overrides(rig, recording.path, {"controller": controller, "predictor": predictor}, settings)
    with show_progress("Replaying") as on_progress:
        selected_loops = list(dict.fromkeys(loops) or (loop for loop in rig.get_loops() if loop in recording))
        results = compare_outputs(recording, selected_loops, overrides, from_frames, on_progress)
    if not any(result.ticks or result.raised for result in results.values()):
        raise InputError(f"{recording.path} has nothing to replay: it contains no enable, which replay starts from")
    is_identical = all(result.is_identical for result in results.values())
    if as_json:
        print_json({"file": recording.path, "identical": is_identical, "loops": results, "lost": recording.lost})
    else:
        click.echo(recording.path)
        for loop, result in results.items():
            click.echo(format_result(loop.ljust(max(map(len, results))), result))
        if not is_identical and recording.info.get("code") != compute_code_hash():
            recorded_version = f"{recording.info['version']} ({recording.info.get('code')})"
            click.echo(
                f"Recorded by version {recorded_version}; replayed by {version('steadyhand')} ({compute_code_hash()})."
            )
    if not (is_identical or overrides or from_frames):
        raise SystemExit(1)
