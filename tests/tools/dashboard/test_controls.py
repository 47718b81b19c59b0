"""The page's commands against a lab on the virtual clock."""

import contextlib
import threading

import numpy as np
import pytest

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.dashboard import controls as controls_module
from steadyhand.tools.dashboard.actions import MotionAction, PlayFileAction
from steadyhand.tools.dashboard.controls import RobotControls

pytestmark = pytest.mark.real_clock
RAMP_CSV = b"t,x,y,z\n" + b"".join(b"%g,%g,0,0\n" % (t, 0.25 * (1 - np.cos(np.pi * t))) for t in np.linspace(0, 1, 26))
JOG_CONTINUUM = MotionAction("continuum", "+x", stamp_s=0)


@pytest.fixture
def make_controls(monkeypatch):
    monkeypatch.setattr("steadyhand.daemon.kinds.tissue.display.PLAY_DURATION_S", 5.0)
    with contextlib.ExitStack() as stack:

        def create_controls(robot_name):
            rig = load_rig("sim-lab", [])
            rig = rig.copy_with_settings({name: None for name in rig.get_devices() if name != robot_name})
            client = stack.enter_context(VirtualLab(rig)).client()
            client.enable()
            return client, RobotControls(client, robot_name)

        yield create_controls


@contextlib.contextmanager
def block_queue(controls):
    released = threading.Event()
    controls._executor.submit(released.wait, 60)
    yield
    released.set()


def get_position_mm(client):
    return 1e3 * client.tissue.measured_cp().position


def test_commands_sent_during_another_all_run_and_jogs_add_up(make_controls):
    client, controls = make_controls("continuum")
    with block_queue(controls):
        results = [controls.submit_command(JOG_CONTINUUM) for _ in range(5)]
    assert [result.result() for result in results] == [[]] * 5
    client.sleep(2)
    assert client.newest("truth/continuum")["joints"][:2] == pytest.approx([0.25, 0], abs=0.005)


def test_jog_after_stop_starts_from_setpoint(make_controls):
    client, controls = make_controls("continuum")
    for _ in range(5):
        controls.submit_command(JOG_CONTINUUM).result()
    client.stop()
    client.sleep(1)
    client.resume()
    expected = client.newest("truth/continuum")["joints"][:2] + np.array([0.05, 0])
    controls.submit_command(JOG_CONTINUUM).result()
    client.sleep(1)
    assert client.newest("truth/continuum")["joints"][:2] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("cause", ["stop", "command before it failed", "in the queue"])
def test_queued_command_is_dropped_with_its_cause(make_controls, monkeypatch, cause):
    client, controls = make_controls("continuum")
    if cause == "in the queue":
        monkeypatch.setattr(controls_module, "MAX_QUEUE_WAIT_S", 0.0)
    with block_queue(controls):
        if cause == "command before it failed":
            controls.submit_command(PlayFileAction("continuum", "a.csv", stamp_s=0), b"not a path")
        result = controls.submit_command(JOG_CONTINUUM)
        if cause == "stop":
            controls.cancel_commands("stop")
    with pytest.raises(Refused, match=cause):
        result.result()
    client.sleep(1)
    assert client.newest("truth/continuum")["joints"][:2] == pytest.approx([0, 0], abs=0.002)


def test_interrupted_heartbeats_do_not_drift_and_start_pose_undoes_jogs(make_controls):
    client, controls = make_controls("tissue")
    start_mm = get_position_mm(client)
    controls.submit_command(MotionAction("tissue", "+z", stamp_s=0)).result()
    client.sleep(2)
    ends_mm = []
    for _ in range(5):
        controls.submit_command(MotionAction("tissue", "Play heartbeat", stamp_s=0)).result()
        assert get_position_mm(client) - start_mm == pytest.approx([0, 0, 2], abs=0.1)
        client.sleep(2)
        ends_mm.append(get_position_mm(client))
    assert np.linalg.norm(ends_mm[0] - start_mm - [0, 0, 2]) > 1
    assert np.ptp(ends_mm, axis=0).max() < 0.2
    controls.submit_command(MotionAction("tissue", "Start pose", stamp_s=0)).result()
    client.sleep(2)
    assert get_position_mm(client) == pytest.approx(start_mm, abs=0.1)


def test_file_plays_in_chosen_unit_and_bad_file_moves_nothing(make_controls):
    client, controls = make_controls("tissue")
    start_mm = get_position_mm(client)
    controls.submit_command(PlayFileAction("tissue", "ramp.csv", "cm", stamp_s=0), RAMP_CSV).result()
    client.sleep(2)
    for name, data in [("empty.csv", b""), ("text.csv", b"not a track"), ("..", RAMP_CSV)]:
        with pytest.raises(Refused, match=f"^{name}") as error_info:
            controls.submit_command(PlayFileAction("tissue", name, stamp_s=0), data).result()
        assert "steadyhand-" not in str(error_info.value)
    client.sleep(1)
    assert get_position_mm(client) - start_mm == pytest.approx([5, 0, 0], abs=0.1)
