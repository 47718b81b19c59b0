"""A lab's own drivers, written to files as a lab would have them."""

SENSOR_SOURCE = '''
from pathlib import Path

import scaling
from steadyhand.configs.section import File, Section
from steadyhand.hal.driver import Fault
from steadyhand.hal.sensor import Sensor

from .units import NEWTONS_PER_UNIT


class GaugeSettings(Section):
    """A force gauge."""

    gain: float = 1.0
    """Multiplies each reading."""
    offset_file: File = Path("offset.txt")
    extra_files: tuple[File, ...] = ()


class Gauge(Sensor):
    SETTINGS = GaugeSettings
    SIMULATED = True

    def open(self):
        settings = self.setup.settings
        assert isinstance(settings, GaugeSettings)
        self.force_n = scaling.SCALE * NEWTONS_PER_UNIT * settings.gain + float(settings.offset_file.read_text())

    def read(self, now_ns, reading):
        reading["stamp_ns"] = now_ns
        reading["force_n"] = self.force_n

    def close(self): ...
'''
SENSOR_TABLE = """
[{name}]
kind = "sensor"
measures = ["force"]
driver = "{directory}/gauge.py:Gauge"
driver_settings = {{ gain = 2, offset_file = "{directory}/offset.txt" }}
"""


def write_gauge(directory, name="gauge", scale=3):
    """Write a sensor's driver that reads `2 * scale + 0.5` N. Return its table, for a rig beside `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "gauge.py").write_text(SENSOR_SOURCE)
    (directory / "scaling.py").write_text(f"SCALE = {scale}")
    (directory / "units.py").write_text("NEWTONS_PER_UNIT = 1")
    (directory / "offset.txt").write_text("0.5")
    return SENSOR_TABLE.format(name=name, directory=directory.name)


def write_gauge_rig(directory):
    """Return the path of a rig with a simulated continuum robot and the sensor `gauge`."""
    table = write_gauge(directory / "drivers")
    (directory / "rig.toml").write_text(f"[continuum]\n{table}")
    return directory / "rig.toml"
