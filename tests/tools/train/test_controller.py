"""Students of several links: the shipped one, and the sampling, training and validation that make one."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper
from scipy.linalg import solve_continuous_are

from steadyhand.configs.rig import load_rig
from steadyhand.hal.tendon_rig import build_continuum_model, design_gains
from steadyhand.models.continuum.chain_dynamics import compute_terms, pack_chain_model
from steadyhand.models.continuum.chain_riccati import build_mode_shapes
from steadyhand.models.continuum.student import (
    CONTROLLER_KIND,
    RobotMismatchError,
    Student,
    get_default_model_path,
    load_student,
)
from steadyhand.models.network.model_file import read_model
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.train import validation
from steadyhand.tools.train.rod_trial import run_rod_trial

RIG = load_rig("sim-three-segment", ["continuum.sim.tip_load_kg=0.005"])
CONFIG = RIG.continuum
MODEL_PATH = get_default_model_path(3)


@pytest.fixture(scope="module")
def student():
    return load_student(MODEL_PATH, build_continuum_model(CONFIG), design_gains(CONFIG).weights)


def sample_inputs(rng, link_count=3):
    magnitudes = rng.random((4, link_count)) * [[1.2], [2.0], [0.01], [0.4]]
    return magnitudes * np.exp(2j * np.pi * rng.random((4, link_count)))


@pytest.mark.parametrize("seed", range(20))
def test_shipped_student_matches_scipy_riccati_solution(student, seed):
    tuning = design_gains(CONFIG)
    shapes = build_mode_shapes(tuning)
    inputs = sample_inputs(np.random.default_rng(seed))
    model = pack_chain_model(build_continuum_model(CONFIG))
    compute_terms(model, inputs[0], inputs[1])
    inverse_mass = np.linalg.inv(model["mass"][:6, :6])
    a = np.block([[np.zeros((6, 6)), np.eye(6)], [np.zeros((6, 6)), -inverse_mass @ model["coriolis"][:6, :6]]])
    b = np.vstack([np.zeros((6, 6)), inverse_mass @ shapes.T])
    q = np.kron(np.diag(tuning.weights[:2]), shapes.T @ shapes)
    modal_gain = b.T @ solve_continuous_are(a, b, q, tuning.weights.r * np.eye(6)) / tuning.weights.r
    expected = -modal_gain @ inputs[2:].view(float).ravel()
    moment, in_range = student.evaluate_inputs(inputs)
    assert in_range
    assert np.linalg.norm(np.linalg.solve(shapes.T, moment.view(float)) - expected) < 0.05 * np.linalg.norm(expected)


def test_both_engines_apply_same_gains(student):
    model = read_model(MODEL_PATH, CONTROLLER_KIND)
    model.proto.graph.node[-1].output[0] = "before"
    model.proto.graph.node.append(helper.make_node("Max", ["before", "before"], ["gains"]))
    unlowered = Student(model, build_continuum_model(CONFIG), design_gains(CONFIG).weights)
    inputs = sample_inputs(np.random.default_rng(0))
    assert unlowered.buffer is None and student.buffer is not None
    assert unlowered.evaluate_inputs(inputs)[0] == pytest.approx(student.evaluate_inputs(inputs)[0], rel=1e-3)


def test_distal_segment_beyond_training_is_reported(student):
    inputs = sample_inputs(np.random.default_rng(0))
    inputs[0, 2] = 1.5j
    assert not student.evaluate_inputs(inputs)[1]


def test_student_of_other_segment_count_is_rejected():
    robot = build_continuum_model(CONFIG)
    with pytest.raises(RobotMismatchError, match="takes 12 values and returns 72; a controller takes 8"):
        load_student(MODEL_PATH, replace(robot, distal_segments=robot.segments[1:2]), design_gains(CONFIG).weights)


@pytest.mark.slow
def test_shipped_student_tracks_true_tip_within_ten_percent_of_sdre():
    time_s = np.arange(0, 3, 0.02)
    path = np.column_stack([time_s, 0.06 * np.cos(time_s), -0.04 * np.sin(time_s), 0.18 + 0.008 * np.sin(2 * time_s)])
    network, sdre = (run_rod_trial(RIG, model_path, path, "cp") for model_path in (MODEL_PATH, None))
    assert (network.network_fraction, sdre.network_fraction) == (1, 0)
    assert network.tip_error_m < 1.1 * sdre.tip_error_m < 0.0005


@pytest.mark.slow
def test_training_for_segments_on_a_stage_passes_validation(monkeypatch):
    pytest.importorskip("torch")
    from steadyhand.tools.train.students import train_controller

    monkeypatch.setattr(validation, "_SAMPLE_COUNT", 500)
    monkeypatch.setattr(validation, "_ROD_DURATION_S", 1.0)
    settings = ["continuum.backbone.length_m=0.1", "continuum.segments=[{}, {}]", "continuum.insertion={}"]
    config = load_rig("sim-geared", settings).continuum
    model, checks = train_controller(config, 100, 0, ignore_progress)
    assert len(checks) == 8 and [check for check in checks if not check.passed] == []

    student = Student(model, build_continuum_model(config), design_gains(config).weights)
    inputs = sample_inputs(np.random.default_rng(0))
    inputs[:, 2] = 0, 0, 1e-4, 1e-3
    moment = student.evaluate_inputs(inputs)[0]
    inputs[:2, 2] = 0.02, 0.05
    assert student.evaluate_inputs(inputs)[0] == pytest.approx(moment)  # the gains ignore the stage's state


def test_three_segment_rig_runs_its_student_by_default(make_virtual_lab):
    client = make_virtual_lab("sim-three-segment").client()
    client.enable()
    client.sleep(0.1)
    detail = client.status().loops["continuum"].detail
    assert (detail["controller"], detail["fallback"]) == ("network", None)
