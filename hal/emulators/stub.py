"""Stubs of vendors' libraries: a small C file, and the memory that it shares with its emulator."""

import mmap
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...configs.errors import InputError
from ...models.kernel import Record
from ..linux import create_memory_file


class StubLibrary:
    """Both the library and the memory are anonymous files of this process, so nothing outlives it on disk."""

    def __init__(self, source: str, shared: np.dtype, definitions: Mapping[str, object]) -> None:
        """`definitions` become macros. The C file declares `shared` as a struct, and checks its size."""
        compiler = shutil.which(os.environ.get("CC", "cc"))
        if not compiler:
            raise InputError("emulating a vendor's library needs a C compiler: sudo apt install gcc libc6-dev")
        self._memory_fd = create_memory_file("stub-memory")
        os.ftruncate(self._memory_fd, shared.itemsize)
        self.shared: Record = np.frombuffer(mmap.mmap(self._memory_fd, shared.itemsize), shared)[0]

        macros = {
            **definitions,
            "shared_path": f'"{_get_descriptor_path(self._memory_fd)}"',
            "shared_bytes": shared.itemsize,
        }
        options = [
            f"-D{name.upper()}={int(value) if isinstance(value, bool) else value}" for name, value in macros.items()
        ]
        with tempfile.TemporaryDirectory(prefix="steadyhand-stub-") as build_directory:
            output_path = Path(build_directory, "stub.so")
            command = [compiler, "-shared", "-fPIC", "-pthread", "-O1", *options, str(Path(__file__).with_name(source))]
            result = subprocess.run([*command, "-o", output_path, "-lm"], capture_output=True, text=True, check=False)
            if result.returncode:
                raise InputError(f"{compiler} could not build {source}:\n{result.stderr[-2000:]}")
            # Never closed: if the path were reused, the dynamic loader would return the library already loaded from it.
            library_fd = create_memory_file("stub-library")
            os.write(library_fd, output_path.read_bytes())
        self.library_path = _get_descriptor_path(library_fd)

    def close(self) -> None:
        os.close(self._memory_fd)


def _get_descriptor_path(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"
