"""The paper's protocol: play the track without prediction, train on the camera's measurements, and play it again."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from ....configs.arms import ArmConfig
from ....configs.errors import InputError
from ....configs.files import write_atomically
from ....configs.rig import Rig
from ....daemon.api.client import Client
from ....daemon.virtual import VirtualLab
from ....models.prediction.registry import NETWORKS
from ....models.tracks.track import Track
from ...parallel import Job, run_in_processes, run_sequentially
from ...progress import ProgressCallback, make_stage_callback
from .devices import ServoDevices, select_live_devices, select_servo_devices
from .trial import ServoTrial, run_trial

FORECAST_STEPS = 7
"""The paper's five steps plus two, because the arm uses a forecast until the crossfade to the next one ends."""

TrialRunner = Callable[[Track, str, int, ProgressCallback], ServoTrial]
"""Runs a trial of a track, a predictor and a seed."""
Study = dict[str, dict[str, list[ServoTrial]]]
"""By track and then by method, a trial for each seed."""


def make_simulated_runner(rig: Rig, settings: Mapping[str, object], seed_count: int) -> TrialRunner:
    """As in the paper, there is no operator. Each seed has its own camera phase, unless the settings fix it."""
    return partial(_run_simulated_trial, rig, select_servo_devices(rig), settings, seed_count)


def _run_simulated_trial(
    rig: Rig,
    devices: ServoDevices,
    settings: Mapping[str, object],
    seed_count: int,
    track: Track,
    predictor: str,
    seed: int,
    report_progress: ProgressCallback,
) -> ServoTrial:
    # Other arms stay idle, since the first arm's base is the world frame.
    used_names = [*(device.name for device in devices), *rig.find_devices(ArmConfig)]
    overrides = {
        **{name: None for name in rig.get_devices() if name not in used_names},
        f"{devices.camera.name}.continuum": None,
        "recording.enabled": False,
        f"{devices.camera.name}.sim.phase": seed / seed_count,
    }
    trial_rig = rig.copy_with_settings(
        {**overrides, **settings, "servo.predictor": predictor}, f"{rig.name} with --set"
    )
    with VirtualLab(trial_rig, seed) as virtual:
        client = virtual.client()
        client.enable()
        client.sleep(-client.now() % 0.2)  # enabling waits for a frame, which would cancel the camera's phase
        return run_trial(client, track, None, devices, True, report_progress)


def make_live_runner(client: Client) -> TrialRunner:
    """The runner never enables or resumes, so any `stop` ends the study. Each trial ends at the start pose."""
    devices = select_live_devices(client)
    status = client.status()
    if status.state != "ENABLED":
        raise InputError(f"the lab is {status.state}; put the arms where the trials should start, and enable it")
    robots = client[devices.arm.name], client[devices.tissue.name]
    start_poses = [(robot, robot.setpoint_js().position) for robot in robots]

    def run_live_trial(track: Track, predictor: str, seed: int, report_progress: ProgressCallback) -> ServoTrial:
        trial = run_trial(client, track, predictor, devices, False, report_progress)
        for goal in [robot.move_jp(start_rad) for robot, start_rad in start_poses]:
            goal.wait()
        return trial

    return run_live_trial


def run_study(
    trial_runner: TrialRunner,
    is_live: bool,
    tracks: Mapping[str, Track],
    methods: Sequence[str],
    seed_count: int,
    effort: float,
    output_directory: Path,
    report_progress: ProgressCallback,
) -> Study:
    """Each track and seed is a job. Simulated jobs run in parallel, with the same results as in sequence."""
    methods = list(dict.fromkeys(["hold", *methods]))
    keys = list(product(tracks, range(seed_count)))
    jobs: dict[str, Job[dict[str, ServoTrial]]] = {
        f"{name}, seed {seed}": partial(
            _run_methods, trial_runner, name, tracks[name], seed, methods, effort, output_directory
        )
        for name, seed in keys
    }
    run_jobs = run_sequentially if is_live else run_in_processes
    trials = dict(zip(keys, run_jobs(jobs, report_progress), strict=True))
    return {
        name: {method: [trials[name, seed][method] for seed in range(seed_count)] for method in methods}
        for name in tracks
    }


def _run_methods(
    trial_runner: TrialRunner,
    name: str,
    track: Track,
    seed: int,
    methods: Sequence[str],
    effort: float,
    output_directory: Path,
    report_progress: ProgressCallback,
) -> dict[str, ServoTrial]:
    trials: dict[str, ServoTrial] = {}
    for index, method in enumerate(methods):
        report_stage = make_stage_callback(report_progress, index / len(methods), (index + 1) / len(methods), method)
        predictor = method
        if method in NETWORKS:
            from ...train.predictor_fit import fit_predictor

            measured_track = trials["hold"].make_training_track(name)
            model = fit_predictor(
                measured_track,
                method,
                steps=FORECAST_STEPS,
                seed=seed,
                iteration_scale=effort,
                report_progress=make_stage_callback(report_stage, 0, 0.7, "training"),
            )
            predictor = str(output_directory / "models" / f"{name}-{method}-{seed}.onnx")
            write_atomically(Path(predictor), model.to_bytes())
            report_stage = make_stage_callback(report_stage, 0.7, 1, "testing")
        trials[method] = trial_runner(track, predictor, seed, report_stage)
    return trials
