"""The daemon's reaction time to a setpoint, to a stop, and to the failure of one of its processes."""

import os
import signal
import time
from collections.abc import Callable

import numpy as np

from ...configs.rig import load_rig
from ...daemon.loop.step import HALTED, STREAMED
from ...daemon.supervisor.ring_registry import make_rings
from ...hal.ring import Ring
from . import workload
from .measure import BenchmarkResult, compare_with_budget

_FLOOD_SCRIPT = """
import msgspec, time, zmq
socket = zmq.Context().socket(zmq.DEALER)
socket.connect({endpoint!r})
messages = [msgspec.msgpack.encode({{"op": "status"}}), b"junk" * 1000, msgspec.msgpack.encode({{"op": "rig"}})]
end = time.monotonic() + 120
while time.monotonic() < end:
    for message in messages:
        socket.send(message)
"""
_ROBOT_NAMES = ("arm", "continuum", "tissue")  # of sim-lab


def run() -> list[BenchmarkResult]:
    ring_templates = make_rings(load_rig("sim-lab"))
    with workload.start_lab("sim-lab") as (daemon, client):
        rings = {name: daemon.attach_ring(ring_templates[name]) for name in _ROBOT_NAMES}
        periods_ms = {name: 1e3 / loop.rate_hz for name, loop in client.status().loops.items()}

        def measure_reaction_ticks(action: Callable[[], object], event: int, names: tuple[str, ...]) -> list[float]:
            """Return each round's p99 latency, in ticks of the loop that took the most ticks."""

            def measure_once() -> float:
                client.resume()
                time.sleep(np.random.default_rng().uniform(0.001, 0.003))  # at any phase of a tick
                latencies_ms = _measure_reaction_ms(
                    action, {name: rings[name] for name in names}, lambda ticks: ticks["events"] & event, 0.02
                )
                return max(latency_ms / periods_ms[name] for name, latency_ms in latencies_ms.items())

            return [workload.compute_p99([measure_once() for _ in range(100)]) for _ in range(5)]

        setpoint_ticks = measure_reaction_ticks(lambda: client.continuum.servo_jp([0, 0]), STREAMED, ("continuum",))
        rows = [
            compare_with_budget(
                "reaction", setpoint_ticks, 2, "ticks p99", "From calling servo_jp to the motors' command"
            )
        ]
        rows.append(
            compare_with_budget("stop", measure_reaction_ticks(client.stop, HALTED, _ROBOT_NAMES), 3, "ticks p99")
        )
        with workload.run_scripts(_FLOOD_SCRIPT.format(endpoint=daemon.endpoint)):
            time.sleep(1.0)
            client.reset_timing()
            flooded_stop_ticks = measure_reaction_ticks(client.stop, HALTED, _ROBOT_NAMES)
            loop = client.status().loops["continuum"]
        note = f"The continuum loop missed {loop.missed / (loop.ticks + loop.missed):.3%} of its ticks"
        rows.append(compare_with_budget("stop, under a flood", flooded_stop_ticks, 3, "ticks p99", note))

        for signal_number, label in ((signal.SIGKILL, "killed"), (signal.SIGSTOP, "stalled")):
            paused_ms = []
            for name in periods_ms:
                client.enable()
                pid = client.status().loops[name].pid
                other_robot = "tissue" if name == "continuum" else "continuum"
                latencies_ms = _measure_reaction_ms(
                    _make_signal_sender(pid, signal_number),
                    {other_robot: rings[other_robot]},
                    lambda ticks: ticks["events"] & HALTED,
                    0.3,
                )
                paused_ms.append(latencies_ms[other_robot])
            rows.append(compare_with_budget(f"a loop {label}", paused_ms, 100, "ms", "Until the other robots brake"))

    for signal_number, label in ((signal.SIGKILL, "killed"), (signal.SIGSTOP, "stalled")):
        safe_ms = []
        for _ in range(3):
            with workload.start_lab("sim-lab") as (daemon, client):
                rings = {name: daemon.attach_ring(ring_templates[name]) for name in _ROBOT_NAMES}
                latencies_ms = _measure_reaction_ms(
                    _make_signal_sender(daemon.process.pid, signal_number),
                    rings,
                    lambda ticks: ticks["powered"] == 0,
                    0.3,
                )
                safe_ms.append(max(latencies_ms.values()))
                daemon.process.kill()
        rows.append(
            compare_with_budget(f"the supervisor {label}", safe_ms, 100, "ms", "Until every robot heads for safety")
        )
    return rows


def _make_signal_sender(pid: int | None, signal_number: signal.Signals) -> Callable[[], None]:
    assert pid
    return lambda: os.kill(pid, signal_number)


def _measure_reaction_ms(
    action: Callable[[], object],
    rings: dict[str, Ring],
    predicate: Callable[[np.ndarray], np.ndarray],
    poll_interval_s: float,
) -> dict[str, float]:
    """Return, for each loop, the time in ms from `action` to the end of the first tick that satisfies `predicate`."""
    heads = {name: ring.head[0] for name, ring in rings.items()}
    start_ns = time.monotonic_ns()
    action()
    latency_ms: dict[str, float] = {}
    while len(latency_ms) < len(rings):
        assert time.monotonic_ns() - start_ns < 5e9, "a loop never reacted"
        time.sleep(poll_interval_s)
        for name, ring in rings.items():
            ticks = np.frombuffer(b"".join(ring.read_since(heads[name], ring.slot_count)[0]), ring.dtype)
            if len(matches := ticks[predicate(ticks).astype(bool)]):
                latency_ms[name] = (matches[0]["now_ns"] + matches[0]["compute_ns"] - start_ns) / 1e6
    return latency_ms
