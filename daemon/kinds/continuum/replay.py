"""Recording and replaying a continuum robot's controller."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....models.continuum.student import get_default_model_path
from ..follower_replay import FollowerReplayHooks


class ContinuumReplayHooks(FollowerReplayHooks[Continuum]):
    OPTION = "controller"

    def list_default_files(self) -> dict[str, Path]:
        path = get_default_model_path(len(self.config.resolve_segments()))
        return {} if self.config.control.model else {f"{self.config.name}.control.model": path}

    def list_code_files(self) -> dict[str, Path]:
        plugin = self.config.plugin
        return super().list_code_files() | ({f"{self.config.name}.plugin.file": plugin.file} if plugin else {})

    def exclude_recorded_code(self, settings: Mapping[str, Any], source: object) -> Rig:
        config = self.config
        if not config.plugin or f"{config.name}.plugin.file" in settings:
            return self.rig
        if config.control.controller in ("plugin", None):
            raise InputError(
                f"{source} was made with the controller in {str(config.plugin.file)!r}, which is code. To run code "
                f"that you trust, name its file with --controller, or with --set {config.name}.plugin.file=FILE"
            )
        return self.rig.copy_with_settings({f"{config.name}.plugin": None})

    def parse_option(self, value: str) -> dict[str, Any]:
        return {f"{self.config.name}.{key}": setting for key, setting in _parse_controller_spec(value).items()}


def _parse_controller_spec(spec: str) -> dict[str, str]:
    if spec.lower().endswith(".onnx"):
        return {"control.controller": "network", "control.model": spec}
    file, name = spec.rsplit(":", 1) if ".py:" in spec else (spec, "")
    if file.endswith(".py"):
        return {"control.controller": "plugin", "plugin.file": file, **({"plugin.name": name} if name else {})}
    if spec not in ("network", "sdre"):
        raise InputError(f"--controller {spec}: expected network, sdre, FILE.onnx or FILE.py[:Class]")
    return {"control.controller": spec}
