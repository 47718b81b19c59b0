"""Runs `steadyhand` commands as whole processes, and measures their time and memory."""

import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ...configs.errors import InputError

# A child inherits its parent's peak memory, so the command runs under a small intermediate process. As a subreaper,
# that also counts the fork server and its workers, which the command does not wait for.
_USAGE_SCRIPT = """import contextlib, ctypes, os, resource, subprocess, sys, time
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
start_s = time.perf_counter()
if subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
    sys.exit(1)
wall_s = time.perf_counter() - start_s
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)"""


class ProcessUsage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_memory_mb: float
    """Of the largest process."""


def measure_command(arguments: Sequence[str], working_directory: Path) -> ProcessUsage:
    command = [sys.executable, "-c", _USAGE_SCRIPT, sys.executable, "-P", "-m", "steadyhand", *arguments]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"steadyhand {' '.join(arguments)} failed:\n{process.stderr}")
    return ProcessUsage(*map(float, process.stdout.split()))


def select_commands(names: Collection[str], prefixes: Sequence[str]) -> list[str]:
    """Return each of `names` whose first words are one of `prefixes`, or all of them if `prefixes` is empty."""
    matches = {prefix: [name for name in names if f"{name} ".startswith(f"{prefix} ")] for prefix in prefixes}
    for prefix, matching_names in matches.items():
        if not matching_names:
            raise InputError(f"--only {prefix}: this benchmark has no such command; choose from {', '.join(names)}")
    return [name for name in names if not prefixes or any(name in matching for matching in matches.values())]
