"""What the recorder and replay need to know about one device. A kind overrides these in its own `replay.py`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...configs.device import DeviceConfig
from ...configs.drivers import get_driver_file
from ...configs.kinds import load_kind
from ...configs.rig import Rig

InputOverride = Callable[[NDArray[Any]], None]
"""Overwrites inputs in a batch of a loop's records. It is called on each batch in order."""


@dataclass(frozen=True)
class ReplayContext:
    path: Path
    settings: Mapping[str, Any]
    """The rig keys that the user overrides."""
    from_frames: bool
    read_frames: Callable[[], Iterator[tuple[int, NDArray[np.uint8]]]]
    replay_loop: Callable[[str], Iterator[NDArray[Any]]]
    """Yields batches of another loop's replayed records, under the same overrides."""


class ReplayHooks[Config: DeviceConfig]:
    """The defaults suit a kind whose table names only data files, and whose recorded inputs are replayed unchanged."""

    OPTION: ClassVar[str | None] = None
    """The option of `steadyhand replay`, without its dashes, whose value `parse_option` receives."""

    def __init__(self, rig: Rig, config: Config) -> None:
        self.rig = rig
        self.config = config

    def list_data_files(self) -> dict[str, Path]:
        """Return the files that the step reads, by rig key. A recording keeps them, and replay uses those copies.

        By default, every file in the device's table, except in its driver's settings, such as a video or a library.
        """
        paths = {}
        for key, path in self.rig.get_files().items():
            table_name, _, subkey = key.partition(".")
            if table_name == self.config.name and subkey.partition(".")[0] in type(self.config).model_fields:
                paths[key] = path
        return {key: path for key, path in paths.items() if key not in self.list_code_files()}

    def list_default_files(self) -> dict[str, Path]:
        """Return the bundled data files that the step reads for rig keys that are unset."""
        return {}

    def list_code_files(self) -> dict[str, Path]:
        """Return the source files that the rig names, by rig key. A recording keeps them, and nothing extracts them."""
        path = get_driver_file(self.config.driver)
        return {f"{self.config.name}.driver": path} if path else {}

    def exclude_recorded_code(self, settings: Mapping[str, Any], source: object) -> Rig:
        """Return a rig whose step runs only code that `settings` names, or raise `InputError`.

        A recording is untrusted input, so a kind whose step loads a lab's code must override this.
        """
        return self.rig

    def parse_option(self, value: str) -> dict[str, Any]:
        """Return the rig settings that `--OPTION value` stands for."""
        return {}

    def make_input_override(self, context: ReplayContext) -> InputOverride | None:
        """Return what recomputes the inputs that the overrides in `context` affect, if there are any."""
        return None

    def get_frame_stamps(self, records: NDArray[Any]) -> NDArray[np.int64] | None:
        """Return the stamp of the frame that each record is from, if the device writes the ring `frames`."""
        return None


def make_replay_hooks(rig: Rig) -> dict[str, ReplayHooks[Any]]:
    """Return each device's hooks, by the name of its loop."""
    return {name: load_kind(config.kind).load_replay_hooks()(rig, config) for name, config in rig.get_loops().items()}
