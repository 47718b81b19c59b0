"""The wall-clock time of the commands that set up a lab, each as a whole process, on simulated or emulated devices."""

import asyncio
import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import aiohttp
import click

from .. import launch
from .measure import BenchmarkResult, compare_with_budget
from .process_usage import measure_command, select_commands

type _Benchmark = Callable[[str, Path], Iterator[BenchmarkResult]]
"""Takes the command's name and a temporary directory."""

_ROUND_COUNT = 3
_COMMAND_BUDGET_S = 3.0
_PROCEDURE_BUDGET_S = 120.0
_GLUON_SETTINGS = ("tissue.driver=gluon", "tissue.emulate=true")


def run(command_names: Sequence[str] = ()) -> list[BenchmarkResult]:
    rows: list[BenchmarkResult] = []
    for name in select_commands(_BENCHMARKS, command_names):
        with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
            rows += _BENCHMARKS[name](name, Path(directory))
    return rows


def _time_command(name: str, directory: Path, options: str, is_procedure: bool = False) -> Iterator[BenchmarkResult]:
    """A procedure waits for a robot or an operator, and runs once."""
    arguments = [*name.split(), *options.split()]
    usages = [measure_command(arguments, directory) for _ in range(1 if is_procedure else _ROUND_COUNT)]
    budget_s = _PROCEDURE_BUDGET_S if is_procedure else _COMMAND_BUDGET_S
    note = f"{min(usage.cpu_s for usage in usages):.2f} s of CPU time"
    yield compare_with_budget(name, [usage.wall_s for usage in usages], budget_s, "s", note)


def _time_client_command(
    name: str, directory: Path, options: str, rig: str = "sim-lab", settings: Sequence[str] = (), **flags: bool
) -> Iterator[BenchmarkResult]:
    with launch.run_daemon(rig, (f"recording.folder={directory}", *settings)) as daemon:
        yield from _time_command(name, directory, f"{options} --endpoint={daemon.endpoint}", **flags)


def _time_service(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    """`--root` keeps every change inside `directory`, and starts nothing."""
    if os.geteuid() == 0 and shutil.which("systemctl"):
        yield from _time_command(name, directory, "sim-lab --root=.")
    else:
        click.echo(f"Skipped: {name} needs root and systemd's tools, even for a temporary directory", err=True)


def _time_emulator(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    durations_s = []
    for _ in range(_ROUND_COUNT):
        start_s = time.perf_counter()
        with launch.run_command(*name.split(), output=subprocess.PIPE) as process:
            _read_until_prefix(process, "Emulating")
            durations_s.append(time.perf_counter() - start_s)
    yield compare_with_budget(f"{name}, until ready", durations_s, _COMMAND_BUDGET_S, "s")


def _time_dashboard(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    page_durations_s = []
    state_durations_s = []
    with launch.run_daemon("sim-lab", [f"recording.folder={directory}"]) as daemon:
        for _ in range(_ROUND_COUNT):
            start_s = time.perf_counter()
            options = "--no-open", f"--endpoint={daemon.endpoint}"
            with launch.run_command(name, *options, output=subprocess.PIPE) as process:
                page_s, state_s = asyncio.run(_open_dashboard(_read_until_prefix(process, "Dashboard: ")))
            page_durations_s.append(page_s - start_s)
            state_durations_s.append(state_s - start_s)
    yield compare_with_budget(f"{name}, until the first page", page_durations_s, _COMMAND_BUDGET_S, "s")
    yield compare_with_budget(f"{name}, until the first state", state_durations_s, _COMMAND_BUDGET_S, "s")


async def _open_dashboard(address: str) -> tuple[float, float]:
    """Return the times at which the page and the first status have arrived. No browser renders them."""
    origin, token = address.split("/#")
    async with aiohttp.ClientSession(origin, raise_for_status=True) as session:
        await (await session.get("/")).read()
        page_s = time.perf_counter()
        async with session.ws_connect("/live", params={"token": token}, origin=origin) as socket:
            while "status" not in (message := await socket.receive_json()):
                if "outage" in message:
                    raise RuntimeError(f"the dashboard has no state: {message['outage']}")
            return page_s, time.perf_counter()


def _read_until_prefix(process: subprocess.Popen[bytes], prefix: str) -> str:
    """Return the remainder of the first output line that starts with `prefix`."""
    assert process.stdout
    output = ""
    for line in map(bytes.decode, process.stdout):
        if line.startswith(prefix):
            return line.removeprefix(prefix).strip()
        output += line
    raise RuntimeError(f"{process.args!r} exited before it was ready:\n{output}")


_time_procedure = functools.partial(_time_client_command, is_procedure=True)
_BENCHMARKS: dict[str, _Benchmark] = {
    "check": functools.partial(_time_command, options="sim-lab"),
    "init": functools.partial(_time_command, options="--force"),
    "service install": _time_service,
    "dashboard": _time_dashboard,
    **{f"emulate {driver}": _time_emulator for driver in ("dynamixel", "elite", "gluon", "mindvision", "touch")},
    "jog": functools.partial(_time_client_command, options="arm 6 1 --yes"),
    "snapshot": functools.partial(_time_client_command, options=""),
    "calibrate gluon": functools.partial(_time_procedure, options="--yes --output=out.toml", settings=_GLUON_SETTINGS),
    "calibrate tendons": functools.partial(_time_procedure, options="--yes", rig="sim-geared"),
    "calibrate stereo": functools.partial(
        _time_procedure,
        options="views --capture=15 --board=9x6 --square-mm=25 --output=out.toml",
        settings=["camera.sim.board=true", "camera.rate_hz=10"],  # rendering a new pose can exceed a frame at 25 Hz
    ),
    "calibrate hand-eye": functools.partial(_time_procedure, options="--yes --output=out.toml"),
    "calibrate latency": functools.partial(_time_procedure, options="--yes --output=out.toml"),
}
