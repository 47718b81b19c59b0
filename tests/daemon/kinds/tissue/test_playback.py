import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from steadyhand.daemon.api.errors import Refused
from steadyhand.models.arm.fitting import fit_control_points
from steadyhand.models.arm.playback import compute_peak_derivatives
from steadyhand.models.arm.robots import GLUON
from steadyhand.models.tracks.generator import generate_track


def play_track(teleop, rows, *settings):
    client = teleop("no camera", "no stylus", *settings).client()
    client.enable()
    watch = client.watch("tissue")
    goal = client.tissue.play(rows)
    goal.wait()
    records = watch.read()
    time_s = (records["due_ns"] - records["path_origin_ns"][-1]) * 1e-9
    offsets_m = records["poses"]["setpoint_m"] - records["poses"]["setpoint_m"][0]
    return goal, records, np.transpose([np.interp(rows[:, 0], time_s, axis) for axis in offsets_m.T])


def test_play_selects_marker_or_columns(make_teleop_lab, tmp_path):
    (path := tmp_path / "two.csv").write_text("t,a_x,a_y,a_z,b_x,b_y,b_z\n0,1,2,3,4,5,6\n0.3,2,2,3,4,7,6\n")
    client = make_teleop_lab("no camera", "no stylus").client()
    client.enable()
    with pytest.raises(Refused, match=r"--marker: 1 \(a\), 2 \(b\)"):
        client.tissue.play(path)
    for selection, expected_mm in [({"marker": 2}, (0, 2, 0)), ({"columns": ["t", 3, 4, "a_x"]}, (0, 0, 1))]:
        start_m = client.tissue.setpoint_cp().position
        client.tissue.play(path, **selection).wait()
        assert 1e3 * (client.tissue.setpoint_cp().position - start_m) == pytest.approx(expected_mm, abs=0.02)


def generate_fast_heart_rows():
    track = generate_track(4, heart_hz=2.0, heart_m=0.002)
    return np.column_stack([track.time_s, track.position_m + 5.0])


def test_simulated_gluon_plays_unfitted_track_from_current_pose(make_teleop_lab):
    rows = generate_fast_heart_rows()
    goal, _, played_m = play_track(make_teleop_lab, rows)
    assert played_m == pytest.approx(rows[:, 1:] - rows[0, 1:], abs=1e-5)
    assert [note.split(";")[0] for note in goal.notes if "limit" in note] == [
        "played as recorded, without the Gluon's vendor limits on acceleration and jerk"
    ]


def test_vendor_limits_fit_track_and_report_deviation(make_teleop_lab):
    rows = generate_fast_heart_rows()
    goal, records, played_m = play_track(make_teleop_lab, rows, "tissue.vendor_limits=true")
    limits = np.array([GLUON.speed_rad_s, GLUON.acceleration_rad_s2, GLUON.jerk_rad_s3])
    assert 0.9 < (compute_peak_derivatives(records["command"]["position_rad"][::5], 0.02) / limits).max() <= 1
    deviation_mm = 1e3 * np.sqrt(np.mean(np.sum((played_m - rows[:, 1:] + rows[0, 1:]) ** 2, axis=1)))
    assert f"{deviation_mm:.3f} mm RMS" in goal.notes[-1]


def test_fit_cost_matches_slsqp():
    generator = np.random.default_rng(1)
    points = np.cumsum(generator.normal(0, 5e-4, (14, 3)), axis=0)
    rad_per_m = generator.normal(0, 5, (4, 3))
    points -= points[0]
    limits = np.outer([0.1, 2, 50], np.ones(4))
    control_count = len(points) + 2
    at_knots = sum(weight / 6 * np.eye(len(points), control_count, k) for k, weight in enumerate([1, 4, 1]))
    rows = [
        np.kron(np.diff(np.eye(control_count), n, axis=0), rad_per_m) * 1e-3 / 0.04**n / limits[n - 1, 0]
        for n in (1, 2, 3)
    ]
    ends = np.kron(np.vstack([np.eye(control_count)[:3], np.diff(np.eye(control_count), axis=0)[-2:]]), np.eye(3))

    def compute_cost(control_mm):
        return np.sum((at_knots @ control_mm.reshape(-1, 3) - points * 1e3) ** 2)

    constraints = [LinearConstraint(np.vstack(rows), -1, 1), LinearConstraint(ends, 0, 0)]
    reference = minimize(compute_cost, np.zeros(3 * control_count), method="SLSQP", constraints=constraints)
    fitted_mm = fit_control_points(points, 0.04, rad_per_m, limits).ravel() * 1e3
    assert np.abs(np.vstack(rows) @ fitted_mm).max() <= 1
    assert compute_cost(fitted_mm) == pytest.approx(reference.fun, rel=0.01)


@pytest.mark.parametrize("size_m", [0, 0.04])
def test_constant_and_step_tracks_can_be_fitted(make_teleop_lab, size_m):
    rows = np.zeros((50, 4))
    rows[:, 0] = np.arange(50) / 25
    rows[25:, 2] = size_m
    _, _, played_m = play_track(make_teleop_lab, rows, "tissue.vendor_limits=true")
    assert played_m[-1] == pytest.approx([0, size_m, 0], abs=1e-4)


@pytest.mark.parametrize(("end_m", "cause"), [([0, 0, 1.0], "workspace"), ([-0.16, 0, 0], "out of reach")])
def test_infeasible_track_is_refused_before_playback(make_teleop_lab, end_m, cause):
    with pytest.raises(Refused, match=cause):
        play_track(make_teleop_lab, np.linspace([0, 0, 0, 0], [2, *end_m], 50))


def test_track_above_speed_limit_adds_note(make_teleop_lab):
    goal, _, _ = play_track(make_teleop_lab, np.linspace([0, 0, 0, 0], [0.2, 0, 0.1, 0], 11))
    assert "will lag" in goal.notes[-1]


@pytest.mark.parametrize("vendor_limits", ["false", "true"])
def test_long_gap_is_interpolated_without_overshoot(make_teleop_lab, vendor_limits):
    rows = generate_fast_heart_rows()
    rows[47:, 0] += 5.0
    _, records, _ = play_track(make_teleop_lab, rows[20:70] - rows[20], f"tissue.vendor_limits={vendor_limits}")
    assert (np.ptp(records["poses"]["setpoint_m"], axis=0) < np.ptp(rows[:, 1:], axis=0) + 0.001).all()
