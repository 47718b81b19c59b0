"""A sensor's loop: publishes its pose in the world frame, and its force and torque."""

import dataclasses
import functools
import math
from typing import Annotated, Any, TypedDict

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arms import TissueConfig
from ....configs.force_sensor import find_sensed_arm
from ....configs.rig import Rig
from ....configs.sensor import SensorConfig
from ....hal.contact_truth import CONTACT_TRUTH
from ....hal.records import allocate_record
from ....hal.ring import RingSpec
from ....models.geometry import (
    add,
    compose_rotations,
    norm,
    rotate_vector,
    store_components,
    to_matrix,
    to_quaternion,
    to_vector,
)
from ....models.kernel import compile_entry_point, kernel
from ....models.record_fields import Bool, Float64, Int64, build_dtype
from ...api.messages import PoseReply, WrenchReply
from ...ipc.errors import StateError
from ...ipc.subscriptions import Subscription, get_topic_ring_name
from ...loop.spec import LoopSpec, RecordQuery
from ...loop.step import Step
from .bias import BIAS_TOPIC
from .force import compensate_wrench, make_force_parameters
from .records import ForceSensorRecord, SensorRecord


class _Parameters(TypedDict):
    base_position_m: Annotated[Float64, 3]
    base_attitude: Annotated[Float64, 4]
    has_pose: Bool
    has_force: Bool
    max_age_ns: Int64


class SensorStep(Step):
    def __init__(self, config: SensorConfig, dtype: np.dtype) -> None:
        self._parameters: _Parameters = allocate_record(build_dtype(_Parameters))[0]
        self._parameters["base_position_m"] = config.base_position_m
        self._parameters["base_attitude"] = Rotation.from_euler("xyz", config.base_rpy_rad).as_quat()
        self._parameters["has_pose"] = "pose" in config.measures
        self._parameters["has_force"] = "force" in config.measures
        self._parameters["max_age_ns"] = round(_compute_stale_timeout_s(config) * 1e9)
        self._update_topics = compile_entry_point(_update_topics, self._parameters, allocate_record(dtype)[0])

    def start(self, record: SensorRecord) -> None:
        """Do nothing: the step has no state."""

    def compute_command(self, record: SensorRecord) -> None:
        self._update_topics(self._parameters, record)

    estimate_state = compute_command  # a sensor has no actuators to enable

    def limit_command(self, record: SensorRecord) -> None:
        """Do nothing: a sensor has no command."""


class ForceSensorStep(SensorStep):
    def __init__(self, config: SensorConfig, dtype: np.dtype, is_on_arm: bool) -> None:
        super().__init__(config, dtype)
        self._force_parameters = make_force_parameters(config, is_on_arm)
        self._compensate = compile_entry_point(compensate_wrench, self._force_parameters, allocate_record(dtype)[0])

    def compute_command(self, record: ForceSensorRecord) -> None:  # type: ignore[override]
        self._update_topics(self._parameters, record)
        self._compensate(self._force_parameters, record)

    estimate_state = compute_command  # type: ignore[assignment]


@kernel(_nrt=False)
def _update_topics(parameters: _Parameters, record: SensorRecord) -> None:
    reading = record["reading"]
    pose = record["pose"]
    position_m = to_vector(reading["position_m"])
    x, y, z, w = to_quaternion(reading["attitude"])
    length = math.sqrt(x * x + y * y + z * z + w * w)
    if reading["stamp_ns"] != record["sample_stamp_ns"]:
        record["sample_stamp_ns"] = reading["stamp_ns"]
        record["sample_arrival_ns"] = record["now_ns"]
    is_recent = reading["stamp_ns"] != 0 and record["now_ns"] - record["sample_arrival_ns"] <= parameters["max_age_ns"]
    pose["valid"] = parameters["has_pose"] and is_recent and math.isfinite(norm(position_m) + length)
    if pose["valid"]:
        base_attitude = to_quaternion(parameters["base_attitude"])
        world_m = add(to_vector(parameters["base_position_m"]), rotate_vector(base_attitude, position_m), 1.0)
        scale = 1 / length if length else 0.0
        pose["stamp_ns"] = reading["stamp_ns"]
        store_components(pose["position_m"], world_m)
        store_components(
            pose["attitude"], compose_rotations(base_attitude, (x * scale, y * scale, z * scale, w * scale))
        )
    if parameters["has_force"]:
        wrench = record["wrench"]
        wrench["stamp_ns"] = reading["stamp_ns"]
        store_components(wrench["force_n"], to_vector(reading["force_n"]))
        store_components(wrench["torque_nm"], to_vector(reading["torque_nm"]))
        is_finite = math.isfinite(norm(to_vector(reading["force_n"])) + norm(to_vector(reading["torque_nm"])))
        wrench["valid"] = is_recent and is_finite


