"""Try several bandwidths on the same move, each as a trial of one recording. With a daemon running:

    python examples/sweep_gain.py 6 12 18

Then `steadyhand report` on that recording compares them.
"""

import sys

from steadyhand import Client

KEY = "continuum.control.bandwidth_hz"


def use(lab, bandwidth_hz):
    lab.continuum.pause()  # gains change only at rest
    lab.tune({KEY: bandwidth_hz})


with Client() as lab:
    usual_hz = lab.rig()["continuum"]["control"]["bandwidth_hz"]
    lab.continuum.enable()
    lab.continuum.move_jp([0.0, 0.0]).wait()
    try:
        for bandwidth_hz in map(float, sys.argv[1:] or (6, 12)):
            lab.trial(f"{bandwidth_hz:g} Hz")
            use(lab, bandwidth_hz)
            lab.continuum.resume()
            lab.continuum.move_jp([0.0, 0.3]).wait()
            lab.continuum.move_jp([0.0, 0.0]).wait()
    finally:
        use(lab, usual_hz)
    lab.continuum.disable()
    print("steadyhand report", lab.status().recording.get("file", "(recording is off)"))
