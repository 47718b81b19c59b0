"""The constant-curvature plant of a rig. It uses the controller's own equations, unlike the rod."""

import math
from dataclasses import replace

from ...configs.continuum import Continuum
from ...models.continuum.dynamics import pack_model
from ...models.continuum.kinematics import Mount, compute_marker_position
from ...models.continuum.plant import Plant, PlantState, advance_plant, compute_resting_bend
from ...models.geometry import IDENTITY, apply_rotation_vector, compose_rotations, from_matrix, store_components
from ...models.kernel import compile_entry_point, kernel
from ...models.record_fields import build_dtype
from ..records import allocate_record
from ..tendon_rig import build_continuum_model, build_mount
from ..tendon_truth import ContinuumTruth, build_continuum_truth_dtype


class IdealPlant(Plant):
    """The rig's robot with the model errors of `[continuum.sim]`, at rest under gravity."""

    def __init__(self, config: Continuum) -> None:
        sim = config.sim
        robot = build_continuum_model(config).mismatched(sim.stiffness_factor, sim.mass_factor, sim.tip_load_kg)
        critical_nms = 2 * math.sqrt(robot.bending_stiffness_nm * pack_model(robot)["series"][0, 0])
        robot = replace(
            robot,
            damping_nms=max(robot.damping_nms, sim.damping_ratio * critical_nms),
            motor_friction_nm=robot.motor_friction_nm * sim.friction_factor,
        )
        super().__init__(robot, compute_resting_bend(robot), sim.top_speed_rad_s)
        self.motor_kg = float(self.state["motor_kg"])
        self.bending_stiffness_nm = robot.bending_stiffness_nm
        self._marker_mount: Mount = allocate_record(build_dtype(Mount))[0]
        self._tip_mount: Mount = allocate_record(build_dtype(Mount))[0]
        for mount in (self._marker_mount, self._tip_mount):
            mount["world_from_base"], mount["length_m"], mount["marker_offset_m"] = build_mount(config)
        self._tip_mount["marker_offset_m"] = 0.0
        self._advance = compile_entry_point(advance_plant, self.state, 0.0)
        truth = allocate_record(build_continuum_truth_dtype(config))[0]
        self._fill_truth = compile_entry_point(_fill_truth, self.state, self._marker_mount, self._tip_mount, truth)

    def advance_time(self, duration_s: float) -> None:
        self._advance(self.state, duration_s)

    def fill_truth(self, truth: ContinuumTruth) -> None:
        self._fill_truth(self.state, self._marker_mount, self._tip_mount, truth)


@kernel
def _fill_truth(plant: PlantState, marker_mount: Mount, tip_mount: Mount, truth: ContinuumTruth) -> None:
    truth["joints"][0] = plant["bend"].real
    truth["joints"][1] = plant["bend"].imag
    tip_attitude = apply_rotation_vector(IDENTITY, (-plant["bend"].imag, plant["bend"].real, 0.0))
    store_components(truth["attitude"], compose_rotations(from_matrix(tip_mount["world_from_base"]), tip_attitude))
    compute_marker_position(marker_mount, plant["bend"], truth["marker_m"])
    compute_marker_position(tip_mount, plant["bend"], truth["tip_m"])
