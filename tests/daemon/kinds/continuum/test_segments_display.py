"""The dashboard's buttons, plots and outline for several links, against the plant's true state."""

import numpy as np
import pytest

from steadyhand.daemon.kinds.continuum.demo_path import generate_demo_path
from steadyhand.daemon.kinds.continuum.display import ContinuumDisplay, list_plots


def test_buttons_move_each_link_and_outline_ends_at_true_tip(make_virtual_lab):
    settings = ("continuum.segments=[{}, {}]", "continuum.backbone.length_m=0.1", "continuum.insertion={}")
    virtual_lab = make_virtual_lab("sim-geared", *settings)
    rig = virtual_lab.supervisor.rig
    client = virtual_lab.client()
    display = ContinuumDisplay(rig, rig.continuum)
    *segment_rows, (_, advance, start) = display.build_controls().jog_rows
    watch = client.watch("continuum")
    client.enable()
    for button in (segment_rows[-1][3], segment_rows[-1][3], advance):  # +y twice
        goal = button.start_motion(client)
    goal.wait()
    client.sleep(0.3)
    truth = client.newest("truth/continuum")
    expected_joints = [0, 0, 0, 0.1, 0.001]
    assert truth["joints"][: len(expected_joints)] == pytest.approx(expected_joints, rel=0.1, abs=0.01)
    records = watch.read()
    assert display.compute_outline(records[-1]).points_m[-1] == pytest.approx(truth["tip_m"], abs=5e-4)
    plots = {plot: plot.compute_values(records[list(plot.fields)]) for plot in list_plots(rig.continuum)}
    assert all(values.shape == (len(records), len(plot.labels)) for plot, values in plots.items())
    assert [*plots.values()][-1][-1] == pytest.approx([1, 1], abs=0.1)

    assert start.start_motion(client).wait()
    path = generate_demo_path(rig.continuum, 0.3)
    assert client.continuum.play(path, space="jp").wait()
    assert np.asarray(client.continuum.setpoint_js().position) == pytest.approx(path[-1, 1:], abs=1e-3)
