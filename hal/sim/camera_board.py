"""Renders a calibration board for the simulated camera."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ...models.kernel import Array
from ...models.vision.board import CalibrationBoard
from ...models.vision.registration import make_transform, transform_points
from ...models.vision.stereo import Lens, StereoModel, project_ray

_TEXELS_PER_SQUARE = 64
_RAY_GRID_STEP_PX = 4
_BACKGROUND_GREY = 60.0
_CHESSBOARD = CalibrationBoard(9, 6, 0.025)


class BoardRenderer:
    """Renders the board in a sequence of random poses."""

    def __init__(self, stereo: StereoModel, rng: np.random.Generator, board: CalibrationBoard = _CHESSBOARD) -> None:
        self._stereo = stereo
        self._rng = rng
        self._board = board
        self._rays = [_compute_pixel_rays(lens, stereo.size_px) for lens in (stereo.left, stereo.right)]
        blurred_pattern = cv2.GaussianBlur(board.render_pattern(_TEXELS_PER_SQUARE).astype(np.float32), (0, 0), 1.0)
        self._texture = 20 + blurred_pattern * (190 / 255)
        self._outline_m = (
            np.array([(x, y, 0) for x in (-2, board.columns + 1) for y in (-2, board.rows + 1)]) * board.square_m
        )
        self._pose_index = 0
        self._image = self.render_pose(self.sample_pose())

    def get_image(self, pose_index: int) -> NDArray[np.float32]:
        """Return the current image, after sampling a new pose if `pose_index` has changed."""
        if pose_index != self._pose_index:
            self._image = self.render_pose(self.sample_pose())
            self._pose_index = pose_index
        return self._image

    def sample_pose(self) -> Array:
        rng = self._rng
        depth_m = self._rng.uniform(0.5, 0.85)
        rotation = Rotation.from_rotvec(rng.uniform(-0.5, 0.5, 3)).as_matrix()
        max_offset_m = 0.42 * depth_m - 0.13
        centre_m = np.array(
            [0.04 + rng.uniform(-max_offset_m, max_offset_m), rng.uniform(-max_offset_m, max_offset_m), depth_m]
        )
        return make_transform(rotation, centre_m - rotation @ self._board.corners_m.mean(axis=0))

    def render_pose(self, camera_from_board: Array) -> NDArray[np.float32]:
        """Return the noiseless grey levels of a whole frame."""
        scale = _TEXELS_PER_SQUARE / self._board.square_m
        margin = 2 * _TEXELS_PER_SQUARE - 0.5
        texel_from_board = np.array([[scale, 0, margin], [0, scale, margin], [0, 0, 1]])
        image = np.full(self._stereo.frame_shape, _BACKGROUND_GREY, np.float32)
        poses = (camera_from_board, self._stereo.right_from_left @ camera_from_board)
        for camera, rays, view_from_board in zip(self._stereo.cameras, self._rays, poses, strict=True):
            # Render only the board's bounding box, so that a new pose fits in one tick.
            outline = np.array(
                [project_ray(camera, tuple(point)) for point in transform_points(view_from_board, self._outline_m)]
            )
            (left, top), (right, bottom) = (
                np.percentile(outline, (0, 100), axis=0).clip(0, rays.shape[1::-1]).astype(int)
            )
            if left < right and top < bottom:
                texel_from_ray = texel_from_board @ np.linalg.inv(view_from_board[:3, [0, 1, 3]])
                u, v = cv2.split(cv2.perspectiveTransform(rays[top:bottom, left:right], texel_from_ray))
                unblurred = cv2.remap(self._texture, u, v, cv2.INTER_LINEAR, borderValue=_BACKGROUND_GREY)
                image[top:bottom, camera["first_column"] :][:, left:right] = cv2.GaussianBlur(unblurred, (0, 0), 0.7)
        return image


def _compute_pixel_rays(lens: Lens, size_px: tuple[int, int]) -> np.ndarray:
    """Return each pixel's undistorted direction, interpolated from a coarse grid because distortion is smooth."""
    u, v = (
        (np.arange(size // _RAY_GRID_STEP_PX, dtype=np.float32) + 0.5) * _RAY_GRID_STEP_PX - 0.5 for size in size_px
    )
    grid = np.dstack(np.meshgrid(u, v))
    rays = cv2.undistortPoints(grid.reshape(-1, 1, 2), lens.matrix, np.array(lens.distortion))
    return cv2.resize(rays.reshape(grid.shape), size_px)
