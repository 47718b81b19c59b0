"""Saves the mutable objects that a `VirtualLab` refers to, and restores them in place.

A copy of the lab would not do: kernels and rings share memory through views, which a copy separates. Walking the
objects needs no code in a step or a driver, so it also covers a lab's own.
"""

import array
import ast
import collections
import contextlib
import copy
import enum
import functools
import io
import itertools
import mmap
import numbers
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from ...configs.errors import InputError
from ...configs.section import Section
from ...daemon.kinds.continuum.plugin_worker import PluginWorker
from ...hal.ring import Ring
from ...models.kernel_linking import KernelDispatcher

_HEAP_TYPE_FLAG = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which every class that is defined in Python has
_SCALAR_TYPES = frozenset({types.NoneType, bool, int, float, complex, str, bytes})
_CONSTANT_TYPES = (
    *_SCALAR_TYPES,
    *(numbers.Number, enum.Enum, range, slice, type, types.ModuleType, BaseException, io.IOBase, mmap.mmap),
    *(types.MethodDescriptorType, types.GenericAlias, np.dtype, np.bool_, np.ufunc, msgspec.Raw, Section),
    KernelDispatcher,
)
_CONSTANT_PACKAGES = frozenset(
    {
        *("_dynfunc", "numba", "onnx", "onnxruntime", "google"),  # compiled code and models
        "_cyutility",  # the buffers of SciPy's rotations
        *("_struct", "datetime", "inspect", "operator", "pathlib", "re", "typing"),
        *("_thread", "logging", "socket", "tempfile", "threading", "weakref"),  # handles, which cannot be rewound
    }
)


class UnsupportedStateError(InputError):
    """An object keeps its state where Python cannot read it."""


class Snapshot:
    """The state of `roots`, and of every object that they refer to, at the time of construction."""

    def __init__(self, roots: Iterable[object], history_rings: Iterable[Ring]) -> None:
        """Every message of `history_rings` is saved, and the latest of each other ring."""
        self.bit_generators: list[np.random.BitGenerator] = []
        """The sources of noise, in an order that depends only on the objects."""
        self._history_rings = set(history_rings)
        self._restorers: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        visited: dict[int, object] = {}
        pending: list[Any] = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in _SCALAR_TYPES and id(value) not in visited:
                visited[id(value)] = value
                pending += _select_saver(type(value))(self, value)  # type: ignore[arg-type]

    def restore(self) -> None:
        for restore_object, arguments in self._restorers:
            restore_object(*arguments)

    def add_restorer(self, restore_object: Callable[..., object], *arguments: Any) -> None:
        self._restorers.append((restore_object, arguments))

    def _save_ring(self, ring: Ring) -> Iterable[object]:
        self.add_restorer(ring.restore_slots, ring.save_slots(ring in self._history_rings))
        return ()


# Each saver adds the restorers of one object, and returns the objects that it refers to.
type _Saver = Callable[[Snapshot, Any], Iterable[object]]


def _save_dict(snapshot: Snapshot, mapping: dict[Any, Any]) -> Iterable[object]:
    snapshot.add_restorer(_refill, mapping.clear, mapping.update, dict(mapping))
    return [*mapping, *mapping.values()]


def _save_collection(snapshot: Snapshot, items: Any) -> Iterable[object]:
    add_items = items.update if isinstance(items, set) else items.extend
    snapshot.add_restorer(_refill, items.clear, add_items, list(items))
    return items


def _refill(clear: Callable[[], None], add_items: Callable[[Any], None], items: Any) -> None:
    clear()
    add_items(items)


def _save_buffer(snapshot: Snapshot, buffer: Any) -> Iterable[object]:
    snapshot.add_restorer(operator.setitem, buffer, slice(None), buffer[:])
    return ()


def _save_array(snapshot: Snapshot, values: np.ndarray) -> Iterable[object]:
    if isinstance(values.base, np.ndarray | bytearray | memoryview):
        return (values.base,)
    if not (values.flags.writeable and values.size):
        return ()
    if values.dtype.names and values.flags.c_contiguous:  # NumPy would copy the fields one by one
        values = values.reshape(-1).view(np.uint8)
    snapshot.add_restorer(np.copyto, values, values.copy())
    return values.ravel().tolist() if values.dtype.hasobject else ()


def _save_bit_generator(snapshot: Snapshot, bit_generator: np.random.BitGenerator) -> Iterable[object]:
    snapshot.bit_generators.append(bit_generator)
    snapshot.add_restorer(setattr, bit_generator, "state", bit_generator.state)
    return ()


def _save_pickle_state(snapshot: Snapshot, value: Any) -> Iterable[object]:
    snapshot.add_restorer(value.__setstate__, value.__getstate__())
    return ()


def _save_cell(snapshot: Snapshot, cell: types.CellType) -> Iterable[object]:
    with contextlib.suppress(ValueError):  # the variable is not assigned yet
        snapshot.add_restorer(setattr, cell, "cell_contents", cell.cell_contents)
        return (cell.cell_contents,)
    return ()


