"""`steadyhand track`, on generated tissue and on the recorded heart."""

import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from steadyhand.hal.optics import build_stereo_calibration
from steadyhand.models.tracks.reader import read_track
from steadyhand.tools.bench.tissue_video import ENDOSCOPE, generate_tissue_video
from steadyhand.tools.cli import main


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def video():
    return generate_tissue_video(30, seed=30, tool_offsets=dict.fromkeys(range(10, 13), 0.0))


@pytest.fixture
def run_track(video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_stereo_calibration(ENDOSCOPE, "").save(tmp_path / "stereo.toml")
    for name, width in (("stereo.avi", 720), ("mono.avi", 360)):
        writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 50, (width, 288), False)
        for frame in video.frames:
            writer.write(frame[:, :width].copy())
        writer.release()
    options = ("--calibration", "stereo.toml", "--point", "{},{}".format(*video.first_pixel), "--output", "track.csv")
    return lambda name, *overrides: run_command("track", name, *options, *overrides)


def test_track_has_a_row_for_each_frame_and_is_empty_while_lost(run_track, video, tmp_path):
    result = run_track("stereo.avi", "--output-video", "result.avi", "--json")
    assert json.loads(result.stdout)["lost_s"] == [pytest.approx([0.2, 0.24])]
    assert "100%" in result.stderr
    lines = (tmp_path / "track.csv").read_text().splitlines()
    assert (lines[0], lines[11]) == ("t,x,y,z", "0.200000,,,")
    rows = np.genfromtxt(lines[1:], delimiter=",")
    assert rows[:, 0] == pytest.approx(np.arange(30) / 50)
    assert np.nanmax(np.abs(rows[:, 1:] - video.position_m * 1e3)) < 0.25
    assert read_track(tmp_path / "track.csv").position_m[0] == pytest.approx(video.position_m[0], abs=0.25e-3)
    result_video = cv2.VideoCapture("result.avi")
    assert result_video.get(cv2.CAP_PROP_FRAME_COUNT) == 30
    assert np.ptp(result_video.read()[1][25:], axis=2).max() > 100  # the input is grey, and the outline green


def test_normals_are_extra_columns(run_track, video):
    run_track("stereo.avi", "--normals")
    assert np.genfromtxt("track.csv", delimiter=",")[1, 4:] == pytest.approx(video.normal, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mono.avi"], "not a stereo video"),
        (["stereo.avi", "--point", "40,40"], "no texture"),
        (["stereo.avi", "--point", "40"], "a column and a row"),
        (["stereo.toml", "--calibration", "stereo.yml"], "calibrate stereo --import"),
        (["track.csv", "--output", "other.csv"], "not a video"),
        (["absent.avi"], "no such file"),
        (["stereo.avi", "--output-video", "stereo.avi"], "the same file"),
        (["stereo.avi", "--output-video", "result.gif"], ".avi or .mp4"),
    ],
)
def test_refusal_names_its_cause_and_keeps_the_old_output(run_track, tmp_path, arguments, message):
    (tmp_path / "track.csv").write_text("old")
    result = run_track(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (tmp_path / "track.csv").read_text() == "old"


def test_heart_video_agrees_with_the_published_track(data_directory, tmp_path):
    directory = data_directory / "heart-video"
    calibration = tmp_path / "stereo.toml"
    output = tmp_path / "track.csv"
    import_options = ("--import", directory / "calibration.yml", "--unit", "mm", "--size", "360x288")
    run_command("calibrate", "stereo", *import_options, "--output", calibration)
    options = ("--calibration", calibration, "--point", "230.7,129.4", "--output", output)
    assert run_command("track", directory / "invivo.avi", *options).exit_code == 0
    published_mm = np.loadtxt(data_directory / "heart/invivo.csv", delimiter=",", skiprows=1)[:200]
    difference_mm = np.loadtxt(output, delimiter=",", skiprows=1) - published_mm
    assert np.sqrt(difference_mm.var(0).sum()) <= 0.2
