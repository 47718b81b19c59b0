import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.hal.record_copy import can_copy_fields, copy_common_fields

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 4))


@given(SHAPES, SHAPES)
def test_only_common_fields_and_indices_are_copied(source_shape, destination_shape):
    source = np.ones(3, [("removed", "f8"), ("reading", [("values", "f8", source_shape)])])
    source["reading"]["values"] += np.arange(source["reading"]["values"].size).reshape(3, *source_shape)
    destination = np.zeros(3, [("reading", [("added", "u1"), ("values", "f8", destination_shape)])])
    assert can_copy_fields(destination.dtype, source.dtype)
    copy_common_fields(destination, source)
    assert not destination["reading"]["added"].any()
    for index, value in np.ndenumerate(destination["reading"]["values"]):
        is_common = index[1] < source_shape[0] and index[2] < source_shape[1]
        assert value == (source["reading"]["values"][index] if is_common else 0)


@pytest.mark.parametrize("field", [("count", "f8"), ("count", "i4", (2,)), ("count", [("low", "i4")])])
def test_changed_type_or_dimension_cannot_be_copied(field):
    assert not can_copy_fields(np.dtype([("count", "i4")]), np.dtype([field]))
