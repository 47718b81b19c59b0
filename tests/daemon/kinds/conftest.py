import contextlib

import pytest
from helpers.teleop_rigs import load_teleop_rig

from steadyhand.daemon.virtual import VirtualLab


@pytest.fixture
def make_teleop_lab():
    """A factory of `VirtualLab`s, which takes the settings of `load_teleop_rig`."""
    with contextlib.ExitStack() as stack:
        yield lambda *settings: stack.enter_context(VirtualLab(load_teleop_rig(*settings)))
