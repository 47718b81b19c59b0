"""A complete driver, for a fictional tendon board on a serial port. docs/devices/adding.md says how to use it.

The board replies to each line with a line of encoder counts. `?` only polls, `on` powers the motors with zero torque,
and numbers are their torques in N·m. Its watchdog zeroes the torques when commands stop arriving.
"""

import math
import os
from typing import Annotated

from pydantic import Field

from steadyhand.configs.section import Section
from steadyhand.hal.driver import Fault, Setup
from steadyhand.hal.drivers.lines import Lines
from steadyhand.hal.drivers.wires import Link, Wires, adapter_name, required
from steadyhand.hal.tendons import TendonCommand, TendonMotors, TendonReading


class SpoolBoardSettings(Section):
    """A home-made board that drives every spool."""

    port: str | None = None
    """Its serial port."""
    baud: Annotated[int, Field(ge=115_200)] = 1_000_000
    """Its speed."""


class SpoolBoard(TendonMotors):
    SETTINGS = SpoolBoardSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings: SpoolBoardSettings = setup.settings
        self.address = self._settings.port and os.path.realpath(self._settings.port)
        self._tendon_count = self.config.tendon_count
        self._link: Link | None = None

    def open(self) -> None:
        port = required(self._settings.port, f"{self.config.settings_key}.port")
        self._link = Wires().serial(port, self._settings.baud)
        self._lines = Lines()
        self._sent_n = [0.0] * self._tendon_count
        self._written = False
        self.identity = f"spool board on {adapter_name(port)}"

    def enable(self) -> None:
        if not any(self._sent_n):  # otherwise it is already holding its pretension
            self._send_line("on")

    def read(self, now_ns: int, reading: TendonReading) -> None:
        assert self._link
        if lines := self._lines.feed(self._link.receive()):
            self.counts[: self._tendon_count] = self._parse_counts(lines[-1])
            reading["stamp_ns"] = now_ns
            reading["counts"] = self.counts
            reading["measured_n"] = math.nan
            reading["sent_n"][: self._tendon_count] = self._sent_n
        if not self._written:
            self._send_line("?")
        self._written = False

    def write(self, now_ns: int, command: TendonCommand) -> None:
        self._sent_n = command["tension_n"][: self._tendon_count].tolist()
        self._written = True
        torques_nm = command["direction"] * command["tension_n"] * self.config.motors.spool_radius_m
        self._send_line(" ".join(f"{torque_nm:.5f}" for torque_nm in torques_nm[: self._tendon_count]))

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _send_line(self, line: str) -> None:
        assert self._link
        self._link.send(f"{line}\n".encode())

    def _parse_counts(self, line: bytes) -> list[int]:
        words = line.split()
        if len(words) != self._tendon_count or not all(word.removeprefix(b"-").isdigit() for word in words):
            raise Fault(f"the spool board sent {line[:60]!r}", f"Check {self.config.settings_key}.baud, then enable.")
        return [int(word) for word in words]
