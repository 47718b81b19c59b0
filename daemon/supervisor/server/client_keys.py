"""The public keys of the clients that may connect over TCP."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from zmq.auth.certs import load_certificate

log = logging.getLogger(__name__)

_Z85_KEY_LENGTH = 40
_REFRESH_INTERVAL_S = 0.5


def load_public_key(path: Path) -> bytes:
    """Returns the key in Z85. Raises `OSError` or `ValueError` if the file at `path` holds none."""
    if not path.is_file():  # opening a FIFO would block
        raise ValueError("not a regular file")
    try:
        public_key, _ = load_certificate(path)
    except IndexError, ValueError:
        raise ValueError("no public key in the file") from None
    if len(public_key) != _Z85_KEY_LENGTH:
        raise ValueError(f"the public key has {len(public_key)} characters, expected {_Z85_KEY_LENGTH}")
    return public_key


class ClientKeys:
    """A pyzmq credentials provider. It reads `directory` at each handshake, so a change of keys needs no restart."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._logged_errors: dict[Path, str] = {}
        self._lock = threading.Lock()
        self.valid_keys: set[bytes] = set()
        if not self._refresh_keys():
            log.warning("%s holds no valid client key, so no client can connect", directory)

    def callback(self, domain: str, public_key: bytes) -> bool:
        """Returns whether the client with `public_key` may connect. pyzmq fixes this method's name."""
        return public_key in self._refresh_keys()

    @contextlib.contextmanager
    def watch_directory(self) -> Iterator[None]:
        """Keep `valid_keys` current from a thread, since the supervisor must not wait for the disk."""
        stopped = threading.Event()

        def refresh_until_stopped() -> None:
            while not stopped.wait(_REFRESH_INTERVAL_S):
                self._refresh_keys()

        threading.Thread(target=refresh_until_stopped, name="client-keys", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _refresh_keys(self) -> set[bytes]:
        with self._lock:
            self.valid_keys = self._load_keys()
            return self.valid_keys

    def _load_keys(self) -> set[bytes]:
        keys: set[bytes] = set()
        errors: dict[Path, str] = {}
        for path in self._directory.glob("*.key"):
            try:
                keys.add(load_public_key(path))
            except (OSError, ValueError) as error:
                errors[path] = str(error)
                if errors[path] != self._logged_errors.get(path):
                    log.warning("ignoring client key %s: %s", path, error)
        self._logged_errors = errors
        return keys
