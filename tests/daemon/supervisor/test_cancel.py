"""An interrupted call cancels its own goal, and no other."""

import pytest

from steadyhand import Refused
from steadyhand.daemon.api.messages import CancelRequest, MoveRequest


def interrupt_after(virtual_lab, delay_s, exception, before_raising=lambda: None):
    """Raise `exception` in the call that is blocking after `delay_s`, as a signal handler would."""
    due_ns = virtual_lab.clock.now_ns() + delay_s * 1e9

    def raise_when_due():
        if virtual_lab.clock.now_ns() >= due_ns:
            virtual_lab.poll_callbacks.remove(raise_when_due)
            before_raising()
            raise exception

    virtual_lab.poll_callbacks.append(raise_when_due)


def measure_final_bend_rad(lab):
    lab.sleep(2.5)
    return lab.newest("truth/continuum")["joints"][0]


@pytest.fixture
def enabled_lab(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    return virtual_lab, lab


@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_interrupted_wait_cancels_goal(enabled_lab, exception):
    virtual_lab, lab = enabled_lab
    goal = lab.continuum.move_jp([0, 1], duration_s=2)
    interrupt_after(virtual_lab, 0.5, exception)
    with pytest.raises(exception):
        goal.wait()
    assert measure_final_bend_rad(lab) < 0.25
    with pytest.raises(Refused, match="cancelled by client 1"):
        goal.wait()
    assert lab.continuum.move_jp([0, 0]).wait()


def test_interrupted_submission_cancels_accepted_goal(enabled_lab):
    virtual_lab, lab = enabled_lab
    interrupt_after(virtual_lab, 0, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        lab.continuum.move_jp([0, 1], duration_s=2)
    assert measure_final_bend_rad(lab) == pytest.approx(0, abs=0.01)


def test_interrupted_preparation_never_starts_and_keeps_older_goal(enabled_lab, monkeypatch):
    virtual_lab, lab = enabled_lab
    older_goal = lab.continuum.move_jp([0, 0.3], duration_s=1)
    run_job = virtual_lab.supervisor.run_job

    def run_job_slowly(*arguments):
        yield from [None] * 10
        return (yield from run_job(*arguments))

    monkeypatch.setattr(virtual_lab.supervisor, "run_job", run_job_slowly)
    interrupt_after(virtual_lab, 0.02, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        lab.continuum.play([[0, 0, 0], [1, 0, -0.3], [2, 0, -0.5]])
    assert older_goal.wait()
    assert measure_final_bend_rad(lab) == pytest.approx(0.3, abs=0.01)


def test_cancel_keeps_newer_goal(enabled_lab):
    _, lab = enabled_lab
    older_goal = lab.continuum.move_jp([0, 1], duration_s=2)
    newer_goal = lab.continuum.move_jp([0, 0.3], duration_s=1)
    older_goal.cancel()
    assert newer_goal.wait()


@pytest.mark.parametrize(("newer_bend_rad", "expected_bend_rad"), [(0.3, 0.3), (9.0, 0.0)], ids=["accepted", "refused"])
def test_cancel_waits_for_response_to_newer_goal(enabled_lab, newer_bend_rad, expected_bend_rad):
    virtual_lab, lab = enabled_lab
    connection = virtual_lab.supervisor.connect_client()
    virtual_lab.dispatcher.handle_request(
        MoveRequest(id=1, robot="continuum", space="jp", goal=[0, 1], duration_s=2), connection, print
    )
    virtual_lab.run(0.01)
    virtual_lab.dispatcher.handle_request(
        MoveRequest(id=2, robot="continuum", space="jp", goal=[0, newer_bend_rad]), connection, print
    )
    virtual_lab.dispatcher.handle_request(CancelRequest(request=1), connection, print)
    assert measure_final_bend_rad(lab) == pytest.approx(expected_bend_rad, abs=0.01)


def test_cancel_keeps_another_clients_goal(enabled_lab):
    virtual_lab, lab = enabled_lab
    goal = lab.continuum.move_jp([0, 0.3], duration_s=1)
    other_connection = virtual_lab.supervisor.connect_client()
    for request in (CancelRequest(goal=goal._goal_id), *(CancelRequest(request=request_id) for request_id in range(5))):
        virtual_lab.dispatcher.handle_request(request, other_connection, print)
    assert goal.wait()
