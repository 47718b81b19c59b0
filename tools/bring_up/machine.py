"""Checks that this machine can meet a rig's timing requirements."""

import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...configs.rig import Rig
from ...daemon.loop.spec import make_schedule
from ...daemon.system import realtime
from ...hal.clock import MonotonicClock
from ...hal.driver import Finding

_LIMITS_FIX = (
    "Add `USER - {limit}` to /etc/security/limits.d/steadyhand.conf and log in again, or use the systemd unit."
)
_GOVERNOR_PATH = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
_UDEV_RULES_PATH = Path(__file__).parents[2] / "systemd/99-steadyhand.rules"
_UDEV_DIRECTORY = Path("/etc/udev/rules.d")
_USB_DRIVERS = ("dynamixel", "mindvision", "touch")
_WAKEUP_COUNT = 500


def check_machine(rig: Rig) -> Iterator[Finding]:
    """Call this in a subprocess, because it sets real-time priority."""
    core_count = len(os.sched_getaffinity(0))
    if core_count < 2:
        yield Finding("warning", "cores", "one, so the loops delay each other", "Give the daemon at least two cores.")
    else:
        yield Finding("ok", "cores", str(core_count))
    if _GOVERNOR_PATH.exists() and (governor := _GOVERNOR_PATH.read_text().strip()) != "performance":
        yield Finding("warning", "CPU governor", governor, "sudo cpupower frequency-set --governor performance")
    if any(device.driver in _USB_DRIVERS and not device.emulate for device in rig.get_devices().values()):
        if (_UDEV_DIRECTORY / _UDEV_RULES_PATH.name).exists():
            yield Finding("ok", "udev rules", "installed")
        else:
            fix = (
                f"sudo cp {shlex.quote(str(_UDEV_RULES_PATH))} {_UDEV_DIRECTORY} "
                "&& sudo udevadm control --reload; then plug in again."
            )
            yield Finding("warning", "udev rules", "not installed", fix)

    schedules = (make_schedule(rig, loop_name) for loop_name in rig.get_loops())
    granted = realtime.configure_realtime(max(schedules, key=lambda schedule: schedule.priority), rig.daemon.realtime)
    for subject, limit in (("priority", "rtprio 90"), ("memory", "memlock unlimited")):
        if "denied" in granted[subject]:
            yield Finding("warning", subject, granted[subject], _LIMITS_FIX.format(limit=limit))
        else:
            yield Finding("ok", subject, granted[subject])

    period_ns = min(round(1e9 / config.rate_hz) for config in rig.get_devices().values())
    lateness_ns = _measure_p99_lateness_ns()
    text = (
        f"99 % of {_WAKEUP_COUNT} wake-ups were within {lateness_ns / 1e3:.0f} µs; "
        f"the shortest period is {period_ns / 1e3:.0f} µs"
    )
    if lateness_ns > period_ns / 2:
        yield Finding(
            "warning", "timer", text, "Grant real-time priority, close busy programs, or use a low-latency kernel."
        )
    else:
        yield Finding("ok", "timer", text)


def _measure_p99_lateness_ns() -> float:
    clock = MonotonicClock()
    lateness_ns = []
    for _ in range(_WAKEUP_COUNT):
        deadline_ns = time.monotonic_ns() + 1_000_000
        lateness_ns.append(clock.sleep_until(deadline_ns) - deadline_ns)
    return float(np.percentile(lateness_ns, 99))
