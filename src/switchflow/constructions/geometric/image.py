"""The image of the domain, cut into rows of bricks that each hold one cube's volume."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from switchflow.arrays import Floats, Integers, Mask
from switchflow.constructions.geometric.cubes import TOWER, centres_of, strides_from
from switchflow.constructions.geometric.spacing import Grid
from switchflow.maps.domain import Domain
from switchflow.maps.target import TargetMap

# Points per cube that are sent forward, and points per boundary cell that are pulled back.
_SENT, _PULLED = 3, 8


class Frame(NamedTuple):
    """Axes for the image: y = matrix @ local + offset."""

    matrix: Floats
    offset: Floats

    def local(self, y: Floats) -> Floats:
        return (y - self.offset) @ np.linalg.inv(self.matrix).T

    def point(self, local: Floats) -> Floats:
        return local @ self.matrix.T + self.offset


class Bricks(NamedTuple):
    """Boxes in grid coordinates, in order along rows that follow the tower's axis.

    Attributes:
        rows: (n, d) indices of each brick's row, with 0 on the tower's axis.
        ends: (n, 2) where it starts and stops along the row.
        origins: (n, d) points of the domain that go near its centre.
        parts: Which connected part of the domain, and which context, it is for.
    """

    rows: Integers
    ends: Floats
    origins: Floats
    parts: Integers

    @property
    def centres(self) -> Floats:
        centres = centres_of(self.rows)
        centres[:, TOWER] = self.ends.mean(axis=1)
        return centres


class _Cells(NamedTuple):
    """Cells of the image in order along rows: their volume in cubes, and the share covered."""

    indices: Integers
    masses: Floats
    covered: Floats
    origins: Floats


@dataclass(frozen=True)
class Image:
    """A map between the coordinates of two grids, one on the domain and one around its image.

    The map keeps the axes after the first `moving`, and on those the two grids are the same.
    """

    target: TargetMap
    frame: Frame
    source: Grid
    grid: Grid
    moving: int

    def context(self, cells: Integers) -> Integers:
        """Which cell of the kept axes each cube or row lies in, with the first of them fastest."""
        shape = self.source.shape[self.moving :]
        return cells[:, self.moving :] @ (shape.cumprod() // shape)

    def forward(self, x: Floats) -> Floats:
        return self.grid.coordinates(self.frame.local(self.target(x)))

    def bricks(self, cubes: Integers, rng: np.random.Generator) -> tuple[Bricks, Integers]:
        """As many bricks as cubes, in each context of each connected part; and each cube's part."""
        cells = self._cells(cubes, rng)
        centres, domain = self.source.point(centres_of(cubes)), self.target.domain
        contexts = np.append(self.context(cubes), self.context(cells.indices))
        labels = contexts * len(domain.boxes) + _parts(domain, np.vstack([centres, cells.origins]))
        if set(labels[: len(cubes)].tolist()) != set(labels[len(cubes) :].tolist()):
            labels = contexts
        cube_parts, parts = np.split(np.unique(labels, return_inverse=True)[1], [len(cubes)])
        cell, ends = _lay(cells, parts, np.bincount(cube_parts))
        rows = cells.indices[cell]
        rows[:, TOWER] = 0
        bricks = Bricks(rows, ends, cells.origins[cell], parts[cell])
        return bricks._replace(origins=self._pull(bricks.centres, bricks.origins)[0]), cube_parts

    def _cells(self, cubes: Integers, rng: np.random.Generator) -> _Cells:
        corners = np.repeat(cubes, _SENT, axis=0)
        sent = self.source.point(rng.random(corners.shape) + corners)
        landed = self._key(self.grid.cell(self.frame.local(self.target(sent))))
        seeds, first, hits = np.unique(landed, return_index=True, return_counts=True)
        keys, origins, masses = self._flood(seeds, sent[first])
        covered = (masses > 0).astype(np.float64)
        inner = np.isin(self._neighbours(keys), keys[masses > 0]).all(axis=1) & (masses > 0)
        masses[~inner], covered[~inner] = self._partial(keys[~inner], origins[~inner])
        # Where the density spikes, values at a few points say less than the count of arrivals.
        count = np.zeros(len(keys))
        count[np.searchsorted(keys, seeds)] = hits
        noise = 4 * np.sqrt(count + 1)
        masses = np.clip(masses, (count - noise) / _SENT, (count + noise + 4) / _SENT)
        contexts = self.context(self._index(keys))
        masses = np.where(np.bincount(contexts, masses)[contexts] > 0, masses, count)
        kept = (masses > 0) & np.isin(contexts, self.context(cubes))
        covered[covered == 0] = 1.0
        return _Cells(self._index(keys[kept]), masses[kept], covered[kept], origins[kept])

    def _flood(self, keys: Integers, starts: Floats) -> tuple[Integers, Floats, Floats]:
        """The cells given, and all that touch a cell whose centre is in the image."""
        seen, found = keys, []
        while len(keys):
            origins, masses = self._weigh(centres_of(self._index(keys)), starts)
            found.append((keys, origins, masses))
            around = self._neighbours(keys[masses > 0])
            keys, first = np.unique(around, return_index=True)
            new = (keys >= 0) & ~np.isin(keys, seen)
            keys, starts = keys[new], origins[masses > 0][first[new] // around.shape[1]]
            seen = np.append(seen, keys)
        order = np.argsort(seen)
        keys, origins, masses = (np.concatenate(part)[order] for part in zip(*found, strict=True))
        return keys, origins, masses

    def _partial(self, keys: Integers, starts: Floats) -> tuple[Floats, Floats]:
        """The masses of cells on the boundary, and the shares of them that the image covers."""
        dim = starts.shape[1]
        steps = np.outer(np.arange(_PULLED), 2 * np.arange(dim) + 1) + 3 * (np.arange(dim) // 2)
        points = self._index(keys)[:, None] + (steps % _PULLED + 0.5) / _PULLED
        masses = self._weigh(points.reshape(-1, dim), np.repeat(starts, _PULLED, axis=0))[1]
        masses = masses.reshape(-1, _PULLED)
        return masses.mean(axis=1), (masses > 0).mean(axis=1)

    def _weigh(self, coordinates: Floats, starts: Floats) -> tuple[Floats, Floats]:
        """Preimages, and the cubes that a cell would hold at the density of each point."""
        x, solved = self._pull(coordinates, starts)
        cell = self.grid.log_volume(coordinates[solved].astype(np.int64))
        cell += np.linalg.slogdet(self.frame.matrix).logabsdet
        cube = self.source.log_volume(self.source.cell(x[solved]))
        masses = np.zeros(len(x))
        if solved.any():
            masses[solved] = np.exp(np.minimum(cell - cube - self.target.log_det(x[solved]), 50))
        return x, masses

    def _pull(self, coordinates: Floats, starts: Floats) -> tuple[Floats, Mask]:
        y = self.frame.point(self.grid.point(coordinates))
        return self.target.inverse(y, starts, tolerance=1e-3 / self.grid.shape.max())

    def _key(self, indices: Integers) -> Integers:
        return indices @ strides_from(TOWER, self.grid.shape)

    def _index(self, keys: Integers) -> Integers:
        return keys[:, None] // strides_from(TOWER, self.grid.shape) % self.grid.shape

    def _neighbours(self, keys: Integers) -> Integers:
        """The keys of the cells across each face, (n, 2d), or -1 beyond the grid."""
        indices, strides = self._index(keys), strides_from(TOWER, self.grid.shape)
        below = np.where(indices > 0, keys[:, None] - strides, -1)
        above = np.where(indices < self.grid.shape - 1, keys[:, None] + strides, -1)
        return np.hstack([below, above])


def _lay(cells: _Cells, parts: Integers, totals: Integers) -> tuple[Integers, Floats]:
    """Cut each run of adjacent cells into bricks of equal mass: the cell of each, and its ends."""
    step = np.diff(cells.indices, axis=0) != np.eye(cells.indices.shape[1])[TOWER]
    opens = np.append(True, step.any(axis=1) | (np.diff(parts) != 0))
    closes, run = np.roll(opens, -1), np.cumsum(opens) - 1
    weights, counts = np.bincount(run, cells.masses), np.zeros(opens.sum(), np.int64)
    for part, total in enumerate(totals):
        shares = np.cumsum(weights[parts[opens] == part])
        counts[parts[opens] == part] = np.diff(np.round(shares / shares[-1] * total), prepend=0)
    # In a cell at the end of a run, the image lies on the side of the other cells.
    low = cells.indices[:, TOWER] + (1 - cells.covered) * (opens & ~closes)
    high = cells.indices[:, TOWER] + 1 - (1 - cells.covered) * (closes & ~opens)
    held = cells.masses * (counts / weights)[run]
    upto, number = np.cumsum(held), np.arange(totals.sum())
    upto[closes] = np.cumsum(counts)
    upto = np.minimum(upto, np.cumsum(counts)[run])
    before = np.append(0, upto[:-1])

    def place(level: Floats) -> tuple[Integers, Floats]:
        cell = np.searchsorted(upto, level)
        share = (level - before[cell]) / (upto - before)[cell]
        return cell, low[cell] + share * (high - low)[cell]

    ends = np.column_stack([place(number + 1e-6)[1], place(number + 1 - 1e-6)[1]])
    return place(number + 0.5)[0], ends


def _parts(domain: Domain, x: Floats) -> Integers:
    """Which connected part of the domain each point is in."""
    low, high = domain.boxes[..., 0], domain.boxes[..., 1]
    touch = ((low[:, None] <= high) & (low <= high[:, None])).all(axis=2)
    parts = np.zeros(len(x), np.int64)
    for box, part in enumerate(connected_components(touch)[1]):
        parts[((x >= low[box]) & (x <= high[box])).all(axis=1)] = part
    return parts
