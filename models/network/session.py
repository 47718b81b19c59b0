"""onnxruntime, set up to share a machine with real-time loops."""

import functools
import os
from collections.abc import Callable

# Importing onnxruntime otherwise starts its telemetry, which keeps events on disk to send to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ...configs.errors import InputError
from .model_file import ModelFile

MAX_INPUT_COUNT = 2**20
_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
_LOG_LEVEL_FATAL = 4


def open_session(model: ModelFile) -> onnxruntime.InferenceSession:
    """Open a session with one non-spinning thread: by default onnxruntime busy-waits on every core between calls."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.log_severity_level = _LOG_LEVEL_FATAL  # errors also arrive as exceptions
    try:
        return onnxruntime.InferenceSession(
            model.to_bytes(), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{model.source}: onnxruntime cannot load it: {error}") from None


class BoundSession:
    """A graph with one input and one output, bound to fixed arrays: fill `input`, call `run()`, read `output`.

    A dynamic axis has length 1. The constructor runs the graph once, as a warm-up.
    """

    def __init__(self, model: ModelFile) -> None:
        session = open_session(model)
        inputs = session.get_inputs()
        outputs = session.get_outputs()
        if len(inputs) != 1 or len(outputs) != 1:
            raise InputError(f"{model.source} must have one input and one output, not {len(inputs)} and {len(outputs)}")
        for tensor_info in (*inputs, *outputs):
            if tensor_info.type not in _DTYPES:
                raise InputError(
                    f"{model.source}: {tensor_info.name} must hold float or double values, not {tensor_info.type}"
                )
        shape = tuple(length if isinstance(length, int) else 1 for length in inputs[0].shape)
        if np.prod(shape, dtype=float) > MAX_INPUT_COUNT:
            raise InputError(
                f"{model.source}: its input of shape {shape} is over the limit of {MAX_INPUT_COUNT} values"
            )
        self.input: NDArray[np.floating] = np.zeros(shape, _DTYPES[inputs[0].type])
        try:
            self.output: NDArray[np.floating] = np.array(session.run(None, {inputs[0].name: self.input})[0])
        except Exception as error:
            raise InputError(f"{model.source}: onnxruntime cannot run it on shape {shape}: {error}") from None
        binding = session.io_binding()
        for bind, tensor_info, array in (
            (binding.bind_input, inputs[0], self.input),
            (binding.bind_output, outputs[0], self.output),
        ):
            bind(tensor_info.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        self.run: Callable[[], None] = functools.partial(session.run_with_iobinding, binding)
