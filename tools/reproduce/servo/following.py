"""The servo paper's experiment: the Gluon plays a track, and the arm follows it through the camera."""

from dataclasses import dataclass

import numpy as np

from ....daemon.api.client import Client
from ....daemon.scoring.markers import (
    REST_DURATION_S,
    MarkerPositions,
    compute_scoring_start_s,
    compute_true_positions,
    get_true_delay_s,
)
from ....models.kernel import Array
from ....models.tracks.track import Track
from ...experiment.collect import RecordCollector, check_start_collected, compute_rms_norm
from .devices import ServoDevices


@dataclass(frozen=True)
class FollowingResult:
    markers: MarkerPositions
    """Cropped to the track's playback."""
    offset_m: Array
    scoring_start_s: float

    @property
    def scored_markers(self) -> MarkerPositions:
        return self.markers[self.markers.time_s >= self.scoring_start_s]

    @property
    def rms_error_m(self) -> float:
        return compute_rms_norm(self.scored_markers.compute_error_m(self.offset_m))


def crop_to_playback(track: Track, markers: MarkerPositions, offset_m: Array) -> FollowingResult:
    is_playing = (markers.time_s >= 0) & (markers.time_s <= track.duration_s)
    return FollowingResult(markers[is_playing], offset_m, compute_scoring_start_s(track.time_s))


class FollowingExperiment:
    """One run of the experiment, scored against the plants' ground truth."""

    def __init__(self, client: Client, devices: ServoDevices, track: Track, predictor: str | None = None) -> None:
        _, arm, tissue = devices
        tool_ring = f"truth/{arm.name}"
        tissue_ring = f"truth/{tissue.name}"
        self._delay_s = get_true_delay_s(arm)
        self._track = track
        # `enable` returns on a camera frame. Align the start to the clock, so that camera.sim.phase sets the phase.
        client.sleep(REST_DURATION_S + -client.now() % 0.2)
        self._offset_m = client.newest(tool_ring)["marker_m"] - client.newest(tissue_ring)["marker_m"]
        self._follow_goal = client[arm.name].follow(predictor)
        self.play_goal = client[tissue.name].play(np.column_stack([track.time_s, track.position_m]))
        self._origin_ns = int(client.newest(tissue.name)["path_origin_ns"])
        self._tool = RecordCollector(client, tool_ring, "stamp_ns", "marker_m")
        self._tissue = RecordCollector(client, tissue_ring, "stamp_ns", "marker_m")
        self._ticks = RecordCollector(client, arm.name, "due_ns", "operator_m")

    def collect_records(self) -> None:
        """Collect the records since the last call. Raises `Refused` if the follow goal was aborted."""
        self._follow_goal.wait(0)
        for collector in (self._ticks, self._tool, self._tissue):
            collector.collect_records()

    def compute_result(self) -> FollowingResult:
        markers = compute_true_positions(self._ticks, self._tool, self._tissue, self._delay_s, self._origin_ns)
        check_start_collected(markers.time_s, compute_scoring_start_s(self._track.time_s))
        return crop_to_playback(self._track, markers, self._offset_m)
