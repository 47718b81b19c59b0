import contextlib

import numpy as np
import pytest
from click.testing import CliRunner

from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.drivers.gluon import codec
from steadyhand.tools.calibrate import gluon as commands

EMULATOR_OPTIONS = [
    {"position_while_disabled": "silent", "handshake_crc": True, "long_serials": False, "enable_s": 1.1},
    {"position_while_disabled": "zero", "packs_replies": True, "one_host": True, "reports_bad_crc": True},
    {"holds_when_enabled": True, "mode_latches_position": True, "step_from": "position", "beyond_limits": "clamp"},
    {"alarm_holds": False, "watchdog_s": 1.0},
]


def get_passive_flags(lab):
    return [actuator.is_passive for actuator in lab.emulator.actuators.values()]


def run_command(lab, monkeypatch, command, *arguments, stdin_text=""):
    monkeypatch.setattr(commands, "Client", lambda endpoint: contextlib.nullcontext(lab.api_client))
    return CliRunner().invoke(command, arguments, input=stdin_text)


@pytest.mark.parametrize("emulator_options", EMULATOR_OPTIONS, ids=str)
def test_enable_causes_no_motion_for_each_emulator_option(make_emulated_lab, emulator_options):
    lab = make_emulated_lab("gluon", emulator=emulator_options)
    assert all(get_passive_flags(lab))
    start = np.array(lab.wires.rig.tissue.start_rad)
    deviations_rad = [0.0]
    move = lab.emulator._step_plant
    lab.emulator._step_plant = lambda: (
        move(),
        deviations_rad.append(np.abs(lab.emulator.plant.measured_rad - start).max()),
    )
    lab.api_client.enable()
    lab.run(0.1)
    assert not any(get_passive_flags(lab)) and max(deviations_rad) < 1e-3

    lab.inject_failure("alarm")
    lab.run(0.25)
    assert "stall" in lab.get_robot_status().fault.cause
    with pytest.raises(Refused, match="stall"):
        lab.api_client.enable()
    lab.inject_failure(None)
    lab.emulator.is_supported = True
    start = lab.run_and_sample_joints(0.1)[-1]
    deviations_rad[:] = [0.0]
    lab.api_client.enable()
    lab.run(0.1)
    assert max(deviations_rad) < 0.02, "the arm jumped to its old setpoint"
    lab.robot.move_jr([-0.02] * 6).wait()


def test_only_confirmed_release_disables_actuators(make_emulated_lab, monkeypatch):
    lab = make_emulated_lab("gluon")
    lab.api_client.enable()
    assert "disable" in str(run_command(lab, monkeypatch, commands.release, "--yes").exception)
    lab.api_client.disable()
    lab.run(0.05)
    device = lab.runners["tissue"].device
    device.close()
    device.open()
    with pytest.raises(Refused, match="confirm"):
        lab.robot.service("release")
    assert run_command(lab, monkeypatch, commands.release, stdin_text="n\n").exit_code == 1
    assert np.ptp(lab.run_and_sample_joints(0.2), axis=0).max() == 0 and not any(get_passive_flags(lab))

    height_m = lab.api_client.newest("truth/tissue")["marker_m"][2]
    assert run_command(lab, monkeypatch, commands.release, stdin_text="y\n").exit_code == 0
    lab.run(0.5)
    assert all(get_passive_flags(lab)) and 0 < lab.api_client.newest("truth/tissue")["marker_m"][2] < height_m - 0.05
    assert lab.get_robot_status().state == "DISABLED"


def test_zeroing_clears_lost_turns_alarm_and_holds_position(make_emulated_lab, monkeypatch, tmp_path):
    lab = make_emulated_lab("gluon", calibrated=False, _start_rad=[0.0] * 6)
    for actuator in lab.emulator.actuators.values():
        actuator.zero_turns = 3.0
    lab.emulator.actuators[2].alarms = codec.LOST_TURNS
    with pytest.raises(Refused, match="no calibration"):
        lab.api_client.enable()
    with pytest.raises(Refused, match="lost count of turns"):
        lab.api_client.enable(calibrating=True)
    assert get_passive_flags(lab) == [False, True, False, False, False, False]
    lab.api_client.disable()

    result = run_command(lab, monkeypatch, commands.command, "--output", str(tmp_path / "zero.toml"), stdin_text="y\n")
    assert result.exit_code == 0, result.exception
    assert not any(get_passive_flags(lab)) and np.abs(lab.run_and_sample_joints(0.1)).max() < 2e-3
    assert [actuator.saved_zero_turns for actuator in lab.emulator.actuators.values()] == pytest.approx(
        [0] * 6, abs=0.01
    )
    lab.api_client.enable()
    assert lab.robot.measured_js().position == pytest.approx([0] * 6, abs=2e-3)


def test_unclean_shutdown_is_reported_once(make_emulated_lab):
    lab = make_emulated_lab("gluon")
    lab.emulator.actuators[4].clean_shutdown = False
    with pytest.raises(Refused, match="switched off without being released"):
        lab.api_client.enable()
    assert not any(get_passive_flags(lab))
    lab.api_client.enable()


def test_out_of_range_position_always_fails_enable(make_emulated_lab):
    lab = make_emulated_lab("gluon")
    lab.emulator.actuators[2].zero_turns = 7.0
    for _ in range(2):
        with pytest.raises(Refused, match=r"joint 2 .* reads 118°"):
            lab.api_client.enable()
    assert lab.run_and_sample_joints(0.1)[-1] == pytest.approx(lab.wires.rig.tissue.start_rad, abs=1e-3)


def test_joint_that_ignores_setpoint_does_not_move_to_stale_setpoint(make_emulated_lab):
    lab = make_emulated_lab("gluon")
    lab.emulator.actuators[2].limits_turns = [-4.0, 4.0]
    with pytest.raises(Refused, match=r"joint 2 .* does not hold"):
        lab.api_client.enable()
    assert lab.run_and_sample_joints(0.5)[-1] == pytest.approx(lab.wires.rig.tissue.start_rad, abs=0.012) and not any(
        get_passive_flags(lab)
    )


def test_missing_actuator_is_reported(make_emulated_lab):
    lab = make_emulated_lab("gluon")
    lab.inject_failure("silent joint")
    lab.run(0.2)
    with pytest.raises(Refused, match="lists only actuators 1, 2, 4, 5, 6"):
        lab.api_client.enable()


def test_datagrams_keep_vendor_gaps(make_emulated_lab):
    lab = make_emulated_lab("gluon")
    datagrams = []
    deliver = lab.wires.send_to_emulator
    lab.wires.send_to_emulator = lambda peer, data: (
        datagrams.append((lab.clock.now_ns(), data[2])),
        deliver(peer, data),
    )
    lab.inject_failure("alarm")
    with pytest.raises(Refused, match="stall"):
        lab.api_client.enable()
    lab.inject_failure(None)
    lab.api_client.enable()
    lab.robot.move_jr([0.01] * 6).wait()
    stamps_ns, commands_sent = np.array(datagrams).T
    gaps_ns = np.diff(stamps_ns)
    for command in ("CLEAR_ALARMS", "SET_PROFILE_SPEED", "SET_MODE", "SET_ENABLED", "GET_POSITION"):
        assert gaps_ns[commands_sent[:-1] == codec.GluonCommand[command]].min() >= 1_000_000
    assert gaps_ns.min() == 50_000
