import pytest

from steadyhand.configs.rig import BUILT_IN_RIGS, load_rig
from steadyhand.tools.experiment.run import can_follow
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.study.measures import list_condition_measures
from steadyhand.tools.study.plan import load_study
from steadyhand.tools.study.trial import run_trial


def load_condition(directory, rig):
    (directory / "study.toml").write_text(f'rig = "{rig}"\nduration_s = 1')
    return load_study(directory / "study.toml").conditions[0]


def test_measure_that_two_devices_have_is_named_by_device(tmp_path):
    (tmp_path / "two.toml").write_text('[continuum]\n[left]\nkind = "continuum"\nbase_position_m = [1, 0, 0]')
    names = list_condition_measures(load_condition(tmp_path, "two.toml"))
    assert {"continuum.rms_tip_error_mm", "left.rms_tip_error_mm"} < set(names)
    assert "rms_tip_error_mm" not in names


def test_every_built_in_rig_that_follows_declares_its_error(tmp_path):
    rigs = [name for name in BUILT_IN_RIGS if name.startswith("sim") and can_follow(load_rig(name))]
    assert "sim-contact" in rigs
    for rig in rigs:
        names = list_condition_measures(load_condition(tmp_path, rig))
        assert "rms_error_mm" in [name.rpartition(".")[2] for name in names], rig


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["sim-continuum", "sim-teleop"])
def test_trial_has_the_declared_measures(tmp_path, rig):
    condition = load_condition(tmp_path, rig)
    assert list(run_trial(condition, 0, ignore_progress).measures) == list_condition_measures(condition)
