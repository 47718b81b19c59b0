"""The forces of tendons, dry friction, servos and stops: a box-constrained quadratic program, by an active set."""

from ....models.cholesky import factorise_cholesky, solve_cholesky
from ....models.kernel import Array, kernel
from .records import Constraint, Records, Rod

_RATE_TOLERANCE_M_S = 1e-9


@kernel(_nrt=False, fastmath={"reassoc", "contract"}, forceinline=True)
def compute_inner_product(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += first[index] * second[index]
    return total


@kernel(_nrt=False)
def solve_constraints(rod: Rod, motors: Records, constraints: Records, workspace: Array, free_indices: Records) -> None:
    """Find each constraint's force, starting from the previous step's, and apply it to the velocities.

    `workspace` has one column for each constraint, and one more row. `free_indices` has one entry for each.
    """
    for index in range(len(constraints)):
        constraint: Constraint = constraints[index]
        if constraint["min_n"] == constraint["max_n"]:
            constraint["active_bound"] = 1
        force_n = min(max(constraint["force_n"], constraint["min_n"]), constraint["max_n"])
        if constraint["active_bound"] != 0:
            force_n = constraint["max_n"] if constraint["active_bound"] > 0 else constraint["min_n"]
        constraint["has_response"] = False
        constraint["force_n"] = 0.0
        if force_n != 0.0 or constraint["active_bound"] == 0:
            _add_force(rod, motors, constraint, force_n)

    for _ in range(4 * len(constraints)):
        if not _step_free_forces(rod, motors, constraints, workspace, free_indices):
            continue
        worst_index = -1
        worst_m_s = _RATE_TOLERANCE_M_S
        for index in range(len(constraints)):
            constraint = constraints[index]
            if constraint["active_bound"] != 0 and constraint["min_n"] < constraint["max_n"]:
                violation_m_s = -constraint["active_bound"] * _compute_residual(rod, motors, constraint)
                if violation_m_s > worst_m_s:
                    worst_index = index
                    worst_m_s = violation_m_s
        if worst_index < 0:
            return
        constraints[worst_index]["active_bound"] = 0
        _add_force(rod, motors, constraints[worst_index], 0.0)


@kernel(_nrt=False)
def _step_free_forces(rod: Rod, motors: Records, constraints: Records, workspace: Array, free_indices: Records) -> bool:
    """Move the forces that are between their bounds toward their solution. Return False if a bound stopped them."""
    changes_n = workspace[-1]
    free_count = 0
    for index in range(len(constraints)):
        constraint: Constraint = constraints[index]
        if constraint["active_bound"] != 0:
            continue
        free_indices[free_count] = index
        for column in range(free_count + 1):
            other: Constraint = constraints[free_indices[column]]
            coupling = 0.0
            if constraint["acts_on_rod"] and other["acts_on_rod"]:
                coupling = compute_inner_product(constraint["gradient"], other["response"], rod["coordinate_count"])
            if constraint["motor"] == other["motor"] >= 0:
                coupling += motors[other["motor"]]["mobility"]
            workspace[free_count, column] = coupling
        workspace[free_count, free_count] += constraint["compliance"]
        changes_n[free_count] = _compute_residual(rod, motors, constraint)
        free_count += 1
    factorise_cholesky(workspace, free_count)
    solve_cholesky(workspace, changes_n, free_count)

    fraction = 1.0
    blocking_row = -1
    for row in range(free_count):
        constraint = constraints[free_indices[row]]
        margin_n = (constraint["max_n"] if changes_n[row] > 0.0 else constraint["min_n"]) - constraint["force_n"]
        if fraction * abs(changes_n[row]) > abs(margin_n):
            fraction = abs(margin_n / changes_n[row])
            blocking_row = row
    for row in range(free_count):
        constraint = constraints[free_indices[row]]
        _add_force(rod, motors, constraint, fraction * changes_n[row])
        if row == blocking_row:
            constraint["active_bound"] = 1 if changes_n[row] > 0.0 else -1
            constraint["force_n"] = constraint["max_n"] if changes_n[row] > 0.0 else constraint["min_n"]
    return blocking_row < 0


@kernel(_nrt=False, forceinline=True)
def _compute_residual(rod: Rod, motors: Records, constraint: Constraint) -> float:
    rate_m_s = constraint["offset_m_s"] - constraint["compliance"] * constraint["force_n"]
    if constraint["acts_on_rod"]:
        rate_m_s += compute_inner_product(constraint["gradient"], rod["velocity"], rod["coordinate_count"])
    if constraint["motor"] >= 0:
        rate_m_s += motors[constraint["motor"]]["winding_m_s"]
    return rate_m_s


@kernel(_nrt=False, fastmath={"contract"})
def _add_force(rod: Rod, motors: Records, constraint: Constraint, force_n: float) -> None:
    constraint["force_n"] += force_n
    if constraint["motor"] >= 0:
        motors[constraint["motor"]]["winding_m_s"] -= motors[constraint["motor"]]["mobility"] * force_n
    if not constraint["acts_on_rod"]:
        return
    size = rod["coordinate_count"]
    if not constraint["has_response"]:
        constraint["has_response"] = True
        for index in range(size):
            constraint["response"][index] = compute_inner_product(rod["mobility"][index], constraint["gradient"], size)
    for index in range(size):
        rod["velocity"][index] -= constraint["response"][index] * force_n
