"""The options of `steadyhand study` that go with `--live`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from ...options import endpoint_option


class LiveOptions(NamedTuple):
    participant_id: str
    is_rehearsal: bool
    endpoint: str | None
    port: int
    open_page: bool


def add_live_options(command: Callable[..., None]) -> Callable[..., None]:
    """`command` receives them as `live`, which is None without `--live`."""

    @click.option("--live", "is_live", is_flag=True, help="Run the [task] with one participant, on a running daemon.")
    @click.option("--participant", "participant_id", metavar="ID", help="With --live. The same ID resumes.")
    @click.option("--rehearse", "is_rehearsal", is_flag=True, help="With --live, let the operator model do the task.")
    @endpoint_option
    @click.option(
        "--port", type=click.IntRange(0, 65535), default=0, help="With --live, the page's. 0 is any free one."
    )
    @click.option("--open/--no-open", "open_page", default=True, help="With --live, open the page in a browser.")
    @functools.wraps(command)
    def run_command(is_live: bool, **arguments: Any) -> None:
        context = click.get_current_context()
        options = LiveOptions(*(arguments.pop(name) for name in LiveOptions._fields))
        if is_live and options.participant_id is None:
            raise click.UsageError("--live needs --participant ID")
        for parameter in context.command.params:
            is_given = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
            if is_given and not is_live and parameter.name in LiveOptions._fields:
                raise click.UsageError(f"{parameter.opts[0]} needs --live")
        command(live=options if is_live else None, **arguments)

    return run_command
