"""What keeps an insertion stage within its travel when samples are late or frozen.

A backbone's stiffness turns a wrong moment into a bounded bend. A stage has none, so a wrong force keeps it sliding.
"""

import math

from ....models.continuum.observer import set_disturbance
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.continuum.setpoint_filter import SetpointFilter
from ....models.kernel import kernel
from .state import ContinuumState

STAGE_DEADBAND_RAD = 0.1e-3 / STAGE_M_PER_RAD
"""A stage at rest is left within this error, since an integrator would hunt against its stiction."""
_STILL_RAD_S = 0.02e-3 / STAGE_M_PER_RAD
_MAX_STALL_S = 0.08
_STALL_OVERTRAVEL_RAD = 1.5e-3 / STAGE_M_PER_RAD
_MIN_FRICTION_FRACTION = 0.8  # of the rig's value
_MAX_UNMEASURED_RAD = 2e-3 / STAGE_M_PER_RAD
_PROBE_TRAVEL_RAD = 1e-3 / STAGE_M_PER_RAD


@kernel
def is_within_deadband(setpoint: SetpointFilter, error: complex) -> bool:
    return abs(setpoint["rate"]) < _STILL_RAD_S and abs(error) < STAGE_DEADBAND_RAD


@kernel
def compute_max_stage_speed(setpoint: SetpointFilter) -> float:
    """Return the speed at which a stall, through which the motor keeps its force, ends just beyond the travel."""
    distance_rad = setpoint["max_bend_rad"] - math.copysign(1.0, setpoint["rate"].real) * setpoint["bend"].real
    return (max(distance_rad, 0.0) + _STALL_OVERTRAVEL_RAD) / _MAX_STALL_S


@kernel
def reset_stage_probe(state: ContinuumState) -> None:
    """Call when the stage's count changes."""
    probe = state["stage_probe"]
    probe["load_nm"] = state["controller"]["observer"]["disturbance"][state["segment_count"]].real
    probe["travel_rad"] = 0.0
    probe["speed_rad_s"] = 0.0
    probe["force_n"] = 0.0


@kernel
def probe_stationary_stage(state: ContinuumState) -> None:
    """Add a steep ramp to the force of a stage whose count is constant although it may have slid far.

    Stiction and a frozen encoder look the same, and under a slowly rising force a free stage would slide all the while.
    Under the ramp, either a count changes or the limit stage faults, within milliseconds.
    """
    controller = state["controller"]
    observer = controller["observer"]
    model = observer["model"]
    probe = state["stage_probe"]
    link = state["segment_count"]
    motor = controller["routing"]["tendon_count"]
    dt_s = state["period_s"]
    net_nm = state["tension_n"][motor] * STAGE_M_PER_RAD + probe["load_nm"] - model["restoring"][link].real
    excess_nm = abs(net_nm) - _MIN_FRICTION_FRACTION * controller["friction_n"][motor] * STAGE_M_PER_RAD
    inertia = model["mass"][2 * link, 2 * link]
    momentum = inertia * probe["speed_rad_s"] + dt_s * excess_nm
    probe["speed_rad_s"] = max(0.0, momentum / (inertia + dt_s * model["damping"][2 * link, 2 * link]))
    probe["travel_rad"] += dt_s * probe["speed_rad_s"]

    setpoint = state["setpoints"][link]
    direction = math.copysign(1.0, net_nm)
    distance_rad = setpoint["max_bend_rad"] - direction * observer["bend"][link].real
    if excess_nm <= 0.0 or probe["travel_rad"] < min(distance_rad - _PROBE_TRAVEL_RAD, _MAX_UNMEASURED_RAD):
        probe["force_n"] = 0.0
    elif is_within_deadband(setpoint, observer["bend"][link] - setpoint["bend"]):
        set_disturbance(observer, link, complex(probe["load_nm"], 0.0))  # it has no need to move
    else:
        state["tension_n"][motor] += direction * probe["force_n"]
        probe["force_n"] += dt_s * probe["slew_n_s"]
