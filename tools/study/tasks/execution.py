"""One trial of a task, on either clock and with any operator."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ....configs.errors import InputError
from ....daemon.api.client import Client
from ....daemon.api.errors import Refused, SteadyhandError
from ....daemon.kinds.arm.contact_causes import WithdrawalCause, describe_cause
from ....daemon.kinds.following import TissueStatus, describe_tissue_status
from ....daemon.scoring.markers import REST_DURATION_S
from ....models.kernel import Array
from ....models.tracks.track import Track
from ...experiment.collect import compute_rms_norm
from .measurement import SensorObserver, TruthObserver, locate_tissue, measure_task_frame
from .rules import Observation, Task
from .setup import TaskSetup
from .view import TaskView

MEASURE_NAMES = ("time_s", "progress_fraction", "rms_error_mm", "peak_force_n", "rms_force_error_n")
UPDATE_PERIOD_S = 0.02
_SUPERVISION_PERIOD_S = 0.2
_MARKER_TIMEOUT_S = 2.0

ViewCallback = Callable[[float, TaskView], None]
"""Called about every `UPDATE_PERIOD_S`, with the daemon's time and the view that has reached the operator."""


class TrialInterruptedError(Refused):
    """The end is no outcome of the task: the trial did not begin, a sensor failed, or a robot left ENABLED."""


class TaskOutcome(NamedTuple):
    measures: dict[str, float]
    has_timed_out: bool
    measured_by: Literal["truth", "sensors"]
    warnings: list[str]


def run_task(
    client: Client, setup: TaskSetup, track: Track, follow_options: Mapping[str, Any], seed: int, on_view: ViewCallback
) -> TaskOutcome:
    """The robots must be ENABLED, and at rest in their start poses. They are stopped at the end, whatever happens.

    Raises `TrialInterruptedError`, or `Refused` if a robot gives up its goal.
    """
    has_begun = False
    warnings: list[str] = []
    try:
        task = setup.make_task(seed)
        frame = measure_task_frame(client, setup)
        check_layout(client, setup, task)
        truth = TruthObserver(client, setup, frame) if TruthObserver.is_available(setup) else None
        sensors = SensorObserver(client, setup, frame, REST_DURATION_S)
        contact_options = {"contact": True} if setup.is_contact else {}
        goals = [client[setup.arm.name].follow(**follow_options, **contact_options)]
        if setup.tissue:
            goals.append(client[setup.tissue.name].play(np.column_stack([track.time_s, track.position_m]), unit="m"))

        def supervise_goals() -> None:
            for goal in goals:
                goal.wait(0)  # raises if the goal was aborted
            if truth:
                truth.collect_records()
            if follow_options["compensate"] and not warnings:
                camera_detail = client.status().loops[setup.camera.loop_name].detail
                if message := camera_detail.get("predictor_error"):
                    warnings.append(f"The predictor failed, and the forecast held the position: {message}")

        has_begun = True
        time_s = _present_task(client, setup, task, sensors, supervise_goals, on_view)
        supervise_goals()
    except Refused as error:
        robots = client.status().robots
        is_enabled = all(robots[robot.name].state == "ENABLED" for robot in setup.robots)
        if has_begun and is_enabled and not _is_sensor_failure(setup, str(error)):
            raise
        raise TrialInterruptedError(str(error)) from None
    finally:
        stop_robots(client, setup)
    measures = {"time_s": time_s, "progress_fraction": task.progress_fraction}
    measures |= _compute_errors(setup, task, truth or sensors)
    return TaskOutcome(measures, not task.is_complete, "truth" if truth else "sensors", warnings)


def stop_robots(client: Client, setup: TaskSetup) -> list[str]:
    """Try every robot, and return a message for each one whose stop the daemon did not confirm."""
    error_messages = []
    for robot in setup.robots:
        try:
            client.robot(robot.name).stop()
        except SteadyhandError as error:
            error_messages.append(f"{robot.name}: {error}")
    return error_messages


def _is_sensor_failure(setup: TaskSetup, abort_message: str) -> bool:
    """A client receives a goal's abort reason only as text, so it is matched against the daemon's own descriptions."""
    arm = setup.arm
    statuses = (TissueStatus.LOST, TissueStatus.POINT_CHANGED)
    reasons = [describe_tissue_status(status, arm.name, arm.follow) for status in statuses]
    if arm.contact:
        causes = (WithdrawalCause.SENSOR_INVALID, WithdrawalCause.TISSUE_LOST)
        reasons += [describe_cause(cause, arm.name, arm.contact) for cause in causes]
    return any(reason in abort_message for reason in reasons)


