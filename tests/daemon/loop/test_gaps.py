"""After a pause of the whole machine, no robot jumps to its time-based setpoint."""

import numpy as np
import pytest

from steadyhand import Refused

GAP_NS = 2_000_000_000
TIMES_S = np.linspace(0, 4, 41)
ROBOTS = ["continuum", "arm", "tissue"]


def pause_machine(virtual_lab, lab, robot_name, send_setpoint=lambda: None):
    """Returns the true marker's travel in m during the second after the gap, and checks that it is then at rest."""
    truth = lab.watch(f"truth/{robot_name}")
    virtual_lab.run(0.05)
    start_m = truth.read()["marker_m"][-1]
    virtual_lab.clock.sleep_until(virtual_lab.clock.now_ns() + GAP_NS)
    for _ in range(50):
        send_setpoint()
        virtual_lab.run(0.02)
    positions_m = truth.read()["marker_m"]
    assert np.linalg.norm(positions_m[-1] - positions_m[-20]) < 0.0005
    assert not any(robot.fault for robot in lab.status().robots.values())
    return np.linalg.norm(positions_m - start_m, axis=1).max()


@pytest.fixture
def virtual_lab(make_virtual_lab):
    return make_virtual_lab("sim-lab")


@pytest.fixture
def lab(virtual_lab):
    client = virtual_lab.client()
    client.enable()
    return client


def start_move(robot, robot_name):
    if robot_name == "continuum":
        return robot.move_jp([0, 0.4], duration_s=4)
    return robot.move_cr([0.04, 0, 0], duration_s=4)


def start_path(robot, robot_name):
    if robot_name == "continuum":
        return robot.play(np.column_stack([TIMES_S, 0 * TIMES_S, 0.1 * TIMES_S]))
    return robot.play(np.column_stack([TIMES_S, 0.01 * TIMES_S, 0 * TIMES_S, 0 * TIMES_S]))


@pytest.mark.parametrize(
    ("robot_name", "start_goal"),
    [*((name, start_move) for name in ROBOTS), ("continuum", start_path), ("tissue", start_path)],
)
def test_gap_ends_goal(virtual_lab, lab, robot_name, start_goal):
    goal = start_goal(lab.robot(robot_name), robot_name)
    virtual_lab.run(1)
    assert pause_machine(virtual_lab, lab, robot_name) < 0.005
    with pytest.raises(Refused, match="did not run for"):
        goal.wait()


def test_gap_ends_following(virtual_lab, lab):
    virtual_lab.run(0.3)
    goal = lab.arm.follow()
    lab.tissue.play()
    virtual_lab.run(1.5)
    assert pause_machine(virtual_lab, lab, "arm") < 0.005
    with pytest.raises(Refused, match="did not run for"):
        goal.wait()


@pytest.mark.parametrize("robot_name", ROBOTS)
def test_gap_ends_time_based_stream(virtual_lab, lab, robot_name):
    robot = lab.robot(robot_name)
    start_rad = np.array(robot.setpoint_js().position)
    velocity_rad_s = np.eye(len(start_rad))[1] * (0.1 if robot_name == "continuum" else 0.03)
    start_s = lab.now()
    errors = []

    def send_setpoint():
        try:
            robot.servo_jp(start_rad + velocity_rad_s * (virtual_lab.clock.now_ns() / 1e9 - start_s))
        except Refused as error:
            errors.append(str(error))

    for _ in range(25):
        send_setpoint()
        virtual_lab.run(0.02)
    assert not errors
    assert pause_machine(virtual_lab, lab, robot_name, send_setpoint) < 0.005
    assert "PAUSED" in errors[-1] and "did not run" in errors[-1]
