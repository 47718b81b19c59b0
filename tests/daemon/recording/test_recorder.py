"""When recording starts and stops, and how it handles stalls and disk errors."""

import contextlib
import hashlib
import resource
import shutil
import signal
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.reader import make_reader

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.writer import RecordingFile, finish_abandoned_recordings
from steadyhand.models.continuum.student import DEFAULT_MODEL_PATH


def load_recordings(directory):
    return sorted(map(steadyhand.load, directory.glob("*.mcap")), key=lambda recording: recording.start_ns)


def get_note_texts(recording):
    return [event["text"] for event in recording.events if event["kind"] == "note"]


def test_recording_spans_enable_to_safe_state(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, _):
        lab.sleep(1)
        assert lab.status().recording["state"] == "waiting" and not load_recordings(tmp_path)
        lab.enable()
        lab.pause()
        lab.sleep(3)
        assert lab.status().recording["state"] == "recording"
        lab.disable()
        lab.sleep(3)
        (recording,) = load_recordings(tmp_path)
        status = lab.status().recording
    assert (status["state"], status["file"], status["lost"]) == ("waiting", str(recording.path), 0)
    powered_s = recording["continuum"]["time_s"][recording["continuum"]["powered"] == 1]
    assert recording.complete and 0 < powered_s[0] < 0.3 and 1.5 < recording.end_s - powered_s[-1] < 2.5
    assert [event["state"] for event in recording.events if event["kind"] == "state"] == [
        "ENABLED",
        "PAUSED",
        "DISABLED",
    ]


def test_recording_stores_rig_and_model(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path)
    (name,) = recording.files
    assert name == f"{hashlib.sha256(DEFAULT_MODEL_PATH.read_bytes()).hexdigest()}/{DEFAULT_MODEL_PATH.name}"
    assert recording.file(name) == DEFAULT_MODEL_PATH.read_bytes()
    assert (recording.info["clock"], recording.info["seed"], recording.rig["name"]) == ("virtual", 3, "sim-lab")
    (tune,) = (event for event in recording.events if event["kind"] == "tune")
    assert recording.rig["servo"]["predictor"] == "adaptive" and tune["rig"]["servo"]["predictor"] == "kalman"
    assert steadyhand.load(full_lab_recording.path, trial="second").rig == tune["rig"]


def test_key_files_are_not_attached(make_recorded_lab, tmp_path, run_cli):
    run_cli("keys", tmp_path / "keys", "laptop")
    with make_recorded_lab(f"daemon.keys={tmp_path / 'keys'}") as (lab, _):
        lab.enable()
    assert [name.partition("/")[2] for name in steadyhand.load(tmp_path).files] == [DEFAULT_MODEL_PATH.name]


def test_frames_are_recorded_only_when_trial_requests_them(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path)
    frames = dict(recording.frames())
    assert 2 <= len(frames) <= 5 and set(frames) <= set(recording["servo"]["reading"]["stamp_ns"].tolist())
    assert all(image.shape == (1024, 2560) and image.max() > 100 for image in frames.values())


def test_consecutive_trials_have_separate_files_and_notes(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, _):
        for name in ("a", "../b c", "a"):
            lab.trial(name)
            lab.note(f"before {name}")
            lab.enable()
            lab.sleep(0.3)
            lab.disable()
            lab.note(f"after {name}")
            lab.sleep(0.05)
        lab.enable()
    *named_recordings, unnamed_recording = load_recordings(tmp_path)
    assert [list(trial_recording.trials) for trial_recording in named_recordings] == [
        ["a"],
        ["../b c"],
        ["a"],
    ] and not unnamed_recording.trials
    assert "_b-c" in named_recordings[1].path.name and "_sim-continuum" in unnamed_recording.path.name
    for recording, name in zip(named_recordings, ("a", "../b c", "a"), strict=True):
        assert recording.complete and get_note_texts(recording) == [f"before {name}", f"after {name}"]
        assert 300 <= recording["continuum"]["powered"].sum() <= 305
    ticks = np.unique(
        np.concatenate(
            [trial_recording["continuum"]["sequence"] for trial_recording in (*named_recordings, unnamed_recording)]
        )
    )
    assert (np.diff(ticks) == 1).all()


def test_pending_note_is_written_at_shutdown(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, _):
        lab.note("the tendon frayed")
        lab.sleep(1)
    assert get_note_texts(steadyhand.load(tmp_path)) == ["the tendon frayed"]


def test_open_file_lags_under_half_second_and_is_not_treated_as_abandoned(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, _):
        lab.enable()
        lab.sleep(0.1)
        for _ in range(7):
            lab.sleep(0.17)
            assert lab.now() - steadyhand.load(tmp_path)["continuum"]["now_ns"][-1] / 1e9 < 0.5
        assert not finish_abandoned_recordings(tmp_path)


@contextlib.contextmanager
def stall_recorder(virtual_lab):
    poll_recorder = virtual_lab.poll_callbacks.pop()
    yield
    virtual_lab.poll_callbacks.append(poll_recorder)


