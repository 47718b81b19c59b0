"""An arm and the continuum robot that it carries have one owner, one stop and one fault response."""

import numpy as np
import pytest
from helpers.mounted_rigs import PAIR, get_pair_status, load_mounted_rig, read_true_tip_m

from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.ipc.errors import StateError
from steadyhand.daemon.supervisor.combined_follow import check_equally_real
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.stylus import GRIP_BUTTON

ORDERS = [PAIR, PAIR[::-1]]


@pytest.fixture(scope="module")
def virtual():
    with VirtualLab(load_mounted_rig(without=["camera", "tissue"])) as virtual:
        yield virtual


@pytest.fixture
def lab(virtual):
    """A client, with both robots ENABLED and unowned."""
    with virtual.client("owner") as client:
        client.enable()
        yield client
    with virtual.client() as client:
        client.disable()


def test_arm_is_powered_before_the_robot_that_it_carries(virtual, monkeypatch):
    powered_names = []

    def record_powered_names():
        powered_names.append({name for name in PAIR if virtual.runners[name].is_powered})

    virtual.run(0.02)
    monkeypatch.setattr(virtual, "poll_callbacks", [record_powered_names])
    with virtual.client() as client:
        client.enable()
    assert {"arm"} in powered_names
    assert {"continuum"} not in powered_names
    assert powered_names[-1] == set(PAIR)


@pytest.mark.parametrize(("owned", "other"), ORDERS)
def test_owner_of_one_excludes_other_clients_from_both(virtual, lab, owned, other):
    lab[owned].move_cr([0, 0, 0.001])
    intruder = virtual.client()[other]
    assert get_pair_status(lab, "owner") == ["owner", "owner"]
    for command in (
        lambda: intruder.move_cr([0, 0, 0.001]),
        lambda: intruder.servo_jp(intruder.setpoint_js().position),
    ):
        with pytest.raises(Refused, match="another client commands"):
            command()
    lab[other].move_cr([0, 0, 0.001])
    lab.close()
    intruder.move_cr([0, 0, 0.001])
    intruder.stop()
    intruder.resume()


@pytest.mark.parametrize("named", PAIR)
def test_stop_and_resume_of_one_apply_to_both(virtual, lab, named):
    goals = [lab[name].move_cr([0.01, 0, 0], duration_s=3) for name in PAIR]
    virtual.client("bystander")[named].stop()
    assert get_pair_status(lab, "state") == ["PAUSED", "PAUSED"]
    for goal, name in zip(goals, PAIR, strict=True):
        with pytest.raises(Refused, match="stopped by bystander"):
            goal.wait(0)
        with pytest.raises(Refused, match="resume"):
            lab[name].enable()
    lab[named].resume()
    assert get_pair_status(lab, "state") == ["ENABLED", "ENABLED"]


def test_disabled_rod_relaxes_only_after_arm_has_come_to_rest(virtual, lab):
    lab.continuum.move_jp([0, 0.3, 0]).wait()
    lab.arm.move_cr([0, 0, 0.02])
    virtual.run(0.3)
    lab.arm.disable()
    assert get_pair_status(lab, "state") == ["DISABLED", "DISABLED"]
    samples = []
    for _ in range(26):
        virtual.run(0.05)
        samples.append((lab.newest("truth/arm")["marker_m"][2], lab.newest("truth/continuum")["joints"][0]))
    arm_m, bend_rad = np.transpose(samples)
    is_arm_moving = np.abs(arm_m - arm_m[-1]) > 5e-4
    assert is_arm_moving.sum() >= 4
    assert bend_rad[is_arm_moving].min() > 0.28
    assert bend_rad[-1] < 0.2


def test_fault_leaves_disabled_partner_disabled(virtual):
    lab = virtual.client()
    lab.disable()
    lab.arm.enable()
    virtual.driver("arm").fail("unplugged")
    virtual.run(0.05)
    virtual.driver("arm").fail(None)
    assert get_pair_status(lab, "state") == ["FAULT", "DISABLED"]


@pytest.mark.parametrize("failure", ["unplugged", "killed"])
@pytest.mark.parametrize(("failed", "other"), ORDERS)
def test_fault_of_one_is_a_fault_of_both(virtual, lab, failed, other, failure):
    goal = lab.continuum.follow(compensate=False)
    virtual.kill_loop(failed) if failure == "killed" else virtual.driver(failed).fail(failure)
    virtual.run(0.05)
    assert get_pair_status(lab, "state") == ["FAULT", "FAULT"]
    assert not virtual.runners[other].is_powered
    assert lab.status().robots[other].fault.cause.startswith(f"a fault of {failed}: ")
    with pytest.raises(Refused, match="did not finish: fault"):
        goal.wait(0)
    virtual.driver(failed).fail(None)
    lab.enable()
    assert get_pair_status(lab, "state") == ["ENABLED", "ENABLED"]


