import contextlib

import gymnasium
import pytest


@pytest.fixture
def make_env():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            gymnasium.make("steadyhand.tools.gym:Steadyhand/ContinuumReach-v0", **options)
        )
