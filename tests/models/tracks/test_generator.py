import numpy as np
import pytest

from steadyhand.models.tracks.generator import generate_track


def find_peak_frequency_hz(position_m):
    power = (np.abs(np.fft.rfft(position_m - position_m.mean(axis=0), axis=0)) ** 2).sum(axis=1)
    return np.fft.rfftfreq(len(position_m), 0.04)[power.argmax()]


def test_seed_determines_motion_for_any_duration_and_rate():
    short = generate_track(10, 3)
    long = generate_track(20, 3, rate_hz=50)
    np.testing.assert_allclose(long.position_m[:501:2], short.position_m, atol=1e-12)
    assert not np.allclose(generate_track(10, 4).position_m, short.position_m)


def test_components_have_requested_amplitude_and_frequency():
    for options, expected_hz in (({"breath_m": 0, "heart_m": 0.002}, 1.1), ({"heart_m": 0, "breath_m": 0.002}, 0.22)):
        position_m = generate_track(120, 1, **options).position_m
        assert np.sqrt(position_m.var(axis=0).sum()) == pytest.approx(0.002, rel=0.1)
        assert find_peak_frequency_hz(position_m) == pytest.approx(expected_hz, rel=0.05)


def test_heart_rate_changes_at_requested_time():
    position_m = generate_track(60, 1, breath_m=0, rhythm_changes=[(30, 1.6)]).position_m
    assert (find_peak_frequency_hz(position_m[:750]), find_peak_frequency_hz(position_m[775:])) == pytest.approx(
        (1.1, 1.6), rel=0.05
    )


def test_skipped_beat_is_one_stationary_cycle_without_discontinuity():
    baseline, skipped = (generate_track(10, 1, breath_m=0, skipped_beats_s=at_s) for at_s in ((), [5.0]))
    resting_s = skipped.time_s[(skipped.position_m != baseline.position_m).any(axis=1)]
    assert 5 <= resting_s[0] < 6
    assert np.ptp(resting_s) == pytest.approx(1 / 1.1, abs=0.1)
    assert np.abs(np.diff(skipped.position_m, 2, axis=0)).max() <= np.abs(np.diff(baseline.position_m, 2, axis=0)).max()
