import numpy as np
import pytest

from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.driver import Fault
from steadyhand.hal.drivers.dynamixel import codec
from steadyhand.hal.drivers.dynamixel.bus import DynamixelBus
from steadyhand.hal.drivers.dynamixel.control_table import Register
from steadyhand.hal.drivers.load_cells import LoadCells

EMULATOR_OPTIONS = [
    {},
    {"emulator__firmware": 44, "emulator__silence_spreads": False},
    {"emulator__firmware": 53, "emulator__torque_on_clears_goal": True, "emulator__over_limit_error": 4},
    {"emulator__watchdog_action": "hold", "emulator__watchdog_alerts": True},
    {"emulator__watchdog_action": "torque off", "emulator__turnaround_s": 150e-6, "emulator__boot_s": 2.0},
    {"torque_nm_a": 0.3, "baud": 2_000_000},
    {"_motors__mode": "position"},
]
FAST_RELAXING = {"_limits__relax_speed_m_s": 0.1}  # `enable` after a fault waits for the safe state's ramp


def measure_bend_rad(lab):
    return np.hypot(*lab.run_and_sample_joints(0.01)[-1, :2])


@pytest.mark.parametrize("emulator_options", EMULATOR_OPTIONS, ids=str)
@pytest.mark.slow
def test_driver_is_safe_for_each_emulator_option(make_emulated_lab, emulator_options):
    lab = make_emulated_lab("dynamixel", **(FAST_RELAXING if emulator_options else {}), **emulator_options)
    forces_n = []
    drive = lab.emulator._apply_motor_outputs
    plant = lab.emulator.robot.plant
    lab.emulator._apply_motor_outputs = lambda: (drive(), forces_n.append(np.abs(plant.pull_n).max()))
    lab.api_client.enable()
    assert max(forces_n) < 8 and measure_bend_rad(lab) < 0.01, (
        "the maximum goal current set by the mode change was applied"
    )
    lab.robot.move_jp([2.0, 0.3]).wait()
    lab.run(0.2)
    assert measure_bend_rad(lab) == pytest.approx(0.3, abs=0.02)

    lab.wires.sleep(0.15)  # the whole host stalls
    lab.run(0.1)
    assert "watchdog" in lab.get_robot_status().fault.cause
    lab.api_client.enable()
    lab.inject_failure("overload")
    lab.run(0.3)
    lab.inject_failure(None)
    lab.api_client.enable()
    lab.run(0.1)
    assert lab.robot.measured_js().position[1] == pytest.approx(measure_bend_rad(lab), abs=0.02), (
        "a turn was lost in the reboot"
    )
    assert measure_bend_rad(lab) < 0.35 and max(forces_n) < 30.2


def test_open_enables_no_torque_and_writes_no_eeprom(make_emulated_lab):
    lab = make_emulated_lab("dynamixel")
    lab.run(0.2)
    assert lab.robot.measured_js().position[1] < 0.01
    for motor in lab.emulator.motors.values():
        assert [motor[key] for key in (Register.TORQUE_ENABLE, Register.RETURN_DELAY, Register.OPERATING_MODE)] == [
            0,
            250,
            3,
        ]
    assert lab.emulator.collision_count == 0


def test_every_read_of_enabled_motor_includes_goal_write(make_emulated_lab):
    lab = make_emulated_lab("dynamixel")
    lab.api_client.enable()
    lab.wires.sent_packets.clear()
    lab.run(0.1)
    lab.api_client.disable()
    lab.run(0.3)
    cycles = {tuple(packet[1] for packet in codec.PacketParser().feed(data)) for data in lab.wires.sent_packets}
    assert cycles == {(codec.Instruction.SYNC_WRITE, codec.Instruction.FAST_SYNC_READ)}


def test_enable_resets_registers_changed_by_another_program(make_emulated_lab):
    lab = make_emulated_lab("dynamixel")
    motor = lab.emulator.motors[3]
    motor[Register.DRIVE_MODE] = 0b1001
    motor[Register.HOMING_OFFSET] = 300
    motor[Register.STARTUP_CONFIGURATION] = 1
    lab.api_client.enable()
    lab.robot.move_jp([4.2, 0.3]).wait()
    assert measure_bend_rad(lab) == pytest.approx(0.3, abs=0.02) and motor[Register.STARTUP_CONFIGURATION] == 0


def test_fast_reboot_raises_fault_and_zeroed_position_is_discarded(make_emulated_lab):
    lab = make_emulated_lab("dynamixel", emulator__boot_s=0.004)
    lab.api_client.enable()
    lab.inject_failure("reboot")
    lab.run(0.1)
    assert lab.get_robot_status().fault.cause == "motor 2 has rebooted"
    assert lab.robot.measured_js().position[1] < 0.02


