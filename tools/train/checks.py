"""Preconditions of the training commands. This module does not import PyTorch."""

import importlib.util
from pathlib import Path

from ...configs.errors import InputError
from ...configs.files import check_writable


def check_output(output: Path) -> None:
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InputError(f"--output {output}: name a file that ends in .onnx")
    check_writable(output)


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError("training needs PyTorch, which is an extra. In the clone, run: pip install -e '.[train]'")
