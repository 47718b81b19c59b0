"""Gives the reason for `requires-python`, which pip reports without one. The package is defined in pyproject.toml."""

import sys

from setuptools import setup

if sys.version_info[:2] != (3, 14):
    sys.exit(
        f"Steadyhand requires Python 3.14, not {sys.version.split()[0]}: it uses the features of 3.14, and onnxruntime "
        "has no build for 3.15. Use `python3.14 -m pip`, or `make demo` in a clone, which obtains 3.14."
    )

setup()
