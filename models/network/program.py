"""A feed-forward network as one flat float32 array, and the one kernel that runs any such array.

In a loop the caches are cold, so fetching code and weights takes longer than the arithmetic. Hence one small kernel,
one argument, and weights stored unpadded in the order that they are read:

    header | a row for each layer | each layer's biases, slopes and weights | values: the input, then each layer's
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..kernel import Array, kernel

Program = NDArray[np.float32]
LAYER_COUNT_INDEX, INPUT_OFFSET_INDEX, OUTPUT_OFFSET_INDEX, _HEADER_LENGTH = range(4)
"""The header holds the layer count and the input and output offsets. Integers are exact in float32 up to 2**24."""
_ROW_LENGTH = 6
_LANE_COUNT = 32


class Activation(IntEnum):
    """The function applied after a layer's leaky ReLU."""

    NONE = 0
    TANH = 1
    ELU = 2
    SOFTPLUS = 3


@dataclass(frozen=True)
class Layer:
    first_input_index: int
    """The index of the first value that the layer reads, counting from the network's first input."""
    weights: Array
    """Shaped (values read, neurons)."""
    biases: Array
    slopes: Array
    """Each neuron's slope below zero: 0 for ReLU, 1 for none."""
    activation: Activation = Activation.NONE


def assemble_program(input_count: int, layers: Sequence[Layer]) -> Program:
    """Pack `layers` into a program. The last layer's neurons are the output."""
    blocks = [np.vstack([layer.biases, layer.slopes, layer.weights]).ravel() for layer in layers]
    block_offset = _HEADER_LENGTH + _ROW_LENGTH * len(layers)
    values_offset = block_offset + sum(map(len, blocks))
    target_offset = values_offset + input_count
    rows = []
    for layer, parameters in zip(layers, blocks, strict=True):
        read_count, neuron_count = layer.weights.shape
        rows += [
            block_offset,
            values_offset + layer.first_input_index,
            read_count,
            target_offset,
            neuron_count,
            layer.activation,
        ]
        block_offset += len(parameters)
        target_offset += neuron_count
    header = [len(layers), values_offset, target_offset - len(layers[-1].biases)]
    return np.concatenate([header, rows, *blocks, np.zeros(target_offset - values_offset + _LANE_COUNT)]).astype(
        np.float32
    )


@intrinsic
def _evaluate_neurons(
    typing: Any, program: Any, block_offset: Any, stride: Any, source_offset: Any, read_count: Any, target_offset: Any
) -> Any:
    """Evaluate `_LANE_COUNT` neurons in vector registers. Numba does not vectorise loops this short.

    Lanes past a layer's last neuron compute garbage from the next row. It is stored where a later layer overwrites it,
    or in the trailing padding, and is never read.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, block_offset, stride, source_offset, read_count, target_offset = arguments
        data = context.make_array(signature.args[0])(context, builder, array).data
        vector = ir.VectorType(ir.FloatType(), _LANE_COUNT)
        zeros = vector(None)
        first_lane = ir.VectorType(ir.IntType(32), _LANE_COUNT)(None)

        def get_vector_pointer(index: Any) -> Any:
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        def load_row(number: Any) -> Any:
            return builder.load(get_vector_pointer(builder.add(block_offset, builder.mul(number, stride))), align=4)

        total = cgutils.alloca_once_value(builder, load_row(stride.type(0)))
        with cgutils.for_range(builder, read_count) as loop:
            value = builder.load(builder.gep(data, [builder.add(source_offset, loop.index)]))
            broadcast = builder.shuffle_vector(builder.insert_element(zeros, value, stride.type(0)), zeros, first_lane)
            product = builder.fmul(broadcast, load_row(builder.add(loop.index, stride.type(2))), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        sums = builder.load(total)
        leaked = builder.fmul(sums, load_row(stride.type(1)))
        builder.store(
            builder.select(builder.fcmp_ordered("<", sums, zeros), leaked, sums),
            get_vector_pointer(target_offset),
            align=4,
        )

    return types.none(program, *[types.int64] * 5), generate_code


@kernel(_nrt=False)  # no reference counts, so a call from Python allocates nothing
def evaluate_program(program: Program) -> None:
    """Run the network on the input that the program holds."""
    for layer_index in range(int(program[LAYER_COUNT_INDEX])):
        row = _HEADER_LENGTH + _ROW_LENGTH * layer_index
        block_offset = int(program[row])
        source_offset = int(program[row + 1])
        read_count = int(program[row + 2])
        target_offset = int(program[row + 3])
        neuron_count = int(program[row + 4])
        activation = int(program[row + 5])
        for lane in range(0, neuron_count, _LANE_COUNT):
            _evaluate_neurons(
                program, block_offset + lane, neuron_count, source_offset, read_count, target_offset + lane
            )
        if activation != Activation.NONE:
            for index in range(target_offset, target_offset + neuron_count):
                program[index] = _apply_activation(program[index], activation)


@kernel
def _apply_activation(value: float, activation: int) -> float:
    if activation == Activation.TANH:
        return math.tanh(value)
    if activation == Activation.ELU:
        return math.expm1(value) if value < 0 else value
    return (value + abs(value)) / 2 + math.log1p(math.exp(-abs(value)))
