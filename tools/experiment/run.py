"""Running whichever of the two experiments a rig has the devices for. They are scored from their recording."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...configs.arms import ArmConfig
from ...configs.camera import Camera
from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...configs.markers import is_marker_carrier
from ...configs.mounting import find_mounted_robot, find_stylus
from ...configs.rig import Rig
from ...daemon.api.client import Client
from ...daemon.api.messages import Status
from ...daemon.api.robots import Goal
from ...daemon.kinds.continuum.demo_path import generate_demo_path
from ...daemon.recording.hosting import record
from ...daemon.scoring.markers import REST_DURATION_S, find_tracked_tissue
from ...daemon.virtual import VirtualLab
from ...models.kernel import Array
from ...models.tracks.track import Track
from ..progress import ProgressCallback, ignore_progress
from ..report.scoring import score_trials
from ..report.trials import select_trials
from .contact import start_following, wait_for_force, wait_for_withdrawal
from .outcome import ExperimentOutcome

AFTER_FAILURE_S = 2.0
"""How long the recording continues after a goal has failed, so that it includes the robots' response."""
_POLL_INTERVAL_S = 0.5
_START_GRID_S = 0.2
_MAX_NAME_LENGTH = 60
_MAX_NOTE_LENGTH = 1000


def list_followers(rig: Rig, arm_alone: bool = False) -> list[str]:
    """Return the robots whose `follow` the experiment calls. Any other continuum robot with a fixed base plays a path.

    A mounted robot follows in place of its arm, unless `arm_alone` is set. One with a fixed base follows if a stylus
    steers it, or if the rig has no arm and the camera tracks its tip.
    """
    if not (rig.find_devices(Camera) and find_tracked_tissue(rig)):
        return []
    arms = rig.find_devices(ArmConfig)
    names = [((not arm_alone and find_mounted_robot(rig, arm)) or arm).name for arm in arms.values()]
    return names + [
        name
        for name, robot in rig.find_devices(Continuum).items()
        if not robot.mounted_on and (find_stylus(rig, robot) or (not arms and is_marker_carrier(rig, robot)))
    ]


def can_follow(rig: Rig) -> bool:
    return bool(list_followers(rig))


def check_rig(rig: Rig) -> None:
    if real := [name for name, device in rig.get_devices().items() if device.is_real]:
        raise InputError(f"{rig.name}: {real[0]} is a real device, and this moves only simulated or emulated ones")
    if not (rig.find_devices(Continuum) or can_follow(rig)):
        raise InputError(f"{rig.name}: the experiments need [continuum], or all of [camera], [arm] and [tissue]")


def run_experiments(
    client: Client,
    rig: Rig,
    track: Track,
    report_progress: ProgressCallback = ignore_progress,
    arm_alone: bool = False,
    **follow_options: Any,
) -> Status:
    """Enable, run every robot's experiment for as long as the track lasts, and disable.

    Raises `Refused` if a goal does not finish.
    Returns the status at the end of the motion, whose timing counts from `enable`.
    """
    check_rig(rig)
    client.enable()
    client.reset_timing()
    for note in track.notes:  # the daemon gets the parsed rows, so it cannot know what was assumed about their file
        client.note(_make_encodable(note, _MAX_NOTE_LENGTH))
    follow_goals: dict[str, Goal] = {}
    play_goals = []
    follower_names = list_followers(rig, arm_alone)
    if follower_names and (tissue := find_tracked_tissue(rig)):
        # `enable` returns on a camera frame. Align the start to the clock, so that camera.sim.phase sets the phase.
        client.sleep(REST_DURATION_S + -client.now() % _START_GRID_S)
        follow_goals = {name: start_following(client, rig, name, track, **follow_options) for name in follower_names}
        rows = np.column_stack([track.time_s, track.position_m])
        play_goals.append(_play_rows(client, tissue.name, Path(track.name).name or "track", rows, "m"))
    for name, config in rig.find_devices(Continuum).items():
        if name not in list_followers(rig):
            rows = generate_demo_path(config, track.duration_s)
            play_goals.append(_play_rows(client, name, "circle", rows, "rad", "jp"))
    start_s = client.now()
    wait_for_force(client, rig, follow_goals)
    while play_goals:
        play_goals[0].wait(_POLL_INTERVAL_S)
        play_goals = [goal for goal in play_goals if not goal.wait(0)]
        for goal in follow_goals.values():
            goal.wait(0)  # raises if the goal was aborted
        elapsed_s = min(client.now() - start_s, track.duration_s)
        report_progress(elapsed_s / track.duration_s, f"{elapsed_s:.0f} of {track.duration_s:.0f} s")
    status = client.status()
    client.disable()
    wait_for_withdrawal(client, rig)
    return status


def _play_rows(
    client: Client, robot: str, name: str, rows: Array, unit: str, space: Literal["jp"] | None = None
) -> Goal:
    """Send `rows` as a file, so that the recording has `name` beside their hash."""
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        path = Path(directory, f"{_make_encodable(name, _MAX_NAME_LENGTH)}.npy")
        np.save(path, rows)
        return client[robot].play(path, unit=unit, space=space)


def _make_encodable(text: str, max_length: int) -> str:
    """Return the last `max_length` characters, with "?" for each byte of a file name that is not UTF-8."""
    return text.encode(errors="replace").decode()[-max_length:]


def compute_temporary_min_free_gb(directory: Path) -> float:
    """Return `recording.min_free_gb` for a temporary recording, which may take half of the free space."""
    return shutil.disk_usage(directory).free / 2e9


def simulate_experiments(
    rig: Rig,
    track: Track,
    seed: int = 0,
    report_progress: ProgressCallback = ignore_progress,
    parent_directory: Path | None = None,
    **follow_options: Any,
) -> ExperimentOutcome:
    """The recording is temporary, in a new directory under `parent`. Raises `Refused` if a goal does not finish."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steadyhand-", dir=parent_directory)))
        rig = rig.copy_with_settings({"recording.min_free_gb": compute_temporary_min_free_gb(directory)})
        with VirtualLab(rig, seed) as virtual, record(virtual, directory):
            run_experiments(virtual.client(), rig, track, report_progress, **follow_options)
        return ExperimentOutcome(score_trials(select_trials([directory]))[0])
