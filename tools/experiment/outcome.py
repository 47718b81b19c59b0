"""The experiments' results, under the keys of `demo --json` and `simulate --json`."""

from dataclasses import dataclass
from typing import Any

from ...daemon.scoring.subject import SubjectScore
from ..report.scoring import TrialScore, convert_alerts_to_list, convert_subject_to_dict


@dataclass(frozen=True)
class ExperimentResult:
    subject: SubjectScore
    measures: dict[str, float | None]

    def convert_to_dict(self) -> dict[str, Any]:
        document = convert_subject_to_dict(self.subject)
        return self.measures | {key: value for key, value in document.items() if key not in ("whole", "scored")}


@dataclass(frozen=True)
class ExperimentOutcome:
    """A run that did not complete has no results, so that a script cannot mistake a part of it for the whole."""

    score: TrialScore

    @property
    def results(self) -> dict[str, ExperimentResult | None]:
        """By key of `--json`: each device's name, and the aliases `continuum` and `servo`."""
        keys = self.score.resolve_keys(lambda report: report.EXPERIMENT_ALIAS)
        return {key: self._find_result(name) for key, name in keys.items()}

    @property
    def servo(self) -> ExperimentResult | None:
        return self.results["servo"]

    def convert_to_dict(self) -> dict[str, Any]:
        return {
            "completed": self.score.failure is None,
            "alerts": convert_alerts_to_list([self.score]),
            "notes": self.score.notes,
            **{key: result and result.convert_to_dict() for key, result in self.results.items()},
        }

    def _find_result(self, name: str | None) -> ExperimentResult | None:
        if self.score.failure or name not in self.score.subjects:
            return None
        subject = self.score.subjects[name]
        return ExperimentResult(subject, self.score.reports[name].select_measures(subject))
