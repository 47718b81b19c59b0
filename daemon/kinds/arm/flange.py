"""The `flange` topic of an arm that carries a continuum robot."""

from ....models.geometry import add, rotate_vector, store_components, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ...ipc.topics import FlangeTopic
from ..manipulator.limits import Poses


@kernel(_nrt=False)
def store_flange_poses(flange: FlangeTopic, poses: Poses, tool_m: Array, stamp_ns: int, due_ns: int) -> None:
    """Convert the tool's `poses` to the flange's. `stamp_ns` is that of the reading, and `due_ns` that of the tick."""
    measured_attitude = to_quaternion(poses["measured_attitude"])
    measured_m = add(to_vector(poses["measured_m"]), rotate_vector(measured_attitude, to_vector(tool_m)), -1.0)
    setpoint_attitude = to_quaternion(poses["setpoint_attitude"])
    setpoint_m = add(to_vector(poses["setpoint_m"]), rotate_vector(setpoint_attitude, to_vector(tool_m)), -1.0)
    flange["stamp_ns"] = stamp_ns
    store_components(flange["measured_m"], measured_m)
    store_components(flange["measured_attitude"], measured_attitude)
    flange["due_ns"] = due_ns
    store_components(flange["setpoint_m"], setpoint_m)
    store_components(flange["setpoint_attitude"], setpoint_attitude)
