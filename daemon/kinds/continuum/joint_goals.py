"""Checks goals in joint space against the limits on bend, travel and tension. No kernel runs here."""

import cmath
import math
from collections.abc import Sequence

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.tendon_reach import PLANES_RAD, TensionModel, compute_reachable_bends
from ....models.continuum.link_algebra import Links
from ....models.continuum.robot import STAGE_M_PER_RAD

_BISECTION_COUNT = 16


class JointGoals:
    """*Angles* are what clients use: q1 and q2 of each segment, and then the insertion in m."""

    def __init__(self, config: Continuum) -> None:
        self._name = config.name
        self._limits = config.limits
        self._stage = config.insertion
        self._tensions = TensionModel(config)
        self._segment_count = self._tensions.robot.segment_count
        self._centre_m = self._tensions.robot.stage.centre_m if self._tensions.robot.stage else 0.0
        self.joint_count = self._tensions.robot.joint_count
        self._reachable_rad = compute_reachable_bends(config)
        self._min_reachable_rad = float(self._reachable_rad.min())

    def convert_to_links(self, angles: Sequence[float]) -> list[complex]:
        links = [cmath.rect(angles[2 * index + 1], angles[2 * index]) for index in range(self._segment_count)]
        return [*links, (angles[-1] - self._centre_m) / STAGE_M_PER_RAD] if self._stage else links

    def convert_to_angles(self, links: Sequence[complex], reference: Sequence[float]) -> list[float]:
        """A straight segment keeps its q1 from the angles `reference`."""
        angles = []
        for index, bend in enumerate(links[: self._segment_count]):
            angles += [cmath.phase(bend) if abs(bend) > 1e-6 else reference[2 * index], abs(bend)]
        return [*angles, links[-1].real * STAGE_M_PER_RAD + self._centre_m] if self._stage else angles

    def check_count(self, values: Sequence[float]) -> None:
        if len(values) != self.joint_count:
            meaning = "q1 and q2" + " of each segment" * (self._segment_count > 1)
            meaning += ", and then the insertion in m" * bool(self._stage)
            noun = "values" if self._stage else "angles"
            raise InputError(f"{self._name} takes {self.joint_count} {noun}, {meaning}, not {len(values)}")

    def check_angles(self, angles: Sequence[float]) -> None:
        """Raise `InputError`, which gives the nearest reachable goal, if `angles` are beyond a limit."""
        self.check_count(angles)
        if self._stage and not self._stage.min_m <= angles[-1] <= self._stage.max_m:
            raise InputError(
                f"an insertion of {angles[-1]:.4g} m is outside {self._name}.insertion.min_m to max_m, "
                f"{self._stage.min_m:g} to {self._stage.max_m:g} m"
            )
        max_bend_rad = max(map(abs, angles[1 : 2 * self._segment_count : 2]))
        if max_bend_rad > self._limits.bend_rad:
            raise InputError(
                f"a bend of {max_bend_rad:.4g} rad is beyond {self._name}.limits.bend_rad; "
                + self._describe_goal(angles, 1.0, self._limits.bend_rad)
            )
        if max_bend_rad > (reachable_rad := self._find_reachable_bend(angles, max_bend_rad)):
            raise InputError(
                f"{self._name}.limits.tension_n = {self._limits.tension_n:g} N cannot hold a bend of "
                f"{max_bend_rad:.4g} rad{' in this shape' * (self._segment_count > 1)}; "
                + self._describe_goal(angles, reachable_rad / max_bend_rad, reachable_rad)
            )

    def find_doubtful_rows(self, links: Links) -> list[int]:
        """Return the indices of the rows of `links` that `check_angles` might refuse."""
        bends = links[:, : self._segment_count]
        if self._segment_count == 1:
            is_doubtful = np.abs(bends[:, 0]) > np.interp(np.angle(bends[:, 0]), PLANES_RAD, self._reachable_rad)
        else:
            is_doubtful = (np.abs(bends) > self._limits.bend_rad).any(axis=1) | ~self._tensions.can_hold(bends)
        if self._stage:
            is_doubtful |= np.abs(links[:, -1]) * STAGE_M_PER_RAD > self._stage.max_m - self._centre_m
        return np.flatnonzero(is_doubtful).tolist()

    def _find_reachable_bend(self, angles: Sequence[float], max_bend_rad: float) -> float:
        """Return the largest bend of the shape `angles`, scaled down as far as the tension limit requires."""
        if self._segment_count == 1:
            if max_bend_rad <= self._min_reachable_rad:
                return max_bend_rad
            plane_rad = math.remainder(angles[0] + (math.pi if angles[1] < 0 else 0.0), math.tau)
            return math.floor(1e3 * np.interp(plane_rad, PLANES_RAD, self._reachable_rad) + 1e-6) / 1e3
        bends = np.array(self.convert_to_links(angles)[: self._segment_count])
        if max_bend_rad == 0.0 or self._tensions.can_hold(bends):
            return max_bend_rad
        fraction = 0.0
        for step in 0.5 ** np.arange(1, _BISECTION_COUNT):
            fraction += step * self._tensions.can_hold((fraction + step) * bends)
        return math.floor(995 * fraction * max_bend_rad) / 1e3  # with a margin for the rounding of the message

    def _describe_goal(self, angles: Sequence[float], factor: float, max_bend_rad: float) -> str:
        texts = []
        for plane, angle in zip(angles[::2], angles[1::2], strict=False):
            texts += [f"{plane:.4f}", f"{math.copysign(min(factor * abs(angle), max_bend_rad), angle):.4g}"]
        texts += [f"{angles[-1]:g}"] * bool(self._stage)
        return f"the nearest reachable goal is {'q1, q2 = ' * (self.joint_count == 2)}[{', '.join(texts)}]"
