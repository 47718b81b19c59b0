import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.configs.arms import StylusConfig
from steadyhand.daemon.ipc.contact_topic import ContactPhase
from steadyhand.daemon.ipc.subscriptions import TopicState
from steadyhand.daemon.kinds.stylus.step import ContactStylusStep
from steadyhand.hal.records import allocate_record

RATE_HZ = 100


class StylusHarness:
    """The step alone, with an arm that reports a surface across the world's x at the offset 0."""

    def __init__(self, stiffness_n_m=200, **settings):
        self.step = ContactStylusStep(StylusConfig(rate_hz=RATE_HZ, **settings))
        self.record = record = allocate_record(self.step.DTYPE)[0]
        record["reading"]["rotation"] = np.eye(3)
        record["reading"]["buttons"] = 1
        record["guide"]["engaged_ns"] = 1
        record["guide"]["walls"]["lower_m"] = -1
        record["guide"]["walls"]["upper_m"] = 1
        self.contact = record["contact"]
        self.contact["engaged_ns"] = 1
        self.contact["phase"] = ContactPhase.TOUCHING
        self.contact["axis"] = 1, 0, 0
        self.contact["stiffness_n_m"] = stiffness_n_m
        self.step.start(record)
        self.run(0.6)

    def run(self, duration_s, hand_step_m=(0, 0, 0)):
        tick_count = round(duration_s * RATE_HZ)
        for _ in range(tick_count):
            self.record["due_ns"] += 10**9 // RATE_HZ
            self.record["reading"]["position_m"] += np.divide(hand_step_m, tick_count)
            self.step.compute_command(self.record)
            self.step.limit_command(self.record)
        return self.record["command"]["force_n"].copy()


@given(stiffness_n_m=st.floats(50, 20_000), hand_m=st.floats(-0.02, 0.02), force_scale=st.floats(0, 1))
def test_force_is_scaled_spring_within_stiffness_and_force_limits(stiffness_n_m, hand_m, force_scale):
    force_n = StylusHarness(stiffness_n_m, force_scale=force_scale).run(0.2, (hand_m, 0, 0))
    expected_n = min(0.8, min(250, force_scale * 0.2 * stiffness_n_m) * max(0, hand_m))
    assert force_n == pytest.approx([-expected_n, 0, 0], abs=1e-4)


def test_force_is_in_stylus_frame():
    force_n = StylusHarness(yaw_rad=np.pi / 2).run(0.2, (0, -0.02, 0))
    assert force_n == pytest.approx([0, 0.25 * 200 * 0.004, 0], abs=1e-4)


@pytest.mark.parametrize("cause", ["stale", "withdrawing", "other follow", "released"])
def test_force_fades_out(cause):
    harness = StylusHarness()
    initial_n = harness.run(0.2, (0.02, 0, 0))[0]
    harness.record["contact_state"] = TopicState.STALE if cause == "stale" else TopicState.OK
    harness.contact["phase"] += 2 * (cause == "withdrawing")
    harness.contact["engaged_ns"] += cause == "other follow"
    harness.record["reading"]["buttons"] = cause != "released"
    assert 0.5 < harness.run(0.01)[0] / initial_n < 1
    assert harness.run(0.4) == pytest.approx([0, 0, 0], abs=1e-4)


def test_held_force_is_felt_after_link_delay():
    harness = StylusHarness(0, link={"delay_s": 0.2})
    harness.contact["desired_force_n"] = 2
    assert not harness.run(0.19).any()
    assert harness.run(0.5) == pytest.approx([-0.5, 0, 0], abs=1e-3)
