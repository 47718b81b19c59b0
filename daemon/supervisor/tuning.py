"""Changes rig keys at run time. Each affected loop builds a new step, which starts from the robot's current state."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import msgspec

from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...configs.rig import Rig, flatten_table
from ..ipc import loop_messages
from ..ipc.errors import REQUEST_ERRORS, StateError
from ..loop.spec import make_loop_spec
from .loop_proxy import LoopProxy, Task
from .robot_state_machine import RobotStateMachine
from .supervisor import Supervisor

_BRAKING_DURATION_NS = 500_000_000
_UPLOAD_SUFFIXES = (".onnx", ".toml")


class Tuner:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._initial_settings = dict(flatten_table(supervisor.rig.model_dump(mode="json")))
        self._is_busy = False
        self.encoded_rig = _encode_rig(supervisor.rig)
        """Cached, because encoding it for each request would delay stop requests."""

    def tune_rig(
        self, settings: Mapping[str, Any], file_key: str | None, data: bytes, *, while_enabled: bool = False
    ) -> Task[None]:
        supervisor = self._supervisor
        settings = dict(flatten_table(settings))
        for key, value in settings.items():
            # A path or a class from a client would make the daemon read any file or run any code.
            is_free_text = isinstance(value, str) and not re.fullmatch(r"[\w-]*", value)
            if is_free_text and key != file_key and value != self._initial_settings.get(key):
                raise InputError(
                    f"{key}: {value!r} is not a built-in name. Upload a file's contents, or name a class in the rig"
                )
        # Validating a rig imports the drivers that `settings` names, so those keys are refused first.
        self._find_affected_loops({key: value for key, value in settings.items() if key.endswith(".driver")})
        if file_key:
            settings[file_key] = yield from supervisor.run_job(
                _store_upload, data, str(settings.get(file_key)), supervisor.launcher.upload_directory
            )
        while self._is_busy:
            yield
        self._is_busy = True
        try:
            # Validating a rig may import drivers, which can exceed the heartbeat's timeout.
            rig = yield from supervisor.run_job(_apply_settings, b"", supervisor.rig, settings)
            yield from self._apply_rig(rig, settings, while_enabled)
        finally:
            self._is_busy = False

    def _apply_rig(self, rig: Rig, settings: Mapping[str, Any], while_enabled: bool) -> Task[None]:
        supervisor = self._supervisor
        while any(robot.is_transitioning for robot in supervisor.robots.values()):
            yield
        proxies = self._find_affected_loops(settings)
        robots = set[RobotStateMachine]()
        for proxy, recalibrated in proxies.items():
            for robot in supervisor.find_dependent_robots(proxy):
                _check_state(robot, recalibrated, while_enabled)
                robots.add(robot)
        _set_transitioning(robots, True)
        try:
            while not while_enabled and any(
                supervisor.clock.now_ns() - robot.last_stop_ns < _BRAKING_DURATION_NS for robot in robots
            ):
                yield
            previous_rig = supervisor.rig
            yield from self._retune_loops(proxies, rig)
            self._commit_rig(rig, proxies, settings=settings)
            try:
                for proxy in proxies:
                    yield from proxy.send_request(supervisor.clock.now_ns(), loop_messages.VerifyStability())
            except REQUEST_ERRORS as error:
                yield from self._retune_loops(proxies, previous_rig)
                previous_settings = dict(flatten_table(previous_rig.model_dump(mode="json")))
                reverted = {key: previous_settings.get(key) for key in settings}
                self._commit_rig(previous_rig, proxies, settings=reverted, reverted=True, reason=str(error))
                raise InputError(f"the new settings were reverted: {error}") from None
        finally:
            _set_transitioning(robots, False)

    def _commit_rig(self, rig: Rig, proxies: Iterable[LoopProxy], **event: Any) -> None:
        """Rebuild the specs of `proxies` only: each takes milliseconds, during which the heartbeat stops."""
        self._supervisor.rig = rig
        self.encoded_rig = _encode_rig(rig)
        for proxy in proxies:
            proxy.spec = make_loop_spec(rig, proxy.name)
        self._supervisor.journal.add_event("tune", rig=rig.model_dump(mode="json"), **event)

    def _find_affected_loops(self, settings: Mapping[str, Any]) -> dict[LoopProxy, bool]:
        """Return each loop to rebuild, and whether one of its calibrations changes."""
        affected: dict[LoopProxy, bool] = {}
        proxies = self._supervisor.proxies.values()
        for key in settings:
            matching_proxies = [
                proxy
                for proxy in proxies
                if _is_key_in_tables(key, proxy.spec.tunable_keys + proxy.spec.calibration_keys)
            ]
            if not matching_proxies:
                tunable_keys = sorted(
                    {key for proxy in proxies for key in proxy.spec.tunable_keys + proxy.spec.calibration_keys}
                )
                raise InputError(f"{key} needs a restart. These change while running: {', '.join(tunable_keys)}")
            for proxy in matching_proxies:
                affected[proxy] = affected.get(proxy, False) or _is_key_in_tables(key, proxy.spec.calibration_keys)
        return affected

    def _retune_loops(self, proxies: dict[LoopProxy, bool], rig: Rig) -> Task[None]:
        """Retune every loop in `proxies`. If one fails, restore the previous rig in those already retuned."""
        retuned_proxies: list[LoopProxy] = []
        try:
            for proxy in proxies:
                yield from self._retune_loop(proxy, rig, proxies[proxy])
                retuned_proxies.append(proxy)
        except REQUEST_ERRORS:
            for proxy in retuned_proxies:
                yield from self._retune_loop(proxy, self._supervisor.rig, proxies[proxy])
            raise

    def _retune_loop(self, proxy: LoopProxy, rig: Rig, recalibrated: bool) -> Task[int]:
        rig_table = rig.model_dump(mode="json", exclude_unset=True)
        return proxy.send_request(self._supervisor.clock.now_ns(), loop_messages.Retune(rig_table, recalibrated))


def _apply_settings(data: bytes, rig: Rig, settings: Mapping[str, Any]) -> Rig:
    return rig.copy_with_settings(settings)


def _set_transitioning(robots: set[RobotStateMachine], is_transitioning: bool) -> None:
    for robot in robots:
        robot.is_transitioning = is_transitioning


def _encode_rig(rig: Rig) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(rig.model_dump(mode="json")))


def _check_state(robot: RobotStateMachine, recalibrated: bool, while_enabled: bool) -> None:
    if recalibrated and robot.state != "DISABLED":
        raise StateError(f"a calibration loads only while DISABLED, and {robot.name} is {robot.state}")
    if robot.state == "ENABLED" and not while_enabled:
        raise StateError(f"pause {robot.name} before tuning it")


def _is_key_in_tables(key: str, tables: tuple[str, ...]) -> bool:
    return any(key == table or key.startswith(f"{table}.") for table in tables)


def _store_upload(data: bytes, name: str, upload_directory: Path) -> str:
    """Store a client's file under its hash, so that a restarted loop reads the same contents."""
    name = re.sub(r"[^\w.-]", "_", PurePath(name).name)[-100:]
    if not name.lower().endswith(_UPLOAD_SUFFIXES):
        raise InputError(f"{name}: a client can send only {' and '.join(_UPLOAD_SUFFIXES)} files")
    path = upload_directory / hashlib.sha256(data).hexdigest()[:16] / name
    write_atomically(path, data)
    return str(path)
