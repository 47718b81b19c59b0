"""The `igtl` sensor driver, reading from a loopback socket what the C++ reference implementation packed."""

import contextlib
import itertools
import select
import socket
import struct
import subprocess
import threading

import numpy as np
import pytest
from fastcrc import crc64
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.hal.driver import Fault, Setup
from steadyhand.hal.drivers.igtl import codec, driver
from steadyhand.hal.records import allocate_record
from steadyhand.hal.sensor import READING

pytestmark = pytest.mark.real_clock
ROTATION = Rotation.from_rotvec([0.3, -1.2, 2.0])
POSE = " ".join(map(str, np.c_[ROTATION.as_matrix(), [10, -20, 30]].flat))
IDENTITY = "1 0 0 0 0 1 0 0 0 0 1 0"
NEWTON = 0x0B
MILLI = 0x0B
SECOND_NS = 10**9


@pytest.fixture(scope="module")
def pack(igtl_peer_path):
    return lambda *lines: subprocess.check_output([igtl_peer_path], input="\n".join(lines).encode())


def make_driver(*settings):
    return driver.IgtlSensor(Setup(load_rig("sim-continuum", ["sensor.driver=igtl", *settings]), "sensor", {}))


@pytest.fixture
def open_sensor(pack):
    """Return a function that sends bytes, or with None disconnects, and returns the driver's reading."""
    with contextlib.ExitStack() as stack:

        def open_driver(*settings, name="Tool"):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            address = "sensor.igtl.host=127.0.0.1", f"sensor.igtl.port={listener.getsockname()[1]}"
            sensor = make_driver(*address, f"sensor.igtl.device_name={name}", *settings)
            stack.callback(sensor.close)
            connections = []
            first_message = pack(f"TRANSFORM Tool 0 {POSE}")

            def accept_connection():
                connections.append(stack.enter_context(listener.accept()[0]))
                connections[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connections[0].sendall(first_message)

            thread = threading.Thread(target=accept_connection)
            thread.start()
            stack.callback(thread.join)
            sensor.open()
            reading = allocate_record(READING)[0]

            def deliver(data, now_ns=SECOND_NS):
                connections[0].sendall(data) if data else connections[0].close()
                select.select([sensor._link._fd], [], [], 5)
                sensor.read(now_ns, reading)
                return reading.copy()

            return deliver

        yield open_driver


def add_status(message, status):
    """Convert a message to header version 2, with the metadata that PLUS adds."""
    key = b"TransformStatus"
    entries = struct.pack(">HHHI", 1, len(key), 3, len(status))
    body = struct.pack(">HHII", 12, len(entries), len(key + status), 0) + message[58:] + entries + key + status
    return b"\0\2" + message[2:42] + struct.pack(">QQ", len(body), crc64.ecma_182(body)) + body


def test_transform_and_position_are_read_in_metres(open_sensor, pack):
    deliver = open_sensor()
    for line in (f"TRANSFORM Tool 0 {POSE}", f"POSITION Tool 0 10 -20 30 {' '.join(map(str, ROTATION.as_quat()))}"):
        reading = deliver(pack(line, f"TRANSFORM Other 0 {IDENTITY}"))
        assert reading["position_m"] == pytest.approx([0.01, -0.02, 0.03])
        assert Rotation.from_quat(reading["attitude"]).approx_equal(ROTATION, atol=1e-6)


def test_each_way_of_reporting_a_lost_tool_gives_nan(open_sensor, pack):
    deliver = open_sensor()
    valid = pack(f"TRANSFORM Tool 0 {POSE}")
    identity = pack(f"TRANSFORM Tool 0 {IDENTITY}")
    other_tool = pack(f"TRANSFORM Other 0 {POSE}")
    for index, data in enumerate((identity, add_status(valid, b"MISSING"), other_tool), start=1):
        assert np.isfinite(deliver(add_status(valid, b"OK"), 2 * index * SECOND_NS)["position_m"]).all()
        reading = deliver(data, (2 * index + 1) * SECOND_NS)
        assert np.isnan(reading["position_m"]).all()
        assert reading["stamp_ns"] == (2 * index + 1) * SECOND_NS
    assert deliver(add_status(identity, b"OK"))["position_m"].tolist() == [0, 0, 0]


def test_force_is_read_in_newtons(open_sensor, pack):
    deliver = open_sensor('sensor.measures=["force"]')
    for line, expected in {
        f"SENSOR Tool 0 0 {NEWTON} 1 2 3 0.1 0.2 0.3": [1, 2, 3, 0.1, 0.2, 0.3],
        f"SENSOR Tool 0 {MILLI} {NEWTON} 500 0 -250": [0.5, 0, -0.25, 0, 0, 0],
        f"TRANSFORM Tool 0 {POSE}": [10, -20, 30, 0, 0, 0],
    }.items():
        reading = deliver(pack(line))
        assert [*reading["force_n"], *reading["torque_nm"]] == pytest.approx(expected)
    with pytest.raises(Fault, match="not newtons"):
        deliver(pack("SENSOR Tool 0 0 16 1 2 3"))  # volts


def test_stamps_remove_jitter_and_ignore_repeated_samples(open_sensor, pack):
    deliver = open_sensor("sensor.igtl.latency_s=0.01")
    assert deliver(pack(f"TRANSFORM Tool 5000.0 {POSE}"), SECOND_NS)["stamp_ns"] == 0.99e9
    delayed = pack(f"TRANSFORM Tool 5000.025 {POSE}")
    stamp_ns = deliver(delayed, 1_045_000_000)["stamp_ns"]
    assert stamp_ns == pytest.approx(1.015e9, abs=2e6)
    assert deliver(delayed, 1_070_000_000)["stamp_ns"] == stamp_ns


def test_corruption_and_disconnection_are_faults(open_sensor, pack):
    with pytest.raises(Fault, match="wrong CRC"):
        open_sensor()(pack(f"TRANSFORM Tool 0 {POSE}")[:-1] + b"\1")
    with pytest.raises(Fault, match=r"lost 127\.0\.0\.1"):
        open_sensor()(None)


def test_wrong_name_lists_streams_of_server(open_sensor, monkeypatch):
    monkeypatch.setattr(driver, "_OPEN_TIMEOUT_NS", 0.3e9)
    with pytest.raises(Fault, match="called 'Tol'; it sent TRANSFORM 'Tool'"):
        open_sensor(name="Tol")


def test_settings_have_no_default_address_and_one_quantity():
    with pytest.raises(Fault, match=r"does not set sensor\.igtl\.host"):
        make_driver().open()
    with pytest.raises(InputError, match="a sensor table of its own"):
        make_driver('sensor.measures=["pose", "force"]')


@given(st.lists(st.integers(0, 80_000), max_size=8), st.integers(0, 70_000))
def test_parser_skips_images_at_any_fragmentation(cuts, image_size):
    image = struct.pack(">H12s20sQQQ", 1, b"IMAGE", b"Image", 0, image_size, 0) + bytes(image_size)
    stream = codec.encode_string("a", 0, "first") + image + codec.encode_string("a", 0, "second")
    offsets = [0, *sorted(cut % len(stream) for cut in cuts), len(stream)]
    parser = codec.MessageParser(lambda type_name, device_name: type_name == "STRING")
    messages = [message for start, end in itertools.pairwise(offsets) for message in parser.parse(stream[start:end])]
    assert list(map(codec.decode_string, messages)) == ["first", "second"]
