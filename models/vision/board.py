"""Calibration boards, and their corners in an image."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .stereo import StereoFrame

DICTIONARIES = sorted({name.removeprefix("DICT_").upper() for name in dir(cv2.aruco) if name.startswith("DICT_")})
_SEARCH_WIDTH_PX = 800


@dataclass(frozen=True)
class CalibrationBoard:
    columns: int
    """Inner corners, for either kind of board."""
    rows: int
    square_m: float
    dictionary: str | None = None
    """A ChArUco board's markers, as in 4X4_50. None for a plain chessboard."""
    marker_m: float = 0.0

    @cached_property
    def corners_m(self) -> Array:
        """Row by row, on the plane z = 0."""
        rows, columns = np.divmod(np.arange(self.columns * self.rows), self.columns)
        return np.column_stack([columns, rows, 0 * rows]) * self.square_m

    @cached_property
    def corner_orders(self) -> list[np.ndarray]:
        """Each order in which a detector might list the corners, given the chessboard's rotational symmetry."""
        grid = np.arange(self.columns * self.rows).reshape(self.rows, self.columns)
        quarter_turn_counts = (0,) if self.dictionary else (0, 1, 2, 3) if self.rows == self.columns else (0, 2)
        return [np.rot90(grid, quarter_turn_count).ravel() for quarter_turn_count in quarter_turn_counts]

    def render_pattern(self, square_px: int) -> np.ndarray:
        """Return the printed pattern, with a white margin of one square."""
        if self.dictionary:
            size = ((self.columns + 1) * square_px, (self.rows + 1) * square_px)
            squares = self._build_charuco_board(legacy=False).generateImage(size)
        else:
            pattern = np.indices((self.rows + 1, self.columns + 1)).sum(axis=0) % 2
            squares = np.kron(255 * pattern, np.ones((square_px, square_px))).astype(np.uint8)
        return np.pad(squares, square_px, constant_values=255)

    def find_corners(self, image: StereoFrame) -> Array | None:
        """Return each corner's pixel (NaN for an undetected ChArUco corner), or None if `image` has no board."""
        min_grey, max_grey = np.percentile(image[::4, ::4], (0.5, 99.5))
        if max_grey - min_grey < 4:
            return None
        levels = ((np.arange(256) - min_grey) * 255 / (max_grey - min_grey)).clip(0, 255).astype(np.uint8)
        stretched = cv2.LUT(image, levels)
        corners = self._find_charuco(stretched) if self.dictionary else self._find_chessboard(stretched)
        return None if corners is None else self._refine_corners(image, corners)

    def _find_chessboard(self, image: np.ndarray) -> Array | None:
        # A downscaled image is faster and less noisy, which matters in dim light; a distant board needs full size.
        for downscale_factor in sorted({1, -(-image.shape[1] // _SEARCH_WIDTH_PX)}, reverse=True):
            downscaled = cv2.resize(
                image, None, fx=1 / downscale_factor, fy=1 / downscale_factor, interpolation=cv2.INTER_AREA
            )
            found, corners = cv2.findChessboardCornersSB(downscaled, (self.columns, self.rows))
            if not found:
                flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
                found, corners = cv2.findChessboardCorners(
                    cv2.blur(downscaled, (3, 3)), (self.columns, self.rows), flags=flags
                )
            if found:
                grid = (corners.reshape(self.rows, self.columns, 2).astype(float) + 0.5) * downscale_factor - 0.5
                mirrored = np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0
                return (grid[::-1] if mirrored else grid).reshape(-1, 2)
        return None

    def _find_charuco(self, image: np.ndarray) -> Array | None:
        for legacy in (False, True):  # OpenCV 4.6 changed the pattern of boards with an even number of rows
            pixels, ids, _, _ = cv2.aruco.CharucoDetector(self._build_charuco_board(legacy)).detectBoard(image)
            if ids is not None and self.has_enough_corners(ids.ravel()):
                corners = np.full((self.columns * self.rows, 2), np.nan)
                corners[ids.ravel().astype(int)] = pixels.reshape(-1, 2)
                return corners
        return None

    def has_enough_corners(self, ids: np.ndarray) -> bool:
        """Return whether the corners `ids` determine the board's pose: at least 9, in 3 rows and 3 columns."""
        return len(ids) >= 9 and min(len(set(axis)) for axis in np.divmod(ids, self.columns)) >= 3

    def _refine_corners(self, image: StereoFrame, corners: Array) -> Array:
        """Refine `corners` in the largest window that excludes the adjacent corners and the ChArUco markers."""
        grid = corners.reshape(self.rows, self.columns, 2)
        is_detected = np.isfinite(corners[:, 0])
        steps = np.concatenate([np.linalg.norm(np.diff(grid, axis=axis), axis=2).ravel() for axis in (0, 1)])
        window_fraction = 0.5 * (1 - self.marker_m / self.square_m) if self.dictionary else 0.3
        half_px = int(np.clip(window_fraction * np.nanmin(steps, initial=100.0), 2, 15))
        termination_criteria = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 1e-3)
        blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), min(1.0, half_px / 5))
        corners[is_detected] = cv2.cornerSubPix(
            blurred, corners[is_detected].astype(np.float32), (half_px, half_px), (-1, -1), termination_criteria
        )
        return corners

    def _build_charuco_board(self, legacy: bool) -> cv2.aruco.CharucoBoard:
        markers = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{self.dictionary}"))
        if (self.columns + 1) * (self.rows + 1) // 2 > len(markers.bytesList):
            raise InputError(f"the dictionary {self.dictionary} has too few markers for a board of this size")
        board = cv2.aruco.CharucoBoard((self.columns + 1, self.rows + 1), self.square_m, self.marker_m, markers)
        board.setLegacyPattern(legacy)
        return board
