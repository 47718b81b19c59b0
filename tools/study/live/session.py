"""One participant's trials. No robot moves before a confirmation that names the motion."""

from collections import Counter

import click
import numpy as np

from ....daemon.api.client import Client
from ....daemon.api.errors import Refused
from ....daemon.api.messages import Status
from ...dashboard.daemon_rig import validate_daemon_rig
from ..condition import Condition
from ..plan import Study
from ..result import TrialResult, encode_levels
from ..store import TrialStore
from ..task_trial import OperatorLabel, make_condition_setup, make_result
from ..tasks.execution import TaskOutcome, TrialInterruptedError, ViewCallback, run_task, stop_robots
from ..tasks.operator_model import OperatorModel
from ..tasks.setup import TaskSetup
from ..tasks.view import TaskView
from .console import Console, Prompt
from .order import compute_order
from .roster import Participant, Roster
from .settings import ConditionTuner

SETTLING_S = 1.5
"""The wait after a trial's stop, within which a tool has withdrawn from contact."""
_PAGE_SILENCE_TIMEOUT_S = 3.0
_PAGE_SILENCE_MESSAGE = f"the task's page did not reply for {_PAGE_SILENCE_TIMEOUT_S:g} s"
_PAGE_POLL_PERIOD_S = 0.05
_MAX_NOTE_LENGTH = 1000
_PRACTICE_SEED_OFFSET = 2**32
_OPEN_PAGE_PROMPT = Prompt("Waiting for the dashboard's page to be opened.")
_RETURN_PROMPT = Prompt("The robots will move to their start poses. Keep clear of them.", "Move to the start pose")
_START_PROMPT = Prompt("The tissue will begin to move, and the tool will follow the stylus.", "Start the trial")


