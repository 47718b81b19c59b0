"""How pytest-xdist's workers share the cores with the tests that keep real time, which run beside them."""

import contextlib
import os
from pathlib import Path

import pytest

WORKER_GROUP_NICENESS = 10


def pytest_configure(config):
    """Run each worker only in idle time. Linux weighs sessions against each other first, and a daemon has its own."""
    if hasattr(config, "workerinput"):
        os.setsid()
        with contextlib.suppress(OSError):  # a kernel without autogroups compares the processes' priorities directly
            Path("/proc/self/autogroup").write_text(str(WORKER_GROUP_NICENESS))
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Give each directory to one worker, so that only it builds the fixtures and compiles the kernels."""
    from xdist.scheduler import LoadScopeScheduling

    class DirectoryScheduling(LoadScopeScheduling):
        def _split_scope(self, nodeid):
            return str(Path(nodeid.partition("::")[0]).parent)

    return DirectoryScheduling(config, log)
