"""Drive the continuum robot from a planner of your own, which here draws a figure of eight. With a daemon running:

python examples/stream_setpoints.py [SECONDS]
"""

import cmath
import math
import sys

from steadyhand import Client

duration_s = float(sys.argv[1]) if sys.argv[1:] else 8.0


def plan(time_s):
    """The bending plane and the bend, in rad."""
    phase = math.tau * time_s / 8
    bend, plane = cmath.polar(complex(0.4 * math.sin(phase), 0.2 * math.sin(2 * phase)))
    return plane, bend


with Client() as lab:
    robot = lab.continuum
    robot.enable()
    robot.move_jp(plan(0)).wait()
    began_s = lab.now()
    while (time_s := lab.now() - began_s) < duration_s:
        robot.interpolate_jp(plan(time_s))  # the loop smooths these, and stops if they break off
        lab.sleep(0.02)
    print("The tip ended at", robot.measured_cp().position.round(4), "m")
    robot.disable()
