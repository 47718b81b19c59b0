"""Preconditions of the interactive calibration procedures."""

from ...configs.arms import ArmConfig
from ...configs.camera import Camera
from ...configs.errors import InputError
from ...daemon.api.client import Client
from ...daemon.api.messages import Status
from ..daemon_rig import fetch_rig, require_device


def require_idle_status(client: Client, robot_name: str) -> Status:
    """Return the daemon's status. Raise `InputError` if the robot is not DISABLED."""
    status = client.status()
    if (state := status.robots[robot_name].state) != "DISABLED":
        raise InputError(f"{robot_name} is {state}: run `steadyhand disable {robot_name}` first")
    return status


def select_tracked_arm(client: Client, arm_name: str | None = None) -> tuple[ArmConfig, Camera]:
    """Return the arm that carries the tool's marker, and the camera. Raise `InputError` if `arm_name` is another."""
    rig = fetch_rig(client)
    camera = require_device(rig, Camera)
    arm = require_device(rig, ArmConfig, arm_name or camera.arm, "--device" if arm_name else f"{camera.name}.arm")
    if camera.arm not in (None, arm.name):
        raise InputError(
            f"--device {arm.name}: the camera tracks the marker of {camera.arm}. "
            f'Move the marker, and start the daemon with {camera.name}.arm = "{arm.name}"'
        )
    return arm, camera
