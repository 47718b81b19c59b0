"""Client latency: the round trip of a call, and the run time of a `steadyhand status` process."""

import statistics
import subprocess
import sys
import tempfile
import time

import zmq

from . import workload
from .measure import ROUND_COUNT, BenchmarkResult, compare_back_to_back, compare_periodic, summarise_rounds

# The echo server has the supervisor's priority, so that both have the same scheduling latency.
_ECHO_SCRIPT = """
import zmq
from steadyhand.daemon.system import realtime
realtime.raise_priority(realtime.SUPERVISOR_PRIORITY)
socket = zmq.Context().socket(zmq.REP)
socket.rcvtimeo = 600_000
socket.bind({endpoint!r})
while True:
    socket.send(socket.recv())
"""


def run() -> list[BenchmarkResult]:
    with (
        workload.start_lab("sim-lab") as (daemon, client),
        tempfile.TemporaryDirectory(prefix="steadyhand-") as directory,
        workload.run_scripts(_ECHO_SCRIPT.format(endpoint=f"ipc://{directory}/echo")),
        zmq.Context() as context,
        context.socket(zmq.REQ) as socket,
    ):
        socket.rcvtimeo = 10_000
        socket.connect(f"ipc://{directory}/echo")

        def call_echo() -> None:
            socket.send(bytes(64))
            socket.recv()

        peer_name = "a bare pyzmq echo"
        calls = {
            "servo_jp": lambda: client.continuum.servo_jp([0.0, 0.0]),
            "measured_cp": client.continuum.measured_cp,
            "the arm's measured_js": client.arm.measured_js,
            "the arm's measured_cp": client.arm.measured_cp,
            "now": client.now,
            "log": lambda: client.log("bench", value=1.0),
            "stop": client.tissue.stop,
            "newest": lambda: client.newest("arm"),
            "rig": client.rig,
            "status": client.status,
        }
        return [
            compare_periodic("client", client.continuum.measured_js, call_echo, peer_name),
            *(
                compare_periodic(f"client, {name}", call, call_echo, peer_name, call_count=150)
                for name, call in calls.items()
            ),
            compare_periodic(
                "client, status at 50 Hz", client.status, call_echo, peer_name, 0.02, 20
            ),  # slow enough to miss the status cache
            compare_back_to_back("client, back to back", client.continuum.measured_js, call_echo, peer_name),
            _measure_status_command(daemon.endpoint),
        ]


def _measure_status_command(endpoint: str) -> BenchmarkResult:
    def measure_median_ms(*arguments: str) -> float:
        def measure_process_ms() -> float:
            start_s = time.perf_counter()
            subprocess.run([sys.executable, "-P", *arguments], check=True, stdout=subprocess.DEVNULL)
            return 1e3 * (time.perf_counter() - start_s)

        return statistics.median(measure_process_ms() for _ in range(3))

    steadyhand_ms = []
    peer_ms = []
    for _ in range(ROUND_COUNT):
        steadyhand_ms.append(measure_median_ms("-m", "steadyhand", "status", "--endpoint", endpoint))
        peer_ms.append(measure_median_ms("-c", "import zmq, numpy"))
    return summarise_rounds("steadyhand status", steadyhand_ms, peer_ms, 'python -c "import zmq, numpy"', "ms")
