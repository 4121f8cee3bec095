"""Where a grid's lines go along one axis: on the faces of the boxes, and closer where it pays."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from switchflow.arrays import Floats, Integers
from switchflow.maps.domain import Domain

_BINS = 64
_NODES = np.linspace(0, 1, 8 * _BINS + 1)


class Spacing:
    """A rule for cutting an axis into any number of cells; even, until it is `graded`.

    Args:
        intervals: The (k, 2) parts of the axis that matter. All their ends become grid lines, and
            a stretch between them is a single cell.
    """

    def __init__(self, intervals: Floats) -> None:
        self.breaks: Floats = np.unique(intervals)
        middles = (self.breaks[:-1] + self.breaks[1:])[:, None] / 2
        covered = ((intervals[:, 0] < middles) & (middles < intervals[:, 1])).any(axis=1)
        lengths = np.cumsum(np.append(0, np.diff(self.breaks) * covered))
        self.length = float(lengths[-1])
        self._places = lengths / self.length
        self._density = np.ones_like(_NODES)

    @classmethod
    def of(cls, domain: Domain, axis: int) -> "Spacing":
        return cls(domain.boxes[:, axis])

    def graded(self, x: Floats, need: Floats, *, total: bool = False) -> "Spacing":
        """Space the lines as the root of the mean (or `total`) of `need` at the places `x`."""
        bins = np.minimum((self._place(x) * _BINS).astype(np.int64), _BINS - 1)
        sums, counts = (
            gaussian_filter1d(np.bincount(bins, weights, _BINS), 1.0)
            for weights in (need, np.ones(len(x)))
        )
        root = np.sqrt(sums if total else sums / np.maximum(counts, 1e-9))
        if root.any():
            density = np.interp(_NODES, (np.arange(_BINS) + 0.5) / _BINS, root + root.mean() / 5)
            self._density = density / density.mean()
        return self

    def closeness(self, x: Floats) -> Floats:
        """The share of all lines that falls in a unit of length around each of `x`."""
        return np.interp(self._place(x), _NODES, self._density) / self.length

    def edges(self, cells: int) -> Floats:
        """The lines of `cells` cells, and of one more for each stretch too short to earn one."""
        shares = np.cumsum(np.append(0, self._density[1:] + self._density[:-1]))
        shares /= shares[-1]
        levels = np.interp(self._places, _NODES, shares)
        counts = np.maximum(np.diff(np.round(cells * levels)), 1).astype(np.int64)
        edges = [self.breaks]
        for k, count in enumerate(counts):
            inner = np.interp(
                np.linspace(levels[k], levels[k + 1], count + 1)[1:-1], shares, _NODES
            )
            edges.append(self.breaks[k] + (inner - self._places[k]) * self.length)
        return np.unique(np.concatenate(edges))

    def _place(self, x: Floats) -> Floats:
        return np.interp(x, self.breaks, self._places)


class Grid:
    """The cells between given lines on each axis. In grid coordinates each is a unit cube."""

    def __init__(self, edges: list[Floats]) -> None:
        self.edges = edges
        self.shape: Integers = np.array([len(lines) - 1 for lines in edges])

    def point(self, coordinates: Floats) -> Floats:
        pairs = zip(coordinates.T, self.edges, strict=True)
        return np.column_stack([np.interp(c, np.arange(len(e)), e) for c, e in pairs])

    def coordinates(self, x: Floats) -> Floats:
        pairs = zip(x.T, self.edges, strict=True)
        return np.column_stack([np.interp(c, e, np.arange(len(e))) for c, e in pairs])

    def cell(self, x: Floats) -> Integers:
        return np.minimum(self.coordinates(x).astype(np.int64), self.shape - 1)

    def log_volume(self, cells: Integers) -> Floats:
        pairs = zip(cells.T, self.edges, strict=True)
        return np.sum([np.log(np.diff(e))[c] for c, e in pairs], axis=0)

    def spans(self, domain: Domain) -> Integers:
        """The domain's boxes in grid coordinates, as (k, d, 2). Their faces must be grid lines."""
        ends = [np.searchsorted(e, domain.boxes[:, j]) for j, e in enumerate(self.edges)]
        return np.stack(ends, axis=1)
