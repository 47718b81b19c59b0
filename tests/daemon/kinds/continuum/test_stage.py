"""A fast insertion stage with late or frozen samples, against the plant's true state. Only friction holds a stage."""

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness

STAGE = "continuum.insertion={min_m=-0.015, max_m=0.015, speed_m_s=0.25, acceleration_m_s2=10}"
MOTORS = "continuum.motors={counts_per_turn=16384, inertia_kg_m2=2e-6, damping_nms=1e-4, friction_nm=0.001}"
MAX_M = 0.015
MAX_OVERTRAVEL_M = 0.002


@pytest.fixture(params=[0.8, 1.2], ids=["less friction", "more friction"])
def harness(make_virtual_lab, request):
    return ContinuumHarness(make_virtual_lab, STAGE, MOTORS, f"continuum.sim.friction_factor={request.param}")


def stream_insertion(harness, start_m, speed_m_s, duration_s):
    for time_s in np.arange(0, duration_s, 0.01):
        if harness.fault_cause:
            return
        harness.robot.servo_jp([0, 0, min(start_m + speed_m_s * time_s, MAX_M)])
        harness.client.sleep(0.01)


@pytest.mark.parametrize("start_m", [0.0, 0.0145])
def test_frozen_encoder_does_not_wind_up_a_slow_stage(harness, start_m):
    harness.robot.move_jp([0, 0, start_m]).wait()
    trace = harness.start_trace()
    harness.driver.fail("frozen encoders")
    stream_insertion(harness, start_m, 0.001, 0.8)
    insertions_m = trace.collect_records(0.3).truth["joints"][:, 2]
    assert "no encoder turns" in harness.fault_cause
    assert insertions_m.max() < min(start_m + 0.005, MAX_M + MAX_OVERTRAVEL_M)


def test_slow_stage_breaks_away_near_its_end_without_a_fault(harness):
    harness.robot.move_jp([0, 0, 0.014]).wait()
    trace = harness.start_trace()
    stream_insertion(harness, 0.014, 0.001, 1.2)
    insertions_m = trace.collect_records(0.01).truth["joints"][:, 2]
    assert not harness.fault_cause
    assert insertions_m[-1] == pytest.approx(MAX_M, abs=2e-4)
    assert insertions_m.max() < MAX_M + 3e-4


@pytest.mark.parametrize("gap_s", [0.012, 0.025])
def test_stage_keeps_its_travel_and_speed_through_repeated_stalls(harness, gap_s):
    harness.robot.move_jp([0, 0, -MAX_M]).wait()
    trace = harness.start_trace()
    harness.robot.move_jp([0, 0, MAX_M], duration_s=0.6)
    for _ in range(round(0.8 / gap_s)):
        harness.virtual_lab.stall_loop("continuum", gap_s)
        harness.client.sleep(gap_s + 0.004)
    truth = trace.collect_records(0.5).truth
    insertions_m = truth["joints"][:, 2]
    assert not harness.fault_cause
    assert insertions_m.max() < MAX_M + MAX_OVERTRAVEL_M
    assert np.abs(np.diff(insertions_m) / np.diff(truth["stamp_ns"])).max() * 1e9 < 0.25
    assert insertions_m[-1] == pytest.approx(MAX_M, abs=2e-4)


@pytest.mark.parametrize("distance_m", [0.008, 0.004])
def test_stall_while_approaching_the_end_keeps_the_travel(harness, distance_m):
    harness.robot.move_jp([0, 0, -MAX_M]).wait()
    trace = harness.start_trace()
    while harness.plant.insertion_m < MAX_M - distance_m:
        harness.robot.servo_jp([0, 0, MAX_M])
        harness.client.sleep(0.002)
    harness.virtual_lab.stall_loop("continuum", 0.06)
    assert trace.collect_records(0.4).truth["joints"][:, 2].max() < MAX_M + MAX_OVERTRAVEL_M
