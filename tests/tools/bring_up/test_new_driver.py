"""The manual's steps for adding a driver, with the example as the one file."""

import contextlib
import os
import select
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from steadyhand.configs.drivers import DRIVERS
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.hal import drivers
from steadyhand.hal.driver import Fault, Setup, make_driver
from steadyhand.hal.records import allocate_record
from steadyhand.tools.bring_up.init import format_rig
from steadyhand.tools.cli import main
from steadyhand.tools.reference import render_reference


@pytest.fixture
def rig_file(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[3] / "examples/driver.py", tmp_path / "spools.py")
    monkeypatch.setattr(drivers, "__path__", [*drivers.__path__, str(tmp_path)])
    monkeypatch.setitem(DRIVERS["continuum"], "spools", "drivers.spools:SpoolBoard")
    (path := tmp_path / "rig.toml").write_text(format_rig({"continuum": "spools"}))
    return path


def test_driver_settings_are_documented_and_validated(rig_file):
    assert "[continuum.spools]\n## Its serial port.\n# port =" in rig_file.read_text()
    assert "| `baud` | `1000000` | ≥ 115200 | Its speed. |" in render_reference()
    assert load_rig(rig_file, ["continuum.spools.baud=230400"]).continuum.spools.baud == 230_400
    with pytest.raises(InputError, match=r"continuum\.spools\.baud: must be greater"):
        load_rig(rig_file, ["continuum.spools.baud=300"])
    with pytest.raises(InputError, match=r"unknown key continuum\.spools\.prot; did you mean continuum\.spools\.port"):
        load_rig(rig_file, ["continuum.spools.prot=x"])
    with pytest.raises(InputError, match=r"unknown key continuum\.spool; did you mean continuum\.spools\?"):
        load_rig(rig_file, ["continuum.spool.port=x"])


def test_emulate_reports_missing_emulator(rig_file):
    result = CliRunner().invoke(main, ["emulate", "continuum", "--rig", str(rig_file)])
    assert result.exit_code == 2 and "spools has no emulator" in result.stderr


def test_example_driver_serial_protocol(rig_file):
    board_fd, port_fd = os.openpty()
    rig = load_rig(rig_file, [f"continuum.spools.port={os.ttyname(port_fd)}"])
    driver = make_driver(Setup(rig, "continuum", {}))
    reading = allocate_record(driver.reading_dtype)[0]
    command = allocate_record(driver.command_dtype)[0]
    command["tension_n"][:3] = (1, 2, 3)
    command["direction"][:3] = (1, -1, 1)

    def send_reply(data):
        os.write(board_fd, data)
        select.select([port_fd], [], [], 10)
        driver.read(7, reading)

    with contextlib.closing(driver):
        driver.open()
        driver.write(1, command)
        torques_nm = [float(word) for word in os.read(board_fd, 100).split()]
        assert torques_nm == pytest.approx(
            [tension_n * rig.continuum.motors.spool_radius_m for tension_n in (1, -2, 3)]
        )
        send_reply(b"10 -20 30\n")
        assert (reading["stamp_ns"], *reading["counts"][:3], *reading["sent_n"][:3]) == (7, 10, -20, 30, 1, 2, 3)
        with pytest.raises(Fault, match="sent b'10 -20'"):
            send_reply(b"10 -20\n")
    os.close(board_fd)
    os.close(port_fd)
