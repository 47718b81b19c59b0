import csv
import json

import pytest

from steadyhand.tools.study import figures, output
from steadyhand.tools.study.analysis import analyse_results
from steadyhand.tools.study.plan import load_study
from steadyhand.tools.study.result import TrialResult
from steadyhand.tools.study.text import build_mean_table, split_measure_name

LABEL = "=1+1 <script>$\\x{$"
STUDY = f"""title = "<script>"
rig = "sim-continuum"
[conditions]
load = [{{ label = "-1" }}, {{ label = '{LABEL}', continuum.sim.tip_load_kg = 0.001 }}]
"""
TASK_STUDY = """rig = "sim-contact"
[conditions]
task.kind = ["touch", "hold_force"]
follow.compensate = [false, true]
"""
RESULTS = [
    *(TrialResult({"load": "-1"}, seed, {"rms_error_mm": value}) for seed, value in enumerate([1.0, 2.0, 3.0, 10.0])),
    TrialResult({"load": LABEL}, 2, {"rms_error_mm": 5.0}),
    TrialResult({"load": LABEL}, 0, {"rms_error_mm": 2.0}),
    TrialResult({"load": LABEL}, 3, {"rms_error_mm": 99.0}, failure="@<script> fault"),
]


def load_text(directory, text):
    (directory / "study.toml").write_text(text)
    return load_study(directory / "study.toml")


def analyse_task_results(study, measures_by_condition):
    """None stands for a failed trial."""
    results = [
        TrialResult(condition.levels, 0, measures or {}, failure=None if measures else "fault")
        for condition, measures in zip(study.conditions, measures_by_condition, strict=True)
    ]
    return analyse_results(study, results, "seed", "simulated", ())


def draw_first_figure(analysis, monkeypatch):
    monkeypatch.setattr(figures, "render_figure", lambda mpl_figure, *arguments: mpl_figure)
    return next(figures.draw_figures(analysis, analysis.measures[0]))


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_failed_and_missing_trials_are_excluded_and_text_stays_text(tmp_path, capsys):
    output.publish_results(load_text(tmp_path, STUDY), RESULTS, tmp_path, as_json=True)
    document = json.loads(capsys.readouterr().out)
    assert (document["trial_count"], document["failed_count"]) == (7, 1)
    assert [(row["count"], row["mean"], row["failed_count"]) for row in document["summary"]] == [(4, 4, 0), (2, 3.5, 1)]
    (comparison,) = document["comparisons"]
    assert (comparison["load"], comparison["reference"]) == (LABEL, -1)
    assert (comparison["pair_count"], comparison["difference"], comparison["change_percent"]) == (2, 1.5, 75)

    trials = read_rows(tmp_path / "trials.csv")
    assert trials[0]["load"] == "-1"
    assert [trials[-1][key] for key in ("load", "seed", "status", "rms_error_mm", "failure")] == [
        f"'{LABEL}",
        "3",
        "failed",
        "",
        "'@<script> fault",
    ]
    assert [row["mean"] for row in read_rows(tmp_path / "summary.csv")] == ["4.0", "3.5"]
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "1 of 7 trials failed" in page
    assert "@&lt;script&gt; fault" in page
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        f"rms_error_mm-{name}.{suffix}" for name in ("means", "differences-1") for suffix in ("svg", "pdf")
    }


def test_study_in_which_every_trial_failed_has_a_report(tmp_path, capsys):
    output.publish_results(load_text(tmp_path, STUDY), RESULTS[-1:], tmp_path, as_json=False)
    assert "1 failed" in capsys.readouterr().out
    assert "1 of 1 trials failed" in (tmp_path / "report.html").read_text()


def test_only_conditions_that_differ_in_one_factor_are_compared(tmp_path):
    study = load_text(
        tmp_path,
        'rig = "sim-continuum"\n[conditions]\nduration_s = [1, 2, 3]\ncontinuum.control.tip_feedback = [true, false]',
    )
    results = [TrialResult(item.levels, 0, {"x": 10.0**index}) for index, item in enumerate(study.conditions)]
    (measure,) = analyse_results(study, results, "seed", "simulated", ()).measures
    index_pairs = [(0, 2), (0, 4), (2, 4), (1, 3), (1, 5), (3, 5), (0, 1), (2, 3), (4, 5)]
    assert [item.difference.estimate.mean for item in measure.comparisons] == [10**b - 10**a for a, b in index_pairs]


def test_measure_that_only_failed_trials_would_have_is_noted_and_others_are_reported(tmp_path):
    study = load_text(tmp_path, f'measures = ["rms_force_error_n", "time_s"]\n{TASK_STUDY}')
    analysis = analyse_task_results(study, [{"time_s": 1.0}, {"time_s": 2.0}, None, None])
    assert [measure.name for measure in analysis.measures] == ["time_s"]
    assert [mean.estimate.count for mean in analysis.measures[0].means] == [1, 1, 0, 0]
    assert any("No trial has a value of rms_force_error_n" in note for note in analysis.notes)


def test_conditions_that_lack_a_measure_have_no_rows(tmp_path):
    measures = [{"time_s": 1.0}, None, {"time_s": 3.0, "rms_force_error_n": 0.3}, {"rms_force_error_n": 0.1}]
    analysis = analyse_task_results(load_text(tmp_path, TASK_STUDY), measures)
    _, force = analysis.measures
    assert [row[:4] for row in build_mean_table(analysis, force).rows] == [
        ["touch", "true", "0", "1"],  # its failure is still counted
        ["hold_force", "false", "1", "0"],
        ["hold_force", "true", "1", "0"],
    ]
    assert [item.difference.estimate.mean for item in force.comparisons] == pytest.approx([-0.2])


@pytest.mark.parametrize("scale", [1e-4, 1e7])
def test_axis_multiplier_is_not_covered_by_axis_label(tmp_path, monkeypatch, scale):
    results = [
        TrialResult(item.levels, item.replicate, {"x_mm": item.measures["rms_error_mm"] * scale})
        for item in RESULTS[:3] + RESULTS[4:5]
    ]
    analysis = analyse_results(load_text(tmp_path, STUDY), results, "seed", "simulated", ())
    mpl_figure = draw_first_figure(analysis, monkeypatch)
    mpl_figure.draw_without_rendering()
    axis = mpl_figure.axes[0].xaxis
    assert axis.get_offset_text().get_text()
    assert not axis.get_offset_text().get_window_extent().overlaps(axis.label.get_window_extent())


def test_figure_marks_timed_out_trials(tmp_path, monkeypatch):
    results = [*RESULTS[:3], TrialResult({"load": "-1"}, 3, {"rms_error_mm": 4.0}, is_timed_out=True)]
    analysis = analyse_results(load_text(tmp_path, STUDY), results, "seed", "simulated", ())
    mpl_figure = draw_first_figure(analysis, monkeypatch)
    assert mpl_figure.axes[0].get_yticklabels()[0].get_text() == "-1 (1 timed out)"
    assert "1 of 4 trials timed out" in mpl_figure.get_suptitle()


def test_unit_is_taken_from_measure_name():
    assert split_measure_name("left.rms_tip_error_mm") == ("left: RMS tip error", "mm")
    assert split_measure_name("stiffness_n_m") == ("Stiffness", "N/m")
    assert split_measure_name("network_share") == ("Network share", "")
