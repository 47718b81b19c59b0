import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api import messages
from steadyhand.daemon.supervisor.server import dispatch
from steadyhand.daemon.virtual import VirtualLab

REQUEST_TYPES = {kind.__struct_config__.tag: kind for kind in messages.AnyRequest.__args__}
VALID_NAMES = st.sampled_from(
    ["continuum", "arm", "tissue", "jp", "cp", "jf", "servo", "measured_js", "stop", "resume"]
)
NUMBERS = st.floats() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1, 1)
VALUES = VALID_NAMES | NUMBERS | st.none() | st.booleans() | st.text(max_size=5) | st.lists(NUMBERS, max_size=7)


@pytest.fixture(scope="module")
def virtual_lab():
    with VirtualLab(load_rig("sim-lab")) as lab:
        yield lab


def send_request(virtual_lab, message):
    replies = []
    connection = virtual_lab.supervisor.connect_client()
    dispatch.dispatch_message(virtual_lab.dispatcher, connection, message, b"", replies.append)
    while not replies:
        virtual_lab.run_until_poll()
    virtual_lab.supervisor.disconnect_client(connection)
    return msgspec.msgpack.decode(replies[0])


@given(st.binary(max_size=60))
def test_random_bytes_return_error(virtual_lab, payload):
    assert send_request(virtual_lab, payload)["error"].startswith("bad request")


@pytest.mark.parametrize("op", sorted(set(REQUEST_TYPES) - {"frame"}))
@given(data=st.data())
def test_random_field_values_cause_no_fault_or_internal_error(virtual_lab, op, data):
    virtual_lab.client().enable()
    fields = {
        field.name: data.draw(VALUES)
        for field in msgspec.structs.fields(REQUEST_TYPES[op])
        if field.name != "id" and (field.required or data.draw(st.booleans()))
    }
    reply = send_request(virtual_lab, msgspec.msgpack.encode({"op": op, "id": 7, **fields}))
    assert reply["id"] == 7
    assert "internal error" not in reply.get("error", "")
    assert virtual_lab.client().status().state != "FAULT"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"op": "mvoe"}, "'mvoe'"),
        ({"op": "move", "robot": "arm", "space": "jp"}, "`goal`"),
        ({"op": "operate", "verb": "stop", "robto": "arm"}, "`robto`"),
        ({"op": "note", "text": "x" * 70_000}, "65536 bytes"),
        ({"op": "history", "ring": "journal"}, "there is of continuum"),
    ],
)
def test_error_names_field(virtual_lab, message, expected):
    assert expected in send_request(virtual_lab, msgspec.msgpack.encode(message))["error"]
