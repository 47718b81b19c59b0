"""Installing and removing, on a scratch root."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.loop.shutdown import compute_exit_timeout_s, compute_settle_timeout_s
from steadyhand.daemon.system.child_process import EXIT_TIMEOUT_S
from steadyhand.daemon.system.realtime import MAX_PRIORITY
from steadyhand.tools.cli import main
from steadyhand.tools.service import unit
from steadyhand.tools.service.system import ServiceInstaller

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make users")
RIG_TEXT = """# Bench 2, by the window.
[continuum]
calibration = "../cal/tendons.toml"  # from Monday
[camera]
[servo]
predictor = "own.py:Mine"
[daemon]
keys = "keys"
"""


def run_cli(*arguments, expected_exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def rig(tmp_path):
    for name, text in {
        "lab/bench.toml": RIG_TEXT,
        "lab/own.py": "import gains\nclass Mine: ...",
        "lab/gains.py": "GAIN = 2",
        "cal/tendons.toml": "# zeros",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    run_cli("keys", tmp_path / "lab/keys", "laptop")
    return tmp_path / "lab/bench.toml"


def run_systemd_analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


@needs_systemd
@pytest.mark.parametrize("fitted", [False, True])
def test_unit_passes_systemd_verify_and_security_threshold(tmp_path, fitted):
    text = unit.render_unit(Path("/home/a b/100% runs"), "tcp://127.0.0.1:5555") if fitted else None
    (path := tmp_path / unit.NAME).write_text(text or (unit.TEMPLATE_DIRECTORY / unit.NAME).read_text())
    verified = run_systemd_analyze("verify", path)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert run_systemd_analyze("security", "--offline=true", "--threshold=25", path).returncode == 0


@needs_systemd
def test_hardening_permits_required_capabilities():
    path = unit.TEMPLATE_DIRECTORY / unit.NAME
    is_restricted = {
        row["json_field"]: row["set"]
        for row in json.loads(run_systemd_analyze("security", "--offline=true", "--json=short", path).stdout)
    }
    required_capabilities = ("MemoryDenyWriteExecute", "RestrictRealtime", "PrivateDevices", "PrivateNetwork")
    assert not any(is_restricted[name] for name in required_capabilities)
    settings = dict(line.split("=", 1) for line in path.read_text().splitlines() if line[:1].isupper())
    assert int(settings["LimitRTPRIO"]) >= MAX_PRIORITY and settings["LimitMEMLOCK"] == "infinity"


def test_unit_always_restarts_tolerates_missing_disk_and_has_sufficient_stop_timeout():
    lines = unit.render_unit(Path("/home/runs"), None).splitlines()
    settings = dict(line.split("=", 1) for line in lines if line[:1].isupper())
    assert {"Wants=network-online.target", "After=network-online.target", "StartLimitIntervalSec=0"} <= set(lines)
    assert not settings.keys() & {"RestartPreventExitStatus", "RequiresMountsFor"}
    assert settings["ReadWritePaths"] == settings["BindPaths"] == '"-/home/runs"'
    assert min(float(settings["TimeoutStopSec"]), float(settings["TimeoutAbortSec"])) > EXIT_TIMEOUT_S >= 60


@needs_systemd
@needs_root
def test_stop_timeouts_cover_a_long_robot_relaxing(root):
    settings = ["continuum.backbone.length_m=0.5", "continuum.limits.relax_speed_m_s=0.005"]
    rig = load_rig("sim-continuum", settings)
    tip_travel_m = rig.continuum.limits.bend_rad * 0.5 / 2
    assert compute_exit_timeout_s(rig) > compute_settle_timeout_s(rig.continuum) > tip_travel_m / 0.005 > 75
    ServiceInstaller(root, is_live=False).install_service("sim-continuum", settings, None)
    timeouts_s = re.findall(r"Timeout(?:Stop|Abort)Sec=(\d+)", (root / "etc/systemd/system" / unit.NAME).read_text())
    assert len(timeouts_s) == 2 and min(map(int, timeouts_s)) > compute_exit_timeout_s(rig) + 10


def test_python_in_home_directory_is_bind_mounted(monkeypatch):
    monkeypatch.setattr(sys, "prefix", "/home/ada/venv")
    assert 'BindReadOnlyPaths="/home/ada/venv"\n' in unit.render_unit(None, None)


@needs_systemd
@needs_root
def test_installed_rig_is_self_contained_and_keeps_comments(root, rig):
    umask = os.umask(0o077)
    try:
        run_cli("service", "install", rig, "--root", root, "--set=continuum.rate_hz=500")
    finally:
        os.umask(umask)
    shutil.rmtree(rig.parent)
    config = root / "etc/steadyhand"
    installed = load_rig(config / "rig.toml")
    text = (config / "rig.toml").read_text()
    assert (installed.name, installed.continuum.rate_hz) == ("bench", 500)
    assert "# Bench 2, by the window." in text and "# from Monday" in text
    assert installed.continuum.calibration.read_text() == "# zeros"
    assert (config / "servo.predictor/gains.py").read_text() == "GAIN = 2"
    assert installed.continuum.calibration.stat().st_mode & 0o777 == 0o644
    assert installed.servo.predictor == f"{config}/servo.predictor/own.py:Mine"
    keys = installed.daemon.keys
    assert sorted(path.name for path in keys.rglob("*.key*")) == ["laptop.key", "server.key_secret"]
    assert keys.stat().st_mode & 0o777 == 0o700
    assert f"steadyhand:x:{keys.stat().st_uid}:" in (root / "etc/passwd").read_text()
    assert all(line.endswith("steadyhand") for line in (root / "etc/group").read_text().splitlines()[:2])
    assert (root / "etc/systemd/system/multi-user.target.wants" / unit.NAME).is_symlink()
    assert f'ExecStart="{sys.executable}"' in (root / "etc/systemd/system" / unit.NAME).read_text()


@needs_systemd
@needs_root
def test_reinstall_keeps_or_archives_rig(root, rig):
    installed = root / "etc/steadyhand/rig.toml"
    run_cli("service", "install", rig, "--root", root)
    installed.write_text(edited := installed.read_text() + "# edited in place\n")
    assert "is kept in" not in run_cli("service", "install", "--root", root) and installed.read_text() == edited
    assert "is kept in" in run_cli("service", "install", "sim-teleop", "--root", root)
    (archived_path,) = root.glob("var/lib/steadyhand/rig_*/rig.toml")
    assert archived_path.read_text() == edited and load_rig(installed).name == "sim-teleop"


def list_installed_keys(root):
    return sorted(path.stem for path in (root / "etc/steadyhand/keys/clients").glob("*"))


@needs_systemd
@needs_root
@pytest.mark.parametrize("names_rig", [True, False])
def test_reinstall_applies_deleted_and_added_keys(root, rig, names_rig):
    key_directory = rig.parent / "keys"
    arguments = ["service", "install", *[rig] * names_rig, "--root", root]
    run_cli("keys", key_directory, "tablet")
    run_cli("service", "install", rig, "--root", root)
    (key_directory / "clients/tablet.key").unlink()
    assert "Revoked: tablet.key." in run_cli(*arguments)
    assert list_installed_keys(root) == ["laptop"]
    run_cli("keys", key_directory, "desktop")
    run_cli(*arguments)
    assert list_installed_keys(root) == ["desktop", "laptop"]


@needs_systemd
@needs_root
def test_reinstall_without_rig_keeps_deletion_from_installed_keys_and_needs_no_originals(root, rig):
    run_cli("keys", rig.parent / "keys", "tablet")
    run_cli("service", "install", rig, "--root", root)
    (root / "etc/steadyhand/keys/clients/tablet.key").unlink()
    run_cli("service", "install", "--root", root)
    assert list_installed_keys(root) == ["laptop"]
    shutil.rmtree(rig.parent)
    run_cli("service", "install", "--root", root)
    assert list_installed_keys(root) == ["laptop"]


@needs_systemd
@needs_root
def test_reinstall_keeps_endpoint_and_settings_until_unset(root, rig, monkeypatch):
    def run_install(*arguments, expected_exit_code=0):
        return run_cli("service", "install", *arguments, "--root", root, expected_exit_code=expected_exit_code)

    unit_path = root / "etc/systemd/system" / unit.NAME
    installed_path = root / "etc/steadyhand/rig.toml"
    monkeypatch.chdir(rig.parent)
    Path("other.toml").write_text("# other")
    run_install(rig.name, "--endpoint=tcp://127.0.0.1:5555", "--set=continuum.calibration=other.toml")
    run_install("--set=continuum.rate_hz=500")
    monkeypatch.chdir(root)
    assert "continuum.rate_hz=500" in run_install(rig)
    continuum = load_rig(installed_path).continuum
    assert (continuum.rate_hz, continuum.calibration.read_text()) == (500, "# other")
    assert "STEADYHAND_ENDPOINT=tcp://127.0.0.1:5555\n" in unit_path.read_text()

    run_install(rig, "--unset=continuum.rate_hz")
    assert load_rig(installed_path).continuum.rate_hz == load_rig(rig).continuum.rate_hz
    assert "no such setting" in run_install(rig, "--unset=continuum.rate_hz", expected_exit_code=2)
    assert "--endpoint ipc" in run_install("sim-teleop", expected_exit_code=2)
    run_install("sim-teleop", "--endpoint=ipc")
    assert load_rig(installed_path).continuum is None
    assert "STEADYHAND_ENDPOINT=ipc://" in unit_path.read_text()


@needs_systemd
@needs_root
def test_remove_leaves_only_user_data(root, rig, tmp_path):
    run_cli("service", "install", rig, "--root", root, "--set=recording.folder=/data/runs")
    uid = (root / "data/runs").stat().st_uid
    outside = tmp_path / "outside"
    recording_paths = [root / "data/runs/a.mcap", root / "var/lib/steadyhand/recordings/b.mcap"]
    for path in (*recording_paths, root / "var/cache/steadyhand/kernel", outside):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("data")
        os.chown(path, uid, -1)
    (root / "data/runs/link").symlink_to(outside)

    run_cli("service", "remove", "--root", root)
    assert all(path.read_text() == "data" and path.stat().st_uid == 0 for path in recording_paths)
    assert outside.stat().st_uid == uid != 0
    assert load_rig(*root.glob("var/lib/steadyhand/rig_*/rig.toml")).continuum.calibration.read_text() == "# zeros"
    assert "steadyhand" not in (root / "etc/passwd").read_text()
    assert [path.relative_to(root) for path in root.rglob("*steadyhand*")] == [Path("var/lib/steadyhand")]
    assert "not installed" in run_cli("service", "remove", "--root", root, expected_exit_code=2)


@needs_root
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=continuum.rate=1", "unknown key"),
        ("--set=continuum.calibration=missing.toml", "continuum.calibration: "),
        ("--endpoint=tcp://127.0.0.1:1\nUser=root", "expected tcp://"),
        ('--set=recording.folder=/data/"\nUser=root', "systemd cannot take"),
    ],
)
def test_bad_input_changes_nothing(root, rig, option, message):
    assert message in run_cli("service", "install", rig, "--root", root, option, expected_exit_code=2)
    assert not list(root.iterdir())


def test_install_requires_root(root, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "sudo" in run_cli("service", "install", "--root", root, expected_exit_code=2)


@needs_systemd
@needs_root
def test_live_system_is_reloaded_and_daemon_is_stopped_before_removal_but_never_restarted(root, tmp_path, monkeypatch):
    (stubs := tmp_path / "bin").mkdir()
    (stubs / "systemd-sysusers").symlink_to(shutil.which("systemd-sysusers"))
    for name in ("systemctl", "udevadm", "userdel"):
        (stubs / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls\necho active\n')
        (stubs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(stubs))
    system = ServiceInstaller(root, is_live=True)
    system.install_service(None, (), None)
    system.remove_service()
    calls = (tmp_path / "calls").read_text().replace(f" --root={root}", "").replace(f" {unit.NAME}", "").splitlines()
    reload = ["systemctl daemon-reload", "udevadm control --reload"]
    assert calls[1:] == [
        *("systemctl enable", *reload, "systemctl start --no-block"),
        *("systemctl stop", "systemctl disable", "userdel steadyhand", *reload),
    ]
