"""The vendors' example packets, a user's logged replies, and packets derived from the protocol specifications."""

import itertools
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.hal.drivers.device_clock import DEVICE_CLOCK, estimate_delay_ns
from steadyhand.hal.drivers.dynamixel import codec as dxl
from steadyhand.hal.drivers.dynamixel import kernels as tick
from steadyhand.hal.drivers.dynamixel.codec import BROADCAST, Instruction
from steadyhand.hal.drivers.elite import codec as elite
from steadyhand.hal.drivers.gluon import codec as gluon
from steadyhand.hal.drivers.gluon.codec import GluonCommand
from steadyhand.hal.drivers.lines import Lines
from steadyhand.hal.records import allocate_record
from steadyhand.hal.tendons import TendonCommand, TendonReading
from steadyhand.models.continuum.tendons import build_tendon_dtype

parse_hex = bytes.fromhex
pack_state_fields = struct.Struct("<hii").pack
pack_int32 = struct.Struct("<i").pack


def feed_in_chunks(parser, data, split_offsets):
    edges = [0, *sorted(split_offset % (len(data) + 1) for split_offset in split_offsets), len(data)]
    return [message for start, end in itertools.pairwise(edges) for message in parser.feed(data[start:end])]


SPLIT_OFFSETS = st.lists(st.integers(0, 10_000), max_size=12)

# Dynamixel.

DYNAMIXEL_VECTORS = [
    ("01 0300 01 194E", 1, Instruction.PING, b""),
    ("01 0700 55 00 0604 26 655D", 1, Instruction.STATUS, struct.pack("<xHB", 1030, 38)),
    ("FE 0300 01 3142", BROADCAST, Instruction.PING, b""),
    ("02 0700 55 00 0604 26 6F6D", 2, Instruction.STATUS, struct.pack("<xHB", 1030, 38)),
    ("01 0700 02 8400 0400 1D15", 1, Instruction.READ, struct.pack("<HH", 132, 4)),
    ("01 0800 55 00 A6000000 8CC0", 1, Instruction.STATUS, struct.pack("<xi", 166)),
    ("01 0900 03 7400 00020000 CA89", 1, Instruction.WRITE, struct.pack("<Hi", 116, 512)),
    ("01 0400 55 00 A10C", 1, Instruction.STATUS, b"\0"),
    ("01 0300 08 2F4E", 1, Instruction.REBOOT, b""),
    ("01 0800 10 0144584C22 B1DC", 1, Instruction.CLEAR, b"\x01DXL\x22"),
    ("02 0800 55 00 1F080000 BABE", 2, Instruction.STATUS, struct.pack("<xi", 2079)),
    ("02 0E00 55 00 CEFF FDFFFFFF FFFFFFFF B03C", 2, Instruction.STATUS, b"\0" + pack_state_fields(-50, -3, -1)),
    ("01 0F00 55 00 FFFF FDFDFFFFFF 00080000 49F0", 1, Instruction.STATUS, b"\0" + pack_state_fields(-1, -3, 2048)),
    ("01 0A00 03 7400 FFFFFDFD00 21E7", 1, Instruction.WRITE, struct.pack("<Hi", 116, 0x00FDFFFF)),
    ("01 0600 03 0B00 00 42E3", 1, Instruction.WRITE, struct.pack("<HB", 11, 0)),
    ("01 0600 03 4000 01 DB66", 1, Instruction.WRITE, struct.pack("<HB", 64, 1)),
    ("01 0600 03 6200 05 68E4", 1, Instruction.WRITE, struct.pack("<HB", 98, 5)),
    ("FE 0600 03 4000 00 2E16", BROADCAST, Instruction.WRITE, struct.pack("<HB", 64, 0)),
    ("01 0400 55 80 A28F", 1, Instruction.STATUS, bytes([dxl.ALERT])),
    ("01 0400 55 04 BA8C", 1, Instruction.STATUS, bytes([dxl.ERRORS.index("out of range")])),
    ("01 0400 55 07 B08C", 1, Instruction.STATUS, bytes([dxl.ERRORS.index("no access")])),
]


