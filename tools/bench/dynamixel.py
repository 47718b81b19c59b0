"""Host time for one bus cycle of three motors: send the goals, request the states, then read and decode the reply.

The driver and the SDK use the same emulated motors and the same pty. The wait for the reply is not timed, so the SDK's
busy-waiting does not count. The driver's time covers the whole of `write` and `read`.
"""

import contextlib
import select
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import dynamixel_sdk as sdk

from ...configs.rig import load_rig
from ...hal.driver import Setup
from ...hal.drivers.dynamixel.control_table import Register
from ...hal.drivers.dynamixel.driver import Dynamixel
from ...hal.drivers.dynamixel.kernels import STATE_BYTES
from ...hal.emulators.dynamixel import DynamixelEmulator
from ...hal.records import allocate_record
from .measure import ROUND_COUNT, BenchmarkResult, summarise_rounds

_SETTINGS = {
    "continuum.driver": "dynamixel",
    "continuum.rate_hz": 50,  # `enable` checks the round trip against a tick
    "continuum.sim.zero_counts": [1200, 350, 15],
    "continuum.dynamixel.watchdog_s": 2.5,
    "continuum.dynamixel.emulator.latency_timer_s": 0.0,
}
_TENSIONS_N = (0.5, 1.5, 2.5)  # below static friction, so the driver and the SDK read the same positions
_CYCLE_COUNT = 100


class BusImplementation(NamedTuple):
    send: Callable[[], object]
    receive: Callable[[], object]
    get_positions: Callable[[], list[int]]


def run() -> list[BenchmarkResult]:
    rig = load_rig("sim-geared").copy_with_settings(_SETTINGS)
    with contextlib.ExitStack() as stack:
        emulator = stack.enter_context(contextlib.closing(DynamixelEmulator(Setup(rig, "continuum", {}))))
        path = emulator.settings["dynamixel.port"]
        setup = Setup(rig.copy_with_settings({"continuum.dynamixel.port": path}), "continuum", {})
        driver = stack.enter_context(contextlib.closing(Dynamixel(setup)))
        with _serve_in_thread(emulator):
            driver.open()
            driver.enable()
        port = sdk.PortHandler(path)
        port.setBaudRate(4_000_000)
        stack.callback(port.closePort)
        implementations = _wrap_driver(driver), _wrap_sdk(port, emulator, driver.config.motors.spool_radius_m)

        def measure_cycle_us(implementation: BusImplementation, pause_s: float) -> float:
            time.sleep(pause_s)
            send_duration_ns = _measure_call_ns(implementation.send)
            while not select.select([port.ser], [], [], 0)[0]:
                emulator.serve(time.monotonic_ns())
            return (send_duration_ns + _measure_call_ns(implementation.receive)) / 1e3

        results = []
        for implementation in implementations:
            for motor in emulator.motors.values():
                motor[Register.GOAL_CURRENT] = 0
            measure_cycle_us(implementation, 0.002)
            results.append(
                (implementation.get_positions(), [motor[Register.GOAL_CURRENT] for motor in emulator.motors.values()])
            )
        if results[0] != results[1]:
            raise AssertionError(f"the driver and the SDK disagree: {results}")

        rows = []
        for name, pause_s in (("dynamixel", 0.0003), ("dynamixel, near 500 Hz", 0.0014)):
            driver_us = list[float]()
            sdk_us = list[float]()
            for _ in range(ROUND_COUNT):
                for implementation, medians in zip(implementations, (driver_us, sdk_us), strict=True):
                    medians.append(
                        statistics.median(measure_cycle_us(implementation, pause_s) for _ in range(_CYCLE_COUNT))
                    )
            rows.append(
                summarise_rounds(name, driver_us, sdk_us, "dynamixel-sdk with Fast Sync Read", "us", "Emulated motors")
            )
        return rows


def _wrap_driver(driver: Dynamixel) -> BusImplementation:
    command = allocate_record(driver.command_dtype)[0]
    reading = allocate_record(driver.reading_dtype)[0]
    command["tension_n"][:3] = _TENSIONS_N
    command["direction"][:3] = 1
    return BusImplementation(
        lambda: driver.write(0, command), lambda: driver.read(0, reading), lambda: list(reading["counts"][:3])
    )


def _wrap_sdk(port: sdk.PortHandler, emulator: DynamixelEmulator, spool_radius_m: float) -> BusImplementation:
    model = emulator.motors[1].model
    ids = list(emulator.motors)
    packet_handler = sdk.PacketHandler(2.0)
    address = model.get_indirect_data_address(emulator.motors[1][Register.FIRMWARE])
    current_steps_per_n = spool_radius_m / model.torque_nm_a / model.current_step_a
    positions = [0] * len(ids)
    goals = sdk.GroupSyncWrite(port, packet_handler, Register.GOAL_CURRENT.address, 2)
    states = sdk.GroupSyncRead(port, packet_handler, address, STATE_BYTES)
    for motor_id in ids:
        goals.addParam(motor_id, bytes(2))
        states.addParam(motor_id)

    def send_packets() -> None:
        for motor_id, tension_n in zip(ids, _TENSIONS_N, strict=True):
            goals.changeParam(motor_id, round(tension_n * current_steps_per_n).to_bytes(2, "little", signed=True))
        goals.txPacket()
        states.fastSyncReadTxPacket()

    def receive_packet() -> None:
        states.fastSyncReadRxPacket()
        for index, motor_id in enumerate(ids):
            positions[index] = (states.getData(motor_id, address, 4) ^ 2**31) - 2**31
            states.getData(motor_id, address + STATE_BYTES - 4, 4)  # the motor's health registers

    return BusImplementation(send_packets, receive_packet, lambda: positions)


def _measure_call_ns(call: Callable[[], object]) -> int:
    start_ns = time.perf_counter_ns()
    call()
    return time.perf_counter_ns() - start_ns


@contextlib.contextmanager
def _serve_in_thread(emulator: DynamixelEmulator) -> Iterator[None]:
    """Run `emulator` in a thread, for driver calls that block until it replies."""
    stopped = threading.Event()

    def serve_until_stopped() -> None:
        while not stopped.wait(0.0002):
            emulator.serve(time.monotonic_ns())

    thread = threading.Thread(target=serve_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
