"""The safety rules, one at a time, on the virtual clock."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from steadyhand import Refused
from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.messages import OperateRequest, PingRequest
from steadyhand.daemon.loop.step import HALTED

# An independent copy of the design's transition table. None means that the verb is refused.
EXPECTED_TRANSITIONS = {
    "DISABLED": {"enable": "ENABLED", "pause": "DISABLED", "stop": "DISABLED", "resume": None, "disable": "DISABLED"},
    "ENABLED": {"enable": "ENABLED", "pause": "PAUSED", "stop": "PAUSED", "resume": "ENABLED", "disable": "DISABLED"},
    "PAUSED": {"enable": "ENABLED", "pause": "PAUSED", "stop": "PAUSED", "resume": "ENABLED", "disable": "DISABLED"},
    "FAULT": {"enable": "ENABLED", "pause": "FAULT", "stop": "FAULT", "resume": None, "disable": "DISABLED"},
}


def get_states(lab):
    return {name: robot.state for name, robot in lab.status().robots.items()}


@pytest.mark.parametrize("initial_state", EXPECTED_TRANSITIONS)
@pytest.mark.parametrize("verb", EXPECTED_TRANSITIONS["FAULT"])
def test_every_verb_in_every_state(make_virtual_lab, initial_state, verb):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    if initial_state != "DISABLED":
        lab.enable()
    if initial_state == "PAUSED":
        lab.pause()
    if initial_state == "FAULT":
        virtual_lab.driver("continuum").fail("unplugged")
        lab.sleep(0.02)
        virtual_lab.driver("continuum").fail(None)
    assert lab.status().state == initial_state
    if EXPECTED_TRANSITIONS[initial_state][verb] is None:
        with pytest.raises(Refused, match="enable it"):
            getattr(lab, verb)()
    else:
        getattr(lab, verb)()
    lab.sleep(0.05)
    expected_state = EXPECTED_TRANSITIONS[initial_state][verb] or initial_state
    assert lab.status().state == expected_state
    assert lab.newest("continuum")["powered"] == (expected_state in ("ENABLED", "PAUSED"))


def test_nothing_is_powered_at_start_and_nothing_moves_on_enable(make_virtual_lab):
    lab = make_virtual_lab("sim-lab").client()
    truths = [lab.watch(f"truth/{robot}") for robot in ("continuum", "arm", "tissue")]
    lab.sleep(0.5)
    assert lab.status().state == "DISABLED"
    assert not lab.newest("continuum")["command"]["tension_n"].any()
    with pytest.raises(Refused, match="DISABLED: enable it first"):
        lab.continuum.move_jp([0, 0.3])
    lab.enable()
    lab.sleep(1.5)
    for truth in truths:
        assert np.ptp(truth.read()["marker_m"], axis=0).max() < 1e-4


@pytest.mark.parametrize("failure", ["unplugged", "silent"])
def test_enable_is_refused_until_failure_is_cleared(make_virtual_lab, failure):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    virtual_lab.driver("continuum").fail(failure)
    lab.sleep(0.3)
    assert lab.status().robots["continuum"].fault.remedy
    with pytest.raises(Refused, match="continuum was not enabled"):
        lab.enable()
    assert lab.status().state == "FAULT"
    virtual_lab.driver("continuum").fail(None)
    lab.enable()
    assert lab.continuum.move_jp([0, 0.2]).wait()
    assert lab.status().robots["continuum"].fault is None


@pytest.mark.parametrize(("loop", "robot"), [("servo", "arm"), ("stylus", "arm"), ("tissue", "tissue")])
def test_fault_affects_one_robot_and_pauses_others(make_virtual_lab, loop, robot):
    virtual_lab = make_virtual_lab("sim-lab")
    lab = virtual_lab.client()
    lab.enable()
    goal = lab.continuum.move_jp([0, 1.0], duration_s=5)
    driver = virtual_lab.driver(loop)
    getattr(driver, "camera", driver).fail("unplugged")
    with pytest.raises(Refused, match=f"paused by a fault of {robot}"):
        goal.wait()
    assert get_states(lab) == {"continuum": "PAUSED", "arm": "PAUSED", "tissue": "PAUSED", robot: "FAULT"}


@pytest.mark.parametrize("failure", ["kill", "stall"])
@pytest.mark.parametrize("loop", ["continuum", "servo"])
def test_failed_loop_pauses_other_robots_within_100_ms_and_restarts_in_fault(make_virtual_lab, loop, failure):
    virtual_lab = make_virtual_lab("sim-lab")
    lab = virtual_lab.client()
    lab.enable()
    virtual_lab.kill_loop(loop) if failure == "kill" else virtual_lab.stall_loop(loop, 10)
    lab.sleep(0.1)
    robot = "arm" if loop == "servo" else loop
    assert get_states(lab) == {"continuum": "PAUSED", "arm": "PAUSED", "tissue": "PAUSED", robot: "FAULT"}
    assert f"the {loop} loop" in lab.status().robots[robot].fault.cause
    lab.sleep(0.2)
    assert not lab.newest(loop)["powered"]
    lab.enable()
    assert set(get_states(lab).values()) == {"ENABLED"}


def test_stop_reaches_each_loop_on_its_next_tick_and_resume_only_holds(make_virtual_lab):
    lab = make_virtual_lab("sim-lab").client()
    lab.enable()
    lab.sleep(0.5)
    goals = [lab.continuum.move_jp([0, 1.2]), lab.arm.follow(), lab.tissue.play()]
    lab.sleep(0.4)
    watches = [lab.watch(loop) for loop in ("continuum", "arm", "tissue")]
    lab.stop()
    lab.resume()
    lab.sleep(1.0)
    for watch, goal in zip(watches, goals, strict=True):
        assert watch.read()[0]["events"] & HALTED
        with pytest.raises(Refused, match="stopped"):
            goal.wait()
    truths = [lab.watch(f"truth/{robot}") for robot in ("continuum", "arm", "tissue")]
    lab.sleep(0.5)
    for truth in truths:
        assert np.ptp(truth.read()["marker_m"], axis=0).max() < 2e-4


def test_robot_has_one_owner_whose_disconnection_stops_motion(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    first = virtual_lab.client()
    second = virtual_lab.client()
    first.enable()
    first.continuum.move_jp([0, 1.2], duration_s=4)
    for command in (second.continuum.move_jp, second.continuum.servo_jp):
        with pytest.raises(Refused, match="another client"):
            command([0, 0])
    second.sleep(2)
    first.close()
    second.sleep(3)
    assert 0.2 < second.continuum.measured_js().position[1] < 0.8
    assert second.continuum.move_jp([0, 0.1]).wait()


def test_refused_command_takes_no_ownership_and_keeps_active_goal(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    first = virtual_lab.client()
    second = virtual_lab.client()
    first.enable()
    with pytest.raises(Refused):
        first.continuum.move_jp([0, 9])
    goal = second.continuum.move_jp([0, 0.5])
    for invalid_goal in ([0, 9], [0, float("nan")], [1, 2, 3], [[0, 1]], "up"):
        with pytest.raises(Refused):
            second.continuum.move_jp(invalid_goal)
    with pytest.raises(Refused, match="no robot 'arm'"):
        second.arm.follow()
    assert goal.wait()


def test_newer_goal_replaces_older_goal(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    time_s = np.arange(0, 9, 0.001)  # more segments than the ring holds
    path = np.column_stack([time_s, 0 * time_s, 0.3 + 0.1 * np.sin(time_s)])
    first = lab.continuum.play(path)
    assert not first.wait(1.0)
    second = lab.continuum.play(path)
    with pytest.raises(Refused, match="replaced"):
        first.wait()
    assert second.wait()
    assert lab.continuum.measured_js().position[1] == pytest.approx(path[-1, 2], abs=2e-3)


def test_overrun_skips_and_counts_ticks_and_keeps_phase(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    lab.reset_timing()
    watch = lab.watch("continuum")
    virtual_lab.stall_loop("continuum", 0.0055)
    lab.sleep(0.3)
    ticks = watch.read()
    loop = lab.status().loops["continuum"]
    assert loop.missed == ticks["missed"].sum() == 4
    assert loop.lateness_us.max == 4500
    assert set(np.diff(ticks["due_ns"]).tolist()) == {1_000_000}
    assert lab.status().state == "ENABLED"


def test_partial_command_of_raising_step_is_not_sent(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    lab.continuum.move_jp([0, 0.8]).wait()

    def write_nan_and_raise(record):
        record["command"]["tension_n"] = np.nan
        raise ZeroDivisionError

    watch = lab.watch("continuum")
    held_n = lab.newest("continuum")["command"]["tension_n"]
    virtual_lab.runners["continuum"].step.compute_command = write_nan_and_raise
    lab.sleep(2.5)
    sent_n = watch.read()["command"]["tension_n"]
    assert "ZeroDivisionError" in lab.status().robots["continuum"].fault.cause
    assert np.abs(sent_n - held_n).max() < 0.5
    assert lab.newest("truth/continuum")["joints"][:2] == pytest.approx([0.8, 0], abs=0.005)


def test_uncalibrated_real_device_enables_only_in_calibration_mode(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    virtual_lab.driver("continuum").SIMULATED = False
    with pytest.raises(Refused, match="driver sets no identity"):
        lab.enable()
    virtual_lab.driver("continuum").identity = "bus 7"
    with pytest.raises(Refused, match="is bus 7, and it has no calibration"):
        lab.enable()
    virtual_lab.runners["continuum"].step.calibrated_for = "bus 8"
    with pytest.raises(Refused, match="made for bus 8"):
        lab.enable()
    assert lab.status().state == "DISABLED"
    lab.enable(calibrating=True)
    assert lab.status().robots["continuum"].calibrating
    with pytest.raises(Refused, match="disable continuum before"):
        lab.enable()


def test_tuning_requires_pause_and_is_bumpless(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    lab.continuum.move_jp([1, 0.6]).wait()
    with pytest.raises(Refused, match="pause continuum"):
        lab.tune({"continuum.control.controller": "sdre"})
    lab.pause()
    truth = lab.watch("truth/continuum")
    lab.tune({"continuum.control.controller": "sdre", "continuum.control.bandwidth_hz": np.float64(8)})
    lab.sleep(0.5)
    assert np.ptp(truth.read()["joints"], axis=0).max() < 2e-3
    assert lab.status().loops["continuum"].detail["controller"] == "sdre"
    assert lab.rig()["continuum"]["control"]["bandwidth_hz"] == 8


def test_invalid_tuning_changes_nothing(make_virtual_lab, tmp_path):
    lab = make_virtual_lab("sim-lab").client()
    lab.enable()
    lab.pause()
    original_rig = lab.rig()
    (tmp_path / "junk.onnx").write_text("junk")
    (tmp_path / "c.toml").write_text("format = 1")
    for settings, expected in [
        ({"continuum.rate_hz": 500}, "needs a restart"),
        ({"continuum.control.bandwith_hz": 5}, "did you mean continuum.control.bandwidth_hz"),
        ({"continuum.control.bandwidth_hz": -5}, "must be greater"),
        ({"servo.predictor": "mine.py:Mine"}, "name a class in the rig"),
        ({"servo": {"predictor": "os:system"}}, "name a class in the rig"),
        ({"continuum.control.bandwidth_hz": 5, "servo.predictor": tmp_path / "junk.onnx"}, "junk.onnx"),
        ({"continuum.calibration": tmp_path / "c.toml"}, "only while DISABLED"),
    ]:
        with pytest.raises(Refused, match=expected):
            lab.tune(settings)
    lab.sleep(0.01)
    assert lab.rig() == original_rig
    assert lab.status().loops["continuum"].detail["bandwidth_hz"] != 5
    assert lab.status().state == "PAUSED"


def test_invalid_track_is_refused_and_active_track_continues(make_virtual_lab, tmp_path):
    lab = make_virtual_lab("sim-teleop").client()
    lab.enable()
    goal = lab.tissue.play(duration_s=2)
    (tmp_path / "notes.csv").write_text("t,x,y,z\n0,1,2,3\n0.04,one,2,3\n")
    for name in ("notes.csv", "absent.csv"):
        with pytest.raises(Refused, match=name):
            lab.tissue.play(tmp_path / name)
    assert goal.wait()


def test_enable_from_disconnected_client_powers_nothing(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-teleop")  # where enabling waits for the camera's first frame
    connection = virtual_lab.supervisor.connect_client()
    replies = []
    virtual_lab.dispatcher.handle_request(
        OperateRequest(verb="enable", robot="arm"), connection, lambda result, error: replies.append(error)
    )
    virtual_lab.supervisor.disconnect_client(connection)
    virtual_lab.run(1.0)
    assert replies == ["arm was not enabled: the client disconnected."]
    assert not virtual_lab.client().newest("arm")["powered"]


def test_loop_shutdown_is_reported_as_fault_before_exit(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    virtual_lab.runners["continuum"].begin_shutdown()
    lab.sleep(0.02)
    assert "received SIGTERM" in lab.status().robots["continuum"].fault.cause


def test_waiting_ping_fails_if_no_request_is_pending(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    replies = []
    virtual_lab.dispatcher.handle_request(
        PingRequest(waiting=True), virtual_lab.supervisor.connect_client(), lambda result, error: replies.append(error)
    )
    assert "no request" in replies[0]


def test_slow_retune_is_allowed_and_stall_during_it_is_detected(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    runner = virtual_lab.runners["continuum"]
    pending_future = Future()
    lab.enable()
    lab.pause()
    runner.environment = replace(runner.environment, run_in_background=lambda job: pending_future)
    start_ns = virtual_lab.clock.now_ns()
    stalled_ns = []

    def stall_after_ten_seconds():
        if not stalled_ns and virtual_lab.clock.now_ns() > start_ns + 10e9:
            assert lab.status().state == "PAUSED"
            stalled_ns.append(virtual_lab.clock.now_ns())
            virtual_lab.stall_loop("continuum", 600)

    virtual_lab.poll_callbacks.append(stall_after_ten_seconds)
    with pytest.raises(Refused, match="loop exited before it responded"):
        lab.tune({"continuum.control.controller": "sdre"})
    assert virtual_lab.clock.now_ns() - stalled_ns[0] < 3.2e9
    assert lab.status().robots["continuum"].fault.cause == "the continuum loop stalled"


@pytest.mark.parametrize(("tick_s", "state"), [(0.065, "ENABLED"), (0.095, "FAULT")])
def test_watchdog_excludes_slow_loops_sleep_from_tick_duration(make_virtual_lab, tick_s, state):
    virtual_lab = make_virtual_lab("sim-teleop")
    lab = virtual_lab.client()
    step = virtual_lab.runners["servo"].step
    lab.enable()

    def run_one_slow_tick(record):
        del step.compute_command
        virtual_lab.stall_loop("servo", tick_s)  # while the supervisor and the other loops keep running
        virtual_lab.run(tick_s - 1e-6)
        raise Finished

    class Finished(BaseException):
        pass

    step.compute_command = run_one_slow_tick
    with pytest.raises(Finished):
        lab.sleep(0.05)
    assert lab.status().robots["arm"].state == state


def test_tuned_rig_is_validated_outside_supervisor(make_virtual_lab, monkeypatch):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    failed_future = Future()
    failed_future.set_exception(InputError("checked elsewhere"))
    monkeypatch.setattr(virtual_lab, "submit_job", lambda *job: failed_future)
    with pytest.raises(Refused, match="checked elsewhere"):
        lab.tune({"continuum.control.bandwith_hz": 3})
    monkeypatch.undo()
    lab.tune({"continuum.control.bandwidth_hz": np.longdouble(8)})
    assert lab.rig()["continuum"]["control"]["bandwidth_hz"] == 8


def test_tune_refuses_driver_without_importing_it(make_virtual_lab):
    with pytest.raises(Refused, match=r"continuum\.driver needs a restart"):
        make_virtual_lab("sim-continuum").client().tune({"continuum.driver": "some-entry-point"})
