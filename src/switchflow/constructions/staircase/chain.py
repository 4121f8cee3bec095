"""The conditionals p(x_k | y, x_0..x_(k-1)) of a density, as histograms with cells of their own.

Contexts y are in the user's units. Targets are scaled to the unit cube.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.maps.density import Density
from switchflow.maps.quadrature import along_lines, chunks

SHARPEST = 1e4
"""The highest conditional density that is followed, in units of the uniform density."""

# Below this, a density has lost its digits to underflow.
_LEAST_MASS = 1e-290


class Histograms(NamedTuple):
    """One density on [0, 1] in each row, and the mass that it had before it was normalised.

    A row without mass holds the uniform density.
    """

    edges: Floats
    heights: Floats
    mass: Floats

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges)

    @property
    def middles(self) -> Floats:
        return self.edges[:, :-1] + self.widths / 2

    def quantiles(self, levels: Floats) -> Floats:
        """Each row's quantiles at its own row of `levels`, or all at the same flat list."""
        return _invert(self.heights * self.widths, self.edges, levels)

    def take(self, rows: np.ndarray) -> "Histograms":
        return Histograms(*(values[rows] for values in self))


class Chain:
    """A density on a box, as the chain of conditionals of its last axes given its first ones."""

    def __init__(self, density: Density, given: int, tol: float) -> None:
        self.density, self.given = density, given
        self.targets = density.domain.dim - given
        self.cells, self._integrated_cells = _cells(given, self.targets, tol)
        self._seen: dict[bytes, float] = {}

    def marginal(self, earlier: Floats, last: Floats) -> Floats:
        """The density at (earlier[i], last[i, j]), integrated over the axes after those."""
        domain, k = self.density.domain, earlier.shape[1]
        if k + 1 == domain.dim:
            x = np.minimum(domain.low[k] + last * domain.widths[k], domain.high[k])
            return along_lines(self.density, self._in_box(earlier), x)
        points = np.column_stack([earlier.repeat(last.shape[1], axis=0), last.ravel()])
        cells = self._integrated_cells
        masses = [self._resolved(points[rows], cells).mass for rows in chunks(len(points), 2048)]
        return np.concatenate(masses).reshape(last.shape)

    def joint(self, contexts: Floats, x: Floats) -> Floats:
        """The density at (m, n, targets) points of the unit cube, n for each context."""
        points = np.vstack([contexts.T.repeat(x.shape[1], axis=1), x.reshape(-1, self.targets).T])
        return self.density.unnormalised(self._in_box(points.T)).reshape(x.shape[:2])

    def conditionals(self, earlier: Floats) -> Histograms:
        """The distribution of the next axis after each row of contexts and earlier targets."""
        distinct, back = np.unique(earlier, axis=0, return_inverse=True)
        parts = [self._resolved(distinct[rows], self.cells) for rows in chunks(len(distinct), 512)]
        return Histograms(*map(np.concatenate, zip(*parts, strict=True))).take(back.ravel())

    def extend(self, earlier: Floats, levels: Floats) -> Floats:
        """Append the targets that the exact sampler makes of these columns of noise."""
        for column in levels.T:
            earlier = np.hstack([earlier, self.conditionals(earlier).quantiles(column[:, None])])
        return earlier

    def mass(self, contexts: Floats) -> Floats:
        """What normalises each context's conditional; 0 where it has none that can be followed."""
        new = contexts[[context.tobytes() not in self._seen for context in contexts]]
        for rows in chunks(len(new), 2048):
            first = self.conditionals(new[rows])
            sharp = (first.heights * first.widths * (first.heights > SHARPEST)).sum(axis=1)
            masses = np.where(sharp > 0.05, 0.0, first.mass)
            self._seen.update(zip(map(np.ndarray.tobytes, new[rows]), masses, strict=True))
        return np.array([self._seen[context.tobytes()] for context in contexts])

    def _in_box(self, points: Floats) -> Floats:
        domain, k = self.density.domain, points.shape[1]
        unit = np.arange(k)[:, None] >= self.given
        widths, low = domain.widths[:k, None], domain.low[:k, None]
        scaled = points.T * np.where(unit, widths, 1) + np.where(unit, low, 0)
        return scaled.clip(self._limits[:k, :1], self._limits[:k, 1:]).T

    @cached_property
    def _limits(self) -> Floats:
        """The box, drawn in from each face of the contexts where the density is zero or undefined.

        The conditional often has a limit there, as that of y (x + y) has at y = 0.
        """
        domain = self.density.domain
        limits, points = domain.boxes[0].copy(), domain.points(1024)
        margins = np.maximum(1e-9 * domain.widths, np.spacing(abs(limits).sum(axis=1)))
        for axis, side in np.ndindex(self.given, 2):
            face = np.where(np.arange(domain.dim) == axis, limits[axis, side], points)
            with suppress(ValueError):
                if self.density.unnormalised(face).any():
                    continue
            limits[axis, side] += (1 - 2 * side) * margins[axis]
        return limits

    def _resolved(self, earlier: Floats, cells: int) -> Histograms:
        """Move each row's cells towards its mass and its jumps, until the mass stays the same."""
        edges = np.tile(np.linspace(0, 1, cells + 1), (len(earlier), 1))
        values = self.marginal(earlier, (edges[:, 1:] + edges[:, :-1]) / 2)
        if earlier.shape[1] == self.given and self.targets == 1:
            self._look_closer(earlier, edges, values)
        mass = _mass(edges, values)
        rows = np.flatnonzero(mass > _LEAST_MASS)
        for _ in range(5):
            if len(rows) == 0:
                break
            edges[rows] = _regridded(edges[rows], values[rows], cells)
            values[rows] = self.marginal(earlier[rows], (edges[rows, 1:] + edges[rows, :-1]) / 2)
            before, mass[rows] = mass[rows], _mass(edges[rows], values[rows])
            rows = rows[(abs(mass[rows] - before) > 3e-3 * before) & (mass[rows] > _LEAST_MASS)]
        mass[mass <= _LEAST_MASS] = 0
        heights = np.divide(
            values, mass[:, None], out=np.ones_like(values), where=mass[:, None] > 0
        )
        return Histograms(edges, heights, mass)

    def _look_closer(self, earlier: Floats, edges: Floats, values: Floats) -> None:
        """Search the rows that seem empty for a support narrower than a cell, in place."""
        empty = np.flatnonzero(values.max(axis=1) <= _LEAST_MASS)
        fine = np.tile(np.linspace(0, 1, 8 * self.cells + 1), (len(empty), 1))
        found = self.marginal(earlier[empty], (fine[:, 1:] + fine[:, :-1]) / 2)
        hit = found.max(axis=1) > _LEAST_MASS
        rows = empty[hit]
        edges[rows] = _regridded(fine[hit], found[hit], self.cells)
        values[rows] = self.marginal(earlier[rows], (edges[rows, 1:] + edges[rows, :-1]) / 2)


