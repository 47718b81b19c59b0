"""A recording that the mcap library's writer has rewritten loads as the original does."""

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer

import steadyhand
from steadyhand.configs.errors import InputError

NO_SUMMARY = {
    "index_types": IndexType.NONE,
    "repeat_channels": False,
    "repeat_schemas": False,
    "use_statistics": False,
    "use_summary_offsets": False,
}
WRITER_OPTIONS = {
    "zstd": {},
    "lz4": {"compression": CompressionType.LZ4},
    "uncompressed": {"compression": CompressionType.NONE},
    "no CRC": {"enable_crcs": False},
    "unchunked": {"use_chunking": False, "enable_data_crcs": True},
    "unchunked, no summary": {"use_chunking": False, **NO_SUMMARY},
    "chunk indexes only": {"index_types": IndexType.CHUNK},
    "no summary": {"chunk_size": 50_000, **NO_SUMMARY},
}


@pytest.fixture(scope="module")
def mcap_contents(full_lab_recording):
    """The metadata, attachments and messages of that recording, with the messages in order of time."""
    with full_lab_recording.path.open("rb") as file:
        reader = make_reader(file)
        return list(reader.iter_metadata()), list(reader.iter_attachments()), list(reader.iter_messages())


def rewrite_recording(contents, path, *, channels_per_topic=1, edit_payload=bytes, keep_layout=True, **options):
    """Registers the channels first and in another order, adds a foreign topic, and writes the metadata last."""
    metadata, attachments, messages = contents
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start()
        writer.add_message(writer.register_channel("video", "h264", 0), messages[0][2].log_time, b"frame", 0)
        channel_ids = {}
        for topic, (schema, channel) in sorted(
            {mcap_record.topic: (schema, mcap_record) for schema, mcap_record, _ in messages}.items()
        ):
            schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
            arguments = (topic, channel.message_encoding, schema_id, channel.metadata if keep_layout else {})
            channel_ids[topic] = [writer.register_channel(*arguments) for _ in range(channels_per_topic)]
        for _, channel, message in messages:
            channel_id = channel_ids[channel.topic][message.sequence % channels_per_topic]
            payload = edit_payload(message.data)
            writer.add_message(channel_id, message.log_time, payload, message.publish_time, message.sequence)
        for mcap_record in attachments:
            writer.add_attachment(
                mcap_record.create_time,
                mcap_record.log_time,
                mcap_record.name,
                mcap_record.media_type,
                mcap_record.data,
            )
        for mcap_record in metadata:
            writer.add_metadata(mcap_record.name, dict(reversed(mcap_record.metadata.items())))
        writer.finish()
    return path


@pytest.mark.parametrize(
    "options", [*WRITER_OPTIONS.values(), {"channels_per_topic": 2}], ids=[*WRITER_OPTIONS, "two channels per topic"]
)
@pytest.mark.slow
def test_rewritten_recording_equals_original(full_lab_recording, mcap_contents, tmp_path, options):
    rewrite_recording(mcap_contents, tmp_path / "rewritten.mcap", **options)
    expected = steadyhand.load(full_lab_recording.path)
    actual = steadyhand.load(tmp_path)
    assert actual.complete and not actual.losses
    assert (actual.info, actual.events, actual.end_s) == (expected.info, expected.events, expected.end_s)
    assert set(actual) == set(expected)
    for topic in expected:
        assert actual[topic].tobytes() == expected[topic].tobytes()
    assert actual.span(0.7, 1.3)["arm"].tobytes() == expected.span(0.7, 1.3)["arm"].tobytes()
    assert [actual.file(name) for name in actual.files] == [expected.file(name) for name in expected.files]
    np.testing.assert_equal(list(actual.frames()), list(expected.frames()))


def test_truncated_lz4_recording_loads_its_whole_chunks(full_lab_recording, mcap_contents, tmp_path):
    metadata, _, messages = mcap_contents
    path = rewrite_recording(([], [], messages), tmp_path / "cut.mcap", compression=CompressionType.LZ4, **NO_SUMMARY)
    header = rewrite_recording((metadata[:1], [], messages[:1]), tmp_path / "header.mcap", use_chunking=False)
    with header.open("rb") as file:
        (index,) = make_reader(file).get_summary().metadata_indexes
    data = path.read_bytes()
    header_end = 17 + int.from_bytes(data[9:17], "little")
    path.write_bytes(data[:header_end] + header.read_bytes()[index.offset :][: index.length] + data[header_end:-5000])
    recording = steadyhand.load(path)
    records = recording["continuum"]
    assert (
        len(records) > 500
        and records.tobytes() == steadyhand.load(full_lab_recording.path)["continuum"][: len(records)].tobytes()
    )
    assert ["cut short" in loss.cause for loss in recording.losses] == [True]


def test_unreadable_encodings_are_errors(mcap_contents, tmp_path, run_cli):
    path = tmp_path / "rewritten.mcap"
    path.write_bytes(rewrite_recording(mcap_contents, path).read_bytes().replace(b"\4\0\0\0zstd", b"\4\0\0\0lzma"))
    assert "compression is 'lzma'" in run_cli("export", path, "--output", tmp_path / "run.npz", status=2).output

    with pytest.raises(InputError, match="lacks its 'layout' metadata"):
        steadyhand.load(rewrite_recording(mcap_contents, path, keep_layout=False))

    with pytest.raises(InputError, match="is damaged from"):
        steadyhand.load(rewrite_recording(mcap_contents, path, edit_payload=lambda data: b"\0" + data))["arm"]

    data = bytearray(rewrite_recording(mcap_contents, path, **WRITER_OPTIONS["unchunked"]).read_bytes())
    data[data.index(mcap_contents[2][500][2].data) + 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="data section fails its CRC"):
        steadyhand.load(path)
