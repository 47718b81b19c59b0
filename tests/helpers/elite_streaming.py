"""Streams a known motion to an emulated Elite, and measures the latency and smoothness of its playback.

As a script, it runs over loopback in real time: python tests/helpers/elite_streaming.py CLOCK_ERROR [SECONDS]
"""

import sys

import numpy as np

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.system import realtime
from steadyhand.hal.arm import COMMAND, READING
from steadyhand.hal.clock import MonotonicClock
from steadyhand.hal.driver import Setup, make_driver
from steadyhand.hal.records import allocate_record
from steadyhand.hal.ring import Ring
from steadyhand.hal.truth import Truth
from steadyhand.models.record_fields import build_dtype
from steadyhand.tools.emulate import EmulatorProcess

TRUTH = build_dtype(Truth, joint_count=6)
PERIOD_S = 0.008
_JOINT_SCALES = np.array([1.0, -0.7, 0.5, 0.8, -0.3, 0.2])


def compute_cardiac_motion(time_s):
    """Return cardiac plus respiratory motion, in radians from the initial pose, starting from rest."""
    time_s = np.maximum(time_s, 0)[..., None]
    wave = 0.01 * np.sin(7.5 * time_s + np.arange(6)) + 0.002 * np.sin(15 * time_s) + 0.02 * np.sin(1.6 * time_s)
    return wave * _JOINT_SCALES * (1 - np.exp(-((time_s / 0.4) ** 2)))


def stream_motion(driver, clock, motion, duration_s, skip=lambda tick: False):
    """Run the read-write loop without the daemon, and return the timestamp of the motion's time zero."""
    reading = allocate_record(READING)[0]
    command = allocate_record(COMMAND)[0]
    driver.open()
    driver.enable()
    while not reading["stamp_ns"]:
        driver.read(clock.sleep_until(clock.now_ns() + 1_000_000), reading)
    times_s = np.arange(round(duration_s / PERIOD_S)) * PERIOD_S
    path_rad = reading["sent_rad"] + motion(times_s)
    start_ns = clock.now_ns()
    sent_count = 0
    for tick, time_s in enumerate(times_s):
        due_ns = start_ns + round(time_s * 1e9)
        if skip(tick):  # as in the daemon, the path then resumes from the last point sent
            continue
        now_ns = clock.sleep_until(due_ns)
        driver.read(now_ns, reading)
        command["position_rad"] = path_rad[sent_count]
        sent_count += 1
        driver.write(now_ns, command)
    return start_ns


def estimate_latencies_s(time_s, displacement_rad, motion, window_s):
    """Return, for each window, the delay of `motion` that best fits the arm's displacement (least squares)."""
    delays_s = np.arange(0.0, 0.6, 0.001)
    best_delays_s = []
    for start_s in np.arange(1.0, time_s[-1] - window_s, window_s):
        window_indices = np.flatnonzero((time_s >= start_s) & (time_s < start_s + window_s))
        window_indices = window_indices[:: 1 + len(window_indices) // 60]
        residuals_rad = motion(time_s[window_indices] - delays_s[:, None]) - displacement_rad[window_indices]
        best_delays_s.append(delays_s[np.argmin((residuals_rad**2).sum(axis=(1, 2)))])
    return np.array(best_delays_s)


def compute_peak_acceleration(time_s, joints_rad):
    velocity = np.diff(joints_rad, axis=0) / np.diff(time_s)[:, None]
    return np.abs(np.diff(velocity, axis=0) / (time_s[2:] - time_s[:-2])[:, None] * 2).max()


def record_waypoints(emulator):
    """Return a list that collects the stamp and angles of every waypoint that the controller sends to its plant."""
    points = []
    aim = emulator.plant.add_waypoint

    def record_waypoint(stamp_ns, joints_rad):
        points.append((stamp_ns, *joints_rad))
        aim(stamp_ns, joints_rad)

    emulator.plant.add_waypoint = record_waypoint
    return points


class StallRecordingClock(MonotonicClock):
    """Records host stalls that last for most of the look-ahead, which queue depth control cannot absorb."""

    def __init__(self):
        super().__init__()
        self.stalls_ns = []

    def sleep_until(self, deadline_ns):
        if (now_ns := super().sleep_until(deadline_ns)) - deadline_ns > 25_000_000:
            self.stalls_ns.append(now_ns)
        return now_ns


def main(clock_error, duration_s=605.0):
    settings = ["lookahead_s=0.04", "emulator.smooth_lookahead_s=0", f"emulator.clock_error={clock_error}"]
    rig = load_rig("sim-teleop", ["arm.driver=elite", *(f"arm.elite.{setting}" for setting in settings)])
    truth = Ring("truth", TRUTH, round(130 * (duration_s + 10)))
    clock = StallRecordingClock()
    with EmulatorProcess(Setup(rig, "arm", {"truth/arm": truth})) as emulator:
        driver = make_driver(Setup(emulator.rig, "arm", {}))
        print(realtime.configure_realtime(realtime.Schedule(60), is_requested=True))
        start_ns = stream_motion(driver, clock, compute_cardiac_motion, duration_s)
    samples = np.frombuffer(b"".join(truth.read_since(0, truth.slot_count)[0]), TRUTH)
    time_s = (samples["stamp_ns"] - start_ns) * 1e-9
    displacement_rad = samples["joints"] - rig.arm.start_rad
    print(
        "latency in ms, every 30 s:",
        np.rint(1e3 * estimate_latencies_s(time_s, displacement_rad, compute_cardiac_motion, 30)),
    )
    # Resample on a uniform grid: the truth is sampled irregularly, and close samples would exaggerate the acceleration.
    grid_s = np.arange(0, duration_s - 1, 0.02)
    played_rad = np.column_stack([np.interp(grid_s, time_s, joint) for joint in displacement_rad.T])
    exceeds_acceleration = (
        np.abs(np.diff(played_rad, 2, axis=0)).max(axis=1)
        > 1.25 * np.abs(np.diff(compute_cardiac_motion(grid_s), 2, axis=0)).max()
    )
    print(
        "seconds with excess acceleration:",
        sorted({int(sample_time_s) for sample_time_s in grid_s[1:-1][exceeds_acceleration]}),
    )
    print(
        "seconds in which the host stalled:", sorted({(stamp_ns - start_ns) // 10**9 for stamp_ns in clock.stalls_ns})
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
