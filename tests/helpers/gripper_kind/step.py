from typing import TypedDict

import numpy as np

from steadyhand.daemon.api.messages import JointStateReply
from steadyhand.daemon.loop.spec import LoopSpec, RecordQuery
from steadyhand.daemon.loop.step import Step, TickHeader
from steadyhand.hal.driver import Driver
from steadyhand.models.record_fields import Float64, Int64, build_dtype


class GripperReading(TypedDict):
    stamp_ns: Int64
    width_m: Float64


class GripperCommand(TypedDict):
    width_m: Float64


class GripperRecord(TickHeader):
    reading: GripperReading
    command: GripperCommand


class SimGripper(Driver):
    KINDS = ("gripper",)
    SIMULATED = True
    width_m = 0.0

    def open(self): ...

    def enable(self): ...

    def close(self): ...

    def read(self, now_ns, reading):
        reading["stamp_ns"] = now_ns
        reading["width_m"] = self.width_m

    def write(self, now_ns, command):
        self.width_m = float(command["width_m"])

    def safe(self, now_ns, command, first):
        return True


class GripperStep(Step):
    def __init__(self, config):
        self._max_step_m = config.speed_m_s / config.rate_hz

    def estimate_state(self, record): ...

    def start(self, record):
        self._goal_m = float(record["reading"]["width_m"])

    def halt_motion(self, record):
        self.start(record)

    def accept_goal(self, goal, record):
        self._goal_m = goal.goal[0]

    def compute_command(self, record):
        record["command"]["width_m"] = self._goal_m
        record["busy"] = record["reading"]["width_m"] != self._goal_m

    def limit_command(self, record):
        width_m = record["reading"]["width_m"]
        bounds_m = width_m - self._max_step_m, width_m + self._max_step_m
        record["command"]["width_m"] = np.clip(record["command"]["width_m"], *bounds_m)


def make_loop_spec(config):
    query = RecordQuery(
        ("command.width_m", "reading.width_m"), lambda _, width_m: JointStateReply(0.0, [width_m], [0.0])
    )
    return LoopSpec(
        build_dtype(GripperRecord),
        lambda: GripperStep(config),
        stale_timeout_s=0.1,
        status_query=RecordQuery(("reading.width_m",), lambda width_m: {"width_m": width_m}),
        queries={"measured_js": query},
    )
