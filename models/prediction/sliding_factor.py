"""The LDLᵀ factorisation of a covariance matrix whose oldest sample is removed as each new one is appended.

Each sample keeps one column of L, which is updated in place. Four consecutive columns form a panel, which is stored in
the order that it is read, as tiles of eight rows by four columns:

    `TARGET_COUNT` rows of D⁻¹L⁻¹y, for the targets y | four unused rows | the rows from the panel's first sample on

The targets are updated as any other row is, so solving for a new row also yields the regression's forecast. L's unit
diagonal is not stored, and rows past the last sample are zero.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..kernel import kernel

TARGET_COUNT = 48
_PANEL_WIDTH = 4
_LANE_COUNT = 8
_TILE_LENGTH = _PANEL_WIDTH * _LANE_COUNT
_DIAGONAL_ROW = TARGET_COUNT + _LANE_COUNT - _PANEL_WIDTH  # so that a tile starts just below the diagonal block


class SlidingFactor(NamedTuple):
    """Rings of panels, in single precision. Samples are identified by their index since the last reset."""

    panels: np.ndarray
    diagonal: np.ndarray
    """D, with a row for each panel."""


def allocate_factor(capacity: int) -> SlidingFactor:
    panel_count = capacity // _PANEL_WIDTH + 2
    tile_count = (_DIAGONAL_ROW + capacity) // _LANE_COUNT + 2
    return SlidingFactor(
        np.zeros((panel_count, tile_count * _TILE_LENGTH), np.float32), np.ones((panel_count, _PANEL_WIDTH), np.float32)
    )


@kernel
def allocate_row(sample_count: int) -> np.ndarray:
    """Return a zero row: an entry for each target, and then one for each sample, with padding on both sides."""
    return np.zeros(TARGET_COUNT + sample_count + _PANEL_WIDTH + _LANE_COUNT, np.float32)


@kernel(forceinline=True)
def get_row_index(first_index: int, sample_index: int) -> int:
    """Return the index of a sample's entry in a row for the samples from `first_index` on."""
    return TARGET_COUNT + first_index % _PANEL_WIDTH + sample_index - first_index


@kernel(forceinline=True)
def locate_column(factor: SlidingFactor, sample_index: int) -> tuple[int, int]:
    """Return a sample's panel and its column in that panel, which also index `factor.diagonal`."""
    return sample_index // _PANEL_WIDTH % len(factor.panels), sample_index % _PANEL_WIDTH


