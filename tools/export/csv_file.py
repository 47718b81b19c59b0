"""CSV: one file per topic and one row per record, with every number at full precision."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...daemon.recording.columns import iterate_leaf_fields, list_element_names
from ...daemon.recording.reader import Records
from ..tables import encode_csv_rows
from .job import ExportJob
from .names import make_unique_name

_BATCH_ROW_COUNT = 500  # rows converted to Python numbers at a time, few enough to fit in the CPU cache
_MAX_STEM_LENGTH = 200
_encode_lines = msgspec.json.Encoder().encode_lines
_EVENT_COLUMNS = ("time_s", "kind", "robot", "loop", "state", "name", "text", "cause")


def write_csv(job: ExportJob, output: Path) -> None:
    """`output` is a directory, or `NAME.csv`: the file for a single topic, or the file name prefix for several."""
    is_file_name = output.suffix.lower() == ".csv" and not output.is_dir()
    used_stems: set[str] = set()

    def reserve_output_path(topic: str, suffix: str) -> Path:
        name = make_unique_name(re.sub(r"[^\w.]", "_", topic), used_stems, _MAX_STEM_LENGTH) + suffix
        return output.with_name(f"{output.stem}_{name}") if is_file_name else output / name

    is_single_file = is_file_name and len(job.dtypes) == 1
    with contextlib.ExitStack() as stack:
        files = {}
        for topic, dtype in job.dtypes.items():
            files[topic] = stack.enter_context(
                job.create_file(output if is_single_file else reserve_output_path(topic, ".csv"))
            )
            fields = iterate_leaf_fields(np.empty(0, dtype))
            files[topic].write(
                encode_csv_rows(
                    [
                        [
                            column_name
                            for name, empty_column in fields
                            for column_name in list_element_names(name, empty_column.shape[1:])
                        ]
                    ]
                )
            )
        for topic, records in job.iterate_batches():
            files[topic].writelines(_encode_rows(records))
    if is_single_file:
        return
    with job.create_file(reserve_output_path("events", ".csv")) as file:
        file.write(encode_csv_rows([[*_EVENT_COLUMNS, "details"], *map(_build_event_row, job.recording.events)]))
    for name in ("info", "rig"):
        with job.create_file(reserve_output_path(name, ".json")) as file:
            file.write(msgspec.json.format(job.serialise_metadata()[name]).encode())


def _encode_rows(records: Records) -> Iterable[bytes]:
    """Yields CSV rows converted from JSON arrays, since msgspec formats numbers many times faster than `repr`."""
    fields = [values for _, values in iterate_leaf_fields(records)]
    column_dtypes = [values.dtype for values in fields for _ in range(values[0].size)]
    flat_records = records.view(
        [(str(column_index), column_dtype) for column_index, column_dtype in enumerate(column_dtypes)]
    )
    has_infinity = any(np.isinf(values).any() for values in fields)  # JSON encodes both infinity and NaN as null
    for start in range(0, len(flat_records), _BATCH_ROW_COUNT):
        rows = flat_records[start : start + _BATCH_ROW_COUNT].tolist()
        if has_infinity:
            yield encode_csv_rows(rows).replace(b"nan", b"NaN").replace(b"inf", b"Inf")
        else:
            yield _encode_lines(rows).translate(None, b"[]").replace(b"null", b"NaN")


def _build_event_row(event: dict[str, Any]) -> list[Any]:
    other_fields = {key: value for key, value in event.items() if key not in (*_EVENT_COLUMNS, "rig")}
    return [*(event.get(key) for key in _EVENT_COLUMNS), msgspec.json.encode(other_fields).decode()]
