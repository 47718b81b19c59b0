"""`--live`, on the virtual clock, with a scripted experimenter."""

import contextlib
import itertools
import json
import os
import time
from collections import Counter

import numpy as np
import pytest
from helpers.task_studies import write_task_study

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import NoDaemon
from steadyhand.daemon.api.robots import RobotHandle
from steadyhand.tools.study.live import run, session
from steadyhand.tools.study.live.console import Console, PageReply, PointerHand, Prompt
from steadyhand.tools.study.live.options import LiveOptions
from steadyhand.tools.study.live.order import compute_order, count_orders
from steadyhand.tools.study.live.roster import check_participant_id
from steadyhand.tools.study.tasks.setup import make_task_setup

QUICK_TASK = 'kind = "touch"\npoints_m = [[0, 0]]\nradius_m = 0.02\ndwell_s = 0.2\nwarm_up_s = 0\ntimeout_s = 2'
LONG_TASK = 'kind = "touch"\npoints_m = [[0.008, 0]]\nwarm_up_s = 0\ntimeout_s = 4'
SCALES = '[conditions]\n"stylus.scale" = [0.3, 0.4]'


class Bench:
    """Runs sessions on a virtual lab. `on_prompt` and `on_view` are the experimenter, who by default confirms."""

    def __init__(self, virtual_lab, directory, monkeypatch):
        self.directory = directory
        self.lab = virtual_lab
        self.client = virtual_lab.client("experimenter")
        self.on_prompt = lambda console, prompt: True
        self.on_view = lambda console: None
        self.started_trials = []
        self.published = None
        self._monkeypatch = monkeypatch
        bench = self

        class ScriptedConsole(Console):
            page_silence_s = 0.0

            def poll_confirmation(self, prompt):
                is_confirmed = bench.on_prompt(self, prompt)
                if is_confirmed and prompt.button == "Start the trial":
                    bench.started_trials.append((self.heading, bench.scale))
                return is_confirmed

            def show_view(self, view):
                bench.on_view(self)

        def publish_results(study, results, directory, as_json, replicate_name, provenance, notes):
            self.published = results, provenance, notes

        monkeypatch.setattr(run, "Client", lambda endpoint, name: virtual_lab.client(name))
        monkeypatch.setattr(run, "Console", ScriptedConsole)
        monkeypatch.setattr(run, "serve_task_page", lambda console, options: contextlib.nullcontext("address"))
        monkeypatch.setattr(run, "publish_results", publish_results)
        monkeypatch.setattr(run, "SETTLING_S", 0)
        monkeypatch.setattr(session, "SETTLING_S", 0)
        monkeypatch.setattr("steadyhand.tools.study.tasks.execution.REST_DURATION_S", 0.3)

    @property
    def scale(self):
        return self.client.rig()["stylus"]["scale"]

    def skip_practice(self):
        self._monkeypatch.setattr(session.LiveSession, "_run_practice", lambda *arguments: None)

    def run_session(self, participant_id, tables=SCALES, is_rehearsal=False, task=QUICK_TASK):
        study = write_task_study(self.directory, tables, task)
        options = LiveOptions(participant_id, is_rehearsal, None, 0, False)
        run.run_live_study(study, self.directory / "output", False, options)


@pytest.fixture
def make_bench(make_virtual_lab, tmp_path, monkeypatch):
    return lambda rig: Bench(make_virtual_lab(rig, "stylus.rate_hz=250"), tmp_path, monkeypatch)


@pytest.fixture
def bench(make_bench):
    return make_bench("sim-teleop")


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize("condition_count", range(1, 10))
def test_order_balances_positions_and_predecessors(condition_count):
    orders = [compute_order(condition_count, index) for index in range(count_orders(condition_count))]
    assert all(sorted(order) == list(range(condition_count)) for order in orders)
    positions = Counter(item for order in orders for item in enumerate(order))
    successions = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert len(positions) == condition_count**2
    assert len(successions) == condition_count * (condition_count - 1)
    assert len({*positions.values(), *successions.values()}) == 1


