"""Outside contact mode, the clearance applies to the tissue's whole surface. Judged by the plant's true state."""

import numpy as np
import pytest
from helpers.contact_bench import FAST_APPROACH, ContactBench

from steadyhand.configs.contact import ContactConfig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.manipulator.surface_extent import approaches_surface, make_surface_extent

CLEARANCE_M = 0.02
BESIDE_POINT_M = [-0.03, 0, 0]


def stream_displacement(bench, robot, displacement_m):
    """Return the true contact state during the stream, and until the robot is at rest."""
    handle = bench.user[robot]
    start_m = np.array(handle.setpoint_cp().position)
    truths = []
    for fraction in np.linspace(0, 1, 15):
        handle.servo_cp(start_m + fraction * np.array(displacement_m))
        truths.append(bench.record_truth(0.03))
    return np.concatenate([*truths, bench.record_truth(0.4)])


@pytest.mark.parametrize(("robot", "displacement_m"), [("arm", [0, 0, -0.04]), ("tissue", [0, 0, 0.04])])
def test_neither_robot_closes_gap_beside_tracked_point(robot, displacement_m):
    with ContactBench() as bench:
        bench.arm.move_cr(BESIDE_POINT_M).wait()
        with pytest.raises(Refused, match="clearance"):
            bench.user[robot].move_cr(displacement_m)
        gap_m = -stream_displacement(bench, robot, displacement_m)["depth_m"].max()
        assert CLEARANCE_M - 0.0001 < gap_m < CLEARANCE_M + 0.008


def test_stylus_slides_on_flat_wall_above_surface():
    with ContactBench("stylus.scale=0.5", "stylus.rate_hz=200", has_stylus=True) as bench:
        bench.user.hand([0.06, 0, 0.04])
        bench.arm.follow()
        bench.move_hand([0.06, 0, 0.04], [0.06, 0, 0], 0.6)
        truth = bench.move_hand([0.06, 0, 0], [0, 0, -0.01], 1.2)
        assert np.ptp(truth["tip_m"][:, 0]) > 0.02
        assert -truth["depth_m"].max() > CLEARANCE_M
        assert np.ptp(truth["depth_m"][100:]) < 0.0005


def test_stream_can_only_raise_tool_that_failed_to_withdraw():
    with ContactBench(*FAST_APPROACH) as bench:
        assert bench.arm.hold_force(1.0).wait(6)
        bench.driver("arm").fail("unplugged")
        bench.run(0.3)
        bench.driver("arm").fail(None)
        bench.arm.enable()
        for displacement_m in ([0, 0, -0.01], [0, -0.01, 0]):
            assert np.ptp(stream_displacement(bench, "arm", displacement_m)["tip_m"], axis=0).max() < 0.0001
        assert stream_displacement(bench, "arm", [0, 0, 0.02])["depth_m"][-1] < -0.01


def test_move_of_tilted_tool_does_not_begin_with_withdrawal():
    """A plane across this tool's axis, through the tracked point, would pass behind its tip."""
    with ContactBench("arm.contact.max_lateral_m=0.06") as bench:
        bench.arm.move_cr([0, 0.05, 0, 0.6, 0, 0]).wait()
        watch = bench.user.watch("truth/sensor")
        bench.arm.move_cr([0.002, 0, 0]).wait()
        assert np.ptp(watch.read()["tip_m"][:, 1:], axis=0).max() < 0.0002


def test_contact_is_refused_if_tool_does_not_face_surface():
    error_text = "63 degrees from arm.contact.surface_normal"
    with ContactBench("arm.contact.surface_normal=[2, 0, 1]") as bench, pytest.raises(Refused, match=error_text):
        bench.arm.hold_force(1)


def test_segment_check_agrees_with_dense_sampling():
    random = np.random.default_rng(0)
    results = []
    for _ in range(300):
        normal = random.normal(size=3)
        extent = make_surface_extent(ContactConfig(surface_normal=tuple(normal)), 0.005)
        start_m, end_m = random.uniform(-0.08, 0.08, (2, 3))
        points_m = np.linspace(start_m, end_m, 2000)
        heights_m = points_m @ normal / np.linalg.norm(normal)
        radii_m = np.sqrt(np.sum(points_m**2, axis=1) - heights_m**2)
        gaps_m = np.hypot(np.maximum(radii_m - 0.04, 0), heights_m - np.clip(heights_m, -0.03, 0))
        if gaps_m[0] > CLEARANCE_M:
            results.append(
                approaches_surface(extent, (0.0, 0.0, 0.0), CLEARANCE_M, tuple(start_m), tuple(end_m - start_m))
            )
            assert results[-1] == (gaps_m.min() < CLEARANCE_M)
    assert 0.2 < np.mean(results) < 0.8