def _compute_stale_timeout_s(config: SensorConfig) -> float:
    return 0.1 + 3 / config.rate_hz


def _make_pose_reply(name: str, is_valid: int, stamp_ns: int, position_m: list[float], attitude: Any) -> PoseReply:
    if not is_valid:
        raise StateError(f"{name} is not being tracked, so it has no pose")
    return PoseReply(stamp_ns / 1e9, position_m, to_matrix(attitude) if any(attitude) else [[math.nan] * 3] * 3)


def _make_wrench_reply(
    name: str, is_valid: int, stamp_ns: int, force_n: list[float], torque_nm: list[float]
) -> WrenchReply:
    if not is_valid:
        raise StateError(f"{name} is stale, frozen, not finite or without its arm's pose, so it has no force")
    return WrenchReply(stamp_ns / 1e9, force_n, torque_nm)


_POSE_STATUS_FIELDS = ("pose.valid", "pose.position_m")
_FORCE_STATUS_FIELDS = ("wrench.valid", "wrench.force_n", "bias.stamp_ns", *_POSE_STATUS_FIELDS)


def _describe_pose(is_valid: int, position_m: list[float]) -> dict[str, Any]:
    return {"position_m": position_m if is_valid else None}


def _describe_force(
    config: SensorConfig, is_valid: int, force_n: list[float], bias_stamp_ns: int, *pose_fields: Any
) -> dict[str, Any]:
    detail = _describe_pose(*pose_fields) if "pose" in config.measures else {}
    detail["force_n"] = force_n if is_valid else None
    if config.attached_to and not bias_stamp_ns:
        detail["zeroed"] = False
    return detail


def make_loop_spec(rig: Rig, config: SensorConfig) -> LoopSpec:
    queries = {}
    if "pose" in config.measures:
        fields = ("pose.valid", "pose.stamp_ns", "pose.position_m", "pose.attitude")
        queries["measured_cp"] = RecordQuery(fields, functools.partial(_make_pose_reply, config.name))
    dtype = build_dtype(SensorRecord)
    spec = LoopSpec(
        dtype,
        lambda: SensorStep(config, dtype),
        stale_timeout_s=_compute_stale_timeout_s(config),
        published_topics=("pose", "wrench"),
        status_query=RecordQuery(_POSE_STATUS_FIELDS, _describe_pose),
        queries=queries,
    )
    return _add_force_measurement(spec, rig, config) if "force" in config.measures else spec


def _add_force_measurement(spec: LoopSpec, rig: Rig, config: SensorConfig) -> LoopSpec:
    arm = find_sensed_arm(rig, config)
    dtype = build_dtype(ForceSensorRecord, joint_count=arm.joint_count if arm else 1)
    fields = ("wrench.valid", "wrench.stamp_ns", "wrench.force_n", "wrench.torque_nm")
    has_contact_plant = arm and config.is_simulated and rig.find_devices(TissueConfig)
    return dataclasses.replace(
        spec,
        record_dtype=dtype,
        make_step=lambda: ForceSensorStep(config, dtype, bool(arm)),
        published_topics=(*spec.published_topics, "tool_force"),
        subscriptions=(Subscription("bias", config), Subscription("arm_poses", arm, "poses")),
        truth_dtype=CONTACT_TRUTH if has_contact_plant else None,
        extra_rings=(RingSpec(get_topic_ring_name(config, "bias"), BIAS_TOPIC, 4),),
        status_query=RecordQuery(_FORCE_STATUS_FIELDS, functools.partial(_describe_force, config)),
        queries={
            **spec.queries,
            "measured_cf": RecordQuery(fields, functools.partial(_make_wrench_reply, config.name)),
        },
    )
