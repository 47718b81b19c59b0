"""Running the trials that a study's directory lacks, on the virtual clock."""

from collections.abc import Sequence
from pathlib import Path

import click

from ...configs.errors import InputError
from ...daemon.api.errors import SteadyhandError
from ..progress import show_progress
from .fingerprint import list_differences
from .output import publish_results
from .plan import Study
from .pool import WorkerPool
from .result import TrialResult
from .store import TrialStore, open_store
from .trial import describe_provenance
from .worker import Job


def simulate_study(study: Study, directory: Path, worker_count: int, as_json: bool) -> None:
    jobs = [Job(condition, seed) for seed in study.seeds for condition in study.conditions]
    with open_store(directory, study) as store:
        pending_jobs = [job for job in jobs if not (result := _find_result(store, job)) or result.is_retryable]
        if stored_count := len(jobs) - len(pending_jobs):
            click.echo(f"Resuming: {directory} has {stored_count} of {len(jobs)} trials.", err=True)
        try:
            with WorkerPool(worker_count, store.temporary_directory, study.timeout_s) as pool:
                _check_conditions(pool, pending_jobs)
                _run_trials(pool, pending_jobs, store)
        except KeyboardInterrupt:
            saved_count = len(_list_results(store, jobs))
            click.echo(
                f"Interrupted with {saved_count} of {len(jobs)} trials saved. The same command resumes.", err=True
            )
            raise SystemExit(130) from None
        results = _list_results(store, jobs)
        notes = []
        if unused_count := len(store.list_results()) - len(results):
            notes.append(
                f"{unused_count} stored trials have seeds that the study file no longer lists, and are left out."
            )
        publish_results(study, results, directory, as_json, provenance=describe_provenance(study), notes=notes)
    if all(result.failure is not None for result in results):
        raise SteadyhandError("every trial failed")


def _find_result(store: TrialStore, job: Job) -> TrialResult | None:
    assert job.seed is not None
    return store.find_result(job.condition.levels, job.seed)


def _list_results(store: TrialStore, jobs: Sequence[Job]) -> list[TrialResult]:
    return [result for job in jobs if (result := _find_result(store, job))]


def _check_conditions(pool: WorkerPool, jobs: Sequence[Job]) -> None:
    checks = [Job(condition, None) for condition in dict.fromkeys(job.condition for job in jobs)]
    checked_count = 0
    with show_progress("Checking") as report_progress:

        def on_poll(running_fraction: float) -> None:
            note = f"{checked_count} of {len(checks)} conditions (a first run compiles kernels)"
            report_progress(checked_count / len(checks), note)

        for _ in pool.run_jobs(checks, on_poll):
            checked_count += 1


def _run_trials(pool: WorkerPool, jobs: Sequence[Job], store: TrialStore) -> None:
    finished_count = 0
    failed_count = 0
    with show_progress("Running") as report_progress:

        def on_poll(running_fraction: float) -> None:
            note = f"{finished_count} of {len(jobs)} trials" + f", {failed_count} failed" * bool(failed_count)
            report_progress((finished_count + running_fraction) / len(jobs), note)

        for (condition, _), result in pool.run_jobs(jobs, on_poll):
            assert result
            if keys := list_differences(condition.fingerprint, condition.compute_fingerprint()):
                raise InputError(
                    f"the file of {keys[0]} changed while the study ran. Restore it, and run again to resume"
                )
            store.add_result(result)
            finished_count += 1
            failed_count += result.failure is not None
