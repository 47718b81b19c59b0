"""Copies between a tick's record and the working state.

A record's layout follows the rig, and the state's does not. So only these kernels are compiled for each layout.
"""

from enum import IntEnum

import numpy as np

from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.continuum.routing import TendonRouting
from ....models.geometry import store_components, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ....models.network.program import Program
from ...ipc.subscriptions import TopicState
from ...loop.trajectory import sample_segment
from .control import compute_motor_command
from .estimation import update_estimate
from .guidance import update_setpoint
from .record import ContinuumRecord
from .state import ContinuumState


class TickResult(IntEnum):
    DONE = 0
    STATUS_CHANGED = 1
    SHAPE_OUTDATED = 2  # only the estimate has been updated


@kernel(_nrt=False)
def run_fused_tick(record: ContinuumRecord, state: ContinuumState, network_program: Program) -> int:
    """Run a tick's kernels in one call from Python, and return a `TickResult`. It takes seconds to compile."""
    load_inputs(record, state)
    if update_estimate(state):
        return TickResult.SHAPE_OUTDATED.value
    update_setpoint(state)
    status_changed = compute_motor_command(state, network_program)
    store_command(record, state)
    return TickResult.STATUS_CHANGED.value if status_changed else TickResult.DONE.value


@kernel(_nrt=False)
def load_inputs(record: ContinuumRecord, state: ContinuumState) -> None:
    inputs = state["inputs"]
    routing = state["controller"]["routing"]
    reading = record["reading"]
    inputs["due_ns"] = record["due_ns"]
    inputs["stamp_ns"] = reading["stamp_ns"]
    for motor in range(routing["motor_count"]):
        counts = np.int64(reading["counts"][motor]) - state["zero_counts"][motor]
        inputs["wound_m"][motor] = counts * state["m_per_count"][motor]
        inputs["sent_n"][motor] = reading["sent_n"][motor]
    if record["tip_marker_state"] == TopicState.OK:
        inputs["tip_stamp_ns"] = record["tip_marker"]["exposure_ns"]
        store_components(inputs["tip_m"], to_vector(record["tip_marker"]["position_m"]))
    if record["tip_pose_state"] == TopicState.OK and record["tip_pose"]["valid"]:
        inputs["tip_stamp_ns"] = record["tip_pose"]["stamp_ns"]
        store_components(inputs["tip_m"], to_vector(record["tip_pose"]["position_m"]))
    if record["busy"] and record["due_ns"] >= record["path_origin_ns"]:
        segment = record["segment"]
        path_s = (record["due_ns"] - record["path_origin_ns"]) * 1e-9
        inputs["time_past_path_s"] = path_s - segment["end_s"] if segment["last"] else -1.0
        for link in range(routing["link_count"]):
            x, x_rate, _ = sample_segment(segment, path_s, 2 * link)
            y, y_rate, _ = (
                sample_segment(segment, path_s, 2 * link + 1) if link < routing["segment_count"] else (0.0, 0.0, 0.0)
            )
            inputs["path_bend"][link] = complex(x, y)
            inputs["path_rate"][link] = complex(x_rate, y_rate)


@kernel(_nrt=False)
def store_estimate(record: ContinuumRecord, state: ContinuumState, has_setpoint: bool) -> None:
    """Without `has_setpoint`, the record's setpoint is the estimate, at rest."""
    controller = state["controller"]
    observer = controller["observer"]
    routing = controller["routing"]
    centre_m = routing["stage_centre_m"]
    for link in range(routing["link_count"]):
        setpoint = state["setpoints"][link]
        if state["has_new_sample"]:
            _store_link(routing, record["bend"], link, observer["bend"][link], STAGE_M_PER_RAD, centre_m)
            _store_link(routing, record["rate"], link, observer["rate"][link], STAGE_M_PER_RAD, 0.0)
        bend = setpoint["bend"] if has_setpoint else observer["bend"][link]
        _store_link(routing, record["setpoint_bend"], link, bend, STAGE_M_PER_RAD, centre_m)
        _store_link(
            routing, record["setpoint_rate"], link, setpoint["rate"] if has_setpoint else 0j, STAGE_M_PER_RAD, 0.0
        )
        _store_link(routing, record["disturbance_nm"], link, observer["disturbance"][link], 1.0 / STAGE_M_PER_RAD, 0.0)
    surplus_m = state["surplus_m"][0]
    for link in range(1, routing["segment_count"]):
        if abs(state["surplus_m"][link]) > abs(surplus_m):
            surplus_m = state["surplus_m"][link]
    record["surplus_m"] = surplus_m
    record["gain_fraction"] = observer["gain_fraction"]
    record["frozen_s"] = state["frozen_s"]
    record["mode"] = state["mode"]
    record["source"] = state["source"]
    tip = state["tip"]
    store_components(record["tip_expected_m"], to_vector(tip["marker_world_m"]))
    store_components(record["tip_error_m"], to_vector(tip["error_world_m"]))
    if state["has_new_sample"]:
        store_components(record["tip_m"], to_vector(tip["position_m"]))
        store_components(record["tip_attitude"], to_quaternion(tip["attitude"]))
    store_components(record["setpoint_tip_m"], to_vector(tip["desired_m"] if has_setpoint else tip["position_m"]))
    store_components(
        record["setpoint_tip_attitude"], to_quaternion(tip["desired_attitude"] if has_setpoint else tip["attitude"])
    )


@kernel(_nrt=False)
def store_command(record: ContinuumRecord, state: ContinuumState) -> None:
    """Store the estimate and the command of a tick that ran the controller."""
    command = record["command"]
    routing = state["controller"]["routing"]
    store_estimate(record, state, True)
    record["trouble"] = state["controller"]["fallback_reason"]
    if state["is_goal_finished"]:
        record["busy"] = False
        state["is_goal_finished"] = False
    if state["is_goal_deferred"]:
        record["path_origin_ns"] = state["path_origin_ns"]
    for motor in range(routing["motor_count"]):
        zero_counts = state["zero_counts"][motor]
        m_per_count = state["m_per_count"][motor]
        command["tension_n"][motor] = state["force_n"][motor]
        command["rest_n"][motor] = routing["rest_n"][motor]
        command["direction"][motor] = np.sign(m_per_count)
        command["counts"][motor] = zero_counts + np.rint(state["goal_displacement_m"][motor] / m_per_count)
        command["rest_counts"][motor] = zero_counts if motor < routing["tendon_count"] else command["counts"][motor]


@kernel
def _store_link(routing: TendonRouting, field: Array, link: int, value: complex, unit: float, offset: float) -> None:
    """`unit` and `offset` apply to the stage."""
    if link < routing["segment_count"]:
        field[2 * link] = value.real
        field[2 * link + 1] = value.imag
    else:
        field[2 * link] = unit * value.real + offset
