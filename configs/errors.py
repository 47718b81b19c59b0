"""The exception for errors that the user can correct."""


class InputError(ValueError):
    """A file, option or request is unusable. The message names it, the cause and, where known, the fix."""


class KeyValueError(ValueError):
    """Raised by the validator of a whole table, for an error in the value of its `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key
