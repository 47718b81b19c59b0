"""Engages a mounted robot and the arm that carries it: both follow, or neither does."""

import dataclasses

from ...configs.rig import Rig
from ..api.messages import FollowRequest
from ..ipc.errors import REQUEST_ERRORS, StateError
from .client_connection import ClientConnection
from .goals import TrackedGoal
from .loop_proxy import Task
from .robot_state_machine import RobotStateMachine


def check_equally_real(rig: Rig, robot: RobotStateMachine, carrier: RobotStateMachine) -> None:
    """Each of the two steers the other, so a simulated one must not follow together with a real one."""
    devices = rig.get_devices()
    simulated, real = sorted((devices[robot.name], devices[carrier.name]), key=lambda device: device.is_real)
    if real.is_real and not simulated.is_real:
        raise StateError(f"cannot follow: the simulated {simulated.name} would steer the real {real.name}")


def end_other_follow(robot: RobotStateMachine) -> None:
    """Stop a follow of the arm alone before a combined one, and the reverse, because each has its own anchor."""
    arm = robot.group[0]
    if arm.goal and arm.is_following and bool(arm.goal.linked_goal) != bool(robot.carrier):
        for member in robot.group if arm.goal.linked_goal else (arm,):
            member.halt_motion(f"replaced by a follow of {robot.name}", result="replaced")


def submit_combined_follow(
    robot: RobotStateMachine, client: ClientConnection, goal: TrackedGoal, carrier_goal_number: int, compensate: bool
) -> Task[None]:
    """`robot` goes first, since its loop holds the tip until the carrier has engaged too."""
    carrier = robot.carrier
    assert carrier
    carrier_goal = dataclasses.replace(goal, number=carrier_goal_number, robot=carrier.name, linked_goal=goal)
    goal.linked_goal = carrier_goal
    previous_owner = robot.owner
    request = FollowRequest(robot=robot.name, compensate=compensate)  # by this name the carrier knows it is combined
    yield from robot.submit_goal(client, goal, request)
    if goal.result:
        return
    try:
        yield from carrier.submit_goal(client, carrier_goal, request)
    except REQUEST_ERRORS as error:
        if robot.goal is goal:
            robot.halt_motion(f"{carrier.name} refused: {error}")
            robot.owner = previous_owner
        raise
