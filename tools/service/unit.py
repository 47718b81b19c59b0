"""Renders the systemd unit from its template, for this Python and this rig."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from ...configs.errors import InputError
from ...daemon.system.child_process import EXIT_TIMEOUT_S

TEMPLATE_DIRECTORY = Path(__file__).parents[2] / "systemd"
NAME = "steadyhand.service"
_RECORDER_EXIT_TIMEOUT_S = 15.0
_HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by ProtectHome and PrivateTmp


def render_unit(
    recording_directory: Path | None,
    endpoint: str | None,
    driver_packages: Iterable[Path] = (),
    exit_timeout_s: float = EXIT_TIMEOUT_S,
) -> str:
    lines = [f"ExecStart={_quote_path(sys.executable)} -I -m steadyhand run /etc/steadyhand/rig.toml"]
    install_directories = {
        Path(sys.prefix),
        Path(sys.base_prefix),
        TEMPLATE_DIRECTORY.resolve().parent,
        *driver_packages,
    }
    for directory in sorted(install_directories):
        if any(map(directory.is_relative_to, _HIDDEN_DIRECTORIES)) and not install_directories.intersection(
            directory.parents
        ):
            lines.append(f"BindReadOnlyPaths={_quote_path(directory)}")
    if recording_directory:  # the prefix "-" lets the service start while the directory is missing
        lines.append(f"ReadWritePaths={_quote_path(f'-{recording_directory}')}")
        if any(map(recording_directory.is_relative_to, _HIDDEN_DIRECTORIES)):
            lines.append(f"BindPaths={_quote_path(f'-{recording_directory}')}")
    text = re.sub(
        r"(?m)^ExecStart=.*", lambda _: "\n".join(lines), (TEMPLATE_DIRECTORY / NAME).read_text(encoding="utf-8")
    )
    text = re.sub(r"(?m)^(Timeout(?:Abort|Stop)Sec)=.*", rf"\1={exit_timeout_s + _RECORDER_EXIT_TIMEOUT_S:.0f}", text)
    if endpoint:
        if not re.fullmatch(r"tcp://[\w.*:\[\]-]+:\d+", endpoint):
            raise InputError(f"--endpoint {endpoint!r}: expected tcp://ADDRESS:PORT or ipc")
        text = re.sub(r"(?m)^(Environment=STEADYHAND_ENDPOINT=).*", lambda match: match[1] + endpoint, text)
    return text


def read_tcp_endpoint(unit_path: Path) -> str | None:
    """Returns the endpoint that `render_unit` wrote into the unit at `unit_path`, if any."""
    return next(iter(_find_in_unit(unit_path, r"Environment=STEADYHAND_ENDPOINT=(tcp://.*)")), None)


def read_writable_directories(unit_path: Path) -> list[Path]:
    """Returns the `ReadWritePaths` that `render_unit` wrote into the unit at `unit_path`."""
    return [Path(path.replace("%%", "%")) for path in _find_in_unit(unit_path, r'ReadWritePaths="-?(.*)"')]


def _find_in_unit(unit_path: Path, line_pattern: str) -> list[str]:
    return re.findall(f"(?m)^{line_pattern}$", unit_path.read_text(encoding="utf-8") if unit_path.exists() else "")


def _quote_path(path: Path | str) -> str:
    if re.search(r"""["'\\$:\x00-\x1f\x7f]""", str(path)):
        raise InputError(
            f"{str(path)!r}: systemd cannot take a path with quotes, a colon, a backslash or a dollar sign"
        )
    return '"' + str(path).replace("%", "%%") + '"'
