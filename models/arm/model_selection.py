"""Chooses between two models of the arm, a pure delay and an FIR response, by how well each predicts the marker.

The FIR response is used only on clear evidence, so an arm that only delays its commands gets the forecast unfiltered.
It must also explain the marker's measured motion: inverting a marker that has stopped responding would amplify the
tissue's motion.
"""

import math
from typing import Annotated, TypedDict

from ..geometry import Vector, add, dot, store_components, subtract, to_vector
from ..kernel import kernel
from ..record_fields import Float64, Int64

_MEAN_TIME_CONSTANT_S = 0.3
_POWER_TIME_CONSTANT_S = 1.5
_MIN_MOTION_M = 0.0003
_MIN_EVIDENCE_S = 1.0
# Limits on the FIR response's residual power, to select it and to keep it.
_MAX_DELAY_RESIDUAL_RATIOS = (0.5, 0.9)
_MAX_MOTION_RATIOS = (0.03, 0.1)


class ModelSelection(TypedDict):
    uses_response: Int64
    evidence_s: Float64  # total duration of motion
    mean_command_m: Annotated[Float64, 3]
    mean_measured_m: Annotated[Float64, 3]
    # Mean squares, over the frames in which the command moved.
    motion_m2: Float64
    delay_residual_m2: Float64
    response_residual_m2: Float64


@kernel(_nrt=False)
def update_selection(
    selection: ModelSelection,
    elapsed_s: float,
    command_m: Vector,
    measured_m: Vector,
    delay_residual_m2: float,
    response_residual_m2: float,
) -> None:
    """Call on each frame. `elapsed_s` is the time since the last frame, and is infinite for the first."""
    fraction = -math.expm1(-elapsed_s / _MEAN_TIME_CONSTANT_S)
    mean_command_m = to_vector(selection["mean_command_m"])
    mean_measured_m = to_vector(selection["mean_measured_m"])
    store_components(selection["mean_command_m"], add(mean_command_m, subtract(command_m, mean_command_m), fraction))
    store_components(
        selection["mean_measured_m"], add(mean_measured_m, subtract(measured_m, mean_measured_m), fraction)
    )
    command_motion_m = subtract(command_m, to_vector(selection["mean_command_m"]))
    if dot(command_motion_m, command_motion_m) < _MIN_MOTION_M**2:
        return  # the models do not differ at rest
    motion_m = subtract(measured_m, to_vector(selection["mean_measured_m"]))
    fraction = -math.expm1(-elapsed_s / _POWER_TIME_CONSTANT_S)
    selection["motion_m2"] += fraction * (dot(motion_m, motion_m) - selection["motion_m2"])
    selection["delay_residual_m2"] += fraction * (delay_residual_m2 - selection["delay_residual_m2"])
    selection["response_residual_m2"] += fraction * (response_residual_m2 - selection["response_residual_m2"])
    selection["evidence_s"] += elapsed_s
    if selection["evidence_s"] >= _MIN_EVIDENCE_S:
        selection["uses_response"] = selection["response_residual_m2"] < min(
            _MAX_DELAY_RESIDUAL_RATIOS[selection["uses_response"]] * selection["delay_residual_m2"],
            _MAX_MOTION_RATIOS[selection["uses_response"]] * selection["motion_m2"],
        )
