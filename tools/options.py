"""Options and output that commands share."""

import math
from pathlib import Path
from typing import Any

import click
import msgspec

device_option = click.option(
    "--device", "device_name", metavar="NAME", help="The device's name in the rig, if it has several of that kind."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
rig_argument = click.argument("rig_name", metavar="[RIG]", default="sim-lab")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a rig key, as in continuum.rate_hz=500."
)
endpoint_option = click.option(
    "--endpoint", envvar="STEADYHAND_ENDPOINT", show_envvar=True, help="The daemon's command socket."
)
PATH = click.Path(path_type=Path)


class _FiniteFloatRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


POSITIVE = _FiniteFloatRange(min=0, min_open=True)

track_argument = click.argument("path", metavar="TRACK", type=PATH)
rate_option = click.option("--rate", "rate_hz", type=POSITIVE, help="The sample rate in Hz, if the track has none.")
unit_option = click.option("--unit", help="m, cm, mm or um, if the track's header has no unit.  [default: mm]")
marker_option = click.option("--marker", metavar="NAME|NUMBER", help="One of the track's markers, counted from 1.")
columns_option = click.option("--columns", metavar="T,X,Y,Z", help="The track's columns, by name or number from 1.")
start_option = click.option("--start", default=-math.inf, show_default=False, help="From this many seconds in.")
end_option = click.option("--end", default=math.inf, show_default=False, help="Up to this many seconds in.")


def print_json(document: object) -> None:
    """Print `document` as JSON. NumPy values are converted to built-in types, and NaN to null."""
    click.echo(msgspec.json.format(msgspec.json.encode(document, enc_hook=_convert_to_builtin)))


def _convert_to_builtin(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()
