"""Rings whose head is visible before its slot, and loops that ignore a disable, exit or are killed."""

import contextlib

import numpy as np
import pytest

from steadyhand import Refused
from steadyhand.hal.records import parse_record
from steadyhand.hal.ring import Ring


@contextlib.contextmanager
def delay_slots(ring):
    """Writes in the block advance the head, but their slots are visible only after it, as with weak memory ordering."""
    slots = []
    write = ring.write

    def write_head_only(stamp_ns, payload):
        old_slots = ring._memory[64:]
        sequence_number = write(stamp_ns, payload)
        start = sequence_number % ring.slot_count * ring._stride
        end = start + ring._stride
        slots.append((slice(64 + start, 64 + end), ring._memory[64 + start : 64 + end]))
        ring._memory[64 + start : 64 + end] = old_slots[start:end]
        return sequence_number

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ring, "write", write_head_only)
        yield
    assert slots
    for slot_slice, content in slots:
        ring._memory[slot_slice] = content


def read_true_bend(virtual_lab):
    ring = virtual_lab.rings["truth/continuum"]
    return float(np.linalg.norm(parse_record(ring.read_latest(), ring.dtype)["joints"][:2]))


@pytest.fixture
def virtual_lab(make_virtual_lab):
    return make_virtual_lab("sim-continuum")


@pytest.fixture
def lab(virtual_lab):
    client = virtual_lab.client()
    client.enable()
    return client


def test_read_since_stops_at_invisible_slot_and_loses_nothing():
    ring = Ring("test", 8, 8)
    ring.write(1, b"first")
    with delay_slots(ring):
        ring.write(2, b"second")
        assert ring.read_since(0, 8) == ([b"first"], 1, 0)
    assert ring.read_since(1, 8) == ([b"second"], 2, 0)


def test_read_since_skips_slot_torn_by_killed_writer():
    ring = Ring("test", 8, 4)
    for index in range(1, 5):
        ring.write(index, bytes([index]))
    ring.write(5, b"torn")
    ring.head[0] = 4  # killed before it stored the head
    assert ring.read_since(0, 8) == ([b"\2", b"\3", b"\4"], 4, 1)
    ring.write(6, b"next")
    assert ring.read_since(4, 8) == ([b"next"], 5, 0)


def test_delayed_disable_is_not_handled_as_halt(virtual_lab, lab):
    lab.continuum.move_jp([0, 0.2]).wait()
    lab.stop()  # the message before, which only halts
    virtual_lab.run(0.01)
    runner = virtual_lab.runners["continuum"]
    with delay_slots(virtual_lab.rings["continuum/stops"]):
        lab.disable()
        virtual_lab.run(0.003)
    virtual_lab.run(2)
    assert lab.status().state == "DISABLED"
    assert virtual_lab.runners["continuum"] is runner and not runner.is_powered
    assert read_true_bend(virtual_lab) < 0.05


def test_restarted_loop_reads_delayed_disable(virtual_lab, lab):
    with delay_slots(virtual_lab.rings["continuum/stops"]):
        virtual_lab.kill_loop("continuum")
        virtual_lab.run(0.02)
    lab.enable()
    assert lab.status().state == "ENABLED"


def test_delayed_fault_event_is_not_dropped(virtual_lab, lab):
    with delay_slots(virtual_lab.rings["continuum/events"]):
        virtual_lab.driver("continuum").fail("silent")
        virtual_lab.run(0.2)
    virtual_lab.run(0.02)
    assert "nothing new" in lab.status().robots["continuum"].fault.cause


def test_delayed_setpoint_does_not_repeat_previous_one(virtual_lab, lab):
    lab.continuum.servo_jp([0, 0.3])
    virtual_lab.run(0.002)
    lab.continuum.move_jp([0, 0]).wait()
    with delay_slots(virtual_lab.rings["continuum/setpoint"]):
        lab.continuum.servo_jp([0, 0.1])
        virtual_lab.run(0.1)
        assert read_true_bend(virtual_lab) < 0.02
    virtual_lab.run(0.002)
    assert lab.newest("continuum")["setpoint"]["values"][1] == 0.1


def test_delayed_move_is_executed(virtual_lab, lab):
    with contextlib.ExitStack() as stack:
        stack.enter_context(delay_slots(virtual_lab.rings["continuum/requests"]))
        visible_ns = virtual_lab.clock.now_ns() + 30_000_000
        virtual_lab.poll_callbacks.append(lambda: virtual_lab.clock.now_ns() > visible_ns and stack.close())
        assert lab.continuum.move_jp([0, 0.2]).wait()
    assert read_true_bend(virtual_lab) == pytest.approx(0.2, abs=0.03)


def test_loop_that_ignores_disable_is_faulted_and_replaced(virtual_lab, lab, monkeypatch):
    runner = virtual_lab.runners["continuum"]
    monkeypatch.setattr(runner, "_process_stop", lambda: None)
    lab.disable()
    virtual_lab.run(0.03)
    assert lab.status().robots["continuum"].fault.cause == (
        "the continuum loop stayed powered while continuum was DISABLED"
    )
    assert virtual_lab.runners["continuum"] is not runner
    assert not lab.newest("continuum")["powered"]
    lab.enable()
    assert lab.status().state == "ENABLED"


def test_exiting_loop_relaxes_undisturbed_and_faults_only_once(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-lab")
    lab = virtual_lab.client()
    lab.enable()
    lab.continuum.move_jp([0, 0.3]).wait()
    runner = virtual_lab.runners["continuum"]
    runner.begin_shutdown()
    virtual_lab.run(0.05)
    assert "received SIGTERM" in lab.status().robots["continuum"].fault.cause
    with pytest.raises(Refused, match="shutting down"):
        lab.continuum.enable()
    lab.arm.resume()
    while not runner.device.is_settled:
        virtual_lab.run(0.05)
        assert virtual_lab.runners["continuum"] is runner
    assert read_true_bend(virtual_lab) < 0.05
    virtual_lab.kill_loop("continuum")
    virtual_lab._exit_statuses["continuum"] = "exited"
    virtual_lab.run(0.05)
    assert virtual_lab.runners["continuum"] is not runner
    assert lab.status().robots["arm"].state == "ENABLED"
    lab.continuum.enable()


def test_status_has_no_statistics_of_exited_loop(virtual_lab, lab, monkeypatch):
    virtual_lab.driver("continuum").identity = "serial 7"
    virtual_lab.runners["continuum"]._reported_info = None
    virtual_lab.run(0.5)
    healthy = lab.status().loops["continuum"]
    assert healthy.ticks > 300 and healthy.detail and healthy.device == "serial 7"
    with monkeypatch.context() as patch:
        patch.setattr(
            virtual_lab, "start_loop", lambda name, rig: virtual_lab._exit_statuses.clear()
        )  # its replacement is still starting
        virtual_lab.kill_loop("continuum")
        virtual_lab.run(0.05)
    dead = lab.status().loops["continuum"]
    assert (dead.ticks, dead.detail, dead.device) == (0, {}, None)
    virtual_lab.start_loop("continuum", virtual_lab.supervisor.rig)
    virtual_lab.supervisor.poll()  # it is ready, and has not ticked
    starting = virtual_lab.supervisor.get_status().loops["continuum"]
    assert (starting.ticks, starting.detail) == (0, {})
    virtual_lab.run(0.15)
    assert 0 < lab.status().loops["continuum"].ticks < 200
