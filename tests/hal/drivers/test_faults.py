"""Every failure of every emulator, injected during a move with the whole daemon running."""

import re

import numpy as np
import pytest

from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.drivers.gluon import codec as gluon_codec
from steadyhand.hal.emulators import dynamixel, elite, gluon

TOLERATED_FAILURES = dict.fromkeys(("split", "merged", "lost", "corrupt"))
EXPECTED_CAUSES = {
    "dynamixel": TOLERATED_FAILURES
    | {
        "clock wraps": None,
        "late": "answers are .* ms late",
        "unplugged": "no motor answers",
        "silent motor": "motor 2 stopped answering",
        "reboot": "motor 2 stopped answering",
        "overload": "motor 2 reports overload",
        "frozen": "motor 2 repeats the same sample",
        "broken tendon": "tendon",
    },
    "elite": TOLERATED_FAILURES
    | {
        "clock wraps": None,
        "lost": "too slow to answer",
        "corrupt": "too slow to answer",  # TCP drops a corrupt request
        "late": "too slow to answer",
        "unplugged": "monitor stream has gone silent",
        "alarm": "raised an alarm",
        "collision": "collision",
        "emergency stop": "emergency stop",
        "safeguard": "paused by its safeguard",
        "teach mode": "not in remote mode",
        "reboot": "hung up",
        "silent monitor": "monitor stream has gone silent",
        "frozen": "repeats the same frame",
        "frozen angles": "not following",
        "jammed": "not following",
    },
    "gluon": TOLERATED_FAILURES
    | {
        "late": None,
        "unplugged": "the Gluon stopped answering",
        "power cut": "the Gluon stopped answering",
        "silent joint": "joint 3 of the Gluon stopped answering",
        "alarm": "joint 3 of the Gluon reports stall",
        "reboot": "joint 3 of the Gluon is no longer in position control",
        "frozen": "setpoint|follow",
        "jammed": "not following",
    },
}
STEP_RAD = np.array([0.3, -0.15, -0.3, 0.1, 0.1, 0.1])
BEND_GOAL = np.array([0.6, 0.5])


def parametrize_failures(driver):
    return pytest.mark.parametrize(("failure", "cause"), EXPECTED_CAUSES[driver].items())


def test_every_emulator_failure_has_expected_cause():
    for driver, module in (("dynamixel", dynamixel), ("elite", elite), ("gluon", gluon)):
        assert set(EXPECTED_CAUSES[driver]) == set(module.emulator.FAILURES)


def check_outcome(lab, cause):
    status = lab.get_robot_status()
    assert status.state == ("FAULT" if cause else "ENABLED"), status.fault
    assert not cause or (re.search(cause, status.fault.cause) and status.fault.remedy), status.fault


def check_arm_failure(lab, failure, cause):
    lab.api_client.enable()
    start = lab.run_and_sample_joints(0.05)[-1]
    lab.robot.move_jr(STEP_RAD)
    lab.run(0.5)
    if failure in ("reboot", "power cut"):
        lab.emulator.is_supported = True  # an actuator without power has no holding torque
    lab.inject_failure(failure)
    joints = lab.run_and_sample_joints(1.6)
    check_outcome(lab, cause)
    progress = (joints - start) / STEP_RAD
    assert progress.min() >= 0 and progress.max() < 1.001 and np.diff(progress, axis=0).min() > -1e-3, (
        "it left its path"
    )
    assert np.abs(np.diff(joints, axis=0)).max() < 0.015, "it jumped"
    assert cause or progress[-1] == pytest.approx(1, abs=1e-3)

    lab.inject_failure(None)
    later_joints = lab.run_and_sample_joints(0.6)
    lab.api_client.enable()
    later_joints = np.vstack([later_joints, lab.run_and_sample_joints(0.4)])
    assert np.abs(later_joints - joints[-1]).max() < 2e-4, "the arm moved without a command"
    lab.robot.move_jr([-0.01] * 6).wait()
    assert lab.run_and_sample_joints(0.1)[-1] == pytest.approx(later_joints[-1] - 0.01, abs=2e-4)


@parametrize_failures("elite")
def test_elite_failure_during_move(make_emulated_lab, failure, cause):
    check_arm_failure(make_emulated_lab("elite"), failure, cause)


