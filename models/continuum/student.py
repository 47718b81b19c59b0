"""A network that replaces the SDRE's feedback, −K(x)·e. Gravity and feed-forward stay exact.

Its input is the paper's [x, e]: bend, rate, error and error rate, with (x, y) for each segment and then the insertion
in m. Its output is a moment (x, y) in N·m for each segment, and then the stage's force in N. In the paper's other form,
which `train controller` makes for several links, the input is x alone and the output is K(x), row by row.
"""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...configs.errors import InputError
from ..kernel import kernel
from ..network.model_file import ModelFile, read_model
from ..network.network import Network
from ..network.program import INPUT_OFFSET_INDEX, OUTPUT_OFFSET_INDEX, Program, evaluate_program
from .link_algebra import Links, compute_max_magnitude
from .planar_algebra import dot
from .riccati import CostWeights
from .robot import Robot

CONTROLLER_KIND = "controller"
DEFAULT_MODEL_PATH = Path(__file__).with_name("students.onnx")
_THREE_SEGMENT_MODEL_PATH = Path(__file__).with_name("three_segments.onnx")
BENDING_PLANE_FRAME = "bending plane"
BASE_FRAME = "base"
MOMENT_OUTPUT = "moment"
GAINS_OUTPUT = "gains"

_IGNORED_FIELDS = ("tendon_stiffness_n_m", "motor_friction_nm", "distal_segments", "stage")

# A student's buffer holds the four training ranges, three flags, and then its program.
_ROTATE_INDEX = 4
_SUBTRACT_BIAS_INDEX = 5
_RETURNS_GAINS_INDEX = 6
_PROGRAM_OFFSET = 7
NO_STUDENT = np.full(_PROGRAM_OFFSET, np.nan, np.float32)
"""A placeholder buffer for a loop without a network. Every input is out of its range."""


class TrainingRanges(NamedTuple):
    """The maximum magnitude of each input that training covered, in any one segment."""

    bend_rad: float = math.inf
    rate_rad_s: float = math.inf
    error_rad: float = math.inf
    error_rate_rad_s: float = math.inf


class RobotMismatchError(InputError):
    """A valid model that was trained for another robot or other gains."""


def collect_model_parameters(robot: Robot, weights: CostWeights) -> dict[str, Any]:
    """Return the parameters that a model must match. The learned law excludes tendon stretch and dry friction."""
    parameters: dict[str, Any] = {}
    for index, segment in enumerate(robot.segments):
        prefix = f"segments[{index}]." if index else ""
        parameters |= {prefix + name: value for name, value in asdict(segment).items() if name not in _IGNORED_FIELDS}
    if robot.stage:
        parameters |= {"insertion.mass_kg": robot.stage.mass_kg, "insertion.damping_ns_m": robot.stage.damping_ns_m}
    return parameters | weights._asdict()


