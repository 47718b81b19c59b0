"""Training the paper's four cases, and a student without a teacher."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

from ....models.network.model_file import ModelFile, make_model
from ...progress import ProgressCallback, make_stage_callback
from ...train.perceptrons import STUDENT, TEACHER, Perceptrons, PerceptronSpec
from ...train.sampling import ControlSamples
from ...train.soap import Soap

# The learning rates are for SOAP.
_SINGLE = PerceptronSpec((500, 500, 100), 2e-3)
_TEACHER = replace(TEACHER, peak_learning_rate=1e-2)
_STUDENT = replace(STUDENT, peak_learning_rate=2e-2)
# name: (shape, network count, step count, teacher case, approximate fraction of the training time)
_CASES = {
    "case 1": (_SINGLE, 1, 1_000, None, 0.36),
    "case 2": (_TEACHER, 2, 1_500, None, 0.2),
    "case 3": (_STUDENT, 1, 2_500, "case 2", 0.14),
    "case 4": (_STUDENT, 2, 2_500, "case 2", 0.16),
    "no teacher": (_STUDENT, 2, 2_500, None, 0.14),
}


def train_cases(
    samples: ControlSamples, output_form: str, training_fraction: float, report_progress: ProgressCallback
) -> Iterator[tuple[str, int, ModelFile]]:
    """Yield each case's name, parameter count and model. `training_fraction` scales the number of training steps."""
    trained: dict[str | None, Perceptrons] = {}
    spans = pairwise(accumulate((case[-1] for case in _CASES.values()), initial=0.0))
    for (name, (shape, network_count, step_count, teacher, _)), span in zip(_CASES.items(), spans, strict=True):
        case = trained[name] = Perceptrons(shape, network_count, samples)
        case.fit(
            round(step_count * training_fraction),
            make_stage_callback(report_progress, *span, name),
            trained.get(teacher),
            Soap,
        )
        model = make_model(case.build_graph(name, output_form), "paper case", {"case": name, "output": output_form})
        yield name, case.count_parameters(), model
