"""The `LoopSpec` of an arm that may touch the tissue, and what status shows of it."""

import dataclasses
import functools
from typing import Any

from ....configs.arms import ArmConfig
from ....configs.contact import ContactConfig
from ....configs.force_sensor import find_force_sensor
from ....configs.rig import Rig
from ...ipc.contact_topic import ContactPhase
from ...ipc.subscriptions import Subscription
from ...loop.spec import LoopSpec, RecordQuery
from . import step as arm_step
from .contact_causes import describe_cause
from .contact_records import ContactRecord
from .contact_step import ContactStep

_STATUS_FIELDS = (
    "contact.phase",
    "contact.desired_force_n",
    "contact.stiffness_n_m",
    "contact_depth_m",
    "withdrawal_cause",
    "tool_force.axial_force_n",
    "tool_force.valid",
    "tool_force_state",
    *arm_step.STATUS_QUERY.fields,
)


def _describe_record(
    arm_name: str,
    config: ContactConfig,
    phase: int,
    desired_force_n: float,
    stiffness_n_m: float,
    depth_m: float,
    cause: int,
    force_n: float,
    is_force_valid: int,
    force_topic_state: int,
    *arm_fields: Any,
) -> dict[str, Any]:
    return arm_step.STATUS_QUERY.make_response(*arm_fields) | {
        "contact": ContactPhase(phase).name.lower(),
        "force_n": force_n if is_force_valid and not force_topic_state else None,
        "desired_force_n": desired_force_n or None,
        "stiffness_n_m": stiffness_n_m or None,
        "depth_m": depth_m or None,
        "withdrawal_cause": describe_cause(cause, arm_name, config) if cause else None,
    }


def _is_holding_force(record: ContactRecord) -> bool:
    return bool(record["contact"]["phase"] == ContactPhase.HOLDING)


def make_loop_spec(rig: Rig, config: ArmConfig) -> LoopSpec:
    assert config.contact
    spec = arm_step.make_loop_spec(rig, config, ContactStep)
    return dataclasses.replace(
        spec,
        published_topics=(*spec.published_topics, "contact"),
        subscriptions=(*spec.subscriptions, Subscription("tool_force", find_force_sensor(rig, config))),
        status_query=RecordQuery(_STATUS_FIELDS, functools.partial(_describe_record, config.name, config.contact)),
        is_holding_force=_is_holding_force,
        tunable_keys=(*spec.tunable_keys, f"{config.name}.contact.feedforward", f"{config.name}.contact.baseline"),
    )
