import os
from functools import partial

import pytest
from helpers.parallel_jobs import raise_input_error, report_and_return, sleep_forever

from steadyhand.configs.errors import InputError
from steadyhand.tools.parallel import run_in_processes
from steadyhand.tools.progress import ignore_progress

pytestmark = pytest.mark.processes


def test_results_keep_job_order_and_progress_is_summed():
    progress = []
    jobs = {name: partial(report_and_return, name) for name in "abcd"}
    values, pids = zip(*run_in_processes(jobs, lambda *report: progress.append(report)), strict=True)
    assert values == tuple("abcd")
    assert os.getpid() not in pids
    assert [fraction for fraction, _ in progress] == [0.25, 0.5, 0.75, 1.0]
    assert {note for _, note in progress} == {f"{name}: done" for name in "abcd"}


def test_exception_is_raised_and_kills_other_jobs():
    with pytest.raises(InputError, match="too short"):
        run_in_processes({"slow": sleep_forever, "invalid": raise_input_error}, ignore_progress)
