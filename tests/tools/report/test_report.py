import json
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.report import history, reduction
from steadyhand.tools.report.series import DurationHistogram, MinMaxEnvelope, RunningStatistics

from .helpers import ReportPage, run_cli, score_recordings, summarise_recordings

NOTE = '</td><script>alert("x")</script> 5 µm & more'
TRIAL_NAME = "<b>$x^$ 試験 --></b>"


@pytest.fixture(scope="module")
def simulation_result(tmp_path_factory):
    """The track is at 100 Hz, so its sample 601 is at 6 s, while the camera's frame 601 is never reached."""
    directory = tmp_path_factory.mktemp("run")
    track = generate_track(6.5, 0)
    time_s = np.linspace(0, 6.4, 641)
    rows = np.column_stack([time_s, CubicSpline(track.time_s, 1e3 * track.position_m)(time_s)])
    np.savetxt(directory / "fast.csv", rows, delimiter=",", header="t,x,y,z", comments="")
    arguments = "--track", directory / "fast.csv", "--output", directory / 'my "first" run', "--json"
    return json.loads(run_cli("simulate", *arguments).stdout)


@pytest.fixture(scope="module")
def recording_with_fault(tmp_path_factory):
    """Following starts on moving tissue, the operator moves the tool, a gain changes, and a tendon breaks."""
    rig = load_rig("sim-lab", ["recording.min_free_gb=0"])
    with VirtualLab(rig) as virtual_lab, record(virtual_lab, tmp_path_factory.mktemp("run")) as recorder:
        lab = virtual_lab.client()
        lab.trial("first")
        lab.enable()
        lab.note(NOTE)
        lab.continuum.move_jp([0.5, 0.2])
        time_s = np.linspace(0, 6, 151)
        lab.tissue.play(np.column_stack([time_s, 0.004 * (1 - np.cos(time_s)), 0 * time_s, 0 * time_s]))
        lab.sleep(1.5)
        lab.arm.follow("kalman", keep_learned=True)
        lab.sleep(1.0)
        lab.continuum.pause()
        lab.tune({"continuum.control.bandwidth_hz": 7})
        lab.continuum.resume()
        lab.sleep(1.5)
        lab.trial(TRIAL_NAME)
        lab.continuum.move_jp([0.5, 0.3])
        for step in range(50):
            lab.hand([0, step * 1e-3, 0], buttons=3)
            lab.sleep(0.02)
        steered_m = np.linalg.norm(lab.newest("arm")["operator_m"])
        virtual_lab.driver("continuum").fail("broken tendon")
        lab.sleep(1.0)
    return SimpleNamespace(path=recorder.path, steered_m=steered_m)


def test_scores_equal_simulate_output(simulation_result):
    (summary,) = summarise_recordings([steadyhand.load(simulation_result["recording"]).path])
    circle = summary["continuum"]["scored"]
    following = summary["following"]["scored"]
    assert circle["true_rms_mrad"] == simulation_result["continuum"]["rms_error_mrad"]
    assert following["true_rms_mm"] == simulation_result["servo"]["rms_error_mm"]
    assert following["measured_rms_mm"] == pytest.approx(following["true_rms_mm"], abs=0.1)
    assert following["distance_rms_mm"] < following["measured_rms_mm"]
    # For small errors, the squared bend error is that of q2 plus that of q1 times the squared radius.
    from_angles = circle["mse_q2_rad2"] + (np.pi / 9) ** 2 * circle["mse_q1_rad2"]
    assert 1e3 * np.sqrt(from_angles) == pytest.approx(circle["measured_rms_mrad"], rel=0.01)
    assert summary["loops"]["continuum"]["ticks"] == steadyhand.load(simulation_result["recording"]).count_records(
        "continuum"
    )


