import json
from pathlib import Path

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.configs.kinds import KINDS
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.kinds.kind import Kind
from steadyhand.daemon.scoring.device_report import DeviceReport
from steadyhand.daemon.scoring.signals import ScoringLevel, Signal
from steadyhand.daemon.scoring.subject import Subject
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.report import figures
from steadyhand.tools.report.conditions import find_differences
from steadyhand.tools.report.text import label_scores, rank_scores
from steadyhand.tools.reproduce.continuum.live import run_live_comparison
from steadyhand.tools.reproduce.servo.study import make_simulated_runner

from .helpers import ReportPage, record_lab, run_cli, score_recordings, summarise_recordings

RIG = """
left = { kind = "continuum" }
right-2 = { kind = "continuum", base_rpy_rad = [3.1416, 0, 0.5], sim.tip_load_kg = 0.002 }
near = { kind = "arm" }
far-arm = { kind = "arm", base_position_m = [0, 0.9, 0], latency_s = 0.2, sim.delay_s = 0.2 }
heart = { kind = "tissue" }
eyes = { kind = "camera", arm = "near", continuum = "left" }
aurora = { kind = "sensor", attached_to = "left", measures = ["pose", "force"] }
"""
TWO_ROBOTS = "right.kind=continuum", "right.base_position_m=[0.3, -0.3, 0.1]"


@pytest.fixture(scope="module")
def rig_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "bench.toml"
    path.write_text(RIG)
    return path


@pytest.fixture(scope="module")
def simulation_result(rig_path):
    with pytest.MonkeyPatch.context() as monkeypatch:  # rendering takes most of the time
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
        return json.loads(run_cli("simulate", rig_path, "--duration=3", "--output", rig_path.parent, "--json").stdout)


@pytest.mark.parametrize("name", ["left", "right-2"])
@pytest.mark.slow
def test_each_continuum_robot_is_scored_against_its_own_truth(simulation_result, name):
    recording = steadyhand.load(simulation_result["recording"])
    truth = recording[f"truth/{name}"]
    path_s = (truth["stamp_ns"] - recording[name]["path_origin_ns"][-1]) / 1e9
    circle = np.radians(20) * np.column_stack([np.cos(np.pi / 8 * path_s), np.sin(np.pi / 8 * path_s)])
    error_rad = np.linalg.norm(truth["joints"][:, :2] - circle, axis=1)[(path_s >= 1.5) & (path_s <= 3)]
    rms_error_mrad = 1e3 * np.sqrt(np.mean(error_rad**2))
    assert simulation_result[name]["rms_error_mrad"] == pytest.approx(rms_error_mrad, rel=0.02)
    # The tip of an arc moves by half its length for each radian, less 1 % at a bend of 20 degrees.
    length_m = recording.rig[name]["backbone"]["length_m"]
    assert simulation_result[name]["rms_tip_error_mm"] == pytest.approx(length_m / 2 * rms_error_mrad, rel=0.03)


@pytest.mark.parametrize("name", ["near", "far-arm"])
def test_each_arm_is_scored_against_its_own_truth(simulation_result, name):
    recording = steadyhand.load(simulation_result["recording"])
    tool = recording[f"truth/{name}"]
    tissue = recording["truth/heart"]
    tissue_m = np.column_stack([np.interp(tool["time_s"], tissue["time_s"], axis) for axis in tissue["marker_m"].T])
    offset_m = tool["marker_m"] - tissue_m
    track_s = (tool["stamp_ns"] - recording["heart"]["path_origin_ns"][-1]) / 1e9
    error_m = np.linalg.norm(offset_m - offset_m[np.argmax(track_s > -0.1)], axis=1)[(track_s >= 1.5) & (track_s <= 3)]
    assert simulation_result[name]["rms_error_mm"] == pytest.approx(1e3 * np.sqrt(np.mean(error_m**2)), rel=0.02)


def test_aliases_and_camera_measures_belong_to_carrier_of_marker(simulation_result):
    near = simulation_result["near"]
    far = simulation_result["far-arm"]
    assert simulation_result["servo"] == near and simulation_result["continuum"] is None
    assert near["measured_rms_error_mm"] > 0 and far["measured_rms_error_mm"] is None
    assert 0 < near["uncompensated_rms_error_mm"] < far["uncompensated_rms_error_mm"]
    (part,) = summarise_recordings([Path(simulation_result["recording"])])
    assert part["following"] == part["near"] and part["far-arm"]["scored"]["true_rms_mm"] == far["rms_error_mm"]
    assert list(part["loops"]) == ["left", "right-2", "servo", "near", "far-arm", "heart", "aurora"]
    assert part["setup"]["heart.track"] and part["setup"]["right-2.path"] and part["setup"]["far-arm.compensate"]


