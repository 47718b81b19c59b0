"""Rig sections for the camera and the servo loop, and the schemas of the two camera calibration files."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from .calibration import Calibration
from .device import DeviceConfig
from .section import File, Section, Vector3, resolve_source_path

UnitInterval = Annotated[float, Field(ge=0, le=1)]
MarkerDiameter = Annotated[float, Field(ge=0, le=0.1)]
PixelCount = Annotated[int, Field(ge=32, le=8192)]
PatchSize = Literal[64, 128, 192, 256, 320, 384]
PATCH_SIZES_PX = get_args(PatchSize)


class CameraSim(Section):
    latency_s: Annotated[float, Field(ge=0, le=0.5)] = 0.16
    """From the middle of an exposure to the frame's delivery."""
    wander_s: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    """The amplitude of the latency's variation. The frames' timestamps include it."""
    hidden_wander_s: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    """The amplitude of a further variation that the timestamps omit, as when a driver stamps frames on arrival."""
    wander_period_s: Annotated[float, Field(ge=4)] = 20.0
    """The mean period of the latency's variation."""
    stamp_error_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The part of `latency_s` that the timestamps omit."""
    phase: UnitInterval = 0.0
    """The offset of the exposures, as a fraction of the frame period."""
    registration_error_rad: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    """The rotation of the true camera pose from the rig's, about the world's (1, 1, 1)."""
    registration_error_m: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """The translation of the true camera pose from the rig's, along (1, -1, 1)."""
    swapped: bool = False
    """The left camera's image is the right half of the frame."""
    noise_grey: Annotated[float, Field(ge=0, le=50)] = 4.0
    """The sensor's RMS noise. A marker is 200 grey levels."""
    light: Annotated[float, Field(ge=0, le=10)] = 1.0
    """Scales the scene's brightness."""
    flicker: UnitInterval = 0.0
    """Each frame's brightness is reduced by a random fraction of up to this value."""
    glint_share: UnitInterval = 0.0
    """The fraction of frames with a glint on or beside a marker."""
    spike_share: UnitInterval = 0.0
    """The fraction of frames in which the tissue marker has a disparity error equal to 3 to 10 mm of depth."""
    occlusions_s: tuple[tuple[float, float], ...] = ()
    """Each [start, duration] occludes the tissue marker, or passes a tool over the surface, in s from start-up."""
    board: bool = False
    """Render a 9 x 6 chessboard of 25 mm squares, in a new pose each second, instead of the markers."""
    video: File | None = None
    """A recorded side-by-side stereo video, shown in place of the rendered scene. Needs `stereo_calibration`."""

    @model_validator(mode="after")
    def _validate_latency(self) -> Self:
        if self.wander_s + self.hidden_wander_s + self.stamp_error_s > self.latency_s + 1e-9:
            raise ValueError("wander_s, hidden_wander_s and stamp_error_s together must not exceed latency_s")
        return self


class Camera(DeviceConfig):
    KIND = "camera"

    rate_hz: Annotated[float, Field(ge=1, le=500)] = 25.0
    """The frame rate."""
    arm: str | None = None
    """The name of the arm that carries the tool's marker. Required if the rig has several."""
    continuum: str | None = None
    """The name of the continuum robot that carries the tip's marker. Required if the rig has several."""
    tissue: str | None = None
    """The name of the tissue robot that carries the tissue's marker. Required if the rig has several."""
    stereo_calibration: File | None = None
    """From `steadyhand calibrate stereo`. Required to detect markers with a real camera."""
    hand_eye_calibration: File | None = None
    """From `steadyhand calibrate hand-eye`. Required for an arm to follow with a real camera."""
    position_m: Vector3 = (0.46, -0.70, 0.22)
    """The upright left camera's world position. A hand-eye calibration overrides this and `look_at_m`."""
    look_at_m: Vector3 = (0.46, 0.0, 0.20)
    """A point on the left camera's optical axis."""
    sim: CameraSim = CameraSim()
    """The simulated camera, and the scene that an emulated one shows."""

    @model_validator(mode="after")
    def _validate_look_at(self) -> Self:
        if math.dist(self.position_m, self.look_at_m) < 0.01:
            raise ValueError("look_at_m must be a point in front of position_m")
        return self

    @model_validator(mode="after")
    def _validate_video(self) -> Self:
        if self.sim.video and not (self.stereo_calibration and self.is_simulated):
            raise ValueError("sim.video needs the simulated driver, and the video's stereo_calibration")
        return self