def test_scores_agree_with_independent_computation_from_load(simulation_result):
    recording = steadyhand.load(simulation_result["recording"])
    origin_ns = recording["continuum"]["path_origin_ns"][-1]
    truth = recording["truth/continuum"]
    path_s = (truth["stamp_ns"] - origin_ns) / 1e9
    circle = np.radians(20) * np.column_stack([np.cos(np.pi / 8 * path_s), np.sin(np.pi / 8 * path_s)])
    error_rad = np.linalg.norm(truth["joints"][:, :2] - circle, axis=1)[(path_s >= 2) & (path_s <= 6.4)]
    assert simulation_result["continuum"]["rms_error_mrad"] == pytest.approx(
        1e3 * np.sqrt(np.mean(error_rad**2)), rel=0.01
    )

    ticks = recording["arm"]
    time_s = ticks["time_s"] + recording.rig["arm"]["sim"]["delay_s"]
    tool_m, tissue_m = (
        np.column_stack([np.interp(time_s, truth["time_s"], axis) for axis in truth["marker_m"].T])
        for truth in (recording["truth/arm"], recording["truth/tissue"])
    )
    offset_m = tool_m - tissue_m - ticks["operator_m"]
    track_s = time_s - (recording["tissue"]["path_origin_ns"][-1] - recording.start_ns) / 1e9
    error_m = np.linalg.norm(offset_m - offset_m[np.argmax(time_s > 1)], axis=1)[(track_s >= 3.2) & (track_s <= 6.4)]
    assert simulation_result["servo"]["rms_error_mm"] == pytest.approx(1e3 * np.sqrt(np.mean(error_m**2)), rel=0.01)
    assert simulation_result["servo"]["scored_from_s"] == pytest.approx(3.2)
    assert (simulation_result["completed"], simulation_result["alerts"]) == (True, [])
    assert simulation_result["continuum"]["in_control"] == {"network": 1.0}


def test_recording_holds_baseline_and_track(simulation_result):
    (part,) = summarise_recordings([Path(simulation_result["recording"])])
    baseline_mm = simulation_result["servo"]["uncompensated_rms_error_mm"]
    assert part["following"]["uncompensated_rms_error_mm"] == baseline_mm > simulation_result["servo"]["rms_error_mm"]
    assert any(
        f"Without prediction, simulated: {baseline_mm:#.3g} mm" in text
        for text in ReportPage(Path(simulation_result["report"])).texts
    )
    (track,) = part["setup"]["tissue.track"]
    assert (track["name"], len(track["sha256"])) == ("fast.csv.npy", 64)


def test_page_embeds_figures_and_exact_rig(simulation_result):
    run = steadyhand.load(simulation_result["recording"])
    page = ReportPage(run.path.with_name("report.html"))
    assert all(link.startswith("data:") for link in page.links)
    saved = sorted(path.read_bytes() for path in run.path.with_name("report-figures").glob("*.pdf"))
    assert len(saved) == 4
    assert sorted(page.decode_embedded_files("application/pdf")) == saved
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in saved)
    assert all(b"simulated" in svg for svg in page.decode_embedded_files("image/svg+xml"))
    (toml,) = page.decode_embedded_files("application/toml")
    assert tomllib.loads(toml.decode())["name"] == "sim-lab"
    (exported_rig_path := run.path.with_name("again.toml")).write_bytes(toml)
    assert load_rig(exported_rig_path).model_dump(mode="json") == run.rig
    assert f"SHA-256 {run.files[0].partition('/')[0]}" in page.texts


def test_trials_are_compared_and_user_text_is_escaped(recording_with_fault, tmp_path):
    run_cli("report", recording_with_fault.path, "--output", tmp_path)
    page = ReportPage(tmp_path / "report.html")
    assert {NOTE, TRIAL_NAME, "continuum.control.bandwidth_hz", "7.0"} <= set(page.texts)
    assert not page.tags & {"script", "b"}
    assert any(text.startswith("Fault of continuum") for text in page.texts)
    assert ElementTree.parse(tmp_path / "report-figures/comparison.svg").getroot().tag.endswith("svg")


def test_error_excludes_operator_motion_and_initial_tissue_motion(recording_with_fault):
    _, _, steered = summarise_recordings([recording_with_fault.path])
    assert recording_with_fault.steered_m > 0.005
    assert steered["setup"]["arm.keep_learned"] == [True]
    assert steered["following"]["whole"]["true_peak_mm"] < 1.1  # the tissue moves 0.8 mm within the latency
    assert steered["following"]["whole"]["measured_peak_mm"] < 1.1


