"""One playback of a track with one predictor, measured by the camera."""

from dataclasses import dataclass

import numpy as np

from ....configs.errors import InputError
from ....daemon.api.client import Client
from ....daemon.api.errors import SteadyhandError
from ....daemon.scoring.markers import REST_DURATION_S, compute_measured_positions, compute_scoring_start_s
from ....models.kernel import Array
from ....models.tracks.track import Track
from ...experiment.collect import RecordCollector
from ...progress import ProgressCallback
from .devices import ServoDevices
from .following import FollowingExperiment, FollowingResult, crop_to_playback

_COLLECT_INTERVAL_S = 0.5


@dataclass(frozen=True)
class ServoTrial:
    measured: FollowingResult
    """The camera's measurements, in each frame that has both markers."""
    true_rms_m: float | None
    """Known only in simulation."""
    notes: tuple[str, ...]
    """`Goal.notes` of the track's play."""

    @property
    def distance_error_m(self) -> Array:
        return self.measured.scored_markers.compute_distance_error_m(self.measured.offset_m)

    def make_training_track(self, name: str) -> Track:
        training_markers = self.measured.markers[self.measured.markers.time_s < self.measured.scoring_start_s]
        return Track(
            training_markers.time_s - training_markers.time_s[0],
            training_markers.tissue_m,
            f"the camera's view of {name}",
        )


def run_trial(
    client: Client,
    track: Track,
    predictor: str | None,
    devices: ServoDevices,
    has_truth: bool,
    report_progress: ProgressCallback,
) -> ServoTrial:
    """Requires an enabled lab at rest, and leaves the arm following. If `predictor` is None, the rig's is used."""
    camera = RecordCollector(client, "servo", "servo")
    ticks = RecordCollector(client, devices.arm.name, "due_ns", "latency_s", "operator_m")
    start_s = client.now()
    if truth := FollowingExperiment(client, devices, track, predictor) if has_truth else None:
        play_goal = truth.play_goal
    else:
        client.sleep(REST_DURATION_S)
        follow_goal = client[devices.arm.name].follow(predictor)
        play_goal = client[devices.tissue.name].play(np.column_stack([track.time_s, track.position_m]))
    origin_ns = int(client.newest(devices.tissue.name)["path_origin_ns"])
    is_finished = False
    while not is_finished:
        is_finished = play_goal.wait(_COLLECT_INTERVAL_S)
        camera.collect_records(), ticks.collect_records()
        if truth:
            truth.collect_records()
        else:
            follow_goal.wait(0)  # raises if the goal was aborted
        if predictor_error := client.status().loops["servo"].detail.get("predictor_error"):
            raise SteadyhandError(f"the predictor failed, so the trial has no score: {predictor_error}")
        report_progress(min(1.0, (client.now() - origin_ns * 1e-9) / track.duration_s), "following")

    measured = compute_measured_positions(ticks, camera["servo"], origin_ns)
    elapsed_s = measured.time_s + origin_ns * 1e-9 - start_s
    is_training = measured.time_s < compute_scoring_start_s(track.time_s)
    at_rest = measured[(elapsed_s > 0) & (elapsed_s < REST_DURATION_S)]
    if not len(at_rest.time_s) or is_training.all():
        raise InputError("the paper's measure needs the camera to detect both the tool's marker and the tissue's")
    offset_m = (at_rest.tool_m - at_rest.tissue_m).mean(axis=0)
    true_rms_m = truth.compute_result().rms_error_m if truth else None
    return ServoTrial(crop_to_playback(track, measured, offset_m), true_rms_m, tuple(play_goal.notes))
