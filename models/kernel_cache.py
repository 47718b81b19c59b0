"""The disk cache of compiled kernels. No state of the cache is an error: an unusable entry is compiled again.

Each entry is one file, named by its key and replaced atomically. numba's own cache has an index file, through which two
processes that save at once can map one signature to the other's machine code.
"""

import functools
import hashlib
import logging
import os
import pickle
from pathlib import Path
from typing import Any

from numba.core import caching, compiler, serialize, sigutils
from numba.core.dispatcher import Dispatcher

from ..configs.errors import InputError
from ..configs.files import write_atomically
from . import kernel_types  # noqa: F401  (registers its conversion)
from .kernel_key import UncacheableError, compute_key

log = logging.getLogger(__name__)

CACHE_DIRECTORY = Path(
    os.environ.get("NUMBA_CACHE_DIR")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steadyhand" / "kernels"
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):
    """The cache of one kernel, with the interface that numba's dispatcher calls. `salt` is added to each key."""

    def __init__(self, dispatcher: Dispatcher, salt: bytes) -> None:
        self._dispatcher = dispatcher
        self._salt = salt

    def load_overload(self, signature: Any, target_context: Any) -> compiler.CompileResult | None:
        target_context.refresh()
        try:
            path = self._compute_path(signature)
            contents = path.read_bytes()
        except OSError, UncacheableError:
            return None
        payload = contents[_CHECKSUM_BYTES:]
        if contents[:_CHECKSUM_BYTES] != _compute_checksum(path, payload):  # LLVM aborts on damaged object code
            _warn_once(f"the kernel cache in {CACHE_DIRECTORY} has damaged entries; compiling them again")
            return None
        try:
            return self.decode_result(payload, target_context)
        except ImportError:  # the kernel's module was executed without an entry in sys.modules
            return None

    def save_overload(self, signature: Any, result: compiler.CompileResult) -> None:
        try:
            if result.lifted or result.library.has_dynamic_globals:
                raise UncacheableError("its machine code holds addresses of this process")
            path = self._compute_path(signature)
            payload = self.encode_result(result)
            write_atomically(path, _compute_checksum(path, payload) + payload)
        except UncacheableError as error:
            _warn_once(f"kernel {self._dispatcher.py_func.__name__} is compiled on every start: {error}")
        except InputError as error:
            reason = str(error).rpartition(": ")[2]
            _warn_once(
                f"cannot write the kernel cache in {CACHE_DIRECTORY}: {reason}. Kernels are compiled on every start "
                "until it is writable, or NUMBA_CACHE_DIR names another directory."
            )

    def encode_result(self, result: compiler.CompileResult) -> bytes:
        return serialize.dumps(result._reduce())

    def decode_result(self, payload: bytes, target_context: Any) -> compiler.CompileResult:
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def _compute_path(self, signature: Any) -> Path:
        argument_types, _ = sigutils.normalize_signature(signature)
        key = compute_key(self._dispatcher, tuple(argument_types), self._salt)
        return CACHE_DIRECTORY / f"{self._dispatcher.py_func.__name__[:64]}-{key[:32]}.kernel"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
