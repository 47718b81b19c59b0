"""The scene of a simulated or emulated camera, with the configured disturbances and injected failures."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.camera import Camera
from ...configs.markers import find_markers
from ...configs.rig import Rig
from ...models.kernel import Array
from ...models.vision.registration import invert_transform, make_look_at_transform, transform_points
from ...models.vision.stereo import StereoFrame, make_paper_stereo_model, project_ray, transform_to_camera
from ..ring import Ring
from ..truth import interpolate_marker_position
from .camera_render import NO_LAYERS, FrameRenderer, Glint, Layer, RenderedSphere

SCENE_FAILURES = ("tissue_hidden", "tool_hidden", "tip_hidden", "dim", "dark", "glints", "spikes")
_TISSUE_RADIUS_M = 0.045
_TOOL_TRAVEL = 1.2  # in radii of the tissue, to either side: the tool is then clear of it


class CameraScene:
    def __init__(self, rig: Rig, rings: Mapping[str, Ring], rng: np.random.Generator) -> None:
        """`rings` holds the ground-truth ring of each robot that has a marker."""
        camera = rig.select_device(Camera)
        assert camera
        self._settings = sim = camera.sim
        self.stereo = make_paper_stereo_model(sim.swapped)
        self._rng = rng
        self._renderer = FrameRenderer(self.stereo, rng, sim.noise_grey)
        self.world_from_camera = pose = make_look_at_transform(camera.position_m, camera.look_at_m)
        rotation_error = Rotation.from_rotvec(np.full(3, sim.registration_error_rad / math.sqrt(3)))
        pose[:3, :3] = rotation_error.as_matrix() @ pose[:3, :3]
        pose[:3, 3] += np.array([1, -1, 1]) * sim.registration_error_m / math.sqrt(3)
        self._camera_from_world = invert_transform(pose)
        self._markers = [
            (name, diameter_m, rings[ring])
            for name, (diameter_m, carrier) in find_markers(rig).items()
            if carrier and (ring := f"truth/{carrier.name}") in rings
        ]
        self.failure: str | None = None
        self._board = None
        if sim.board:
            from .camera_board import BoardRenderer  # OpenCV is slow to import, and nothing else here needs it

            self._board = BoardRenderer(self.stereo, rng)
        self._tissue = None
        if rig.servo.target == "surface":
            from .camera_tissue import TissueRenderer

            self._tissue = TissueRenderer(self.stereo, rng, _TISSUE_RADIUS_M)
        self._sample_glint(np.array([0.0, 0.0, 1.0]))  # compiles the kernels, as does a first frame
        self.render_frame(0, 0.0)

    def render_frame(self, exposure_ns: int, elapsed_s: float) -> StereoFrame:
        """Return a frame that stays valid for two more calls. `elapsed_s` is the time since the camera started."""
        sim = self._settings
        rng = self._rng
        failure = self.failure
        light = sim.light * {"dim": 0.3, "dark": 0.0}.get(failure or "", 1.0) * (1 - sim.flicker * rng.random())
        if self._board:
            return self._renderer.expose_image(self._board.get_image(int(elapsed_s)), light)
        occlusion_fractions = [
            (elapsed_s - start_s) / duration_s
            for start_s, duration_s in sim.occlusions_s
            if 0 <= elapsed_s - start_s < duration_s
        ]
        spheres = []
        layers: Sequence[Layer] = NO_LAYERS
        for name, diameter_m, truth_ring in self._markers:
            centre_m = interpolate_marker_position(truth_ring, exposure_ns)
            if centre_m is None:
                continue
            centre_m = transform_points(self._camera_from_world, centre_m)
            is_hidden = failure == f"{name}_hidden"
            if name == "tissue" and self._tissue:
                tool_offset = _TOOL_TRAVEL * (2 * occlusion_fractions[0] - 1) if occlusion_fractions else None
                layers = self._tissue.render_layers(centre_m, 0.0 if is_hidden else tool_offset)
                continue
            if is_hidden or (occlusion_fractions and name == "tissue"):
                continue
            has_disparity_error = name == "tissue" and rng.random() < (0.05 if failure == "spikes" else sim.spike_share)
            disparity_error_px = rng.uniform(1.2, 4.0) * rng.choice((-1, 1)) if has_disparity_error else 0.0
            spheres.append(RenderedSphere(centre_m, diameter_m, disparity_error_px=disparity_error_px))
        glints = []
        if spheres and rng.random() < (1.0 if failure == "glints" else sim.glint_share):
            glints.append(self._sample_glint(np.asarray(spheres[rng.integers(len(spheres))].centre_m)))
        return self._renderer.render_frame(spheres, glints, light, layers)

    def _sample_glint(self, centre_m: Array) -> Glint:
        side = int(self._rng.integers(2))
        camera = self.stereo.cameras[side]
        (x, y, z) = centre_m.tolist()
        u, v = project_ray(camera, transform_to_camera(camera, (x, y, z))) + self._rng.uniform(-20, 20, 2)
        return Glint(side, u, v, *self._rng.uniform((3, 1.5, 0), (10, 4, math.pi)))
