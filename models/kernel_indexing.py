"""Short LLVM IR for the two operations that make up most of a kernel: a record's array field, and an array's item.

For each of them, numba copies the array's descriptor to the stack and loads its members again. LLVM removes that code,
but writing, parsing and optimising it is a large part of the compile time.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, lowering, types
from numba.core.imputils import impl_ret_borrowed
from numba.core.types.containers import BaseTuple
from numba.np import arrayobj


class IndexingLower(lowering.Lower):
    """Leaves every other kind of indexing to numba."""

    def lower_expr(self, result_type: types.Type, expression: Any) -> ir.Value:
        if expression.op == "static_getitem" and isinstance(result_type, types.NestedArray):
            record_type = self.typeof(expression.value.name)
            if isinstance(record_type, types.Record) and isinstance(expression.index, str):
                return self._build_field_array(record_type, expression.value, expression.index)
        return super().lower_expr(result_type, expression)

    def lower_getitem(self, result_type: types.Type, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_item_index(array, index):
            return super().lower_getitem(result_type, expression, array, index, signature)
        array_type = self.typeof(array.name)
        item = arrayobj.load_item(self.context, self.builder, array_type, self._compute_item_pointer(array, index))
        item = impl_ret_borrowed(self.context, self.builder, array_type.dtype, item)
        return self.context.cast(self.builder, item, array_type.dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if not (self._is_item_index(array, index) and isinstance(self.typeof(value.name), types.Number)):
            super().lower_setitem(array, index, value, signature)
            return
        array_type = self.typeof(array.name)
        item = self._cast_var(value, array_type.dtype)
        arrayobj.store_item(self.context, self.builder, array_type, item, self._compute_item_pointer(array, index))

    def _build_field_array(self, record_type: Any, record: Any, name: str) -> ir.Value:
        """Return the descriptor of a record's array field, which is a constant except for its data pointer."""
        array_type = record_type.typeof(name)
        model = self.context.data_model_manager[array_type]
        members = {
            "nitems": array_type.nitems,
            "itemsize": array_type.size,
            "shape": array_type.shape,
            "strides": array_type.strides,
        }
        descriptor = ir.Constant(model.get_value_type(), [members.get(member) for member in model._fields])
        item_type = self.context.get_data_type(array_type.dtype)
        data = cgutils.get_record_member(self.builder, self.loadvar(record.name), record_type.offset(name), item_type)
        return model.set(self.builder, descriptor, data, "data")

    def _is_item_index(self, array: Any, index: Any) -> bool:
        """Return whether `array` is a C-contiguous array, and `index` has one integer for each of its axes."""
        array_type = self.typeof(array.name)
        index_types = _unpack_types(self.typeof(index.name))
        return (
            type(array_type) in (types.Array, types.NestedArray)
            and array_type.layout == "C"
            and 0 < array_type.ndim == len(index_types)
            and all(isinstance(index_type, types.Integer) for index_type in index_types)
            and not self.context.enable_boundscheck
        )

    def _compute_item_pointer(self, array: Any, index: Any) -> ir.Value:
        context = self.context
        builder = self.builder
        array_type = self.typeof(array.name)
        model = context.data_model_manager[array_type]
        descriptor = self.loadvar(array.name)
        if isinstance(array_type, types.NestedArray):
            shape = [cgutils.intp_t(length) for length in array_type.shape]
        else:
            shape = cgutils.unpack_tuple(builder, model.get(builder, descriptor, "shape"))
        index_type = self.typeof(index.name)
        index_value = self.loadvar(index.name)
        values = [index_value] if isinstance(index_type, types.Integer) else cgutils.unpack_tuple(builder, index_value)
        indices = [
            arrayobj.fix_integer_index(context, builder, value_type, value, length)
            for value_type, value, length in zip(_unpack_types(index_type), values, shape, strict=True)
        ]
        data = model.get(builder, descriptor, "data")
        return cgutils.get_item_pointer2(context, builder, data, shape, None, "C", indices)


def _unpack_types(index_type: types.Type) -> tuple[types.Type, ...]:
    return tuple(index_type.types) if isinstance(index_type, BaseTuple) else (index_type,)