def check_layout(client: Client, setup: TaskSetup, task: Task) -> None:
    """Raise `InputError` if the stylus's walls or the limits of contact keep the tool from a point of `task`."""
    frame = measure_task_frame(client, setup)
    arm = setup.arm
    margin_m = setup.stylus.wall_margin_m
    start_m = client[arm.name].measured_cp().position
    points_m = start_m + task.points_m @ frame.axes[:, :2].T - frame.start_height_m * frame.axes[:, 2]
    distances_m = np.linalg.norm(points_m - locate_tissue(client, setup), axis=1)
    remedy = f"Change task.layout_radius_m, task.points_m or {arm.name}.start_rad"
    if np.any(points_m - margin_m < arm.workspace_lower_m) or np.any(points_m + margin_m > arm.workspace_upper_m):
        raise InputError(f"the task is within {margin_m:g} m of the edge of {arm.name}'s workspace. {remedy}")
    if arm.contact and setup.is_contact:
        if distances_m.max() > arm.contact.max_lateral_m:
            limit = f"{arm.name}.contact.max_lateral_m = {arm.contact.max_lateral_m:g}"
            raise InputError(f"the task is {distances_m.max():.3f} m from the tissue's point, beyond {limit}. {remedy}")
    elif distances_m.min() < arm.clearance_m + margin_m:
        limit = f"{arm.name}.clearance_m plus {setup.stylus.name}.wall_margin_m = {arm.clearance_m + margin_m:g}"
        raise InputError(f"the task is {distances_m.min():.3f} m from the tissue's point, within {limit}. {remedy}")


def _present_task(
    client: Client,
    setup: TaskSetup,
    task: Task,
    sensors: SensorObserver,
    supervise_goals: Callable[[], None],
    on_view: ViewCallback,
) -> float:
    """Return the time that the task took, or its timeout."""
    now_s = supervision_due_s = client.now()
    start_s = now_s + setup.options.warm_up_s
    views_in_flight = deque[tuple[float, TaskView]]()
    received_view = _make_view(setup, task, sensors.latest, now_s - start_s)
    while now_s < start_s + setup.options.timeout_s:
        for observation in sensors.read_observations():
            if observation.time_s >= start_s:
                task.add_observation(observation)
            if task.is_complete:
                return min(round(observation.time_s - start_s, 6), setup.options.timeout_s)
        if now_s >= supervision_due_s:
            supervision_due_s = now_s + _SUPERVISION_PERIOD_S
            supervise_goals()
            if now_s - sensors.latest.time_s > _MARKER_TIMEOUT_S:
                raise TrialInterruptedError(
                    f"the camera did not detect the tissue and the tool for {_MARKER_TIMEOUT_S:g} s"
                )
        view = _make_view(setup, task, sensors.latest, now_s - start_s)
        views_in_flight.append((now_s + setup.stylus.link.delay_s, view))
        while views_in_flight and views_in_flight[0][0] <= now_s + 1e-6:
            _, received_view = views_in_flight.popleft()
        on_view(now_s, received_view)
        client.sleep(UPDATE_PERIOD_S)
        now_s = client.now()
    return setup.options.timeout_s


def _make_view(setup: TaskSetup, task: Task, observation: Observation, elapsed_s: float) -> TaskView:
    options = setup.options
    return TaskView(
        kind=options.kind,
        is_contact=setup.is_contact,
        instructions=task.instructions,
        extent_m=task.extent_m,
        radius_m=options.radius_m,
        countdown_s=max(0.0, -elapsed_s),
        elapsed_s=max(0.0, elapsed_s),
        timeout_s=options.timeout_s,
        tool_m=tuple(observation.tool_m.tolist()),
        tissue_m=(0.0, 0.0) if options.stabilised_view else tuple(observation.tissue_m[:2].tolist()),
        force_n=observation.force_n,
        force_band_n=task.force_band_n,
        points_m=task.points_m if elapsed_s >= 0 else task.points_m[:0],
        goal_index=task.goal_index,
        is_on_goal=task.is_on_goal,
        dwell_fraction=task.dwell_fraction,
        progress_fraction=task.progress_fraction,
    )


def _compute_errors(setup: TaskSetup, task: Task, observer: SensorObserver | TruthObserver) -> dict[str, float]:
    """An error is left out if the tool never reached a goal."""
    measures = {}
    times_s = np.array([sample.observation.time_s for sample in task.scored_samples])
    if len(times_s):
        tool_m: Array = np.array([sample.observation.tool_m for sample in task.scored_samples])
        if isinstance(observer, TruthObserver):
            tool_m = observer.locate_tool(times_s)
        goal_indices = [sample.goal_index for sample in task.scored_samples]
        errors_m = np.array(list(map(task.compute_error_m, tool_m, goal_indices, strict=True)))
        measures["rms_error_mm"] = 1e3 * compute_rms_norm(errors_m[np.isfinite(errors_m), None])
    if setup.is_contact:
        forces = observer.get_forces()
        measures["peak_force_n"] = float(forces.force_n.max())
        if task.force_band_n and len(times_s):
            held_forces_n = forces.force_n[forces.time_s >= task.scored_samples[0].observation.arrival_s]
            measures["rms_force_error_n"] = compute_rms_norm(held_forces_n[:, None] - setup.options.force_n)
    return measures
