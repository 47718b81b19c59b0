"""Decodes a request, dispatches it and encodes its reply. The command server and the virtual lab share this."""

from collections.abc import Callable
from typing import Any

import msgspec

from ...api.messages import MAX_MESSAGE_BYTES, AnyRequest
from ..client_connection import ClientConnection
from ..request_dispatcher import RequestDispatcher

_decode_request = msgspec.msgpack.Decoder(AnyRequest).decode
_encode_reply = msgspec.msgpack.Encoder(enc_hook=lambda value: value.tolist()).encode


class _RequestHeader(msgspec.Struct):
    id: int = 0


def dispatch_message(
    requests: RequestDispatcher,
    caller: ClientConnection,
    message: Any,
    attachment: Any,
    send_reply: Callable[[bytes], None],
) -> None:
    """`send_reply` is called once, now or from a later poll. `message` and `attachment` are bytes-like."""
    if len(message) > MAX_MESSAGE_BYTES:
        return send_reply(
            _encode_reply({"id": 0, "error": f"a request may have {MAX_MESSAGE_BYTES} bytes; attach data as a frame"})
        )
    try:
        request = _decode_request(message)
        if attachment:
            if not hasattr(request, "data"):
                raise ValueError("this request takes no attachment")
            request.data = attachment
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return send_reply(_encode_reply({"id": _parse_request_id(message), "error": f"bad request: {error!s:.500}"}))

    def send_result(result: Any, error: str | None) -> None:
        reply = {"id": request.id, "result": result} if error is None else {"id": request.id, "error": error}
        if caller.warning:
            reply["warning"] = caller.warning
            caller.warning = ""
        send_reply(_encode_reply(reply))

    return requests.handle_request(request, caller, send_result)


def _parse_request_id(message: bytes) -> int:
    try:
        return msgspec.msgpack.decode(message, type=_RequestHeader).id
    except ValueError, msgspec.DecodeError, RecursionError:
        return 0
