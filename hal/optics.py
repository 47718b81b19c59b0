"""Loads a camera's stereo model and pose."""

from dataclasses import asdict, dataclass

import numpy as np

from ..configs.camera import Camera, HandEyeCalibration, StereoCalibration
from ..configs.schema import validate_table
from ..models.kernel import Array
from ..models.vision.registration import make_look_at_transform
from ..models.vision.stereo import Lens, StereoModel, make_paper_stereo_model


@dataclass(frozen=True)
class Optics:
    stereo: StereoModel | None
    world_from_camera: Array
    is_pose_calibrated: bool
    """True if an arm may be controlled with `world_from_camera`: it is calibrated, or the camera is simulated."""
    device: str | None
    """The device identity in the stereo calibration."""


def load_optics(camera: Camera) -> Optics:
    """Load the calibration files. Only a simulated or emulated camera has defaults without them."""
    is_simulated = not camera.is_real
    stereo = make_paper_stereo_model(camera.sim.swapped) if is_simulated else None
    device = None
    if camera.stereo_calibration:
        stereo_calibration = StereoCalibration.load(camera.stereo_calibration)
        stereo = build_stereo_model(stereo_calibration)
        device = stereo_calibration.device or None
    if not camera.hand_eye_calibration:
        return Optics(stereo, make_look_at_transform(camera.position_m, camera.look_at_m), is_simulated, device)
    pose = HandEyeCalibration.load(camera.hand_eye_calibration)
    matches_device = camera.is_simulated or pose.device == device
    return Optics(stereo, np.array(pose.base_from_camera), matches_device, device)


def build_stereo_model(calibration: StereoCalibration) -> StereoModel:
    left, right = (Lens(**lens.model_dump()) for lens in (calibration.left, calibration.right))
    return StereoModel(left, right, np.array(calibration.right_from_left), calibration.size_px, calibration.swapped)


def build_stereo_calibration(stereo: StereoModel, device: str, rms_px: float | None = None) -> StereoCalibration:
    table = {**asdict(stereo), "right_from_left": stereo.right_from_left.tolist(), "device": device, "rms_px": rms_px}
    return validate_table(StereoCalibration, table, "the calibration")
