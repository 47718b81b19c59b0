"""The file that `calibrate shape` writes."""

from typing import Annotated

from pydantic import Field

from .calibration import Calibration
from .section import Vector3

PositiveValues = tuple[Annotated[float, Field(gt=0)], ...]


class ShapeCalibration(Calibration):
    KIND = "shape"

    tendon_counts: tuple[int, ...]
    """Of each segment, which the rig must match."""
    tendon_angles_rad: tuple[float, ...]
    """Of each tendon, in the segment where it ends."""
    tendon_radii_m: PositiveValues
    tendon_offsets_m: tuple[float, ...]
    """Each tendon's stretch on the straight robot at zero displacement. Negative is slack."""
    tendon_surpluses_m: tuple[float, ...]
    """The median part of each displacement that is no bend. The controller's model assumes it."""
    tendon_stiffnesses_n_m: PositiveValues
    """Of each segment's tendons. A log determines only their ratio to `stiffnesses_nm`."""
    lengths_m: PositiveValues
    stiffnesses_nm: PositiveValues
    """Each segment's EI / length. The first is the rig's."""
    rest_bends_rad: tuple[tuple[float, float], ...]
    """Each segment's bend without load."""
    routing_twists_rad: tuple[float, ...]
    """The angle by which the tendons' holes turn from the previous segment."""
    shortenings_m: tuple[float, ...]
    """The length that a bend of 1 rad saves every tendon in a segment. It grows as the bend's square."""
    cubic_gains: tuple[float, ...]
    """Each segment's bend is multiplied by 1 plus this times its square."""
    hysteresis_gains: tuple[tuple[float, float, float, float], ...]
    """For each segment, the weights of play operators with thresholds of 0.02, 0.06, 0.18 and 0.54 rad."""
    gravity_factor: float
    """Gravity's deflection over that which the rig predicts."""
    root_position_m: Vector3
    """The start of the backbone, in the base frame."""
    root_rotation_rad: Vector3
    """Its attitude, as a rotation vector."""
    tip_offset_m: Vector3
    """The logged point, from the backbone's end and in the tip's frame."""
    held_out_m: float
    """The mean error by cross-validation on the log."""