def test_interrupted_session_stops_restores_and_resumes_by_id(bench):
    bench.on_view = lambda console: console.heading == "Trial 2 of 2" and raise_interrupt()
    with pytest.raises(SystemExit, match="130"):
        bench.run_session("007")
    assert bench.started_trials == [("Practice, not scored", 0.3), ("Trial 1 of 2", 0.3), ("Trial 2 of 2", 0.4)]
    assert bench.client.status().state == "PAUSED"
    assert bench.scale == 0.2
    assert len(bench.published[0]) == 1

    bench.on_view = lambda console: None
    bench.run_session("007")
    assert bench.started_trials[3:] == [("Trial 2 of 2", 0.4)]
    results, provenance, notes = bench.published
    assert [(result.replicate, result.details["attempt"]) for result in results] == [("007", 1), ("007", 2)]
    assert {result.labels["operator"] for result in results} == {"simulated hand"}
    assert "simulated hand" in provenance
    assert any("repeated after an interruption" in note for note in notes)

    bench.on_view = raise_interrupt
    with pytest.raises(SystemExit):
        bench.run_session("7")
    assert bench.started_trials[4:] == [("Practice, not scored", 0.4)]
    with pytest.raises(InputError, match="Choose another --output"):
        bench.run_session("8", is_rehearsal=True)


def test_nothing_moves_until_confirmed_and_a_stop_cancels_confirmation(bench):
    client = bench.client
    client.enable()
    client.arm.move_cr([0, 0.01, 0]).wait()
    client.stop()
    truth = client.watch("truth/arm")
    buttons = []

    def on_prompt(console, prompt):
        buttons.append(prompt.button)
        client.sleep(0.2)
        if len(buttons) == 3:
            client.stop()
        elif len(buttons) == 5:
            assert np.ptp(truth.read()["marker_m"], axis=0).max() < 1e-5
        elif len(buttons) == 6:
            raise KeyboardInterrupt
        return len(buttons) in (3, 5)

    bench.on_prompt = on_prompt
    with pytest.raises(SystemExit):
        bench.run_session("a")
    assert buttons == ["Move to the start pose"] * 5 + ["Start the trial"]
    assert client.arm.measured_js().position == pytest.approx(client.rig()["arm"]["start_rad"], abs=0.002)


def move_arm_away(client):
    client.enable()
    client.arm.move_cr([0, 0.03, 0]).wait()
    client.stop()
    return client.arm.measured_cp().position


def test_return_to_start_pose_ends_when_page_closes(bench):
    away_m = move_arm_away(bench.client)

    def on_prompt(console, prompt):
        if console.page_silence_s:
            raise KeyboardInterrupt
        console.page_silence_s = 10.0
        return True

    bench.on_prompt = on_prompt
    with pytest.raises(SystemExit):
        bench.run_session("a")
    assert np.linalg.norm(bench.client.arm.measured_cp().position - away_m) < 0.01


def test_stop_just_after_confirmation_is_not_cleared(bench, monkeypatch):
    away_m = move_arm_away(bench.client)
    wait_for_confirmation = session.LiveSession._wait_for_confirmation

    def confirm_and_stop(*arguments):
        confirmation = wait_for_confirmation(*arguments)
        bench.client.stop()
        bench.on_prompt = raise_interrupt
        return confirmation

    monkeypatch.setattr(session.LiveSession, "_wait_for_confirmation", confirm_and_stop)
    with pytest.raises(SystemExit):
        bench.run_session("a")
    assert np.linalg.norm(bench.client.arm.measured_cp().position - away_m) < 0.001


