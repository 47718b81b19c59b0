"""The file format, validated with the MCAP and protobuf libraries, for complete and truncated files."""

import json
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import Writer

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.daemon.recording.columns import iterate_leaf_fields
from steadyhand.daemon.recording.protobuf import ProtobufCodec
from steadyhand.daemon.recording.writer import finish_abandoned_recordings

SHAPES = st.sampled_from([(), (1,), (3,), (20, 3)])
SCALARS = st.tuples(st.sampled_from(["f8", "f4", "i8", "i4", "i2", "u8", "u1", "?"]), SHAPES).map(np.dtype)


def make_record_dtype_strategy(field_strategy):
    return st.lists(field_strategy, min_size=1, max_size=20).map(
        lambda field_dtypes: np.dtype(
            [(f"field_{index}", field_dtype) for index, field_dtype in enumerate(field_dtypes)], align=True
        )
    )


def build_message_class(name, schema):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(schema).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def assert_message_equals_record(message, record):
    for name in record.dtype.names:
        if record.dtype[name].names:
            assert_message_equals_record(getattr(message, name), record[name])
        else:
            np.testing.assert_array_equal(getattr(message, name), np.ravel(record[name]))


@given(make_record_dtype_strategy(SCALARS | make_record_dtype_strategy(SCALARS)), st.integers(0, 100))
def test_protobuf_round_trips_any_record(dtype, seed):
    records = np.zeros(2, dtype)
    generator = np.random.default_rng(seed)
    for _, values in iterate_leaf_fields(records):
        values[...] = generator.uniform(0 if values.dtype.kind == "u" else -100, 100, values.shape)
    codec = ProtobufCodec("truth/arm", dtype)
    for row, record in zip(codec.encode_records(records), records, strict=True):
        assert_message_equals_record(
            build_message_class(codec.schema_name, codec.schema).FromString(row.tobytes()), record
        )


def test_every_channel_uses_standard_encoding(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path)
    with full_lab_recording.path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        last_messages = {}
        for schema, channel, message in reader.iter_messages(log_time_order=False):
            assert message.log_time == message.publish_time > 1.7e18
            last_messages[channel.topic] = schema, channel, message
        counts = reader.get_summary().statistics.channel_message_counts
        assert [attachment.name for attachment in reader.iter_attachments()] == recording.files
    assert set(last_messages) == {*recording, "events", "frames"}
    for topic, (schema, channel, message) in last_messages.items():
        if channel.message_encoding == "json":
            assert (schema.encoding, json.loads(schema.data)["type"]) == ("jsonschema", "object")
            assert isinstance(json.loads(message.data), dict)
            continue
        assert schema.encoding == channel.message_encoding == "protobuf"
        parsed = build_message_class(schema.name, schema.data).FromString(message.data)
        if topic == "frames":
            assert (schema.name, parsed.encoding) == ("foxglove.RawImage", "mono8")
            assert len(parsed.data) == parsed.step * parsed.height
        else:
            records = recording[topic]
            assert counts[channel.id] == len(records)
            assert_message_equals_record(parsed, records[list(records.dtype.names[2:])][-1])


def test_loaded_arrays_equal_published_records(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path)
    assert recording.complete and not recording.lost
    for topic, watched_records in full_lab_recording.seen.items():
        records = recording[topic]
        stamp = watched_records.dtype.names[0]
        assert (np.diff(records["sequence"]) == 1).all()
        loaded = dict(iterate_leaf_fields(records[np.isin(records[stamp], watched_records[stamp])]))
        for name, values in iterate_leaf_fields(watched_records):
            np.testing.assert_array_equal(loaded[name], values)
    arm = recording["arm"]
    np.testing.assert_allclose(arm["time_s"], (arm["now_ns"] - recording.start_ns) / 1e9)


def test_field_chunk_and_trial_reads_match_full_read(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path.parent)
    all_records = recording["continuum"]
    assert np.concatenate(list(recording.chunks("continuum"))).tobytes() == all_records.tobytes()
    selected_records = recording.read("continuum", ["bend"])
    assert (
        selected_records.dtype.names == ("time_s", "bend") and (selected_records["bend"] == all_records["bend"]).all()
    )
    trials = [
        steadyhand.load(full_lab_recording.path, trial=name)["continuum"] for name in ("first", "second", "third")
    ]
    assert all(map(len, trials))
    assert (
        np.concatenate(trials).tobytes() == all_records[all_records["time_s"] >= recording.trials["first"][0]].tobytes()
    )
    with pytest.raises(InputError, match="no trial 'fourth'; it has 'first', 'second', 'third'"):
        steadyhand.load(full_lab_recording.path, trial="fourth")
    with pytest.raises(InputError, match="no field 'bent'"):
        recording.read("continuum", ["bent"])