def test_crc_check_values():
    assert dxl.compute_crc16(b"123456789") == 0xFEE8
    assert gluon.compute_crc16(b"123456789") == parse_hex("374B")


@pytest.mark.parametrize(("text", "motor", "instruction", "parameters"), DYNAMIXEL_VECTORS)
def test_dynamixel_vectors(text, motor, instruction, parameters):
    encoded = parse_hex("FFFFFD00" + text)
    assert dxl.encode_packet(motor, instruction, parameters) == encoded
    assert dxl.PacketParser().feed(encoded) == [(motor, instruction, parameters)]


def make_motors_record(motor_count):
    motors, memory = allocate_record(tick.build_bus_dtype(motor_count))
    motors["count"] = motor_count
    motors["ids"][:motor_count] = range(1, motor_count + 1)
    motors["ticks_ms"] = -1
    return motors, memory


def pack_goal_packet(steps, positions=None):
    """Return the Sync Write packet that the `pack_goals` kernel produces."""
    (motors, memory) = make_motors_record(len(steps))
    command = allocate_record(build_tendon_dtype(TendonCommand, len(steps)))[0]
    motors["goal_address"] = 102
    motors["current_steps_per_n"] = 1.0
    motors["max_current_steps"] = 1000
    command["tension_n"][: len(steps)] = np.abs(steps)
    command["direction"][: len(steps)] = np.sign(steps)
    if positions:
        motors["is_position_mode"] = True
        command["counts"][: len(steps)] = positions
    return bytes(memory[: tick.pack_goals(motors, command)])


def test_dynamixel_request_vectors():
    for encoded, text in [
        (dxl.encode_read(1, 132, 4), "01 0700 02 8400 0400 1D15"),
        (dxl.encode_write(1, 116, struct.pack("<i", 512)), "01 0900 03 7400 00020000 CA89"),
        (dxl.encode_sync_read((1, 2), 132, 4), "FE 0900 82 8400 0400 0102 CEFA"),
        (dxl.encode_sync_read((1, 2, 3), 126, 10), "FE 0A00 82 7E00 0A00 010203 591B"),
        (dxl.encode_sync_read((3, 7, 4), 132, 4, fast=True), "FE 0A00 8A 8400 0400 030704 20F2"),
        (dxl.encode_sync_read((1, 2, 3), 126, 10, fast=True), "FE 0A00 8A 7E00 0A00 010203 699B"),
        (
            dxl.encode_sync_write(116, {1: pack_int32(150), 2: pack_int32(170)}),
            "FE 1100 83 7400 0400 0196000000 02AA000000 8287",
        ),
        (pack_goal_packet([100, -50, 0]), "FE 1000 83 6600 0200 016400 02CEFF 030000 D21F"),
    ]:
        assert encoded == parse_hex("FFFFFD00" + text)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (
            "1900 55 0003A6000000 8408 00071F080000 16CA 0004FF030000 D19E",
            {3: struct.pack("<i", 166), 7: struct.pack("<i", 2079), 4: struct.pack("<i", 1023)},
        ),
        (
            "2B00 55 0001 6400 05000000 00080000 A07A 0002 CEFF FDFFFFFF FFFFFFFF A7E40003 0000 00000000 70110100 025B",
            {1: pack_state_fields(100, 5, 2048), 2: pack_state_fields(-50, -3, -1), 3: pack_state_fields(0, 0, 70000)},
        ),
    ],
)
def test_dynamixel_fast_status_vectors(text, data):
    encoded = parse_hex("FFFFFD00FE" + text)
    assert dxl.encode_fast_status({motor: (0, part) for motor, part in data.items()}, 3, len(data[3])) == encoded
    assert dxl.PacketParser().feed(encoded) == [(BROADCAST, Instruction.STATUS, encoded[8:])]


HEADER_LIKE_BYTES = st.lists(
    st.sampled_from([b"\xff", b"\xfd", b"\0", dxl.HEADER]) | st.binary(max_size=3), max_size=12
).map(b"".join)
PACKETS = st.lists(
    st.tuples(st.integers(0, 252), st.sampled_from(Instruction), HEADER_LIKE_BYTES), min_size=1, max_size=5
)


