from pathlib import Path

import numpy as np
import pytest

from steadyhand.configs.errors import InputError
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.study.plan import load_study

CONTINUUM = 'rig = "sim-continuum"\n'
TELEOP = 'rig = "sim-teleop"\n'
LOAD_KEY = '"continuum.sim.tip_load_kg"'


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "study.toml").write_text(text)
        return load_study(tmp_path / "study.toml")

    return load


def test_conditions_are_every_combination_with_quoted_or_dotted_keys(load_text):
    study = load_text(
        f'{CONTINUUM}[conditions]\n{LOAD_KEY} = [0, 0.005]\ncontinuum.control.controller = ["network", "sdre"]'
    )
    configs = [condition.rig.continuum for condition in study.conditions]
    assert [(config.sim.tip_load_kg, config.control.controller) for config in configs] == [
        (0, "network"),
        (0, "sdre"),
        (0.005, "network"),
        (0.005, "sdre"),
    ]
    assert study.conditions[3].levels == {"continuum.sim.tip_load_kg": "0.005", "continuum.control.controller": "sdre"}


def test_paths_start_from_study_file_and_may_contain_labels(load_text, tmp_path):
    (tmp_path / "lab.toml").write_text("[camera]\n[arm]\n[tissue]\n")
    (tmp_path / "a.csv").write_text("t,x,y,z\n" + "".join(f"{index / 25},{index % 3},0,1\n" for index in range(100)))
    study = load_text(
        'rig = "lab.toml"\nduration_s = 2\n[settings]\nservo.predictor = "{track}.onnx"\n'
        '[conditions]\ntrack = [{ label = "A", track = "a.csv" }, "generated", { heart_hz = 2 }]'
    )
    from_file, generated, fast = study.conditions
    assert from_file.rig.servo.predictor == str(tmp_path / "A.onnx")
    assert from_file.make_track(0).position_m[:, 0] == pytest.approx(np.arange(51) % 3 * 1e-3)
    assert np.array_equal(generated.make_track(4).position_m, generate_track(2, 4).position_m)
    assert np.array_equal(fast.make_track(5).position_m, generate_track(2, 5, heart_hz=2).position_m)


def test_level_overrides_fixed_setting(load_text):
    study = load_text(
        f"{CONTINUUM}[settings]\n{LOAD_KEY} = 0.001\n"
        f'[conditions]\nload = [{{ label = "usual" }}, {{ label = "heavy", {LOAD_KEY} = 0.005 }}]'
    )
    assert [condition.rig.continuum.sim.tip_load_kg for condition in study.conditions] == [0.001, 0.005]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "rig is required"),
        ('rig = "sim-continum"', "did you mean sim-continuum"),
        (f"{CONTINUUM}seeds_count = 3", "did you mean seed_count"),
        (f"{CONTINUUM}seeds = [1, 2]", "seeds.*set seed_count and first_seed"),
        (f"{TELEOP}[task]", "task.kind is required"),
        (f"{CONTINUUM}duration = 3", "did you mean duration_s"),
        (f"{CONTINUUM}seed_count = 0", "seed_count: must be greater"),
        (f"{CONTINUUM}seed_count = true", "seed_count: must be a valid integer"),
        (f"{CONTINUUM}duration_s = nan", "duration_s: "),
        (f"{CONTINUUM}[continuum]\nrate_hz = 500", r"continuum.* \[settings\]"),
        (f"{CONTINUUM}[conditions]\nseed_count = [1, 2]", "conditions.seed_count: .*whole study"),
        (f'{CONTINUUM}measures = ["rms_error_mm"]', "measures: no condition has 'rms_error_mm'.* rms_tip_error_mm"),
        (f'{TELEOP}measures = ["uncompensated_rms_error_mm"]', "measures: no condition has 'uncompensated"),
        (f'{TELEOP}measures = ["time"]\ntask.kind = "touch"', "measures: no condition has 'time'.* time_s"),
        (f'{CONTINUUM}compare = ["load"]', "compare: 'load' is not in"),
        (f"{CONTINUUM}[conditions]\n{LOAD_KEY} = [0, -1]", "tip_load_kg = -1: continuum.sim.tip_load_kg: must be"),
        (f'{CONTINUUM}[conditions]\n"continuum.sim.tip_lod_kg" = [0]', "did you mean continuum.sim.tip_load_kg"),
        (f"{CONTINUUM}[conditions]\n{LOAD_KEY} = []", "tip_load_kg: expected a list"),
        (f"{CONTINUUM}[conditions]\n{LOAD_KEY} = 0.1", "tip_load_kg: expected a list"),
        (f"{CONTINUUM}[conditions]\n{LOAD_KEY} = [0, 0.0]", "same label or the same values"),
        (f"{CONTINUUM}[conditions]\nseed = [0, 1]", "set seed_count"),
        (f'{CONTINUUM}[conditions]\n{LOAD_KEY} = [0]\nb = [{{ label = "b", {LOAD_KEY} = 1 }}]', "is set by both"),
        (f"{CONTINUUM}[conditions]\nfollow.compensate = [false]", "follow needs a rig that follows"),
        (f'{TELEOP}[conditions]\ntrack = ["absent.csv"]', "track: .*absent.csv"),
        (f'{TELEOP}[track]\nunit = "mm"', "unit applies to a track's file"),
        (f"{TELEOP}[follow]\ncompensation = false", "did you mean follow.compensate"),
        (
            f'{TELEOP}follow.predictor = "hold"\n[conditions]\nservo.predictor = ["kalman"]',
            "follow.predictor overrides",
        ),
        (f"{CONTINUUM}[conditions]\n{LOAD_KEY} = {list(range(1001))}", "limit of 1,000"),
        (f"{CONTINUUM}[conditions]\n" + "".join(f"a{index} = [1, 2]\n" for index in range(64)), "limit of 1,000"),
        (f"{CONTINUUM}seed_count = 10000\n[conditions]\n{LOAD_KEY} = {list(range(11))}", "limit of 100,000"),
    ],
    ids=lambda text: text[-24:],
)
def test_invalid_file_is_refused_with_its_key(load_text, text, expected):
    with pytest.raises(InputError, match=f"study.toml: .*{expected}"):
        load_text(text)


def test_shipped_predictor_study_has_every_file():
    study = load_study(Path(__file__).parents[3] / "examples/studies/predictors.toml")
    networks = {name for condition in study.conditions if (name := condition.rig.servo.predictor).endswith(".onnx")}
    assert len(networks) == 4
    assert all(Path(name).is_file() for name in networks)
