"""Selects the surface tracker's point, on behalf of a client."""

from collections.abc import Callable

from ....configs.errors import InputError
from ....hal.camera import FRAME_BYTES, FRAME_HEADER
from ....hal.records import parse_record
from ....hal.surface_messages import (
    SELECTION_REQUEST,
    SELECTION_REQUEST_RING,
    SELECTION_RESPONSE,
    SELECTION_RESPONSE_RING,
)
from ...api.messages import SelectPointRequest
from ...ipc.errors import RequestError
from ...supervisor.loop_proxy import Task
from ...supervisor.supervisor import Supervisor

_REQUEST_LIFETIME_NS = 1_000_000_000
_RESPONSE_TIMEOUT_NS = _REQUEST_LIFETIME_NS + 800_000_000  # covers the selection itself, and `servo.added_delay_s`


def pack_attached_frame(request: SelectPointRequest) -> bytes:
    """Return the request's frame in the format of the ring `frames`."""
    pixel_count = request.height * request.width
    if len(request.data) != pixel_count or FRAME_HEADER.size + pixel_count > FRAME_BYTES:
        raise InputError(
            f"the frame has {len(request.data)} bytes, which is not {request.width} x {request.height} pixels"
        )
    return FRAME_HEADER.pack(0, request.height, request.width) + request.data


def select_point(supervisor: Supervisor, pixel: tuple[float, float], packed_frame: bytes) -> Task[None]:
    """Send the request to the loop's driver, and wait until the loop has published the new point."""
    rings = supervisor.rings
    start_ns = supervisor.clock.now_ns()
    request = SELECTION_REQUEST.pack(start_ns + _REQUEST_LIFETIME_NS, *pixel) + packed_frame
    request_number = rings[SELECTION_REQUEST_RING.name].write(start_ns, request)

    def wait_for_message(ring_name: str, is_expected: Callable[[bytes], bool]) -> Task[bytes]:
        while not ((payload := rings[ring_name].read_latest()) and is_expected(payload)):
            if supervisor.clock.now_ns() > start_ns + _RESPONSE_TIMEOUT_NS:
                raise RequestError("the camera sends no frames; see status")
            yield
        return payload

    response = yield from wait_for_message(
        SELECTION_RESPONSE_RING.name, lambda payload: SELECTION_RESPONSE.unpack_from(payload)[0] == request_number
    )
    if not (selected_ns := SELECTION_RESPONSE.unpack_from(response)[1]):
        raise InputError(response[SELECTION_RESPONSE.size :].decode())
    record_dtype = rings["servo"].dtype
    yield from wait_for_message(
        "servo", lambda payload: parse_record(payload, record_dtype)["reading"]["surface"]["selected_ns"] == selected_ns
    )
    supervisor.journal.add_event("point", pixel=list(pixel), selected_ns=selected_ns)
