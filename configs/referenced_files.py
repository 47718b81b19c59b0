"""The files that a rig names, including those inside a string."""

from pathlib import Path

from .rig import Rig

PREDICTOR_KEY = "servo.predictor"


def find_predictor_file(rig: Rig) -> Path | None:
    """Return the file of `FILE.onnx` or `FILE.py:Class`, which validation has made absolute."""
    spec = rig.servo.predictor
    path = Path(spec if spec.lower().endswith(".onnx") else spec.rpartition(":")[0])
    return path if path.is_absolute() else None


def list_referenced_files(rig: Rig) -> dict[str, Path]:
    """Return the paths in `rig` by key, including the predictor's file if it has one."""
    path = find_predictor_file(rig)
    return {**rig.get_files(), PREDICTOR_KEY: path} if path else rig.get_files()
