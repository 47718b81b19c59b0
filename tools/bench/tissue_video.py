"""Generated stereo video of beating tissue, as an endoscope sees it, with its ground truth."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...hal.sim.camera_render import FrameRenderer
from ...hal.sim.camera_tissue import TissueRenderer
from ...models.kernel import Array
from ...models.tracks.generator import generate_track
from ...models.vision.registration import make_transform
from ...models.vision.stereo import Lens, StereoFrame, StereoModel, project_ray

_LENS = Lens((650.0, 650.0), (180.0, 144.0), (0.0,) * 4)
ENDOSCOPE = StereoModel(_LENS, _LENS, make_transform(np.eye(3), np.array([-0.0055, 0, 0])), (360, 288))
_REST_POSITION_M = (0.003, 0.0, 0.042)
_TISSUE_RADIUS_M = 0.007


class TissueVideo(NamedTuple):
    frames: list[StereoFrame]
    position_m: Array
    """Of the tracked point in each frame, in the camera frame."""
    normal: Array
    first_pixel: tuple[float, float]


def generate_tissue_video(
    frame_count: int, seed: int, tool_offsets: Mapping[int, float] = {}, stereo: StereoModel = ENDOSCOPE
) -> TissueVideo:
    """Render at 25 Hz, with noise and flicker. `tool_offsets` has the tool's offset in each frame that shows it."""
    rng = np.random.default_rng(seed)
    tissue = TissueRenderer(stereo, rng, _TISSUE_RADIUS_M)
    renderer = FrameRenderer(stereo, rng)
    position_m = generate_track(1 + frame_count / 25, seed).position_m[:frame_count] + _REST_POSITION_M
    frames = [
        renderer.render_frame(
            (), light=rng.uniform(0.8, 1.1), layers=tissue.render_layers(centre_m, tool_offsets.get(index))
        ).copy()
        for index, centre_m in enumerate(position_m)
    ]
    return TissueVideo(
        frames, position_m, tissue.compute_normal(), project_ray(stereo.cameras[0], tuple(position_m[0]))
    )
