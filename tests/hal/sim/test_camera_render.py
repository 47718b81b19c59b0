import numpy as np

from steadyhand.hal.sim.camera_render import FrameRenderer, RenderedSphere
from steadyhand.models.vision.stereo import make_paper_stereo_model


def test_frame_does_not_depend_on_earlier_frames():
    """There are more spheres than the ray cache holds, and some are wider than it."""
    rng = np.random.default_rng(0)
    stereo = make_paper_stereo_model(False)
    used_renderer = FrameRenderer(stereo, rng, noise_grey=0.0)
    centres_m = rng.uniform((-0.03, -0.03, 0.5), (0.03, 0.03, 0.8), (6, 3))
    for _ in range(5):
        centres_m = centres_m + rng.normal(0, 0.005, centres_m.shape)
        spheres = [
            RenderedSphere(centre_m, rng.uniform(0.01, 0.05), disparity_error_px=rng.choice((0.0, 1.5)))
            for centre_m in centres_m
        ]
        frame = used_renderer.render_frame(spheres)
        assert frame.max() > 150
        np.testing.assert_array_equal(frame, FrameRenderer(stereo, rng, noise_grey=0.0).render_frame(spheres))
