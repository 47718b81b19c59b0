"""Builds a warmed-up `GuardedPredictor` from a name, an ONNX file or a class."""

import pkgutil
from pathlib import Path

import numpy as np

from ...configs.errors import InputError
from ...configs.plugins import load_class_by_spec
from ...configs.predictors import PREDICTORS
from .guard import GuardedPredictor
from .predictor import Predictor

NETWORKS = ("lstm", "tcn", "transformer")
"""The networks of `train predictor`, which must be trained for each recording."""
RATE_RANGE_HZ = (1.0, 1000.0)


def make_predictor(spec: str, rate_hz: float) -> GuardedPredictor:
    """`spec` is a name, `FILE.onnx`, `FILE.py:Class` or `package.module:Class`."""
    if not RATE_RANGE_HZ[0] <= rate_hz <= RATE_RANGE_HZ[1]:
        raise InputError(
            f"predictors take {RATE_RANGE_HZ[0]:g} to {RATE_RANGE_HZ[1]:g} samples a second, not {rate_hz:g}"
        )
    predictor = GuardedPredictor(_build_predictor(spec, rate_hz))
    # A few samples compile the kernels, and detect a failing plug-in before a robot uses it.
    for frame_index in (0, 1, 3, 4):
        if predictor.error_message:
            break
        predictor.update(round(frame_index * 1e9 / rate_hz), np.full(3, 1e-4 * frame_index))
    if predictor.error_message:
        raise InputError(f"predictor {spec}: {predictor.error_message}")
    predictor.reset()
    return predictor


def is_plugin_spec(spec: str) -> bool:
    """Return whether `spec` imports code. Such a spec may come from a rig or a command line, never from a socket."""
    return ":" in spec and not _is_onnx(spec)


def _is_onnx(spec: str) -> bool:
    return spec.lower().endswith(".onnx")


def _build_predictor(spec: str, rate_hz: float) -> Predictor:
    if spec in PREDICTORS:
        return pkgutil.resolve_name(f"{__package__}.{PREDICTORS[spec]}")(rate_hz)
    if _is_onnx(spec):
        from ..network.model_file import (
            read_model,  # onnx is slow to import, and the default predictor does not need it
        )
        from .trained import KIND, OnnxPredictor

        return OnnxPredictor(read_model(Path(spec).expanduser(), KIND), rate_hz)
    if is_plugin_spec(spec):
        try:
            return load_class_by_spec(spec)(rate_hz)
        except InputError:
            raise
        except Exception as error:  # a plug-in may raise anything
            raise InputError(f"predictor {spec}: {type(error).__name__}: {error}") from None
    if spec in NETWORKS:
        raise InputError(
            f"{spec} must be trained first: run `steadyhand train predictor TRACK --method {spec} "
            f"--output {spec}.onnx`, and give that file"
        )
    raise InputError(f"no predictor is called {spec!r}; give {', '.join(PREDICTORS)}, FILE.onnx or FILE.py:Class")
