"""Which samples a trial's score includes, and how trials are labelled in a comparison."""

import re
from pathlib import Path

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.models.continuum.setpoint_filter import ContinuumMode
from steadyhand.tools.device_modes import describe_device_modes
from steadyhand.tools.report import figures
from steadyhand.tools.report.conditions import find_differences
from steadyhand.tools.report.scoring import score_trials
from steadyhand.tools.report.summary import render_ranking
from steadyhand.tools.report.text import label_scores, rank_scores, select_compared_scores
from steadyhand.tools.report.trials import select_trials

from .helpers import record_lab, score_recordings, summarise_recordings

EXAMPLES = Path(__file__).parents[3] / "examples"
BANDWIDTH_KEY = "continuum.control.bandwidth_hz"
BANDWIDTHS_HZ = (6.0, 12.0, 18.0)
TRIAL_NAME_TEMPLATE = "a long name for a trial, in which only {:g} Hz differs from the other long names for trials"


@pytest.fixture(scope="module")
def streamed_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    with record_lab(directory, "sim-continuum") as (lab, _):
        lab.enable()
        for bandwidth_hz in BANDWIDTHS_HZ:
            lab.trial(TRIAL_NAME_TEMPLATE.format(bandwidth_hz))
            lab.continuum.pause()
            lab.tune({BANDWIDTH_KEY: bandwidth_hz})
            lab.sleep(2)
            lab.continuum.resume()
            lab.note(f"note on {bandwidth_hz:g}")
            for time_s in np.arange(0, 1, 0.02):
                lab.continuum.interpolate_jp([0, 0.15 * (1 - np.cos(2 * np.pi * time_s))])
                lab.sleep(0.02)
    return steadyhand.load(directory)


def test_trial_scores_only_its_motion_under_its_own_gain_and_controller(streamed_sweep):
    pooled, *parts = summarise_recordings([streamed_sweep.path])
    assert pooled["pooled"] and not any(part["pooled"] for part in parts)
    assert [part["setup"][BANDWIDTH_KEY] for part in parts] == [[value] for value in BANDWIDTHS_HZ]
    assert [part["continuum"]["in_control"] for part in parts] == [{"sdre": 1}, {"network": 1}, {"sdre": 1}]
    for part in parts:
        trial = steadyhand.load(streamed_sweep.path, trial=part["name"])
        resumed_s = next(event["time_s"] for event in trial.events if event.get("state") == "ENABLED")
        ticks = trial["continuum"]
        ticks = ticks[(ticks["time_s"] > resumed_s) & (ticks["mode"] == ContinuumMode.STREAMING)]
        truth = streamed_sweep["truth/continuum"]
        bend_rad = np.column_stack(
            [np.interp(ticks["time_s"], truth["time_s"], column) for column in truth["joints"].T[:2]]
        )
        expected_mrad = 1e3 * np.sqrt(np.mean(np.sum((bend_rad - ticks["setpoint_bend"]) ** 2, axis=1)))
        assert part["completed"]
        assert part["continuum"]["scored"]["true_rms_mrad"] == pytest.approx(expected_mrad, rel=0.005)
        assert part["continuum"]["whole"]["true_rms_mrad"] == pytest.approx(expected_mrad, rel=0.02)


def test_first_table_has_each_trial_with_its_note_and_no_pooled_error(streamed_sweep):
    scores = score_recordings([streamed_sweep.path])
    texts = re.sub("<[^>]+>", "\n", "".join(render_ranking(select_compared_scores(scores))))
    values = [f"{score.subjects['continuum'].scored_metrics['true_rms_mrad']:#.3g}" for score in scores]
    assert values[0] not in texts
    rows = [
        (f"bandwidth_hz = {frequency_hz}", f"note on {frequency_hz:g}", value)
        for frequency_hz, value in zip(BANDWIDTHS_HZ, values[1:], strict=True)
    ]
    assert re.search(".*".join(re.escape(cell) for row in rows for cell in row) + r"\s+mrad\s+Best", texts, re.DOTALL)
    assert "In control: network 100 %" in texts and "In control: sdre 100 %" in texts


def test_figures_name_trials_distinctly_and_keep_q1_axis_readable(streamed_sweep, monkeypatch):
    figures_by_name = {}
    monkeypatch.setattr(figures, "render_figure", lambda figure, name, *_: figures_by_name.setdefault(name, figure))
    pooled, *scores = score_trials(select_trials([streamed_sweep.path]), with_plots=True)
    list(figures.draw_trial(pooled, list(enumerate(scores, 1)), "")) + list(figures.draw_comparison(scores))
    plane_axes = figures_by_name["continuum-motion"].axes[0]
    assert np.ptp(plane_axes.get_ylim()) >= 0.099
    assert len({text.get_text() for text in plane_axes.texts}) == len(scores)
    labels = [" ".join(label.get_text().split()) for label in figures_by_name["comparison"].axes[0].get_yticklabels()]
    assert all(f"only {frequency_hz:g} Hz" in label for frequency_hz, label in zip(BANDWIDTHS_HZ, labels, strict=True))


