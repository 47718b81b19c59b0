"""The emulated link between the stylus and the arm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steadyhand
from steadyhand.configs.link import LinkConfig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.models.arm.link import make_channel, transmit_values

BAD_LINK = {"delay_s": 0.2, "jitter_s": 0.1, "loss_fraction": 0.5, "burst_s": 0.2}


def receive_send_times_s(duration_s, **keys):
    """Return the times of 10 ms ticks, and the send time of the newest packet that has arrived by each."""
    channel = make_channel(0, **LinkConfig(**keys).model_dump())
    times_s = np.arange(1, 100 * duration_s) / 100
    received_s = []
    for time_s in times_s:
        transmit_values(channel, np.array([time_s]), round(time_s * 1e9))
        received_s.append(channel["received"][0])
    return times_s, np.array(received_s)


def start_following(make_teleop_lab, link):
    link_settings = (f"stylus.link.{key}={value}" for key, value in link.items())
    client = make_teleop_lab("stylus.sim.motion_m=0", "stylus.sim.tremor_m=0", "no camera", *link_settings).client()
    client.enable()
    client.hand([0, 0, 0], buttons=1)
    client.arm.follow(compensate=False)
    client.sleep(0.05)
    return client


def move_hand(client, distance_m, duration_s):
    for x_m in np.linspace(0, distance_m, round(duration_s / 0.02)):
        client.hand([-x_m, 0, 0], [0, 0, x_m], buttons=1)
        client.sleep(0.02)


@settings(max_examples=15)
@given(st.floats(0, 1), st.floats(0, 0.5), st.integers(0, 2**63 - 1))
def test_packet_age_is_within_delay_and_jitter_and_order_is_kept(delay_s, jitter_s, seed):
    times_s, received_s = receive_send_times_s(5, delay_s=delay_s, jitter_s=jitter_s, seed=seed)
    ages_s = (times_s - received_s)[times_s > 1.6]
    assert np.all(np.diff(received_s) >= 0)
    assert delay_s - 1e-6 <= ages_s.min() <= ages_s.max() <= delay_s + jitter_s + 0.0101


@pytest.mark.parametrize("burst_s", [0.01, 0.1])
def test_losses_have_configured_fraction_and_burst_length(burst_s):
    times_s, received_s = receive_send_times_s(100, loss_fraction=0.3, burst_s=burst_s)
    assert np.mean(times_s != received_s) == pytest.approx(0.3, abs=0.04)
    gaps_s = np.diff(np.unique(received_s))[1:]
    assert gaps_s[gaps_s > 0.015].min() == pytest.approx(burst_s + 0.01)
    assert not np.array_equal(received_s, receive_send_times_s(100, loss_fraction=0.3, burst_s=burst_s, seed=1)[1])


def test_tuned_delay_shifts_true_motion(make_teleop_lab):
    client = start_following(make_teleop_lab, {})
    onsets_s = []
    for delay_s in (0.0, 0.3):
        client.stop()
        client.tune({"stylus.link.delay_s": delay_s})
        client.hand([0, 0, 0], buttons=1)
        client.resume()
        client.sleep(0.5)
        client.arm.follow(compensate=False)
        watch = client.watch("truth/arm")
        move_hand(client, 0.03, 0.8)
        truth = watch.read()
        has_moved = np.abs(truth["marker_m"][:, 0] - truth["marker_m"][0, 0]) > 0.001
        onsets_s.append((truth["stamp_ns"][has_moved][0] - truth["stamp_ns"][0]) * 1e-9)
    assert onsets_s[1] - onsets_s[0] == pytest.approx(0.315, abs=0.015)


def test_bad_link_keeps_speed_limit_and_reaches_commanded_offset(make_teleop_lab):
    client = start_following(make_teleop_lab, BAD_LINK)
    watch = client.watch("stylus")
    move_hand(client, 0.07, 0.6)
    client.sleep(2)
    offsets_m = watch.read()["operator"]["offset_m"]
    assert np.linalg.norm(np.diff(offsets_m, axis=0), axis=1).max() <= 0.08 * 0.001 + 1e-12
    assert offsets_m[-1] == pytest.approx([-0.014, 0, 0], abs=3e-5)
    assert offsets_m[:, 0].min() > -0.0141


def test_commands_in_flight_do_not_reach_next_follow(make_teleop_lab):
    client = start_following(make_teleop_lab, {"delay_s": 1.0})
    watch = client.watch("truth/arm")
    move_hand(client, 0.05, 0.3)
    client.sleep(0.3)
    client.stop()
    client.resume()
    client.arm.follow(compensate=False)
    client.sleep(1.5)
    assert np.ptp(watch.read()["marker_m"], axis=0).max() < 2e-5


@pytest.mark.slow
def test_recording_with_bad_link_replays_exactly(make_teleop_lab, tmp_path):
    link_settings = (f"stylus.link.{key}={value}" for key, value in BAD_LINK.items())
    virtual_lab = make_teleop_lab("no camera", "no tissue", "recording.min_free_gb=0", *link_settings)
    with record(virtual_lab, tmp_path) as recorder:
        client = virtual_lab.client()
        client.enable()
        client.arm.follow(compensate=False)
        move_hand(client, 0.05, 1)
    batches = list(Replay(steadyhand.load(recorder.path), "stylus"))
    assert batches[-1].recorded["operator"]["offset_m"][-1].any()
    assert all(np.array_equal(batch.recorded["operator"], batch.replayed["operator"]) for batch in batches)
