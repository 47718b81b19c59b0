"""Start-up, tuning and following in rigs whose robots depend on one another's devices."""

import contextlib
from unittest import mock

import pytest

from steadyhand.configs.rig import Rig, load_rig
from steadyhand.configs.schema import validate_table
from steadyhand.daemon.api import messages as m
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.recording import setups
from steadyhand.daemon.recording.ring_readers import EventReader
from steadyhand.daemon.supervisor import tuning
from steadyhand.daemon.supervisor.server.lease_monitor import LeaseMonitor
from steadyhand.daemon.virtual import VirtualLab

SHARED_CAMERA = {
    "left": {"kind": "arm"},
    "right": {"kind": "arm", "base_position_m": [0, 1.5, 0]},
    "tissue": {},
    "camera": {"arm": "left"},
}


@pytest.fixture
def make_lab():
    with contextlib.ExitStack() as stack:
        yield lambda tables: stack.enter_context(VirtualLab(validate_table(Rig, tables, "rig")))


class StartingLab(VirtualLab):
    """A lab whose continuum loop has not started yet, and to which a client has sent `enable` for the arm."""

    def __init__(self):
        self.is_start_deferred = True
        super().__init__(load_rig("sim-continuum", ["arm.kind=arm"]))
        self.errors = []
        request = m.OperateRequest(verb="enable", robot="arm")
        self.connection = self.supervisor.connect_client()
        self.dispatcher.handle_request(request, self.connection, lambda result, error: self.errors.append(error))
        self.run(0.2)

    def start_loop(self, name, rig):
        if not (name == "continuum" and self.is_start_deferred):
            super().start_loop(name, rig)

    def finish_start(self):
        self.is_start_deferred = False
        self.start_loop("continuum", self.supervisor.rig)
        self.run(0.2)


def test_enable_waits_until_every_loop_has_started():
    with StartingLab() as lab:
        assert not lab.client().newest("arm")["powered"]
        lab.finish_start()
        assert lab.errors == [None]
        assert lab.client().status().robots["arm"].state == "ENABLED"


def test_enable_that_outlasts_the_lease_does_not_end_paused():
    """A client renews its lease only from its first motion request on."""
    with StartingLab() as lab:
        lab.connection.lease_s = 0.2
        lab.poll_callbacks.append(LeaseMonitor(mock.Mock(), lab.supervisor).poll)
        lab.run(0.5)
        lab.finish_start()
        assert lab.client().status().robots["arm"].state == "ENABLED"


def test_peer_that_faults_while_starting_does_not_pause_a_waiting_enable(monkeypatch):
    with StartingLab() as lab:
        monkeypatch.setattr("steadyhand.hal.sim.tendons.SimTendons.open", lambda driver: 1 / 0)
        lab.finish_start()
        states = {name: robot.state for name, robot in lab.client().status().robots.items()}
        assert states == {"continuum": "FAULT", "arm": "ENABLED"}


@pytest.mark.parametrize(("verb", "expected_state"), [("stop", "PAUSED"), ("disable", "DISABLED")])
def test_client_can_interrupt_an_enable_that_waits_for_start_up(verb, expected_state):
    with StartingLab() as lab:
        getattr(lab.client(), verb)()
        lab.finish_start()
        assert lab.client().status().robots["arm"].state == expected_state


def test_shared_camera_is_not_tuned_while_another_arm_uses_it(make_lab, tmp_path):
    client = make_lab(SHARED_CAMERA).client()
    client["right"].enable()
    client.tissue.enable()
    with pytest.raises(Refused, match="pause right before tuning"):
        client.tune({"servo.predictor": "hold"})
    client["right"].pause()
    client.tune({"servo.predictor": "hold"})
    calibration_path = tmp_path / "hand-eye.toml"
    calibration_path.write_text("format = 1")
    with pytest.raises(Refused, match="only while DISABLED, and right is PAUSED"):
        client.tune({"camera.hand_eye_calibration": calibration_path})


def test_arm_does_not_follow_a_camera_that_was_never_enabled(make_lab):
    """Only enabling the camera checks that its calibration is its own, and lets a follow reset its predictor."""
    client = make_lab(SHARED_CAMERA).client()
    client["right"].enable()
    client.sleep(0.5)
    with pytest.raises(Refused, match="camera is enabled with left, which is DISABLED"):
        client["right"].follow()
    client["left"].enable()
    client["left"].pause()
    client.sleep(0.5)
    client["right"].follow()
    assert client.status().robots["right"].activity == "follow"


def test_enable_does_not_restart_the_camera_that_another_arm_follows(make_lab):
    client = make_lab(SHARED_CAMERA).client()
    client.enable()
    client.sleep(0.5)
    client["right"].follow()
    client["left"].enable()
    client["left"].disable()
    with pytest.raises(Refused, match="would restart camera, which right is following"):
        client["left"].enable()
    client["right"].stop()
    client["left"].enable()


def test_work_for_each_device_does_not_grow_with_the_rig(make_lab, monkeypatch):
    """A tune must not silence the supervisor's heartbeat, nor start-up delay the recorder."""
    lab = make_lab({"arm": {}} | {f"sensor{index}": {"kind": "sensor"} for index in range(3)})
    monkeypatch.setattr(setups, "capture_setup", capture_setup := mock.Mock(wraps=setups.capture_setup))
    events = EventReader(lab.supervisor.rig, lab.rings, 0).read_events(lab.clock.now_ns())
    assert sum(event["kind"] == "setup" for event in events) == 4
    assert capture_setup.call_count == 1

    monkeypatch.setattr(tuning, "make_loop_spec", make_loop_spec := mock.Mock(wraps=tuning.make_loop_spec))
    lab.client().tune({"arm.follow.max_gap_s": 0.3})
    assert make_loop_spec.call_count == 1


def test_rig_larger_than_any_client_message_can_be_tuned(make_lab):
    sensor = {
        "driver": "steadyhand.hal.sim.sensor:SimSensor",
        "driver_properties": {"simulated": True},
        "driver_settings": {"rows": ["x" * 1024] * (3 * m.MAX_MESSAGE_BYTES // 1024)},
    }
    client = make_lab({"arm": {}, "sensor": sensor}).client()
    client.tune({"arm.follow.max_gap_s": 0.3})
    assert client.rig()["arm"]["follow"]["max_gap_s"] == 0.3
