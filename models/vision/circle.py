"""Robust circle fitting to a contour with up to 50 % outliers."""

import math

from ..kernel import Array, kernel

Circle = tuple[float, float, float]
"""x, y and radius."""


@kernel
def fit_circle(points: Array, tolerance: float) -> tuple[Circle, int]:
    """Return the best circle and its inlier count. `points` are in angular order, with NaN for a missing point."""
    point_count = len(points)
    circle = _refit_circle(points, (0.0, 0.0, 1.0), math.inf)
    min_cost, inlier_count = _score_circle(points, circle, tolerance)
    if inlier_count == point_count:
        return circle, inlier_count
    for spacing in (point_count // 4, point_count // 6):
        for first_index in range(0, point_count, point_count // 16):
            candidate = _compute_circumcircle(
                points, first_index, (first_index + spacing) % point_count, (first_index + 2 * spacing) % point_count
            )
            cost, _ = _score_circle(points, candidate, tolerance)
            if cost < min_cost:
                min_cost = cost
                circle = candidate
    circle = _refit_circle(points, _refit_circle(points, circle, tolerance), tolerance)
    return circle, _score_circle(points, circle, tolerance)[1]


@kernel(forceinline=True)
def _compute_circle_distance(circle: Circle, x: float, y: float) -> float:
    """Return the distance from (x, y) to `circle`, to first order."""
    return abs((x - circle[0]) ** 2 + (y - circle[1]) ** 2 - circle[2] ** 2) * (0.5 / circle[2])


@kernel
def _score_circle(points: Array, circle: Circle, tolerance: float) -> tuple[float, int]:
    cost = 0.0
    inlier_count = 0
    for k in range(len(points)):
        distance = _compute_circle_distance(circle, points[k, 0], points[k, 1])
        inlier_count += distance < tolerance
        cost += distance if distance < tolerance else tolerance
    return cost, inlier_count


@kernel
def _compute_circumcircle(points: Array, a: int, b: int, c: int) -> Circle:
    bx = points[b, 0] - points[a, 0]
    by = points[b, 1] - points[a, 1]
    cx = points[c, 0] - points[a, 0]
    cy = points[c, 1] - points[a, 1]
    b2 = bx * bx + by * by
    c2 = cx * cx + cy * cy
    area = 2 * (bx * cy - by * cx)
    x = (cy * b2 - by * c2) / area
    y = (bx * c2 - cx * b2) / area
    return points[a, 0] + x, points[a, 1] + y, math.sqrt(x * x + y * y)


@kernel
def _refit_circle(points: Array, circle: Circle, tolerance: float) -> Circle:
    """Linear least squares (Kåsa) over the points within tolerance of a circle."""
    n = 0.0
    sx = 0.0
    sy = 0.0
    sxx = 0.0
    sxy = 0.0
    syy = 0.0
    sxq = 0.0
    syq = 0.0
    for k in range(len(points)):
        x = points[k, 0]
        y = points[k, 1]
        if _compute_circle_distance(circle, x, y) < tolerance:
            q = x * x + y * y
            n = n + 1
            sx = sx + x
            sy = sy + y
            sxx = sxx + x * x
            sxy = sxy + x * y
            syy = syy + y * y
            sxq = sxq + x * q
            syq = syq + y * q
    mean_x = sx / n
    mean_y = sy / n
    mean_q = (sxx + syy) / n
    xx = sxx - sx * mean_x
    xy = sxy - sx * mean_y
    yy = syy - sy * mean_y
    xq = sxq - sx * mean_q
    yq = syq - sy * mean_q
    determinant = 2 * (xx * yy - xy * xy)
    x = (yy * xq - xy * yq) / determinant
    y = (xx * yq - xy * xq) / determinant
    return x, y, math.sqrt(mean_q - 2 * (x * mean_x + y * mean_y) + x * x + y * y)
