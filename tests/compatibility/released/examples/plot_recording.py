"""A figure of your own from a recording, in the report's look, as tensions.svg, .pdf and .png:

python examples/plot_recording.py RECORDING
"""

import sys
from pathlib import Path

import steadyhand
from steadyhand.tools.figures import figure, save

ticks = steadyhand.load(sys.argv[1]).read("continuum", ["powered", "command"])
ticks = ticks[ticks["powered"] == 1]

made, axes = figure(height_in=2.4)
for tendon, tension_n in enumerate(ticks["command"]["tension_n"].T, 1):
    if tension_n.any():  # a record has room for eight
        axes.plot(ticks["time_s"], tension_n, label=f"Tendon {tendon}")
axes.set(xlabel="Time (s)", ylabel="Tension (N)")
made.legend(loc="outside right upper")
print(save(made, Path("tensions")))