@kernel(forceinline=True)
def get_target_index(target: int, column: int) -> np.uint64:
    """Return the index in a panel of row `target` of `column`. It is unsigned, so numba adds no wraparound."""
    return np.uint64(target // _LANE_COUNT * _TILE_LENGTH + column * _LANE_COUNT + target % _LANE_COUNT)


@kernel(forceinline=True)
def get_element_index(diagonal_offset: int, column: int) -> np.uint64:
    """Return the index in a panel of L's element `diagonal_offset` rows below the diagonal in `column`."""
    return get_target_index(_DIAGONAL_ROW + column + diagonal_offset, column)


@kernel(fastmath={"contract"})
def solve_row(factor: SlidingFactor, first_index: int, end_index: int, should_remove: bool, row: np.ndarray) -> None:
    """Replace the covariances k in `row` by L⁻¹k, and subtract the forecast from its targets.

    If `should_remove`, the same pass over L removes sample `first_index` - 1. That is a positive rank-one update of the
    other samples' factor, without square roots.
    """
    panels, diagonal = factor
    removed = allocate_row(end_index - first_index)
    removed_weight = np.float32(0.0)
    if should_remove:
        panel, column = locate_column(factor, first_index - 1)
        removed_weight = diagonal[panel, column]
        for target in range(TARGET_COUNT):
            removed[target] = panels[panel, get_target_index(target, column)]
        for offset in range(end_index - first_index):
            removed[get_row_index(first_index, first_index) + offset] = panels[
                panel, get_element_index(offset + 1, column)
            ]
    coefficients = np.zeros((_PANEL_WIDTH, 3), np.float32)
    panel, _ = locate_column(factor, first_index)
    end = get_row_index(first_index, end_index)
    for start in range(TARGET_COUNT, end, _PANEL_WIDTH):
        for column in range(_PANEL_WIDTH):
            pivot = removed[np.uint64(start + column)]
            solution = row[np.uint64(start + column)]
            previous_variance = diagonal[panel, column]
            diagonal[panel, column] += removed_weight * pivot * pivot
            ratio = removed_weight / diagonal[panel, column]
            removed_weight = ratio * previous_variance
            gain = ratio * pivot
            coefficients[column, 0] = -pivot
            coefficients[column, 1] = gain
            coefficients[column, 2] = -solution
            for offset in range(1, _PANEL_WIDTH - column):
                element = get_element_index(offset, column)
                entry = np.uint64(start + column + offset)
                removed[entry] -= pivot * panels[panel, element]
                panels[panel, element] += gain * removed[entry]
                row[entry] -= solution * panels[panel, element]
        _update_tiles(panels, panel, 0, removed, row, 0, TARGET_COUNT, coefficients, should_remove)
        first_tile = (_DIAGONAL_ROW + _PANEL_WIDTH) // _LANE_COUNT
        _update_tiles(panels, panel, first_tile, removed, row, start + _PANEL_WIDTH, end, coefficients, should_remove)
        panel = panel + 1 if panel + 1 < len(panels) else 0


@kernel
def append_row(
    factor: SlidingFactor, first_index: int, end_index: int, row: np.ndarray, variance: float, noise_variance: float
) -> None:
    """Append sample `end_index`, with targets of zero. `row` is from `solve_row`."""
    panels, diagonal = factor
    panel, column = locate_column(factor, first_index)
    for sample_index in range(first_index, end_index):
        solution = row[np.uint64(get_row_index(first_index, sample_index))]
        element = solution / diagonal[panel, column]
        panels[panel, get_element_index(end_index - sample_index, column)] = element
        variance -= element * solution
        column = (column + 1) % _PANEL_WIDTH
        if column == 0:
            panel = panel + 1 if panel + 1 < len(panels) else 0
    if column == 0:
        for index in range(panels.shape[1]):
            panels[panel, index] = 0.0
        for index in range(_PANEL_WIDTH):
            diagonal[panel, index] = 1.0
    diagonal[panel, column] = max(variance, 0.0) + noise_variance


@intrinsic
def _update_tiles(
    typing: Any,
    panels: Any,
    panel: Any,
    first_tile: Any,
    removed: Any,
    row: Any,
    start: Any,
    end: Any,
    coefficients: Any,
    should_remove: Any,
) -> Any:
    """Run `solve_row`'s innermost loop on entries `start` to `end`, a tile at a time. Numba does not vectorise it."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panels, panel, first_tile, removed, row, start, end, coefficients, should_remove = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(ir.FloatType(), _LANE_COUNT)
        int32 = ir.IntType(32)
        int64 = ir.IntType(64)
        prefetch_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], prefetch_type)
        panel_length = builder.extract_value(panels.shape, 1)
        first_element = builder.add(builder.mul(panel, panel_length), builder.mul(first_tile, int64(_TILE_LENGTH)))
        tile_count = builder.sdiv(builder.add(builder.sub(end, start), int64(_LANE_COUNT - 1)), int64(_LANE_COUNT))

        def get_pointer(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in offsets:
                pointer = builder.gep(pointer, [offset])
            return builder.bitcast(pointer, vector.as_pointer())

        def broadcast_coefficient(index: int) -> Any:
            value = builder.load(builder.gep(coefficients.data, [int64(index)]))
            lanes = builder.insert_element(vector(None), value, int64(0))
            return builder.shuffle_vector(lanes, lanes, ir.VectorType(int32, _LANE_COUNT)(None))

        def add_product(total: Any, left: Any, right: Any) -> Any:
            return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])

        def generate_tile_update(tile: Any, is_removing: bool) -> None:
            tile_offset = builder.mul(tile, int64(_TILE_LENGTH))
            entry_offset = builder.mul(tile, int64(_LANE_COUNT))
            for cache_line in range(0, _TILE_LENGTH, 16):  # the same tile of the next panel, which is not adjacent
                pointer = get_pointer(panels, first_element, tile_offset, panel_length, int64(cache_line))
                builder.call(prefetch, [builder.bitcast(pointer, cgutils.voidptr_t), int32(0), int32(3), int32(1)])
            removed_values = builder.load(get_pointer(removed, start, entry_offset), align=4)
            row_values = builder.load(get_pointer(row, start, entry_offset), align=4)
            for column, (negated_pivot, gain, negated_solution) in enumerate(broadcasts):
                pointer = get_pointer(panels, first_element, tile_offset, int64(column * _LANE_COUNT))
                elements = builder.load(pointer, align=4)
                if is_removing:
                    removed_values = add_product(removed_values, negated_pivot, elements)
                    elements = add_product(elements, gain, removed_values)
                    builder.store(elements, pointer, align=4)
                row_values = add_product(row_values, negated_solution, elements)
            if is_removing:
                builder.store(removed_values, get_pointer(removed, start, entry_offset), align=4)
            builder.store(row_values, get_pointer(row, start, entry_offset), align=4)

        broadcasts = [[broadcast_coefficient(3 * column + k) for k in range(3)] for column in range(_PANEL_WIDTH)]
        with builder.if_else(should_remove) as branches:
            for branch, is_removing in zip(branches, (True, False), strict=True):
                with branch, cgutils.for_range(builder, tile_count) as loop:
                    generate_tile_update(loop.index, is_removing)

    index = types.int64
    return types.none(panels, index, index, removed, row, index, index, coefficients, types.boolean), generate_code