def test_participants_on_differently_tuned_daemon_are_not_merged(bench):
    bench.on_view = lambda console: console.heading == "Trial 2 of 2" and raise_interrupt()
    with pytest.raises(SystemExit):
        bench.run_session("a")
    bench.client.tune({"arm.follow.fade_s": 0.07})
    with pytest.raises(InputError, match=r"arm\.follow\.fade_s = .*, and the daemon now has 0\.07"):
        bench.run_session("b")
    with pytest.raises(InputError, match=r"Choose another --output$"):  # and no advice to delete participants' data
        bench.run_session("b", '[conditions]\n"stylus.scale" = [0.5]')


def test_stopped_trial_is_repeated_and_not_scored(bench):
    bench.on_view = lambda console: len(bench.started_trials) == 2 and bench.client.stop()
    bench.run_session("a", "", is_rehearsal=True)
    (result,), provenance, _ = bench.published
    assert (result.status, result.details["attempt"], result.labels["operator"]) == ("completed", 2, "model")
    assert "model of the operator" in provenance


@pytest.mark.parametrize(
    ("rig", "device", "failure", "compensate"),
    [
        ("sim-teleop", "camera", "tissue_hidden", "true"),
        ("sim-teleop", "camera", "tool_hidden", "false"),
        ("sim-contact", "sensor", "garbage", "true"),
        pytest.param("sim-contact", "sensor", "silent", "true", marks=pytest.mark.slow),
        pytest.param("sim-contact", "camera", "dark", "true", marks=pytest.mark.slow),
        pytest.param("sim-contact", "camera", "frozen", "false", marks=pytest.mark.slow),
    ],
)
def test_trial_that_loses_a_sensor_is_offered_again(make_bench, rig, device, failure, compensate):
    bench = make_bench(rig)
    headings = []

    def on_prompt(console, prompt):
        if headings:
            headings.append(console.heading)
            raise KeyboardInterrupt
        return True

    def on_view(console):
        bench.lab.driver(device).fail(failure)
        headings[:] = [console.heading]

    bench.skip_practice()
    bench.on_prompt = on_prompt
    bench.on_view = on_view
    with pytest.raises(SystemExit):
        bench.run_session("a", f"{SCALES}\nfollow.compensate = [{compensate}]", task=LONG_TASK)
    assert headings == ["Trial 1 of 2"] * 2
    assert bench.published is None


def test_trial_that_a_limit_ends_is_stored_as_failed(bench):
    bench.skip_practice()
    bench.run_session("a", '[conditions]\n"arm.follow.max_excursion_m" = [0.001]', task=LONG_TASK)
    (result,), _, _ = bench.published
    assert "max_excursion_m" in result.failure


def test_interrupt_reports_stop_that_daemon_did_not_confirm(bench, monkeypatch, capsys):
    def fail_stop(handle):
        raise NoDaemon("no reply")

    def on_prompt(console, prompt):
        monkeypatch.setattr(RobotHandle, "stop", fail_stop)
        raise KeyboardInterrupt

    bench.on_prompt = on_prompt
    with pytest.raises(SystemExit, match="130"):
        bench.run_session("a")
    output = capsys.readouterr().err
    assert "robots are stopped" not in output
    assert output.count("Use the emergency stop") == 1


def test_roster_that_disagrees_with_trials_is_refused(bench):
    bench.skip_practice()
    bench.run_session("P01", "")
    bench.on_prompt = lambda console, prompt: pytest.fail("a trial was offered")
    with pytest.raises(InputError, match="'p01' differs only in case from 'P01'"):
        bench.run_session("p01", "")
    path = bench.directory / "output/participants.json"
    roster = json.loads(path.read_text())
    roster["participants"][0]["index"] = 1
    path.write_text(json.dumps(roster))
    with pytest.raises(InputError, match="'P01' has index 1"):
        bench.run_session("P02", "")
    path.unlink()
    with pytest.raises(InputError, match="lacks 'P01'"):
        bench.run_session("P02", "", is_rehearsal=True)


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        ('"arm.sim.lag_s" = [0.0, 0.1]', "arm.sim.lag_s needs a restart"),
        ('"operator.motor_noise" = [0, 1]', "cannot vary operator"),
        ('"follow.keep_learned" = [false, true]', "cannot use follow.keep_learned"),
    ],
)
def test_factor_that_cannot_be_tuned_is_refused_before_first_trial(bench, factor, message):
    bench.on_prompt = lambda console, prompt: pytest.fail("a trial was offered")
    with pytest.raises(InputError, match=message):
        bench.run_session("a", f"{SCALES}\n{factor}")
    assert bench.scale == 0.2