def _save_instance(slot_names: list[str], snapshot: Snapshot, instance: Any) -> Iterable[object]:
    slots = {name: getattr(instance, name) for name in slot_names if hasattr(instance, name)}
    for name, value in slots.items():
        snapshot.add_restorer(_restore_slot, instance, name, value)
    if attributes := getattr(instance, "__dict__", {}):
        snapshot.add_restorer(_restore_attributes, attributes, dict(attributes))
    elif hasattr(instance, "__dict__"):
        snapshot.add_restorer(attributes.clear)
    referents = list(slots.values())
    for name, value in attributes.items():
        if type(value) is itertools.count:  # it cannot be rewound, so it is replaced. Only its repr shows its state
            arguments = ast.literal_eval(f"[{repr(value).removeprefix('count(').removesuffix(')')}]")
            snapshot.add_restorer(_restore_counter, attributes, name, arguments)
        elif type(value) not in _SCALAR_TYPES:
            referents.append(value)
    return referents


def _restore_counter(attributes: dict[str, Any], name: str, arguments: list[Any]) -> None:
    attributes[name] = itertools.count(*arguments)


def _restore_slot(instance: object, name: str, value: object) -> None:
    if getattr(instance, name, None) is not value:  # so that a frozen instance is never assigned to
        setattr(instance, name, value)


def _restore_attributes(attributes: dict[str, Any], saved_attributes: dict[str, Any]) -> None:
    """`dict.clear` would end the sharing of keys with other instances, which makes every attribute slower."""
    attributes.update(saved_attributes)
    if len(attributes) > len(saved_attributes):
        for name in attributes.keys() - saved_attributes.keys():
            del attributes[name]


def _save_with_methods(snapshot: Snapshot, instance: Any) -> Iterable[object]:
    snapshot.add_restorer(instance.restore_state, instance.save_state())
    return ()


def _save_mujoco_data(snapshot: Snapshot, data: Any) -> Iterable[object]:
    snapshot.add_restorer(sys.modules["mujoco"].mj_copyData, data, data.model, copy.copy(data))
    return ()


def _refuse_object(snapshot: Snapshot, value: object) -> Iterable[object]:
    raise UnsupportedStateError(
        f"cannot save the state of a {type(value).__module__}.{type(value).__qualname__}. Give the class that holds "
        "it, such as your driver, the methods save_state() and restore_state(state)"
    )


def _refuse_worker(snapshot: Snapshot, worker: PluginWorker) -> Iterable[object]:
    raise UnsupportedStateError("cannot save the state of a plug-in with rate_hz, since it runs in another process")


def _skip_object(snapshot: Snapshot, value: object) -> Iterable[object]:
    return ()


_SAVERS: list[tuple[Any, _Saver]] = [
    (_CONSTANT_TYPES, _skip_object),
    (Ring, Snapshot._save_ring),
    (PluginWorker, _refuse_worker),
    (dict, _save_dict),
    (list | set | collections.deque, _save_collection),
    (tuple | frozenset, lambda snapshot, items: items),
    (types.MappingProxyType, lambda snapshot, mapping: mapping.values()),
    (bytearray | array.array, _save_buffer),
    (memoryview, lambda snapshot, view: (view.obj,)),
    (np.ndarray, _save_array),
    (np.generic, lambda snapshot, record: (record.base,)),
    (np.random.Generator, lambda snapshot, generator: (generator.bit_generator,)),
    (np.random.BitGenerator, _save_bit_generator),
    (np.random.RandomState | random.Random, _save_pickle_state),
    (types.FunctionType, lambda snapshot, function: function.__closure__ or ()),
    (types.CellType, _save_cell),
    (types.MethodType | types.BuiltinMethodType | types.MethodWrapperType, lambda snapshot, method: (method.__self__,)),
    (functools.partial, lambda snapshot, partial: (partial.func, partial.args, partial.keywords)),
    (types.SimpleNamespace, functools.partial(_save_instance, [])),
]
_SAVERS_BY_NAME: dict[str, _Saver] = {
    "mujoco._structs.MjData": _save_mujoco_data,
    "mujoco._structs.MjModel": _skip_object,
}


@functools.cache
def _select_saver(object_type: type) -> _Saver:
    if hasattr(object_type, "save_state") and hasattr(object_type, "restore_state"):
        return _save_with_methods
    for saved_types, saver in _SAVERS:
        if issubclass(object_type, saved_types):
            return saver
    if object_type.__module__.partition(".")[0] in _CONSTANT_PACKAGES:
        return _skip_object
    namespaces = [vars(base) for base in object_type.__mro__[:-1]]
    has_native_state = any(isinstance(names.get("__new__"), types.BuiltinMethodType) for names in namespaces)
    is_native = has_native_state or not object_type.__flags__ & _HEAP_TYPE_FLAG
    if is_native and object_type is not object and not issubclass(object_type, msgspec.Struct):
        return _SAVERS_BY_NAME.get(f"{object_type.__module__}.{object_type.__qualname__}", _refuse_object)
    members = (item for names in namespaces for item in names.items())
    slot_names = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    return functools.partial(_save_instance, slot_names)
