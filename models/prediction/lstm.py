"""The built-in LSTM graph as one kernel. In onnxruntime, its 70 small nodes cost as much as its matrix products."""

import functools
from collections.abc import Callable

import numpy as np
from onnx import numpy_helper

from ..kernel import kernel
from ..network.model_file import ModelFile

_SIMD_WIDTH = 32  # sums of a multiple of this length leave no scalar remainder


def lower_lstm(
    model: ModelFile, position_m: np.ndarray, state: np.ndarray, forecast_m: np.ndarray
) -> Callable[[], None] | None:
    """Return a function that updates `state` and `forecast_m`, or None if the weights' names or shapes are unexpected.

    The caller must compare it with the graph, since only the weights are read here.
    """
    unit_count = state.size // 5
    initializers = {tensor.name: tensor for tensor in model.proto.graph.initializer}
    shapes = {
        "input_weights": (3, 4 * unit_count),
        "bias": (4 * unit_count,),
        "hidden_weights": (unit_count, 4 * unit_count),
    }
    shapes |= {"head": (unit_count, 3), "head_bias": (3,), "mean": (3,), "deviation": (3,)}
    if state.size % 5 or any(
        name not in initializers or tuple(initializers[name].dims) != shape for name, shape in shapes.items()
    ):
        return None
    input_weights, bias, hidden_weights, head, *axis_parameters = (
        numpy_helper.to_array(initializers[name]).astype("f4") for name in shapes
    )
    padding = -unit_count % _SIMD_WIDTH
    unit_weights = np.pad(hidden_weights, [(0, padding), (0, 0)]).reshape(-1, 4, unit_count).T
    # Reading the recurrent weights dominates the cost. Quantized to int16 with a step per row, they fit a 1 MB cache.
    quantization_steps = np.abs(unit_weights).max(axis=2) / np.float32(2**15 - 1) + np.finfo("f4").tiny
    quantized_weights = np.nan_to_num(np.rint(unit_weights / quantization_steps[..., None])).astype(np.int16, order="C")
    weights = (
        np.vstack([input_weights, bias]),
        quantized_weights,
        quantization_steps.copy(),
        head.T.copy(),
        np.array(axis_parameters),
    )
    scratch = np.zeros(5 * unit_count, "f4"), np.zeros(unit_count + padding, "f4")
    return functools.partial(_run_rollout, *weights, position_m[-1], state.reshape(-1), *scratch, forecast_m)


@kernel(fastmath=True, inline="always")
def _compute_sigmoid(value: np.float32) -> np.float32:
    """Accurate to 1e-6. The exponential is a short series, squared six times, since libm's cannot be vectorised."""
    one = np.float32(1)
    x = min(max(-value, np.float32(-16)), np.float32(16)) * np.float32(1 / 64)
    power = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
    for _ in range(6):
        power *= power
    return one / (one + power)


@kernel(fastmath=True, _nrt=False)
def _run_rollout(
    input_weights: np.ndarray,
    hidden_weights: np.ndarray,
    quantization_steps: np.ndarray,
    head: np.ndarray,
    axis_parameters: np.ndarray,
    position_m: np.ndarray,
    state: np.ndarray,
    gates: np.ndarray,
    hidden: np.ndarray,
    forecast_m: np.ndarray,
) -> None:
    """`gates` is a working copy of the state: each gate's recurrent input, and then the cell."""
    unit_count = len(hidden_weights)
    step_count = len(forecast_m)
    one = np.float32(1)
    two = np.float32(2)
    head_bias = axis_parameters[0]
    mean_m = axis_parameters[1]
    deviation_m = axis_parameters[2]
    input_gate = gates[:unit_count]
    forget_gate = gates[unit_count : 2 * unit_count]
    cell_candidate = gates[2 * unit_count : 3 * unit_count]
    output_gate = gates[3 * unit_count : 4 * unit_count]
    cell = gates[4 * unit_count :]
    for i in range(len(gates)):
        gates[i] = state[i]
    for step in range(step_count):
        latest_m = forecast_m[step - 1] if step else position_m
        for axis in range(3):
            z_score = (latest_m[axis] - mean_m[axis]) / deviation_m[axis]
            for i in range(4 * unit_count):
                gates[i] += z_score * input_weights[axis, i]
        for i in range(4 * unit_count):
            gates[i] += input_weights[3, i]
        for i in range(unit_count):
            cell[i] = _compute_sigmoid(forget_gate[i]) * cell[i] + _compute_sigmoid(input_gate[i]) * (
                two * _compute_sigmoid(two * cell_candidate[i]) - one
            )
            hidden[i] = _compute_sigmoid(output_gate[i]) * (two * _compute_sigmoid(two * cell[i]) - one)
        for axis in range(3):
            displacement = head_bias[axis]
            for i in range(unit_count):
                displacement += head[axis, i] * hidden[i]
            forecast_m[step, axis] = latest_m[axis] + displacement * deviation_m[axis]
        for iteration in range(unit_count if step < max(1, step_count - 1) else 0):
            unit = (
                unit_count - 1 - iteration if step % 2 else iteration
            )  # alternate the direction, to reuse cached weights
            input_sum = forget_sum = candidate_sum = output_sum = np.float32(0)
            for i in range(len(hidden)):
                input_sum += np.float32(hidden_weights[unit, 0, i]) * hidden[i]
                forget_sum += np.float32(hidden_weights[unit, 1, i]) * hidden[i]
                candidate_sum += np.float32(hidden_weights[unit, 2, i]) * hidden[i]
                output_sum += np.float32(hidden_weights[unit, 3, i]) * hidden[i]
            input_gate[unit] = input_sum * quantization_steps[unit, 0]
            forget_gate[unit] = forget_sum * quantization_steps[unit, 1]
            cell_candidate[unit] = candidate_sum * quantization_steps[unit, 2]
            output_gate[unit] = output_sum * quantization_steps[unit, 3]
        for i in range(len(gates) if step == 0 else 0):
            state[i] = gates[i]
