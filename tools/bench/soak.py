"""A long run of three segments on an arm, following a tracked surface and recording. It runs only when named."""

from collections.abc import Callable, Iterator

from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ...daemon.api.messages import LoopStatus
from . import workload
from .measure import BenchmarkResult, summarise_rounds

RIG = "sim-macro-micro"
SETTINGS = (
    # Three segments of 50 mm. Simulating shorter ones takes so many substeps that the plant would fill the tick.
    "continuum.backbone.length_m=0.05",
    "continuum.disks.count=5",
    "arm.tool_m=[0, 0, 0.27]",
    "continuum.segments=[{tendons.angles_rad=[0, 2.0944, 4.1888]}, {tendons.angles_rad=[0.6981, 2.7925, 4.8869]}, "
    "{tendons.angles_rad=[1.3963, 3.4907, 5.5851]}]",
    # The camera and the target of sim-surface.
    "camera.position_m=[0.46, -0.5, 0.22]",
    "servo.target=surface",
    "servo.point_px=[782.3, 486.2]",
    "servo.patch_px=64",
)
_POLL_INTERVAL_S = 1.0
_MEMORY_SAMPLE_COUNT = 30
_WARM_UP_FRACTION = 1 / 6
_MAX_MISSED_PERCENT = 0.1


def run(duration_s: float = 1800.0) -> list[BenchmarkResult]:
    with workload.start_lab(RIG, *SETTINGS) as (daemon, client):
        memory_mb = [daemon.measure_memory_mb()]
        elapsed_s = 0.0
        outcome = "No fault"
        try:
            for elapsed_s in follow_tissue(client, lambda: Client(daemon.endpoint, timeout_s=10), duration_s):
                if elapsed_s >= len(memory_mb) * duration_s / _MEMORY_SAMPLE_COUNT:
                    memory_mb.append(daemon.measure_memory_mb())
        except Refused as error:
            outcome = f"Failed: {error}"
        status = client.status()
    fraction = min(elapsed_s / duration_s, 1.0)
    note = f"{outcome}. Recording: {status.recording}"
    return [
        BenchmarkResult("soak, following", elapsed_s, duration_s, "the duration", "s", fraction, (fraction,) * 2, note),
        *(_summarise_missed_ticks(name, loop) for name, loop in status.loops.items()),
        _summarise_memory(memory_mb),
    ]


def follow_tissue(client: Client, connect: Callable[[], Client], duration_s: float) -> Iterator[float]:
    """Follow with one goal, while other clients `connect` and disconnect. Yield the elapsed time every second.

    Raises `Refused` if a goal ends early, or if the recording stops.
    """
    follow_goal = client.continuum.follow()
    tissue_goal = client.tissue.play(duration_s=duration_s + 2 * _POLL_INTERVAL_S)
    client.reset_timing()
    start_s = client.now()
    elapsed_s = 0.0
    while elapsed_s < duration_s:
        client.sleep(min(_POLL_INTERVAL_S, duration_s - elapsed_s + 1e-6))
        elapsed_s = client.now() - start_s
        follow_goal.wait(0)
        tissue_goal.wait(0)
        with connect() as polling_client:
            polling_client.continuum.measured_cp()
            if (recording := polling_client.status().recording)["state"] == "stopped":
                raise Refused(f"the recording stopped: {recording['problem']}")
        yield elapsed_s


def _summarise_missed_ticks(name: str, loop: LoopStatus) -> BenchmarkResult:
    due_count = max(loop.ticks + loop.missed, 1)
    missed_percent = 100 * loop.missed / due_count
    ratio = _MAX_MISSED_PERCENT * due_count / (100 * max(loop.missed, 1))  # finite, even if no tick was missed
    note = f"{loop.missed:,} of {due_count:,} ticks, on {loop.cpu_share:.0%} of a core"
    title = f"soak, {name} loop"
    return BenchmarkResult(
        title, missed_percent, _MAX_MISSED_PERCENT, "the budget", "% missed", ratio, (ratio,) * 2, note
    )


def _summarise_memory(memory_mb: list[float]) -> BenchmarkResult:
    warm_mb = memory_mb[round(_WARM_UP_FRACTION * (len(memory_mb) - 1))]
    note = f"At most {max(memory_mb):.0f} MB, with shared pages counted once"
    return summarise_rounds("soak, memory at the end", memory_mb[-1:], [warm_mb], "a sixth into the run", "MB", note)
