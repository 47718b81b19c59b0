"""The continuum robot that a rig and its calibration describe: its model, gains and limits."""

import math
from dataclasses import replace

import numpy as np

from ..configs.continuum import Continuum, Limits, Segment, TendonCalibration
from ..configs.errors import InputError
from ..models.continuum.kinematics import Mount, convert_rpy_to_matrix
from ..models.continuum.riccati import CostWeights
from ..models.continuum.robot import STAGE_M_PER_RAD, InsertionStage, Robot, compute_levers_m
from ..models.continuum.routing import pack_routing
from ..models.continuum.shape import Shape
from ..models.continuum.stability import build_planar_models
from ..models.continuum.tip_tracker import TipTracker, pack_tip_tracker
from ..models.continuum.tuning import ControllerTuning, design_controller
from ..models.kernel import Array
from ..models.record_fields import build_dtype
from .shape_rig import build_shape

_MIN_TENSION_N = 0.5
BREAKAWAY_FACTOR = 1.6  # times the sliding friction, which allows for stiction and for error in `friction_nm`
_MIN_STIFFNESS_FRACTION = 0.25  # of the elastic stiffness, however much gravity cancels
_MOTOR_LOAD_FRACTION = 0.2  # of the tension range, available to overcome the motors' inertia or damping


def build_continuum_model(config: Continuum) -> Robot:
    """Return the uncalibrated robot that `config` describes."""
    first, *distal = (_build_segment_model(config, segment) for segment in config.resolve_segments())
    stage_fields = config.insertion.model_dump(exclude={"speed_m_s", "acceleration_m_s2"}) if config.insertion else None
    stage = InsertionStage(**stage_fields) if stage_fields else None
    return replace(first, distal_segments=tuple(distal), stage=stage)


def _build_segment_model(config: Continuum, segment: Segment) -> Robot:
    backbone, disks, tendons = segment
    motors = config.motors
    x, y, z = (round(float(component), 9) + 0.0 for component in -9.81 * convert_rpy_to_matrix(config.base_rpy_rad)[2])
    return Robot(
        length_m=backbone.length_m,
        backbone_radius_m=backbone.radius_m,
        backbone_bore_radius_m=backbone.bore_radius_m,
        youngs_modulus_pa=backbone.youngs_modulus_pa,
        density_kg_m3=backbone.density_kg_m3,
        damping_nms=backbone.damping_nms,
        disks=disks.count,
        disk_mass_kg=disks.mass_kg,
        disk_radius_m=disks.radius_m,
        disk_thickness_m=disks.thickness_m,
        tip_mass_kg=config.tip_mass_kg,
        gravity_m_s2=(x, y, z),
        tendon_radius_m=tendons.radius_m,
        tendon_angles_rad=tendons.angles_rad,
        tendon_stiffness_n_m=tendons.stiffness_n_m or math.inf,
        spool_radius_m=motors.spool_radius_m,
        motor_inertia_kg_m2=motors.inertia_kg_m2,
        motor_damping_nms=motors.damping_nms,
        motor_friction_nm=motors.friction_nm,
    )


def build_mount(config: Continuum) -> Mount:
    world_from_base = np.column_stack([convert_rpy_to_matrix(config.base_rpy_rad), config.base_position_m])
    return np.array(
        [(world_from_base, config.resolve_segments()[0].backbone.length_m, config.marker_offset_m)], build_dtype(Mount)
    )[0]


def has_constant_curvature(config: Continuum) -> bool:
    """Return whether the rig runs the papers' ideal plant, whose backbone bends evenly by construction."""
    return not config.simulates_rod and bool(config.emulate or config.driver_properties.get("built_in_plant"))


def build_calibrated_shape(config: Continuum) -> Shape:
    robot = build_calibrated_model(config)
    stiffness_factor = robot.bending_stiffness_nm / build_continuum_model(config).bending_stiffness_nm
    shape = build_shape(config, compute_pretensions_n(config, robot), stiffness_factor)
    if has_constant_curvature(config):
        shape["gravity_factor"] = 0.0
        shape["cubic_gain"] = 0.0
        shape["bend_per_square"] = 0.0
    return shape


def build_tip_tracker(config: Continuum, robot: Robot) -> TipTracker:
    world_from_base = build_mount(config)["world_from_base"]
    return pack_tip_tracker(robot, build_calibrated_shape(config), world_from_base, config.control.tip_feedback)


def compute_metres_per_count(config: Continuum) -> float:
    """Return the tendon length per encoder count."""
    return math.tau * config.motors.spool_radius_m / config.motors.counts_per_turn


def load_tendon_calibration(config: Continuum) -> TendonCalibration:
    """Load `config.calibration`. Without a file, directions are +1 and zeros are 0, which suits only a simulation."""
    motor_count = config.motor_count
    if config.calibration is None:
        return TendonCalibration.model_validate({"directions": (1,) * motor_count, "zero_counts": (0,) * motor_count})
    calibration = TendonCalibration.load(config.calibration)
    if not len(calibration.directions) == len(calibration.zero_counts) == motor_count:
        raise InputError(
            f"{config.calibration}: directions and zero_counts must each list the rig's {config.tendon_count} tendons"
            + (" and its insertion stage" if config.insertion else "")
        )
    return calibration


def build_calibrated_model(config: Continuum) -> Robot:
    robot = build_continuum_model(config)
    calibration = load_tendon_calibration(config)
    if calibration.stiffness_nm is not None:
        robot = robot.mismatched(stiffness=calibration.stiffness_nm / robot.bending_stiffness_nm)
    return robot if calibration.friction_nm is None else replace(robot, motor_friction_nm=calibration.friction_nm)


