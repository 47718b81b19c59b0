"""The limits of contact mode and the withdrawal, judged by the plant's true state."""

import numpy as np
import pytest
from helpers.contact_bench import FAST_APPROACH, ContactBench, make_settings

from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.arm import contact_step

CLEARANCE_M = 0.02


def make_failure(device, kind):
    return lambda bench, goal: bench.driver(device).fail(kind)


def stream_setpoint(bench, goal):
    bench.arm.servo_cp(bench.arm.setpoint_cp().position)


# By name: what happens, the text of the goal's error, and the time in s within which the force is zero.
EVENTS = {
    "stop": (lambda bench, goal: bench.client().stop(), "stopped by", 0.4),
    "disable": (lambda bench, goal: bench.user.disable(), "disabled by", 0.4),
    "shutdown": (lambda bench, goal: bench.runners["arm"].begin_shutdown(), "SIGTERM", 0.4),
    "lost client": (lambda bench, goal: bench.user.close(), None, 0.4),
    "silent sensor": (make_failure("sensor", "silent"), "sensor's reading is stale", 0.5),
    "hidden tissue": (make_failure("camera", "tissue_hidden"), "lost the tissue", 0.8),
    "peer fault": (make_failure("tissue", "unplugged"), "unplugged", 0.4),
    "garbage encoders": (make_failure("arm", "garbage"), "not finite", 0.4),
    "cancel": (lambda bench, goal: goal.cancel(), "cancelled by", 0.4),
    "stream": (stream_setpoint, "replaced by a stream", 0.4),
    "garbage sensor": (make_failure("sensor", "garbage"), "sensor's reading is stale, invalid", 0.4),
    "frozen sensor": (make_failure("sensor", "frozen"), "sensor's reading is stale, invalid", 0.5),
    "killed sensor": (lambda bench, goal: bench.kill_loop("sensor"), "killed", 0.5),
    "frozen camera": (make_failure("camera", "frozen"), "tissue|camera", 0.7),
    "silent encoders": (make_failure("arm", "silent"), "nothing new", 0.6),
    "stalled loop": (lambda bench, goal: bench.stall_loop("arm", 0.15), "did not run", 0.6),
}
SLOW_EVENTS = set(EVENTS) - {"stop", "disable", "silent sensor", "hidden tissue"}


def touch_beating_tissue(*settings):
    bench = ContactBench(*FAST_APPROACH, *settings)
    bench.play_heartbeat(duration_s=12, heart_m=0.0005, breath_m=0.001)
    goal = bench.arm.hold_force(1.0)
    for _ in range(100):
        if bench.record_truth(0.1)["normal_force_n"][-1] > 0.8:
            return bench, goal
    raise AssertionError(bench.get_detail())


def assert_withdrawn(bench, release_s):
    truth = bench.record_truth(1.5)
    time_s = (truth["stamp_ns"] - truth["stamp_ns"][0]) * 1e-9
    assert not truth["normal_force_n"][time_s > release_s].any()
    retreat = truth["tip_m"][truth["depth_m"] < -0.002]
    assert np.ptp(retreat[:, :2], axis=0).max() < 0.0003
    rest = bench.record_truth(0.3)
    assert np.ptp(rest["tip_m"], axis=0).max() < 1e-5
    assert CLEARANCE_M < -rest["depth_m"].max() < CLEARANCE_M + 0.015


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_EVENTS)) for name in EVENTS]
)
def test_tool_withdraws_along_its_axis_and_then_rests(name):
    inject_event, error_text, release_s = EVENTS[name]
    bench, goal = touch_beating_tissue("daemon.watchdog_s=0.5")  # a killed loop would reset the plant
    with bench:
        inject_event(bench, goal)
        assert_withdrawn(bench, release_s)
        assert not bench.runners["arm"].record["arm_body"]["lifts_clearance"]
        if error_text:
            with pytest.raises(Refused, match=error_text):
                goal.wait(0)


