"""Each kind's plots and outline, against the plants' true states."""

import numpy as np
import pytest

from steadyhand.configs.kinds import KINDS, load_kind
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.virtual import VirtualLab


@pytest.fixture(scope="module")
def moved_lab():
    """Yields the rig, a client, and each device's records."""
    rig = load_rig("sim-lab", ['sensor.measures=["pose", "force"]', "sensor.attached_to=arm"])
    for name in ("arm", "tissue"):  # an exact plant, with its marker at its tip
        settings = {"marker_m": rig.get_devices()[name].tool_m, "sim.length_error_m": 0, "sim.zero_error_rad": 0}
        rig = rig.copy_with_settings({f"{name}.{key}": value for key, value in settings.items()})
    with VirtualLab(rig) as lab:
        client = lab.client()
        watches = {config.name: client.watch(loop_name) for loop_name, config in rig.get_loops().items()}
        client.enable()
        client.continuum.move_jp([1.0, 0.3])
        client.tissue.move_cr([0.004, 0, 0])
        client.sleep(1.5)
        yield rig, client, {name: watch.read() for name, watch in watches.items()}


@pytest.mark.parametrize("kind_name", KINDS)
def test_plots_read_only_declared_fields_and_have_column_for_each_label(moved_lab, kind_name):
    rig, _, records = moved_lab
    plots = load_kind(kind_name).list_plots(rig, rig.get_devices()[kind_name])
    assert plots
    for plot in plots:
        values = plot.compute_values(records[kind_name][list(plot.fields)])
        assert values.shape == (len(records[kind_name]), len(plot.labels))
        assert np.isfinite(values[-1]).all()


@pytest.mark.parametrize("name", ["continuum", "arm", "tissue"])
def test_outline_ends_at_true_tip(moved_lab, name):
    rig, client, records = moved_lab
    outline = load_kind(name).make_display(rig, rig.get_devices()[name]).compute_outline(records[name][-1])
    assert outline.points_m[-1] == pytest.approx(
        client.newest(f"truth/{name}")["tip_m" if name == "continuum" else "marker_m"], abs=3e-4
    )
