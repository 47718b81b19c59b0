"""Faster equivalents of the functions in which numba's analysis and type inference spend most of their time."""

from typing import Any

from numba.core import ir, targetconfig, types

_CONTAINER_TYPES = (ir.Inst, list, tuple, dict)
_resolve_call_type = types.Function.get_call_type
_call_types: dict[tuple[Any, ...], tuple[Any, Any]] = {}


def _get_call_type(function: Any, context: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """numba tries each template of an operator or a library function again for each use, in each pass."""
    flags = targetconfig.ConfigStack.top_or_none()
    key = (function, context, tuple(arguments), tuple(keywords.items()), flags and flags.copy())
    if key not in _call_types:
        signature = _resolve_call_type(function, context, arguments, keywords)
        _call_types[key] = signature, function.get_impl_key(signature)
    signature, implementation_key = _call_types[key]
    function._impl_keys[signature.args] = implementation_key  # differs with `flags`
    return signature


def _list_variables(instruction: ir.Inst, value: Any) -> list[ir.Var]:
    """numba recurses into every attribute of `instruction`, although most are locations and constants."""
    variables = []
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, ir.Var):
            variables.append(item)
        elif isinstance(item, _CONTAINER_TYPES):
            variables += item.list_vars() if isinstance(item, ir.Inst) else _list_variables(instruction, item)
    return variables


def _get_flag_values(flags: Any) -> dict[str, Any]:
    """numba reads each flag through its property, whenever it compares two sets of flags."""
    return {name: option._default for name, option in flags.options.items()} | flags._values


types.Function.get_call_type = _get_call_type  # type: ignore[assignment]
ir.Inst._rec_list_vars = _list_variables
targetconfig.TargetConfig.values = _get_flag_values
