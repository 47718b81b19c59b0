"""The parameters that a log determines, and the tips that they predict from tendon displacements.

Each tendon is a spring that can go slack. With the backbone's stiffness, those springs set the elastic bends, to which
the shape model adds hysteresis and gravity's higher terms.
"""

from typing import TypedDict

import numpy as np

from ..cholesky import factorise_cholesky, solve_cholesky
from ..geometry import IDENTITY, apply_rotation_vector
from ..kernel import Array, kernel
from .shape import MAX_BENDS, MAX_JOINTS, TERM_COUNT, Shape, advance_hysteresis, evaluate_shape

_MAX_SLACK_ITERATIONS = 12


class ShapeParameters(TypedDict):
    """The calibration file documents each key."""

    tendon_angles_rad: Array
    tendon_radii_m: Array
    tendon_offsets_m: Array
    tendon_surpluses_m: Array
    tendon_stiffnesses_n_m: Array
    lengths_m: Array
    stiffnesses_nm: Array
    rest_bends_rad: Array
    routing_twists_rad: Array
    shortenings_m: Array
    cubic_gains: Array
    hysteresis_gains: Array
    gravity_factor: Array
    root_position_m: Array
    root_rotation_rad: Array
    tip_offset_m: Array


def compute_moment_arms(parameters: ShapeParameters, passages: Array) -> Array:
    """Return D, with a row for each bend component. `passages` is 1 where a tendon (row) passes a segment (column)."""
    twists_rad = np.cumsum(parameters["routing_twists_rad"])
    own_twists_rad = passages @ parameters["routing_twists_rad"]
    angles_rad = parameters["tendon_angles_rad"] + twists_rad[:, None] - own_twists_rad
    radii_m = parameters["tendon_radii_m"] * passages.T
    return np.stack([radii_m * np.cos(angles_rad), radii_m * np.sin(angles_rad)], axis=1).reshape(-1, len(passages))


def get_tendon_stiffnesses(parameters: ShapeParameters, passages: Array) -> Array:
    """Return each tendon's stiffness, which is that of the segment where it ends."""
    return parameters["tendon_stiffnesses_n_m"][passages.sum(axis=1).astype(int) - 1]


def apply_backbone_parameters(shape: Shape, parameters: ShapeParameters) -> None:
    """Set all of `shape` that `parameters` determine, except the map to the elastic bends."""
    segment_count = shape["segment_count"]
    shape["length_m"][:segment_count] = parameters["lengths_m"]
    shape["cubic_gain"][:segment_count] = parameters["cubic_gains"]
    shape["hysteresis_gains"][:segment_count] = parameters["hysteresis_gains"]
    shape["gravity_factor"] = parameters["gravity_factor"]
    shape["root_m"] = parameters["root_position_m"]
    shape["root_attitude"] = apply_rotation_vector(IDENTITY, tuple(parameters["root_rotation_rad"]))
    shape["tip_offset_m"] = parameters["tip_offset_m"]


def apply_parameters(
    shape: Shape, parameters: ShapeParameters, passages: Array, encoder_map: Array, known_compliance: Array
) -> None:
    """Make `shape` the calibrated model of a robot whose tendons are taut.

    `encoder_map` converts wound lengths to the encoders' bends. The joints are those bends, less `known_compliance`
    times the tendons' moments.
    """
    apply_backbone_parameters(shape, parameters)
    segment_count = shape["segment_count"]
    bends = slice(2 * segment_count)
    moment_arms_m = compute_moment_arms(parameters, passages)
    stiffnesses_nm = np.repeat(parameters["stiffnesses_nm"], 2)
    moment_per_m = moment_arms_m * get_tendon_stiffnesses(parameters, passages)
    compliance = np.linalg.inv(np.diag(stiffnesses_nm) + moment_per_m @ moment_arms_m.T)
    bend_per_m = compliance @ moment_per_m
    bend_per_encoder = bend_per_m @ np.linalg.pinv(encoder_map)
    rest_nm = stiffnesses_nm * parameters["rest_bends_rad"].ravel()
    offsets_m = parameters["tendon_offsets_m"] + parameters["tendon_surpluses_m"]
    shape["bend_offset"][bends] = bend_per_m @ offsets_m + compliance @ rest_nm
    encoder_per_joint = np.eye(len(compliance)) + known_compliance * np.repeat(shape["stiffness_nm"], 2)[bends]
    bend_per_joint = shape["bend_per_joint"][bends, bends] = bend_per_encoder @ encoder_per_joint
    encoder_per_moment = -known_compliance @ bend_per_joint.T  # as in `moments_nm`
    shape["bend_per_moment"][bends, bends] = (
        parameters["gravity_factor"] * compliance + bend_per_encoder @ encoder_per_moment
    )
    shape["bend_per_square"][bends, :segment_count] = -bend_per_m @ (passages * parameters["shortenings_m"])
    shape["terms_per_joint"][:, 0] = shape["bend_per_joint"].T


