"""The default student networks against the exact law, and the validation of controller files."""

import cmath
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from steadyhand.configs.errors import InputError
from steadyhand.models.continuum.control_law import sample_control_law
from steadyhand.models.continuum.robot import Robot
from steadyhand.models.continuum.student import (
    CONTROLLER_KIND,
    DEFAULT_MODEL_PATH,
    NO_STUDENT,
    RobotMismatchError,
    Student,
    compute_student_feedback,
    load_student,
)
from steadyhand.models.continuum.tuning import design_controller
from steadyhand.models.network.model_file import make_float_tensor_info, make_model, read_model
from steadyhand.models.network.session import onnxruntime  # with its telemetry off

ROBOT = Robot()


@pytest.fixture(scope="module")
def weights():
    return design_controller(ROBOT).weights


@pytest.fixture(scope="module")
def default_student(weights):
    return load_student(DEFAULT_MODEL_PATH, ROBOT, weights)


def make_vector_strategy(max_magnitude):
    return st.builds(cmath.rect, st.just(0.0) | st.floats(max_magnitude / 500, max_magnitude), st.floats(-np.pi, np.pi))


@given(make_vector_strategy(1.6), make_vector_strategy(11.0), make_vector_strategy(0.49), make_vector_strategy(11.0))
def test_default_student_matches_control_law_in_any_plane(default_student, weights, bend, rate, error, error_rate):
    gains = sample_control_law(ROBOT, weights, np.array([[bend, rate]]).view(float))[0][0]
    parts = -gains * np.array([error, error_rate]).view(float)
    moment, in_range = default_student.compute_feedback(bend, rate, error, error_rate)
    assert in_range
    assert abs(moment - complex(*parts.sum(axis=1))) <= 0.05 * np.linalg.norm(parts)  # so exactly zero with no error


@pytest.mark.parametrize(
    "inputs", [(2j, 0, 0, 0), (0, 9 + 9j, 0, 0), (0, 0, -0.6, 0), (0, 0, 0, 13), (np.nan, 0, 0, 0)]
)
def test_inputs_beyond_training_are_reported(default_student, inputs):
    assert default_student.compute_feedback(*map(complex, inputs)) == (0j, False)


def test_placeholder_is_always_out_of_range():
    assert not compute_student_feedback(NO_STUDENT, np.zeros((4, 1), complex), 2, np.zeros(1, complex))


def test_the_file_runs_in_plain_onnxruntime(default_student):
    rows = np.array([[0.4, 0, 1, -2, 0.01, 0.02, 0.1, 0], [0.4, 0, 1, -2, 0, 0, 0, 0]], np.float32)
    (moments,) = onnxruntime.InferenceSession(DEFAULT_MODEL_PATH).run(["moment"], {"state": rows})
    moment, _ = default_student.compute_feedback(0.4 + 0j, 1 - 2j, 0.01 + 0.02j, 0.1 + 0j)
    assert moment == pytest.approx(complex(*(moments[0] - moments[1])), rel=1e-3)


def test_both_engines_return_same_feedback(default_student, weights):
    model = read_model(DEFAULT_MODEL_PATH, CONTROLLER_KIND)
    graph = model.proto.graph
    graph.node[-1].output[0] = "before"
    graph.node.append(helper.make_node("Max", ["before", "before"], ["moment"]))
    unlowered = Student(model, ROBOT, weights)
    inputs = (0.3 - 0.4j, 1 + 2j, 0.01 - 0.03j, 0.2j)
    assert unlowered.buffer is None
    assert unlowered.compute_feedback(*inputs)[0] == pytest.approx(
        default_student.compute_feedback(*inputs)[0], rel=1e-3
    )


@pytest.mark.parametrize("change", [{"length_m": 0.21}, {"tendon_angles_rad": (0.0, 1.5, 3.0, 4.5)}])
def test_robot_mismatch_names_differing_parameter(weights, change):
    with pytest.raises(RobotMismatchError, match=f"another robot: its {next(iter(change))} is"):
        load_student(DEFAULT_MODEL_PATH, replace(ROBOT, **change), weights)


def test_different_weights_raise_robot_mismatch(weights):
    with pytest.raises(RobotMismatchError, match="its r is"):
        load_student(DEFAULT_MODEL_PATH, ROBOT, weights._replace(r=100.0))


@pytest.mark.parametrize("corrupt_metadata", [{"ranges": {}}, {"frame": "tip"}, {"robot": 3}])
def test_corrupt_metadata_is_rejected(default_student, weights, corrupt_metadata):
    with pytest.raises(InputError, match="missing or damaged"):
        Student(
            replace(default_student.model, metadata=default_student.model.metadata | corrupt_metadata), ROBOT, weights
        )


def make_linear_model(matrix):
    io_tensors = ([make_float_tensor_info(name, [1, size])] for name, size in zip("xu", matrix.shape, strict=True))
    constants = [numpy_helper.from_array(matrix.astype(np.float32), "k")]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "k"], ["u"])], "own", *io_tensors, constants)
    return replace(make_model(graph, CONTROLLER_KIND, {}), metadata={})


def test_third_party_graph_is_used_unmodified(weights):
    matrix = np.arange(16.0).reshape(8, 2)
    inputs = np.array([1 + 2j, 30j, 0.7, -1j])
    moment, in_range = Student(make_linear_model(matrix), ROBOT, weights).compute_feedback(*inputs)
    assert in_range
    assert moment == pytest.approx(complex(*inputs.view(float) @ matrix))


def test_graph_with_wrong_shape_is_rejected(weights):
    with pytest.raises(InputError, match="own takes 6 values and returns 3; a controller takes 8"):
        Student(make_linear_model(np.ones((6, 3))), ROBOT, weights)