@given(PACKETS, SPLIT_OFFSETS)
def test_dynamixel_packets_round_trip_in_any_chunking(packets, split_offsets):
    encoded_packets = [dxl.encode_packet(*packet) for packet in packets]
    assert all(dxl.HEADER not in encoded[7:-2] for encoded in encoded_packets)
    assert feed_in_chunks(dxl.PacketParser(), b"".join(encoded_packets), split_offsets) == packets


@given(HEADER_LIKE_BYTES, SPLIT_OFFSETS)
def test_fast_status_containing_header_bytes_is_parsed_by_length(data, split_offsets):
    encoded = dxl.encode_fast_status({1: (0, data), 2: (0, data)}, 2, len(data))
    assert (
        feed_in_chunks(dxl.PacketParser(), encoded * 2, split_offsets)
        == [(BROADCAST, Instruction.STATUS, encoded[8:])] * 2
    )


@given(PACKETS, st.integers(0, 10_000), HEADER_LIKE_BYTES, SPLIT_OFFSETS)
def test_dynamixel_parser_drops_corrupt_packet_and_resynchronises(packets, bit, noise, split_offsets):
    corrupted = bytearray(dxl.encode_packet(*packets[0]))
    corrupted[bit // 8 % len(corrupted)] ^= 1 << bit % 8
    data = noise + corrupted + b"".join(dxl.encode_packet(*packet) for packet in packets[1:]) + bytes(300)
    assert feed_in_chunks(dxl.PacketParser(), data, split_offsets) == packets[1:]


POSITIONS = st.integers(-(2**31), 2**31 - 1) | st.sampled_from([0xFDFFFF, -0x02000100, -0x20001, -1, -3])


@given(st.lists(st.tuples(st.integers(-2000, 2000), POSITIONS), min_size=3, max_size=8))
def test_pack_goals_matches_codec_and_clamps_currents(requested_goals):
    steps, positions = zip(*requested_goals, strict=True)
    clamped = np.clip(steps, -1000, 1000)
    assert pack_goal_packet(steps) == dxl.encode_sync_write(
        102, {i: struct.pack("<h", step) for i, step in enumerate(clamped, 1)}
    )
    position_goals = {i + 1: struct.pack("<hi", abs(clamped[i]), position) for i, position in enumerate(positions)}
    assert pack_goal_packet(steps, positions) == dxl.encode_sync_write(102, position_goals)


def test_pack_goals_encodes_packet_longer_than_255_bytes():
    """Every position needs byte stuffing."""
    goals = dict.fromkeys(range(1, 41), struct.pack("<hi", 7, 0xFDFFFF))
    assert pack_goal_packet([7] * 40, [0xFDFFFF] * 40) == dxl.encode_sync_write(102, goals)


@given(st.lists(POSITIONS, min_size=3, max_size=8), st.integers(0, 10_000))
def test_unpack_states_reads_signed_positions_and_rejects_corruption(positions, bit):
    motors = make_motors_record(len(positions))[0]
    reading = allocate_record(build_tendon_dtype(TendonReading, motors["count"]))[0]
    states = {i: (0, struct.pack("<iHB3x", position, 7, 2)) for i, position in enumerate(positions, 1)}
    corrupted = bytearray(status := dxl.encode_fast_status(states, len(states), tick.STATE_BYTES))
    corrupted[bit // 8 % len(corrupted)] ^= 1 << bit % 8
    assert (
        tick.unpack_states(motors, bytes(corrupted), 5, 5, reading) == tick.UnpackResult.INCOMPLETE
        and not reading["stamp_ns"]
    )
    assert tick.unpack_states(motors, status, 5, 5, reading) == tick.UnpackResult.OK
    assert reading["counts"][: len(positions)].tolist() == positions


# Elite.

ANGLES = [2.0880681818181817, -90.538739669421489, 0.12809405940595298, -90.212962962962962, 89.920910493827165]


@pytest.mark.parametrize(
    ("line", "reply"),
    [
        (rb'{"jsonrpc":"2.0","result":"2","id":1}', elite.RpcReply(1, 2)),
        (rb'{"jsonrpc":"2.0","result":"false","id":1}', elite.RpcReply(1, False)),
        (rb'{"jsonrpc":"2.0","result":"\"V3.15.3\"","id":1}', elite.RpcReply(1, "V3.15.3")),
        (
            rb'{"jsonrpc":"2.0","result":"[2.0880681818181817,-90.538739669421489,0.12809405940595298,'
            rb'-90.212962962962962,89.920910493827165,-0.785108024691358]","id":1}',
            elite.RpcReply(1, [*ANGLES, -0.785108024691358]),
        ),
        (
            rb'{"jsonrpc":"2.0","error":{"code":-32601,"message":"Method not found."},"id":1}',
            elite.RpcReply(1, None, elite.UNKNOWN_METHOD, "Method not found."),
        ),
    ],
)
def test_elite_reply_vectors(line, reply):
    assert elite.parse_reply(line) == reply
    assert isinstance(reply.result, list) or elite.encode_reply(reply) == line + b"\n"


@pytest.mark.parametrize(
    ("method", "text", "parameters"),
    [
        ("getRobotMode", "{}", {}),
        ("set_servo_status", '{"status": 1}', {"status": 1}),
        (
            "transparent_transmission_init",
            '{"lookahead": 100, "t": 8, "smoothness": 0.1}',
            {"lookahead": 100, "t": 8, "smoothness": 0.1},
        ),
        ("tt_put_servo_joint_to_buf", '{"targetPos": [0, -90, 0, -90, 90, 0]}', {"targetPos": [0, -90, 0, -90, 90, 0]}),
        ("tt_clear_servo_joint_buf", '{"clear": 0}', {"clear": 0}),
    ],
)
def test_elite_requests_match_vendor_except_whitespace(method, text, parameters):
    vendor_request = f'{{"method":"{method}","params":{text},"jsonrpc":"2.0","id":1}}\n'
    assert elite.encode_request(1, method, parameters) == vendor_request.replace(" ", "").encode()


def test_elite_frame_vector_and_offsets():
    frame = elite.MonitorFrame(1_700_000_000_000, (0, -90, 3, 4, 5, 6), (7, 8, 9, 10, 11, 12), 13, 14, 15, 16, 17, 18)
    encoded = elite.pack_frame(frame)
    assert encoded[:29] == parse_hex("00000400 0000018BCFE56800 00 0000000000000000 C056800000000000")
    assert (len(encoded), encoded[1020:]) == (1024, parse_hex("EC8056EC"))
    fields = [(237, "i"), (241, "i"), (245, "i"), (281, "i"), (365, "B"), (462, "B"), (471, "d"), (511, "d"), (53, "d")]
    assert [struct.unpack_from(">" + code, encoded, offset)[0] for offset, code in fields] == [
        13,
        14,
        15,
        16,
        17,
        18,
        7,
        12,
        6,
    ]
    assert elite.MonitorFrameParser().feed(encoded[:-1] + b"\0" + encoded) == [frame]


JOINT_VALUES = st.tuples(*[st.floats(-360, 360)] * 6)
FRAMES = st.lists(
    st.builds(elite.MonitorFrame, st.integers(0, 2**63), JOINT_VALUES, JOINT_VALUES, *[st.integers(0, 4)] * 6),
    max_size=4,
)
RESULTS = st.recursive(st.booleans() | st.integers() | st.text() | st.floats(-1e9, 1e9), st.lists, max_leaves=6)


@given(FRAMES, st.sampled_from([608, 1024, 2048]), SPLIT_OFFSETS)
def test_elite_frames_of_any_size_round_trip_in_any_chunking(frames, size, split_offsets):
    assert (
        feed_in_chunks(
            elite.MonitorFrameParser(), b"".join(elite.pack_frame(frame, size) for frame in frames), split_offsets
        )
        == frames
    )


@given(FRAMES, st.integers(4, 1023), SPLIT_OFFSETS)
def test_elite_parser_resynchronises_after_truncated_frame(frames, kept_bytes, split_offsets):
    truncated = elite.pack_frame(elite.MonitorFrame(1, (1,) * 6, (1,) * 6, 0, 1, 1, 2, 0, 0))[:kept_bytes]
    assert (
        feed_in_chunks(elite.MonitorFrameParser(), truncated + b"".join(map(elite.pack_frame, frames)), split_offsets)
        == frames
    )


@given(
    st.lists(st.builds(elite.RpcReply, st.integers(0, 2**31), RESULTS, st.none(), st.just("")), max_size=4),
    SPLIT_OFFSETS,
)
def test_elite_replies_round_trip_in_any_chunking(replies, split_offsets):
    lines = feed_in_chunks(Lines(), b"".join(map(elite.encode_reply, replies)), split_offsets)
    assert list(map(elite.parse_reply, lines)) == replies


@given(st.binary(max_size=40) | st.sampled_from([b"[]", b"1", b'{"id":1}', b'{"result":2,"id":1}', b"[" * 5000]))
def test_malformed_elite_reply_parses_to_none(line):
    assert elite.parse_reply(line) is None


# Gluon.

pack_iq24 = gluon.pack_iq24
GLUON_REQUESTS = [
    ("EE 00 44 0000 ED", 0, GluonCommand.HANDSHAKE, b""),
    ("EE 00 02 0000 ED", 0, GluonCommand.LIST, b""),
    ("EE 06 2A 0001 01 7E80 ED", 6, GluonCommand.SET_ENABLED, gluon.YES),
    ("EE 06 07 0001 06 3F42 ED", 6, GluonCommand.SET_MODE, bytes([gluon.ActuatorMode.PROFILE_POSITION])),
    ("EE 06 0A 0004 01000000 01D8 ED", 6, GluonCommand.SET_POSITION, pack_iq24(1)),
    ("EE 01 05 0000 ED", 1, GluonCommand.GET_VELOCITY, b""),
    ("EE 01 2A 0001 00 BF40 ED", 1, GluonCommand.SET_ENABLED, gluon.NO),
    ("EE 01 07 0001 03 FF41 ED", 1, GluonCommand.SET_MODE, bytes([gluon.ActuatorMode.POSITION])),
    ("EE 02 0A 0004 F7000000 3250 ED", 2, GluonCommand.SET_POSITION, pack_iq24(np.radians(90) / gluon.RAD_PER_TURN[1])),
    ("EE 03 0A 0004 04800000 00FC ED", 3, GluonCommand.SET_POSITION, pack_iq24(np.radians(45) / gluon.RAD_PER_TURN[2])),
    ("EE 01 0A 0004 00EDEE00 DDB1 ED", 1, GluonCommand.SET_POSITION, parse_hex("00EDEE00")),
    ("EE 01 09 0004 0019999A 3BD8 ED", 1, 0x09, pack_iq24(600 / 60 / gluon.FULL_SPEED_TURNS_S)),
    ("EE 01 1F 0004 010AAAAB 1EC5 ED", 1, GluonCommand.SET_PROFILE_SPEED, gluon.pack_profile_speed(1000)),
]
GLUON_REPLIES = [
    ("EE 00 44 0001 01 ED", 0, GluonCommand.HANDSHAKE, gluon.YES),
    ("EE 06 02 0004 01645ADF 3B3F ED", 6, GluonCommand.LIST, parse_hex("01645ADF")),
    ("EE 02 02 0004 02BC3A2B 92C7 ED", 2, GluonCommand.LIST, parse_hex("02BC3A2B")),
    ("EE 01 02 0006 02BCFD280000 E186 ED", 1, GluonCommand.LIST, parse_hex("02BCFD280000")),
    ("EE 06 07 0001 01 ED", 6, GluonCommand.SET_MODE, gluon.YES),
    ("EE 02 94 0007 F700000666FCCD FDCD ED", 2, GluonCommand.GET_STATE, gluon.pack_state(-9, 599.85 / 60, -0.04999)),
    ("EE 01 FF 0002 0200 00D0 ED", 1, GluonCommand.GET_ALARMS, gluon.STEP_TOO_LARGE.to_bytes(2)),
    ("EE 01 45 0002 A800 7E70 ED", 1, GluonCommand.GET_VOLTAGE, (42 * 1024).to_bytes(2)),
    ("EE 01 53 0002 2100 19E0 ED", 1, GluonCommand.GET_FULL_CURRENT, (33 * 256).to_bytes(2)),
]


@pytest.mark.parametrize(("text", "actuator", "command", "data"), GLUON_REQUESTS)
def test_gluon_request_vectors(text, actuator, command, data):
    assert gluon.encode_request(actuator, command, data) == parse_hex(text)
    assert gluon.GluonFrameParser(parses_replies=False).feed(parse_hex(text)) == [(actuator, command, data)]


@pytest.mark.parametrize(("text", "actuator", "command", "data"), GLUON_REPLIES)
def test_gluon_reply_vectors(text, actuator, command, data):
    assert gluon.encode_reply(actuator, command, data) == parse_hex(text)
    assert gluon.GluonFrameParser().feed(parse_hex(text)) == [(actuator, command, data)]


def test_gluon_handshake_with_crc_and_state_units():
    assert gluon.GluonFrameParser().feed(parse_hex("EE 00 44 0001 01 7E80 ED")) == [
        (0, GluonCommand.HANDSHAKE, gluon.YES)
    ]
    assert gluon.parse_state(parse_hex("F700000666FCCD")) == pytest.approx((-9, 599.85 / 60, -0.04999), rel=1e-4)


BYTE = st.integers(0, 255)
DELIMITER_LIKE_BYTES = st.lists(st.sampled_from([0xEE, 0xED, 0]) | BYTE, max_size=7).map(bytes)
REPLIES = st.lists(st.tuples(BYTE, BYTE, DELIMITER_LIKE_BYTES), max_size=5)


@given(REPLIES, SPLIT_OFFSETS)
def test_gluon_frames_round_trip_in_any_chunking(frames, split_offsets):
    assert (
        feed_in_chunks(
            gluon.GluonFrameParser(), b"".join(gluon.encode_reply(*frame) for frame in frames), split_offsets
        )
        == frames
    )


@given(REPLIES, st.floats(-127, 127), st.integers(0, 6 * 8 - 1), SPLIT_OFFSETS)
def test_gluon_parser_drops_corrupt_frame_and_resynchronises(frames, turns, bit, split_offsets):
    corrupted = bytearray(gluon.encode_reply(1, GluonCommand.GET_POSITION, pack_iq24(turns)))
    corrupted[5 + bit // 8] ^= 1 << bit % 8
    data = corrupted + b"".join(gluon.encode_reply(*frame) for frame in frames) + bytes(16)
    assert feed_in_chunks(gluon.GluonFrameParser(), bytes(data), split_offsets) == frames


@given(st.floats(-127, 127), st.floats(-100, 100))
def test_gluon_fixed_point_preserves_sign_and_resolution(turns, turns_s):
    assert gluon.parse_iq24(pack_iq24(turns)) == pytest.approx(turns, abs=2**-25)
    parsed_turns, parsed_turns_s, _ = gluon.parse_state(gluon.pack_state(turns, turns_s, 0))
    assert (parsed_turns, parsed_turns_s) == (pytest.approx(turns, abs=2**-17), pytest.approx(turns_s, abs=0.004))


@given(st.binary(max_size=300), SPLIT_OFFSETS)
def test_parsers_recover_after_random_bytes(noise, split_offsets):
    for parser, valid_packet in (
        (dxl.PacketParser(), dxl.encode_status(1, 0)),
        (gluon.GluonFrameParser(), gluon.encode_reply(1, 6, bytes(4))),
    ):
        feed_in_chunks(parser, noise + bytes(300), split_offsets)
        assert len(parser.feed(valid_packet)) == 1


@pytest.mark.parametrize("rate", [0.97, 1.03])
def test_delay_estimate_ignores_device_clock_drift_and_wraparound(rate):
    clock = allocate_record(DEVICE_CLOCK)[0]
    lags_ms = []
    for ms in range(0, 70_000, 2):
        lags_ms.append(estimate_delay_ns(clock, (ms + 20 * (ms == 50_000)) * 10**6, int(ms * rate) % 32768) / 1e6)
    assert lags_ms.pop(25_000) == pytest.approx(20, abs=1.5)
    assert max(lags_ms) < 1.1
