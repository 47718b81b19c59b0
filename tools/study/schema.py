"""The keys of a study file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...configs.rig import BUILT_IN_RIGS
from ...configs.section import File, Section, resolve_source_path
from ..experiment.job import MAX_DURATION_S, MIN_DURATION_S
from .tasks.options import OperatorOptions, TaskOptions

FORMAT = 1
MAX_SEED_COUNT = 10_000
GENERATED_TRACK = "generated"
GENERATOR_KEYS = {"heart_hz", "heart_m", "breath_hz", "breath_m", "variation", "rhythm_changes", "skipped_beats_s"}

_HeartRate = Annotated[float, Field(ge=0.2, le=5)]
_Amplitude = Annotated[float, Field(ge=0, le=0.05)]


class TrackOptions(Section):
    """The tissue's motion: a file with the options of `simulate`, or else the arguments of `generate_track`."""

    file: File | None = None
    rate_hz: Annotated[float, Field(gt=0)] | None = None
    unit: str | None = None
    marker: str | int | None = None
    columns: str | None = None
    heart_hz: _HeartRate | None = None
    heart_m: _Amplitude | None = None
    breath_hz: Annotated[float, Field(ge=0.02, le=2)] | None = None
    breath_m: _Amplitude | None = None
    variation: Annotated[float, Field(ge=0, le=0.3)] | None = None
    rhythm_changes: tuple[tuple[Annotated[float, Field(ge=0)], _HeartRate], ...] | None = None
    skipped_beats_s: tuple[float, ...] | None = None

    @field_validator("file", mode="before")
    @classmethod
    def _convert_generated(cls, file: Any) -> Any:
        return None if file == GENERATED_TRACK else file

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        keys = self.model_dump(exclude_none=True).keys()
        if self.file and (generator_keys := keys & GENERATOR_KEYS):
            raise ValueError(f"{min(generator_keys)} applies to a generated track, and not to {self.file.name}")
        if not self.file and (reader_keys := keys - GENERATOR_KEYS):
            raise ValueError(f"{min(reader_keys)} applies to a track's file, and this track is generated")
        return self


class FollowOptions(Section):
    """The arguments of `lab.arm.follow`."""

    predictor: str | None = None
    compensate: bool = True
    keep_learned: bool = False

    @field_validator("predictor")
    @classmethod
    def _resolve_predictor(cls, spec: str | None, info: ValidationInfo) -> str | None:
        if spec and spec.lower().endswith(".onnx"):
            return str(resolve_source_path(Path(spec), info))
        if spec and ":" in spec:
            raise ValueError("a class can only be the rig's predictor: set servo.predictor instead")
        return spec


class TrialOptions(Section):
    """What a condition may set besides the rig's keys."""

    rig: str
    duration_s: Annotated[float, Field(ge=MIN_DURATION_S, le=MAX_DURATION_S, strict=True)] | None = None
    track: TrackOptions = TrackOptions()
    follow: FollowOptions = FollowOptions()
    task: TaskOptions | None = None
    operator: OperatorOptions = OperatorOptions()

    @field_validator("rig")
    @classmethod
    def _resolve_rig_path(cls, name: str, info: ValidationInfo) -> str:
        path = resolve_source_path(Path(name), info)
        is_file = name not in BUILT_IN_RIGS and (path.suffix or path.exists())
        return str(path) if is_file else name


class StudyFile(Section):
    """The keys of the whole study. Every other top-level key belongs to `TrialOptions`."""

    format: Literal[1] = 1
    title: Annotated[str, Field(max_length=200)] | None = None
    seed_count: Annotated[int, Field(ge=1, le=MAX_SEED_COUNT, strict=True)] = 10
    first_seed: Annotated[int, Field(ge=0, le=2**31, strict=True)] = 0
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    timeout_s: Annotated[float, Field(gt=0, strict=True)] | None = None
    """A trial fails if it makes no progress for this much wall time."""
    measures: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    compare: tuple[str, ...] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    conditions: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def get_key_model(cls, table: Any) -> type[Section]:
        return _AllKeys


class _AllKeys(StudyFile, TrialOptions):
    """For the suggestions in error messages."""
