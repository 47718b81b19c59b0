"""The stylus loop: maps hand motion to the operator's offset, and the arm's virtual fixtures to a force."""

import math
from typing import Any, TypedDict

from ....configs.arms import ArmConfig, StylusConfig
from ....configs.mounting import find_steered_robot
from ....configs.rig import Rig
from ....hal.driver import Fault
from ....hal.records import allocate_record
from ....hal.ring import RingSpec
from ....hal.stylus import GRIP_BUTTON, HAND
from ....models.arm.teleoperation import HandMapping, reset_mapping, update_mapping
from ....models.geometry import from_matrix, norm, store_components, subtract, to_quaternion, to_vector
from ....models.kernel import compile_entry_point, kernel
from ....models.record_fields import Int64, build_dtype
from ...ipc.subscriptions import Subscription, TopicState
from ...loop.spec import LoopSpec, RecordQuery
from ...loop.step import Step
from .contact import add_contact_force, make_feedback_state
from .limits import limit_force
from .link import OperatorLink
from .records import CONTACT_RECORD, RECORD, ContactStylusRecord, StylusRecord


class _StylusState(TypedDict):
    mapping: HandMapping
    engaged_ns: Int64
    epoch: Int64
    due_ns: Int64


_MAX_PERIOD_S = 0.02
_MAX_HAND_SPEED_M_S = 5.0
_TUNABLE_KEYS = ("scale", "attitude_scale", "yaw_rad", "tremor_cutoff_hz", "stiffness_n_m", "force_scale", "link")


class StylusStep(Step):
    DTYPE = RECORD

    def __init__(self, config: StylusConfig) -> None:
        self._state: _StylusState = allocate_record(build_dtype(_StylusState))[0]
        self._max_force_n = config.max_force_n
        mapping = self._state["mapping"]
        mapping["world_from_stylus"] = 0, 0, math.sin(config.yaw_rad / 2), math.cos(config.yaw_rad / 2)
        mapping["scale"] = config.scale
        mapping["attitude_scale"] = config.attitude_scale
        mapping["speed_m_s"] = config.max_speed_m_s
        mapping["angular_speed_rad_s"] = config.max_turn_rad_s
        mapping["stiffness_n_m"] = config.stiffness_n_m
        mapping["force_n"] = config.max_force_n
        mapping["tremor_hz"] = config.tremor_cutoff_hz
        self._link = None if config.link.is_ideal else OperatorLink(config)
        record = allocate_record(self.DTYPE)[0]
        self._compute_offset_and_force = compile_entry_point(_compute_offset_and_force, self._state, record)
        self._limit_force = compile_entry_point(limit_force, record, 0.0)
        if self._link:
            self._link.delay_commands(record)

    def estimate_state(self, record: StylusRecord) -> None:
        """The stylus has no state to derive from its reading."""

    def start(self, record: StylusRecord) -> None:
        self._state["engaged_ns"] = -1
        self._state["due_ns"] = record["due_ns"]
        if self._link:
            self._link.reset()

    def compute_command(self, record: StylusRecord) -> None:
        if not self._compute_offset_and_force(self._state, record):
            raise Fault("the stylus reported a pose that is not finite", "Check its cable, then enable.")
        if self._link:
            self._link.delay_commands(record)

    def limit_command(self, record: StylusRecord) -> None:
        self._limit_force(record, self._max_force_n)


class ContactStylusStep(StylusStep):
    DTYPE = CONTACT_RECORD

    def __init__(self, config: StylusConfig) -> None:
        super().__init__(config)
        self._config = config
        self._mapping = self._state["mapping"]
        record = allocate_record(self.DTYPE)[0]
        self.start(record)
        add_contact_force(self._feedback_state, self._mapping, record)

    def start(self, record: StylusRecord) -> None:
        super().start(record)
        self._feedback_state = make_feedback_state(self._config)

    def compute_command(self, record: ContactStylusRecord) -> None:  # type: ignore[override]
        super().compute_command(record)
        add_contact_force(self._feedback_state, self._mapping, record)


@kernel(_nrt=False)
def _compute_offset_and_force(state: _StylusState, record: StylusRecord) -> bool:
    mapping = state["mapping"]
    reading = record["reading"]
    guide = record["guide"]
    operator = record["operator"]
    hand_m = to_vector(reading["position_m"])
    attitude = from_matrix(reading["rotation"])
    if not math.isfinite(norm(hand_m) + attitude[3]):
        return False
    period_s = min((record["due_ns"] - state["due_ns"]) * 1e-9, _MAX_PERIOD_S)
    is_engaging = guide["engaged_ns"] != state["engaged_ns"]
    if is_engaging:
        reset_mapping(mapping)
    hand_travel_m = norm(subtract(hand_m, to_vector(mapping["hand_m"])))
    is_discontinuous = reading["epoch"] != state["epoch"] or hand_travel_m > _MAX_HAND_SPEED_M_S * period_s
    is_following = guide["engaged_ns"] != 0 and record["guide_state"] == TopicState.OK.value
    is_gripped = reading["buttons"] & GRIP_BUTTON != 0 and is_following and not (is_engaging or is_discontinuous)
    store_components(
        record["command"]["force_n"], update_mapping(mapping, guide["walls"], hand_m, attitude, is_gripped, period_s)
    )
    state["engaged_ns"] = operator["engaged_ns"] = guide["engaged_ns"]
    state["epoch"] = reading["epoch"]
    state["due_ns"] = record["due_ns"]
    store_components(operator["offset_m"], to_vector(mapping["offsets_m"][2]))
    store_components(operator["turn"], to_quaternion(mapping["rotations"][2]))
    return True


_STATUS_FIELDS = ("reading.position_m", "reading.buttons", "operator.offset_m", "command.force_n")


def _describe_record(
    position_m: list[float], buttons: int, offset_m: list[float], force_n: list[float]
) -> dict[str, Any]:
    return {"position_m": position_m, "gripped": bool(buttons & GRIP_BUTTON), "offset_m": offset_m, "force_n": force_n}


def make_loop_spec(rig: Rig, config: StylusConfig) -> LoopSpec:
    robot = find_steered_robot(rig, config)
    has_contact = isinstance(robot, ArmConfig) and robot.contact
    step_type = ContactStylusStep if has_contact else StylusStep
    return LoopSpec(
        step_type.DTYPE,
        lambda: step_type(config),
        stale_timeout_s=0.1,
        published_topics=("operator",),
        subscriptions=(Subscription("guide", robot), *([Subscription("contact", robot)] if has_contact else [])),
        extra_rings=(RingSpec(config.qualify_name("hand"), HAND, 4),),
        status_query=RecordQuery(_STATUS_FIELDS, _describe_record),
        tunable_keys=tuple(f"{config.name}.{key}" for key in _TUNABLE_KEYS),
    )
