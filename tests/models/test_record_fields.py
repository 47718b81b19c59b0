from typing import Annotated, TypedDict

import numpy as np

from steadyhand.models.record_fields import Float64, Int64, UInt8, build_dtype


class Inner(TypedDict):
    flag: UInt8
    position_rad: Annotated[Float64, "joint_count"]


class Header(TypedDict):
    stamp_ns: Int64


class Outer(Header):
    inner: Inner
    pair: Annotated[Inner, 2]
    rotation: Annotated[Float64, 3, 3]


def test_dtype_equals_numpy_declaration():
    inner = np.dtype([("flag", "u1"), ("position_rad", "f8", 7)], align=True)
    fields = [("stamp_ns", "i8"), ("inner", inner), ("pair", inner, 2), ("rotation", "f8", (3, 3)), ("extra", "f4")]
    assert build_dtype(Outer, ("extra", "f4"), joint_count=7) == np.dtype(fields, align=True)
