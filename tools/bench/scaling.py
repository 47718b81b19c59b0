"""CPU time and peak memory of each offline command's process, on a typical input and on one ten times as large.

The reference is ten times the typical input's CPU time, and the typical input's memory. Both include start-up.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..train.checks import require_torch
from . import scaling_inputs as inputs
from .boards import write_board_images
from .measure import BenchmarkResult, summarise_rounds
from .process_usage import measure_command, select_commands

_SCALE_FACTOR = 10


class _Workload(NamedTuple):
    write_input: Callable[[Path, int], list[str] | None]
    """Returns any options that the input needs."""
    file_name: str
    base_size: int
    unit: str
    options_by_command: dict[str, str]


_RECORDING_COMMANDS = ("export --format=csv", "export --format=npz", "export --format=mat", "report", "replay")
_WORKLOADS = (
    _Workload(
        inputs.write_track,
        "track.csv",
        60,
        "s of track",
        {"predict": "--output=out.csv", "train predictor": "--output=out.onnx"},
    ),
    _Workload(
        write_board_images, "views", 15, "frames", {"calibrate stereo": "--board=9x6 --square-mm=25 --output=out.toml"}
    ),
    _Workload(inputs.write_recording, "recording", 20, "s of sim-lab", dict.fromkeys(_RECORDING_COMMANDS, "")),
    _Workload(inputs.write_tissue_video, "video.avi", 250, "frames", {"track": "--output=out.csv"}),
    _Workload(inputs.write_study, "study.toml", 4, "trials", {"study": "--output=out"}),
    _Workload(
        inputs.write_shape_log, "log.csv", 200, "rows", {f"calibrate shape {inputs.SHAPE_RIG}": "--output=out.toml"}
    ),
)


def run(command_names: Sequence[str] = ()) -> list[BenchmarkResult]:
    names = select_commands([name for workload in _WORKLOADS for name in workload.options_by_command], command_names)
    if "train predictor" in names:
        require_torch()
    return [
        row
        for workload in _WORKLOADS
        if (workload_names := [name for name in names if name in workload.options_by_command])
        for row in _measure_workload(workload, workload_names)
    ]


def _measure_workload(workload: _Workload, names: list[str]) -> Iterator[BenchmarkResult]:
    large_size = _SCALE_FACTOR * workload.base_size
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        # The large input runs first, so that any kernel compilation counts against it.
        arguments_by_directory = {}
        for size in (large_size, workload.base_size):
            path = Path(directory, str(size), workload.file_name)
            path.parent.mkdir()
            arguments_by_directory[path.parent] = [str(path), *(workload.write_input(path, size) or ())]
        for name in names:
            options = workload.options_by_command[name].split()
            large, small = (
                measure_command([*name.split(), *arguments, *options], working_directory)
                for working_directory, arguments in arguments_by_directory.items()
            )
            title = f"{name}, {large_size} {workload.unit}"
            peer_name = f"{workload.base_size} {workload.unit}"
            scaled_name = f"{_SCALE_FACTOR} times {peer_name}"
            yield summarise_rounds(title, [large.cpu_s], [_SCALE_FACTOR * small.cpu_s], scaled_name, "s", "CPU time")
            yield summarise_rounds(f"{title}, memory", [large.peak_memory_mb], [small.peak_memory_mb], peer_name, "MB")
