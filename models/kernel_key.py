"""The cache key of a kernel: a digest of everything that numba compiles into it.

numba freezes the globals and closure variables that a kernel reads, and links the kernels that it calls. The key is
computed from those objects in memory, so it does not depend on how they were imported, or on which file defines them.
"""

import enum
import hashlib
import os
import sys
import weakref
from collections.abc import Iterable
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.types.containers import BaseTuple
from numba.core.types.misc import ClassInstanceType

_VERSIONED_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
"""The key holds their versions, so an object from one of them is identified by its name."""
_LITERAL_TYPES = {bool, int, float, complex, str, bytes, slice, NoneType, EllipsisType}
_first_digests: weakref.WeakKeyDictionary[FunctionType, str] = weakref.WeakKeyDictionary()


class UncacheableError(Exception):
    """The kernel depends on an object whose effect on the machine code the key cannot capture."""


def compute_key(dispatcher: Dispatcher, argument_types: tuple[types.Type, ...], salt: bytes) -> str:
    """Return the key of `dispatcher` compiled for `argument_types` on this CPU, or raise `UncacheableError`."""
    versions = (sys.version, numba.__version__, np.__version__, llvmlite.__version__)
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and "CACHE" not in item[0])
    target = dispatcher.targetctx.codegen().magic_tuple()
    return _compute_digest((salt, versions, settings, target, _Describer().describe((dispatcher, argument_types))))


def _compute_digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


class _Describer:
    """Converts an object to nested literals whose `repr` is the same in every process."""

    def __init__(self) -> None:
        self._digests: dict[FunctionType, str] = {}

    def describe(self, value: Any) -> object:
        if type(value) in _LITERAL_TYPES:
            return value
        match value:
            case tuple() | list():
                named_class = self.describe(type(value)) if hasattr(value, "_fields") else None
                return named_class, [self.describe(item) for item in value]
            case Dispatcher():
                return self._digest_function(value.py_func), self.describe((value.targetoptions, value.locals))
            case _Intrinsic():
                return self._digest_function(value._defn)
            case enum.Enum():
                return self.describe(type(value)), value.name
            case enum.EnumType():
                members = {name: member.value for name, member in value.__members__.items()}  # type: ignore[var-annotated]
                return value.__module__, value.__qualname__, self.describe(members)
            case type() if hasattr(value, "_fields"):
                return value.__module__, value.__qualname__, self.describe((value._fields, value._field_defaults))  # type: ignore[attr-defined]
            case np.ndarray() | np.generic():
                flags = (value.flags.c_contiguous, value.flags.f_contiguous)
                return repr(value.dtype), value.shape, flags, hashlib.sha256(value.tobytes()).hexdigest()
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in value)
            case dict():
                return self.describe(list(value.items()))
            case CodeType():
                parameters = (value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames)
                return (
                    value.co_code,
                    value.co_exceptiontable,
                    value.co_names,
                    parameters,
                    self.describe(value.co_consts),
                )
            case BaseTuple():
                return self.describe((getattr(value, "instance_class", None), tuple(value.types)))
            case types.Dispatcher() | ClassInstanceType():
                raise UncacheableError(f"an argument has the type {value}")
            case types.Type():
                return str(value)
            case np.dtype():
                return repr(value)
        return _get_library_name(value)

    def _digest_function(self, function: FunctionType) -> str:
        if function not in self._digests:
            self._digests[function] = function.__qualname__  # terminates recursion
            names = _collect_names(function.__code__)
            variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            definition = self.describe((function.__code__, function.__defaults__, function.__kwdefaults__))
            values = self._describe_variables([*variables.items(), *enumerate(cells)], names, ())
            digest = _compute_digest((function.__module__, function.__qualname__, definition, values))
            # Code that this process has already compiled keeps the earlier values, and its callers would link it.
            if _first_digests.setdefault(function, digest) != digest:
                raise UncacheableError(f"a global that {function.__qualname__} reads changed after its first use")
            self._digests[function] = digest
        return self._digests[function]

    def _describe_variables(
        self, variables: Iterable[tuple[object, Any]], names: list[str], parents: tuple[ModuleType, ...]
    ) -> list[object]:
        """Describe each (name, value). Of a module, describe the attributes that are in `names`."""
        descriptions: list[object] = []
        for name, value in variables:
            if not isinstance(value, ModuleType):
                descriptions.append((name, self.describe(value)))
            elif value in parents or _is_versioned(value.__name__):
                descriptions.append((name, value.__name__))
            else:
                attributes = [
                    (attribute, getattr(value, attribute)) for attribute in names if hasattr(value, attribute)
                ]
                descriptions.append((name, self._describe_variables(attributes, names, (*parents, value))))
        return descriptions


def _collect_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (_collect_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return sorted(set(code.co_names).union(*nested))


def _is_versioned(module_name: str) -> bool:
    return module_name.partition(".")[0] in _VERSIONED_PACKAGES


def _get_library_name(value: Any) -> str:
    module_name = getattr(value, "__module__", None) or ""
    name = getattr(value, "__qualname__", "")
    if not (_is_versioned(module_name) and getattr(sys.modules.get(module_name), name, None) is value):
        raise UncacheableError(f"it uses {value!r}, which is neither a kernel nor a constant")
    return f"{module_name}.{name}"