def test_each_device_has_its_figures(simulation_result):
    names = {path.stem for path in Path(simulation_result["figures"]).iterdir()}
    robots = "left", "right-2", "near", "far-arm"
    assert names == {"aurora-signals", *(f"{robot}-{figure}" for robot in robots for figure in ("error", "motion"))}
    texts = ReportPage(Path(simulation_result["report"])).texts
    assert {"Continuum robot “right-2”", "Arm “far-arm” following the tissue"} <= set(texts)


def test_alerts_and_differences_name_the_device(tmp_path):
    with record_lab(tmp_path, "sim-continuum", *TWO_ROBOTS) as (lab, virtual_lab):
        lab.enable()
        for bandwidth_hz in (6, 8):
            lab.trial(f"{bandwidth_hz} Hz")
            lab.pause()
            lab.tune({"right.control.bandwidth_hz": bandwidth_hz})
            lab.resume()
            for goal in [lab[name].move_jp([bandwidth_hz / 10, 0.1], 0.3) for name in ("continuum", "right")]:
                goal.wait()
        virtual_lab.driver("right").fail("broken tendon")
        lab.sleep(0.5)
    _, *scores = score_recordings([tmp_path])
    assert dict(find_differences([score.conditions for score in scores])) == {
        "right.control.bandwidth_hz": ["6.0", "8.0"]
    }
    assert label_scores(scores)[0] == ("6 Hz", "right.control.bandwidth_hz = 6.0")
    assert {ranking.subject.name for ranking in rank_scores(scores)} == {"continuum", "right"}
    assert [(alert.kind, alert.device) for alert in scores[1].alerts] == [("fault", "right")]


def test_device_that_one_rig_lacks_is_one_difference(tmp_path):
    for name, settings in (("one", ()), ("two", ("clock.kind=sensor",))):
        with record_lab(tmp_path / name, "sim-continuum", *settings) as (lab, _):
            lab.enable()
            lab.sleep(0.1)
    scores = score_recordings([tmp_path / "one", tmp_path / "two"])
    assert list(find_differences([score.conditions for score in scores])) == [("clock", ["absent", "present"])]


class GripperReport(DeviceReport):
    def __init__(self, source, config):
        super().__init__(source, config)
        self.subject = Subject(
            config.name, config.kind, self.qualify_title("<b>Gripper"), "mm", "The width, less 20 mm."
        )

    def list_fields(self):
        return {self.config.name: ["reading", "busy"]}

    def compute_signals(self, rows, context):
        ticks = rows[self.config.name]
        levels = ScoringLevel.MOTION * ticks["busy"]
        self.source.mark_levels(self.config, ticks["time_s"], levels)
        yield Signal("measured_mm", ticks["time_s"], 20 - 1e3 * ticks["reading"]["width_m"], levels)


def test_toy_kind_is_plotted_and_scored_through_its_hooks(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "gripper", "helpers.gripper_kind.kind:GripperKind")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
    with record_lab(tmp_path, "sim-continuum", "jaws.kind=gripper") as (lab, _):
        lab["jaws"].enable()
        lab["jaws"].open_jaws(0.02).wait()
    arguments = "report", tmp_path, "--output", tmp_path, "--json"
    (part,) = json.loads(run_cli(*arguments).stdout)["parts"]
    assert part["loops"]["jaws"]["ticks"] >= 80 and "jaws" not in part
    assert (tmp_path / "report-figures/jaws-signals.pdf").exists()

    (tmp_path / "report-figures/own-signals.pdf").touch()
    monkeypatch.setattr(Kind, "load_report", lambda: GripperReport)
    monkeypatch.setattr(figures, "draw_trial", lambda *arguments: [])
    (part,) = json.loads(run_cli(*arguments).stdout)["parts"]
    assert part["jaws"]["scored"]["measured_rms_mm"] == pytest.approx(20 / np.sqrt(3), rel=0.03)  # of a ramp
    assert "<b>Gripper “jaws”" in ReportPage(tmp_path / "report.html").texts
    assert [path.name for path in (tmp_path / "report-figures").iterdir()] == ["own-signals.pdf"]


def test_reproduce_continuum_moves_only_the_named_robot(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum", *TWO_ROBOTS).client()
    lab.enable()
    with pytest.raises(InputError, match=r"--robot is required.*continuum, right"):
        run_live_comparison(lab, 2.2, ignore_progress)
    runs = run_live_comparison(lab, 2.2, ignore_progress, "right")
    assert [(run.score.controller, run.score.share) for run in runs] == [("sdre", 1), ("network", 1)]
    assert lab["continuum"].measured_js().position[1] < 0.01 and lab["right"].measured_js().position[1] > 0.3


def test_reproduce_servo_scores_carrier_of_marker(rig_path):
    trial = make_simulated_runner(load_rig(rig_path), {}, 1)(generate_track(2), "hold", 0, ignore_progress)
    assert trial.measured.rms_error_m == pytest.approx(trial.true_rms_m, rel=0.1)
