from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def released_directory():
    """Holds the examples of release 0.1.0 (commit cb889fb), and files that it wrote. See its `generate.py`."""
    return Path(__file__).with_name("released")
