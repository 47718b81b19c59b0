"""The controls of a tissue arm."""

from ....configs.arms import TissueConfig
from ....configs.rig import Rig
from ..display import PLAY_DURATION_S, MotionButton, MotionControls
from ..manipulator.display import ManipulatorDisplay


class TissueDisplay(ManipulatorDisplay):
    def __init__(self, rig: Rig, config: TissueConfig) -> None:
        super().__init__(rig, config)
        self.title = "Tissue arm"

    def build_controls(self) -> MotionControls:
        name = self._config.name
        play = MotionButton(
            "Play heartbeat", lambda client: client[name].play(duration_s=PLAY_DURATION_S), plays_track=True
        )
        return super().build_controls()._replace(motions=[play], file_units=("mm", "cm", "m"), plays_tracks=True)
