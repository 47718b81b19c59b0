"""The ways in which a valid request can fail. An invalid one raises `InputError`."""

from enum import StrEnum

from ...configs.errors import InputError


class RequestError(Exception):
    """The message is returned to the client."""


class StateError(RequestError):
    """The robot's state or owner does not allow the request."""


class StoppedError(RequestError):
    """A stop, a disable or a disconnection arrived before the request took effect."""


class FaultedError(RequestError):
    """The robot faulted during the request. The message is the fault's cause."""


class LoopUnavailableError(RequestError):
    """The loop is not running, is shutting down, or cannot keep up with its requests."""


class ErrorCode(StrEnum):
    """An exception's type, as it is sent from a loop to the supervisor."""

    INPUT = "input"
    STATE = "state"
    STOPPED = "stopped"
    FAULTED = "faulted"
    LOOP_UNAVAILABLE = "loop_unavailable"


ERROR_TYPES: dict[ErrorCode, type[Exception]] = {
    ErrorCode.INPUT: InputError,
    ErrorCode.STATE: StateError,
    ErrorCode.STOPPED: StoppedError,
    ErrorCode.FAULTED: FaultedError,
    ErrorCode.LOOP_UNAVAILABLE: LoopUnavailableError,
}
REQUEST_ERRORS = (InputError, RequestError)
"""Every failure of a request that is no internal error."""


def get_error_code(error: Exception) -> ErrorCode:
    return next(code for code, error_type in ERROR_TYPES.items() if isinstance(error, error_type))
