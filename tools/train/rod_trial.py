"""The daemon's loop against the simulated rod, on the virtual clock: compares controllers of several links."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...configs.continuum import Continuum
from ...configs.rig import Rig
from ...configs.schema import validate_table
from ...daemon.api.errors import Refused
from ...daemon.virtual import VirtualLab
from ...hal.tendon_reach import compute_reachable_bend
from ...hal.tendon_rig import (
    build_calibrated_model,
    build_continuum_model,
    build_mount,
    compute_link_limits,
    get_delay_s,
    load_tendon_calibration,
)
from ...models.continuum.robot import STAGE_M_PER_RAD
from ...models.continuum.setpoint_filter import FeedbackSource
from ...models.kernel import Array
from ..experiment.collect import RecordCollector, compute_rms_norm

_SETTLING_S = 0.5
_PATH_STEP_S = 0.02
_COLLECTION_INTERVAL_S = 0.1
_ROBOT_KEYS = {"rate_hz", "base_rpy_rad", "tip_mass_kg", "marker_offset_m", "backbone", "disks", "tendons"}
_ROBOT_KEYS |= {"segments", "insertion", "motors", "limits", "control"}


@dataclass(frozen=True)
class RodTrialResult:
    """RMS errors of the plant's true state, which are infinite if the robot did not complete the path."""

    link_error_rad: float
    tip_error_m: float
    network_fraction: float
    abort_reason: str | None = None


def build_simulated_rig(config: Continuum, stiffness_factor: float, mass_factor: float, directory: Path) -> Rig:
    """Return a rig with only a simulation of `config`, whose plant differs from its calibrated model by the factors.

    The rig's calibration file is written to `directory`.
    """
    calibration_path = directory / "tendons.toml"
    motor_settings = {"device": "", "directions": (1,) * config.motor_count, "zero_counts": (0,) * config.motor_count}
    load_tendon_calibration(config).model_copy(update=motor_settings).save(calibration_path)
    robot = build_calibrated_model(config)
    stiffness_factor *= robot.bending_stiffness_nm / build_continuum_model(config).bending_stiffness_nm
    table = config.model_dump(mode="json", include=_ROBOT_KEYS, exclude_unset=True)
    table["calibration"] = str(calibration_path)
    table["motors"] = table.get("motors", {}) | {"mode": "current", "friction_nm": robot.motor_friction_nm}
    table["sim"] = {
        "stiffness_factor": stiffness_factor,
        "mass_factor": mass_factor,
        "command_delay_s": min(get_delay_s(config), 0.02),
    }
    return validate_table(Rig, {"continuum": table}, config.name)


def generate_joint_path(config: Continuum, duration_s: float, seed: int) -> Array:
    """Return rows of time and joint positions. Each link leaves its rest position and returns, in a turning plane."""
    rng = np.random.default_rng(seed)
    time_s = np.arange(0, duration_s + _PATH_STEP_S / 2, _PATH_STEP_S)
    envelope = np.sin(math.pi * time_s / duration_s) ** 2
    # Opposed segments need about twice the tension of segments that are bent alike.
    bend_rad = min(0.8 * config.limits.bend_rad, 0.4 * compute_reachable_bend(config))
    columns = [time_s]
    for link, (max_position, max_speed, _) in enumerate(compute_link_limits(config)):
        phase_rad = rng.uniform(0, math.tau) + rng.choice([-1, 1]) * rng.uniform(0.5, 1.5) * time_s
        amplitude = 0.8 * max_speed / math.hypot(1.5, math.pi / duration_s)
        if config.insertion and link == len(config.resolve_segments()):
            stage = config.insertion
            start_m = min(max(0.0, stage.min_m), stage.max_m)
            direction = 1 if start_m < (stage.min_m + stage.max_m) / 2 else -1
            columns.append(start_m + direction * STAGE_M_PER_RAD * min(amplitude, 0.8 * max_position) * envelope)
        else:
            columns += [phase_rad, min(amplitude, bend_rad) * envelope]
    return np.column_stack(columns)


def run_rod_trial(rig: Rig, model_path: Path | None, path: Array, space: Literal["jp", "cp"] = "jp") -> RodTrialResult:
    """Play `path` on the rig's device "continuum", with the network at `model_path` or else with the SDRE."""
    control = {"controller": "network" if model_path else "sdre", "model": model_path and str(model_path)}
    rig = rig.copy_with_settings({f"continuum.control.{key}": value for key, value in control.items()})
    config = rig.find_devices(Continuum)["continuum"]
    with VirtualLab(rig) as lab, lab.client() as client:
        try:
            client.enable()
            client.sleep(_SETTLING_S)
            move = client.continuum.move_jp if space == "jp" else client.continuum.move_cp
            move(path[0, 1:]).wait()
            records = RecordCollector(client, "continuum", "now_ns", "source", "setpoint_bend", "setpoint_tip_m")
            truth = RecordCollector(client, "truth/continuum", "stamp_ns", "joints", "tip_m")
            goal = client.continuum.play(path, space=space)
            is_done = False
            while not is_done:
                is_done = goal.wait(_COLLECTION_INTERVAL_S)
                records.collect_records()
                truth.collect_records()
        except Refused as error:
            return RodTrialResult(math.inf, math.inf, 0.0, str(error))
    _, ticks, samples = np.intersect1d(records["now_ns"], truth["stamp_ns"], return_indices=True)
    joint_errors = truth["joints"][samples, : records["setpoint_bend"].shape[1]] - records["setpoint_bend"][ticks]
    if config.insertion:
        joint_errors[:, -1] /= STAGE_M_PER_RAD
    world_from_base = build_mount(config)["world_from_base"]
    desired_tips_m = records["setpoint_tip_m"][ticks] @ world_from_base[:, :3].T + world_from_base[:, 3]
    return RodTrialResult(
        compute_rms_norm(joint_errors),
        compute_rms_norm(truth["tip_m"][samples] - desired_tips_m),
        float(np.mean(records["source"] == FeedbackSource.NETWORK)),
    )