def test_excess_force_withdraws_and_refuses_new_force_meanwhile():
    with ContactBench(*FAST_APPROACH, *make_settings(1000)) as bench:
        goal = bench.arm.hold_force(1.0)
        assert goal.wait(8)
        bench.client().tissue.move_cr([0, 0, 0.006], 0.3)
        with pytest.raises(Refused, match=r"exceeded arm.contact.max_force_n = 4 N"):
            for _ in range(100):
                bench.run(0.01)
                goal.wait(0)
        with pytest.raises(Refused, match="is withdrawing, because the force exceeded"):
            bench.arm.hold_force(1.1)
        assert_withdrawn(bench, 0.4)
        assert "max_force_n" in bench.get_detail()["withdrawal_cause"]


@pytest.mark.parametrize(
    ("settings", "error_text", "max_depth_m"),
    [
        (("tissue.sim.stiffness_n_m=100", "arm.contact.max_depth_m=0.005"), "max_depth_m = 0.005 m", 0.0065),
        (("arm.contact.surface_offset_m=-0.002",), "no force within", 0.0),
        (
            ("arm.contact.surface_offset_m=0.011", "arm.contact.max_approach_speed_m_s=0.02"),
            "before the surface",
            0.006,
        ),
    ],
)
def test_unexpected_depth_withdraws(settings, error_text, max_depth_m):
    with ContactBench(*FAST_APPROACH, *settings) as bench:
        goal = bench.arm.hold_force(1.0)
        assert bench.record_truth(4.5)["depth_m"].max() < max_depth_m
        with pytest.raises(Refused, match=error_text):
            goal.wait(0)


def test_bias_that_hides_force_withdraws():
    bench, goal = touch_beating_tissue()
    with bench:
        assert goal.wait(3)
        bench.run(2)
        sensor_step = bench.runners["sensor"].step
        compute_command = sensor_step.compute_command

        def compute_biased_command(record):
            compute_command(record)
            record["tool_force"]["axial_force_n"] -= 0.5

        sensor_step.compute_command = compute_biased_command
        assert_withdrawn(bench, 0.4)
        with pytest.raises(Refused, match="fell abruptly"):
            goal.wait(0)


def test_limit_stage_bounds_a_controller_that_plunges(monkeypatch):
    compute_contact_command = contact_step.compute_contact_command

    def compute_plunging_command(control, *arguments):
        control["depth_m"] = 0.08
        return compute_contact_command(control, *arguments)

    with ContactBench("tissue.sim.stiffness_n_m=100", "arm.contact.max_depth_m=0.01") as bench:
        monkeypatch.setattr(contact_step, "compute_contact_command", compute_plunging_command)
        goal = bench.arm.hold_force(1.0)
        truth = bench.record_truth(3)
        advance_m = truth["depth_m"][125:] - truth["depth_m"][:-125]  # in 0.5 s
        assert 0.008 < advance_m.max() < 0.5 * 0.02 + 0.002
        assert 0.005 < truth["depth_m"].max() < 0.012
        with pytest.raises(Refused, match="max_depth_m"):
            goal.wait(0)


def test_stop_far_from_tissue_only_brakes():
    with ContactBench() as bench:
        bench.arm.hold_force(1.0)
        bench.run(0.2)
        bench.user.stop()
        height_m = bench.record_truth(1)["tip_m"][:, 2]
        assert height_m[-1] < height_m[0] - 0.002
        assert height_m[-1] - height_m.min() < 0.0001


@pytest.mark.parametrize("failure", [pytest.param("jammed", marks=pytest.mark.slow), "unplugged"])
def test_arm_that_cannot_withdraw_does_not_jump_when_failure_clears(failure):
    bench, _ = touch_beating_tissue()
    with bench:
        bench.driver("arm").fail(failure)
        bench.user.stop()
        bench.run(0.8)
        assert bench.user.status().robots["arm"].state == "FAULT"
        bench.driver("arm").fail(None)
        assert np.ptp(bench.record_truth(0.5)["tip_m"], axis=0).max() < 0.001
        bench.arm.enable()
        bench.arm.move_jp(bench.supervisor.rig.arm.start_rad)
        truth = bench.record_truth(2)
        assert truth["normal_force_n"][0] > 0
        assert truth["depth_m"][-1] < -0.025
        assert np.ptp(truth["tip_m"][truth["depth_m"] > 0, :2], axis=0).max() < 0.0003
