"""A study's trial of a task: its checks, its result, and running it with the operator model on the virtual clock."""

from typing import Literal

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...daemon.virtual import VirtualLab
from ..progress import ProgressCallback
from .condition import Condition
from .result import Replicate, TrialResult
from .tasks.execution import TaskOutcome, check_layout, run_task
from .tasks.operator_model import OperatorModel
from .tasks.setup import TaskSetup, make_task_setup
from .tasks.view import TaskView

OperatorLabel = Literal["model", "simulated hand", "person"]
MODEL_PROVENANCE = "simulated, with a model of the operator"


def make_condition_setup(condition: Condition, rig: Rig) -> TaskSetup:
    """Raises `InputError` if `rig` cannot do the task of `condition`, or its track ends before the task's timeout."""
    if not (options := condition.options.task):
        raise InputError(f"with {condition.label}, there is no [task]")
    setup = make_task_setup(options, rig)
    if setup.tissue and (duration_s := condition.make_track(0).duration_s) < options.duration_s - 1e-9:
        raise InputError(
            f"the track lasts {duration_s:g} s, and task.warm_up_s plus task.timeout_s is {options.duration_s:g} s. "
            "Shorten those, or lengthen the track or duration_s"
        )
    return setup


def check_model_condition(condition: Condition) -> None:
    setup = make_condition_setup(condition, condition.rig)
    if setup.stylus.driver != "sim":
        raise InputError(f'the operator model needs {setup.stylus.name}.driver = "sim"; use --live for a participant')
    with VirtualLab(condition.rig) as virtual_lab:
        virtual_lab.run(0.1)
        check_layout(virtual_lab.client(), setup, setup.make_task(0))


def run_model_trial(condition: Condition, seed: int, report_progress: ProgressCallback) -> TrialResult:
    """Raises `Refused` if a goal ends early."""
    stylus = make_condition_setup(condition, condition.rig).stylus
    rig = condition.rig.copy_with_settings({f"{stylus.name}.link.seed": (stylus.link.seed + seed) % 2**63})
    setup = make_condition_setup(condition, rig)
    with VirtualLab(rig, seed) as virtual_lab:
        client = virtual_lab.client("operator model")
        client.enable()
        model = OperatorModel(client, setup, condition.options.operator, seed)
        start_s = client.now()

        def on_view(now_s: float, view: TaskView) -> None:
            model.update_hand(now_s, view)
            report_progress(min(1.0, (now_s - start_s) / setup.options.duration_s), "operator model")

        outcome = run_task(
            client, setup, condition.make_track(seed), condition.options.follow.model_dump(), seed, on_view
        )
    return make_result(condition, seed, outcome, "model")


def make_result(
    condition: Condition, replicate: Replicate, outcome: TaskOutcome, operator: OperatorLabel, **details: str | int
) -> TrialResult:
    return TrialResult(
        condition.levels,
        replicate,
        outcome.measures,
        warnings=outcome.warnings,
        labels={"operator": operator, "measured_by": outcome.measured_by},
        details=dict(details),
        is_timed_out=outcome.has_timed_out,
    )
