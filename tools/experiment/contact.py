"""The experiment of an arm that may touch the tissue: it holds a force, in place of only following.

The force is reached before the scored part of the track begins, so every controller is scored on the same window.
"""

from typing import Any

import numpy as np

from ...configs.arms import ArmConfig
from ...configs.camera import Camera
from ...configs.contact import MAX_FORCE_FRACTION
from ...configs.rig import Rig
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ...daemon.api.robots import Goal
from ...daemon.scoring.markers import compute_scoring_start_s
from ...daemon.scoring.subject import SubjectScore
from ...models.tracks.track import Track
from ..report.text import format_number

_FORCE_N = 1.0
_WITHDRAWAL_S = 1.5
_APPROACH_TIMEOUT_S = 15.0


def start_following(client: Client, rig: Rig, name: str, track: Track, **follow_options: Any) -> Goal:
    """Call just before `track` is played, and call `wait_for_force` after.

    The tool approaches the moving tissue. If scoring would begin too soon for that, it first touches it at rest.
    """
    config = rig.find_devices(ArmConfig).get(name)
    if not (config and config.contact and follow_options.get("compensate", True)):
        return client[name].follow(**follow_options)
    follow_options.pop("compensate", None)
    force_n = min(_FORCE_N, MAX_FORCE_FRACTION * config.contact.max_force_n)
    goal = client[name].hold_force(force_n, **follow_options)
    camera = rig.select_device(Camera)
    assert camera
    if compute_scoring_start_s(np.arange(0, track.duration_s, 1 / camera.rate_hz)) < _APPROACH_TIMEOUT_S:
        wait_for_force(client, rig, {name: goal})
    return goal


def wait_for_force(client: Client, rig: Rig, goals: dict[str, Goal]) -> None:
    """Raise `Refused` unless each of `goals` that holds a force reaches it in time. They are by robot."""
    for name, config in rig.find_devices(ArmConfig).items():
        is_holding_force = config.contact and name in goals and client.newest(name)["contact"]["desired_force_n"] > 0
        if is_holding_force and not goals[name].wait(_APPROACH_TIMEOUT_S):
            raise Refused(f"{name} did not reach its force within {_APPROACH_TIMEOUT_S:g} s")


def wait_for_withdrawal(client: Client, rig: Rig) -> None:
    """Call after `disable`, so that the recording, and with it the peak force, includes the withdrawal."""
    if any(arm.contact for arm in rig.find_devices(ArmConfig).values()):
        client.sleep(_WITHDRAWAL_S)


def describe_force(score: SubjectScore, has_failed: bool) -> dict[str, str]:
    """Return rows of the printed score, by label. There are none without contact."""
    rows = {}
    if not has_failed and (error_n := score.scored_metrics.get("true_force_rms_n")) is not None:
        rows["true force error"] = f"{format_number(error_n)} N RMS"
    if (peak_n := score.overall_metrics.get("true_force_peak_n")) is not None:
        rows["true peak force"] = f"{format_number(peak_n)} N, from approach to withdrawal"
    return rows