class TipPredictor:
    """Predicts the tips of one log for any parameters. Each row starts from its solution in the previous call.

    `displacements_m` has a column for each tendon, and then one for the insertion if `shape` has a stage.
    """

    def __init__(self, shape: Shape, passages: Array, displacements_m: Array) -> None:
        self._shape: Shape = np.array([shape])[0]
        self._shape["bend_per_joint"] = 0.0
        self._shape["terms_per_joint"] = 0.0
        self._passages = passages
        self._displacements_m = np.ascontiguousarray(displacements_m)
        self._terms = np.zeros((len(displacements_m), TERM_COUNT, MAX_BENDS))
        self._is_taut = np.ones((len(displacements_m), len(passages)), bool)

    def predict_tips(self, parameters: ShapeParameters) -> Array:
        """Return a tip for each row, or NaN for a row without an equilibrium."""
        apply_backbone_parameters(self._shape, parameters)
        self._shape["has_history"] = False
        wound_m = self._displacements_m.copy()
        wound_m[:, : len(self._passages)] += parameters["tendon_offsets_m"]
        tips_m = np.empty((len(wound_m), 3))
        _solve_rows(
            self._shape,
            compute_moment_arms(parameters, self._passages),
            get_tendon_stiffnesses(parameters, self._passages),
            self._passages * parameters["shortenings_m"],
            np.repeat(parameters["stiffnesses_nm"], 2),
            parameters["rest_bends_rad"].ravel(),
            wound_m,
            self._is_taut,
            self._terms,
            np.zeros((MAX_BENDS + 1, MAX_JOINTS)),
            tips_m,
        )
        return tips_m


@kernel(_nrt=False)
def _solve_rows(
    shape: Shape,
    moment_arms_m: Array,
    tendon_n_m: Array,
    shortenings_m: Array,
    backbone_nm: Array,
    rest_bends_rad: Array,
    wound_m: Array,
    is_taut: Array,
    terms: Array,
    workspace: Array,
    tips_m: Array,
) -> None:
    bend_count, tendon_count = moment_arms_m.shape
    joints = workspace[-1]
    inverse = shape["bend_per_moment"]
    for row in range(len(wound_m)):
        if wound_m.shape[1] > tendon_count:
            joints[bend_count] = wound_m[row, tendon_count]
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                shape["terms"][order, index] = terms[row, order, index]
        converged = False
        for _ in range(_MAX_SLACK_ITERATIONS):
            # The equilibrium is linear in the bends, once it is known which tendons are taut.
            for index in range(bend_count):
                for other in range(bend_count):
                    inverse[index, other] = 1.0 if index == other else 0.0
                    workspace[index, other] = backbone_nm[index] * inverse[index, other]
            for tendon in range(tendon_count):
                for index in range(bend_count if is_taut[row, tendon] else 0):
                    for other in range(index + 1):
                        workspace[index, other] += (
                            tendon_n_m[tendon] * moment_arms_m[index, tendon] * moment_arms_m[other, tendon]
                        )
            factorise_cholesky(workspace, bend_count)
            shape["bend_per_square"].fill(0.0)
            for index in range(bend_count):
                solve_cholesky(workspace, inverse[index], bend_count)
                offset_rad = 0.0
                for tendon in range(tendon_count):
                    bend_per_m = 0.0
                    for other in range(bend_count if is_taut[row, tendon] else 0):
                        bend_per_m += inverse[index, other] * moment_arms_m[other, tendon] * tendon_n_m[tendon]
                    offset_rad += bend_per_m * wound_m[row, tendon]
                    for segment in range(bend_count // 2):
                        shape["bend_per_square"][index, segment] -= bend_per_m * shortenings_m[tendon, segment]
                for other in range(bend_count):
                    offset_rad += inverse[index, other] * backbone_nm[other] * rest_bends_rad[other]
                    inverse[index, other] *= shape["gravity_factor"]
                shape["bend_offset"][index] = offset_rad
            converged = evaluate_shape(shape, joints)
            if not (converged and _update_slack(shape, moment_arms_m, shortenings_m, wound_m[row], is_taut[row])):
                break
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                terms[row, order, index] = shape["terms"][order, index]
        for axis in range(3):
            tips_m[row, axis] = shape["tip_m"][axis] if converged else np.nan
        if converged:
            advance_hysteresis(shape)


@kernel(_nrt=False)
def _update_slack(shape: Shape, moment_arms_m: Array, shortenings_m: Array, wound_m: Array, is_taut: Array) -> bool:
    """Set `is_taut` from the last shape evaluated, and return whether it changed."""
    has_changed = False
    for tendon in range(len(is_taut)):
        stretch_m = wound_m[tendon]
        for index in range(len(moment_arms_m)):
            bend_rad = shape["terms"][0, index]
            stretch_m -= (moment_arms_m[index, tendon] + shortenings_m[tendon, index // 2] * bend_rad) * bend_rad
        has_changed |= is_taut[tendon] != (stretch_m > 0.0)
        is_taut[tendon] = stretch_m > 0.0
    return has_changed
