"""Indexing in a kernel, against the same function run by Python and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.models.kernel import get_python_function, kernel

FIELDS = [("flag", "u1"), ("grid", "f8", (2, 3, 4)), ("counts", "i2", (3,)), ("items", [("pair", "f4", (2,))], (3,))]


@kernel
def update_record(record, plane, row, column):
    record["grid"][plane, row, column] += record["counts"][row] + record["grid"][plane][row][-1]
    record["counts"][np.uint8(2)] = record["grid"][1, -2, column]
    record["items"][row]["pair"][plane] = record["grid"].shape[1] * record["grid"].size + record["grid"].strides[0]
    return record["grid"][plane, row][column] + record["items"][-1]["pair"][0]


@kernel
def swap_items(matrix, row, column):
    matrix[row, column], matrix[0, -1] = matrix[0, -1], matrix[row, column]


@pytest.mark.parametrize("is_aligned", [True, False])
@given(plane=st.integers(-2, 1), row=st.integers(-3, 2), column=st.integers(-4, 3))
def test_record_fields_are_indexed_as_in_numpy(is_aligned, plane, row, column):
    records = np.zeros(2, np.dtype(FIELDS, align=is_aligned))
    records["grid"] = np.arange(24).reshape(2, 3, 4) + 0.5
    records["counts"] = [-7, 11, 300]
    expected = get_python_function(update_record)(records[0], plane, row, column)
    assert update_record(records[1], plane, row, column) == expected
    assert records[1] == records[0]


@pytest.mark.parametrize("make_view", [np.asarray, np.transpose, lambda matrix: matrix[::-1, 1:]])
@given(row=st.integers(-3, 2), column=st.integers(-3, 2))
def test_arrays_of_each_layout_are_indexed_as_in_numpy(make_view, row, column):
    matrix = np.arange(12.0).reshape(3, 4)
    expected = matrix.copy()
    swap_items(make_view(matrix), row, column)
    get_python_function(swap_items)(make_view(expected), row, column)
    assert matrix.tolist() == expected.tolist()


def test_boundscheck_option_is_applied():
    with pytest.raises(IndexError):
        kernel(boundscheck=True)(get_python_function(swap_items))(np.zeros((2, 2)), 2, 0)
