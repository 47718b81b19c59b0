import contextlib

import pytest
from helpers.memory_wires import EmulatedLab, MemoryWires, make_driver_rig


@pytest.fixture
def make_emulated_lab(tmp_path, monkeypatch):
    """A factory of labs with one robot behind its real driver: `make_emulated_lab("elite", emulator__joints=8)`."""
    with contextlib.ExitStack() as stack:
        yield lambda driver, **settings: stack.enter_context(
            EmulatedLab(make_driver_rig(driver, tmp_path, **settings), driver, monkeypatch)
        )


@pytest.fixture
def make_memory_wires(tmp_path):
    """A factory of `MemoryWires`: an emulator and its in-memory links, without the daemon."""
    return lambda driver, **settings: MemoryWires(make_driver_rig(driver, tmp_path, **settings), driver)
