"""On real ptys and loopback sockets: the vendors' clients against our emulators, and our links when a port fails."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers.memory_wires import DEVICES, make_driver_rig

from steadyhand.configs.errors import InputError
from steadyhand.hal.driver import Fault, Setup, make_driver
from steadyhand.hal.drivers.wires import Wires
from steadyhand.hal.records import allocate_record
from steadyhand.tools.emulate import EmulatorProcess

pytestmark = pytest.mark.real_clock

# Runs in a subprocess, because this client calls quit() on any error. Its default address is never used.
ELITE_CLIENT = """
import json, sys, time
from elite import EC
arm = EC(ip="127.0.0.1")
arm.connect_ETController("127.0.0.1", int(sys.argv[1]))
arm._PORT = int(sys.argv[2])
arm.monitor_thread_run()
seen = {"version": arm.soft_version, "servo": arm.robot_servo_on(), "start": arm.current_joint}
seen["init"] = arm.TT_init(t=10, lookahead=100)
goal = [angle + 1 for angle in seen["start"]]
seen["puts"] = [arm.TT_add_joint([angle + step / 20 for angle in seen["start"]]) for step in range(21)]
while not arm.monitor_info.machinePos[0] or abs(arm.monitor_info.machinePos[0] - goal[0]) > 0.001:
    time.sleep(0.01)
