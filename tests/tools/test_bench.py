"""The selection of benchmarks and rows, and the soak's rig."""

import pytest
from click.testing import CliRunner

from steadyhand import Refused
from steadyhand.configs.rig import load_rig
from steadyhand.tools.bench import soak
from steadyhand.tools.bench.process_usage import select_commands
from steadyhand.tools.cli import main


def test_commands_are_selected_by_whole_leading_words():
    names = ["track", "train predictor", "calibrate stereo", "calibrate shape rig"]
    assert select_commands(names, []) == names
    assert select_commands(names, ["calibrate", "track"]) == ["track", "calibrate stereo", "calibrate shape rig"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("scaling --only tra", "choose from predict"),
        ("sdre --duration 1", "--duration applies only to bench soak"),
        ("--only track", "--only applies only to bench cli and scaling"),
    ],
)
def test_unusable_option_is_refused(arguments, expected):
    result = CliRunner().invoke(main, ["bench", *arguments.split()])
    assert result.exit_code == 2 and expected in result.stderr


def test_soak_rig_has_three_segments_on_an_arm_and_tracks_a_surface():
    rig = load_rig(soak.RIG, soak.SETTINGS)
    assert (len(rig.continuum.segments), rig.continuum.mounted_on, rig.servo.target) == (3, "arm", "surface")
    assert rig.recording.enabled


@pytest.mark.slow
def test_soak_follows_until_a_fault(make_virtual_lab):
    lab = make_virtual_lab(soak.RIG, *soak.SETTINGS)
    client = lab.client()
    client.enable()
    client.sleep(0.5)
    progress = soak.follow_tissue(client, lab.client, 1800)
    assert [next(progress), next(progress)] == pytest.approx([1, 2])
    assert [robot.activity for robot in client.status().robots.values()] == ["follow", "follow", "play"]
    lab.driver("camera").fail("unplugged")
    with pytest.raises(Refused, match="not connected"):
        next(progress)
