"""Plans a path from a file or an array. It runs in a worker process."""

import math

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.tendon_rig import build_continuum_model, compute_link_limits
from ....models.continuum.link_algebra import Links, convert_joints_to_links
from ....models.continuum.robot import STAGE_M_PER_RAD, Robot
from ....models.kernel import Array
from ....models.tracks.columns import ColumnLayout
from ....models.tracks.header import ANGLE_UNITS, LENGTH_UNITS
from ....models.tracks.series import TimeSeries, parse_series
from ...api.messages import PlayRequest
from ...loop.trajectory import Trajectory
from .cartesian_goals import CartesianGoals
from .joint_goals import JointGoals
from .record import ContinuumRecord

_POSITION_LAYOUT = ColumnLayout(("x", "y", "z"), LENGTH_UNITS, "mm")


def plan_trajectory(config: Continuum, request: PlayRequest, start: ContinuumRecord) -> Trajectory:
    """Interpolate the points in θ, so that the path is the shortest and may pass through the straight pose."""
    from scipy.interpolate import Akima1DInterpolator, PchipInterpolator  # slow to import, and only needed here

    robot = build_continuum_model(config)
    if not request.data:
        raise InputError(
            f"give {config.name} a file or an array of t, {', '.join(_list_joint_names(robot))} or of t, x, y, z"
        )
    series, is_cartesian = _parse_path(robot, request)
    row_count = max(2, int(np.searchsorted(series.time_s, request.duration_s or math.inf, side="right")))
    time_s = series.time_s[:row_count]
    rows = series.values[:row_count]
    notes = list(series.notes)

    joint_goals = JointGoals(config)
    links = np.zeros((len(rows), robot.link_count), np.complex128)
    row = 0
    try:
        if is_cartesian:
            cartesian_goals = CartesianGoals(config)
            previous = convert_joints_to_links(robot, start["setpoint_bend"]).tolist()
            for row, point_m in enumerate(rows.tolist()):
                links[row] = previous = cartesian_goals.solve_goal(point_m, previous)
        else:
            links[:] = [joint_goals.convert_to_links(angles) for angles in rows.tolist()]
        for row in joint_goals.find_doubtful_rows(links):
            angles = joint_goals.convert_to_angles(links[row], [0.0] * robot.joint_count) if is_cartesian else rows[row]
            joint_goals.check_angles(list(angles))
    except InputError as error:
        raise InputError(f"{request.name}, at {time_s[row]:g} s: {error}") from None

    # Unlike a cubic spline, these do not ring where the path dwells.
    points = links.view(np.float64)
    curve = (
        PchipInterpolator(time_s, points) if len(points) < 4 else Akima1DInterpolator(time_s, points, method="makima")
    )
    _, max_speeds, max_accelerations = compute_link_limits(config).T
    _check_speed(robot, request.name, time_s, links, max_speeds)
    midpoints_s = time_s[:-1] + np.diff(time_s) / 2
    for order, limits in enumerate((max_speeds, max_accelerations), 1):
        if (np.abs(curve(midpoints_s, order).view(np.complex128)) > 1.01 * limits).any():
            notes.append("the path exceeds the speed or acceleration limit, so the robot will round its corners")
            break
    return Trajectory("cp" if is_cartesian else "jp", curve.x, curve.c[..., : robot.joint_count], notes)


def _list_joint_names(robot: Robot) -> tuple[str, ...]:
    return *(f"q{index + 1}" for index in range(2 * robot.segment_count)), *["insertion"] * bool(robot.stage)


def _parse_path(robot: Robot, request: PlayRequest) -> tuple[TimeSeries, bool]:
    """Return the rows in rad and m, and whether they are positions. Three unnamed columns are positions by default."""

    def parse_with_layouts(*layouts: ColumnLayout) -> TimeSeries:
        return parse_series(
            request.data,
            request.name,
            layouts,
            rate_hz=request.rate_hz,
            unit=request.unit,
            marker=request.marker,
            columns=request.columns,
        )

    names = _list_joint_names(robot)
    # One unit can apply to a whole file, so the angles and the insertion each ignore the other's units.
    angle_layout = ColumnLayout(
        names, dict(ANGLE_UNITS) | dict.fromkeys(LENGTH_UNITS if robot.link_count > 1 else (), 1.0), "rad"
    )
    if len(names) == 3 and not request.space:
        try:
            return parse_with_layouts(_POSITION_LAYOUT), True
        except InputError:
            if b"q1" not in request.data:
                raise
    if request.space == "cp":
        return parse_with_layouts(_POSITION_LAYOUT), True
    series = parse_with_layouts(angle_layout, *[_POSITION_LAYOUT] * (not request.space))
    is_cartesian = series.values.shape[1] != len(names)
    if robot.stage and not is_cartesian:
        length_layout = ColumnLayout(names, dict.fromkeys(ANGLE_UNITS, 1.0) | dict(LENGTH_UNITS), "m")
        series.values[:, -1] = parse_with_layouts(length_layout).values[:, -1]
    return series, is_cartesian


def _check_speed(robot: Robot, name: str, time_s: Array, links: Links, max_speeds: Array) -> None:
    ratios = np.abs(np.diff(links, axis=0)) / np.diff(time_s)[:, None] / max_speeds
    row, link = np.unravel_index(ratios.argmax(), ratios.shape)
    if (ratio := ratios[row, link]) <= 1.001:
        return
    is_stage = link == robot.segment_count
    quantity = "the insertion" if is_stage else "the bend" + f" of segment {link + 1}" * (robot.segment_count > 1)
    unit = "m/s" if is_stage else "rad/s"
    limit = max_speeds[link] * (STAGE_M_PER_RAD if is_stage else 1.0)
    raise InputError(
        f"{name}, at {time_s[row]:g} s: {quantity} changes by {ratio * limit:.3g} {unit}, and the speed limit is "
        f"{limit:.3g}. Play it {ratio:.3g} times slower"
    )
