"""Each follow and each trial starts from the same predictor."""

from pathlib import Path

import numpy as np
import pytest

from steadyhand import load
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.prediction.registry import make_predictor

EXAMPLE_PATH = Path(__file__).parents[4] / "examples/predictor.py"
FAILING_PREDICTOR = """
import numpy as np

class Failing:
    def __init__(self, rate_hz):
        self.count = 0

    def reset(self):
        pass

    def update(self, stamp_ns, position_m):
        self.count += 1
        if self.count > 30:
            raise ValueError("x" * 20_000)
        return np.tile(position_m, (16, 1))
"""


@pytest.fixture(scope="module")
def recorded_trials(tmp_path_factory):
    """Returns the recording, and the servo loop's records for 0.6 s after each event, with the tissue moving."""
    records = {}
    with (
        VirtualLab(load_rig("sim-teleop")) as virtual_lab,
        record(virtual_lab, tmp_path_factory.mktemp("trials")) as recorder,
    ):
        client = virtual_lab.client()
        client.enable()
        client.sleep(0.5)
        client.tissue.play(duration_s=20)
        events = {
            "follow": client.arm.follow,
            "trial": lambda: client.trial("second"),
            "keep": lambda: client.arm.follow(keep_learned=True),
            "trial while keeping": lambda: client.trial("third"),
            "follow again": client.arm.follow,
        }
        client.sleep(1.5)
        for name, cause_event in events.items():
            cause_event()
            watch = client.watch("servo")
            client.sleep(0.6)
            records[name] = watch.read()
        client.disable()
    return load(recorder.path), records


@pytest.mark.parametrize(
    ("event", "expects_reset"),
    [("follow", True), ("trial", True), ("keep", False), ("trial while keeping", False), ("follow again", True)],
)
def test_forecasts_equal_those_of_new_predictor_unless_kept(recorded_trials, event, expects_reset):
    topics = recorded_trials[1][event]["servo"]
    predictor = make_predictor("adaptive", 25.0)
    fresh_curves_m = [predictor.update(topic["tissue_seen_ns"], topic["tissue_m"]).copy() for topic in topics]
    assert np.array_equal(topics["curve_m"], fresh_curves_m) == expects_reset


def test_replay_repeats_resets(recorded_trials):
    replay = Replay(recorded_trials[0], "servo")
    batches = list(replay)
    assert batches
    assert replay.skipped_tick_count == 0
    for batch in batches:
        assert np.array_equal(batch.replayed["servo"]["curve_m"], batch.recorded["servo"]["curve_m"])


def test_named_predictor_applies_to_one_follow_and_tune_changes_default(make_virtual_lab):
    client = make_virtual_lab("sim-teleop").client()
    client.enable()

    def follow_and_get_predictor(*predictor):
        client.sleep(0.3)
        client.arm.follow(*predictor)
        client.sleep(0.1)
        name = client.status().loops["servo"].detail["predictor"]
        client.stop()
        client.resume()
        return name

    assert [follow_and_get_predictor("hold"), follow_and_get_predictor()] == ["hold", "adaptive"]
    client.pause()
    client.tune({"servo.predictor": "kalman"})
    client.resume()
    assert [follow_and_get_predictor("hold"), follow_and_get_predictor()] == ["hold", "kalman"]


def test_failing_predictor_shows_in_recorded_info(make_virtual_lab, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING_PREDICTOR)
    virtual_lab = make_virtual_lab("sim-teleop", f"servo.predictor={tmp_path}/failing.py:Failing")
    with record(virtual_lab, tmp_path) as recorder:
        virtual_lab.client().enable()
        virtual_lab.run(1.5)
        assert virtual_lab.client().status().state == "ENABLED"
    infos = [event["step"] for event in load(recorder.path).events if event["kind"] == "info"]
    assert any(info.get("predictor_error", "").startswith("ValueError: xxx") for info in infos)


@pytest.mark.parametrize(
    ("predictor", "expects_fallback"), [(f"{EXAMPLE_PATH}:ConstantVelocity", True), ("hold", False)]
)
def test_hold_fallback_shows_in_info(make_virtual_lab, predictor, expects_fallback):
    client = make_virtual_lab("sim-teleop", f"servo.predictor={predictor}").client()
    client.enable()
    client.sleep(3)  # extrapolating the noise of a marker at rest is worse than holding
    assert ("predictor_fallback" in client.status().loops["servo"].detail) == expects_fallback
