"""The experiments on the virtual clock. The baselines run concurrently, in subprocesses."""

import time
from concurrent.futures import ThreadPoolExecutor

from ...daemon.api.errors import Refused
from ...daemon.recording.hosting import record
from ...daemon.system import child_process, jobs
from ...daemon.virtual import VirtualLab
from ..progress import show_progress
from . import baselines, run
from .job import MAX_DURATION_S, ExperimentJob


def run_simulation(job: ExperimentJob) -> None:
    rig = job.rig
    channels = baselines.list_baseline_channels(rig)
    error = None
    if channels:
        child_process.get_fork_context()
    with ThreadPoolExecutor(len(baselines.BASELINE_LABELS)) as executor, show_progress("Simulating") as report_progress:
        report_progress(0.0, "loading (a first run compiles kernels)")
        with VirtualLab(rig, job.seed) as virtual, record(virtual, job.recording_directory) as recorder:
            client = virtual.client()
            start_s = time.monotonic()
            futures = {
                channel: executor.submit(
                    jobs.run_in_subprocess, _simulate_baseline, b"", (channel, job), round(MAX_DURATION_S)
                )
                for channel in channels
            }
            try:
                run.run_experiments(client, rig, job.track, report_progress)
            except Refused as refusal:
                error = refusal
                client.sleep(run.AFTER_FAILURE_S)
            speed = None if error else job.track.duration_s / (time.monotonic() - start_s)
            if not error:
                baselines.log_baselines(client, {channel: future.result() for channel, future in futures.items()})
    title = f"{rig.name}, simulated, for {job.track.duration_s:.0f} s" + (
        f" at {speed:.{0 if speed >= 2 else 2}f} times real time" if speed else ""
    )
    job.print_result(job.score_recording(recorder.path, error), {"times_real_time": speed}, title)


def _simulate_baseline(data: bytes, channel: str, job: ExperimentJob) -> dict[str, float]:
    return baselines.simulate_baseline(channel, job.rig, job.track, job.seed, parent_directory=job.temporary_directory)
