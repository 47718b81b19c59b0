"""A whole driver, for a made-up tendon board on a serial port. docs/devices/adding.md says how to install it.

The board answers each line with a line of encoder counts. `?` only asks, `on` powers the motors with no torque, and
numbers are their torques in N·m. It cuts the torques by itself when they stop coming.
"""

import math
import os
from typing import Annotated

from pydantic import Field

from steadyhand.configs.section import Section
from steadyhand.hal.driver import Fault, Setup
from steadyhand.hal.drivers.lines import Lines
from steadyhand.hal.drivers.wires import Link, Wires, adapter_name, required
from steadyhand.hal.tendons import TendonMotors
from steadyhand.models.kernel import Record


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
        self._count = self.config.tendon_count
        self._link: Link | None = None

    def open(self) -> None:
        port = required(self._settings.port, "continuum.spools.port")
        self._link, self._lines = Wires().serial(port, self._settings.baud), Lines()
        self._sent_n, self._written = [0.0] * self._count, False
        self.identity = f"spool board on {adapter_name(port)}"

    def enable(self) -> None:
        if not any(self._sent_n):  # or it is holding its pretension already
            self._send("on")

    def read(self, now_ns: int, reading: Record) -> None:
        assert self._link
        if lines := self._lines.feed(self._link.receive()):
            self.counts[: self._count] = self._parse(lines[-1])
            reading["stamp_ns"], reading["counts"], reading["measured_n"] = now_ns, self.counts, math.nan
            reading["sent_n"][: self._count] = self._sent_n
        if not self._written:
            self._send("?")
        self._written = False

    def write(self, now_ns: int, command: Record) -> None:
        self._sent_n, self._written = command["tension_n"][: self._count].tolist(), True
        torques_nm = command["direction"] * command["tension_n"] * self.config.motors.spool_radius_m
        self._send(" ".join(f"{torque_nm:.5f}" for torque_nm in torques_nm[: self._count]))

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _send(self, line: str) -> None:
        assert self._link
        self._link.send(f"{line}\n".encode())

    def _parse(self, line: bytes) -> list[int]:
        words = line.split()
        if len(words) != self._count or not all(word.removeprefix(b"-").isdigit() for word in words):
            raise Fault(f"the spool board sent {line[:60]!r}", "Check continuum.spools.baud, then enable.")
        return [int(word) for word in words]
