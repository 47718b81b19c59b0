"""The file `participants.json`: what a live study needs besides its results in order to resume."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ....configs.errors import InputError
from ....configs.files import write_atomically
from ..result import TrialResult
from ..store import decode_file

_FILE_NAME = "participants.json"
_MAX_ID_LENGTH = 64
_REMEDY = "Restore it from a backup"


class Participant(msgspec.Struct):
    id: str
    index: int
    """Selects the order of the conditions, and the seed of the tissue's motion and of the layout."""
    practised_kinds: list[str] = []
    attempt_counts: dict[str, int] = {}
    """How often each condition was started, by `encode_levels`."""


class _RosterFile(msgspec.Struct):
    provenance: str = ""
    condition_keys: list[str] = []
    participants: list[Participant] = []
    original_settings: dict[str, Any] = {}
    """The daemon's values of the keys that are tuned. Empty once they have been restored."""
    fixed_settings: dict[str, Any] = {}
    """The daemon's values of the keys that must be the same for every participant."""


class Roster:
    def __init__(self, directory: Path, provenance: str, condition_keys: list[str]) -> None:
        """Raises `InputError` if the participants in `directory` had another kind of operator or other conditions."""
        self._path = directory / _FILE_NAME
        self._file = file = _RosterFile()
        if self._path.exists():
            self._file = file = decode_file(self._path, _RosterFile, _REMEDY)
        for index, participant in enumerate(file.participants):
            if participant.index != index:
                raise InputError(
                    f"{self._path}: {participant.id!r} has index {participant.index}, not {index}. {_REMEDY}"
                )
        if file.participants and file.provenance != provenance:
            raise InputError(
                f'the trials in {directory} are "{file.provenance}", and these would be "{provenance}". '
                "Choose another --output"
            )
        if file.participants and file.condition_keys != condition_keys:
            raise InputError(
                f"the participants in {directory} were counterbalanced over other conditions. Restore [conditions], "
                "or choose another --output"
            )
        file.provenance = provenance
        file.condition_keys = condition_keys

    @property
    def participants(self) -> list[Participant]:
        return self._file.participants

    @property
    def original_settings(self) -> dict[str, Any]:
        return self._file.original_settings

    def check_results(self, results: Iterable[TrialResult]) -> None:
        """Raises `InputError` for a trial of an unlisted participant, whose order and settings are then unknown."""
        ids = {participant.id for participant in self.participants}
        if unlisted_ids := [result.replicate for result in results if result.replicate not in ids]:
            raise InputError(f"{self._path} is missing or lacks {unlisted_ids[0]!r}, who has stored trials. {_REMEDY}")

    def find_participant(self, participant_id: str) -> Participant:
        """A new participant is not stored until `save_participant`, so that a mistyped ID uses up no order."""
        for participant in self.participants:
            if participant.id == participant_id:
                return participant
            if participant.id.casefold() == participant_id.casefold():
                raise InputError(
                    f"--participant {participant_id!r} differs only in case from {participant.id!r}. "
                    "Use that ID to resume, or another for a new participant"
                )
        return Participant(participant_id, len(self.participants))

    def save_participant(self, participant: Participant) -> None:
        self.participants[participant.index : participant.index + 1] = [participant]
        self._write_file()

    def check_fixed_settings(self, settings: dict[str, Any]) -> None:
        """Raises `InputError` if the stored participants had other `settings`."""
        for key, stored_value in self._file.fixed_settings.items() if self.participants else ():
            if settings.get(key, stored_value) != stored_value:
                raise InputError(
                    f"the participants in {self._path.parent} had {key} = {stored_value!r}, and the daemon now has "
                    f"{settings[key]!r}. Restore that, or choose another --output"
                )
        self._file.fixed_settings = settings

    def save_original_settings(self, settings: dict[str, Any]) -> None:
        self._file.original_settings = settings
        self._write_file()

    def _write_file(self) -> None:
        write_atomically(self._path, msgspec.json.format(msgspec.json.encode(self._file)))


def check_participant_id(participant_id: str) -> None:
    is_clean = participant_id.isprintable() and participant_id == participant_id.strip()
    if not (is_clean and 1 <= len(participant_id) <= _MAX_ID_LENGTH):
        raise InputError(
            f"--participant must be 1 to {_MAX_ID_LENGTH} printable characters with no space at either end, "
            f"not {participant_id!r:.80}"
        )
