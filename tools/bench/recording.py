"""Load time of a recording against the MCAP and protobuf libraries, and the fraction of camera frames recorded."""

import os
import tempfile
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from mcap.reader import make_reader

from ...daemon.recording.loading import load
from ...models.kernel import Array
from . import workload
from .measure import BenchmarkResult, compare_back_to_back
from .scaling_inputs import write_recording

_RECORDING_DURATION_S = 20
_FRAME_CAPTURE_S = 15.0


def run() -> list[BenchmarkResult]:
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        write_recording(Path(directory), _RECORDING_DURATION_S)
        path = load(directory).path
        np.testing.assert_array_equal(_load_columns(path), _load_by_message(path))
        peer_name = "mcap and protobuf, a message at a time"
        return [
            compare_back_to_back("recording", lambda: _load_columns(path), lambda: _load_by_message(path), peer_name),
            _measure_frame_capture(),
        ]


def _load_columns(path: Path) -> Array:
    records = load(path).read("continuum", ["bend", "command"])
    return np.hstack([records["bend"], records["command"]["tension_n"]])


def _load_by_message(path: Path) -> Array:
    with path.open("rb") as file:
        rows = []
        message_class = None
        for schema, _, message in make_reader(file, validate_crcs=True).iter_messages(
            ["continuum"], log_time_order=False
        ):
            if message_class is None and schema:
                files = descriptor_pb2.FileDescriptorSet.FromString(schema.data).file
                message_class = message_factory.GetMessages(files)[schema.name]
            assert message_class
            parsed = message_class.FromString(message.data)
            rows.append([*parsed.bend, *parsed.command.tension_n])
    return np.array(rows)


def _measure_frame_capture() -> BenchmarkResult:
    with workload.start_lab("sim-lab") as (_, client):
        workload.start_motion(client)
        client.sleep(1)
        pid = client.status().recording["process"]["pid"]
        start_cpu_s = _read_cpu_time_s(pid)
        client.trial("filmed", frames=True)
        client.sleep(_FRAME_CAPTURE_S)
        client.trial("after")
        cpu_fraction = (_read_cpu_time_s(pid) - start_cpu_s) / _FRAME_CAPTURE_S
        client.sleep(1)
        recording = load(client.status().recording["file"])
        start_ns, end_ns = (event["stamp_ns"] for event in recording.events if event["kind"] == "trial")
        stamps_ns = np.unique(recording["servo"]["reading"]["stamp_ns"])
        received_count = int(((stamps_ns >= start_ns) & (stamps_ns < end_ns)).sum())
        recorded_count = sum(1 for _ in recording.frames())
        assert received_count - recorded_count == recording.lost.get("frames", 0)
    note = f"The recorder took {cpu_fraction:.0%} of a core"
    return BenchmarkResult(
        "recording frames",
        recorded_count,
        received_count,
        "those that the servo loop saw",
        "frames",
        recorded_count / received_count,
        (recorded_count / received_count,) * 2,
        note,
    )


def _read_cpu_time_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
