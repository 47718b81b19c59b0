"""The networks as ONNX graphs, written out directly so that they do only the work that one forecast needs."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...models.kernel import Array
from ...models.network.model_file import make_float_tensor_info
from .predictor_networks import LSTM_UNITS, TCN_FRAMES, TRANSFORMER_FRAMES, Lstm, PredictorNetwork, Tcn, Transformer


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_constant(self, value: Any, name: str = "") -> str:
        array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
        name = name or f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("i8" if array.dtype.kind == "i" else "f4"), name))
        return name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input that is not a value's name becomes a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def add_split(self, value: str, sizes: list[int]) -> list[str]:
        names = [f"value{len(self.nodes)}_{part}" for part in range(len(sizes))]
        self.nodes.append(helper.make_node("Split", [value, self.add_constant(sizes)], names, axis=1))
        return names

    def add_linear(self, value: str, layer: nn.Linear) -> str:
        return self("Gemm", value, layer.weight.T, layer.bias)

    def add_layer_norm(self, value: str, layer: nn.LayerNorm) -> str:
        return self("LayerNormalization", value, layer.weight, layer.bias, epsilon=layer.eps)


def build_predictor_graph(network: PredictorNetwork, mean_m: Array, deviation_m: Array) -> onnx.GraphProto:
    """Return a graph whose input and output are in metres: it includes the z-score normalisation."""
    builder = _GraphBuilder()
    mean = builder.add_constant(mean_m, "mean")
    deviation = builder.add_constant(deviation_m, "deviation")
    z_scores = builder("Div", builder("Sub", "positions", mean), deviation)
    if isinstance(network, Tcn):
        forecast = _add_tcn_nodes(builder, network, z_scores)
        frame_count = TCN_FRAMES
        state: list[tuple[int, int]] = []
    elif isinstance(network, Transformer):
        forecast = _add_transformer_nodes(builder, network, z_scores)
        frame_count = TRANSFORMER_FRAMES
        state = []
    else:
        forecast = _add_lstm_nodes(builder, network, z_scores)
        frame_count = 1
        state = [(1, 5 * LSTM_UNITS)]
    builder("Add", builder("Mul", builder("Reshape", forecast, [1, -1, 3]), deviation), mean, name="forecast")
    inputs = [
        make_float_tensor_info("positions", (1, frame_count, 3)),
        *(make_float_tensor_info("state", shape) for shape in state),
    ]
    outputs = [
        make_float_tensor_info("forecast", (1, network.steps, 3)),
        *(make_float_tensor_info("next_state", shape) for shape in state),
    ]
    return helper.make_graph(builder.nodes, type(network).__name__.lower(), inputs, outputs, builder.constants)


def _add_tcn_nodes(builder: _GraphBuilder, network: Tcn, z_scores: str) -> str:
    hidden = builder("Gather", z_scores, network.taps, axis=1)
    for weights, biases in network.get_layer_matrices():
        hidden = builder("Relu", builder("Gemm", builder("Reshape", hidden, [-1, len(weights)]), weights, biases))
    displacements = builder("Reshape", builder.add_linear(hidden, network.head), [-1, 3])
    return builder("Add", displacements, builder("Gather", z_scores, TCN_FRAMES - 1, axis=1))


def _add_transformer_nodes(builder: _GraphBuilder, network: Transformer, z_scores: str) -> str:
    tokens = builder.add_linear(builder("Reshape", z_scores, [-1, network.embedding.in_features]), network.embedding)
    tokens = builder("Add", tokens, network.position_encoding)
    for layer in network.layers:
        attended = _add_attention_nodes(builder, layer.self_attn, builder.add_layer_norm(tokens, layer.norm1))
        tokens = builder("Add", tokens, attended)
        hidden = builder("Relu", builder.add_linear(builder.add_layer_norm(tokens, layer.norm2), layer.linear1))
        tokens = builder("Add", tokens, builder.add_linear(hidden, layer.linear2))
    displacements = builder("Reshape", builder.add_linear(builder("Gather", tokens, [-1]), network.head), [-1, 3])
    return builder("Add", displacements, builder("Gather", z_scores, TRANSFORMER_FRAMES - 1, axis=1))


def _add_attention_nodes(builder: _GraphBuilder, attention: nn.MultiheadAttention, tokens: str) -> str:
    projections = builder("Gemm", tokens, attention.in_proj_weight.T, attention.in_proj_bias)
    heads = builder("Reshape", projections, [-1, 3 * attention.num_heads, attention.head_dim])
    queries, keys, values = builder.add_split(heads, [attention.num_heads] * 3)
    scores = builder(
        "MatMul", builder("Transpose", queries, perm=[1, 0, 2]), builder("Transpose", keys, perm=[1, 2, 0])
    )
    weights = builder("Softmax", builder("Mul", scores, attention.head_dim**-0.5))
    attended = builder("MatMul", weights, builder("Transpose", values, perm=[1, 0, 2]))
    merged = builder("Reshape", builder("Transpose", attended, perm=[1, 0, 2]), [-1, attention.embed_dim])
    return builder.add_linear(merged, attention.out_proj)


def _add_lstm_nodes(builder: _GraphBuilder, network: Lstm, z_scores: str) -> str:
    """Reading the recurrent weights dominates the cost, and the second step's product is also the next frame's first.

    The state therefore holds that product for the four gates, instead of the hidden units, followed by the cell.
    models/prediction/lstm.py finds the weights by their names.
    """
    input_matrix, hidden_matrix, input_bias, hidden_bias = network.lstm.all_weights[0]
    input_weights = builder.add_constant(input_matrix.T, "input_weights")
    bias = builder.add_constant(input_bias + hidden_bias, "bias")
    hidden_weights = builder.add_constant(hidden_matrix.T, "hidden_weights")
    head = builder.add_constant(network.head.weight.T, "head")
    head_bias = builder.add_constant(network.head.bias, "head_bias")
    forecast = [builder("Reshape", z_scores, [1, 3])]
    recurrent, cell = builder.add_split("state", [4 * LSTM_UNITS, LSTM_UNITS])
    for step in range(network.steps):
        gates = builder("Add", builder("Gemm", forecast[-1], input_weights, bias), recurrent)
        input_gate, forget_gate, _, output_gate = builder.add_split(builder("Sigmoid", gates), [LSTM_UNITS] * 4)
        cell_candidate = builder("Tanh", builder("Slice", gates, [2 * LSTM_UNITS], [3 * LSTM_UNITS], [1]))
        cell = builder("Add", builder("Mul", forget_gate, cell), builder("Mul", input_gate, cell_candidate))
        hidden = builder("Mul", output_gate, builder("Tanh", cell))
        forecast.append(builder("Add", forecast[-1], builder("Gemm", hidden, head, head_bias)))
        if step < max(1, network.steps - 1):
            recurrent = builder("MatMul", hidden, hidden_weights)
        if step == 0:
            builder("Concat", recurrent, cell, axis=1, name="next_state")
    return builder("Concat", *forecast[1:], axis=0)