def test_trial_score_is_independent_of_selection_and_batch_size(recording_with_fault, monkeypatch):
    _, _, scored_together = summarise_recordings([recording_with_fault.path])
    monkeypatch.setattr(reduction, "_BATCH_S", 1.3)
    (scored_alone,) = summarise_recordings([recording_with_fault.path], [TRIAL_NAME])
    assert scored_alone["loops"] == scored_together["loops"]
    for subject in ("continuum", "following"):
        assert scored_alone[subject]["whole"] == pytest.approx(scored_together[subject]["whole"], rel=1e-3)


@pytest.mark.slow
def test_different_rigs_are_compared_with_truncated_recording(recording_with_fault, make_virtual_lab, tmp_path):
    virtual_lab = make_virtual_lab("sim-continuum", "recording.min_free_gb=0", "continuum.rate_hz=500")
    with record(virtual_lab, tmp_path) as recorder:
        virtual_lab.client().enable()
        virtual_lab.run(1.0)
        (truncated_path := tmp_path / "cut.mcap").write_bytes(recorder.path.read_bytes())
    arguments = "--end", 2, "--output", tmp_path / "both.html", "--json"
    parts = json.loads(run_cli("report", recording_with_fault.path, truncated_path, *arguments).stdout)["parts"]
    assert [list(part["loops"]) for part in parts][1] == ["continuum"]
    texts = ReportPage(tmp_path / "both.html").texts
    assert {"continuum.rate_hz", "500.0"} <= set(texts)
    assert any("cut short" in text for text in texts)


def test_event_table_is_truncated_and_keeps_fault(recording_with_fault):
    (score,) = score_recordings([recording_with_fault.path], [TRIAL_NAME])
    text = history.render_events([{"kind": "note", "time_s": 0.0, "text": "<" * 4000}] * 1000 + score.events)
    assert len(text) < 2.1e6
    assert 'class="fault"' in text
    assert re.search(r"\d+ of 1,0\d\d events", text)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("absent.mcap", "absent.mcap: No such file"),
        ("RUN --trial third", "has no trial 'third'; it has 'first'"),
        ("RUN --start 500", "has nothing from 500"),
        ("RUN --start nan", "--start and --end"),
        ("RUN --output RUN", "must end in .html"),
        ("RUN --output RUN/page.html", "cannot write"),
        ("RUN " * 25, "at most 24"),
    ],
)
def test_invalid_input_exits_2_with_cause(recording_with_fault, arguments, expected):
    assert (
        expected
        in run_cli(
            "report", *(word.replace("RUN", str(recording_with_fault.path)) for word in arguments.split()), status=2
        ).stderr
    )


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_envelope_preserves_peak_times_and_breaks_at_gap(seed, batch_count):
    generator = np.random.default_rng(seed)
    time_s = np.r_[np.arange(0, 40, 0.01), np.arange(60, 100, 0.01)]
    values = generator.normal(size=len(time_s))
    values[generator.choice(len(values), 2, replace=False)] = 50, -70
    envelope = MinMaxEnvelope(0, 100, 50)
    statistics = RunningStatistics()
    for rows in np.array_split(np.arange(len(values)), batch_count):
        envelope.add_samples(time_s[rows], values[rows])
        statistics.add_samples(values[rows])
    plotted_times_s, plotted_values = envelope.build_line()
    assert len(plotted_values) <= 101
    assert (plotted_times_s[np.nanargmax(plotted_values)], np.nanmax(plotted_values)) == (time_s[values.argmax()], 50)
    assert (plotted_times_s[np.nanargmin(plotted_values)], np.nanmin(plotted_values)) == (time_s[values.argmin()], -70)
    assert np.isnan(plotted_values).sum() == 1
    assert statistics.rms == pytest.approx(np.sqrt(np.mean(values**2)))


def test_percentiles_are_at_most_3_percent_high():
    values = np.random.default_rng(0).lognormal(3, 1.5, 100_000)
    (durations := DurationHistogram()).add_samples(values)
    for fraction in (0.5, 0.99, 0.999):
        assert (
            1 <= durations.compute_percentile(fraction) / np.quantile(values, fraction, method="inverted_cdf") <= 1.03
        )
