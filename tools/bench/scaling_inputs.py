"""Generated inputs of any size, for `bench scaling`."""

import itertools
import math
from pathlib import Path

import cv2
import numpy as np

from ...configs.continuum import Continuum
from ...configs.rig import load_rig
from ...daemon.recording.hosting import record
from ...daemon.virtual import VirtualLab
from ...hal.optics import build_stereo_calibration
from ...hal.sim.rod.plant import RodPlant
from ...models.tracks.generator import generate_track
from ..experiment.run import run_experiments
from .tissue_video import ENDOSCOPE, generate_tissue_video

SHAPE_RIG = "sim-continuum"
_RENDERED_FRAME_COUNT = 50
_POSE_INTERVAL_S = 0.3
_TIP_NOISE_M = 5e-5


def write_track(path: Path, duration_s: int) -> None:
    track = generate_track(duration_s)
    np.savetxt(path, np.column_stack([track.time_s, 1e3 * track.position_m]), "%.4f", ",", header="t,x,y,z")


def write_recording(directory: Path, duration_s: int) -> None:
    rig = load_rig("sim-lab", ["recording.min_free_gb=0"])
    with VirtualLab(rig) as virtual, record(virtual, directory):
        run_experiments(virtual.client(), rig, generate_track(duration_s))


def write_tissue_video(path: Path, frame_count: int) -> list[str]:
    """Write a short clip that plays forward and backward in turn. Return the options of `track` for it."""
    video = generate_tissue_video(_RENDERED_FRAME_COUNT, seed=0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, video.frames[0].shape[::-1], False)
    for frame in itertools.islice(itertools.cycle(video.frames + video.frames[-2:0:-1]), frame_count):
        writer.write(frame)
    writer.release()
    calibration_path = path.with_suffix(".toml")
    build_stereo_calibration(ENDOSCOPE, "").save(calibration_path)
    return [f"--calibration={calibration_path}", "--point={},{}".format(*video.first_pixel)]


def write_study(path: Path, trial_count: int) -> None:
    path.write_text(
        f'rig = "sim-continuum"\nseed_count = {trial_count // 2}\nduration_s = 2\n'
        '[conditions]\n"continuum.control.controller" = ["network", "sdre"]\n'
    )


def write_shape_log(path: Path, row_count: int) -> None:
    """Log the simulated rod of `SHAPE_RIG`, with friction in its guides, under tensions that vary slowly."""
    settings = {"plant": "rod", "damping_ratio": 1, "tendon_friction": 0.15}
    rig = load_rig(SHAPE_RIG, [f"continuum.sim.{key}={value}" for key, value in settings.items()])
    (config,) = rig.find_devices(Continuum).values()
    plant = RodPlant(config)
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.1, 0.4, config.motor_count)
    phases = rng.uniform(0, math.tau, config.motor_count)
    rows_m = []
    for row_index in range(-5, row_count):  # the first rows settle from the straight pose
        plant.pull_n[:] = 3.5 + 3 * np.sin(rates * row_index + phases)
        plant.advance_time(_POSE_INTERVAL_S)
        rows_m.append([*plant.wound_m, *plant.tip_m + rng.normal(0, _TIP_NOISE_M, 3)])
    header = ",".join([*(f"tendon{index + 1}_mm" for index in range(config.motor_count)), *"xyz"])
    np.savetxt(path, 1e3 * np.array(rows_m[-row_count:]), "%.4f", ",", header=header, comments="")
