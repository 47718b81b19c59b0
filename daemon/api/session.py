"""Typed calls over a transport, which the client and its robots share."""

import contextlib
import functools
import warnings
from pathlib import Path
from typing import Any, overload

import msgspec

from .errors import NoDaemon, RecordingWarning, Refused, SteadyhandError
from .messages import MAX_ATTACHMENT_BYTES, CancelRequest, Request
from .transport import Transport

_PACKAGE_DIRECTORY = str(Path(__file__).parent)
warnings.simplefilter("always", RecordingWarning, append=True)  # warn on every enable, even from the same source line


class ClientSession:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    @overload
    def send_request[Result](self, request: Request, result: type[Result], attachment: bytes = b"") -> Result: ...
    @overload
    def send_request(self, request: Request, result: None = None, attachment: bytes = b"") -> None: ...
    def send_request(self, request: Request, result: Any = None, attachment: bytes = b"") -> Any:
        reply = self.transport.call(request, attachment)
        if reply.warning:
            warnings.warn(reply.warning, RecordingWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
        if reply.error is not None:
            raise Refused(reply.error)
        return _get_decoder(result).decode(reply.result) if result else None

    def cancel_after_interrupt(self, interrupt: BaseException, request: CancelRequest) -> None:
        """Send `request`, unless `interrupt` is `NoDaemon`: a lost connection has already ended the goal."""
        if not isinstance(interrupt, NoDaemon):
            with contextlib.suppress(SteadyhandError):
                self.send_request(request)


@functools.cache
def _get_decoder(result_type: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(result_type)


def read_attachment(path: str | Path) -> bytes:
    """Return the contents of `path` to attach to a request. The daemon may run as another user or on another host."""
    from ...configs.errors import InputError  # deferred, so that importing the client loads only this package
    from ...models.network.external_data import embed_external_data

    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_ATTACHMENT_BYTES + 1)
        data = embed_external_data(Path(path).expanduser(), data)
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise Refused(str(error)) from None
    if not data:
        raise Refused(f"{path}: the file is empty")
    if len(data) > MAX_ATTACHMENT_BYTES:
        raise Refused(f"{path}: larger than the limit of {MAX_ATTACHMENT_BYTES // 2**20} MiB")
    return data
