"""Fill the kernel cache for one rig: `python tests/compile_kernels.py RIG`."""

import sys

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab

VirtualLab(load_rig(sys.argv[1])).close()