def get_delay_s(config: Continuum) -> float:
    delays_s = (config.control.delay_s, load_tendon_calibration(config).delay_s, 1 / config.rate_hz)
    return next(delay_s for delay_s in delays_s if delay_s is not None)


def design_gains(config: Continuum) -> ControllerTuning:
    robot = build_calibrated_model(config)
    control = config.control
    max_tension_n = config.limits.tension_n
    friction_n = robot.motor_friction_nm / robot.spool_radius_m
    pretensions_n = compute_pretensions_n(config, robot)
    if (pretension_n := min(pretensions_n)) <= friction_n:
        raise InputError(
            f"{config.name}.tendons.pretension_n: {pretension_n:g} N cannot wind in slack against "
            f"{friction_n:.2g} N of friction; raise it, or omit it"
        )
    resting_n = pack_routing(robot, pretensions_n, max_tension_n)["rest_n"][: robot.tendons].max()
    if resting_n > 0.8 * max_tension_n:
        raise InputError(
            f"{config.name}.limits.tension_n: {max_tension_n:g} N leaves too little "
            f"above the {resting_n:.2g} N of pretension"
        )
    stage_load_n = abs(pack_routing(robot, pretensions_n, max_tension_n)["rest_n"][robot.tendons])
    stage_load_n += BREAKAWAY_FACTOR * robot.stage_friction_n
    if stage_load_n > 0.8 * max_tension_n:
        raise InputError(
            f"{config.name}.limits.tension_n: {max_tension_n:g} N leaves too little above the {stage_load_n:.2g} N "
            "that the insertion stage needs against weight and friction"
        )
    return design_controller(
        robot,
        rate_hz=config.rate_hz,
        delay_s=get_delay_s(config),
        bandwidth_hz=control.bandwidth_hz,
        weights=CostWeights(**control.weights.model_dump()) if control.weights else None,
        counts_per_turn=config.motors.counts_per_turn,
        pretensions_n=pretensions_n,
        max_tension_n=max_tension_n,
        device_name=config.name,
    )


def compute_relax_speeds_rad_s(config: Continuum) -> Array:
    """Return the bend rate of each segment that alone keeps the marker within `limits.relax_speed_m_s` in any pose."""
    lengths_m = [segment.backbone.length_m for segment in config.resolve_segments()]
    levers_m = compute_levers_m(lengths_m) + config.marker_offset_m
    return np.minimum(config.limits.relax_speed_m_s / levers_m, compute_limits(config).speed_rad_s)


def compute_relax_compliance(robot: Robot) -> Array:
    """Return the segments' bends per unit moment, in the pose with the softest response: straight or far from it."""
    root = np.sqrt([segment.bending_stiffness_nm for segment in robot.segments])
    scales = np.outer(root, root)
    fractions, modes = np.linalg.eigh(build_planar_models(robot, 1)[0].stiffness / scales)
    return np.asarray(modes / np.clip(fractions, _MIN_STIFFNESS_FRACTION, 1.0) @ modes.T / scales)


def compute_pretensions_n(config: Continuum, robot: Robot) -> tuple[float, ...]:
    """Return the minimum tension of each segment's tendons."""
    default_n = _MIN_TENSION_N + BREAKAWAY_FACTOR * robot.motor_friction_nm / robot.spool_radius_m
    return tuple(segment.tendons.pretension_n or default_n for segment in config.resolve_segments())


def compute_link_limits(config: Continuum) -> Array:
    """Return a row for each link: the limits on the magnitudes of its position, its speed and its acceleration."""
    limits = compute_limits(config)
    rows = [(limits.bend_rad, limits.speed_rad_s, limits.acceleration_rad_s2)] * len(config.resolve_segments())
    if stage := config.insertion:
        motors = config.motors
        budget_n = _MOTOR_LOAD_FRACTION * limits.tension_n
        damping_ns_m = stage.damping_ns_m + motors.damping_nms / motors.spool_radius_m**2
        mass_kg = stage.mass_kg + motors.inertia_kg_m2 / motors.spool_radius_m**2
        speed_m_s = min(stage.speed_m_s, budget_n / max(damping_ns_m, 1e-9))
        acceleration_m_s2 = min(stage.acceleration_m_s2, budget_n / mass_kg)
        half_travel_m = (stage.max_m - stage.min_m) / 2
        rows.append((half_travel_m / STAGE_M_PER_RAD, speed_m_s / STAGE_M_PER_RAD, acceleration_m_s2 / STAGE_M_PER_RAD))
    return np.array(rows)


def compute_count_rad(config: Continuum, robot: Robot) -> float:
    """Return the resolution of a bend. Those after the first are differences of two measurements."""
    min_radius_m = min(segment.tendon_radius_m for segment in robot.segments)
    return compute_metres_per_count(config) / min_radius_m * math.sqrt(min(robot.segment_count, 2))


def compute_limits(config: Continuum) -> Limits:
    """Return `config.limits`, with speed and acceleration reduced to what geared motors can achieve."""
    robot = build_continuum_model(config)
    limits = config.limits
    motor_budget_nm = _MOTOR_LOAD_FRACTION * limits.tension_n * robot.tendon_radius_m
    gearing = float(np.linalg.norm(robot.moment_arms_m / robot.spool_radius_m, 2) ** 2)

    def derate_limit(limit: float, cost: float) -> float:
        return min(limit, motor_budget_nm / (gearing * cost)) if cost else limit

    speed = derate_limit(limits.speed_rad_s, 2 * robot.motor_damping_nms)
    acceleration = derate_limit(limits.acceleration_rad_s2, robot.motor_inertia_kg_m2)
    return limits.model_copy(update={"speed_rad_s": speed, "acceleration_rad_s2": acceleration})
