"""The devices of a rig that the servo paper's experiment uses."""

from typing import NamedTuple

from ....configs.arms import ArmConfig, TissueConfig
from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....configs.schema import validate_table
from ....daemon.api.client import Client
from ....daemon.scoring.markers import find_tracked_tissue


class ServoDevices(NamedTuple):
    camera: Camera
    arm: ArmConfig
    """The arm that carries the tool's marker, since the paper's measure comes from the camera."""
    tissue: TissueConfig


def select_servo_devices(rig: Rig) -> ServoDevices:
    camera = rig.select_device(Camera)
    arm = camera and rig.select_device(ArmConfig, camera.arm, f"{camera.name}.arm")
    tissue = find_tracked_tissue(rig)
    if not (camera and arm and tissue):
        raise InputError(f"{rig.name}: this needs a rig with [camera], [arm] and [tissue]")
    return ServoDevices(camera, arm, tissue)


def select_live_devices(client: Client) -> ServoDevices:
    return select_servo_devices(validate_table(Rig, client.rig(), "the daemon's rig"))
