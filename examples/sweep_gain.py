"""Try several bandwidths on the same move, each as a trial of one recording. With a daemon running:

    python examples/sweep_gain.py 6 12 18

Then `steadyhand report` on that recording compares them. Every trial uses the SDRE, since a network is trained for
one bandwidth only.
"""

import sys

from steadyhand import Client


def tune_control(lab, controller, bandwidth_hz):
    lab.continuum.pause()  # gains change only at rest, and time spent paused is not scored
    lab.tune({"continuum.control.controller": controller, "continuum.control.bandwidth_hz": bandwidth_hz})


with Client() as lab:
    original = lab.rig()["continuum"]["control"]
    lab.continuum.enable()
    lab.continuum.move_jp([0.0, 0.0]).wait()
    try:
        for bandwidth_hz in map(float, sys.argv[1:] or (6, 12)):
            lab.trial(f"{bandwidth_hz:g} Hz")
            tune_control(lab, "sdre", bandwidth_hz)
            lab.continuum.resume()
            lab.continuum.move_jp([0.0, 0.3]).wait()
            lab.continuum.move_jp([0.0, 0.0]).wait()
    finally:
        tune_control(lab, original["controller"], original["bandwidth_hz"])
    lab.continuum.disable()
    print("steadyhand report", lab.status().recording.get("file", "(recording is off)"))
