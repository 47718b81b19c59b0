"""Resets the setpoints of a jammed arm, so that it does not jump when the jam clears."""

from ....models.arm.records import ArmCommand, ArmReading
from ....models.arm.remote_centre import locate_shaft, project_joints
from ....models.arm.tracking import detect_tracking_error
from ....models.kernel import kernel
from .limits import LimiterState
from .port import is_port_constraining

_STALLED_RAD_S = 0.02
_FROZEN_RAD = 0.002
_PROJECTION_COUNT = 50


@kernel(_nrt=False)
def release_jam(limiter_state: LimiterState, reading: ArmReading, command: ArmCommand, now_ns: int) -> bool:
    """While the safe state brakes, reset the setpoints of jammed joints to their measured angles.

    A servo would otherwise jump to its setpoint when the jam clears. Joints that still move continue to brake, and so
    does an arm whose reported angles are frozen. Returns True when finished, and must then not be called again:
    repeated resets would let the arm sag under a constant load.
    """
    tracking = limiter_state["tracking"]
    if not detect_tracking_error(tracking, limiter_state["chain"], reading, command["position_rad"][:], now_ns):
        return tracking["settled"] != 0 and tracking["last_stamp_ns"] > now_ns - 2 * tracking["period_ns"]
    is_jammed = False
    for joint in range(len(limiter_state["position_rad"])):
        if tracking["frozen_rad"][joint] > _FROZEN_RAD:
            return True
        is_stalled = abs(reading["velocity_rad_s"][joint]) < _STALLED_RAD_S
        is_jammed = is_jammed or (is_stalled and abs(tracking["error_rad"][joint]) > tracking["max_error_m"] / 4)
    for joint in range(len(limiter_state["position_rad"])):
        if is_jammed and abs(reading["velocity_rad_s"][joint]) < _STALLED_RAD_S:
            command["position_rad"][joint] = reading["position_rad"][joint]
            command["velocity_rad_s"][joint] = 0.0
    return is_jammed


@kernel(_nrt=False)
def release_jam_in_port(limiter_state: LimiterState, reading: ArmReading, command: ArmCommand, now_ns: int) -> bool:
    """As `release_jam`. That may reset only some joints, so the setpoint's shaft is then put back where it was."""
    port = limiter_state["port"]
    chain = limiter_state["chain"]
    shaft = locate_shaft(port["geometry"], chain, command["position_rad"][:])
    is_finished = release_jam(limiter_state, reading, command, now_ns)
    if is_finished and is_port_constraining(port):
        setpoint_rad = command["position_rad"][:]
        is_reset = port["step_rad"]
        for joint in range(len(setpoint_rad)):
            is_reset[joint] = setpoint_rad[joint] == reading["position_rad"][joint]
        for _ in range(_PROJECTION_COUNT):  # alternating projections, so that the free joints make the correction
            for joint in range(len(setpoint_rad)):
                if is_reset[joint]:
                    setpoint_rad[joint] = reading["position_rad"][joint]
            project_joints(port["geometry"], chain, setpoint_rad, shaft.x_m, shaft.y_m)
    return is_finished
