"""What a kind tells the runner and the supervisor about one device's loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ...hal.driver import Driver, Setup, make_driver
from ...hal.ring import RingSpec
from ...models.kernel import Record
from ..api.messages import PlayRequest, StreamRequest
from ..ipc.subscriptions import Subscription
from ..system.realtime import Schedule
from .step import SETPOINT, Step
from .trajectory import SEGMENT, Trajectory


class RecordQuery(NamedTuple):
    """`make_response` receives these dotted `fields` of the latest record, as numbers and flat lists."""

    fields: tuple[str, ...]
    make_response: Callable[..., Any]


def _reject_setpoint(request: StreamRequest) -> None:
    raise InputError(f"{request.robot} takes no streamed setpoints")


def _reject_trajectory(request: PlayRequest, start_record: Record) -> Trajectory:
    raise InputError(f"{request.robot} plays no paths")


@dataclass(frozen=True)
class LoopSpec:
    """Building one compiles nothing.

    `status_query`, `queries` and `check_setpoint` run in the supervisor, which must never wait for numba, so they
    call no kernels.
    """

    record_dtype: np.dtype
    """Built from a subclass of `TickHeader`."""
    make_step: Callable[[], Step]
    stale_timeout_s: float
    """The age at which an unchanged reading is a fault."""
    driver_factory: Callable[[Setup], Driver] = make_driver
    published_topics: tuple[str, ...] = ()
    """Fields of the record that other loops may read."""
    subscriptions: tuple[Subscription, ...] = ()
    truth_dtype: np.dtype | None = None
    """The record of the ring `truth/DEVICE`, which a simulated or emulated plant writes."""
    extra_rings: tuple[RingSpec, ...] = ()
    """Any other rings that its driver or its kind's `SupervisorExtension` uses."""
    status_query: RecordQuery | None = None
    """Its response is a dictionary of the plain values that status shows."""
    queries: Mapping[str, RecordQuery] = field(default_factory=dict)
    check_setpoint: Callable[[StreamRequest], None] = _reject_setpoint
    """Raises `InputError` for a finite setpoint that the robot cannot take."""
    plan_trajectory: Callable[[PlayRequest, Record], Trajectory] = _reject_trajectory
    """Parses and checks a path, given the latest record. It runs in a worker process, so it may be slow."""
    is_holding_force: Callable[[Record], bool] | None = None
    """Returns whether the latest record shows that a desired force is reached. None if contact is not allowed."""
    preview_interval_s: float | None = None
    """The time between the points of the record's `path_preview`, if it has that field."""
    tunable_keys: tuple[str, ...] = ()
    """Rig keys or tables that can change while the robot is not ENABLED. The step is then rebuilt."""
    calibration_keys: tuple[str, ...] = ()
    """Rig keys that name calibration files, which change only while DISABLED. A real driver is then rebuilt too."""

    @property
    def setpoint_dtype(self) -> np.dtype:
        return self.record_dtype["setpoint"] if "setpoint" in (self.record_dtype.names or ()) else SETPOINT

    @property
    def segment_dtype(self) -> np.dtype:
        return self.record_dtype["segment"] if "segment" in (self.record_dtype.names or ()) else SEGMENT


def make_loop_spec(rig: Rig, loop_name: str) -> LoopSpec:
    config = rig.get_loops()[loop_name]
    return load_kind(config.kind).make_loop_spec(rig, config)


def make_schedule(rig: Rig, loop_name: str) -> Schedule:
    kinds = {name: load_kind(config.kind) for name, config in rig.get_loops().items()}
    spinning_names = [name for name, kind in kinds.items() if kind.SPINS]
    spinning_index = spinning_names.index(loop_name) if loop_name in spinning_names else None
    return Schedule(kinds[loop_name].PRIORITY, spinning_index, len(spinning_names))
