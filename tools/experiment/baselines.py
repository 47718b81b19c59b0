"""The runs that `demo` and `simulate` report beside their own. They are always simulated, on the virtual clock."""

from pathlib import Path
from typing import Any

from ...configs.arms import ArmConfig
from ...configs.camera import Camera
from ...configs.continuum import Continuum
from ...configs.drivers import DEFAULT_DRIVER
from ...configs.rig import Rig
from ...configs.sensor import SensorConfig
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ...models.tracks.track import Track
from ..progress import ProgressCallback, ignore_progress
from ..report.scoring import ARM_ALONE_CHANNEL, BASELINE_CHANNEL, name_baseline_field
from .run import list_followers, simulate_experiments

_FOLLOWING_KINDS = ("continuum", "camera", "arm", "stylus", "tissue", "sensor")
BASELINE_LABELS = {BASELINE_CHANNEL: "without prediction", ARM_ALONE_CHANNEL: "with the arm alone"}
"""By the channel on which each baseline is logged."""

Baselines = dict[str, dict[str, float]]
"""True RMS errors in mm, by channel and then by log field."""


def list_baseline_channels(rig: Rig) -> list[str]:
    if not (follower_names := list_followers(rig)):
        return []
    if any(arm.contact for arm in rig.find_devices(ArmConfig).values()):
        return []  # a force is compared with another run, which has `contact.feedforward = false`
    has_mounted_follower = follower_names != list_followers(rig, arm_alone=True)
    return [BASELINE_CHANNEL, ARM_ALONE_CHANNEL] if has_mounted_follower else [BASELINE_CHANNEL]


def simulate_baseline(
    channel: str,
    rig: Rig,
    track: Track,
    seed: int,
    report_progress: ProgressCallback = ignore_progress,
    parent_directory: Path | None = None,
) -> dict[str, float]:
    """Return each follower's true RMS error in mm, by log field. Empty if that run did not complete."""
    arm_alone = channel == ARM_ALONE_CHANNEL
    rig = make_baseline_rig(rig, rig.servo.predictor if arm_alone else "hold")
    try:
        outcome = simulate_experiments(rig, track, seed, report_progress, parent_directory, arm_alone=arm_alone)
    except Refused:
        return {}
    results = outcome.results
    return {
        name_baseline_field(config): error_mm
        for name, config in rig.get_devices().items()
        if (result := results.get(name)) and (error_mm := result.measures.get("rms_error_mm")) is not None
    }


def make_baseline_rig(rig: Rig, predictor: str = "hold") -> Rig:
    """Return the devices of `rig` that following involves, simulated. The `hold` predictor is no prediction."""
    settings: dict[str, Any] = {"servo.predictor": predictor}
    unused_names = rig.find_devices(Continuum).keys() - set(list_followers(rig))
    for name, device in rig.get_devices().items():
        is_unused_sensor = isinstance(device, SensorConfig) and device.attached_to in (None, *unused_names)
        if name in unused_names or is_unused_sensor or device.kind not in _FOLLOWING_KINDS:
            settings[name] = None
        elif not device.is_simulated:
            settings |= {f"{name}.driver": DEFAULT_DRIVER, f"{name}.driver_settings": {}, f"{name}.emulate": False}
        if isinstance(device, Camera) and device.continuum in unused_names:
            settings |= {f"{name}.continuum": None, "servo.tip_ball_m": 0.0}
    return rig.copy_with_settings(settings)


def log_baselines(client: Client, baselines_mm: Baselines) -> None:
    for channel, errors_mm in baselines_mm.items():
        if errors_mm:
            client.log(channel, **errors_mm)
