"""What a report shows of a tissue, and the part of its tracks on which the arms that follow it are scored."""

import numpy as np

from ....configs.arms import TissueConfig
from ....configs.camera import Camera
from ....hal.arm import uses_vendor_limits
from ....models.continuum.circle import SETTLING_S
from ...scoring.device_report import DeviceReport
from ...scoring.markers import compute_scoring_start_s
from ...scoring.signals import PathTimeline, SignalSource
from ...scoring.timeline import Interval

_BRAKING_TAIL_S = 0.4  # deceleration that fitting to the Gluon's limits appends to the track; not scored


class TissueReport(DeviceReport[TissueConfig]):
    PATH_KEY = "track"


def build_track_timeline(source: SignalSource, config: TissueConfig) -> PathTimeline:
    camera = source.rig.select_device(Camera)

    def find_bounds(duration_s: float) -> Interval:
        if uses_vendor_limits(config):
            duration_s -= _BRAKING_TAIL_S
        if not camera:
            return min(SETTLING_S, duration_s / 2), duration_s
        frame_times_s = np.arange(1 + round(duration_s * camera.rate_hz)) / camera.rate_hz
        return compute_scoring_start_s(frame_times_s), duration_s

    return PathTimeline(source, config.name, find_bounds)
