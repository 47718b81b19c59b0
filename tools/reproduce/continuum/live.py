"""The paper's circle on a running daemon, under each of its controllers, scored from what the sensors measured."""

from dataclasses import dataclass

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....configs.schema import validate_table
from ....daemon.api.client import Client
from ....daemon.api.errors import Refused
from ....models.continuum.circle import SETTLING_S, generate_circle_path
from ....models.continuum.setpoint_filter import FeedbackSource
from ....models.kernel import Array
from ...experiment.collect import RecordCollector, compute_rms_norm
from ...progress import ProgressCallback, make_stage_callback

_FIELDS = ("due_ns", "path_origin_ns", "bend", "setpoint_bend", "source", "tip_marker", "tip_error_m")
_READ_INTERVAL_S = 0.5


@dataclass(frozen=True)
class LiveScore:
    controller: str
    rms_error_mrad: float
    """The RMS error between the encoders' bend and the setpoint, after settling."""
    max_error_mrad: float
    mse_q1: float
    """Against the SDRE's run, as in Table 4, but including the noise of both runs."""
    mse_q2: float
    share: float
    """The fraction of ticks on which this controller, and not a fallback, was active."""
    fallback: str | None
    tip_error_mm: float | None
    """The RMS distance between the detected tip marker and the encoders' prediction; None without detections."""


@dataclass(frozen=True)
class LiveRun:
    """One entry for each tick. Times count from the start of the circle."""

    time_s: Array
    angles_rad: Array
    error_rad: Array
    score: LiveScore


def select_robot(client: Client, name: str | None = None) -> Continuum:
    """Return the table of the daemon's continuum robot called `name`, or of its only one."""
    config = validate_table(Rig, client.rig(), "the daemon's rig").select_device(Continuum, name, "--robot")
    if not config:
        raise InputError("the daemon's rig has no continuum robot")
    return config


def run_live_comparison(
    client: Client, duration_s: float, report_progress: ProgressCallback, robot_name: str | None = None
) -> list[LiveRun]:
    """The robot must be ENABLED. Afterwards the daemon's original controller is restored, and the robot is PAUSED."""
    config = select_robot(client, robot_name)
    robot = client[config.name]
    controller_key = f"{config.name}.control.controller"
    title = "the continuum robot" if config.name == config.kind else config.name
    initial_status = client.status().robots[config.name]
    if initial_status.fault:
        raise InputError(f"{title} is in FAULT: {initial_status.fault.cause}. Clear that first")
    if initial_status.activity or initial_status.calibrating:
        raise InputError(f"{title} is busy: {initial_status.activity or 'calibration'}. Stop that first")
    if initial_status.state != "ENABLED":
        verb = "resume" if initial_status.state == "PAUSED" else "enable"
        raise InputError(f"{title} is {initial_status.state}. To let this move it, run `steadyhand {verb}` first")
    if config.motors.mode != "current":
        raise InputError(
            f"no controller runs while {config.name}.motors.mode is position, so there is nothing to compare"
        )

    names = ["sdre", "network", *["plugin"] * bool(config.plugin)]
    runs = list[LiveRun]()
    try:
        for run_index, name in enumerate(names):
            robot.pause()
            client.tune({controller_key: name})
            # Each pause above adds one interruption, so any more are from another client.
            if client.status().robots[config.name].interruptions != initial_status.interruptions + run_index + 1:
                raise Refused(f"{config.name} was stopped between two runs")
            robot.resume()
            records = _play_circle(
                client,
                config.name,
                duration_s,
                make_stage_callback(report_progress, run_index / len(names), (run_index + 1) / len(names), name),
            )
            fallback = client.status().loops[config.name].detail.get("fallback")
            runs.append(_score_run(name, records, duration_s, fallback, runs[0] if runs else None))
    finally:
        robot.pause()
        client.tune({controller_key: config.control.controller})
    return runs


def _play_circle(
    client: Client, robot_name: str, duration_s: float, report_progress: ProgressCallback
) -> RecordCollector:
    path = generate_circle_path(duration_s)
    client[robot_name].move_jp(path[0, 1:]).wait()
    goal = client[robot_name].play(path)
    started_s = client.now()
    records = RecordCollector(client, robot_name, *_FIELDS)
    while not goal.wait(_READ_INTERVAL_S):
        records.collect_records()
        report_progress(min(1.0, (client.now() - started_s) / duration_s), "on the circle")
    records.collect_records()
    return records


def _score_run(
    name: str, records: RecordCollector, duration_s: float, fallback: str | None, sdre_run: LiveRun | None
) -> LiveRun:
    time_s = (records["due_ns"] - records["path_origin_ns"][-1]) * 1e-9
    is_scored = (time_s >= SETTLING_S) & (time_s < duration_s)
    time_s = time_s[is_scored]
    bends = records["bend"][is_scored] @ [1, 1j]
    goals = records["setpoint_bend"][is_scored] @ [1, 1j]
    angles_rad = np.column_stack([np.unwrap(np.angle(bends)), np.abs(bends)])
    error_rad = np.abs(bends - goals)
    mse = [
        float(np.mean((angles_rad[:, axis] - np.interp(time_s, sdre_run.time_s, sdre_run.angles_rad[:, axis])) ** 2))
        if sdre_run
        else 0.0
        for axis in range(2)
    ]
    # The loop reports any feedback that it calls from Python as PLUGIN, including a network in onnxruntime.
    is_active = np.isin(
        records["source"][is_scored],
        [FeedbackSource.SDRE] if name == "sdre" else [FeedbackSource.NETWORK, FeedbackSource.PLUGIN],
    )
    exposure_ns = records["tip_marker"]["exposure_ns"]
    is_new_detection = (
        np.diff(exposure_ns, prepend=exposure_ns[0]) != 0
    )  # between detections, a record repeats the last
    tip_m = records["tip_error_m"][is_scored & is_new_detection & np.isfinite(records["tip_error_m"]).all(axis=1)]
    tip_mm = 1e3 * compute_rms_norm(tip_m) if len(tip_m) else None
    errors_mrad = 1e3 * compute_rms_norm(error_rad[:, None]), 1e3 * float(error_rad.max())
    score = LiveScore(name, *errors_mrad, mse[0], mse[1], float(is_active.mean()), fallback, tip_mm)
    return LiveRun(time_s, angles_rad, error_rad, score)
