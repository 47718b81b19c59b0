"""`hold_force` and touching under the stylus, judged by the plant's true force."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.contact_bench import FAST_APPROACH, ContactBench, compute_rms_error_n, make_settings

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.tools import hold_force

BASELINE = "arm.contact.feedforward=false"
SLOW = pytest.mark.slow


def hold_force_on_heartbeat(*settings, has_operator=False, duration_s=2):
    operator_settings = ("stylus.sim.motion_m=0.015",) if has_operator else ()
    with ContactBench(*FAST_APPROACH[:1], *operator_settings, *settings, has_stylus=has_operator) as bench:
        bench.play_heartbeat(seed=1, duration_s=20, heart_hz=1.5)
        goal = bench.arm.hold_force(1.0)
        assert goal.wait(15)
        truth = bench.record_truth(duration_s)
        assert goal.wait(0)
        return truth, bench.get_detail()["stiffness_n_m"]


def test_forecast_beats_force_feedback_alone_which_beats_holding_still():
    truth, _ = hold_force_on_heartbeat()
    baseline_truth, _ = hold_force_on_heartbeat(BASELINE, duration_s=5)
    baseline_error_n = compute_rms_error_n(baseline_truth, 1.0)
    assert compute_rms_error_n(truth, 1.0) < 0.15 * baseline_error_n
    assert baseline_error_n < 200 * baseline_truth["surface_m"][:, 2].std()


@pytest.mark.parametrize(
    ("stiffness_n_m", "latency_s", "has_operator"),
    [
        (2000, 0.3, False),
        pytest.param(2000, 0.3, True, marks=SLOW),
        *(
            pytest.param(*case, has_operator, marks=SLOW)
            for case in [(100, 0.04), (100, 0.3), (2000, 0.04)]
            for has_operator in (False, True)
        ),
    ],
)
def test_force_is_stable_and_stiffness_is_estimated(stiffness_n_m, latency_s, has_operator):
    truth, estimate_n_m = hold_force_on_heartbeat(*make_settings(stiffness_n_m, latency_s), has_operator=has_operator)
    assert compute_rms_error_n(truth, 1.0) / stiffness_n_m < 0.0003
    assert estimate_n_m == pytest.approx(stiffness_n_m, rel=0.07)


def test_force_changes_and_contact_ends_as_asked_and_replays_identically(tmp_path):
    with ContactBench(*FAST_APPROACH, "recording.min_free_gb=0") as bench:
        bench.user.disable()
        with record(bench, tmp_path) as recorder:
            bench.user.enable()
            bench.run(0.4)
            first_goal = bench.arm.hold_force(1.0)
            assert not first_goal.wait(0.5)
            assert first_goal.wait(6)
            assert bench.record_truth(0.1)["normal_force_n"].mean() == pytest.approx(1.0, abs=0.05)
            reset_count = bench.user.newest("servo")["order"]
            bench.user.trial("lighter")
            goal = bench.arm.hold_force(0.4)
            assert not goal.wait(0)
            assert goal.wait(3)
            assert bench.user.newest("servo")["order"] == reset_count
            detail = bench.get_detail()
            assert (detail["contact"], detail["desired_force_n"]) == ("holding", 0.4)
            assert detail["force_n"] == pytest.approx(0.4, abs=0.04)
            with pytest.raises(Refused, match="cancel that goal before a move"):
                bench.arm.move_cr([0, 0, 0.001])
            following = bench.arm.follow()
            assert bench.record_truth(1)["depth_m"][-1] < -0.02
            assert not following.wait(0)
            assert bench.get_detail()["compensating"]
            bench.arm.hold_force(1.0)
            bench.run(1)
            bench.user.stop()
            bench.user.resume()
            start_rad = bench.user.rig()["arm"]["start_rad"]
            assert bench.arm.move_jp(start_rad).wait(3)
            with pytest.raises(Refused, match="clearance"):
                bench.arm.move_cr([0, 0, -0.035])
    replay = Replay(steadyhand.load(recorder.path), "arm")
    batches = list(replay)
    assert any((batch.recorded["contact"]["phase"] == 4).any() for batch in batches)
    assert all(batch.recorded.tobytes() == batch.replayed.tobytes() for batch in batches)
    assert not replay.step_errors and not replay.skipped_tick_count


def test_stylus_touches_below_force_limit_and_steers_only_laterally_in_hold_force():
    settings = "stylus.scale=0.5", "stylus.force_scale=0", "tissue.sim.stiffness_n_m=400"
    with ContactBench(*FAST_APPROACH, *settings, has_stylus=True) as bench:
        bench.user.hand([0, 0, 0.07])
        goal = bench.arm.follow(contact=True)
        assert np.ptp(bench.record_truth(0.3)["tip_m"], axis=0).max() < 0.0002
        pressing = bench.move_hand([0, 0, 0.07], [0, 0, -0.09], 5.5)
        assert 2 < pressing["normal_force_n"].max() < 3.3
        assert not goal.wait(0)
        assert bench.arm.hold_force(1.0).wait(3)
        steering = bench.move_hand([0, 0, -0.09], [0.02, 0, -0.06], 1)
        assert steering["tip_m"][-1, 0] - steering["tip_m"][0, 0] > 0.006
        assert np.abs(steering["normal_force_n"] - 1).max() < 0.1
        bench.run(0.4)  # for the tremor filter to settle
        bench.arm.follow(contact=True)
        assert np.abs(bench.record_truth(0.6)["normal_force_n"] - 1).max() < 0.1
        assert bench.move_hand([0.02, 0, -0.06], [0.02, 0, -0.04], 0.8)["depth_m"][-1] < -0.002


def test_refusal_names_its_cause_and_moves_nothing():
    with ContactBench() as bench:
        for force_n in (0, -1, 0.1, 3.1, float("nan"), float("inf")):
            with pytest.raises(Refused, match=r"force_n must be from 0.2 N .* to 3 N"):
                bench.arm.hold_force(force_n)
        with pytest.raises(Refused, match="expected numbers"):
            bench.arm.hold_force("firm")
        with pytest.raises(Refused, match=r"needs a \[stylus\]"):
            bench.arm.follow(contact=True)
        bench.driver("sensor").fail("bias_jump")
        bench.run(0.05)
        with pytest.raises(Refused, match="zero the sensor"):
            bench.arm.hold_force(1)
        bench.driver("sensor").fail("garbage")
        bench.run(0.05)
        with pytest.raises(Refused, match="stale, invalid or not zeroed"):
            bench.arm.hold_force(1)
        assert np.ptp(bench.record_truth(0.4)["tip_m"], axis=0).max() < 1e-6


@pytest.mark.parametrize(
    ("setting", "error_text"),
    [("max_lateral_m=0.01", "axis passes 20 mm from"), ("surface_offset_m=-0.028", "is 2 mm ahead of the tip")],
)
def test_tool_must_point_at_surface(setting, error_text):
    with ContactBench(f"arm.contact.{setting}") as bench, pytest.raises(Refused, match=error_text):
        bench.arm.hold_force(1)


def test_rig_must_allow_contact_and_have_its_devices(make_teleop_lab):
    client = make_teleop_lab().client()
    client.enable()
    with pytest.raises(Refused, match="does not allow arm to touch"):
        client.arm.hold_force(1)
    with pytest.raises(InputError, match=r"arm.contact: needs a \[sensor\]"):
        load_rig("sim-teleop", ["arm.contact.max_force_n=2"])
    with pytest.raises(InputError, match=r"arm.contact: needs a \[camera\]"):
        load_rig("sim-contact").copy_with_settings({"camera": None})


def test_command_holds_force_and_withdraws(monkeypatch):
    with ContactBench(*FAST_APPROACH) as bench:
        monkeypatch.setattr(hold_force, "Client", lambda *arguments, **options: bench.client())
        result = CliRunner().invoke(hold_force.command, ["1.5", "--duration", "0.3", "--json"], catch_exceptions=False)
        assert json.loads(result.stdout)["loops"]["arm"]["detail"]["force_n"] == pytest.approx(1.5, abs=0.08)
        assert bench.record_truth(0.1)["depth_m"].max() < -0.02
