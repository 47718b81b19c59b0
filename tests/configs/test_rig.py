import os
import subprocess
import sys

import pytest

from steadyhand.configs.calibration import Calibration
from steadyhand.configs.errors import InputError
from steadyhand.configs.files import write_atomically
from steadyhand.configs.rig import BUILT_IN_RIGS, Rig, load_rig


@pytest.mark.parametrize("name", BUILT_IN_RIGS)
def test_built_in_rig_round_trips_through_json(name):
    rig = load_rig(name)
    assert rig.name == name
    assert Rig.model_validate(rig.model_dump(mode="json", exclude_unset=True)) == rig
    assert Rig.model_validate(rig.model_dump(mode="json")).model_dump() == rig.model_dump()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[continuum]\nrate = 500", "unknown key continuum.rate; did you mean continuum.rate_hz"),
        ("[continum]", "did you mean continuum?"),
        ("[continuum]\nRate_Hz = 500", "did you mean continuum.rate_hz"),
        ("[continuum]\nlength_m = 0.2", "did you mean continuum.backbone.length_m"),
        ("[continuum]\nrate_hz = 'fast'", "continuum.rate_hz: must be a valid number"),
        ("[continuum]\nrate_hz = nan", "continuum.rate_hz"),
        ("[continuum]\nrate_hz = -1", "continuum.rate_hz: must be greater"),
        ("[arm]\ndriver = 'elit'", "arm.driver: no driver is called 'elit'; choose from sim, elite"),
        ("[continuum\n", "not valid TOML"),
        ("", "there is no robot"),
        ("format = 2\n[future]", "from a newer Steadyhand"),
        ("[tissue]\n[stylus]", "needs an [arm] table"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_rig_error_names_file_key_and_cause(tmp_path, text, expected):
    (tmp_path / "bench.toml").write_text(text)
    with pytest.raises(InputError, match=r"bench\.toml") as error_info:
        load_rig(tmp_path / "bench.toml")
    assert expected in str(error_info.value)


def test_rig_with_bom_and_crlf_loads(tmp_path):
    (tmp_path / "a.toml").write_bytes("\ufeff# Größe\r\n[continuum]\r\nrate_hz = 500\r\n".encode())
    assert load_rig(tmp_path / "a.toml").continuum.rate_hz == 500


def test_overrides_are_applied_and_validated():
    rig = load_rig("sim-lab", ["continuum.rate_hz=500", "servo.predictor = kalman", "arm.tool_m=[0, 0, 0.1]"])
    assert (rig.continuum.rate_hz, rig.servo.predictor, rig.arm.tool_m) == (500, "kalman", (0, 0, 0.1))
    for setting, expected in [
        ("rate", "KEY=VALUE"),
        ("continuum.rat_hz=5", "did you mean"),
        ("name.x=1", "not a table"),
    ]:
        with pytest.raises(InputError, match=expected):
            load_rig("sim-lab", [setting])
    with pytest.raises(InputError, match="did you mean sim-lab"):
        load_rig("simlab")


def test_path_is_relative_to_rig_file_and_override_to_working_directory(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/a.toml").write_text("[continuum]\ncalibration = 'c.toml'")
    monkeypatch.chdir(tmp_path)
    assert load_rig("lab/a.toml", ["continuum.control.model=m.onnx"]).get_files() == {
        "continuum.calibration": tmp_path / "lab/c.toml",
        "continuum.control.model": tmp_path / "m.onnx",
    }


class OffsetCalibration(Calibration):
    KIND = "offset"
    metres: float


def test_calibration_kind_and_format_are_validated(tmp_path):
    path = tmp_path / "c.toml"
    OffsetCalibration(device="unit 7", metres=0.1).save(path)
    assert OffsetCalibration.load(path) == OffsetCalibration(device="unit 7", metres=0.1)
    saved = path.read_text()
    for old, new, expected in [("offset", "stereo", "is a stereo calibration"), ("format = 1", "format = 9", "newer")]:
        path.write_text(saved.replace(old, new))
        with pytest.raises(InputError, match=expected):
            OffsetCalibration.load(path)


def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(fd):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "kept", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(tmp_path / "kept", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("kept", b"old")]


def test_client_imports_only_api_package_and_no_large_library():
    code = "import sys; from steadyhand import Client; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "cv2", "scipy", "pydantic", "onnxruntime"} & set(modules)
    steadyhand_modules = {
        name for name in modules if name.startswith("steadyhand.") and not name.startswith("steadyhand.daemon.api")
    }
    assert steadyhand_modules == {"steadyhand.daemon"}