def _cells(given: int, targets: int, tol: float) -> tuple[int, int]:
    """The cells of a conditional, and of each axis that is integrated out beneath it."""
    if targets == 1:
        return int(max(512, 10 / tol)), 0
    if targets == 3 and given:
        # Each of hundreds of contexts costs a triple integral. Cells gather where the mass is, so
        # these few are within about a percent, far below any tolerance that is in reach.
        return int(max(48, 6 / tol)), 24
    cells = int(max(256, 4 / tol))
    return cells, cells // (2 * targets - 2)


def _mass(edges: Floats, values: Floats) -> Floats:
    return np.einsum("ij,ij->i", np.diff(edges), values)


def _regridded(edges: Floats, values: Floats, cells: int) -> Floats:
    """Edges that share out length, mass and change of height about equally."""
    widths, roots = np.diff(edges), np.sqrt(values / values.max(axis=1, keepdims=True))
    masses, jumps = roots * widths, abs(np.diff(roots))
    changes = np.pad(jumps, ((0, 0), (1, 0))) + np.pad(jumps, ((0, 0), (0, 1)))
    need = widths + 1.5 * masses / masses.sum(axis=1, keepdims=True)
    need += changes / np.maximum(changes.sum(axis=1, keepdims=True), 2)
    moved = _invert(need, edges, np.linspace(0, 1, cells + 1))
    moved[:, 0], moved[:, -1] = 0, 1
    return moved


def _invert(masses: Floats, edges: Floats, levels: Floats) -> Floats:
    """Where each row's share of `masses` reaches `levels`: one interpolation for all rows."""
    shares = np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))
    offsets = 2.0 * np.arange(len(masses))[:, None]
    if len(masses) == 0:
        return offsets + levels
    return np.interp(offsets + levels, (offsets + shares / shares[:, -1:]).ravel(), edges.ravel())