def test_differences_list_plugin_and_its_file_hash(tmp_path):
    plugin = tmp_path / "controller.py"
    source = (EXAMPLES / "controller.py").read_text()
    for index, text in enumerate((None, source, source.replace("SLOPE = 40.0", "SLOPE = 20.0"))):
        plugin.write_text(text or "")
        settings = [f"continuum.plugin.file={plugin}"] if text else []
        with record_lab(tmp_path / str(index), "sim-continuum", *settings) as (lab, _):
            lab.enable()
            lab.continuum.move_jp([0, 0.2]).wait()
    scores = score_recordings([tmp_path / name for name in "012"])
    differences = dict(find_differences([score.conditions for score in scores]))
    assert differences["continuum.plugin.file"][0] == "not set" and len(set(differences["continuum.plugin.file"])) == 3
    assert differences["continuum.controller_in_use"] == ["network", "plugin", "plugin"]
    assert [score.subjects["continuum"].control_fractions for score in scores[1:]] == [{"plugin": 1}] * 2
    titles = [title for title, _ in label_scores(scores)]
    assert len(set(titles)) == 3 and "controller.py" in titles[1]


@pytest.mark.slow
def test_operator_who_tracks_tissue_is_scored_by_distance_to_it(tmp_path):
    time_s = np.linspace(0, 3, 76)
    with record_lab(tmp_path, "sim-teleop") as (lab, _):
        lab.enable()
        scale = lab.rig()["stylus"]["scale"]
        lab.hand([0, 0, 0], buttons=0)
        for is_compensated in (False, True):
            lab.sleep(1)
            lab.trial(str(is_compensated))
            lab.arm.follow(compensate=is_compensated)
            lab.tissue.play(np.column_stack([time_s, 0 * time_s, 0 * time_s, 0.001 * (1 - np.cos(time_s * np.pi / 3))]))
            for step_s in np.arange(0, 3.1, 0.02):
                height_m = 0.001 * (1 - np.cos(min(3, step_s + 0.1) * np.pi / 3)) * (not is_compensated)
                lab.hand([0, 0, height_m / scale], buttons=3)
                lab.sleep(0.02)
            lab.stop()
            lab.resume()
    _, manual, compensated = score_recordings([tmp_path])
    recording = steadyhand.load(tmp_path, trial="False")
    tool = recording["truth/arm"]
    tissue = recording["truth/tissue"]
    offset_m = tool["marker_m"] - np.column_stack(
        [np.interp(tool["time_s"], tissue["time_s"], column) for column in tissue["marker_m"].T]
    )
    (start_s, end_s), *_ = manual.subjects["arm"].intervals
    error_m = np.linalg.norm(offset_m - offset_m[0], axis=1)[(tool["time_s"] > start_s) & (tool["time_s"] < end_s)]
    assert np.linalg.norm(recording["arm"]["operator_m"], axis=1).max() > 0.0015
    assert manual.subjects["arm"].scored_metrics["true_rms_mm"] == pytest.approx(
        1e3 * np.sqrt(np.mean(error_m**2)), rel=0.03
    )
    assert manual.subjects["arm"].scored_metrics["true_rms_mm"] < 0.4
    assert manual.subjects["arm"].control_fractions == {"operator": 1}
    assert dict(find_differences([manual.conditions, compensated.conditions])) == {"arm.compensate": ["false", "true"]}


def test_comparison_uses_measured_error_if_one_recording_has_no_truth(streamed_sweep):
    trials = select_trials([streamed_sweep.path] * 2, [TRIAL_NAME_TEMPLATE.format(6)])
    del trials[1].recording._channel_ids["truth/continuum"]
    scores = score_trials(trials)
    (ranking,) = rank_scores(scores)
    assert ranking.kind == "measured"
    assert ranking.values == [scores[0].subjects["continuum"].scored_metrics["measured_rms_mrad"]] * 2
    assert "no true position of continuum" in "".join(render_ranking(scores))


def test_braking_after_track_fitted_to_vendor_limits_is_not_scored(tmp_path):
    with record_lab(tmp_path, "sim-teleop", "tissue.vendor_limits=true") as (lab, _):
        lab.enable()
        lab.sleep(0.5)
        lab.arm.follow()
        lab.tissue.play(duration_s=2).wait()
    recording = steadyhand.load(tmp_path)
    origin_s = (recording["tissue"]["path_origin_ns"][-1] - recording.start_ns) / 1e9
    span = summarise_recordings([tmp_path])[0]["following"]["scored_span"]
    assert [span["start_s"] - origin_s, span["end_s"] - origin_s] == pytest.approx([1, 2], abs=0.03)


@pytest.mark.parametrize(
    ("port", "expected"), [("/dev/ttyUSB0", "real devices"), ("/dev/pts/3", "emulated"), ("@0a52d", "emulated")]
)
def test_device_on_external_emulator_is_labelled_emulated(port, expected):
    rig = load_rig("sim-continuum", ["continuum.driver=dynamixel", f"continuum.dynamixel.port={port}"])
    assert describe_device_modes(rig.get_devices().values()) == expected
