"""`steadyhand reference`: every rig key, from the schema. docs/rig.md is its output."""

import json
import typing
from collections.abc import Iterator

import click
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ..configs.drivers import DRIVERS
from ..configs.rig import BUILT_IN_RIGS, Rig
from ..configs.schema import format_table_header, get_table_type
from ..configs.section import Section

_PREFACE = f"""\
# Rig reference

A rig is one TOML file in SI units, saved as UTF-8, of up to 1 MiB. A device is on the bench if its table is in the
file. `steadyhand init` writes one with comments, and `steadyhand reference` prints this page from the schema.

Wherever a command takes a rig, give a path or a built-in name: {", ".join(f"`{name}`" for name in BUILT_IN_RIGS)}.
`--set KEY=VALUE` overrides a key, as in `--set continuum.rate_hz=500`. A relative path starts from the rig's directory,
or in `--set` from the working directory. An unknown key is refused, with the nearest valid one.
"""
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def render_reference() -> str:
    return "\n".join([_PREFACE, *_render_table("", Rig, None, "")]).rstrip() + "\n"


def _render_table(path: str, model: type[Section], defaults: object, description: str) -> Iterator[str]:
    yield from (f"## `{format_table_header(path, defaults)}`", "", description, "") if path else ()
    fields = model.get_all_fields()
    tables = {name: table_model for name, field in fields.items() if (table_model := get_table_type(field.annotation))}
    if len(tables) < len(fields):
        yield from ("| Key | Default | Allowed | Meaning |", "|---|---|---|---|")
    for name, field in fields.items():
        if name not in tables:
            default = (
                "required"
                if field.is_required()
                else _format_value(getattr(defaults, name, field.get_default(call_default_factory=True)))
            )
            allowed = (
                ", ".join(map(_format_value, DRIVERS[path])) if name == "driver" else _format_allowed_values(field)
            )
            yield f"| `{name}` | {default} | {allowed} | {_format_description(field)} |"
    yield ""
    for name, table_model in tables.items():
        field = fields[name]
        yield from _render_table(f"{path}.{name}".lstrip("."), table_model, field.default, _format_description(field))


def _format_description(field: FieldInfo) -> str:
    return " ".join((field.description or "").split()).replace("|", "\\|")


def _format_value(value: object) -> str:
    rounded = json.loads(json.dumps(to_jsonable_python(value)), parse_float=lambda text: float(f"{float(text):.6g}"))
    return "" if value is None else f"`{json.dumps(rounded)}`"


def _format_allowed_values(field: FieldInfo) -> str:
    annotations = [field.annotation]
    limits = list(field.metadata)
    descriptions: list[str] = []
    while annotations:
        annotation = annotations.pop(0)
        if typing.get_origin(annotation) is typing.Literal:
            descriptions += map(_format_value, typing.get_args(annotation))
        elif isinstance(annotation, FieldInfo):
            limits += annotation.metadata
        else:
            annotations += typing.get_args(annotation)
    descriptions += [
        f"{sign} {getattr(limit, key):g}" for key, sign in _BOUNDS.items() for limit in limits if hasattr(limit, key)
    ]
    return ", ".join(dict.fromkeys(descriptions))


@click.command(epilog="Example: steadyhand reference | grep tension")
def command() -> None:
    """Print every rig key with its default, range and meaning, as Markdown."""
    click.echo(render_reference(), nl=False)
