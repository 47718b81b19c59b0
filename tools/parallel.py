"""Runs a command's independent jobs on several cores, with one progress display."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from multiprocessing.queues import SimpleQueue

from ..daemon.system.child_process import exit_with_parent, get_fork_context
from .progress import ProgressCallback, make_stage_callback

type Job[Result] = Callable[[ProgressCallback], Result]

_MAX_PROCESS_COUNT = 8  # each may import PyTorch, which takes 0.5 GB
_POLL_INTERVAL_S = 0.25
_progress_queue: SimpleQueue[tuple[int, float, str]]
"""Set in each worker process."""


def run_sequentially[Result](jobs: dict[str, Job[Result]], report_progress: ProgressCallback) -> list[Result]:
    """Return each job's result. A job's key labels its progress."""
    return [
        job(make_stage_callback(report_progress, index / len(jobs), (index + 1) / len(jobs), label))
        for index, (label, job) in enumerate(jobs.items())
    ]


def run_in_processes[Result](jobs: dict[str, Job[Result]], report_progress: ProgressCallback) -> list[Result]:
    """As `run_sequentially`, for jobs that can be pickled. The first exception kills the other jobs, and is raised."""
    if len(jobs) == 1:
        return run_sequentially(jobs, report_progress)
    context = get_fork_context()
    queue = context.SimpleQueue()
    # With one more process than cores, three equal jobs leave neither of two cores idle.
    process_count = min(len(jobs), (os.process_cpu_count() or 1) + 1, _MAX_PROCESS_COUNT)
    labels = list(jobs)
    fractions = [0.0] * len(jobs)
    with ProcessPoolExecutor(process_count, context, _initialise_worker, (queue,)) as executor:
        try:
            futures = [executor.submit(_run_job, index, job) for index, job in enumerate(jobs.values())]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _POLL_INTERVAL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                while not queue.empty():
                    index, fractions[index], note = queue.get()
                    report_progress(sum(fractions) / len(jobs), f"{labels[index]}: {note}")
        except BaseException:
            executor.kill_workers()
            raise
    return [future.result() for future in futures]


def _initialise_worker(queue: SimpleQueue[tuple[int, float, str]]) -> None:
    global _progress_queue
    _progress_queue = queue
    exit_with_parent()


def _run_job[Result](index: int, job: Job[Result]) -> Result:
    return job(lambda fraction, note: _progress_queue.put((index, fraction, note)))
