"""Which pauses `enable` clears, and which need `resume`."""

import pytest

from steadyhand import Refused
from steadyhand.daemon.api.messages import OperateRequest, PlayRequest


def get_states(lab):
    return {name: robot.state for name, robot in lab.status().robots.items()}


@pytest.fixture
def moving_lab(make_virtual_lab):
    """Returns the virtual lab, a client that is moving the continuum robot, and a second client."""
    virtual_lab = make_virtual_lab("sim-continuum")
    script = virtual_lab.client("script")
    script.enable()
    script.continuum.move_jp([0, 1], duration_s=4)
    script.sleep(0.2)
    return virtual_lab, script, virtual_lab.client("operator")


@pytest.mark.parametrize("verb", ["stop", "pause"])
@pytest.mark.parametrize("is_lab_wide", [True, False])
def test_enable_does_not_clear_stop_of_another_clients_motion(moving_lab, verb, is_lab_wide):
    virtual_lab, script, operator = moving_lab
    getattr(operator if is_lab_wide else operator.continuum, verb)()
    script.stop()  # as its `finally` would
    script.close()
    next_script = virtual_lab.client()
    for handle in (next_script, next_script.continuum, operator):
        with pytest.raises(Refused, match=r"by operator, which interrupted script\. Use `resume`"):
            handle.enable()
    with pytest.raises(Refused, match="is PAUSED"):
        next_script.continuum.move_jp([0, 1])
    virtual_lab.run(1)
    assert next_script.newest("truth/continuum")["joints"][0] < 0.05
    next_script.resume()
    next_script.enable()
    assert next_script.continuum.move_jp([0, 0.1]).wait()


@pytest.mark.parametrize("ending", ["stop", "pause", "close", "disable"])
def test_script_that_ends_its_own_motion_runs_twice(make_virtual_lab, ending):
    virtual_lab = make_virtual_lab("sim-continuum")
    for _ in range(2):
        with virtual_lab.client() as script:
            script.enable()
            assert not script.continuum.move_jp([0, 1], duration_s=4).wait(0.1)
            getattr(script, ending)()


def test_stop_of_unowned_robot_is_cleared_by_enable(moving_lab):
    virtual_lab, script, operator = moving_lab
    script.close()
    operator.stop()
    virtual_lab.client().enable()
    assert operator.status().state == "ENABLED"


@pytest.mark.parametrize("event", ["cleanup", "fault"])
def test_stop_latch_persists_through_interrupted_clients_disable_and_fault(moving_lab, event):
    virtual_lab, script, operator = moving_lab
    operator.stop()
    script.disable() if event == "cleanup" else virtual_lab.kill_loop("continuum")
    virtual_lab.run(0.1)
    with pytest.raises(Refused, match=r"stopped by operator.*`resume`.*then enable"):
        script.enable()
    operator.resume()
    assert not script.newest("continuum")["powered"]
    script.enable()
    assert script.status().state == "ENABLED"


def test_disable_by_another_client_supersedes_stop(moving_lab):
    _, script, operator = moving_lab
    operator.stop()
    operator.disable()
    script.enable()
    assert script.status().state == "ENABLED"


@pytest.mark.parametrize("is_own_stop", [True, False])
def test_stop_during_enable_ends_paused_and_needs_resume_unless_own(make_virtual_lab, is_own_stop):
    virtual_lab = make_virtual_lab("sim-continuum")
    connection = virtual_lab.supervisor.connect_client()
    operator = virtual_lab.client("operator")
    virtual_lab.dispatcher.handle_request(OperateRequest(verb="enable"), connection, lambda *reply: None)
    virtual_lab.dispatcher.handle_request(
        OperateRequest(verb="stop"), connection, lambda *reply: None
    ) if is_own_stop else operator.stop()
    virtual_lab.run(0.5)
    assert operator.status().state == "PAUSED"
    if is_own_stop:
        operator.enable()
    else:
        with pytest.raises(Refused, match="stopped by operator"):
            virtual_lab.client().enable()


def test_lab_wide_stop_latches_idle_robots_and_counts_a_goal_being_prepared(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-teleop")
    operator = virtual_lab.client("operator")
    operator.enable()
    virtual_lab.dispatcher.handle_request(
        PlayRequest(robot="tissue", duration_s=1), virtual_lab.supervisor.connect_client(), lambda *reply: None
    )
    operator.stop()
    with pytest.raises(Refused, match="arm was not enabled"):
        virtual_lab.client().enable()
    assert get_states(operator) == {"arm": "PAUSED", "tissue": "PAUSED"}


def test_fault_of_another_robot_needs_resume_only_where_it_interrupted_motion(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-lab")
    lab = virtual_lab.client()
    lab.enable()
    lab.continuum.move_jp([0, 1], duration_s=4)
    virtual_lab.kill_loop("tissue")
    lab.sleep(0.1)
    with pytest.raises(Refused, match=r"continuum was not enabled: .*a fault of tissue.*`resume`"):
        lab.enable()
    assert get_states(lab) == {"continuum": "PAUSED", "arm": "ENABLED", "tissue": "ENABLED"}
    lab.resume()
    assert get_states(lab)["continuum"] == "ENABLED"