def test_settings_of_killed_session_are_restored_by_next(bench, monkeypatch):
    bench.on_prompt = raise_interrupt
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(run.ConditionTuner, "restore_settings", lambda tuner: None)
        bench.run_session("a")
    assert bench.scale == 0.3
    with pytest.raises(SystemExit):
        bench.run_session("a")
    assert bench.scale == 0.2


@pytest.mark.parametrize(
    ("settings", "is_loop_simulated", "expected"),
    [
        (["stylus.driver=touch"], False, "person"),
        (["stylus.driver=touch"], True, "simulated hand"),
        (["stylus.driver=touch", "stylus.emulate=true"], False, "simulated hand"),
    ],
)
def test_only_real_stylus_is_reported_as_person(bench, tmp_path, monkeypatch, settings, is_loop_simulated, expected):
    status = bench.client.status()
    status.loops["stylus"].simulated = is_loop_simulated
    monkeypatch.setattr(bench.client, "status", lambda: status)
    setup = make_task_setup(write_task_study(tmp_path).conditions[0].options.task, load_rig("sim-teleop", settings))
    assert run.classify_operator(bench.client, [setup], False) == expected


@pytest.mark.parametrize("participant_id", ["", " a", "a\nb", "a" * 65])
def test_bad_participant_id_is_refused(participant_id):
    with pytest.raises(InputError, match="--participant"):
        check_participant_id(participant_id)


def test_only_fresh_confirmation_of_current_prompt_counts():
    console = Console("person", accepts_piped_input=False)
    console.show_prompt(Prompt("First.", "Go"))
    first_id = console.describe_state()["prompt_id"]
    console.receive_reply(PageReply(time.monotonic(), first_id))
    prompt = Prompt("Second.", "Go")
    console.show_prompt(prompt)
    console.receive_reply(PageReply(time.monotonic(), first_id))
    console.receive_reply(PageReply(time.monotonic() - 1, first_id + 1))
    assert not console.poll_confirmation(prompt)
    console.receive_reply(PageReply(time.monotonic(), first_id + 1))
    assert console.poll_confirmation(prompt)
    assert not console.poll_confirmation(prompt)


def test_enter_typed_before_prompt_does_not_confirm(monkeypatch):
    keyboard_fd, terminal_fd = os.openpty()
    with os.fdopen(keyboard_fd, "wb", buffering=0) as keyboard, os.fdopen(terminal_fd) as terminal:
        monkeypatch.setattr("sys.stdin", terminal)
        console = Console("person", accepts_piped_input=False)
        prompt = Prompt("Move.", "Go")
        keyboard.write(b"\n")
        assert not console.poll_confirmation(prompt)
        keyboard.write(b"\n")
        assert console.poll_confirmation(prompt)


def test_pointer_moves_hand_only_while_gripped():
    console = Console("simulated hand", accepts_piped_input=False)
    for x_m, is_gripped in [(0.01, True), (0.03, True), (0, False), (0, True), (0.01, True)]:
        console.receive_reply(PageReply(time.monotonic(), hand=PointerHand((x_m, 0, 0), is_gripped)))
    position_m, buttons = console.get_hand()
    assert (*position_m, buttons) == pytest.approx((0.03, 0, 0, 1))
