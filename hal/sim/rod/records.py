"""The rod's records. Every count is a run-time value, so the kernels compile once for all rigs.

The coordinates are, for each segment, the Legendre coefficients of curvature times length toward x and then toward y,
and last the insertion. A segment's first coefficient is thus its bend. Vectors are in the frame of the rod's root.
"""

from typing import Annotated, Any, TypedDict

from numpy.typing import NDArray

from ....models.record_fields import Bool, Float64, Int64

GRAVITY_M_S2 = (0.0, 0.0, -9.81)  # in the world frame
MAX_BASIS_SIZE = 6
MAX_COORDINATE_COUNT = 36

Records = NDArray[Any]
"""A one-dimensional array of one of the records below."""


class Rod(TypedDict):
    coordinate_count: Int64
    bending_count: Int64  # the coordinates without the insertion
    basis_size: Int64  # Legendre polynomials for each segment and axis
    tendon_count: Int64
    max_step_s: Float64
    carriage_kg: Float64
    guide_friction: Float64  # the coefficient between a tendon and a disk
    backlash_m: Float64
    top_speed_m_s: Float64
    stiffness: Annotated[Float64, MAX_COORDINATE_COUNT]  # the diagonal; the basis is orthogonal
    damping: Annotated[Float64, MAX_COORDINATE_COUNT, MAX_COORDINATE_COUNT]
    # Inputs.
    gravity_m_s2: Annotated[Float64, 3]  # minus the base's acceleration
    base_rad_s: Annotated[Float64, 3]
    base_rad_s2: Annotated[Float64, 3]
    tip_force_n: Annotated[Float64, 3]
    tip_moment_nm: Annotated[Float64, 3]
    world_from_base: Annotated[Float64, 3, 4]
    marker_offset_m: Float64
    # State.
    position: Annotated[Float64, MAX_COORDINATE_COUNT]
    velocity: Annotated[Float64, MAX_COORDINATE_COUNT]  # half a step before `position`
    extrapolated_velocity: Annotated[Float64, MAX_COORDINATE_COUNT]  # at the time of `position`
    pending_s: Float64  # time that was too short for a step
    # Derived from the state.
    force: Annotated[Float64, MAX_COORDINATE_COUNT]
    mass: Annotated[Float64, MAX_COORDINATE_COUNT, MAX_COORDINATE_COUNT]
    mass_position: Annotated[Float64, MAX_COORDINATE_COUNT]  # where `mass` was evaluated
    mobility: Annotated[Float64, MAX_COORDINATE_COUNT, MAX_COORDINATE_COUNT]  # velocity change per force in one step
    mobility_step_s: Float64
    pivot_row: Annotated[Float64, MAX_COORDINATE_COUNT]
    jacobian: Annotated[Float64, 9, MAX_COORDINATE_COUNT]  # angular, linear at the root, and linear at a node


class Element(TypedDict):
    """A piece of backbone with a hinge at each of its two Gauss points, and a lumped mass at its end."""

    segment: Int64
    length_m: Float64
    hinge_weights: Annotated[Float64, 2, MAX_BASIS_SIZE]  # each hinge's angle per coordinate
    mass_kg: Float64
    inertia_kg_m2: Float64
    has_disk: Bool
    guide_fraction: Float64  # of the segment's tendon guides that lie between the root and this element
    # Derived from the state.
    hinge_m: Annotated[Float64, 2, 3]
    hinge_axes: Annotated[Float64, 2, 2, 3]  # for each hinge, the axes of bending toward x and toward y
    end_m: Annotated[Float64, 3]
    end_axes: Annotated[Float64, 3, 3]  # one axis in each row
    bias_m_s2: Annotated[Float64, 3]  # the end's acceleration if no coordinate accelerates
    bias_rad_s2: Annotated[Float64, 3]


class Motor(TypedDict):
    """A motor and its tendon, or the insertion stage's belt. Quantities are referred to the tendon."""

    hole_m: Annotated[Float64, 2]
    element_count: Int64  # that the tendon passes
    straight_length_m: Float64
    stiffness_n_m: Float64
    mass_kg: Float64
    damping_ns_m: Float64
    servo_mass_kg: Float64
    friction_n: Float64
    travel_m: Annotated[Float64, 2]  # the end stops
    first_constraint: Int64
    broken: Bool
    # Inputs.
    pull_n: Float64
    goal_m: Float64
    goal_n_m: Float64
    # State.
    previous_pull_n: Float64
    wound_m: Float64
    winding_m_s: Float64
    lost_motion_m: Float64
    tension_n: Float64
    # Derived from the state.
    path_change_m: Float64
    mobility: Float64


class Constraint(TypedDict):
    """A bounded force that opposes the rate `gradient · velocity + winding_m_s of its motor + offset_m_s`.

    Between its bounds, that rate equals `compliance * force_n`.
    """

    motor: Int64  # -1 if it acts on no motor
    acts_on_rod: Bool
    gradient: Annotated[Float64, MAX_COORDINATE_COUNT]
    offset_m_s: Float64
    compliance: Float64
    min_n: Float64
    max_n: Float64
    wrap_rad: Float64  # for guide friction: the tendon's total change of direction in the segment
    force_n: Float64
    active_bound: Int64  # -1 at `min_n`, 1 at `max_n`, and 0 between them
    response: Annotated[Float64, MAX_COORDINATE_COUNT]  # mobility · gradient
    has_response: Bool


MOTOR_FRICTION, SERVO, UPPER_SPEED, LOWER_SPEED, TENDON, FIRST_GUIDE = range(6)
"""Offsets from a motor's `first_constraint`. With guide friction, there is one guide for each segment passed."""
