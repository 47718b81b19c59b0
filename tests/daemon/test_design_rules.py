"""Cross-cutting checks for defects that are common in robot daemons."""

import contextlib
import gc
import os
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import zmq

from steadyhand import Client, NoDaemon, Refused
from steadyhand.daemon.loop.step import STREAMED
from steadyhand.daemon.supervisor.server import dispatch
from steadyhand.daemon.system import realtime
from steadyhand.models.continuum.student import DEFAULT_MODEL_PATH
from steadyhand.models.network.model_file import read_model
from steadyhand.models.network.session import open_session
from steadyhand.tools import launch

ROOT = Path(__file__).parents[2]


def find_matching_sources(pattern):
    """Return the paths of the daemon's source files that match `pattern`."""
    paths = (path for directory in ("daemon", "hal", "models") for path in (ROOT / directory).rglob("*.py"))
    return {str(path.relative_to(ROOT)) for path in paths if re.search(pattern, path.read_text())}


def read_true_bend(watch):
    return watch.read()["joints"][:, :2] @ [1, 1j]


def test_jitter_below_one_period_skips_no_tick(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-lab")
    random = np.random.default_rng(0)
    lab = virtual_lab.client()
    lab.enable()
    watches = {loop: lab.watch(loop) for loop in ("continuum", "arm", "stylus", "tissue")}
    for _ in range(200):
        for loop in watches:
            runner = virtual_lab.runners[loop]
            wake_ns = runner.deadline_ns + random.uniform(0, 0.95) * runner.period_ns
            virtual_lab.stall_loop(loop, (wake_ns - virtual_lab.clock.now_ns()) / 1e9)
        virtual_lab.run(0.0013)
    for loop, watch in watches.items():
        ticks = watch.read()
        assert (ticks["now_ns"] > ticks["due_ns"]).any()
        assert set(np.diff(ticks["due_ns"]).tolist()) == {virtual_lab.runners[loop].period_ns}
    assert lab.status().state == "ENABLED"


def test_wall_clock_is_used_only_for_output_timestamps():
    wall_clock = r"time\.time(_ns)?\b|from time import|datetime\.(utc)?now|CLOCK_REALTIME"
    assert find_matching_sources(wall_clock) == {
        "daemon/supervisor/server/publisher.py",
        "daemon/recording/store.py",
        "daemon/recording/writer.py",
    }


def test_garbage_is_collected_only_explicitly_and_frozen_objects_are_not_scanned():
    class Cycle:
        def __init__(self):
            self.itself = self

    old = Cycle()
    try:
        realtime.freeze_heap()
        garbage = [weakref.ref(Cycle()) for _ in range(5000)]
        assert all(reference() for reference in garbage)
        assert not any(scanned is old for scanned in gc.get_objects())
        realtime.collect_garbage(0)
        assert not any(reference() for reference in garbage)
    finally:
        gc.unfreeze()
        gc.enable()


@pytest.mark.processes
@pytest.mark.slow
def test_each_loop_has_own_process_and_reports_realtime_status():
    with launch.run_daemon("sim-lab", ["daemon.watchdog_s=10", "recording.enabled=false"]) as daemon:
        with Client(daemon.endpoint, timeout_s=30) as lab:
            loops = lab.status().loops.values()
        assert len({daemon.process.pid, *(loop.pid for loop in loops)}) == 6
        for loop in loops:
            assert {"priority", "cores", "memory"} <= set(loop.realtime)
            assert (os.sched_getscheduler(loop.pid) == os.SCHED_FIFO) == ("SCHED_FIFO" in loop.realtime["priority"])


def test_denied_priority_names_required_limit(monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", raise_permission_error)
    assert "LimitRTPRIO=80" in realtime.raise_priority(realtime.MAX_PRIORITY)


def test_reselected_controller_does_not_resume_old_goal(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    for controller, goal in (("sdre", 0.6), ("network", -0.4), ("sdre", 0.1)):
        lab.continuum.move_jp([0, goal]).wait()
        watch = lab.watch("truth/continuum")
        lab.pause()
        lab.tune({"continuum.control.controller": controller})
        lab.resume()
        lab.sleep(0.5)
        assert lab.status().loops["continuum"].detail["controller"] == controller
        assert np.abs(read_true_bend(watch) - goal).max() < 0.01


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize("failure", ["frozen encoders", "silent"])
def test_windup_before_fault_causes_no_transient_on_enable(make_virtual_lab, rig, failure):
    virtual_lab = make_virtual_lab(rig)
    lab = virtual_lab.client()
    lab.enable()
    lab.continuum.move_jp([1, 0.8], duration_s=2)
    lab.sleep(1.2)
    virtual_lab.driver("continuum").fail(failure)
    lab.sleep(1)
    assert lab.status().state == "FAULT"
    virtual_lab.driver("continuum").fail(None)
    lab.sleep(30)  # until the backbone's oscillation decays
    watch = lab.watch("truth/continuum")
    lab.enable()
    lab.sleep(1)
    bend = read_true_bend(watch)
    assert np.abs(bend - bend[0]).max() < 0.01
    assert lab.status().state == "ENABLED"


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize("zeros", [[4096, 0, 0], [0, -4096, 0], [4096, -2048, -2048], [0, 0, 10**9]])
def test_multi_turn_encoder_offset_faults_without_motion(make_virtual_lab, rig, zeros):
    lab = make_virtual_lab(rig, f"continuum.sim.zero_counts={zeros}").client()
    watch = lab.watch("truth/continuum")
    with contextlib.suppress(Refused):  # some offsets fault on the first tick, others once the tendons should be taut
        lab.enable()
    lab.sleep(6)
    assert "calibrat" in lab.status().robots["continuum"].fault.remedy
    assert np.abs(read_true_bend(watch)).max() < 0.02


def test_only_latest_of_queued_setpoints_is_applied(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    lab.sleep(0.5)
    watch = lab.watch("continuum")
    for bend in np.linspace(1, 0.01, 200):  # no time passes between these
        lab.continuum.servo_jp([0, bend])
    lab.sleep(0.5)
    ticks = watch.read()
    assert np.count_nonzero(ticks["events"] & STREAMED) == 1
    assert ticks["setpoint_bend"][:, 0].max() == pytest.approx(0.01, abs=0.001)


@pytest.mark.processes
def test_dropped_request_raises_and_is_not_retried(make_virtual_lab, tmp_path):
    virtual_lab = make_virtual_lab("sim-continuum")
    endpoint = f"ipc://{tmp_path}/lossy"
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.linger = 0
        socket.rcvtimeo = 30_000
        socket.bind(endpoint)

        def drop_first_request_and_serve_second():
            socket.recv_multipart()
            identity, message = socket.recv_multipart()
            connection = virtual_lab.supervisor.connect_client()
            dispatch.dispatch_message(
                virtual_lab.dispatcher, connection, message, b"", lambda reply: socket.send_multipart([identity, reply])
            )

        server = threading.Thread(target=drop_first_request_and_serve_second)
        server.start()
        with Client(endpoint, timeout_s=3) as lab, pytest.raises(NoDaemon, match="lost"):
            lab.enable()
        server.join()
    assert virtual_lab.client().status().state == "DISABLED"


def test_every_onnxruntime_session_has_one_thread_that_does_not_spin():
    assert find_matching_sources(r"InferenceSession\(") == {"models/network/session.py"}
    options = open_session(read_model(DEFAULT_MODEL_PATH, "controller")).get_session_options()
    assert options.intra_op_num_threads == options.inter_op_num_threads == 1
    for pool in ("intra_op", "inter_op"):
        assert options.get_session_config_entry(f"session.{pool}.allow_spinning") == "0"
