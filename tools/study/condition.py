"""One combination of levels, resolved into a rig and the options of its trials."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...configs.rig import Rig
from ...models.tracks.generator import generate_track
from ...models.tracks.track import Track
from ..experiment.job import DEFAULT_DURATION_S
from .factors import format_levels
from .fingerprint import Fingerprint, compute_fingerprint
from .schema import GENERATOR_KEYS, TrialOptions


@dataclass(frozen=True, eq=False)
class Condition:
    levels: dict[str, str]
    """The label of each factor's level."""
    rig: Rig
    rig_settings: dict[str, Any]
    """The rig keys that the study sets, with absolute paths."""
    options: TrialOptions
    file_track: Track | None
    """None if the track is generated from each seed."""

    @property
    def label(self) -> str:
        return format_levels(self.levels)

    @property
    def duration_s(self) -> float:
        """Of the track."""
        if self.file_track:
            return self.file_track.duration_s
        return self.options.duration_s or (self.options.task.duration_s if self.options.task else DEFAULT_DURATION_S)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """As of loading the study."""
        return self.compute_fingerprint()

    def compute_fingerprint(self) -> Fingerprint:
        options = self.options.model_dump(mode="json", exclude={"rig"})
        return compute_fingerprint(self.rig.model_dump(mode="json"), options)

    def make_track(self, seed: int) -> Track:
        arguments = self.options.track.model_dump(include=GENERATOR_KEYS, exclude_none=True)
        return self.file_track or generate_track(self.duration_s, seed, **arguments)
