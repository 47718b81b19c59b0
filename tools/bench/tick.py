"""The continuum loop's whole tick, from encoder counts to a record on its ring, holding a bend against noise."""

import functools
import itertools
import math
import struct
from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_continuous_are

from ...configs.continuum import Continuum, Control
from ...configs.service import DaemonConfig
from ...daemon.kinds.continuum.record import build_record_dtype
from ...daemon.kinds.continuum.step import ContinuumStep
from ...hal.records import allocate_record, get_field_slice
from ...hal.ring import Ring
from ...hal.tendon_rig import build_continuum_model, compute_metres_per_count, design_gains
from ...models.continuum.student import CONTROLLER_KIND, DEFAULT_MODEL_PATH
from ...models.kernel import Array, Record
from ...models.network.model_file import read_model
from ...models.network.session import BoundSession
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic
from .sdre import BANDWIDTH_HZ, DT_S, Feedback, NumpyController, make_riccati_feedback

_COUNTS = np.array([400, 25, -425])
_SENT_N = np.array([2.8, 1.7, 0.5])


def _make_tick_io() -> tuple[Record, Callable[[], None], Callable[[], object]]:
    """Return a record, a function that writes the next reading to it, and a function that publishes it on a ring."""
    record_dtype = build_record_dtype(Continuum())
    (record, memory) = allocate_record(record_dtype)
    ring = Ring("bench", record_dtype, 8000)
    ring.prefault_pages()
    record["powered"] = 1
    record["reading"]["sent_n"][:3] = _SENT_N
    counts = (_COUNTS + np.random.default_rng(0).integers(-1, 2, (997, 3))).T.tolist()
    # Packs the deadline, the unchanged rest of the header, and the reading's stamp and counts, with no Python bytecode.
    header = bytes(memory[8 : get_field_slice(record_dtype, "reading").start])
    write = functools.partial(struct.Struct(f"<q{len(header)}sq3i").pack_into, memory, 0)
    due_ns, stamp_ns = (itertools.count(10**9, round(DT_S * 1e9)) for _ in range(2))
    write_reading = map(write, due_ns, itertools.repeat(header), stamp_ns, *map(itertools.cycle, counts)).__next__
    write_reading()
    return record, write_reading, functools.partial(ring.write, 0, memory)


def _make_kernel_tick(config: Continuum) -> Callable[[], Record]:
    step: ContinuumStep[Record] = ContinuumStep(config)
    (record, write_reading, publish_record) = _make_tick_io()
    step.start(record)
    # Stay at full gain, as the peer does: past the ramp, and never at rest.
    step.schedule["age_s"] = math.inf
    step.schedule["rest_error_rad"] = math.nan

    def run_tick() -> Record:
        write_reading()
        step.compute_command(record)
        step.limit_command(record)
        publish_record()
        return record

    return run_tick


def _make_numpy_tick(config: Continuum, feedback: Feedback) -> Callable[[], Record]:
    robot = build_continuum_model(config)
    tuning = design_gains(config)
    limits = config.limits
    (record, write_reading, publish_record) = _make_tick_io()
    moment_arms_m = robot.moment_arms_m
    metres_per_count = compute_metres_per_count(config)
    zero_vector = np.zeros(2)
    to_bend = np.linalg.pinv(moment_arms_m.T) * metres_per_count
    counts = record["reading"]["counts"][:3]
    sent_n = record["reading"]["sent_n"][:3]
    tension_n = record["command"]["tension_n"]
    bend = record["bend"]
    rate = record["rate"]
    disturbance = record["disturbance_nm"]
    goal = to_bend @ counts
    controller = NumpyController(robot, tuning, feedback, goal, moment_arms_m @ sent_n)

    def run_tick() -> Record:
        write_reading()
        desired_n = controller.step(to_bend @ counts, moment_arms_m @ sent_n, goal, zero_vector, zero_vector)
        bend[:] = controller.bend
        rate[:] = controller.rate
        disturbance[:] = controller.disturbance
        if np.isfinite(desired_n).all():
            tension_n[:3] = np.minimum(np.maximum(desired_n, 0.0), limits.tension_n)
        if abs(counts.sum()) * metres_per_count > limits.slack_m or math.hypot(*bend) > limits.bend_rad:
            raise AssertionError("the benchmark's readings are within the limits")
        publish_record()
        return record

    return run_tick


def _make_onnxruntime_feedback() -> Feedback:
    session = BoundSession(read_model(DEFAULT_MODEL_PATH, CONTROLLER_KIND))
    inputs = session.input.reshape(4, 2)
    output = session.output.reshape(2)

    def compute_feedback(controller: NumpyController, error: Array, error_rate: Array) -> Array:
        x, y = controller.bend / math.hypot(*controller.bend)
        rotation = np.array([[x, -y], [y, x]])
        inputs[:] = np.array([controller.bend, controller.rate, error, error_rate]) @ rotation
        session.run()
        moment = output.copy()
        inputs[2:] = 0.0
        session.run()
        return rotation @ (moment - output)

    return compute_feedback


def _make_tick_pair(config: Continuum, feedback: Feedback) -> tuple[Callable[[], Record], Callable[[], Record]]:
    kernel_tick = _make_kernel_tick(config)
    numpy_tick = _make_numpy_tick(config, feedback)
    tensions_n = [
        [run_tick()["command"]["tension_n"].copy() for run_tick in (kernel_tick, numpy_tick)] for _ in range(300)
    ]
    kernel_n, numpy_n = np.swapaxes(tensions_n[200:], 0, 1)  # after the kernel's start-up crossfade
    np.testing.assert_allclose(kernel_n, numpy_n, atol=1e-3)
    return kernel_tick, numpy_tick


def run() -> list[BenchmarkResult]:
    network_config = Continuum(control=Control(bandwidth_hz=BANDWIDTH_HZ))
    sdre_config = Continuum(control=Control(controller="sdre", bandwidth_hz=BANDWIDTH_HZ))
    network_ticks = _make_tick_pair(network_config, _make_onnxruntime_feedback())
    peer_name = "NumPy and onnxruntime with I/O binding"
    sdre_ticks = _make_tick_pair(sdre_config, make_riccati_feedback(design_gains(sdre_config), solve_continuous_are))
    return [
        compare_periodic("tick", *network_ticks, peer_name),
        compare_periodic("tick-spinning", *network_ticks, peer_name, spin_s=DaemonConfig().spin_s),
        compare_back_to_back("tick-warm", *network_ticks, peer_name),
        compare_periodic("tick-sdre", *sdre_ticks, "NumPy and SciPy", 0.002, 100),
    ]
