"""Validates a predictor's ONNX graph, and runs it as a kernel if the kernel's output matches onnxruntime's."""

from collections.abc import Callable

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from ..network.model_file import ModelFile
from ..network.network import Network
from ..network.session import open_session
from .lstm import lower_lstm

_MAX_VALUE_COUNT = 3 * 4096
_TOLERANCE_M = 2e-6


class PredictorGraph:
    """Fill `positions_m`, call `run()`, and read the positions that follow from `forecast_m`."""

    def __init__(self, model: ModelFile, typical_position_m: Array) -> None:
        """`typical_position_m` is a position in the graph's training range."""
        self._session = open_session(model)
        inputs = self._session.get_inputs()
        outputs = self._session.get_outputs()
        if len(inputs) not in (1, 2) or len(outputs) != len(inputs):
            raise InputError(f"{model.source} must have one input and one output, or two of each with a state")
        self._feed = {}
        for graph_input in inputs:
            shape = [length if isinstance(length, int) else 1 for length in graph_input.shape]
            if graph_input.type != "tensor(float)" or np.prod(shape, dtype=float) > _MAX_VALUE_COUNT:
                raise InputError(
                    f"{model.source}: {graph_input.name} must hold at most {_MAX_VALUE_COUNT} float32 values"
                )
            self._feed[graph_input.name] = np.zeros(shape, np.float32)
        positions, *self._state = self._feed.values()
        if not _is_position_sequence(positions) or not isinstance(inputs[0].shape[-2], int):
            raise InputError(f"{model.source}: its input must be (1, N, 3) for a fixed N, not {inputs[0].shape}")
        try:
            forecast, *next_state = self._session.run(None, self._feed)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{model.source}: it cannot be run: {error}") from None
        if not _is_position_sequence(forecast):
            raise InputError(f"{model.source}: its output must be (1, STEPS, 3), not {np.shape(forecast)}")
        if list(map(np.shape, next_state)) != list(map(np.shape, self._state)):
            raise InputError(f"{model.source}: its second output must have the shape of its second input")

        self.is_recurrent = bool(self._state)
        self.run: Callable[[], None] = self._run_session
        self.is_lowered = False
        if not self.is_recurrent:
            network = Network(model)
            positions = network.input
            forecast = network.output
            self.run = network.run
            self.is_lowered = network.program is not None
        self.positions_m = positions.reshape(-1, 3)
        self.forecast_m = forecast.reshape(-1, 3)
        if self.is_recurrent and (lstm := lower_lstm(model, self.positions_m, self._state[0], self.forecast_m)):
            self.is_lowered = np.allclose(
                self._run_test_inputs(lstm, typical_position_m),
                self._run_test_inputs(self.run, typical_position_m),
                0,
                _TOLERANCE_M,
            )
            self.run = lstm if self.is_lowered else self.run
            self.reset()

    def reset(self) -> None:
        for state in self._state:
            state.fill(0)

    def _run_session(self) -> None:
        self.forecast_m[:], self._state[0][...] = self._session.run(None, self._feed)

    def _run_test_inputs(self, run: Callable[[], None], typical_position_m: Array) -> Array:
        self.reset()
        forecasts_m = []
        for positions_m in np.random.default_rng(0).normal(typical_position_m, 1e-3, (8, *self.positions_m.shape)):
            self.positions_m[:] = positions_m
            run()
            forecasts_m.append(self.forecast_m.copy())
        return np.array(forecasts_m)


def _is_position_sequence(array: np.ndarray) -> bool:
    shape = np.shape(array)
    return len(shape) >= 2 and shape[-1] == 3 and 0 < np.size(array) == 3 * shape[-2] <= _MAX_VALUE_COUNT
