"""Replaying the loop of a robot that follows on the forecasts of the camera's replayed loop."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...configs.camera import Camera
from ...configs.device import DeviceConfig
from ...hal.record_copy import copy_common_fields
from .replay import InputOverride, ReplayContext, ReplayHooks

_MAX_CACHED_BATCH_COUNT = 16


class FollowerReplayHooks[Config: DeviceConfig](ReplayHooks[Config]):
    def make_input_override(self, context: ReplayContext) -> InputOverride | None:
        camera = self.rig.select_device(Camera)
        overridden_tables = {key.partition(".")[0] for key in context.settings}
        if camera and (context.from_frames or overridden_tables & {camera.name, camera.loop_name}):
            return _ForecastOverride(batch["servo"] for batch in context.replay_loop(camera.loop_name))
        return None


class _ForecastOverride:
    """Replaces the robot's `servo` input with the replayed servo loop's output for the same `exposure_ns`."""

    def __init__(self, servo_batches: Iterator[NDArray[Any]]) -> None:
        self._servo_batches = servo_batches
        self._cached_batches: deque[NDArray[Any]] = deque(maxlen=_MAX_CACHED_BATCH_COUNT)

    def __call__(self, records: NDArray[Any]) -> None:
        if "servo" not in (records.dtype.names or ()):  # the rig gives this robot nothing to follow
            return
        servo_inputs = records["servo"]
        while True:
            for replayed in self._cached_batches:
                rows, source_rows = np.nonzero(servo_inputs["exposure_ns"][:, None] == replayed["exposure_ns"])
                servo_inputs[rows] = replayed[source_rows]
            if (
                self._cached_batches
                and self._cached_batches[-1]["exposure_ns"].max() >= servo_inputs["exposure_ns"].max()
            ):
                return
            if (batch := next(self._servo_batches, None)) is None:
                return
            self._cached_batches.append(np.zeros(len(batch), servo_inputs.dtype))  # `batch` has the recording's layout
            copy_common_fields(self._cached_batches[-1], batch)
