"""Writes `format_1/` with the released code, and `format_1/expected.json` with what that code reads from it.

    mkdir /tmp/released && git archive cb889fb | tar x -C /tmp/released
    pip install tomli_w torch
    PYTHONPATH=/tmp/released python tests/compatibility/released/generate.py

It works in /tmp/bench, under the host name "bench", because a recording stores both. Models there are not retrained.
"""

import ctypes
import hashlib
import json
import os
import shutil
import socket
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from scipy.io import loadmat

import steadyhand
from steadyhand.configs.arms import LatencyCalibration, TissueCalibration
from steadyhand.configs.camera import HandEyeCalibration, StereoCalibration
from steadyhand.configs.continuum import TendonCalibration
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.network.file import read_model
from steadyhand.models.prediction.registry import make_predictor
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.cli import main

OUTPUT_DIRECTORY = Path(__file__).absolute().with_name("format_1")
WORKING_DIRECTORY = Path("/tmp/bench")
RELEASED_RIGS = Path(steadyhand.__file__).parent / "configs/rigs"
CALIBRATIONS = {
    "tendons": (TendonCalibration, {"stiffness_nm": 0.06, "friction_nm": 0.0, "delay_s": 0.001}),
    "stereo": (StereoCalibration, {"rms_px": 0.21}),
    "hand-eye": (HandEyeCalibration, {"rms_m": 0.0003, "held_out_m": 0.0004}),
    "latency": (LatencyCalibration, {"latency_s": 0.042}),
    "gluon-zero": (TissueCalibration, {}),
}
BENCH_RIG = """format = 1

[continuum]
calibration = "tendons.toml"
control = { model = "controller.onnx" }

[camera]
stereo_calibration = "stereo.toml"
hand_eye_calibration = "hand-eye.toml"

[servo]
predictor = "predictor.onnx"

[arm]
calibration = "latency.toml"

[stylus]
rate_hz = 200

[tissue]
rate_hz = 125
calibration = "gluon-zero.toml"

[recording]
min_free_gb = 0
"""
REAL_DRIVERS = "--continuum=dynamixel --camera=mindvision --arm=elite --stylus=touch --tissue=gluon"


def run_cli(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compute_hash(data):
    return hashlib.sha256(data).hexdigest()[:16]


def write_calibrations():
    for name, (calibration_class, values) in CALIBRATIONS.items():
        calibration = calibration_class.load(RELEASED_RIGS / f"emulated_lab/{name}.toml")
        calibration.model_copy(update=values).save(Path(f"{name}.toml"))
    return {name: entry[0].load(Path(f"{name}.toml")).model_dump(mode="json") for name, entry in CALIBRATIONS.items()}


def write_models():
    track = generate_track(30, 0)
    np.savetxt("heart.csv", np.c_[track.time_s, 1e3 * track.position_m], delimiter=",", header="t,x,y,z", comments="")
    if not Path("predictor.onnx").exists():
        run_cli("train", "predictor", "heart.csv", "--steps=7", "--output=predictor.onnx")
    if not Path("controller.onnx").exists():
        run_cli("train", "controller", "sim-continuum", "--output=controller.onnx")
    predictor = make_predictor("predictor.onnx", 25.0)
    samples_m = track.position_m[:: round(track.rate_hz / 25)][:100]
    curves_m = [predictor.predictor.update(index * 40_000_000, sample).copy() for index, sample in enumerate(samples_m)]
    return {
        "metadata": {kind: read_model(Path(f"{kind}.onnx"), kind).details for kind in ("controller", "predictor")},
        "samples_m": samples_m.tolist(),
        "curve_m": curves_m[-1].tolist(),
    }


def write_rigs():
    Path("bench.toml").write_text(BENCH_RIG)
    Path("real.toml").unlink(missing_ok=True)
    run_cli("init", "real.toml", *REAL_DRIVERS.split())
    geared_rig = (RELEASED_RIGS / "sim-geared.toml").read_text()
    Path("geared.toml").write_text(geared_rig)
    return {name: load_rig(f"{name}.toml").model_dump(mode="json") for name in ("bench", "real", "geared")}


def write_recording():
    with VirtualLab(load_rig("bench.toml"), 1) as virtual, record(virtual, Path("recordings")) as recorder:
        lab = virtual.client()
        lab.trial("first")
        lab.enable()
        lab.note("new tendon, 5 µm")
        lab.continuum.move_jp([0.5, 0.03])
        lab.tissue.play()
        lab.sleep(0.3)
        lab.arm.follow()
        for index in range(5):
            lab.log("load_cell", force_n=index / 10, torque_nm=[0.0, 0.1, index])
            lab.sleep(0.1)
        lab.stop()
        lab.tune({"continuum.control.controller": "sdre", "servo.predictor": "kalman", "stylus.scale": 0.1})
        lab.resume()
        lab.trial("second")
        lab.arm.move_jr([0.002, 0, 0, 0, 0, 0])
        for index in range(15):
            lab.continuum.interpolate_jp([0.5, 0.03 + index * 2e-4])
            lab.sleep(0.02)
        lab.disable()
    shutil.move(recorder.path, "run.mcap")


def read_recording():
    run = steadyhand.load("run.mcap")
    shutil.rmtree("csv", ignore_errors=True)
    run_cli("export", "run.mcap", "--output=csv")
    run_cli("export", "run.mcap", "--output=run.mat")
    variables = {name: value for name, value in loadmat("run.mat").items() if not name.endswith(("__", "_json"))}
    return {
        "info": run.info,
        "trials": {name: [start_s, min(end_s, run.end_s)] for name, (start_s, end_s) in run.trials.items()},
        "files": run.files,
        "events": compute_hash(json.dumps(run.events).encode()),
        "rig": compute_hash(json.dumps(run.rig).encode()),
        "topics": {topic: compute_hash(str(run[topic].dtype).encode() + run[topic].tobytes()) for topic in run},
        "csv": {path.name: compute_hash(path.read_bytes()) for path in sorted(Path("csv").iterdir())},
        "mat": {name: compute_hash(value.tobytes()) for name, value in variables.items()},
        "replay": json.loads(run_cli("replay", "run.mcap", "--json"))["loops"],
        "report": json.loads(run_cli("report", "run.mcap", "--json")),
    }


if __name__ == "__main__":
    os.memfd_create = lambda name: ctypes.CDLL(None).memfd_create(name.encode(), 0)  # some Python builds lack it
    socket.gethostname = lambda: "bench"
    WORKING_DIRECTORY.mkdir(exist_ok=True)
    os.chdir(WORKING_DIRECTORY)
    expected = {"calibrations": write_calibrations(), "rigs": write_rigs(), "models": write_models()}
    write_recording()
    expected["recording"] = read_recording()
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")
    for pattern in ("*.toml", "*.onnx", "run.mcap"):
        for path in Path().glob(pattern):
            shutil.copy(path, OUTPUT_DIRECTORY)