def test_stall_loses_records_only_on_ring_overflow_and_counts_them(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.sleep(0.5)
        for stall_s, expects_loss in ((5, False), (10, True)):
            with stall_recorder(virtual_lab):
                lab.sleep(stall_s)
                assert lab.status().recording["state"] == "silent"
            lab.sleep(0.5)
            assert bool(lab.status().recording["lost"]) == expects_loss
        lost_count = lab.status().recording["lost"]
    recording = steadyhand.load(tmp_path)
    assert sum(recording.lost.values()) == lost_count
    assert (np.diff(recording["continuum"]["sequence"]) - 1).sum() == recording.lost["continuum"] >= 2000


@pytest.mark.parametrize("stall_s", [0, 1, 3], ids=["none lost", "frame ring overflows", "frame request expires"])
def test_each_requested_frame_is_recorded_or_counted_as_lost(make_recorded_lab, tmp_path, stall_s):
    with make_recorded_lab("camera.rate_hz=15", rig="sim-teleop") as (lab, virtual_lab):
        lab.trial("filmed", frames=True)
        lab.enable()
        lab.sleep(0.3)
        with stall_recorder(virtual_lab):
            lab.sleep(stall_s)
            lab.trial("not filmed")
        lab.sleep(0.6)
        reported_lost_count = lab.status().recording["lost"]
    recording = steadyhand.load(tmp_path)
    from_ns, to_ns = (event["stamp_ns"] for event in recording.events if event["kind"] == "trial")
    exposed_stamps_ns = {
        exposure_ns
        for exposure_ns in recording["servo"]["reading"]["stamp_ns"].tolist()
        if from_ns <= exposure_ns < to_ns
    }
    recorded_stamps_ns = {stamp_ns for stamp_ns, _ in recording.frames()}
    assert recorded_stamps_ns and recorded_stamps_ns <= exposed_stamps_ns and bool(reported_lost_count) == bool(stall_s)
    assert len(exposed_stamps_ns - recorded_stamps_ns) == reported_lost_count == recording.lost.get("frames", 0)


def test_writer_memory_is_independent_of_file_size(tmp_path):
    file = RecordingFile(tmp_path, "long", 0, 0, {"rig": {}})
    ticks = np.zeros(1, [("now_ns", "i8")])
    tracemalloc.start()
    for index in range(1000):
        file.write_records("arm", ticks, ticks["now_ns"] + index, [index])
        file.flush()
        if index == 100:
            initial_bytes, _ = tracemalloc.get_traced_memory()
    growth_bytes = tracemalloc.get_traced_memory()[0] - initial_bytes
    tracemalloc.stop()
    file.finish_file("done")
    assert growth_bytes < 50_000
    with file.path.open("rb") as written:
        assert [message.sequence for *_, message in make_reader(written).iter_messages()] == list(range(1000))


def test_records_overwritten_before_file_opens_are_counted(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab), stall_recorder(virtual_lab):
        lab.sleep(0.5)
        lab.enable()
        lab.sleep(10)
    assert steadyhand.load(tmp_path).lost["continuum"] == pytest.approx(2200, abs=20)


def test_run_ends_when_journal_overflow_drops_disable_event(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.sleep(0.1)
        with stall_recorder(virtual_lab):
            lab.disable()
            for index in range(virtual_lab.rings["journal"].slot_count + 50):
                lab.log("flood", number=index)
            lab.sleep(0.1)
        lab.sleep(3)
        assert lab.status().recording["state"] == "waiting"
    assert steadyhand.load(tmp_path).lost["journal"] >= 50


def test_recording_stops_below_min_free_gb_and_resumes(make_recorded_lab, tmp_path, monkeypatch):
    disk = SimpleNamespace(free=10e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    with make_recorded_lab("recording.min_free_gb=2") as (lab, _):
        lab.enable()
        lab.sleep(1)
        disk.free = 1.9e9
        lab.sleep(1)
        disk.free = 2.01e9
        lab.sleep(6)
        with pytest.warns(steadyhand.RecordingWarning, match="min_free_gb = 2 GB"):
            status = lab.status()
        assert (status.state, status.recording["state"]) == ("ENABLED", "stopped")
        assert "min_free_gb = 2 GB" in status.recording["problem"]
        (first,) = load_recordings(tmp_path)
        original_bytes = first.path.read_bytes()
        disk.free = 3e9
        lab.sleep(6)
        assert lab.status().recording["state"] == "recording" and "problem" not in lab.status().recording
    assert first.complete and first.path.read_bytes() == original_bytes and len(load_recordings(tmp_path)) == 2


def test_disk_full_during_write_leaves_readable_file(make_recorded_lab, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with make_recorded_lab() as (lab, _):
        lab.enable()
        lab.sleep(1)
        size = steadyhand.load(tmp_path).path.stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 10_000, limits[1]))
        try:
            lab.sleep(1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        with pytest.warns(steadyhand.RecordingWarning, match="File too large"):
            status = lab.status()
        assert (status.state, status.recording["state"]) == ("ENABLED", "stopped")
        assert "File too large" in status.recording["problem"]
        lab.sleep(6)
    truncated, later = load_recordings(tmp_path)
    assert not truncated.complete and len(truncated["continuum"]) > 700 and later.complete


def test_unwritable_directory_is_reported_before_enable(make_virtual_lab, tmp_path):
    (tmp_path / "file").touch()
    virtual_lab = make_virtual_lab("sim-continuum")
    with pytest.raises(InputError, match="cannot write to"), record(virtual_lab, tmp_path / "file" / "runs"):
        lab = virtual_lab.client()
        lab.sleep(0.1)
        assert lab.status().recording["state"] == "stopped"
        with pytest.warns(steadyhand.RecordingWarning, match="cannot write to"):
            lab.enable()
        assert lab.continuum.move_jp([0.1, 0.05]).wait()
