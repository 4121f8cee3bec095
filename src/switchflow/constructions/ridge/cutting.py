"""Cutting smooth ridge layers into pieces: a piecewise-linear F costs one piece per knot.

A cell of width h adds h^2 (s F''/D)^2 / 12 to the squared error of the log det, where D = 1 + s F',
and h^4 F''^2 / 720 to that of the position. Knots are spaced so that one more would lower the
error by the same `price` wherever it went.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded
from scipy.special import exprel

from switchflow.arrays import Floats
from switchflow.constructions.ridge.layers import Stack
from switchflow.constructions.stages import Folding, Stage
from switchflow.kernels import ridge
from switchflow.kernels.ridge import SPLINES

_GRID = 256
# No cell is let squeeze space by more than this, so that none folds.
_LEAST_STRETCH = 1e-3
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True, eq=False)
class Ridge:
    """One smooth layer, with the density of the points along it on a grid of z = a.y."""

    stage: Stage
    layer: Floats
    span: Floats
    edges: Floats
    density: Floats

    @property
    def a(self) -> Floats:
        return self.layer[SPLINES : -self.stage.moving]

    @property
    def w(self) -> Floats:
        return self.layer[-self.stage.moving :]

    @property
    def s(self) -> float:
        return float(self.a[self.stage.kept :] @ self.w)

    def demand(self, prices: Floats) -> tuple[Floats, Floats]:
        """For each price: the knots wanted in each step of the grid, and the error they leave."""
        _, slope, bend = ridge.spline(self.layer, self.span, self._middles)
        by_position, by_slope = self._weights(self._middles, slope)
        second, fourth = by_slope * bend**2 / 12 + 1e-30, by_position * bend**2 / 720
        price = prices[:, None]
        rate = np.hypot(np.cbrt(2 * second) / np.cbrt(price), (4 * fourth) ** 0.2 / price**0.2)
        step, squared = self.edges[1] - self.edges[0], rate**2
        return rate * step, ((second + fourth / squared) / squared).sum(axis=1) * step

    def cut(self, wanted: Floats, count: int, folding: Folding) -> None:
        """Apply the layer as `count` pieces, with knots spread in proportion to `wanted`."""
        shares = np.concatenate([[0], wanted.cumsum()]) / wanted.sum()
        knots = np.interp(np.linspace(0, 1, count + 2), shares, self.edges)
        values, s = self._values(knots), self.s
        slopes = np.diff(values) / np.diff(knots)
        if s != 0:
            slopes = np.where(1 + s * slopes < _LEAST_STRETCH, (_LEAST_STRETCH - 1) / s, slopes)
        # From the last knot to the first, so that no piece has moved the knots still to come.
        kinks = (np.diff(slopes) / (1 + s * slopes[:-1]))[::-1]
        speeds = kinks / exprel(np.log1p(s * kinks))
        folding.pieces(np.outer(speeds, self.w), np.tile(self.a, (count, 1)), -knots[-2:0:-1])
        first = np.eye(len(self.a) + 1)
        first[self.stage.kept : -1] += np.outer(
            self.w, [*slopes[0] * self.a, values[0] - slopes[0] * knots[0]]
        )
        folding.affine(first)

    @property
    def _middles(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def _weights(self, z: Floats, slope: Floats) -> tuple[Floats, Floats]:
        """What squared errors in F and in F' cost at each z."""
        density = np.interp(z, self._middles, self.density)
        stretch = np.maximum(1 + self.s * slope, 10 * _LEAST_STRETCH)
        by_position = self.stage.position_weight * (self.w @ self.w)
        return density * by_position, density * (self.s / stretch) ** 2

    def _values(self, knots: Floats) -> Floats:
        """The values at the knots that cost least, from a tridiagonal least-squares problem."""
        widths, t = np.diff(knots)[:, None], (_NODES + 1) / 2
        z = knots[:-1, None] + widths * t
        value, slope, _ = ridge.spline(self.layer, self.span, z.ravel()).reshape(3, *z.shape)
        by_position, by_slope = (weight * widths * _WEIGHTS for weight in self._weights(z, slope))
        stiffness = (by_slope / widths**2).sum(axis=1)
        tilt = (by_slope * slope / widths).sum(axis=1)
        bands, right = np.zeros((2, len(knots))), np.zeros(len(knots))
        bands[0, 1:] = by_position @ (t * (1 - t)) - stiffness
        for side, hat, sign in ((np.s_[:-1], 1 - t, -1), (np.s_[1:], t, 1)):
            bands[1, side] += by_position @ hat**2 + stiffness
            right[side] += (by_position * value) @ hat + sign * tilt
        return solveh_banded(bands, right)


def ridges(stage: Stage, stack: Stack) -> list[Ridge]:
    """The stack's layers, each with the cloud of points that reaches it."""
    found = []
    for layer, span, points in zip(stack.layers, stack.spans, stack.run(stage.x)[0], strict=False):
        counts, bins = np.histogram(points @ layer[SPLINES : -stage.moving], 32, density=True)
        edges = np.linspace(bins[0], bins[-1], _GRID + 1)
        density = np.interp(edges[1:] + edges[:-1], bins[1:] + bins[:-1], counts)
        found.append(Ridge(stage, layer, span, edges, density + 0.02 / np.ptp(bins)))
    return found
