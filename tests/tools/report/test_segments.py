import tomlkit

from steadyhand.configs.rig import load_rig
from steadyhand.tools.report.history import _remove_none


def test_reported_rig_of_three_segments_loads_again(tmp_path):
    rig = load_rig("sim-three-segment")
    (tmp_path / "rig.toml").write_text(tomlkit.dumps(_remove_none(rig.model_dump(mode="json"))))
    assert load_rig(tmp_path / "rig.toml").continuum.resolve_segments() == rig.continuum.resolve_segments()
