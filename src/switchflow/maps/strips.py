"""Importance sampling of the thin strips in which a steep flow throws points far.

A flow is affine between its kinks, and a strip starts at a kink. So a line is followed from a
random point to the end of its affine span, and points are placed just beyond, at all scales.
The part beyond a span, up to `_HALO` of its length, is that span's halo. Halos cover about that
share of the domain, and hold the strips that are too thin for random points to find.
"""

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.flow.control import Control
from switchflow.kernels.rays import affine_spans
from switchflow.maps.density import Density
from switchflow.maps.domain import Domain

_HALO = 0.01
# The range of scales tried beyond a kink, down to the resolution of float64.
_LOG_RANGE = 33.0
_POINTS_PER_RAY = 8
_POINTS_PER_SPAN = 16
# Multiply-adds to spend on following lines.
_WORK = 2**26


def is_steep(control: Control) -> bool:
    """Whether some piece moves neighbours apart by as much as their distance."""
    steepness = np.linalg.norm(control.w, axis=1) * np.linalg.norm(control.a, axis=1)
    return bool((steepness * control.duration >= np.log(2)).any())


class Strips:
    """The halos of a control, weighted by a density."""

    def __init__(self, control: Control, density: Density, rng: np.random.Generator) -> None:
        domain = density.domain
        self._fused, self._density, self._domain, self._rng = control.fused, density, domain, rng
        # Lines start outside too, or a strip along a face would be met from one side only.
        margin = 0.1 / domain.dim * np.diff(domain.boxes)
        self._around = Domain(domain.boxes + margin * [-1, 1])

    def sample(self, batches: int, most: int) -> tuple[Floats, Floats]:
        """Points, (batches, n, d), and weights whose sum in a batch is the halos' mass."""
        stages = self._fused.stages
        work = len(stages.a.values) + len(stages.u.values) + 2 * len(stages.b)
        count = int(np.clip(_WORK // work, 4 * batches, most)) // batches
        # Uniform starts would all miss a density that fills little of the domain.
        drawn = count // 2 if self._density.is_resampled else 0
        x = np.vstack([self._starts(count, drawn) for _ in range(batches)])
        directions = self._directions(len(x))
        end, length = self._spans(x, directions)
        depths = (np.arange(_POINTS_PER_RAY) + self._rng.random((len(x), 1))) / _POINTS_PER_RAY
        shares = _HALO * np.exp(-_LOG_RANGE * depths)
        points = _along(x, directions, end[:, None] + shares * length[:, None])
        starts = self._around.fill / self._domain.fill
        starts = (1 - drawn / count) / starts / (self._around.widths / self._domain.widths).prod()
        if drawn:
            starts += drawn / count * self._mean_on_spans(x, directions, end, length)
        weights = shares * _LOG_RANGE / (count * _POINTS_PER_RAY) * self._relative(points) / starts
        return points.reshape(batches, -1, x.shape[1]), weights.reshape(batches, -1)

    def _starts(self, count: int, drawn: int) -> Floats:
        even = self._around.points(count - drawn, self._rng)
        return np.vstack([even, self._density.draws(drawn, self._rng)]) if drawn else even

    def _mean_on_spans(self, x: Floats, directions: Floats, end: Floats, length: Floats) -> Floats:
        """The density's mean at even steps from x round its span, as (n, 1).

        Since x is one of the steps, dividing by this is unbiased however few there are.
        """
        steps = length[:, None] * np.arange(_POINTS_PER_SPAN) / _POINTS_PER_SPAN
        steps -= length[:, None] * (steps > end[:, None])
        return self._relative(_along(x, directions, steps)).mean(axis=1, keepdims=True)

    def _relative(self, points: Floats) -> Floats:
        return self._density.relative(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])

    def cover(self, x: Floats) -> Mask:
        """Which points `sample` accounts for, because a long span ends just behind them."""
        back = np.geomspace(1e-13, 2 * _HALO, 12)
        directions = np.repeat(self._directions(len(x)), len(back), axis=0)
        behind = np.tile(back, len(x))
        starts = np.repeat(x, len(back), axis=0) - behind[:, None] * directions
        end, length = self._spans(starts, directions)
        covered = (end <= behind) & (behind - end <= _HALO * length)
        return np.asarray(covered.reshape(len(x), len(back)).any(axis=1))

    def _directions(self, count: int) -> Floats:
        directions = self._rng.normal(size=(count, self._domain.dim))
        return directions / np.linalg.norm(directions, axis=1)[:, None] * self._domain.widths

    def _spans(self, x: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """How far ahead each point's span ends, and its length, within the point's box."""
        before, after = affine_spans(self._fused, x, directions)
        for box in self._around.boxes:
            rows = ((x >= box[:, 0]) & (x <= box[:, 1])).all(axis=1)
            faces = (box - x[rows, :, None]) / directions[rows, :, None]
            before[rows] = np.fmax(before[rows], faces.min(axis=2).max(axis=1))
            after[rows] = np.fmin(after[rows], faces.max(axis=2).min(axis=1))
        bounded = np.isfinite(after - before)
        return np.where(bounded, after, 0), np.where(bounded, after - before, 0)


def _along(x: Floats, directions: Floats, steps: Floats) -> Floats:
    return x[:, None] + steps[..., None] * directions[:, None]
