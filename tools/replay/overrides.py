"""Converting the replay command's options to overrides of rig keys."""

from collections.abc import Mapping
from typing import Any

from ...configs.errors import InputError
from ...configs.kinds import KINDS, load_kind
from ...configs.rig import Rig, parse_settings
from ...daemon.kinds.replay import make_replay_hooks


def build_overrides(
    rig: Rig, source: object, options: Mapping[str, str | None], settings: tuple[str, ...]
) -> dict[str, Any]:
    """Each of `options` applies to every device whose kind declares it. `source` is where `rig` was recorded."""
    overrides: dict[str, Any] = {}
    for hooks in make_replay_hooks(rig).values():
        if hooks.OPTION and (value := options.get(hooks.OPTION)):
            overrides |= hooks.parse_option(value)
    overrides |= parse_settings(settings)
    for kind_name in KINDS:
        kind = load_kind(kind_name)
        has_kind = bool(rig.find_devices(kind.TABLE))
        absent_tables = {kind_name} - rig.get_devices().keys() | ({kind.LOOP_NAME} - rig.get_loops().keys())
        unused_names = [key for key in overrides if key.partition(".")[0] in absent_tables]
        if not has_kind and options.get(option := kind.load_replay_hooks().OPTION):
            unused_names.append(f"--{option}")
        if unused_names:
            raise InputError(
                f"{unused_names[0]} changes nothing: the rig of {source} has no [{kind_name}]; "
                f"its devices are {', '.join(rig.get_devices())}"
            )
    return overrides
