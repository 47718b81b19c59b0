"""The client's exceptions and warnings."""


class SteadyhandError(Exception):
    """The base class of the client's exceptions. The message names the cause."""


class Refused(SteadyhandError):
    """The daemon rejected the request, or a goal was cancelled before it was reached."""


class UnknownDevice(Refused, LookupError):
    """The rig has no device of that name."""


class RecordingWarning(UserWarning):
    """The run that this client enabled is not being recorded."""


class NoDaemon(SteadyhandError, TimeoutError):
    """The daemon did not reply. The request is never retried, so it may or may not have been executed."""