info = arm.monitor_info
seen |= {"end": info.machinePos[:6], "flags": [info.robotMode, info.servoReady, info.can_motor_run, info.collision]}
seen |= {"streaming": bool(arm.TT_state), "clear": arm.TT_clear_buff(), "stop": arm.stop(), "after": bool(arm.TT_state)}
print(json.dumps(seen))
"""


@pytest.mark.processes
def test_elite_vendor_client_drives_emulator(tmp_path):
    pytest.importorskip("loguru", reason="elirobots is not installed")
    with EmulatorProcess(Setup(make_driver_rig("elite", tmp_path), "arm", {})) as emulator:
        ports = [str(emulator.settings[f"arm.elite.{key}_port"]) for key in ("command", "monitor")]
        result = subprocess.run(
            [sys.executable, "-c", ELITE_CLIENT, *ports], capture_output=True, text=True, timeout=90
        )
    assert result.returncode == 0, result.stderr
    observed = json.loads(result.stdout)
    start_deg = np.degrees(emulator.rig.arm.start_rad)
    assert observed.pop("start") == pytest.approx(start_deg, abs=0.001)
    assert observed.pop("end") == pytest.approx(start_deg + 1, abs=0.005)
    assert observed == {
        **dict.fromkeys(("servo", "init", "streaming", "clear", "stop"), True),
        **{"version": "V3.15.3", "puts": [True] * 21, "flags": [2, 1, 1, 0], "after": False},
    }


@pytest.mark.processes
def test_robotis_vendor_client_drives_emulator(tmp_path):
    sdk = pytest.importorskip("dynamixel_sdk")
    rig = make_driver_rig("dynamixel", tmp_path, emulator__model="XM430-W210", torque_nm_a=0.1)
    with EmulatorProcess(Setup(rig, "continuum", {})) as emulator:
        port = sdk.PortHandler(emulator.rig.continuum.dynamixel.port)
        bus = sdk.PacketHandler(2.0)
        port.setBaudRate(4_000_000)
        port.setPacketTimeout = lambda length: port.setPacketTimeoutMillis(10_000)  # for a loaded machine
        with contextlib.closing(port.ser):
            assert [bus.ping(port, motor_id) for motor_id in (1, 2, 3)] == [(1030, 0, 0)] * 3
            assert bus.write1ByteTxRx(port, 2, 11, 0) == (0, 0)
            assert bus.read2ByteTxRx(port, 2, 102) == (1193, 0, 0)
            goals = sdk.GroupSyncWrite(port, bus, 102, 2)
            states = sdk.GroupSyncRead(port, bus, 126, 10)
            for motor_id in (1, 2, 3):
                goals.addParam(motor_id, (-150 * (motor_id == 2)).to_bytes(2, "little", signed=True))
                states.addParam(motor_id)
            assert goals.txPacket() == 0
            assert bus.write1ByteTxRx(port, 2, 64, 1) == (0, 0)
            assert bus.write1ByteTxRx(port, 2, 11, 3) == (0, 7)
            for read in (states.txRxPacket, states.fastSyncRead):
                for _ in range(5000):  # until the second spool, which winds in backwards, has passed zero
                    assert read() == 0
                    if states.getData(2, 132, 4) >= 2**31:
                        break
                assert states.getData(2, 132, 4) >= 2**31 and states.getData(2, 126, 2) == 2**16 - 150
                assert states.getData(3, 132, 4) == pytest.approx(2000, abs=400)


@pytest.mark.parametrize(("driver", "key"), [("dynamixel", "port"), ("elite", "host"), ("gluon", "host")])
def test_real_device_has_no_default_address(tmp_path, driver, key):
    with pytest.raises(Fault, match=f"does not set {DEVICES[driver]}.{driver}.{key}"):
        make_driver(Setup(make_driver_rig(driver, tmp_path), DEVICES[driver], {})).open()


@pytest.mark.parametrize("host", ["255.255.255.255", "0.0.0.0", "224.0.0.1", "robot.local", "192.168.1"])
def test_host_must_be_unicast_ip_address(tmp_path, host):
    with pytest.raises(InputError, match=r"tissue\.gluon\.host"):
        make_driver_rig("gluon", tmp_path, host=host)


@pytest.mark.parametrize(
    ("driver", "key", "value", "cause"),
    [
        ("gluon", "ids", [0, 1, 2, 3, 4, 5], "every actuator at once"),
        ("dynamixel", "ids", [1, 2], "2 entries, for 3 tendons"),
        ("dynamixel", "emulator", {"model": "AX-12"}, "choose from XM430"),
    ],
)
def test_invalid_driver_settings_fail_rig_validation(tmp_path, driver, key, value, cause):
    with pytest.raises(InputError, match=rf"{driver}\.{key}.*{cause}"):
        make_driver_rig(driver, tmp_path, **{key: value})


def test_missing_busy_or_unplugged_serial_port_raises_fault(tmp_path):
    with pytest.raises(Fault, match="No such file"):
        Wires().serial(str(tmp_path / "ttyUSB0"), 4_000_000)
    master, slave = os.openpty()
    with contextlib.closing(Wires().serial(path := os.ttyname(slave), 4_000_000)) as link:
        with pytest.raises(Fault) as exception_info:
            Wires().serial(path, 4_000_000)
        assert "other program" in exception_info.value.remedy
        with pytest.raises(Fault, match="lost /dev/pts"):
            while True:  # nothing reads the pty, and `send` must raise instead of blocking
                link.send(bytes(100))
        os.close(master)
        os.close(slave)
        with pytest.raises(Fault, match="Input/output error"):
            link.send(b"x")
        with pytest.raises(Fault, match="Input/output error"):
            link.receive()


@pytest.mark.processes
def test_dynamixel_driver_reads_through_pty(tmp_path):
    """The contract suite's motors are on a socket."""
    with EmulatorProcess(Setup(make_driver_rig("dynamixel", tmp_path), "continuum", {})) as emulator:
        assert emulator.rig.continuum.dynamixel.port.startswith("/dev/pts/")
        with contextlib.closing(make_driver(Setup(emulator.rig, "continuum", {}))) as driver:
            driver.open()
            reading = allocate_record(driver.reading_dtype)[0]
            deadline_s = time.monotonic() + 10
            while not reading["stamp_ns"] and time.monotonic() < deadline_s:
                driver.read(time.monotonic_ns(), reading)
                time.sleep(0.005)
    assert reading["counts"][:3] == pytest.approx([4090, 30, 2000], abs=2)


def test_refused_or_closed_connection_raises_fault():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        with pytest.raises(Fault, match="Connection refused"):
            Wires().tcp(*server.getsockname())
        server.listen()
        with contextlib.closing(Wires().tcp(*server.getsockname())) as link:
            assert link.receive() == b""
            server.accept()[0].close()
            with pytest.raises(Fault, match="hung up"):
                link.receive(10)
