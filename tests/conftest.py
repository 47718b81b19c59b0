import contextlib
import os
from pathlib import Path

# Tests run in parallel, and the matrices are too small to benefit from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of third-party recordings."""
    if "STEADYHAND_DATA" not in os.environ:
        pytest.skip("STEADYHAND_DATA is not set to the directory of recordings (see docs/data.md)")
    return Path(os.environ["STEADYHAND_DATA"])


@pytest.fixture(autouse=True, scope="session")
def isolated_user_directories(tmp_path_factory):
    """Isolate the tests from the user's daemon and recordings directory."""
    user_directory = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEADYHAND_ENDPOINT", f"ipc://{user_directory}/nobody")
        patch.setenv("XDG_STATE_HOME", str(user_directory))
        yield


@pytest.fixture
def make_virtual_lab():
    """A factory of labs on the virtual clock: `make_virtual_lab("sim-continuum", "continuum.rate_hz=500")`."""
    from steadyhand.configs.rig import load_rig
    from steadyhand.daemon.virtual import VirtualLab

    with contextlib.ExitStack() as stack:
        yield lambda rig, *settings, seed=0: stack.enter_context(VirtualLab(load_rig(rig, settings), seed))
