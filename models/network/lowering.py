"""Lowers an ONNX graph to a list of layers.

Each tensor is traced as an affine function of the values computed so far, and only an activation creates a layer. So
normalisation, reshaping, skip connections and linear layers all fold into the weights of the next layer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ..kernel import Array
from .program import Activation, Layer, Program, assemble_program

MAX_VALUE_COUNT = 2048
"""The maximum total of inputs and neurons. Beyond this, arithmetic outweighs onnxruntime's overhead."""


class NotLowerableError(Exception):
    """The graph needs onnxruntime. The message states the reason."""


@dataclass(frozen=True)
class _AffineTensor:
    terms: Array
    """Along the first axis: the tensor's constant part, then its coefficient on each value."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.terms.shape[1:]


def lower_graph(graph: onnx.GraphProto, input_shape: tuple[int, ...]) -> Program:
    """Return the program for `graph`, which has one input and one output and which onnxruntime has validated."""
    tensors: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    builder = _LayerBuilder()
    name = next(graph_input.name for graph_input in graph.input if graph_input.name not in tensors)
    tensors[name] = builder.allocate_values(input_shape)
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        try:
            (result,) = node.output
            tensors[result] = builder.apply_operator(
                node.op_type, [tensors[name] for name in node.input if name], attributes
            )
        except ValueError, TypeError, LookupError, AttributeError:
            raise NotLowerableError(f"it uses {node.op_type} in a way that is not lowered") from None
    builder.add_activation_layer(builder.convert_to_affine(tensors[graph.output[0].name]))
    return assemble_program(math.prod(input_shape), builder.layers)


class _LayerBuilder:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._value_count = 0

    def allocate_values(self, shape: tuple[int, ...]) -> _AffineTensor:
        count = math.prod(shape)
        previous_count = self._value_count
        self._value_count += count
        if self._value_count > MAX_VALUE_COUNT:
            raise NotLowerableError(f"it has more than {MAX_VALUE_COUNT} inputs and neurons")
        return _AffineTensor(np.eye(1 + self._value_count, count, -1 - previous_count).reshape(-1, *shape))

    def convert_to_affine(self, tensor: Any, rank: int = 0) -> _AffineTensor:
        """Return `tensor`, which may be a constant, with a term for every value so far and at least `rank` axes."""
        terms = tensor.terms if isinstance(tensor, _AffineTensor) else np.asarray(tensor, float)[None]
        if terms[0].size > MAX_VALUE_COUNT:
            raise NotLowerableError(f"it has a tensor of more than {MAX_VALUE_COUNT} values")
        padded = np.zeros((1 + self._value_count, *[1] * (rank + 1 - terms.ndim), *terms.shape[1:]))
        padded[: len(terms)] = terms.reshape(-1, *padded.shape[1:])
        return _AffineTensor(padded)

    def add_activation_layer(
        self, tensor: _AffineTensor, slopes: Any = 1.0, activation: Activation = Activation.NONE
    ) -> _AffineTensor:
        terms = tensor.terms.reshape(len(tensor.terms), -1)
        used = np.flatnonzero(terms[1:].any(axis=1))
        first, end = (used[0], used[-1] + 1) if len(used) else (0, 0)
        slopes = np.broadcast_to(slopes, tensor.shape).ravel()
        self.layers.append(Layer(first, terms[1 + first : 1 + end], terms[0], slopes, activation))
        return self.allocate_values(tensor.shape)

    def add_tensors(self, *tensors: Any) -> _AffineTensor:
        rank = max(len(np.shape(tensor)) for tensor in tensors)
        return _AffineTensor(np.asarray(sum(self.convert_to_affine(tensor, rank).terms for tensor in tensors)))

    def scale_tensor(self, tensor: Any, factor: Any) -> _AffineTensor:
        return _AffineTensor(self.convert_to_affine(tensor, np.ndim(factor)).terms * np.asarray(factor, float))

    def apply_operator(self, operator: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        if operator == "Constant":
            (value,) = attributes.values()
            return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)
        if operator in _REARRANGING_OPERATORS:
            return self._rearrange_tensor(_REARRANGING_OPERATORS[operator], inputs, attributes)
        first, *other_inputs = inputs
        match operator:
            case "Add" | "Sum":
                return self.add_tensors(*inputs)
            case "Sub":
                return self.add_tensors(first, self.scale_tensor(other_inputs[0], -1))
            case "Neg":
                return self.scale_tensor(first, -1)
            case "Mul":
                return self.scale_tensor(*(inputs if isinstance(first, _AffineTensor) else inputs[::-1]))
            case "Div":
                return self.scale_tensor(first, 1 / np.asarray(other_inputs[0], float))
            case "MatMul":
                return _AffineTensor(first.terms @ np.asarray(other_inputs[0], float))
            case "Gemm" if not attributes.get("transA"):
                weights = np.asarray(other_inputs[0], float) * attributes.get("alpha", 1)
                product = _AffineTensor(first.terms @ (weights.T if attributes.get("transB") else weights))
                return self.add_tensors(
                    product, *(self.scale_tensor(bias, attributes.get("beta", 1)) for bias in other_inputs[1:])
                )
            case "BatchNormalization" if len(first.shape) == 2:
                gain, offset, mean, variance = (np.asarray(tensor, float) for tensor in other_inputs)
                factor = gain / np.sqrt(variance + attributes.get("epsilon", 1e-5))
                return self.add_tensors(self.scale_tensor(first, factor), offset - mean * factor)
            case "Concat":
                axis = attributes["axis"]
                return _AffineTensor(
                    np.concatenate([self.convert_to_affine(tensor).terms for tensor in inputs], axis + (axis >= 0))
                )
            case "Relu":
                return self.add_activation_layer(first, 0.0)
            case "LeakyRelu":
                return self.add_activation_layer(first, attributes.get("alpha", 0.01))
            case "PRelu":
                return self.add_activation_layer(first, np.asarray(other_inputs[0], float))
            case "Tanh":
                return self.add_activation_layer(first, activation=Activation.TANH)
            case "Sigmoid":
                return self.add_tensors(
                    self.scale_tensor(
                        self.add_activation_layer(self.scale_tensor(first, 0.5), activation=Activation.TANH), 0.5
                    ),
                    0.5,
                )
            case "Elu" if attributes.get("alpha", 1) == 1:
                return self.add_activation_layer(first, activation=Activation.ELU)
            case "Softplus":
                return self.add_activation_layer(first, activation=Activation.SOFTPLUS)
        raise NotLowerableError(f"it uses {operator}")

    def _rearrange_tensor(self, rearrange: Callable[..., Any], inputs: list[Any], attributes: dict[str, Any]) -> Any:
        """Apply an operator that only rearranges elements, by running it on their indices."""
        tensor, *other_inputs = inputs
        if not isinstance(tensor, _AffineTensor):
            return rearrange(tensor, *other_inputs, **attributes)
        order = rearrange(np.arange(math.prod(tensor.shape)).reshape(tensor.shape), *other_inputs, **attributes)
        return _AffineTensor(tensor.terms.reshape(len(tensor.terms), -1)[:, order])


def _reshape_tensor(tensor: Any, shape: Any, allowzero: int = 0) -> Any:
    return tensor.reshape([length or tensor.shape[axis] for axis, length in enumerate(shape)])


def _slice_tensor(tensor: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * tensor.ndim
    for position, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[position], ends[position], None if steps is None else steps[position])
    return tensor[tuple(index)]


_REARRANGING_OPERATORS: dict[str, Callable[..., Any]] = {
    "Identity": lambda tensor: tensor,
    "Flatten": lambda tensor, axis=1: tensor.reshape(math.prod(tensor.shape[:axis]), -1),
    "Reshape": _reshape_tensor,
    "Squeeze": lambda tensor, axes=None: np.squeeze(tensor, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda tensor, axes: np.expand_dims(tensor, tuple(axes)),
    "Transpose": lambda tensor, perm=None: np.transpose(tensor, perm),
    "Gather": lambda tensor, indices, axis=0: np.take(tensor, indices, axis),
    "Slice": _slice_tensor,
}
