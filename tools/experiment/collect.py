"""Collects selected fields of every record of a running lab."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...daemon.api.client import Client
from ...daemon.api.errors import SteadyhandError


class RecordCollector:
    def __init__(self, client: Client, ring: str, *fields: str) -> None:
        self._ring_name = ring
        self._watch = client.watch(ring)
        self._chunks: dict[str, list[NDArray[Any]]] = {field: [] for field in fields}

    def collect_records(self) -> NDArray[Any]:
        records = self._watch.read()
        if not any(self._chunks.values()):
            self._watch.lost = 0  # records lost before the first read delay the start of the data, and leave no gap
        if self._watch.lost:
            raise SteadyhandError(
                f"fell behind and lost {self._watch.lost} records of {self._ring_name}, so there is no score"
            )
        for field, chunks in self._chunks.items():
            chunks.append(records[field].copy())
        return records

    def __getitem__(self, field: str) -> NDArray[Any]:
        return np.concatenate(self._chunks[field])


def check_start_collected(time_s: NDArray[np.float64], scoring_start_s: float) -> None:
    if not len(time_s) or time_s[0] > scoring_start_s:
        raise SteadyhandError("the machine was too busy to collect the start of the run, so there is no score")


def compute_rms_norm(errors: NDArray[np.float64]) -> float:
    """Return the root mean square of the rows' Euclidean norms, or NaN if `errors` is empty."""
    return math.sqrt(np.mean(np.sum(errors**2, axis=1))) if len(errors) else math.nan
