"""Every way in which a run can fail is an alert, with its time and cause."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import waiting

import steadyhand
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.continuum.report_signals import OUT_OF_RANGE_CODE
from steadyhand.daemon.recording.reader import Recording
from steadyhand.daemon.recording.store import RecordingStore
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.continuum.controller import FallbackReason
from steadyhand.tools import launch
from steadyhand.tools.report.scoring import score_trials
from steadyhand.tools.report.text import format_score_lines, rank_scores, select_compared_scores
from steadyhand.tools.report.trials import select_trials

from .helpers import ReportPage, record_lab, run_cli, score_recordings, summarise_recordings

SLOW_PLANT = "continuum.sim.command_delay_s=0.005"
CONTROLLER_TEMPLATE = """
class Controller:
    def __init__(self, robot):
        pass

    def feedback(self, bend, rate, error, error_rate):
        {}
"""
PREDICTOR_SOURCE = """
import numpy as np
from steadyhand.models.prediction.curve import LEADS_S

class Predictor:
    def __init__(self, rate_hz):
        self.reset()

    def reset(self):
        self.count = 0

    def update(self, stamp_ns, position_m):
        self.count += 1
        if self.count > 35:
            raise KeyError("no such bin")
        return np.tile(position_m, (len(LEADS_S), 1))
