"""Goals, owners and pause reasons in status and the journal."""

import hashlib

import msgspec
import pytest

from steadyhand import Refused


def read_goal_events(virtual_lab):
    ring = virtual_lab.rings["journal"]
    events = map(msgspec.msgpack.decode, ring.read_since(0, ring.slot_count)[0])
    return [event for event in events if event["kind"] == "goal"]


def get_robot_status(lab, robot="continuum"):
    return lab.status().robots[robot]


def test_status_names_owner_and_client_that_stopped(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    script = virtual_lab.client()
    dashboard = virtual_lab.client("dashboard")
    script.enable()
    assert get_robot_status(script).owner is None
    script.continuum.move_jp([0, 1], duration_s=5)
    assert get_robot_status(script).owner == "client 1"
    dashboard.stop()
    script.pause()
    status = get_robot_status(script)
    assert (status.owner, status.pause_reason) == (None, "stopped by dashboard")
    script.resume()
    assert get_robot_status(script).pause_reason is None


@pytest.mark.parametrize("later_call", ["move", "stream", "enable", "disable"])
def test_shortfall_is_cleared_by_later_call(make_virtual_lab, later_call):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    lab.continuum.move_jp([0, 1], duration_s=5)
    lab.stop()
    lab.resume()
    assert get_robot_status(lab).shortfall == "the move ended: stopped by client 1"
    calls = {
        "move": lambda: lab.continuum.move_jp([0, 0.1]),
        "stream": lambda: lab.continuum.servo_jp([0, 0]),
        "enable": lab.enable,
        "disable": lab.disable,
    }
    calls[later_call]()
    lab.sleep(0.6)
    assert get_robot_status(lab).shortfall is None


@pytest.mark.parametrize(
    ("end_goal", "expected_result", "expected_reason"),
    [
        (lambda virtual_lab, lab: lab.sleep(3), "reached", ""),
        (lambda virtual_lab, lab: lab.continuum.move_jp([0, 0]), "replaced", "replaced by a move"),
        (lambda virtual_lab, lab: lab.continuum.servo_jp([0, 0]), "replaced", "replaced by a stream"),
        (lambda virtual_lab, lab: lab.stop(), "cancelled", "stopped by client 1"),
        (lambda virtual_lab, lab: lab.disable(), "cancelled", "disabled by client 1"),
        (lambda virtual_lab, lab: lab.close(), "cancelled", "its client disconnected"),
        (
            lambda virtual_lab, lab: virtual_lab.kill_loop("continuum"),
            "abandoned",
            "fault: the continuum loop was killed",
        ),
        (lambda virtual_lab, lab: virtual_lab.supervisor.robots["continuum"].abort_motion("gap"), "abandoned", "gap"),
    ],
)
def test_journal_has_start_and_result_of_goal(make_virtual_lab, end_goal, expected_result, expected_reason):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    lab.continuum.move_jp([0, 0.2], duration_s=1)
    end_goal(virtual_lab, lab)
    virtual_lab.run(0.05)
    started, ended = read_goal_events(virtual_lab)[:2]
    assert (started["robot"], started["activity"], started["phase"]) == ("continuum", "move", "started")
    assert (ended["goal"], ended["phase"]) == (started["goal"], "ended")
    assert (ended["result"], ended["reason"]) == (expected_result, expected_reason)


def test_journal_has_track_and_predictor_and_fault_abandons_both_goals(make_virtual_lab, tmp_path):
    virtual_lab = make_virtual_lab("sim-teleop")
    lab = virtual_lab.client()
    track = tmp_path / "track.csv"
    track.write_text("t,x_mm,y_mm,z_mm\n" + "".join(f"{index / 25},{index / 25},0,0\n" for index in range(100)))
    lab.enable()
    lab.sleep(0.5)
    lab.tissue.play(track, seed=3)
    lab.arm.follow("hold", compensate=False)
    virtual_lab.kill_loop("stylus")
    lab.sleep(0.05)
    play, follow, *ended = read_goal_events(virtual_lab)
    assert (play["name"], play["seed"]) == ("track.csv", 3)
    assert play["sha256"] == hashlib.sha256(track.read_bytes()).hexdigest()
    assert (follow["predictor"], follow["compensate"]) == ("hold", False)
    assert [event["result"] for event in ended] == ["abandoned", "abandoned"]
    assert get_robot_status(lab, "tissue").pause_reason == "paused by a fault of arm: the stylus loop was killed"


def test_abort_motion_brakes_and_pauses_with_reason(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    goal = lab.continuum.move_jp([0, 1], duration_s=2)
    lab.sleep(0.5)
    virtual_lab.supervisor.robots["continuum"].abort_motion("the machine was paused")
    with pytest.raises(Refused, match="the machine was paused"):
        goal.wait()
    lab.sleep(2)
    status = get_robot_status(lab)
    assert (status.state, status.pause_reason) == ("PAUSED", "the machine was paused")
    assert lab.newest("truth/continuum")["joints"][0] < 0.3
