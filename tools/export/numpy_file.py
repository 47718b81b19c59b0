"""`.npz`: the arrays that `steadyhand.load` returns, readable without Steadyhand."""

import contextlib
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from .job import ExportJob


def write_npz(job: ExportJob, output: Path) -> None:
    """A ZIP archive is written one member at a time, so each topic is first buffered in a temporary file."""
    with job.create_file(output) as file, zipfile.ZipFile(file, "w") as archive, contextlib.ExitStack() as stack:
        spools = {topic: stack.enter_context(tempfile.TemporaryFile(dir=output.parent)) for topic in job.dtypes}
        for topic, records in job.iterate_batches():
            spools[topic].write(records.view(np.uint8).data)
        for topic, spool in spools.items():
            with spool, archive.open(f"{topic}.npy", "w", force_zip64=True) as member:
                member.write(_encode_npy_header(job.dtypes[topic], job.row_counts[topic]))
                spool.seek(0)
                shutil.copyfileobj(spool, member)
        for name, text in job.serialise_metadata().items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(text))


def _encode_npy_header(dtype: np.dtype, row_count: int) -> bytes:
    """Uses NPY version 3, since log fields may have Unicode names. NumPy writes it only for an array in memory."""
    text = repr({"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (row_count,)}).encode()
    text += b" " * (-(npy.MAGIC_LEN + 4 + len(text) + 1) % 64) + b"\n"
    return npy.magic(3, 0) + len(text).to_bytes(4, "little") + text
