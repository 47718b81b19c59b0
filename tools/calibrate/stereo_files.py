"""Reads the entries of other tools' calibration files, whatever the container."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit
from ...models.tracks.arrays import is_mat_file, is_numpy_file, load_mat_arrays, load_numpy_arrays

Entries = dict[str, np.ndarray]
"""A flat array of floats, or of strings, for each key. A nested key is `parent.child`."""

_MAX_FILE_BYTES = 16 * 2**20
_MAX_KEY_COUNT = 10_000
_MAX_SEQUENCE_LENGTH = 17  # `FileNode.at` takes linear time, and a 4 x 4 matrix is the largest entry that is used


def read_entries(path: Path) -> Entries:
    data = read_file_with_limit(path, _MAX_FILE_BYTES)
    try:
        if is_mat_file(data) or is_numpy_file(data):
            arrays = load_mat_arrays(data) if is_mat_file(data) else load_numpy_arrays(data)
            return {
                key: array.ravel() if array.dtype.kind == "U" else array.ravel().astype(float)
                for key, array in arrays.items()
                if array.dtype.kind in "iufU"
            }
        text = "\n".join(data.decode(json.detect_encoding(data), errors="replace").strip().splitlines())
        if text.startswith(("%YAML", "<", "{")):  # OpenCV's YAML is a dialect, and OpenCV cannot read all others'
            storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            document = _convert_node(storage.root())
        else:
            document = next(yaml.load_all(text, yaml.CBaseLoader), None)  # every scalar is a string
        if not isinstance(document, dict):
            raise yaml.YAMLError
        entries = list(itertools.islice(_flatten_document((), document), _MAX_KEY_COUNT + 1))
        _check_key_count(len(entries))
        return dict(entries)
    except cv2.error, yaml.YAMLError, SystemError, UnicodeError, RecursionError:
        raise InputError(f"{path}: not a YAML, XML, JSON, .mat or .npz calibration") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check_key_count(key_count: int) -> None:
    if key_count > _MAX_KEY_COUNT:
        raise InputError(f"holds more than the limit of {_MAX_KEY_COUNT:,} keys")


def _convert_node(node: cv2.FileNode) -> Any:
    if node.isMap():
        _check_key_count(node.size())
        return {key: _convert_node(node.getNode(key)) for key in node.keys()}  # noqa: SIM118 (a FileNode is no dict)
    if node.isSeq():
        return [_convert_node(node.at(index)) for index in range(min(node.size(), _MAX_SEQUENCE_LENGTH))]
    return node.real() if node.isReal() or node.isInt() else node.string()


def _flatten_document(keys: tuple[str, ...], value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict) and not (keys and "data" in value):  # a matrix of OpenCV or ROS has `data`
        for key, child in value.items():
            yield from _flatten_document((*keys, key), child)
        return
    elements = [value["data"] if isinstance(value, dict) else value]
    for _ in range(3):
        rows = (element[:_MAX_SEQUENCE_LENGTH] if isinstance(element, list) else [element] for element in elements)
        elements = list(itertools.chain(*rows))
    try:
        array = np.array(list(map(float, elements)))
    except ValueError, TypeError:
        array = np.array([value if isinstance(value, str) else ""])
    yield ".".join(keys), array