"""


@pytest.fixture
def hide_new_events(monkeypatch):
    """Make every recording read as version 0.1.0 wrote it."""
    read_events = Recording.events.func
    get_dtype = Recording.get_dtype

    def get_old_events(recording):
        return [event for event in read_events(recording) if event["kind"] not in ("goal", "crash")]

    def get_old_dtype(recording, topic, fields=None):
        dtype = get_dtype(recording, topic, fields)
        return np.dtype([(name, dtype[name]) for name in dtype.names if name != "compensating"])

    def apply_patches():
        monkeypatch.setattr(Recording, "events", property(get_old_events))
        monkeypatch.setattr(Recording, "get_dtype", get_old_dtype)

    return apply_patches


@pytest.fixture(scope="module")
def recording_with_two_faults(tmp_path_factory):
    """The trials `small` and `broken` fault. `small` does so almost at rest, so its error is the lowest."""
    directory = tmp_path_factory.mktemp("faults")
    with record_lab(directory, "sim-continuum", "continuum.control.controller=sdre") as (lab, virtual_lab):
        lab.enable()
        for name, bend_rad, failure in (("small", 0.001, "unplugged"), ("slow", 0.1, None), ("fast", 0.8, None)):
            lab.trial(name)
            lab.enable()
            lab.sleep(0.5)
            lab.continuum.move_jp([0, bend_rad], duration_s=0.8)
            lab.sleep(0.4)
            virtual_lab.driver("continuum").fail(failure)
            lab.sleep(1)
            virtual_lab.driver("continuum").fail(None)
        lab.trial("broken")
        virtual_lab.driver("continuum").fail("broken tendon")
        lab.sleep(1.5)
    return steadyhand.load(directory)


def get_fault_times(recording):
    return [event["time_s"] for event in recording.events if event["kind"] == "fault"]


def test_both_faults_are_in_terminal_json_and_page(recording_with_two_faults, tmp_path, monkeypatch):
    (tmp_path / "report-figures").mkdir()
    for name in ("following-error.pdf", "2-timing.svg", "mine.pdf"):
        (tmp_path / "report-figures" / name).touch()
    document = json.loads(run_cli("report", recording_with_two_faults.path, "--output", tmp_path, "--json").stdout)
    faults = [alert for alert in document["alerts"] if alert["kind"] == "fault"]
    assert [alert["time_s"] for alert in faults] == pytest.approx(get_fault_times(recording_with_two_faults))
    assert len(faults) == 2 and "unplugged" in faults[0]["cause"] and "the move of continuum" in faults[0]["cause"]
    monkeypatch.setattr("steadyhand.tools.report.figures.draw_trial", lambda *arguments: [])  # to save time
    terminal = run_cli("report", recording_with_two_faults.path, "--output", tmp_path / "again").stdout
    page_text = "\n".join(ReportPage(tmp_path / "report.html").texts)
    for alert in document["alerts"]:
        assert alert["message"] in terminal and alert["message"] in page_text
    assert page_text.index(faults[1]["message"]) < page_text.index("the lowest error")
    figure_names = {path.stem for path in (tmp_path / "report-figures").iterdir()}
    assert figure_names == {"comparison", "continuum-error", "continuum-motion", "mine"}


def test_faulted_trial_is_never_best_and_does_not_affect_next_trial(recording_with_two_faults):
    scores = select_compared_scores(score_recordings([recording_with_two_faults.path]))
    (ranking,) = rank_scores(scores)
    assert [score.failure is None for score in scores] == [False, True, True, False]
    assert ranking.values[0] < ranking.values[1] < ranking.values[2]
    assert ranking.best_indices == {1}


def test_span_that_starts_inside_fault_has_its_alert(recording_with_two_faults):
    fault_s = get_fault_times(recording_with_two_faults)[0]
    inside, *_ = summarise_recordings([recording_with_two_faults.path], start_s=fault_s + 0.2, end_s=fault_s + 0.6)
    assert [(alert["kind"], alert["time_s"]) for alert in inside["alerts"]] == [("fault", fault_s)]
    assert not inside["completed"]
    assert not summarise_recordings(
        [recording_with_two_faults.path], ["fast"], end_s=recording_with_two_faults.get_trial_span("fast")[1] - 0.1
    )[0]["alerts"]


def test_plots_show_swing_after_fault(recording_with_two_faults):
    (score,) = score_trials(select_trials([recording_with_two_faults.path], ["broken"]), with_plots=True)
    fault_s = get_fault_times(recording_with_two_faults)[1]
    truth = recording_with_two_faults.span(fault_s + 0.01)["truth/continuum"]
    time_s, error_mrad = score.reduction.envelopes["continuum"]["after_failure.true"].build_line()
    expected_mrad = 1e3 * np.linalg.norm(truth["joints"][:, :2] - [0.8, 0], axis=1).max()
    assert error_mrad.max() == pytest.approx(expected_mrad, rel=0.01) and expected_mrad > 500
    assert time_s[-1] == pytest.approx(recording_with_two_faults.end_s, abs=0.02)
    assert score.reduction.envelopes["continuum"]["true_q2"].build_line()[0][-1] == pytest.approx(time_s[-1], abs=0.02)


def test_damage_is_alert_only_for_spans_that_contain_it(recording_with_two_faults, tmp_path):
    start_s, end_s = recording_with_two_faults.get_trial_span("slow")
    goal_s = next(
        event["time_s"] for event in recording_with_two_faults.span(start_s, end_s).events if event["kind"] == "goal"
    )
    unix_ns = (
        recording_with_two_faults.start_ns + recording_with_two_faults.info["unix_offset_ns"] + round(goal_s * 1e9)
    )
    chunk = next(chunk for chunk in recording_with_two_faults._mcap_reader.chunks if chunk.end_ns > unix_ns)
    data = bytearray(recording_with_two_faults.path.read_bytes())
    data[chunk.data_offset + chunk.data_length // 2] ^= 0xFF
    (damaged := tmp_path / "damaged.mcap").write_bytes(data)
    _, _, slow, fast, _ = summarise_recordings([damaged])
    (loss,) = (alert for alert in slow["alerts"] if alert["kind"] == "loss")
    assert loss["time_s"] <= goal_s <= loss["end_s"] < loss["time_s"] + 0.5 and not slow["completed"]
    (expected,) = summarise_recordings([recording_with_two_faults.path], ["fast"])
    (scored_alone,) = summarise_recordings([damaged], ["fast"])
    for part in (fast, scored_alone):
        assert part["completed"] and part["continuum"]["scored"] == pytest.approx(expected["continuum"]["scored"])


def test_gap_alert_interval_matches_lost_records(tmp_path):
    with record_lab(tmp_path, "sim-continuum", "continuum.rate_hz=500") as (lab, virtual_lab):
        lab.enable()
        lab.sleep(1)
        poll_recorder = virtual_lab.poll_callbacks.pop()
        lab.sleep(10)
        virtual_lab.poll_callbacks.append(poll_recorder)
        lab.sleep(0.5)
    time_s = steadyhand.load(tmp_path)["continuum"]["time_s"]
    gap_index = np.diff(time_s).argmax()
    (alert,) = (
        candidate for candidate in summarise_recordings([tmp_path])[0]["alerts"] if candidate["device"] == "continuum"
    )
    assert [alert["time_s"], alert["end_s"]] == pytest.approx(time_s[gap_index : gap_index + 2])
    assert summarise_recordings([tmp_path], start_s=6)[0]["alerts"] == []


def test_lost_tissue_leaves_trial_incomplete_in_new_and_old_recordings(tmp_path, hide_new_events):
    with record_lab(tmp_path, "sim-teleop") as (lab, virtual_lab):
        lab.enable()
        lab.sleep(1)
        lab.trial("lost")
        following = lab.arm.follow()
        lab.tissue.play(duration_s=2)
        lab.sleep(0.8)
        virtual_lab.driver("servo").camera.fail("tissue_hidden")
        with pytest.raises(Refused):
            following.wait(1.5)
        lab.sleep(0.5)
    ticks = steadyhand.load(tmp_path)["arm"]
    expected_s = ticks["time_s"][ticks["guide"]["engaged_ns"] > 0][-1]
    _, current_format = summarise_recordings([tmp_path])
    hide_new_events()
    _, legacy_format = summarise_recordings([tmp_path])
    for part in (current_format, legacy_format):
        (alert,) = part["alerts"]
        assert (alert["kind"], alert["device"], part["completed"]) == ("abandoned", "arm", False)
        assert alert["time_s"] == pytest.approx(expected_s, abs=0.2)  # the event follows the arm's braking
        assert "lost" in alert["cause"]
    assert legacy_format["following"] == current_format["following"] | {"notes": []}  # which are in the `goal` events


def test_stop_marks_trial_that_it_ended_and_not_next_one(tmp_path):
    with record_lab(tmp_path, "sim-continuum") as (lab, _):
        lab.enable()
        for name, duration_s in (("stopped", 0.6), ("whole", 1.5)):
            lab.trial(name)
            lab.continuum.move_jp([0, 0.3], duration_s=1)
            lab.sleep(duration_s)
            lab.stop()
            lab.resume()
    _, stopped, whole = summarise_recordings([tmp_path])
    assert [alert["kind"] for alert in stopped["alerts"]] == ["cancelled"] and not stopped["completed"]
    assert whole["completed"] and not whole["alerts"]


@pytest.mark.parametrize(
    ("body", "expected"), [("raise KeyError('no such gain')", "no such gain"), ("return [float('nan'), 0]", "plug")]
)
def test_failed_controller_plugin_has_no_score_and_exits_1(tmp_path, body, expected):
    (plugin := tmp_path / "plugin.py").write_text(CONTROLLER_TEMPLATE.format(body))
    arguments = "simulate", "sim-continuum", "--duration=1", f"--set=continuum.plugin.file={plugin}"
    document = json.loads(run_cli(*arguments, "--json", status=1).stdout)
    (alert,) = document["alerts"]
    assert (document["continuum"], document["completed"], alert["kind"]) == (None, False, "fallback")
    assert expected in alert["cause"]
    result = run_cli(*arguments, status=1)
    assert alert["message"] in result.stderr and "sdre 100 %" in result.stdout and "mrad RMS" not in result.stdout


def test_failed_predictor_plugin_is_error(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(PREDICTOR_SOURCE)
    with record_lab(tmp_path, "sim-teleop", f"servo.predictor={plugin}:Predictor") as (lab, _):
        lab.enable()
        lab.sleep(0.5)
        lab.arm.follow()
        lab.sleep(2)
    (score,) = score_recordings([tmp_path])
    assert (score.failure.kind, score.failure.device) == ("fallback", "servo") and "no such bin" in score.failure.cause


@pytest.mark.parametrize(("controller", "status"), [([], 0), (["--set=continuum.control.controller=network"], 1)])
def test_missing_network_is_error_only_if_requested(controller, status):
    arguments = "sim-continuum", "--duration=1", "--set=continuum.control.bandwidth_hz=7", *controller
    assert "sdre 100 %" in run_cli("simulate", *arguments, status=status).stdout


def test_simulate_that_faults_replaces_clean_report(tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("clean")
    run_to_poll = VirtualLab.run_until_poll

    def unplug_and_run(virtual_lab, *arguments):
        if virtual_lab.supervisor.robots["continuum"].goal:
            virtual_lab.driver("continuum").fail("unplugged")
        return run_to_poll(virtual_lab, *arguments)

    monkeypatch.setattr(VirtualLab, "run_until_poll", unplug_and_run)
    result = run_cli("simulate", "sim-continuum", "--duration=2", "--output", tmp_path, "--json", status=1)
    document = json.loads(result.stdout)
    (alert,) = document["alerts"]
    assert (alert["kind"], document["continuum"]) == ("fault", None)
    assert alert["message"] in ReportPage(Path(document["report"])).texts


def test_note_after_last_run_is_written_to_notes_only_file(tmp_path):
    with record_lab(tmp_path, "sim-continuum") as (lab, _):
        lab.enable()
        lab.disable()
        lab.sleep(10)
        lab.note("the tendon frayed")
    assert sorted(path.stem.rpartition("_")[2] for path in tmp_path.iterdir()) == ["notes-only", "sim-continuum"]
    assert summarise_recordings([tmp_path])[0]["name"].endswith("sim-continuum")


@pytest.mark.processes
@pytest.mark.slow
def test_killed_daemon_is_alert_in_new_and_old_recordings(tmp_path, hide_new_events):
    settings = "daemon.watchdog_s=2", "continuum.rate_hz=500", "recording.min_free_gb=0", f"recording.folder={tmp_path}"
    with (
        launch.run_daemon("sim-continuum", settings) as daemon,
        steadyhand.Client(daemon.endpoint, timeout_s=20) as lab,
    ):
        lab.enable()
        lab.continuum.move_jp([0, 0.5], duration_s=60)
        waiting.wait_until(lambda: lab.status().recording.get("file"), 60)
        lab.sleep(0.6)
        before_s = lab.now()
        os.kill(daemon.process.pid, signal.SIGKILL)
        waiting.wait_until(lambda: not daemon.list_pids(), 60)
    expected_s = before_s - steadyhand.load(tmp_path).start_ns / 1e9
    (current_format,) = summarise_recordings([tmp_path])
    hide_new_events()
    (legacy_format,) = summarise_recordings([tmp_path])
    for part in (current_format, legacy_format):
        (crash,) = (alert for alert in part["alerts"] if alert["kind"] == "crash")
        assert not part["completed"] and crash["time_s"] == pytest.approx(expected_s, abs=2.5)


def test_out_of_range_code_is_that_of_controller():
    assert OUT_OF_RANGE_CODE == FallbackReason.OUT_OF_RANGE


def test_reverted_tune_is_error_of_its_own_trial_and_replays_identically(tmp_path):
    with record_lab(tmp_path, "sim-continuum", SLOW_PLANT, "continuum.control.delay_s=0.005") as (lab, _):
        lab.enable()
        original_hz = lab.status().loops["continuum"].detail["bandwidth_hz"]
        lab.trial("reverted")
        lab.pause()
        with pytest.raises(Refused, match="reverted"):
            lab.tune({"continuum.control.delay_s": 0.001, "continuum.control.bandwidth_hz": 20})
        lab.resume()
        lab.continuum.move_jp([0, 0.2]).wait()
        lab.trial("next")
        lab.continuum.move_jp([0, 0]).wait()
    _, reverted, following = summarise_recordings([tmp_path])
    assert not reverted["completed"] and {alert["kind"] for alert in reverted["alerts"]} == {"fallback"}
    assert "a tune was reverted: the robot began to oscillate" in reverted["alerts"][-1]["cause"]
    assert following["completed"] and not following["alerts"]
    for part in (reverted, following):
        assert part["setup"]["continuum.bandwidth_in_use_hz"] == [original_hz]
        assert part["setup"]["continuum.control.delay_s"] == [0.005]
    assert json.loads(run_cli("replay", tmp_path, "--json").stdout)["identical"]


def test_gain_fallback_is_error_with_bandwidth_in_use(tmp_path):
    with record_lab(tmp_path, "sim-continuum", SLOW_PLANT, "continuum.control.bandwidth_hz=20") as (lab, _):
        lab.enable()
        lab.continuum.move_jp([0, 1]).wait()
        expected_hz = lab.status().loops["continuum"].detail["bandwidth_hz"]
    (part,) = summarise_recordings([tmp_path])
    (alert,) = part["alerts"]
    assert (alert["kind"], part["completed"]) == ("fallback", False) and "oscillate" in alert["cause"]
    assert part["setup"]["continuum.bandwidth_in_use_hz"][-1] == expected_hz < 12
    assert any(f"→ {expected_hz:g} Hz in use" in line for line in format_score_lines(score_recordings([tmp_path])))
    assert json.loads(run_cli("replay", tmp_path, "--json").stdout)["identical"]


def test_trial_that_faults_before_moving_is_marked_in_terminal(recording_with_two_faults):
    lines = list(format_score_lines(score_recordings([recording_with_two_faults.path])))
    marked_names = [
        name
        for name in recording_with_two_faults.trials
        if any(name in line and "NOT COMPLETE" in line for line in lines)
    ]
    assert marked_names == ["small", "broken"]


def test_warning_sets_exit_status_and_keeps_score(monkeypatch):
    finish = RecordingStore.finish_file

    def lose_frames_and_finish(store, *arguments):
        store.record_gap("frames", 3)
        finish(store, *arguments)

    monkeypatch.setattr(RecordingStore, "finish_file", lose_frames_and_finish)
    result = run_cli("simulate", "sim-continuum", "--duration=1", "--json", status=1)
    document = json.loads(result.stdout)
    (alert,) = document["alerts"]
    assert alert["severity"] == "warning" and alert["message"] in result.stderr
    assert document["completed"] and document["continuum"]["rms_error_mrad"] > 0


def test_following_that_is_stopped_before_track_ends_is_incomplete(tmp_path):
    with record_lab(tmp_path, "sim-teleop") as (lab, _):
        lab.enable()
        lab.sleep(0.3)
        for name, duration_s in (("part", 0.5), ("whole", 1.2)):
            lab.trial(name)
            lab.arm.follow()
            playing = lab.tissue.play(duration_s=1)
            lab.sleep(duration_s)
            lab.arm.pause()
            playing.wait()
            lab.resume()
    _, part, whole = summarise_recordings([tmp_path])
    assert [(alert["kind"], alert["device"]) for alert in part["alerts"]] == [("cancelled", "arm")]
    assert (part["completed"], whole["completed"], whole["alerts"]) == (False, True, [])
