"""A recording's topics, and the record type of each."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...configs.errors import InputError
from .mcap_reader import EVENTS_TOPIC, FRAMES_TOPIC, LOG_TOPIC_PREFIX, McapReader


def group_channels(path: Path, mcap_reader: McapReader) -> tuple[dict[str, list[int]], dict[str, np.dtype]]:
    """Returns each topic's channel ids, and each protobuf topic's record type. Other tools' topics are ignored."""
    channel_ids: dict[str, list[int]] = {}
    layouts: dict[str, np.dtype] = {}
    for channel_id, channel in sorted(mcap_reader.channels.items()):
        topic = channel.topic
        schema = mcap_reader.schemas.get(channel.schema_id)
        if "layout" in channel.metadata:
            layout = np.dtype(msgspec.json.decode(channel.metadata["layout"]))
            if layouts.setdefault(topic, layout) != layout:
                raise InputError(f"{path} cannot be read: topic {topic!r} has channels with different layouts")
        elif topic not in (EVENTS_TOPIC, FRAMES_TOPIC) and not topic.startswith(LOG_TOPIC_PREFIX):
            if channel.message_encoding == "protobuf" and (schema is None or schema.name.startswith("steadyhand.")):
                raise InputError(f"{path} cannot be read: channel {topic!r} lacks its 'layout' metadata")
            continue
        channel_ids.setdefault(topic, []).append(channel_id)
    if not layouts and any(
        chunk.is_damaged or chunk.message_counts.keys() - mcap_reader.channels.keys() for chunk in mcap_reader.chunks
    ):
        raise InputError(f"{path} cannot be read: the definitions of its channels are damaged or missing")
    return channel_ids, layouts


def list_packed_fields(dtype: np.dtype) -> list[tuple[str, Any]]:
    """Returns the fields of `dtype` without padding, which would be saved as unnamed fields."""
    return [(name, list_packed_fields(dtype[name]) if dtype[name].names else dtype[name]) for name in dtype.names or ()]


def decode_log_sample(data: bytes) -> dict[str, Any]:
    reserved_names = ("", "time_s", "sequence")
    return {f"{name}_" if name in reserved_names else name: value for name, value in msgspec.json.decode(data).items()}


def fill_log_column(column: NDArray[Any], values: list[Any]) -> None:
    """Copies `values` into `column`, with NaN for missing elements."""
    if column.ndim == 1:
        column[:] = values
        return
    column[:] = np.nan
    for row, value in zip(column, values, strict=True):
        row[: np.size(value)] = value
