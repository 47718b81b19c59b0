"""The three meanings of an action. Each passes through an interface that the daemon has, and then its limit stage."""

import struct
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...daemon.kinds.continuum.state import ContinuumState
from ...daemon.loop.step import JF, JP, Setpoint
from ...daemon.supervisor.loop_proxy import LoopProxy
from ...hal.records import allocate_record
from ...models.continuum.controller import compute_holding_moment
from ...models.continuum.robot import MAX_LINK_COUNT, STAGE_M_PER_RAD
from ...models.continuum.setpoint_filter import FeedbackSource
from ...models.kernel import Array, compile_entry_point, get_python_function
from ...models.record_fields import build_dtype
from .kernels import ActionState, encode_setpoint, store_feedback
from .workspace import compute_joint_ranges, compute_tension_ranges

_FEEDBACK_DEFLECTION_RAD = 0.02  # the static error that the largest feedback causes
_FEEDBACK_SPEED_FRACTION = 0.3  # of the speed limit: the most that this error times the loop's bandwidth may be


class Actions(ABC):
    """An action `a`, clipped to ±1, stands for `centres + half_ranges * a`."""

    def __init__(self, centres: Array, half_ranges: Array) -> None:
        self.centres = centres
        self.half_ranges = half_ranges
        self._state: ActionState = allocate_record(build_dtype(ActionState))[0]
        self._state["size"] = len(centres)
        self._state["centres"][: len(centres)] = centres
        self._state["half_ranges"][: len(centres)] = half_ranges
        self._requested = self._state["requested"][: len(centres)]
        self._requested_bytes = self._requested.data
        self._pack_action = struct.Struct(f"{len(centres)}d").pack_into

    def load_action(self, action: Any) -> None:
        try:
            if type(action) is np.ndarray:  # NumPy's conversion from float32 takes three times as long
                self._pack_action(self._requested_bytes, 0, *action.tolist())
            elif len(action) == len(self._requested):
                self._requested[:] = action
            else:
                raise ValueError
        except TypeError, ValueError, OverflowError, struct.error:
            raise InputError(f"an action is {len(self._requested)} real numbers, not {action!r:.200}") from None

    @abstractmethod
    def begin_episode(self, joints: Array) -> None:
        """Called with the robot at rest at `joints`. Sets the action that a first non-finite one stands for."""

    @abstractmethod
    def apply_action(self, now_ns: int) -> bool:
        """Pass the loaded action to the next tick. If it is not finite, repeat the last one, and return False."""


class StreamActions(Actions):
    """Setpoints of the joints or of the tensions, as `servo_jp` and `servo_jf` send."""

    def __init__(self, config: Continuum, proxy: LoopProxy, space: int) -> None:
        super().__init__(*(compute_joint_ranges if space == JP else compute_tension_ranges)(config))
        self.space = space
        self._proxy = proxy
        self._ring = proxy.rings.setpoint
        self._setpoint: Setpoint
        self._setpoint, self._setpoint_bytes = allocate_record(proxy.spec.setpoint_dtype)
        self._setpoint["space"] = space
        self._setpoint["count"] = len(self.centres)
        self._encode_setpoint = compile_entry_point(encode_setpoint, self._state, self._setpoint, 0)

    def begin_episode(self, joints: Array) -> None:
        self._setpoint["stops"] = self._proxy.stop_count
        values = self._proxy.read_latest_record()["command"]["tension_n"] if self.space == JF else joints
        self.convert_action((values[: len(self.centres)] - self.centres) / np.maximum(self.half_ranges, 1e-12))

    def apply_action(self, now_ns: int) -> bool:
        is_finite = self._encode_setpoint(self._state, self._setpoint, now_ns)
        self._ring.write(now_ns, self._setpoint_bytes)
        return is_finite

    def convert_action(self, action: ArrayLike) -> Array:
        """Return the argument of `servo_jp` or `servo_jf`."""
        self.load_action(action)
        self._encode_setpoint(self._state, self._setpoint, 0)
        return np.array(self._setpoint["values"][: len(self.centres)])


class FeedbackActions(Actions):
    """The controller's feedback term, as a plug-in or an ONNX graph supplies it."""

    def __init__(self, state: ContinuumState) -> None:
        half_ranges = _compute_max_feedback(state)
        super().__init__(np.zeros_like(half_ranges), half_ranges)
        self._loop_state = state
        self._store_feedback = compile_entry_point(store_feedback, self._state, state)

    def begin_episode(self, joints: Array) -> None:
        self._loop_state["controller"]["requested_source"] = FeedbackSource.PLUGIN
        self._loop_state["controller"]["external_in_range"] = True

    def apply_action(self, now_ns: int) -> bool:
        return self._store_feedback(self._state, self._loop_state)


def _compute_max_feedback(state: ContinuumState) -> Array:
    """Return the moment in N·m, or the stage's force in N, that deflects each joint by a safe amount."""
    link_count = state["link_count"]
    fraction = state["schedule"]["max_fraction"]
    controller = np.array([state["controller"]])[0]
    controller["observer"]["gain_fraction"] = fraction
    stiffness = np.zeros((link_count, MAX_LINK_COUNT), np.complex128)
    for error, moment in zip(np.eye(link_count, MAX_LINK_COUNT, dtype=np.complex128), stiffness, strict=True):
        get_python_function(compute_holding_moment)(controller, error, 0.0, moment)
    frequency_rad_s = max(fraction * state["schedule"]["bandwidth_rad_s"], state["schedule"]["resonance_rad_s"])
    speeds_rad_s = _FEEDBACK_SPEED_FRACTION * state["speed_limit_rad_s"][:link_count]
    deflections_rad = np.minimum(_FEEDBACK_DEFLECTION_RAD, speeds_rad_s / frequency_rad_s)
    moments_nm = deflections_rad / np.linalg.inv(stiffness[:, :link_count].real).diagonal() / fraction**2
    segment_count = state["segment_count"]
    return np.append(np.repeat(moments_nm[:segment_count], 2), moments_nm[segment_count:] / STAGE_M_PER_RAD)
