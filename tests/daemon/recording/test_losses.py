"""Damage, gaps and early ends are reported with their times, and change nothing outside them."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.reader import make_reader

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.writer import RecordingFile, finish_abandoned_recordings
from steadyhand.daemon.virtual import VirtualLab


@pytest.fixture(scope="module")
def intact_recording(tmp_path_factory):
    """A run with an event in every chunk."""
    rig = load_rig("sim-continuum", ["recording.min_free_gb=0"])
    with VirtualLab(rig, 0) as virtual_lab, record(virtual_lab, tmp_path_factory.mktemp("run")) as recorder:
        lab = virtual_lab.client()
        lab.enable()
        for index in range(12):
            lab.note(f"note {index}")
            lab.sleep(0.2)
    with recorder.path.open("rb") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
    recording = steadyhand.load(recorder.path)
    arrays = {topic: recording[topic] for topic in recording}
    return SimpleNamespace(data=recorder.path.read_bytes(), chunks=chunks, recording=recording, arrays=arrays)


def write_with_flipped_bit(path, data, offset, bit=4):
    path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :])
    return path


def assert_intact_outside_losses(path, intact_recording, last_end_s=np.inf):
    """Returns the total duration of the losses."""
    losses = steadyhand.load(path).losses
    starts_s = [-np.inf, *(loss.end_s + 1e-6 for loss in losses)]
    for start_s, stop_s in zip(starts_s, [*(loss.start_s for loss in losses), last_end_s], strict=True):
        span = steadyhand.load(path).span(start_s, stop_s)
        assert span.events == [
            event for event in intact_recording.recording.events if start_s <= event["time_s"] < stop_s
        ]
        for topic, records in intact_recording.arrays.items():
            expected = records[(records["time_s"] >= start_s) & (records["time_s"] < stop_s)]
            assert span[topic].tobytes() == expected.tobytes()
    return sum(loss.end_s - loss.start_s for loss in losses)


@pytest.mark.parametrize("has_summary", [True, False])
@pytest.mark.slow
def test_flipped_bit_loses_at_most_its_chunk_and_is_reported(intact_recording, tmp_path, has_summary):
    chunk = intact_recording.chunks[3]
    last_chunk = intact_recording.chunks[-1]
    data = intact_recording.data if has_summary else intact_recording.data[: last_chunk.chunk_start_offset]
    header_offsets = range(chunk.chunk_start_offset, chunk.chunk_start_offset + 54, 2)
    index_offsets = [start + step for start in chunk.message_index_offsets.values() for step in (0, 2, 11, 18, 23, 34)]
    summary_offsets = range(len(data) - 330, len(data) - 8, 13) if has_summary else ()
    last_end_s = np.inf if has_summary else 0  # nothing follows an early end
    for offset in (*header_offsets, chunk.chunk_start_offset + 900, *index_offsets, *summary_offsets):
        path = write_with_flipped_bit(tmp_path / "damaged.mcap", data, offset)
        assert assert_intact_outside_losses(path, intact_recording, last_end_s) < 0.45, offset


@pytest.mark.parametrize(("chunk_index", "header_offset"), [(0, 0), (3, 0), (3, 20)])
def test_zeroed_block_over_chunk_header_loses_only_that_chunk(intact_recording, tmp_path, chunk_index, header_offset):
    offset = intact_recording.chunks[chunk_index].chunk_start_offset + header_offset
    path = tmp_path / "damaged.mcap"
    path.write_bytes(intact_recording.data[:offset] + bytes(512) + intact_recording.data[offset + 512 :])
    assert 0 < assert_intact_outside_losses(path, intact_recording) < 0.45
    with pytest.raises(InputError, match="is damaged from"):
        steadyhand.load(path)["continuum"]


def test_damage_is_still_reported_after_unfinished_file_gets_its_summary(intact_recording, tmp_path):
    data = intact_recording.data[: intact_recording.chunks[-1].chunk_start_offset + 100]
    path = write_with_flipped_bit(tmp_path / "cut.mcap", data, intact_recording.chunks[3].chunk_start_offset + 7)
    expected = steadyhand.load(path).losses
    assert finish_abandoned_recordings(tmp_path) == [path]
    assert steadyhand.load(path).losses == expected
    assert ["damaged" in expected[0].cause, "cut short" in expected[1].cause] == [True, True]


def test_damaged_events_do_not_prevent_export_of_later_span(intact_recording, tmp_path, run_cli):
    path = write_with_flipped_bit(
        tmp_path / "damaged.mcap", intact_recording.data, intact_recording.chunks[2].chunk_start_offset + 900
    )
    (loss,) = steadyhand.load(path).losses
    result = run_cli("export", path, "--start", loss.end_s + 0.01, "--output", tmp_path / "run.npz", "--json")
    assert json.loads(result.stdout)["losses"] == []
    records = intact_recording.arrays["continuum"]
    with np.load(tmp_path / "run.npz") as arrays:
        assert arrays["continuum"].tobytes() == records[records["time_s"] >= loss.end_s + 0.01].tobytes()
    assert "is damaged from" in run_cli("export", path, "--output", tmp_path / "run.npz", status=2).output


def test_changed_digit_in_metadata_is_an_error(intact_recording, tmp_path):
    offset = intact_recording.data.index(b"unix_offset_ns") + 28
    with pytest.raises(InputError, match="metadata 'steadyhand' fails its 'crc32' key"):
        steadyhand.load(write_with_flipped_bit(tmp_path / "damaged.mcap", intact_recording.data, offset, bit=0))


def test_early_end_belongs_only_to_spans_that_reach_it(intact_recording, tmp_path):
    path = tmp_path / "cut.mcap"
    path.write_bytes(intact_recording.data[: intact_recording.chunks[4].chunk_start_offset + 100])
    recording = steadyhand.load(path)
    (loss,) = recording.losses
    assert loss.start_s == loss.end_s == pytest.approx(recording["continuum"]["time_s"][-1], abs=0.002)
    assert recording.span(0.5, recording.end_s).losses == [loss]
    assert recording.span(0, 0.5).losses == []


@pytest.mark.parametrize("has_since_field", [True, False], ids=["current", "older file"])
def test_gap_interval_matches_lost_records(make_recorded_lab, tmp_path, monkeypatch, has_since_field):
    write_event = RecordingFile.write_event
    if not has_since_field:
        monkeypatch.setattr(
            RecordingFile,
            "write_event",
            lambda file, event: write_event(file, {key: event[key] for key in event.keys() - {"since_ns"}}),
        )
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.sleep(1)
        poll_recorder = virtual_lab.poll_callbacks.pop()
        lab.sleep(10)
        virtual_lab.poll_callbacks.append(poll_recorder)
        lab.sleep(0.5)
    recording = steadyhand.load(tmp_path)
    times_s = recording["continuum"]["time_s"]
    (index,) = np.flatnonzero(np.diff(times_s) > 0.01)
    (loss,) = [loss for loss in recording.losses if loss.channel == "continuum"]
    assert (loss.start_s, loss.end_s) == (times_s[index], times_s[index + 1])
    assert loss.record_count == round((loss.end_s - loss.start_s) * 1000) - 1
    assert recording.span(5, 20).losses == [] and recording.span(5, 20).lost == {}
    assert [
        (clipped_loss.start_s, clipped_loss.end_s)
        for clipped_loss in recording.span(1.5, 2).losses
        if clipped_loss.channel == "continuum"
    ] == [(1.5, 2)]


def test_lost_event_interval_matches_recorder_stall(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.sleep(1)
        poll_recorder = virtual_lab.poll_callbacks.pop()
        flood_s = lab.now()
        for index in range(virtual_lab.rings["journal"].slot_count + 50):
            lab.log("flood", index=index)
        lab.sleep(2)
        virtual_lab.poll_callbacks.append(poll_recorder)
        lab.sleep(0.5)
    recording = steadyhand.load(tmp_path)
    (loss,) = recording.losses
    assert (loss.channel, loss.record_count) == ("journal", 50)
    assert 0 <= flood_s - recording.start_ns / 1e9 - loss.start_s < 0.45 and loss.end_s > loss.start_s + 2


def test_directory_opens_latest_run_regardless_of_names_and_modification_times(make_recorded_lab, tmp_path):
    for trial_name in ("earlier", "later"):
        with make_recorded_lab() as (lab, _):
            lab.trial(trial_name)
            lab.enable()
            lab.sleep(0.05)
    with make_recorded_lab() as (lab, _):
        lab.sleep(0.3)
        lab.note("sent after the last run")
        lab.sleep(0.3)
    copy_directory = tmp_path / "copy"
    copy_directory.mkdir()
    for trial_name, file_name, modified_s in (("earlier", "z.mcap", 2e9), ("later", "a.mcap", 1e9)):
        shutil.copy(next(tmp_path.glob(f"*_{trial_name}.mcap")), copy_directory / file_name)
        os.utime(copy_directory / file_name, (modified_s, modified_s))
    assert list(steadyhand.load(copy_directory).trials) == ["later"]
    assert list(steadyhand.load(tmp_path).trials) == ["later"]
