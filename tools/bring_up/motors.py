"""The motor constants that `init` writes for a Dynamixel rig, and that `check` compares with the motors found."""

from collections.abc import Iterator

from ...configs.continuum import Motors
from ...hal.driver import Finding

IDENTIFIED_MODEL = "XL330-M288"
IDENTIFIED_CONSTANTS = {"inertia_kg_m2": 1.81e-3, "damping_nms": 3.66e-3, "friction_nm": 0.0128}
"""The keys of `[continuum.motors]` for that model, as identified by Rhoban's BAM project."""


def check_motor_constants(motors: Motors, identity: str, device_name: str) -> Iterator[Finding]:
    """`identity` is the Dynamixel driver's, which starts with the motors' model."""
    model = identity.partition(" ")[0]
    if model == IDENTIFIED_MODEL:
        assignments = ", ".join(f"{key} = {value:g}" for key, value in IDENTIFIED_CONSTANTS.items())
        fix = f"Under [{device_name}.motors], set {assignments}."
    else:
        fix = f"Set {device_name}.motors.inertia_kg_m2 to the rotor's inertia times the square of the gear ratio."
    if not motors.inertia_kg_m2:
        yield Finding("error", "motor inertia", f"it is 0, but an {model}'s outweighs the backbone's", fix)
    elif model != IDENTIFIED_MODEL and motors.inertia_kg_m2 == IDENTIFIED_CONSTANTS["inertia_kg_m2"]:
        yield Finding("warning", "motor inertia", f"it is an {IDENTIFIED_MODEL}'s, but the motors are {model}", fix)
