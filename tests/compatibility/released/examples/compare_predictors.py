"""Follow one track with each of several predictors, on the virtual clock, and record it. No daemon is needed:

    python examples/compare_predictors.py [TRACK]

Then `steadyhand report predictors` compares them. With `Client()` for `lab`, the same calls drive a real bench.
"""

import sys
from pathlib import Path

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab

track = {"path": sys.argv[1]} if sys.argv[1:] else {"duration_s": 30}  # or a generated heartbeat

with VirtualLab(load_rig("sim-teleop")) as virtual, record(virtual, Path("predictors")) as recorder:
    lab = virtual.client()
    lab.enable()
    for predictor in ("hold", "kalman", "adaptive"):
        lab.sleep(1)  # so that the camera sees the tissue at rest
        lab.trial(predictor)
        following = lab.arm.follow(predictor)
        lab.tissue.play(**track).wait()
        following.wait(0)  # raises if the arm has given up
        lab.stop()
        lab.resume()
    lab.disable()
print("steadyhand report", recorder.path)
