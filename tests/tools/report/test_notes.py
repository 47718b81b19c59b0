"""What was assumed about a track, and whether the Gluon's vendor limits applied, accompanies its score."""

import json

import numpy as np
import pytest

import steadyhand
from steadyhand.models.tracks.generator import generate_track

from .helpers import ReportPage, record_lab, run_cli, summarise_recordings


def test_each_trial_has_notes_of_its_own_track(tmp_path):
    track = generate_track(1)
    np.save(path := tmp_path / "untimed.npy", 1e3 * track.position_m)
    expected = []
    with record_lab(tmp_path, "sim-teleop") as (lab, _):
        lab.enable()
        lab.sleep(0.3)
        lab.arm.follow()
        for name, source in (("untimed", path), ("generated", None)):
            lab.trial(name)
            goal = lab.tissue.play(source, duration_s=1)
            goal.wait()
            expected.append(list(goal.notes))
    assert expected[0] != expected[1]
    assert [event["notes"] for event in steadyhand.load(tmp_path).events if "notes" in event] == expected
    assert [part["following"]["notes"] for part in summarise_recordings([tmp_path])[-2:]] == expected


@pytest.mark.parametrize(("value", "expected"), [("false", "without the Gluon's vendor limits"), ("true", "fitted to")])
@pytest.mark.slow
def test_simulate_and_report_state_vendor_limits_and_assumed_rate(tmp_path, monkeypatch, value, expected):
    monkeypatch.setattr("steadyhand.tools.report.figures.draw_trial", lambda *arguments: [])  # to save time
    monkeypatch.setattr(
        "steadyhand.daemon.system.jobs.run_in_subprocess", lambda *arguments: None
    )  # the baseline, likewise
    np.save(path := tmp_path / "untimed.npy", 1e3 * generate_track(1.5).position_m)
    arguments = "simulate", "sim-teleop", "--track", path, f"--set=tissue.vendor_limits={value}"
    document = json.loads(run_cli(*arguments, "--json", "--output", tmp_path).stdout)
    (note,) = (note for note in document["servo"]["notes"] if expected in note)
    (rate_note,) = (note for note in document["notes"] if "--rate" in note)
    page_text = " ".join(ReportPage(tmp_path / "report.html").texts)
    assert note in page_text and rate_note in page_text
    assert note in run_cli(*arguments).stdout
    terminal = run_cli("report", tmp_path, "--output", tmp_path).stdout
    assert note in terminal and rate_note in terminal
