"""`steadyhand study --live`: the checks before the first trial, and the restoring and reporting after the last."""

import contextlib
import signal
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from ....configs.errors import InputError
from ....daemon.api.client import Client
from ....daemon.api.errors import SteadyhandError
from ....hal.simulated_inputs import check_simulated_inputs
from ...dashboard.daemon_rig import validate_daemon_rig
from ..output import publish_results
from ..plan import Study
from ..result import TrialResult, encode_levels
from ..store import TrialStore, open_store
from ..task_trial import OperatorLabel, make_condition_setup
from ..tasks.setup import TaskSetup
from ..trial import check_predictor
from .console import Console, Prompt
from .options import LiveOptions
from .order import count_orders
from .page_server import serve_task_page
from .roster import Participant, Roster, check_participant_id
from .session import SETTLING_S, LiveSession
from .settings import ConditionTuner
from .stopper import RobotStopper

_OPERATOR_DESCRIPTIONS: dict[OperatorLabel, str] = {
    "person": "participants",
    "simulated hand": "a simulated hand (no participant's data)",
    "model": "a model of the operator",
}


def run_live_study(study: Study, directory: Path, as_json: bool, options: LiveOptions) -> None:
    check_participant_id(options.participant_id)
    if not all(condition.options.task for condition in study.conditions):
        raise InputError(f"--live needs a [task] for the participant to do, and {study.path} has none")
    if any(condition.options.follow.keep_learned for condition in study.conditions):
        raise InputError("--live cannot use follow.keep_learned, since each trial would depend on the trials before it")
    with Client(options.endpoint, name="steadyhand study") as client:
        setups = check_daemon(client, study)
        operator = classify_operator(client, setups, options.is_rehearsal)
        provenance = describe_live_provenance(setups, operator)
        with open_store(directory, study, "participant") as store:
            roster = Roster(directory, provenance, [encode_levels(condition.levels) for condition in study.conditions])
            roster.check_results(store.list_results())
            tuner = ConditionTuner(client, setups[0].rig, study.conditions, roster)
            participant = roster.find_participant(options.participant_id)
            console = Console(operator, not any(device.is_real for device in setups[0].rig.get_devices().values()))
            session = LiveSession(client, study, store, roster, tuner, console, operator)
            stopper = RobotStopper(client, setups, options.endpoint)
            _print_introduction(study, store, participant, provenance, setups[0], tuner)
            try:
                with contextlib.ExitStack() as stack:
                    stack.enter_context(_interrupt_on_termination())
                    stack.enter_context(apply_study_settings(client, stopper, tuner))
                    if _count_trials(store, participant) < len(study.conditions):
                        address = stack.enter_context(serve_task_page(console, options))
                        click.echo(f"Dashboard: {address}", err=True)
                        stack.callback(stopper.stop_robots)  # before the server's slower shutdown
                        session.run_participant(participant)
                        console.show_prompt(Prompt("That was the last trial. Thank you.", is_final=True))
                        client.sleep(0.2)
            except KeyboardInterrupt:
                saved = f"{_count_trials(store, participant)} of {len(study.conditions)} trials saved"
                robot_state = "are stopped" if stopper.is_confirmed else "may still be moving"
                click.echo(f"\nInterrupted with {saved}. The robots {robot_state}. The same command resumes.", err=True)
                raise SystemExit(130) from None
            finally:
                if results := store.list_results():
                    click.echo("The finished trials are saved. Writing the report.", err=True)
                    notes = list(_list_notes(study, roster, results))
                    publish_results(study, results, directory, as_json, "participant", provenance, notes)


def check_daemon(client: Client, study: Study) -> list[TaskSetup]:
    """Return each condition's task on the daemon's rig. Raises `InputError` if one cannot be done there."""
    rig = validate_daemon_rig(client.rig())
    setups = [make_condition_setup(condition, rig) for condition in study.conditions]
    robots = client.status().robots
    for condition, setup in zip(study.conditions, setups, strict=True):
        check_predictor(condition)
        for robot in setup.robots:
            if owner := robots[robot.name].owner:
                raise InputError(f"{owner} commands {robot.name}. Stop it before the study")
        if errors := list(check_simulated_inputs(rig, setup.arm)):
            raise InputError(f"{errors[0].text}. {errors[0].fix}")
    return setups


def classify_operator(client: Client, setups: list[TaskSetup], is_rehearsal: bool) -> OperatorLabel:
    """Only a real stylus counts as a person, since any client or script can move a simulated one."""
    loops = client.status().loops
    is_real = {setup.stylus.is_real and not loops[setup.stylus.loop_name].simulated for setup in setups}
    if len(is_real) > 1:
        raise InputError("the conditions use both a real and a simulated stylus")
    if is_rehearsal and any(setup.stylus.driver != "sim" for setup in setups):
        raise InputError(f'--rehearse needs a daemon with {setups[0].stylus.name}.driver = "sim"')
    return "model" if is_rehearsal else "person" if True in is_real else "simulated hand"


def describe_live_provenance(setups: list[TaskSetup], operator: OperatorLabel) -> str:
    is_real = {device.is_real for setup in setups for device in (*setup.robots, setup.camera)}
    bench = "partly simulated" if len(is_real) > 1 else "real" if True in is_real else "simulated"
    return f"live on a {bench} bench, with {_OPERATOR_DESCRIPTIONS[operator]}"


@contextlib.contextmanager
def apply_study_settings(client: Client, stopper: RobotStopper, tuner: ConditionTuner) -> Iterator[None]:
    """Check that the daemon takes every condition. At the end, stop the robots and restore its settings."""
    stopper.stop_robots()
    try:
        tuner.check_conditions()
        yield
    finally:
        stopper.stop_robots()
        try:
            client.sleep(SETTLING_S)
            tuner.restore_settings()
        except SteadyhandError as error:
            click.echo(f"The daemon's settings were not restored: {error}. The same command restores them.", err=True)


@contextlib.contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _count_trials(store: TrialStore, participant: Participant) -> int:
    return sum(result.replicate == participant.id for result in store.list_results())


def _print_introduction(
    study: Study, store: TrialStore, participant: Participant, provenance: str, setup: TaskSetup, tuner: ConditionTuner
) -> None:
    done = f"{_count_trials(store, participant)} of {len(study.conditions)} trials done"
    lines = [f"{study.title}, {provenance}", f"Participant {participant.id} (number {participant.index + 1}): {done}"]
    if setup.rig.name != study.conditions[0].rig.name:
        lines.append(f"The daemon's rig, {setup.rig.name}, takes the place of {study.conditions[0].rig.name}.")
    if tuner.ignored_keys:
        lines.append(f"Ignored, since those devices are real: {', '.join(tuner.ignored_keys)}")
    click.echo("\n".join(lines), err=True)


def _list_notes(study: Study, roster: Roster, results: list[TrialResult]) -> Iterator[str]:
    trial_counts = Counter(result.replicate for result in results)
    condition_count = len(study.conditions)
    ids = [participant.id for participant in roster.participants]
    if incomplete_ids := [name for name in ids if trial_counts[name] < condition_count]:
        yield f"These participants have trials left to do: {', '.join(incomplete_ids)}."
    if len(ids) % (order_count := count_orders(condition_count)):
        yield f"The conditions' order is balanced after every {order_count} participants, and there are {len(ids)}."
    if repeated_count := sum(result.details["attempt"] != 1 for result in results):
        yield f"{repeated_count} of the trials were repeated after an interruption. Only the last attempt is scored."
    if any(result.labels.get("measured_by") == "sensors" for result in results):
        yield "Errors and forces are as the sensors measured them, and include their noise."
