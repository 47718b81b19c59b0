"""The sensor's part of the supervisor: zeroes force sensors, on request and automatically, but never in contact."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ....configs.arms import ArmConfig, TissueConfig
from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.force_sensor import find_sensed_arm
from ....configs.sensor import SensorConfig
from ...api.messages import WrenchReply, ZeroRequest
from ...ipc.errors import REQUEST_ERRORS, StateError
from ...ipc.subscriptions import get_topic_ring_name
from ...supervisor.extension import RequestHandler, SupervisorExtension
from ...supervisor.loop_proxy import Task
from ...supervisor.robot_state_machine import ClientConnection, RobotStateMachine
from ...supervisor.states import POWERED_STATES
from ...supervisor.supervisor import Supervisor
from ...supervisor.tuning import Tuner
from .bias import BIAS_TOPIC

_WINDOW_S = 0.1
_MIN_SAMPLE_COUNT = 5
_MAX_SAMPLE_COUNT = 100
_RETRY_INTERVAL_NS = 20_000_000
_TIMEOUT_NS = 1_000_000_000
_MAX_DETECTION_AGE_NS = 700_000_000
_MIN_GAP_M = 0.01
_MAX_TISSUE_RADIUS_M = 0.1
_CONFIRM_REMEDY = "If the tool touches nothing, zero it with confirm=True, or --yes"


class SensorExtension(SupervisorExtension):
    def __init__(self, supervisor: Supervisor, tuner: Tuner) -> None:
        super().__init__(supervisor, tuner)
        rig = supervisor.rig
        self._tool_sensors = [
            config for config in rig.find_devices(SensorConfig).values() if find_sensed_arm(rig, config)
        ]
        self._zeroed_while_powered: set[str] = set()
        self._next_attempt_ns = 0

    def get_handlers(self) -> Mapping[type, RequestHandler]:
        return {ZeroRequest: self._handle_zero}

    def poll(self) -> None:
        """Zero each arm's sensor at the first safe moment after start-up, and after each power-on."""
        if not self._tool_sensors or (now_ns := self.supervisor.clock.now_ns()) < self._next_attempt_ns:
            return
        self._next_attempt_ns = now_ns + _RETRY_INTERVAL_NS
        for config in self._tool_sensors:
            is_powered = self._get_robot(config).state in POWERED_STATES
            if not is_powered:
                self._zeroed_while_powered.discard(config.name)
            if not self._is_zeroed(config) or (is_powered and config.name not in self._zeroed_while_powered):
                with contextlib.suppress(*REQUEST_ERRORS):
                    self._zero_sensor(config, is_confirmed=False)
                    if is_powered:
                        self._zeroed_while_powered.add(config.name)

    def _handle_zero(self, request: ZeroRequest, client: ClientConnection) -> Task[WrenchReply]:
        supervisor = self.supervisor
        sensors = supervisor.rig.find_devices(SensorConfig)
        names = [name for name, config in sensors.items() if "force" in config.measures]
        if (name := request.sensor) not in names:
            raise InputError(f"{name!r} is not a force sensor; this rig has {', '.join(names) or 'none'}")
        # Only samples from after the request count, since the user may just have let go of the tool.
        start_ns = supervisor.clock.now_ns()
        while supervisor.clock.now_ns() < start_ns + _compute_sample_count(sensors[name]) / sensors[name].rate_hz * 1e9:
            yield
        client.check_alive()
        bias = self._zero_sensor(sensors[name], request.confirm)
        proxy = supervisor.proxies[name]
        while proxy.read_latest_record()["bias"]["stamp_ns"] < bias["stamp_ns"]:
            if supervisor.clock.now_ns() > bias["stamp_ns"] + _TIMEOUT_NS:
                raise StateError(f"the {name} loop did not read its new bias within {_TIMEOUT_NS / 1e9:g} s")
            yield
        return WrenchReply(int(bias["stamp_ns"]) / 1e9, bias["force_n"].tolist(), bias["torque_nm"].tolist())

    def _get_robot(self, config: SensorConfig) -> RobotStateMachine:
        return self.supervisor.robots[self.supervisor.proxies[config.name].robot_name]

    def _is_zeroed(self, config: SensorConfig) -> bool:
        return self.supervisor.rings[get_topic_ring_name(config, "bias")].head[0] > 0

    def _zero_sensor(self, config: SensorConfig, is_confirmed: bool) -> Any:
        """Publish and return a new `BiasTopic`, or raise `StateError` if the tool may be touching something."""
        supervisor = self.supervisor
        prefix = f"cannot zero {config.name}"
        is_zeroed = self._is_zeroed(config)
        # Contact needs a zeroed sensor, so the first zero is safe during any goal.
        if is_zeroed and config.attached_to and (activity := self._get_robot(config).get_status().activity):
            raise StateError(f"{prefix} during {config.attached_to}'s {activity}: stop it first")
        if arm := find_sensed_arm(supervisor.rig, config):
            self._check_tool_clear(prefix, arm, is_confirmed)
        records = self._read_window(prefix, config)
        wrenches = records["wrench"]
        if (spread_n := np.linalg.norm(wrenches["force_n"].std(axis=0))) > config.max_zero_spread_n:
            raise StateError(
                f"{prefix}: its force varies by {spread_n:.3f} N RMS, above {config.name}.max_zero_spread_n = "
                f"{config.max_zero_spread_n:g} N. Keep the tool still and clear of everything"
            )
        force_n, torque_nm = ((wrenches[key] + records["bias"][key]).mean(axis=0) for key in ("force_n", "torque_nm"))
        shift_n = math.dist(force_n, records["bias"]["force_n"][-1])
        if is_zeroed and shift_n > config.max_zero_shift_n and not is_confirmed:
            raise StateError(
                f"{prefix}: it measures {shift_n:.2f} N, above {config.name}.max_zero_shift_n = "
                f"{config.max_zero_shift_n:g} N, so it may be in contact. {_CONFIRM_REMEDY}"
            )
        now_ns = supervisor.clock.now_ns()
        bias = np.array((now_ns, force_n, torque_nm), BIAS_TOPIC)
        supervisor.rings[get_topic_ring_name(config, "bias")].write(now_ns, bias.tobytes())
        supervisor.journal.add_event("zero", sensor=config.name, force_n=force_n.tolist(), torque_nm=torque_nm.tolist())
        return bias

    def _read_window(self, prefix: str, config: SensorConfig) -> NDArray[Any]:
        """Return the latest records, all of which have a valid `wrench`."""
        proxy = self.supervisor.proxies[config.name]
        ring = proxy.rings.records
        sample_count = _compute_sample_count(config)
        payloads, _, _ = ring.read_since(max(0, ring.head[0] - sample_count), sample_count)
        records = np.frombuffer(b"".join(payloads), ring.dtype)
        if len(records) < sample_count or not proxy.ready_event or not records["wrench"]["valid"].all():
            raise StateError(f"{prefix}: its last {sample_count} samples are not all recent, finite and changing")
        return records

    def _check_tool_clear(self, prefix: str, arm: ArmConfig, is_confirmed: bool) -> None:
        """The tip must be short of each known point along the tool's axis, and above any surface that the rig has."""
        poses = self.supervisor.proxies[arm.name].read_latest_record()["poses"]
        if not 0.5 < np.linalg.norm(poses["measured_attitude"]) < 2:
            raise StateError(f"{prefix}: {arm.name} has no measured pose")
        axis = Rotation.from_quat(poses["measured_attitude"].copy()).apply([0, 0, 1])
        points_m = self._list_tissue_points(arm)
        if not points_m and not is_confirmed:
            raise StateError(f"{prefix}: the tissue's position is unknown, so it may be in contact. {_CONFIRM_REMEDY}")
        for point_m in points_m:
            offset_m = point_m - poses["measured_m"]
            gap_m = min(offset_m @ axis, -offset_m @ arm.contact.unit_normal) if arm.contact else offset_m @ axis
            if not (gap_m >= _MIN_GAP_M or np.linalg.norm(offset_m) >= _MAX_TISSUE_RADIUS_M):
                raise StateError(
                    f"{prefix}: the tissue is {gap_m * 1e3:.0f} mm ahead of {arm.name}'s tip, so it may be in contact. "
                    f"Withdraw the tool to {_MIN_GAP_M * 1e3:g} mm or more"
                )

    def _list_tissue_points(self, arm: ArmConfig) -> list[NDArray[np.float64]]:
        """Return each tissue robot's point by its encoders, or else the camera's point and the surface below it."""
        supervisor = self.supervisor
        tissue_names = supervisor.rig.find_devices(TissueConfig)
        bodies = [supervisor.proxies[name].read_latest_record()["tissue_body"] for name in tissue_names]
        if bodies and all(body["stamp_ns"] for body in bodies):
            return [body["tip_m"] for body in bodies]
        if camera := supervisor.rig.select_device(Camera):
            servo = supervisor.proxies[camera.loop_name].read_latest_record()["servo"]
            if servo["tissue_seen_ns"] and supervisor.clock.now_ns() - servo["tissue_seen_ns"] < _MAX_DETECTION_AGE_NS:
                offset_m = np.multiply(arm.contact.unit_normal, arm.contact.surface_offset_m) if arm.contact else 0.0
                return [servo["tissue_m"], servo["tissue_m"] - offset_m]
        return []


def _compute_sample_count(config: SensorConfig) -> int:
    return min(max(round(_WINDOW_S * config.rate_hz), _MIN_SAMPLE_COUNT), _MAX_SAMPLE_COUNT)