def test_log_channel_accepts_new_fields(full_lab_recording):
    probe = steadyhand.load(full_lab_recording.path)["log/probe"]
    assert probe["force_n"].tolist() == [step / 10 for step in range(10)]
    np.testing.assert_array_equal(probe["=tip µm"][:, 1], [np.nan] * 5 + [5, 6, 7, 8, 9])


@pytest.fixture
def short_recording_path(make_recorded_lab, tmp_path):
    with make_recorded_lab() as (lab, _):
        lab.enable()
        lab.sleep(1.7)
    return next(tmp_path.glob("*.mcap"))


@pytest.mark.parametrize("tail", [b"", bytes(5000)], ids=["cut", "zero-filled"])
def test_truncated_file_loads_and_is_finished_without_data_loss(short_recording_path, tmp_path, tail):
    data = short_recording_path.read_bytes()
    all_records = steadyhand.load(short_recording_path)["continuum"]
    record_counts = []
    path = tmp_path / "crashed" / "cut.mcap"
    path.parent.mkdir()
    for size in (*np.linspace(8000, len(data) - 1, 14, dtype=int), len(data) - 100):
        path.write_bytes(truncated := data[:size] + tail)
        recording = steadyhand.load(path)
        records = recording.get("continuum", all_records[:0])
        assert not recording.complete and records.tobytes() == all_records[: len(records)].tobytes()
        record_counts.append(len(records))

        assert finish_abandoned_recordings(path.parent) == [path]
        assert (np.frombuffer(path.read_bytes(), "u1", len(truncated)) != np.frombuffer(truncated, "u1")).sum() <= 9
        assert steadyhand.load(path).count_records("continuum") == len(records)
        for reader in (make_reader, NonSeekingReader):
            with path.open("rb") as file:
                assert len(list(reader(file, validate_crcs=True).iter_messages(["continuum"]))) == len(records)
    assert record_counts[-1] == len(all_records) and len(set(record_counts)) > 4


def test_corrupt_span_is_reported_and_later_span_loads(short_recording_path):
    data = bytearray(short_recording_path.read_bytes())
    with short_recording_path.open("rb") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[3]
    data[chunk.chunk_start_offset + chunk.chunk_length // 2] ^= 0xFF
    short_recording_path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged from [01]\.\d\d to 1\.\d\d s"):
        steadyhand.load(short_recording_path)["continuum"]
    assert len(steadyhand.load(short_recording_path, start_s=1.6)["continuum"]) > 100


def test_corrupt_attachment_is_rejected(short_recording_path):
    (name,) = (recording := steadyhand.load(short_recording_path)).files
    model = recording.file(name)
    short_recording_path.write_bytes(short_recording_path.read_bytes().replace(model, model[:-1] + b"?"))
    with pytest.raises(InputError, match="fails its SHA-256 check"):
        steadyhand.load(short_recording_path).file(name)


def test_unsupported_files_are_rejected_and_not_modified(tmp_path):
    (tmp_path / "empty.mcap").write_bytes(b"")
    (tmp_path / "text.mcap").write_text("t,x\n" * 100)
    for name, metadata in (("foreign", {}), ("newer", {"steadyhand": {"format": "3"}})):
        writer = Writer(str(tmp_path / f"{name}.mcap"))
        writer.start()
        for item in metadata.items():
            writer.add_metadata(*item)
        writer.finish()
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("empty", "text", "foreign"):
        with pytest.raises(InputError, match=f"{name}.mcap is not a Steadyhand recording"):
            steadyhand.load(tmp_path / f"{name}.mcap")
    with pytest.raises(InputError, match=r"newer\.mcap has format 3, from a newer Steadyhand"):
        steadyhand.load(tmp_path / "newer.mcap")
    with pytest.raises(InputError, match="No such file"):
        steadyhand.load(tmp_path / "missing.mcap")
    assert not finish_abandoned_recordings(tmp_path) and original_contents == {
        path: path.read_bytes() for path in tmp_path.iterdir()
    }


def test_load_does_not_import_numba_and_client_does_not_import_mcap(full_lab_recording):
    script = (
        "import sys, steadyhand; assert 'mcap' not in sys.modules;"
        "steadyhand.load(sys.argv[1])['arm']; assert not {'numba', 'cv2', 'pydantic'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", script, full_lab_recording.path]).returncode == 0