def test_uncalibrated_robot_enables_only_in_calibration_mode(make_emulated_lab):
    lab = make_emulated_lab("dynamixel", calibrated=False)
    with pytest.raises(Refused, match="XL330-M288 motors 1, 2, 3 on a virtual port"):
        lab.api_client.enable()
    lab.api_client.enable(calibrating=True)
    lab.robot.move_jr([0.1, 0, 0]).wait()
    assert lab.emulator.robot.plant.wound_m[0] == pytest.approx(0.1 * 0.005, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"emulator__latency_timer_s": 0.016}, r"a bus cycle takes 1\d.\d+ ms"),
        ({"_rate_hz": 2000}, "a tick is 0.50 ms"),
        ({"emulator__firmware": 37}, "no bus watchdog"),
        ({"_limits__tension_n": 500}, "pulls at most 123.9 N"),
        ({"_motors__counts_per_turn": 1024}, "4096"),
    ],
)
def test_unsuitable_bus_is_rejected_before_torque_is_enabled(make_memory_wires, settings, cause):
    bench = make_memory_wires("dynamixel", **settings)
    driver = bench.make_driver()
    with pytest.raises(Fault, match=cause):
        driver.open()
        driver.enable()
    assert not any(motor[Register.TORQUE_ENABLE] for motor in bench.emulator.motors.values())


def test_inspect_reports_slow_adapter_and_hardware_error(make_memory_wires):
    bench = make_memory_wires("dynamixel", emulator__latency_timer_s=0.016)
    bench.inject_failure("overload")
    (driver := bench.make_driver()).open()
    assert {finding.subject for finding in driver.inspect() if finding.level == "error"} == {"motor 2", "round trip"}
    (driver := make_memory_wires("dynamixel").make_driver()).open()
    assert all(finding.level != "error" for finding in driver.inspect())


def test_emulated_motor_enforces_vendor_write_rules(make_memory_wires):
    bench = make_memory_wires("dynamixel")
    bus = DynamixelBus(bench.serial(bench.rig.continuum.dynamixel.port, 0), bench)
    bus.write_register(1, Register.CURRENT_LIMIT, 20)
    bus.write_register(1, Register.OPERATING_MODE, 0)
    assert bus.read_register(1, Register.GOAL_CURRENT) == 20
    bus.write_register(1, Register.BUS_WATCHDOG, 2)
    bus.write_register(1, Register.TORQUE_ENABLE, 1)
    for register, value, reason in [
        (Register.OPERATING_MODE, 3, "no access"),
        (Register.GOAL_CURRENT, 21, "over its limit"),
    ]:
        with pytest.raises(Fault, match=reason):
            bus.write_register(1, register, value)
    bench.sleep(0.05)
    with pytest.raises(Fault, match="out of range"):
        bus.write_register(1, Register.GOAL_CURRENT, 0)

    ping = codec.encode_packet(2, codec.Instruction.PING)
    bus.link.send(ping[:5])
    bench.sleep(0.002)
    bus.link.send(ping[5:])
    assert not bus.link.receive(0.01), "a gap inside a packet must drop it"


def test_load_cells_report_plant_tensions(make_emulated_lab):
    lab = make_emulated_lab("dynamixel", load_cells={})
    lab.api_client.enable()
    lab.robot.move_jp([0.0, 0.3]).wait()
    lab.run(0.3)
    assert lab.api_client.newest("continuum")["reading"]["measured_n"][:3] == pytest.approx(
        lab.emulator.robot.plant.tension_n, abs=0.3
    )


def test_load_cells_parse_common_formats_and_report_invalid_lines():
    class Line:
        data = b""

        def receive(self):
            return self.data

    cells = LoadCells(line := Line(), 3, 0)
    for line.data, expected in [
        (b"5 6 7\n", [np.nan] * 3),  # perhaps the end of "15 6 7"
        (b"1, 2,3\r\n4\t5 ", [1, 2, 3]),
        (b"-6e-1\r", [4, 5, -0.6]),
        (b"1 nan 3\nready\xff\n1 2\n", [4, 5, -0.6]),
    ]:
        np.testing.assert_array_equal(cells.read_tensions(1), expected)
    with pytest.raises(Fault, match="not 3 numbers"):
        cells.read_tensions(10**9)


def test_one_delayed_request_does_not_bias_delay_estimate(make_emulated_lab):
    lab = make_emulated_lab("dynamixel")
    lab.api_client.enable()
    post = lab.wires.send_to_emulator

    def send_with_delay(peer, data):
        lab.wires.send_to_emulator = post
        lab.wires.sleep(0.03)
        post(peer, data)
        lab.wires.sleep(0.0015)

    lab.wires.send_to_emulator = send_with_delay
    lab.run(0.3)
    assert lab.get_robot_status().state == "ENABLED"
