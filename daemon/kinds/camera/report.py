"""What a report shows of the camera: the failures of its predictor, and a fixed-base robot's following."""

from collections.abc import Iterator

from ....configs.arms import ArmConfig
from ....configs.camera import Camera
from ...scoring.alert import Alert
from ...scoring.device_report import DeviceReport
from ...scoring.signals import ScoringLevel, SignalSource
from ...scoring.timeline import build_info_timeline, clip_intervals
from ..arm.tip_report import TipFollowingReport, find_fixed_follower


class CameraReport(DeviceReport[Camera]):
    @classmethod
    def create_report(cls, source: SignalSource, config: Camera) -> DeviceReport[Camera]:
        robot = find_fixed_follower(source)
        return _FollowedCameraReport(source, config, robot) if robot else cls(source, config)

    def find_alerts(self, span_start_s: float) -> Iterator[Alert]:
        source = self.source
        loop_name = self.config.loop_name
        subject_names = (self.config.name, *source.rig.find_devices(ArmConfig))
        following_intervals = [source.intervals[name, ScoringLevel.MOTION.name] for name in subject_names]
        for start_s, end_s, reason in build_info_timeline(source.events, loop_name, "predictor_error"):
            if reason:
                was_used = any(clip_intervals(intervals, start_s, end_s) for intervals in following_intervals)
                cause = f"the predictor failed with {reason}"
                end_s = min(end_s, source.end_s)
                yield Alert(start_s, end_s, "fallback", loop_name, cause, "error" if was_used else "warning")


class _FollowedCameraReport(TipFollowingReport[Camera], CameraReport):
    pass
