"""What `demo` and `simulate` share: their validated options, and the output of their results."""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...configs.rig import Rig, load_rig
from ...daemon.api.errors import SteadyhandError
from ...daemon.kinds.arm.following_report import FollowingReport
from ...models.tracks.generator import generate_track
from ...models.tracks.track import Track
from ..operate import format_loop_table
from ..options import print_json
from ..progress import show_progress
from ..report.scoring import TrialScore, score_trials
from ..report.text import describe_control, describe_span, format_note, format_number, print_alerts
from ..report.trials import select_trials
from ..tracks import load_track
from . import run
from .contact import describe_force
from .outcome import ExperimentOutcome

DEFAULT_DURATION_S = 30.0
MIN_DURATION_S = 1.0
MAX_DURATION_S = 4 * 3600.0
_REPORT_NAME = "report.html"
_OUTPUT_MIN_FREE_GB = 0.2  # the default of recording.min_free_gb is for a daemon that records continuously for months


class ExperimentJob:
    def __init__(
        self,
        temporary_directory: Path,
        rig_name: str,
        settings: tuple[str, ...],
        seed: int,
        output: Path | None,
        as_json: bool,
        **motion: Any,
    ) -> None:
        """Every run is scored from its recording, which goes to `temporary_directory` unless there is an `output`."""
        if output:
            check_writable(output / _REPORT_NAME)
        self.temporary_directory = temporary_directory
        self.recording_directory = output or temporary_directory
        min_free_gb = _OUTPUT_MIN_FREE_GB if output else run.compute_temporary_min_free_gb(temporary_directory)
        quoted_directory = json.dumps(str(self.recording_directory.absolute()), ensure_ascii=False)
        recording_settings = "recording.enabled=true", f"recording.folder={quoted_directory}"
        self.settings = f"recording.min_free_gb={min_free_gb:.3f}", *settings, *recording_settings
        self.rig_name = rig_name
        self.seed = seed
        self.output = output
        self.as_json = as_json
        self.rig = load_rig(rig_name, self.settings)
        run.check_rig(self.rig)
        self.track = load_experiment_track(self.rig, seed, **motion)
        self._files: dict[str, Path | None] = {}

    def score_recording(self, path: Path | None, error: SteadyhandError | None) -> TrialScore:
        """Write the report too, if there is an `output`. Raises `error` unless the recording has an alert for it."""
        if not path:
            raise error or InputError("nothing was recorded, so there is no score")
        trials = select_trials([path], with_contained=False)
        if self.output:
            from ..report.write import write_report  # only now, as Matplotlib is slow to import

            (score,), figures_directory = write_report(trials, report_path := path.with_name(_REPORT_NAME))
            self._files = {"recording": path, "report": report_path, "figures": figures_directory}
        else:
            with show_progress("Scoring") as report_progress:
                (score,) = score_trials(trials, report_progress)
        if error and not score.failure:
            raise error
        return score

    def print_score(self, score: TrialScore, document: dict[str, Any], title: str) -> None:
        click.secho(f"\n{title}\n", bold=True)
        print_alerts([score])
        titles = {
            name: f"{report.title} following {Path(self.track.name).name}"
            for name, report in score.reports.items()
            if isinstance(report, FollowingReport)
        }
        for name, config in self.rig.find_devices(Continuum).items():
            path_name = "a 3-D loop" if len(config.segments) > 1 or config.insertion else "the paper's circle"
            motion = "against its setpoints" if name in run.list_followers(self.rig) else f"on {path_name}"
            titles[name] = f"{score.reports[name].qualify_title('Continuum robot')}, {motion}"
        for name, subject in score.subjects.items():
            unit = subject.subject.unit
            kind = "true" if f"true_rms_{unit}" in subject.scored_metrics else "measured"
            rms = f"{format_number(subject.scored_metrics.get(f'{kind}_rms_{unit}'))} {unit} RMS"
            rows = {f"{kind} error": "none, since the run did not complete" if score.failure else rms}
            if not score.failure and (tip_error_mm := subject.scored_metrics.get("true_tip_rms_mm")) is not None:
                rows["true tip error"] = f"{format_number(tip_error_mm)} mm RMS"
            if subject.arm_alone_rms_mm is not None:
                rows["with the arm alone"] = f"{format_number(subject.arm_alone_rms_mm)} mm RMS"
            rows |= describe_force(subject, bool(score.failure))
            if subject.baseline_rms_mm is not None:
                rows["without prediction"] = f"{format_number(subject.baseline_rms_mm)} mm RMS"
            if (port_distance_mm := subject.scored_metrics.get("true_port_peak_mm")) is not None:
                rows["shaft from the port"] = f"{format_number(port_distance_mm)} mm at most"
            rows |= {"in control": describe_control(subject), "scored on": describe_span(subject)}
            lines = [f"  {label:<21}{text}" for label, text in rows.items()]
            click.echo(
                "\n".join([titles.get(name, subject.subject.title), *lines, *map(format_note, subject.notes), ""])
            )
        if "loops" in document:
            click.echo("\n".join([*format_loop_table(document["loops"]), ""]))

    def print_result(
        self, score: TrialScore, document: dict[str, Any], title: str | None, allow_cancel: bool = False
    ) -> None:
        """Print the result, without the score if `title` is None. Raises `SteadyhandError` if it has an alert."""
        if self.as_json:
            summary = ExperimentOutcome(score).convert_to_dict()
            for alert in summary["alerts"] if not self.output else ():
                alert["recording"] = None  # it is about to be deleted
            print_json(document | summary | self._files)
        else:
            if title:
                self.print_score(score, document, title)
            click.echo(
                "".join(f"{name.capitalize():<11}{path}\n" for name, path in self._files.items() if path), nl=False
            )
        if alerts := [alert for alert in score.alerts if not (allow_cancel and alert.kind == "cancelled")]:
            first_alert = min(alerts, key=lambda alert: alert.severity != "error")
            outcome = "did not complete" if score.failure else "completed with a warning"
            raise SteadyhandError(f"the run {outcome}. {first_alert.format_message()}")


def load_experiment_track(
    rig: Rig,
    seed: int,
    track_file: Path | None,
    rate_hz: float | None,
    unit: str | None,
    duration: float | None,
    **selection: Any,
) -> Track:
    if duration and not MIN_DURATION_S <= duration <= MAX_DURATION_S:
        raise InputError(f"--duration must be from {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s")
    if not track_file:
        return generate_track(duration or DEFAULT_DURATION_S, seed)
    if not run.can_follow(rig):
        raise InputError(f"--track needs a rig with [camera], [arm] and [tissue], and {rig.name} lacks one")
    track = load_track(track_file, rate_hz, unit, **selection)
    track = track.take_first(int(track.time_s.searchsorted((duration or np.inf) + 1e-9)))
    if not MIN_DURATION_S <= track.duration_s <= MAX_DURATION_S:
        raise InputError(
            f"{track_file} lasts {track.duration_s:g} s; {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s can be scored"
        )
    return track
