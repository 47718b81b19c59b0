"""The experiments in real time, on a daemon of their own."""

import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from ...configs.errors import InputError
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused, SteadyhandError
from .. import launch
from ..device_modes import describe_device_modes
from ..progress import show_progress
from ..stop_route import format_stop_command, link_default_endpoint
from . import baselines, run
from .job import ExperimentJob

_TIMEOUT_S = 30.0
_POLL_INTERVAL_S = 0.05


@dataclass
class _RunResult:
    path: Path | None = None
    """The recording's path."""
    document: dict[str, Any] = field(default_factory=dict)
    error: SteadyhandError | None = None


def run_demo(job: ExperimentJob, dashboard: bool) -> None:
    device_modes = describe_device_modes(job.rig.get_devices().values())
    title = f"{job.rig.name}, {device_modes}, for {job.track.duration_s:.0f} s in real time"
    with contextlib.ExitStack() as stack:
        with show_progress("Starting") as report_progress:
            daemon = stack.enter_context(
                launch.run_daemon(job.rig_name, job.settings, seed=job.seed, on_progress=report_progress)
            )
        if not stack.enter_context(link_default_endpoint(daemon.endpoint)):
            stop_command = format_stop_command(daemon.endpoint)
            click.echo(f"The default endpoint is not available. To stop this demo's robots: {stop_command}", err=True)
        if dashboard:
            click.echo(stack.enter_context(_start_dashboard(daemon.endpoint)), err=True)
        baselines_mm = {}
        # First, so that they do not compete with the loops, and can be recorded.
        for channel in baselines.list_baseline_channels(job.rig):
            with show_progress(f"Simulating the same {baselines.BASELINE_LABELS[channel]}") as report_progress:
                baselines_mm[channel] = baselines.simulate_baseline(
                    channel, job.rig, job.track, job.seed, report_progress, job.temporary_directory
                )
        result = _run_experiments(daemon, job, baselines_mm, is_shared=dashboard)
        score = None
        if dashboard and daemon.process.poll() is None:
            with contextlib.suppress(KeyboardInterrupt):
                if result.error:
                    click.echo(f"The experiments ended early, so there is no score: {result.error}", err=True)
                elif not job.as_json:
                    _wait_until_recording_closed(daemon, result.path)
                    score = job.score_recording(result.path, None)
                    job.print_score(score, result.document, title)
                click.echo("The lab is yours, in the dashboard. Ctrl-C ends it.", err=True)
                daemon.process.wait()
                raise SteadyhandError(f"the daemon ended: {daemon.read_log().splitlines()[-1]}")
    _wait_until(lambda: not daemon.list_pids())  # after a crash, the recorder outlives the daemon
    if score:
        return job.print_result(score, result.document, None, allow_cancel=True)
    if dashboard and result.error and not result.path:
        return None
    score = job.score_recording(result.path, result.error)
    return job.print_result(score, result.document, title, allow_cancel=dashboard)


@contextlib.contextmanager
def _start_dashboard(endpoint: str) -> Iterator[str]:
    """Start the dashboard, and yield the line of its output that has its address."""
    with (
        tempfile.NamedTemporaryFile(prefix="steadyhand-") as log,
        launch.run_command("dashboard", f"--endpoint={endpoint}", output=log) as process,
    ):
        while not (
            address_match := re.search(r"Dashboard: \S+(?=\n)", output := Path(log.name).read_text(errors="replace"))
        ):
            if process.poll() is not None:
                raise SteadyhandError(f"the dashboard did not start: {output.strip()}")
            time.sleep(_POLL_INTERVAL_S)
        yield address_match[0]


def _run_experiments(
    daemon: launch.DaemonProcess, job: ExperimentJob, baselines_mm: baselines.Baselines, is_shared: bool
) -> _RunResult:
    result = _RunResult()
    try:
        with Client(daemon.endpoint, name="steadyhand demo") as client, show_progress("Running") as report_progress:
            try:
                client.enable()
                result.path = _wait_for_recording(client)
                result.document["loops"] = run.run_experiments(client, job.rig, job.track, report_progress).loops
                baselines.log_baselines(client, baselines_mm)
            except Refused as refusal:
                result.error = refusal
                result.document["loops"] = client.status().loops
                if not is_shared:
                    client.sleep(run.AFTER_FAILURE_S)
    except SteadyhandError as error:
        result.error = result.error or error
    return result


def _wait_for_recording(client: Client) -> Path:
    _wait_until(lambda: client.status().recording.keys() & {"file", "problem"})
    if "file" not in (status := client.status().recording):
        raise InputError(
            f"nothing can be recorded, and so nothing scored: {status.get('problem', 'no recorder started')}"
        )
    return Path(status["file"])


def _wait_until_recording_closed(daemon: launch.DaemonProcess, path: Path | None) -> None:
    with Client(daemon.endpoint) as client:
        _wait_until(
            lambda: (status := client.status().recording)["state"] != "recording" or status["file"] != str(path)
        )


def _wait_until(condition: Callable[[], object]) -> None:
    """Return when `condition` holds, or after `_TIMEOUT_S`."""
    deadline_s = time.monotonic() + _TIMEOUT_S
    while not condition() and time.monotonic() < deadline_s:
        time.sleep(_POLL_INTERVAL_S)
