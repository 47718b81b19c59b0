import shutil
from pathlib import Path

import pytest

from steadyhand.configs.errors import InputError
from steadyhand.tools.study.plan import load_study
from steadyhand.tools.study.result import TrialResult
from steadyhand.tools.study.store import open_store

ONNX_CASES = Path(__file__).parents[2] / "cases/onnx"
FILES = {
    "study.toml": 'rig = "lab.toml"\ntrack = "a.csv"\nseed_count = 2\nfollow.predictor = "p-torch-external.onnx"\n'
    '[conditions]\n"servo.added_delay_s" = [0, 0.1]\n',
    "lab.toml": '[continuum]\nplugin.file = "plugin.py"\nrate_hz = 500\n[camera]\n[arm]\n[tissue]\n',
    "plugin.py": "from gains import GAIN\n",
    "gains.py": "GAIN = 1\n",
    "a.csv": "t,x,y,z\n" + "".join(f"{index / 25},{index % 3},0,1\n" for index in range(50)),
}
RESULT = TrialResult({"servo.added_delay_s": "0"}, 0, {"rms_error_mm": 0.1 + 0.2})


@pytest.fixture
def directory(tmp_path):
    """A study's files, and its output with one trial."""
    directory = tmp_path / "first"
    directory.mkdir()
    for name, text in FILES.items():
        (directory / name).write_text(text)
    for path in ONNX_CASES.glob("p-torch-external.*"):
        shutil.copy(path, directory)
    with open_store(directory / "output", load_study(directory / "study.toml")) as store:
        store.add_result(RESULT)
    return directory


def read_results(directory, replicate_name="seed"):
    with open_store(directory / "output", load_study(directory / "study.toml"), replicate_name) as store:
        return store.list_results()


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("study.toml", b"seed_count = 2", b"duration_s = 1", "duration_s changed"),
        ("study.toml", b"[0, 0.1]", b"[0.1]", "a condition that this study lacks"),
        ("lab.toml", b"500", b"400", "continuum.rate_hz changed"),
        ("gains.py", b"1", b"2", "continuum.plugin.file changed"),
        ("a.csv", b",0,1", b",1,1", "track.file changed"),
        ("p-torch-external.onnx.data", b"\0", b"\1", "follow.predictor changed"),
    ],
)
def test_changed_input_is_refused_and_loses_nothing(directory, name, old, new, expected):
    original = (directory / name).read_bytes()
    replace_bytes(directory / name, old, new)
    with pytest.raises(InputError, match=expected):
        read_results(directory)
    (directory / name).write_bytes(original)
    assert read_results(directory) == [RESULT]


def test_trials_are_kept_after_moving_and_extending_the_study(directory):
    replace_bytes(directory / "study.toml", b"seed_count = 2", b"seed_count = 5  # more")
    replace_bytes(directory / "study.toml", b"[0, 0.1]", b"[0.2, 0]")
    assert read_results(directory.rename(directory.with_name("second"))) == [RESULT]


def test_seeds_are_not_merged_with_participants(directory):
    with pytest.raises(InputError, match="by seed, not by participant"):
        read_results(directory, "participant")


@pytest.mark.parametrize("name", ["trials.csv", "study.json"])
def test_unrelated_directory_is_not_modified(directory, tmp_path, name):
    (output := tmp_path / "unrelated").mkdir()
    (output / name).write_text("{}")
    with pytest.raises(InputError, match="--output"), open_store(output, load_study(directory / "study.toml")):
        pass
    assert {path.name: path.read_text() for path in output.iterdir()} == {name: "{}"}


def test_directory_in_use_is_refused(directory):
    with (
        open_store(directory / "output", load_study(directory / "study.toml")),
        pytest.raises(InputError, match="another study is running"),
    ):
        read_results(directory)
