"""One trial on the virtual clock."""

import math

from ...configs.errors import InputError
from ...daemon.virtual import VirtualLab
from ...models.prediction.registry import make_predictor
from ...models.tracks.reader import DEFAULT_RATE_HZ
from ..experiment import run
from ..experiment.outcome import ExperimentOutcome
from ..progress import ProgressCallback
from .condition import Condition
from .measures import name_measures
from .plan import Study
from .result import TrialResult
from .task_trial import MODEL_PROVENANCE, check_model_condition, run_model_trial


def describe_provenance(study: Study) -> str:
    """Return the text that labels every table and figure of `study`."""
    return MODEL_PROVENANCE if any(condition.options.task for condition in study.conditions) else "simulated"


def check_condition(condition: Condition) -> None:
    """Raise `InputError` unless the lab of `condition` starts. This loads its models and compiles its kernels."""
    run.check_rig(condition.rig)
    check_predictor(condition)
    if condition.options.task:
        check_model_condition(condition)
    elif "operator" in condition.options.model_fields_set:
        raise InputError("[operator] describes the model that does a [task], and this study has none")
    else:
        VirtualLab(condition.rig).close()


def check_predictor(condition: Condition) -> None:
    if predictor := condition.options.follow.predictor:
        try:
            make_predictor(predictor, DEFAULT_RATE_HZ)
        except InputError as error:
            raise InputError(f"follow.predictor: {error}") from None


def run_trial(condition: Condition, seed: int, report_progress: ProgressCallback) -> TrialResult:
    """Raises `Refused` if a goal does not finish."""
    if condition.options.task:
        return run_model_trial(condition, seed, report_progress)
    rig = condition.rig.copy_with_settings({"recording.enabled": True})
    follow_options = condition.options.follow.model_dump()
    outcome = run.simulate_experiments(rig, condition.make_track(seed), seed, report_progress, **follow_options)
    if failure := outcome.score.failure:
        return TrialResult(condition.levels, seed, failure=failure.format_message())
    if not (measures := _collect_measures(outcome)):
        return TrialResult(condition.levels, seed, failure="No sample could be scored.")
    warnings = [alert.format_message() for alert in outcome.score.alerts]
    return TrialResult(condition.levels, seed, measures, warnings=warnings)


def _collect_measures(outcome: ExperimentOutcome) -> dict[str, float]:
    results = outcome.results
    values = {
        name: result.measures[key]
        for (device, key), name in name_measures(outcome.score.reports).items()
        if (result := results[device])
    }
    return {name: float(value) for name, value in values.items() if value is not None and math.isfinite(value)}
