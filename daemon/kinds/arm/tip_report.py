"""What a report shows of a continuum robot's tip that follows the tissue."""

from ....configs.continuum import Continuum
from ....configs.device import DeviceConfig
from ...scoring.signals import SignalSource
from ...scoring.timeline import select_events
from .following_report import FollowingReport
from .tip_signals import TipFollowingSignals

_DEFINITION = (
    "Errors are of the continuum robot's tip against the tissue: true from the simulated plants, and measured by the "
    "camera. With compensation on, the operator's motion is subtracted. The distance error is the distance from the "
    "tip to the tissue's marker, less that at rest. Throughout is whenever the robot or its arm follows."
)


def find_fixed_follower(source: SignalSource) -> Continuum | None:
    """Return the first continuum robot with a fixed base that follows in the recording."""
    robots = source.rig.find_devices(Continuum)
    for event in select_events(source.events, "goal", phase="started", activity="follow"):
        if (robot := robots.get(event["robot"])) and not robot.mounted_on:
            return robot
    return None


class TipFollowingReport[Config: DeviceConfig](FollowingReport[Config]):
    """The robot's own subject is its bend, so this one belongs to its arm, or else to the camera."""

    TOOL_NOUN = "tip"

    def __init__(self, source: SignalSource, config: Config, robot: Continuum) -> None:
        super().__init__(source, config, [robot.name, *filter(None, [robot.mounted_on])])
        self.is_primary = True
        self.title = "Tip" if robot.name == robot.kind else f"Tip of “{robot.name}”"
        missing_error_text = "The tip followed, but its error is unknown: the camera did not see both markers."
        self.subject = self._build_subject("tip", robot.name, _DEFINITION, missing_error_text)
        self._signals = TipFollowingSignals(source, config, robot, self.paths)
