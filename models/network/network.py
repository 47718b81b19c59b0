"""A loaded network: runs in our kernel if the lowered form matches onnxruntime, and in onnxruntime otherwise."""

import functools

import numpy as np
from numpy.typing import NDArray

from ..kernel import compile_entry_point
from .lowering import NotLowerableError, lower_graph
from .model_file import ModelFile
from .program import INPUT_OFFSET_INDEX, OUTPUT_OFFSET_INDEX, Program, evaluate_program
from .session import BoundSession

_PROBE_SCALES = (0.01, 0.1, 1.0, 10.0)
_PROBE_COUNT = 8
_TOLERANCE = 1e-4
"""Relative to the maximum output at each scale. Both engines round to float32, in different orders."""


class Network:
    """Fill `input`, call `run()`, read `output`. A kernel can do the same with `program`, if there is one."""

    def __init__(self, model: ModelFile) -> None:
        session = BoundSession(model)
        self.input = session.input
        self.output = session.output
        self.run = session.run
        self.program: Program | None = None
        self.engine = "numba"
        """The inference engine and, if that is onnxruntime, the reason."""
        try:
            with np.errstate(all="ignore"):  # weights that are not finite fail the comparison instead
                self.program = _verify_program(lower_graph(model.proto.graph, session.input.shape), session)
        except NotLowerableError as reason:
            self.engine = f"onnxruntime, because {reason}"
        else:
            self.input, self.output = _get_io_views(self.program, session)
            self.run = functools.partial(compile_entry_point(evaluate_program, self.program), self.program)


def _get_io_views(program: Program, session: BoundSession) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return views of the program's input and output, shaped like the graph's."""
    return (
        program[int(program[INPUT_OFFSET_INDEX]) :][: session.input.size].reshape(session.input.shape),
        program[int(program[OUTPUT_OFFSET_INDEX]) :][: session.output.size].reshape(session.output.shape),
    )


def _verify_program(program: Program, session: BoundSession) -> Program:
    if session.input.dtype != np.float32:
        raise NotLowerableError("it works in double precision")
    program_input, program_output = _get_io_views(program, session)
    rng = np.random.default_rng(0)
    for scale in _PROBE_SCALES:
        differences = []
        magnitudes = []
        for _ in range(_PROBE_COUNT):
            program_input[...] = session.input[...] = rng.normal(0, scale, program_input.shape)
            evaluate_program(program)
            session.run()
            differences.append(np.abs(program_output - session.output))
            magnitudes.append(np.abs(session.output))
        if not np.max(differences) <= _TOLERANCE * np.max(magnitudes):
            raise NotLowerableError("the lowered form returned different outputs")
    return program