def test_one_call_engages_both_and_stylus_steers_true_tip(virtual, lab):
    lab["stylus"].hand((0, 0, 0))
    virtual.run(0.3)
    goal = lab.continuum.follow(compensate=False)
    start_m = read_true_tip_m(lab)
    for x_m in np.linspace(0, 0.015, 12):
        lab["stylus"].hand((x_m, 0, 0), buttons=GRIP_BUTTON)
        virtual.run(0.025)
    lab.continuum.follow(compensate=False)  # repeated, which must not move the anchor
    with pytest.raises(Refused, match="replaced"):
        goal.wait(0)
    virtual.run(0.7)
    assert get_pair_status(lab, "activity") == ["follow", "follow"]
    assert read_true_tip_m(lab) - start_m == pytest.approx(
        [0.015 * virtual.supervisor.rig.stylus.scale, 0, 0], abs=5e-4
    )


@pytest.mark.parametrize(
    ("end_follow", "expected_reason", "expected_activities"),
    [
        (lambda virtual, lab, goal: goal.cancel(), "cancelled by owner", [None, None]),
        (lambda virtual, lab, goal: lab.arm.move_cr([0, 0, 0.001], 2), "replaced by a move", ["move", None]),
        (lambda virtual, lab, goal: lab.continuum.move_jr([0, 0.01, 0], 2), "replaced by a move", [None, "move"]),
        (lambda virtual, lab, goal: lab.arm.servo_jp(lab.arm.setpoint_js().position), "a stream", ["stream", None]),
        (lambda virtual, lab, goal: lab.arm.follow(compensate=False), "replaced by a follow", ["follow", None]),
        (lambda virtual, lab, goal: virtual.client("bystander").arm.pause(), "paused by bystander", [None, None]),
    ],
)
def test_end_of_either_part_ends_both(virtual, lab, end_follow, expected_reason, expected_activities):
    goal = lab.continuum.follow(compensate=False)
    virtual.run(0.05)
    end_follow(virtual, lab, goal)
    virtual.run(0.03)
    assert get_pair_status(lab, "activity") == expected_activities
    engagements = [bool(lab.newest(name)["guide"]["engaged_ns"]) for name in PAIR]
    assert engagements == [activity == "follow" for activity in expected_activities]
    with pytest.raises(Refused, match=expected_reason):
        goal.wait(0)


@pytest.mark.parametrize("name", PAIR)
def test_loop_that_abandons_its_part_ends_both(virtual, lab, monkeypatch, name):
    goal = lab.continuum.follow(compensate=False)
    virtual.run(0.05)
    runner = virtual.runners[name]
    runner.step.halt_motion(runner.record)
    monkeypatch.setattr(runner.step, "get_abort_reason", lambda record: f"{name} gave up")
    virtual.run(0.03)
    assert get_pair_status(lab, "activity") == [None, None]
    assert not any(lab.newest(name)["guide"]["engaged_ns"] for name in PAIR)
    with pytest.raises(Refused, match=f"{name} gave up"):
        goal.wait(0)


@pytest.mark.parametrize("name", PAIR)
def test_refusal_by_either_loop_leaves_both_holding_and_unowned(virtual, lab, monkeypatch, name):
    def refuse_goal(goal, record):
        raise InputError(f"{name} refuses")

    monkeypatch.setattr(virtual.runners[name].step, "accept_goal", refuse_goal)
    with pytest.raises(Refused, match=f"{name} refuses"):
        lab.continuum.follow(compensate=False)
    virtual.run(0.02)
    assert get_pair_status(lab, "activity") == get_pair_status(lab, "owner") == [None, None]
    assert not any(lab.newest(name)["guide"]["engaged_ns"] for name in PAIR)


def test_follow_is_refused_until_arm_is_enabled(virtual):
    with virtual.client() as lab:
        lab.disable()
        lab.continuum.enable()
        with pytest.raises(Refused, match="arm is DISABLED"):
            lab.continuum.follow(compensate=False)
        assert get_pair_status(lab, "state") == ["DISABLED", "ENABLED"]


def test_simulated_robot_may_not_steer_real_arm(virtual):
    rig = virtual.supervisor.rig.copy_with_settings({"arm.driver": "elite"})
    robots = virtual.supervisor.robots
    with pytest.raises(StateError, match="the simulated continuum would steer the real arm"):
        check_equally_real(rig, robots["continuum"], robots["arm"])
