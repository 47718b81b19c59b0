"""Loading and validating a study file."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import InputError
from ...configs.rig import Rig, assign_settings, flatten_table, load_rig_with_overrides
from ...configs.schema import validate_table
from ...configs.toml_input import read_toml
from ...models.tracks.track import Track
from ..experiment.job import load_experiment_track
from ..experiment.run import can_follow
from .condition import Condition
from .factors import MAX_CONDITION_COUNT, Level, flatten_settings, format_levels, parse_factors, substitute_labels
from .measures import check_measure_names
from .schema import FORMAT, StudyFile, TrackOptions, TrialOptions

MAX_TRIAL_COUNT = 100_000

_BASE_TIMEOUT_S = 60.0

_TrackCache = dict[tuple[TrackOptions, float | None], Track]


@dataclass(frozen=True)
class Study:
    path: Path
    text: str
    """The file's contents."""
    file: StudyFile
    factors: dict[str, list[str]]
    """The labels of each factor's levels."""
    conditions: list[Condition]
    """Every combination. The last factor varies fastest."""

    @property
    def title(self) -> str:
        return self.file.title or self.path.stem

    @property
    def seeds(self) -> range:
        return range(self.file.first_seed, self.file.first_seed + self.file.seed_count)

    @property
    def timeout_s(self) -> float:
        """The default grows with a trial's duration, as does the time that planning and scoring take."""
        return self.file.timeout_s or _BASE_TIMEOUT_S + max(item.duration_s for item in self.conditions) / 10

    @property
    def compared_factors(self) -> list[str]:
        return [name for name in self.factors if self.file.compare is None or name in self.file.compare]


def load_study(path: Path) -> Study:
    """Raises `InputError`, which names the key, unless every condition is valid."""
    table = read_toml(path, FORMAT)
    options_table = {key: table.pop(key) for key in list(table) if _is_trial_option(key)}
    if rig_tables := [
        key for key in table if key.partition(".")[0] in Rig.get_all_fields().keys() - {"format", "name"}
    ]:
        raise InputError(f"{path}: {rig_tables[0]} belongs to the rig, whose keys go in [settings] or [conditions]")
    if seed_keys := table.keys() & {"seed", "seeds"}:
        raise InputError(f"{path}: unknown key {min(seed_keys)}; set seed_count and first_seed instead")
    file = validate_table(StudyFile, table, path, path.parent)
    try:
        fixed_settings = _merge_settings(
            {"the top level": flatten_settings(options_table), "[settings]": flatten_settings(file.settings)}
        )
        factors = parse_factors(file.conditions)
        _check_size(file, factors)
        if unknown_names := [name for name in file.compare or () if name not in factors]:
            raise InputError(f"compare: {unknown_names[0]!r} is not in [conditions], which has {', '.join(factors)}")
        tracks: _TrackCache = {}
        conditions = [
            _build_condition(dict(zip(factors, levels, strict=True)), fixed_settings, path.parent, tracks)
            for levels in itertools.product(*factors.values())
        ]
        if "task" in options_table and not any(condition.options.task for condition in conditions):
            raise InputError("[task] is empty, and task.kind is required")
        if file.measures:
            check_measure_names(file.measures, conditions)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    labels = {name: [level.label for level in levels] for name, levels in factors.items()}
    return Study(path, path.read_text(encoding="utf-8-sig"), file, labels, conditions)


def _is_trial_option(key: str) -> bool:
    return key.partition(".")[0] in TrialOptions.model_fields


def _check_size(file: StudyFile, factors: Mapping[str, list[Level]]) -> None:
    condition_count = math.prod(map(len, factors.values()))
    if condition_count > MAX_CONDITION_COUNT:
        raise InputError(f"conditions: there are more combinations than the limit of {MAX_CONDITION_COUNT:,}")
    if condition_count * file.seed_count > MAX_TRIAL_COUNT:
        raise InputError(
            f"seed_count: {file.seed_count:,} seeds of {condition_count:,} conditions are more trials than the limit "
            f"of {MAX_TRIAL_COUNT:,}"
        )


def _merge_settings(settings_by_source: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Raises `InputError` if two sources set one key, since the label of one of them would then be wrong."""
    sources: dict[str, str] = {}
    for source, settings in settings_by_source.items():
        for key in settings:
            if sources.setdefault(key, source) != source:
                raise InputError(f"{key} is set by both {sources[key]} and {source}")
    return {key: settings_by_source[source][key] for key, source in sources.items()}


def _build_condition(
    levels: Mapping[str, Level], fixed_settings: Mapping[str, Any], base_directory: Path, tracks: _TrackCache
) -> Condition:
    labels = {name: level.label for name, level in levels.items()}
    source = f"with {format_levels(labels)}" if labels else "in every trial"
    settings = {
        **fixed_settings,
        **_merge_settings({f"conditions.{name}": level.settings for name, level in levels.items()}),
    }
    settings = {key: substitute_labels(value, labels) for key, value in settings.items()}
    options_table: dict[str, Any] = {}
    assign_settings(options_table, {key: value for key, value in settings.items() if _is_trial_option(key)})
    options = validate_table(TrialOptions, options_table, source, base_directory)
    overrides = {key: value for key, value in settings.items() if not _is_trial_option(key)}
    rig = load_rig_with_overrides(options.rig, overrides, source, base_directory)
    rig_values = dict(flatten_table(rig.model_dump(mode="json"))) if overrides else {}
    try:
        if not can_follow(rig) and (keys := sorted(options.model_fields_set & {"track", "follow"})):
            raise InputError(f"{keys[0]} needs a rig that follows tissue, which {rig.name} does not")
        if options.follow.predictor and "servo.predictor" in overrides:
            raise InputError("follow.predictor overrides servo.predictor; set only one of them")
        rig_settings = {key: rig_values.get(key, value) for key, value in overrides.items()}
        condition = Condition(labels, rig, rig_settings, options, _load_file_track(rig, options, tracks))
        _ = condition.fingerprint  # read the files now, before they can change
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return condition


def _load_file_track(rig: Rig, options: TrialOptions, tracks: _TrackCache) -> Track | None:
    track = options.track
    if track.file and (track, options.duration_s) not in tracks:
        try:
            tracks[track, options.duration_s] = load_experiment_track(
                rig,
                0,
                track.file,
                track.rate_hz,
                track.unit,
                options.duration_s,
                marker=track.marker,
                columns=track.columns,
            )
        except InputError as error:
            raise InputError(f"track: {error}") from None
    return tracks.get((track, options.duration_s))
