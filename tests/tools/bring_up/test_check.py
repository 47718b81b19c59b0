import contextlib
import json
import signal
import time

import pytest
from click.testing import CliRunner

from steadyhand.configs.rig import BUILT_IN_RIGS, load_rig
from steadyhand.daemon.supervisor.ring_registry import make_rings
from steadyhand.hal.blob_detection import BlobDetectionDriver
from steadyhand.hal.clock import VirtualClock
from steadyhand.hal.driver import Setup, make_driver
from steadyhand.tools.bring_up import devices
from steadyhand.tools.bring_up.check_process import CheckProcess
from steadyhand.tools.cli import main

pytestmark = pytest.mark.processes


def run_check(*arguments):
    result = CliRunner().invoke(main, ["check", "--json", *map(str, arguments)])
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["ok"])
    assert all(
        bool(finding_fields["fix"]) == (finding_fields["level"] != "ok") for finding_fields in report["findings"]
    )
    return report["findings"]


def select_errors(all_findings):
    return {
        (finding_fields["part"], finding_fields["subject"]): finding_fields["text"]
        for finding_fields in all_findings
        if finding_fields["level"] == "error"
    }


@pytest.mark.slow
def test_emulated_lab_is_ready_and_calibrated():
    all_findings = run_check("emulated-lab")
    assert not select_errors(all_findings)
    assert {
        finding_fields["part"] for finding_fields in all_findings if finding_fields["subject"] == "calibration"
    } == {
        "continuum",
        "camera",
        "arm",
        "tissue",
    }


def test_new_rig_reports_missing_address_of_each_device(tmp_path):
    drivers = "--continuum=dynamixel", "--camera=opencv", "--arm=elite", "--stylus=touch", "--tissue=gluon"
    CliRunner().invoke(main, ["init", str(tmp_path / "rig.toml"), *drivers])
    error_texts = select_errors(run_check(tmp_path / "rig.toml"))
    for key in (
        "continuum.dynamixel.port",
        "camera.opencv.source",
        "arm.elite.host",
        "stylus.touch.name",
        "tissue.gluon.host",
    ):
        assert any(key in text for (part, _), text in error_texts.items() if key.startswith(part))


def test_mismatched_and_malformed_calibrations_are_errors(tmp_path):
    for name in ("stereo.toml", "hand-eye.toml"):
        text = (BUILT_IN_RIGS["emulated-lab"].parent / "emulated_lab" / name).read_text()
        (tmp_path / name).write_text(text.replace("EMULATED-0001", "77"))
    (tmp_path / "latency.toml").write_text("kind = ")
    (tmp_path / "rig.toml").write_text(
        'arm.calibration = "latency.toml"\n[camera]\ndriver = "mindvision"\nemulate = true\n'
        'stereo_calibration = "stereo.toml"\nhand_eye_calibration = "hand-eye.toml"'
    )
    error_texts = select_errors(run_check(tmp_path / "rig.toml"))
    assert "made for MindVision 77" in error_texts["camera", "calibration"]
    assert "latency.toml" in error_texts["arm", "files"]


@pytest.mark.parametrize("name", ["continuum", "arm", "tissue", "stylus"])
def test_check_never_enables_or_commands_device(name, monkeypatch):
    rig = load_rig("sim-lab")
    rings = make_rings(rig)
    driver_class = type(make_driver(Setup(rig, name, rings)))
    for verb in ("enable", "write", "safe"):
        monkeypatch.setattr(driver_class, verb, lambda *arguments: pytest.fail("it powered the device"))
    monkeypatch.setattr(devices.realtime, "configure_realtime", lambda *arguments: {})
    monkeypatch.setattr(devices, "_SAMPLING_DURATION_NS", 0)
    assert [finding.subject for finding in devices.prepare_device_check(rig, name, rings)] == ["device", "readings"]


def test_camera_that_freezes_during_sampling_is_an_error(monkeypatch):
    rig = load_rig("sim-lab")
    rings = make_rings(rig)
    clock = VirtualClock()
    freeze_ns = clock.now_ns() + 400_000_000

    def read_until_freeze(driver, now_ns, reading):
        reading["stamp_ns"] = min(now_ns, freeze_ns)

    monkeypatch.setattr(BlobDetectionDriver, "read", read_until_freeze)
    monkeypatch.setattr(devices, "MonotonicClock", lambda: clock)
    monkeypatch.setattr(devices.realtime, "configure_realtime", lambda *arguments: {})
    *_, finding = devices.prepare_device_check(rig, "camera", rings)
    assert finding.level == "error" and "sent nothing new" in finding.text


@pytest.mark.parametrize(
    ("arguments", "timeout_s", "expected"),
    [
        ((time.sleep, 60), 0.3, "hung"),
        ((signal.raise_signal, signal.SIGKILL), 60, "SIGKILL"),
        ((map, signal.raise_signal, [signal.SIGKILL]), 60, "SIGKILL"),
    ],
    ids=["hang", "crash while preparing", "crash while measuring"],
)
def test_library_hang_or_crash_is_reported_as_finding(arguments, timeout_s, expected):
    with contextlib.closing(CheckProcess(*arguments, timeout_s=timeout_s)) as process:
        process.wait_for_message()
        process.start_measuring()
        (finding,) = process.read_findings()
    assert expected in finding.text
