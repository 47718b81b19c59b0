"""A kernel that is first called in a tick stalls its loop while it is loaded or compiled."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from numba.core import event
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.loop.runner import LoopRunner
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.experiment.run import run_experiments

class TickListener(event.Listener):
    def on_start(self, lock_event):
        frame = sys._getframe()
        while frame and frame.f_code is not LoopRunner.tick.__code__:
            frame = frame.f_back
        if frame:
            print("a tick took the compiler's lock")

    def on_end(self, lock_event):
        pass

rig = load_rig(sys.argv[1])
with VirtualLab(rig) as virtual, event.install_listener("numba:compiler_lock", TickListener()):
    run_experiments(virtual.client(), rig, generate_track(3))
"""


@pytest.mark.slow
@pytest.mark.parametrize("rig_name", ["sim-contact", "sim-lab", "sim-macro-micro"])
def test_no_kernel_is_loaded_in_a_tick(rig_name):
    """In a new process, since this one has loaded the kernels of other tests."""
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, rig_name], text=True) == ""
