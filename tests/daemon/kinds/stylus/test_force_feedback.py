"""The simulated hand is a mass on a spring and a damper, so the stylus's force moves it, and with it the tool."""

import numpy as np
import pytest

FORCE_SCALE = 0.25
PERIOD_S = 0.02
REACTION_STEP_COUNT = 10
PRESS_S = 3.0


def press_tissue(make_virtual_lab, stiffness_n_m, latency_s, *settings, hold_s=3.0):
    """A modelled operator regulates what the hand feels to the equivalent of 1 N, 0.2 s late, and then holds still.

    Returns the stylus's records and the true contact while the hand is still.
    """
    latency = (f"arm.latency_s={latency_s}", f"arm.sim.delay_s={latency_s}")
    stiffness = f"tissue.sim.stiffness_n_m={stiffness_n_m}"
    lab = make_virtual_lab(
        "sim-contact", "stylus.sim.tremor_m=0", "stylus.rate_hz=250", stiffness, *latency, *settings
    ).client()
    lab.hand([0, 0, 0], buttons=1)
    lab.enable()
    lab.sleep(0.5)
    goal = lab.arm.follow(contact=True)
    lab.tissue.play(duration_s=60)
    lab.sleep(4)
    height_m = 0.0
    felt_n = [0.0] * REACTION_STEP_COUNT
    touching_step_count = 0
    while touching_step_count < PRESS_S / PERIOD_S:
        assert len(felt_n) < 30 / PERIOD_S
        depth_m = lab.newest("truth/sensor")["depth_m"]
        touching_step_count += depth_m > 0
        gain_m_n_s = max(0.04, 15 / stiffness_n_m * (depth_m > 0.002))  # an operator adapts to soft tissue
        pressing_m_s = gain_m_n_s * (FORCE_SCALE - felt_n[-REACTION_STEP_COUNT])
        height_m -= PERIOD_S * (0.07 if depth_m < -0.012 else pressing_m_s)
        lab.hand([0, 0, height_m], buttons=1)
        lab.sleep(PERIOD_S)
        felt_n.append(lab.newest("stylus")["command"]["force_n"][2])
    lab.sleep(2)
    watches = lab.watch("stylus"), lab.watch("truth/sensor")
    lab.sleep(hold_s)
    goal.wait(0)
    return lab, *(watch.read() for watch in watches)


def check_feedback(stylus, truth, stiffness_n_m):
    felt_n = stylus["command"]["force_n"][:, 2] / FORCE_SCALE
    beat_n = stiffness_n_m * truth["surface_m"][:, 2].std()
    print(
        f"felt {felt_n.mean():.2f} N, true {truth['normal_force_n'].mean():.2f} N,"
        f" peak {truth['normal_force_n'].max():.2f} N;"
        f" ripple {felt_n.std() * FORCE_SCALE * 1e3:.1f} mN, {felt_n.std() / beat_n:.1%} of the beat,"
        f" {felt_n.std() / truth['normal_force_n'].std():.0%} of the true ripple"
    )
    assert felt_n.mean() == pytest.approx(truth["normal_force_n"].mean(), rel=0.25)
    assert felt_n.std() < 0.05 * beat_n
    assert np.ptp(stylus["reading"]["position_m"][:, 2]) < 0.0005


def test_hand_feels_contact_without_beat_until_released(make_virtual_lab):
    lab, stylus, truth = press_tissue(make_virtual_lab, 200, 0.2, "stylus.yaw_rad=1")
    check_feedback(stylus, truth, 200)
    lab.hand(stylus["reading"]["position_m"][-1].tolist(), buttons=0)
    lab.sleep(0.4)
    assert lab.newest("stylus")["command"]["force_n"] == pytest.approx([0, 0, 0], abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("latency_s", [0.04, 0.2, 0.3])
@pytest.mark.parametrize("stiffness_n_m", [100, 500, 2000])
def test_feedback_is_stable_across_stiffness_and_latency(make_virtual_lab, stiffness_n_m, latency_s):
    _, stylus, truth = press_tissue(make_virtual_lab, stiffness_n_m, latency_s, hold_s=7.0)
    check_feedback(stylus, truth, stiffness_n_m)


@pytest.mark.slow
def test_feedback_is_stable_over_link(make_virtual_lab):
    link = ("stylus.link.delay_s=0.15", "stylus.link.jitter_s=0.03", "stylus.link.loss_fraction=0.1")
    _, stylus, truth = press_tissue(make_virtual_lab, 200, 0.2, *link)
    check_feedback(stylus, truth, 200)