class Servo(Section):
    predictor: str = "adaptive"
    """A built-in's name, such as `kalman` or `hold`; an ONNX file; or a class, as `file.py:Class` or `module:Class`."""
    added_delay_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Delays every camera measurement, as in the paper's step 2. Commands are never delayed."""
    target: Literal["marker", "surface"] = "marker"
    """What the camera tracks on the tissue: a marker, or a point of the bare surface."""
    point_px: tuple[float, float] | None = None
    """The pixel of the first left image at which a `surface` target starts. A client can select another point."""
    patch_px: PatchSize | None = None
    """The width of the patch around that point. By default, about a tenth of an image's width."""
    tissue_ball_m: MarkerDiameter = 0.015
    """The diameter of the marker on the tissue."""
    has_tissue_ball: bool = False
    """Track the tissue's marker for a continuum robot to follow. A rig with an arm or a `[tissue]` always does."""
    tool_ball_m: MarkerDiameter = 0.015
    """The diameter of the marker on the arm's tool, or 0 if it has none."""
    tip_ball_m: MarkerDiameter = 0.015
    """The diameter of the marker on the continuum robot's tip, or 0 if it has none."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if self.target != "surface" and self.point_px:
            raise ValueError('point_px needs target = "surface"')
        return self

    @field_validator("predictor")
    @classmethod
    def _resolve_predictor_path(cls, spec: str, info: ValidationInfo) -> str:
        return str(resolve_source_path(Path(spec), info)) if spec.lower().endswith(".onnx") or ".py:" in spec else spec


def _validate_rigid_transform(rows: tuple[tuple[float, ...], ...]) -> tuple[tuple[float, ...], ...]:
    if [len(row) for row in rows] != [4] * 4 or rows[3] != (0, 0, 0, 1):
        raise ValueError("must be four rows of four numbers, the last row 0, 0, 0, 1")
    x, y, z = (row[:3] for row in rows[:3])
    normal = [x[k - 2] * y[k - 1] - x[k - 1] * y[k - 2] for k in range(3)]
    if max(math.dist(normal, z), *(abs(math.hypot(*axis) - 1) for axis in (x, y, z))) > 1e-3:
        raise ValueError("its first three rows and columns are not a rotation")
    return rows


Transform = Annotated[tuple[tuple[float, ...], ...], AfterValidator(_validate_rigid_transform)]


class LensTable(Section):
    focal_px: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]]
    centre_px: tuple[float, float]
    distortion: Annotated[tuple[float, ...], Field(min_length=4, max_length=8)]
    """In OpenCV's order."""


class StereoCalibration(Calibration):
    KIND = "stereo"

    size_px: tuple[PixelCount, PixelCount]
    """The width and height of one camera's image."""
    swapped: bool = False
    """The left camera's image is the right half of the frame."""
    rms_px: float | None = None
    right_from_left: Transform
    """In metres."""
    left: LensTable
    right: LensTable

    @model_validator(mode="after")
    def _validate_baseline(self) -> Self:
        translation_m = [row[3] for row in self.right_from_left[:3]]
        if not 0.001 <= (baseline_m := math.hypot(*translation_m)) <= 2:
            raise ValueError(f"the baseline is {baseline_m:.3g} m, outside 1 mm to 2 m: check the unit of length")
        if translation_m[0] >= 0:
            raise ValueError("right_from_left puts the right camera on the left: exchange the cameras, and set swapped")
        return self


class HandEyeCalibration(Calibration):
    KIND = "hand-eye"

    base_from_camera: Transform
    """From the left camera's frame to the arm's base frame, in metres."""
    rms_m: float | None = None
    held_out_m: float | None = None
