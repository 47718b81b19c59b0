"""Each bridge at 1 kHz: the time from the end of a tick to its arrival in an independent peer, and the ticks lost."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from ...daemon.api.client import Client
from . import bridge_peers, workload
from .bridge_peers import PeerProcess
from .measure import ROUND_COUNT, BenchmarkResult, compare_with_budget

_DURATION_S = 7.0
_BUDGET_US = 1000.0
_START_TIMEOUT_S = 20.0
_STAMP_TOLERANCE_NS = 100_000

Arrivals = list[tuple[int, int]]
"""Each sample's stamp and arrival, in Unix time in ns."""


def run() -> list[BenchmarkResult]:
    results = []
    with (
        workload.start_lab("sim-continuum") as (daemon, client),
        tempfile.TemporaryDirectory(prefix="steadyhand-") as directory,
    ):
        workload.start_motion(client, 120)
        for measure_bridge in (_measure_igtl, _measure_ros):
            try:
                results.append(measure_bridge(client, f"--endpoint={daemon.endpoint}", Path(directory)))
            except bridge_peers.PeerUnavailableError as error:
                click.echo(f"Skipped: {error}", err=True)
    return results


def _measure_igtl(client: Client, endpoint_option: str, output_directory: Path) -> BenchmarkResult:
    def parse_lines(lines: list[str]) -> Arrivals:
        rows = (words for words in map(str.split, lines) if words[1] == "continuum_pose")
        return [(round(float(words[2]) * 1e9), round(float(words[3]) * 1e9)) for words in rows]

    peer_path = bridge_peers.build_igtl_peer(output_directory)
    with (
        bridge_peers.run_bridge("igtl", endpoint_option, "--port=0") as (_, port),
        contextlib.closing(PeerProcess(peer_path, port)) as peer,
    ):
        return _measure_arrivals("igtl, to the C++ reference", client, peer, parse_lines)


def _measure_ros(client: Client, endpoint_option: str, output_directory: Path) -> BenchmarkResult:
    def parse_lines(lines: list[str]) -> Arrivals:
        rows = ((message["header"]["stamp"], arrival_ns) for _, arrival_ns, message in map(json.loads, lines))
        return [(stamp["sec"] * 10**9 + stamp["nanosec"], arrival_ns) for stamp, arrival_ns in rows]

    subscription = "/continuum/measured_js=sensor_msgs/JointState"
    with (
        bridge_peers.isolate_ros(output_directory) as python,
        bridge_peers.run_bridge("ros", endpoint_option, f"--python={python}"),
        contextlib.closing(PeerProcess(python, bridge_peers.ROS_PEER_PATH, subscription)) as peer,
    ):
        return _measure_arrivals("ros, to an rclpy node", client, peer, parse_lines)


def _measure_arrivals(
    name: str, client: Client, peer: PeerProcess, parse_lines: Callable[[list[str]], Arrivals]
) -> BenchmarkResult:
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while not parse_lines(peer.read_lines()):
        if time.monotonic() > deadline_s:
            raise click.ClickException(f"{name}: nothing arrived within {_START_TIMEOUT_S:g} s")
        time.sleep(0.1)
    watch = client.watch("continuum")
    time.sleep(_DURATION_S)
    records = watch.read()
    time.sleep(0.5)
    offset_ns = time.time_ns() - time.monotonic_ns()
    stamps_ns, arrivals_ns = np.array(parse_lines(peer.read_lines())).T - offset_ns
    expected_ns = records["reading"]["stamp_ns"]
    indices = np.searchsorted(stamps_ns, expected_ns - _STAMP_TOLERANCE_NS).clip(max=len(stamps_ns) - 1)
    has_arrived = np.abs(stamps_ns[indices] - expected_ns) < _STAMP_TOLERANCE_NS
    latencies_us = (arrivals_ns[indices] - records["now_ns"] - records["compute_ns"])[has_arrived] / 1e3
    note = (
        f"{np.count_nonzero(~has_arrived)} of {len(records)} ticks lost in {_DURATION_S:g} s; "
        f"p99 {workload.compute_p99(latencies_us.tolist()):.0f} us"
    )
    medians_us = [float(np.median(part)) for part in np.array_split(latencies_us, ROUND_COUNT)]
    return compare_with_budget(name, medians_us, _BUDGET_US, "us", note)
