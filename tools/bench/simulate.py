"""`steadyhand simulate` against real time: the experiments, their recording and its scoring. Loading is not counted."""

import tempfile
import time
from pathlib import Path

from ...configs.rig import load_rig
from ...daemon.recording.hosting import record
from ...daemon.virtual import VirtualLab
from ...models.tracks.generator import generate_track
from ..experiment.run import run_experiments
from ..report.scoring import score_trials
from ..report.trials import select_trials
from .measure import BenchmarkResult, summarise_rounds


def run() -> list[BenchmarkResult]:
    return [_measure_rig("simulate", "sim-continuum"), _measure_rig("simulate sim-lab", "sim-lab")]


def _measure_rig(name: str, rig_name: str) -> BenchmarkResult:
    rig = load_rig(rig_name, ["recording.min_free_gb=0"])
    elapsed_s = []
    simulated_s = []
    for seed in range(3):
        track = generate_track(30, seed)
        with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory, VirtualLab(rig, seed) as virtual:
            start_s = time.perf_counter()
            with record(virtual, Path(directory)):
                run_experiments(virtual.client(), rig, track)
            score_trials(select_trials([Path(directory)]))
            elapsed_s.append(time.perf_counter() - start_s)
        simulated_s.append(track.duration_s)
    return summarise_rounds(name, elapsed_s, simulated_s, "real time", "s", rig_name)