@parametrize_failures("gluon")
def test_gluon_failure_during_move(make_emulated_lab, failure, cause):
    lab = make_emulated_lab("gluon")
    sent = set()
    lab.poll_callbacks.append(lambda: (sent.update(lab.wires.sent_packets), lab.wires.sent_packets.clear()))
    check_arm_failure(lab, failure, cause)
    assert sent.isdisjoint(gluon_codec.encode_request(i, gluon_codec.GluonCommand.SET_ENABLED, b"\0") for i in range(7))


@parametrize_failures("dynamixel")
def test_dynamixel_failure_during_move(make_emulated_lab, failure, cause):
    lab = make_emulated_lab("dynamixel")
    lab.api_client.enable()
    lab.robot.move_jp(BEND_GOAL)
    lab.run(0.4)
    lab.inject_failure(failure)
    bends = np.hypot(*lab.run_and_sample_joints(2.2)[:, :2].T)
    check_outcome(lab, cause)
    assert bends.max() < BEND_GOAL[1] + 0.05, "the bend overshot its goal"
    assert np.ptp(bends[-20:]) < 0.005 and not np.abs(lab.emulator.robot.plant.winding_m_s).max() > 1e-3
    assert cause or bends[-1] == pytest.approx(BEND_GOAL[1], abs=0.01)
    assert lab.emulator.collision_count == 0

    lab.inject_failure(None)
    if failure == "broken tendon":
        return  # the spool has wound its tendon in, so a person must thread a new one and calibrate
    assert np.ptp(lab.run_and_sample_joints(0.3), axis=0).max() < 0.005, "the robot moved without a command"
    lab.api_client.enable()
    assert np.abs(np.hypot(*lab.run_and_sample_joints(0.3)[:, :2].T) - bends[-1]).max() < 0.03, "it jumped"
    lab.robot.move_jp([-1.0, 0.3]).wait()
    assert lab.run_and_sample_joints(0.3)[-1, :2] == pytest.approx([0.3 * np.cos(-1), 0.3 * np.sin(-1)], abs=0.01)


@pytest.mark.parametrize("driver", EXPECTED_CAUSES)
def test_enable_fails_while_unplugged_and_succeeds_after_reconnect(make_emulated_lab, driver):
    lab = make_emulated_lab(driver)
    lab.inject_failure("unplugged")
    lab.run(0.3)
    with pytest.raises(Refused, match="answer"):
        lab.api_client.enable()
    lab.inject_failure(None)
    lab.api_client.enable()
    assert lab.get_robot_status().state == "ENABLED"


@pytest.mark.parametrize("failure", ["split", "merged", "lost", "corrupt"])
@pytest.mark.parametrize("driver", ["dynamixel", "gluon"])
def test_enable_over_unreliable_link_causes_no_motion(make_emulated_lab, driver, failure):
    lab = make_emulated_lab(driver)
    initial_joints = lab.run_and_sample_joints(0.05)[-1]
    lab.inject_failure(failure)
    if (driver, failure) == ("dynamixel", "merged"):
        with pytest.raises(Refused, match="a bus cycle takes"):
            lab.api_client.enable()
    else:
        lab.api_client.enable()
    assert np.abs(lab.run_and_sample_joints(0.3) - initial_joints).max() < 0.005


@pytest.mark.parametrize("driver", EXPECTED_CAUSES)
def test_killed_loop_leaves_robot_stationary_and_restarted_loop_enables(make_emulated_lab, driver):
    lab = make_emulated_lab(driver)
    lab.api_client.enable()
    lab.robot.move_jp(BEND_GOAL) if driver == "dynamixel" else lab.robot.move_jr(STEP_RAD)
    lab.run(0.5)
    lab.runners[lab.name].device.close()
    lab.kill_loop(lab.name)
    joints = lab.run_and_sample_joints(2.0)
    assert lab.get_robot_status().state == "FAULT"
    assert np.ptp(joints[-50:], axis=0).max() < 1e-3
    if driver == "dynamixel":
        assert not lab.emulator.robot.plant.pull_n.any(), "the new loop's reads kept the bus watchdog from expiring"
    lab.api_client.enable()
    assert np.abs(lab.run_and_sample_joints(0.3) - joints[-1]).max() < (0.03 if driver == "dynamixel" else 2e-4)
