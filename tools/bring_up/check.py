"""`steadyhand check`: every finding about a rig's machine and devices, each with its fix."""

import click

from ...daemon.system import child_process
from ..options import json_option, print_json, rig_argument, set_option

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command(epilog="Example: steadyhand check bench.toml")
@rig_argument
@set_option
@json_option
def command(rig_name: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Test this machine and each of RIG's devices, and say how to fix what is wrong. Nothing moves or is powered.

    Stop the daemon first, since it owns the devices. Exits 1 if there is an error.
    """
    child_process.get_fork_context()  # first, so that the fork server's imports run in parallel with this process's
    from ...configs.rig import load_rig
    from .rig_check import check_rig

    rig = load_rig(rig_name, settings)
    findings = []
    current_part = ""
    for part, finding in check_rig(rig):
        findings.append({"part": part, **finding._asdict()})
        if not as_json:
            if part != current_part:
                click.secho(current_part := part, bold=True)
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            click.echo(f"  {level}{finding.subject}: {finding.text}")
            if finding.fix:
                click.echo(f"{'':<10}Fix: {finding.fix}")
    error_count, warning_count = (sum(entry["level"] == level for entry in findings) for level in ("error", "warning"))
    if as_json:
        print_json({"ok": not error_count, "findings": findings})
    else:
        click.echo(
            f"\n{rig.name} is {'not ' if error_count else ''}ready. Errors: {error_count}. Warnings: {warning_count}."
        )
    if error_count:
        raise SystemExit(1)
