"""Estimates a sample's delay from its device timestamp, relative to the recent sample with the smallest delay.

The device's clock may have any offset, drift by a few per cent, step, or wrap.
"""

from typing import TypedDict

from ...models.kernel import kernel
from ...models.record_fields import Bool, Int64, build_dtype


class DeviceClock(TypedDict):
    started: Bool
    device_ms: Int64
    host_ns: Int64


DEVICE_CLOCK = build_dtype(DeviceClock)
_MAX_NS_PER_DEVICE_MS = 1_050_000  # tolerates a device clock that is 5 % slow


@kernel
def estimate_delay_ns(clock: DeviceClock, host_ns: int, device_ms: int) -> int:
    elapsed_ms = device_ms - clock["device_ms"]
    delay_ns = 0
    if clock["started"] and 0 <= elapsed_ms < 10**9:
        delay_ns = max(0, host_ns - clock["host_ns"] - elapsed_ms * _MAX_NS_PER_DEVICE_MS)
    clock["started"] = True
    clock["device_ms"] = device_ms
    clock["host_ns"] = host_ns - delay_ns
    return delay_ns
