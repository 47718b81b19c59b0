import subprocess
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from steadyhand.tools.bring_up import jog, snapshot
from steadyhand.tools.cli import main


@pytest.fixture
def cli(make_virtual_lab, monkeypatch):
    """Runs commands against a lab on the virtual clock."""
    virtual_lab = make_virtual_lab("sim-lab")
    for module in (jog, snapshot):
        monkeypatch.setattr(module, "Client", lambda endpoint: virtual_lab.client())

    def invoke_command(*arguments, typed=None):
        return CliRunner().invoke(main, list(map(str, arguments)), input=typed)

    invoke_command.lab = virtual_lab.client()
    invoke_command.lab.sleep(0.1)
    return invoke_command


@pytest.mark.parametrize("robot", ["arm", "tissue"])
def test_jog_moves_one_joint_and_disables_robot(cli, robot):
    before = jog.read_angles_rad(cli.lab, robot)
    assert cli("jog", robot, 5, -3, typed="y\n").exit_code == 0
    assert np.degrees(jog.read_angles_rad(cli.lab, robot) - before) == pytest.approx([0, 0, 0, 0, -3, 0], abs=0.02)
    assert cli.lab.status().state == "DISABLED"


def test_jog_turns_selected_spool(cli):
    result = cli("jog", "continuum", 2, 10, "--yes")
    moved = [float(word) for word in result.stdout.splitlines()[0].split()[1:]]
    assert np.argmax(moved) == 1 and moved[1] > 5


def test_stdin_steps_continue_after_invalid_line(cli):
    before = jog.read_angles_rad(cli.lab, "arm")
    result = cli("jog", "arm", "--yes", typed="6 2\n7 1\nsix\n6 nan\n6 1\n\n6 20\n")
    assert result.exit_code == 0 and "from 1 to 6, not 7" in result.stderr
    assert np.degrees(jog.read_angles_rad(cli.lab, "arm") - before)[5] == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize(
    ("step", "typed"), [((1, 5), "n\n"), ((1, 5), ""), ((1, 500), "y\n"), ((0, 5), "y\n"), ((1,), "y\n")]
)
def test_power_requires_confirmation_and_valid_step(cli, step, typed):
    watch = cli.lab.watch("arm")
    assert cli("jog", "arm", *step, typed=typed).exit_code in (1, 2)
    cli.lab.sleep(0.1)
    assert not watch.read()["powered"].any()


def test_jog_rejects_robot_enabled_outside_calibration_mode(cli):
    cli.lab.enable()
    result = cli("jog", "arm", 1, 5, "--yes")
    assert result.exit_code == 2 and cli.lab.status().robots["arm"].state == "ENABLED"


def test_snapshot_counts_markers_and_never_overwrites(cli, tmp_path):
    cli.lab.sleep(0.5)
    assert "3 markers" in cli("snapshot", tmp_path).stdout
    cli("snapshot", tmp_path)
    first, second = sorted(tmp_path.iterdir())
    image = cv2.imread(first, cv2.IMREAD_UNCHANGED)
    assert image.shape == (1024, 2560) and image.max() > 180
    assert cli("snapshot", second).exit_code == 2


def test_jog_starts_without_the_numerical_libraries():
    script = "import sys, steadyhand.tools.bring_up.jog; print(sorted({'numba', 'scipy'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
