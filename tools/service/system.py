"""The changes to the system that install and remove the service."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...daemon.loop.shutdown import compute_exit_timeout_s
from . import rig_copy, unit
from .driver_copy import BYTECODE_DIRECTORY, locate_driver_packages
from .installation import ORIGIN, list_client_keys, plan_installation

USER = "steadyhand"
CONFIG_DIRECTORY = Path("/etc/steadyhand")
STATE_DIRECTORY = Path("/var/lib/steadyhand")
_CACHE_DIRECTORY = Path("/var/cache/steadyhand")
_UNIT_PATH = Path("/etc/systemd/system") / unit.NAME
_UDEV_RULES_PATH = Path("/etc/udev/rules.d/99-steadyhand.rules")
_SYSUSERS_PATH = Path("/etc/sysusers.d/steadyhand.conf")
_SYSUSERS_TEXT = f'u {USER} - "Steadyhand robot control" {STATE_DIRECTORY}\nm {USER} dialout\nm {USER} video\n'
_PACKAGES = {"systemctl": "systemd", "systemd-sysusers": "systemd", "userdel": "passwd", "udevadm": "udev"}


@dataclass(frozen=True)
class InstallResult:
    archive_directory: Path | None
    """Where the replaced configuration was moved."""
    endpoint: str | None
    kept_settings: list[str]
    client_key_names: list[str]
    revoked_key_names: list[str]


class ServiceInstaller:
    def __init__(self, root: Path, is_live: bool) -> None:
        """`is_live` means that `root` is the running system, so systemd and udev are notified of changes."""
        self._root = root
        self._is_live = is_live

    def resolve_path(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def is_running(self) -> bool:
        return self._is_live and self._run_command("systemctl", "is-active", unit.NAME, check=False) == "active"

    def install_service(
        self, rig_name: str | None, settings: Sequence[str], endpoint: str | None, unset_keys: Sequence[str] = ()
    ) -> InstallResult:
        """All inputs are validated before any change. With `endpoint` None, the installed endpoint is kept."""
        config_directory = self.resolve_path(CONFIG_DIRECTORY)
        installation = plan_installation(config_directory, rig_name, settings, unset_keys)
        rig = installation.rig
        files = installation.files
        endpoint = None if endpoint == "ipc" else endpoint or unit.read_tcp_endpoint(self.resolve_path(_UNIT_PATH))
        unit_text = unit.render_unit(
            rig.recording.folder, endpoint, locate_driver_packages(rig), compute_exit_timeout_s(rig)
        )
        if endpoint and not rig.daemon.keys:
            raise InputError(
                f"{endpoint}: TCP needs keys. Make them with `steadyhand keys` and set daemon.keys, "
                "or give --endpoint ipc"
            )
        paths = (path for path in config_directory.rglob("*") if path.is_file() and path != config_directory / ORIGIN)
        paths = (path for path in paths if path.parent.name != BYTECODE_DIRECTORY)  # from loading an installed driver
        installed_files = {path.relative_to(config_directory): path.read_bytes() for path in paths}
        if self._is_live and not self._run_command("systemctl", "show", "--property=Version", check=False):
            raise InputError("systemd is not running this machine; start the daemon with `steadyhand run`")

        write_atomically(self.resolve_path(_SYSUSERS_PATH), _SYSUSERS_TEXT.encode())
        self._run_command("systemd-sysusers", f"--root={self._root}", str(self.resolve_path(_SYSUSERS_PATH)))
        owner = self._look_up_id("passwd"), self._look_up_id("group")
        archive_directory = None
        if installed_files != files:
            archive_directory = self._archive_config()
            config_directory.mkdir(parents=True, exist_ok=True)
            if rig_copy.SECRET_KEY_PATH in files:
                (config_directory / rig_copy.SECRET_KEY_PATH.parent).mkdir(mode=0o700)
                os.chown(config_directory / rig_copy.SECRET_KEY_PATH.parent, *owner)
            for name, data in files.items():
                write_atomically(config_directory / name, data)
        write_atomically(config_directory / ORIGIN, msgspec.json.format(msgspec.json.encode(installation.origin)))
        if rig.recording.folder and not (recording_directory := self.resolve_path(rig.recording.folder)).exists():
            recording_directory.mkdir(mode=0o750, parents=True)  # an existing directory keeps its owner
            os.chown(recording_directory, *owner)
        write_atomically(
            self.resolve_path(_UDEV_RULES_PATH), (unit.TEMPLATE_DIRECTORY / _UDEV_RULES_PATH.name).read_bytes()
        )
        write_atomically(self.resolve_path(_UNIT_PATH), unit_text.encode())
        self._run_command("systemctl", f"--root={self._root}", "enable", unit.NAME)
        if self._is_live:
            self._reload_daemons()
            self._run_command("systemctl", "start", "--no-block", unit.NAME)
        key_names = list_client_keys(files)
        revoked_names = [
            name
            for name in list_client_keys(installed_files)
            if installed_files[rig_copy.CLIENT_KEYS / name] not in files.values()
        ]
        return InstallResult(archive_directory, endpoint, installation.kept_settings, key_names, revoked_names)

    def remove_service(self) -> Path | None:
        if not (self.resolve_path(_UNIT_PATH).exists() or self.resolve_path(_SYSUSERS_PATH).exists()):
            raise InputError(f"the service is not installed: there is no {self.resolve_path(_UNIT_PATH)}")
        if self.resolve_path(_UNIT_PATH).exists():
            if self._is_live:
                self._run_command("systemctl", "stop", unit.NAME)
            self._run_command("systemctl", f"--root={self._root}", "disable", unit.NAME)
        owned_directories = [
            self.resolve_path(STATE_DIRECTORY),
            *map(self.resolve_path, unit.read_writable_directories(self.resolve_path(_UNIT_PATH))),
        ]
        archive_directory = self._archive_config()
        uid = self._look_up_id("passwd")
        gid = self._look_up_id("group")
        if uid >= 0:
            self._run_command("userdel", *(() if self._is_live else ("--prefix", str(self._root))), USER)
            for directory in owned_directories:
                _chown_to_root(directory, uid, gid if self._look_up_id("group") < 0 else -1)
        for path in (_UNIT_PATH, _UDEV_RULES_PATH, _SYSUSERS_PATH):
            self.resolve_path(path).unlink(missing_ok=True)
        shutil.rmtree(self.resolve_path(_CACHE_DIRECTORY), ignore_errors=True)
        if self._is_live:
            self._reload_daemons()
        return archive_directory

    def _archive_config(self) -> Path | None:
        """Move the rig and its calibrations, which are user data, into the state directory. Returns the new path."""
        if not self.resolve_path(CONFIG_DIRECTORY).exists():
            return None
        self.resolve_path(STATE_DIRECTORY).mkdir(mode=0o750, parents=True, exist_ok=True)
        archive_directory = Path(
            tempfile.mkdtemp(prefix=f"rig_{datetime.now():%Y-%m-%d}_", dir=self.resolve_path(STATE_DIRECTORY))
        )
        archive_directory.rmdir()
        return Path(shutil.move(self.resolve_path(CONFIG_DIRECTORY), archive_directory))

    def _reload_daemons(self) -> None:
        self._run_command("systemctl", "daemon-reload")
        if shutil.which("udevadm"):
            self._run_command("udevadm", "control", "--reload", check=False)

    def _look_up_id(self, database: str) -> int:
        """Return the service's ID in `database` ("passwd" or "group"), or -1. The `pwd` module would ignore `root`."""
        with contextlib.suppress(FileNotFoundError):
            for line in self.resolve_path(Path("/etc", database)).read_bytes().splitlines():
                if line.startswith(f"{USER}:".encode()):
                    return int(line.split(b":")[2])
        return -1

    def _run_command(self, *command: str, check: bool = True) -> str:
        try:
            result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        except FileNotFoundError:
            raise InputError(f"{command[0]} was not found; install the package {_PACKAGES[command[0]]}") from None
        if check and result.returncode:
            raise InputError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
        return result.stdout.strip()


def _chown_to_root(directory: Path, uid: int, gid: int) -> None:
    """Transfer files of `uid` or `gid` to root. Otherwise the next account to get those IDs would own them."""
    for _, subdirectories, files, descriptor in os.fwalk(directory) if directory.is_dir() else ():
        for name in (".", *subdirectories, *files):
            file_status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
            owner = 0 if file_status.st_uid == uid else -1, 0 if file_status.st_gid == gid else -1
            if owner != (-1, -1):
                os.chown(name, *owner, dir_fd=descriptor, follow_symlinks=False)