class Student:
    """A model from `train controller`, or a third-party graph, which is evaluated unmodified in the base frame."""

    def __init__(self, model: ModelFile, robot: Robot, weights: CostWeights) -> None:
        self.model = model
        self.network = Network(model)
        self._joint_count = joint_count = robot.joint_count
        returns_gains = model.metadata.get("output") == GAINS_OUTPUT
        _check_sizes(model, self.network, joint_count, returns_gains)
        settings = (
            _read_settings(model, collect_model_parameters(robot, weights))
            if model.metadata
            else [*TrainingRanges(), False, False]
        )
        self._settings = np.array([*settings, returns_gains], np.float32)
        program = self.network.program
        self.buffer: Program | None = None if program is None else np.concatenate([self._settings, program])
        """The argument of `compute_student_feedback`. None if the graph needs onnxruntime, and so a Python call."""

    def compute_feedback(
        self, bend: complex, rate: complex, error: complex, error_rate: complex
    ) -> tuple[complex, bool]:
        """`evaluate_inputs` for a robot of one segment."""
        moment, in_range = self.evaluate_inputs(np.array([[bend], [rate], [error], [error_rate]], np.complex128))
        return complex(moment[0]), in_range

    def evaluate_inputs(self, inputs: Links) -> tuple[Links, bool]:
        """Like `compute_student_feedback`, but also supports a graph that needs onnxruntime."""
        moment = np.zeros(inputs.shape[1], np.complex128)
        if self.buffer is not None:
            return moment, compute_student_feedback(self.buffer, inputs, self._joint_count, moment)
        if not _is_in_range(self._settings, inputs, self._joint_count):
            return moment, False
        outputs = moment.view(float)[: self._joint_count]
        if self._settings[_RETURNS_GAINS_INDEX]:
            state, error = np.ascontiguousarray(inputs).view(float)[:, : self._joint_count].reshape(2, -1)
            outputs -= self._run_network(state).reshape(self._joint_count, -1) @ error
            return moment, True
        rotations = np.ones_like(moment)
        rotations[: self._joint_count // 2] = _compute_frame_rotation(self._settings, inputs[0, 0])
        vectors = (inputs * rotations.conjugate()).view(float)[:, : self._joint_count]
        outputs += self._run_network(vectors)
        if self._settings[_SUBTRACT_BIAS_INDEX]:
            outputs -= self._run_network(vectors * [[1], [1], [0], [0]])
        return moment * rotations, True

    def _run_network(self, vectors: Any) -> Any:
        self.network.input.flat[:] = vectors
        self.network.run()
        return self.network.output.ravel()


def get_default_model_path(segment_count: int) -> Path:
    """Return the shipped model that a robot may match: that of `sim-three-segment`, or of the built-in robot."""
    return _THREE_SEGMENT_MODEL_PATH if segment_count == 3 else DEFAULT_MODEL_PATH


def load_student(path: Path, robot: Robot, weights: CostWeights) -> Student:
    return Student(read_model(path, CONTROLLER_KIND), robot, weights)


def _check_sizes(model: ModelFile, network: Network, joint_count: int, returns_gains: bool) -> None:
    if returns_gains:
        input_size, inputs = 2 * joint_count, "bend, rate"
        output_size, outputs = 2 * joint_count**2, "gains"
    else:
        input_size, inputs = 4 * joint_count, "bend, rate, error, error rate"
        output_size, outputs = joint_count, "a moment"
    if (network.input.size, network.output.size) != (input_size, output_size):
        raise (RobotMismatchError if model.metadata else InputError)(
            f"{model.source} takes {network.input.size} values and returns {network.output.size}; "
            f"a controller takes {input_size} ({inputs}) and returns {output_size} ({outputs}) for this robot"
        )


def _read_settings(model: ModelFile, expected: dict[str, Any]) -> list[float]:
    try:
        ranges = [float(model.metadata["ranges"][name]) for name in TrainingRanges._fields]
        rotates = {BENDING_PLANE_FRAME: True, BASE_FRAME: False}[model.metadata["frame"]]
        trained = {name: np.array(model.metadata["robot"][name], float) for name in expected}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{model.source}: its robot, frame or ranges are missing or damaged: {error}") from None
    for name, value in expected.items():
        if trained[name].shape != np.shape(value) or not np.allclose(trained[name], value, rtol=1e-5, atol=1e-12):
            raise RobotMismatchError(
                f"{model.source} was made for another robot: its {name} is {model.metadata['robot'][name]}, "
                f"and this rig's is {value}. `steadyhand train controller` makes one for this rig"
            )
    return [*ranges, rotates, True]


@kernel
def compute_student_feedback(buffer: Program, inputs: Links, joint_count: int, moment: Links) -> bool:
    """Set `moment`, and return whether training covered `inputs`: rows of bend, rate, error and error rate."""
    for link in range((joint_count + 1) // 2):
        moment[link] = 0j
    if not _is_in_range(buffer, inputs, joint_count):
        return False
    program = buffer[_PROGRAM_OFFSET:]
    if buffer[_RETURNS_GAINS_INDEX]:
        _apply_network_gains(program, inputs, joint_count, moment)
        return True
    rotation = _compute_frame_rotation(buffer, inputs[0, 0])
    _add_output(program, inputs, 4, joint_count, rotation, 1.0, moment)
    if buffer[_SUBTRACT_BIAS_INDEX]:  # subtract the output at zero error: this bias is most of a network's error
        _add_output(program, inputs, 2, joint_count, rotation, -1.0, moment)
    return True


@kernel
def _apply_network_gains(program: Program, inputs: Links, joint_count: int, moment: Links) -> None:
    """Subtract K·(e, ė) from `moment`, where K is the network's output for the bend and the rate."""
    index = int(program[INPUT_OFFSET_INDEX])
    for row in range(2):
        for joint in range(joint_count):
            program[index] = _get_joint_value(inputs, row, joint)
            index += 1
    evaluate_program(program)
    index = int(program[OUTPUT_OFFSET_INDEX])
    for output in range(joint_count):
        product = 0.0
        for row in range(2, 4):
            for joint in range(joint_count):
                product += program[np.uint64(index)] * _get_joint_value(inputs, row, joint)
                index += 1
        moment[output // 2] -= complex(0.0, product) if output % 2 else complex(product, 0.0)


@kernel(inline="always")
def _get_joint_value(inputs: Links, row: int, joint: int) -> float:
    value = inputs[row, joint >> 1]
    return float(value.imag if joint & 1 else value.real)


@kernel
def _add_output(
    program: Program, inputs: Links, row_count: int, joint_count: int, rotation: complex, sign: float, moment: Links
) -> None:
    """Add `sign` times the network's output to `moment`. Rows of `inputs` from `row_count` on count as zero."""
    segment_count = joint_count // 2
    index = int(program[INPUT_OFFSET_INDEX])
    for row in range(4):
        for link in range(segment_count):
            vector = inputs[row, link] * rotation.conjugate() if row < row_count else 0j
            program[index + 2 * link] = vector.real
            program[index + 2 * link + 1] = vector.imag
        index += joint_count
        if joint_count % 2:
            program[index - 1] = inputs[row, segment_count].real if row < row_count else 0.0
    evaluate_program(program)
    index = int(program[OUTPUT_OFFSET_INDEX])
    for link in range(segment_count):
        output = complex(np.float64(program[index + 2 * link]), np.float64(program[index + 2 * link + 1]))
        moment[link] += sign * output * rotation
    if joint_count % 2:
        moment[segment_count] += sign * np.float64(program[index + joint_count - 1])


@kernel
def _compute_frame_rotation(settings: Program, bend: complex) -> complex:
    """Return the network's x axis, in the base frame."""
    magnitude = math.sqrt(dot(bend, bend))
    return bend * (1.0 / magnitude) if settings[_ROTATE_INDEX] and magnitude > 1e-9 else 1 + 0j


@kernel
def _is_in_range(settings: Program, inputs: Links, joint_count: int) -> bool:
    inside = True
    for row in range(4):
        inside &= compute_max_magnitude(inputs[row], (joint_count + 1) // 2) <= settings[row]
    return inside