class LiveSession:
    def __init__(
        self,
        client: Client,
        study: Study,
        store: TrialStore,
        roster: Roster,
        tuner: ConditionTuner,
        console: Console,
        operator: OperatorLabel,
    ) -> None:
        self._client = client
        self._study = study
        self._store = store
        self._roster = roster
        self._tuner = tuner
        self._console = console
        self._operator = operator

    def run_participant(self, participant: Participant) -> None:
        """Run the trials that are not stored yet. A practice trial comes before the first of each kind of task."""
        conditions = self._study.conditions
        seed = self._study.file.first_seed + participant.index
        for position, index in enumerate(compute_order(len(conditions), participant.index), 1):
            condition = conditions[index]
            if self._store.find_result(condition.levels, participant.id):
                continue
            assert condition.options.task
            if (kind := condition.options.task.kind) not in participant.practised_kinds:
                self._run_practice(participant, condition, seed + _PRACTICE_SEED_OFFSET)
                participant.practised_kinds.append(kind)
                self._roster.save_participant(participant)
            self._run_scored_trial(participant, condition, seed, position)

    def _run_practice(self, participant: Participant, condition: Condition, seed: int) -> None:
        while True:
            setup = self._prepare_trial("Practice, not scored", condition)
            try:
                self._report_outcome(self._run_task(f"{participant.id} practice", setup, condition, seed))
                return
            except Refused as error:
                click.echo(f"  The practice ended early, and will be repeated: {error}", err=True)

    def _run_scored_trial(self, participant: Participant, condition: Condition, seed: int, position: int) -> None:
        key = encode_levels(condition.levels)
        while True:
            setup = self._prepare_trial(f"Trial {position} of {len(self._study.conditions)}", condition)
            participant.attempt_counts = Counter(participant.attempt_counts) + Counter([key])
            self._roster.save_participant(participant)
            details: dict[str, str | int] = {
                "order": position,
                "attempt": participant.attempt_counts[key],
                "daemon_rig": setup.rig.name,
            }
            try:
                outcome = self._run_task(f"{participant.id} trial {position}", setup, condition, seed)
            except TrialInterruptedError as error:
                click.echo(f"  The trial was interrupted, and will be repeated: {error}", err=True)
                continue
            except Refused as error:
                labels = {"operator": str(self._operator)}
                self._store.add_result(
                    TrialResult(condition.levels, participant.id, {}, str(error), labels=labels, details=dict(details))
                )
                click.echo(f"  The trial failed, and is stored as failed: {error}", err=True)
                return
            self._store.add_result(make_result(condition, participant.id, outcome, self._operator, **details))
            self._report_outcome(outcome)
            return

    def _prepare_trial(self, heading: str, condition: Condition) -> TaskSetup:
        """Return once the start is confirmed, with the robots ENABLED in their start poses."""
        click.secho(f"{heading}: {condition.label}", bold=True, err=True)
        self._console.show_prompt(Prompt("Preparing the next trial."))
        self._console.heading = heading
        self._client.sleep(SETTLING_S)
        while True:
            rig = validate_daemon_rig(self._client.rig())
            stop_robots(self._client, make_condition_setup(condition, rig))
            self._tuner.apply_condition(condition)
            table = self._client.rig()
            setup = make_condition_setup(condition, validate_daemon_rig(table))
            prompt, prompted_status = self._wait_for_confirmation(setup)
            if self._client.rig() != table:
                continue  # another client has tuned the daemon meanwhile
            status = self._client.status()
            if _count_stops(status) != _count_stops(prompted_status):
                continue  # a stop or a fault since the prompt cancels its confirmation
            try:
                self._enable_robots(setup, status)
                if prompt.button == _START_PROMPT.button:
                    return setup
                self._move_to_start_poses(setup)
            except Refused as error:
                click.echo(f"  That did not finish: {error}", err=True)

    def _move_to_start_poses(self, setup: TaskSetup) -> None:
        self._console.show_prompt(Prompt("Moving to the start pose."))
        for robot in setup.robots:
            goal = self._client.robot(robot.name).move_jp(robot.start_rad)
            while not goal.wait(_PAGE_POLL_PERIOD_S):
                if self._is_page_silent():
                    goal.cancel()
                    raise Refused(_PAGE_SILENCE_MESSAGE)

    def _is_page_silent(self) -> bool:
        return self._operator != "model" and self._console.page_silence_s > _PAGE_SILENCE_TIMEOUT_S

    def _wait_for_confirmation(self, setup: TaskSetup) -> tuple[Prompt, Status]:
        """Return the confirmed prompt, and the status that it was chosen for."""
        while True:
            status = self._client.status()
            prompt = self._select_prompt(setup, status)
            if self._console.poll_confirmation(prompt):
                return prompt, status

    def _select_prompt(self, setup: TaskSetup, status: Status) -> Prompt:
        if self._is_page_silent():
            return _OPEN_PAGE_PROMPT
        for robot in setup.robots:
            if fault := status.robots[robot.name].fault:
                text = f"{robot.name} has a fault: {fault.cause}. {fault.remedy} {_RETURN_PROMPT.text}"
                return Prompt(text, "Enable, and move to the start pose")
            if status.robots[robot.name].state == "DISABLED":
                return Prompt(_RETURN_PROMPT.text, "Enable, and move to the start pose")
        for robot in setup.robots:
            errors_rad = self._client.robot(robot.name).measured_js().position - robot.start_rad
            if not np.abs(errors_rad).max() <= robot.goal_tolerance_rad:
                return _RETURN_PROMPT
        instructions = setup.make_task(0).instructions
        return Prompt(f"{instructions} {_START_PROMPT.text}", _START_PROMPT.button)

    def _enable_robots(self, setup: TaskSetup, status: Status) -> None:
        states = status.robots
        for robot in setup.robots:
            handle = self._client.robot(robot.name)
            if states[robot.name].state == "PAUSED":
                handle.resume()
            elif states[robot.name].state != "ENABLED":
                handle.enable()

    def _run_task(self, trial_name: str, setup: TaskSetup, condition: Condition, seed: int) -> TaskOutcome:
        """Raises `TrialInterruptedError`, or `Refused` if a robot gave up its goal."""
        self._console.show_prompt(Prompt("Starting."))
        try:
            self._client.trial(trial_name)
            self._client.note(condition.label[:_MAX_NOTE_LENGTH])
            on_view = self._connect_operator(setup, condition, seed)
        except Refused as error:
            raise TrialInterruptedError(str(error)) from None
        follow_options = condition.options.follow.model_dump()
        return run_task(self._client, setup, condition.make_track(seed), follow_options, seed, on_view)

    def _connect_operator(self, setup: TaskSetup, condition: Condition, seed: int) -> ViewCallback:
        console = self._console
        stylus = self._client[setup.stylus.name]
        model = None
        if self._operator == "model":
            model = OperatorModel(self._client, setup, condition.options.operator, seed)
        elif self._operator == "simulated hand":
            stylus.hand(console.get_hand()[0])  # ends the rig's scripted motion

        def on_view(now_s: float, view: TaskView) -> None:
            console.show_view(view)
            if model:
                model.update_hand(now_s, view)
            elif self._is_page_silent():
                raise TrialInterruptedError(_PAGE_SILENCE_MESSAGE)
            elif self._operator == "simulated hand":
                position_m, buttons = console.get_hand()
                stylus.hand(position_m, buttons=buttons)

        return on_view

    def _report_outcome(self, outcome: TaskOutcome) -> None:
        measures = ", ".join(f"{name} {value:.3g}" for name, value in outcome.measures.items())
        status = "Timed out" if outcome.has_timed_out else "Completed"
        click.echo(f"  {status} (operator: {self._operator}; by the {outcome.measured_by}): {measures}", err=True)
        for warning in outcome.warnings:
            click.echo(f"  Warning: {warning}", err=True)


def _count_stops(status: Status) -> dict[str, int]:
    return {name: robot.interruptions for name, robot in status.robots.items()}
