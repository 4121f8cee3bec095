"""Any diffeomorphism in d >= 2, as the paper's m2 o g o m1 with cubes in place of simplices.

m1 stacks the cubes of a grid on the domain into a tower, g stretches each to the volume of the
brick that it is to fill, and m2 lays the tower out in rows across the image. The three factors
share one grid, so that cores land on cores and no factor amplifies another's error.

A block of coordinates may depend on others, its context, which stay where they are. Thin shears
then lay the context's cells side by side, so that one tower serves them all.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.constructions.geometric.assignment import assign
from switchflow.constructions.geometric.cubes import (
    TOWER,
    centres_of,
    into_tower,
    stack,
    staircase,
    strides_from,
)
from switchflow.constructions.geometric.gaps import (
    CORE,
    GATE,
    close_gaps,
    gates_between,
    open_gaps,
    squash,
)
from switchflow.constructions.geometric.image import Bricks, Frame, Image
from switchflow.constructions.geometric.spacing import Grid, Spacing
from switchflow.constructions.problem import Problem, require_room
from switchflow.flow import Control, blocks, concatenate

MOST_PIECES = 3_000_000
"""Beyond this, rounding in the raw pieces undoes what a finer grid gains."""

_EPSILON = float(np.finfo(np.float64).eps)


class Bricklayer:
    """Makes the control that moves the axes `own`, for each budget of pieces.

    Args:
        absolute: Whether the L^p error, in the units of phi, counts as much as the TV error. If
            not, all axes get equally many cells, whatever their lengths.
    """

    def __init__(self, problem: Problem, own: Integers, absolute: bool) -> None:
        self.problem, self.moving = problem, len(own)
        self.axes, self.target = problem.target.block(own)
        self.dim, target, domain = len(self.axes), self.target, self.target.domain
        self._spacings = [Spacing.of(domain, axis) for axis in range(self.dim)]
        drawn, mass = problem.density.sample(2**14, problem.seed)
        drawn = drawn[:, self.axes]
        if not problem.density.is_uniform:
            for spacing, column in zip(self._spacings, drawn.T, strict=True):
                spacing.graded(column, mass, total=problem.density.is_resampled)
        x = domain.points(2**14, problem.seed)
        y = target(x)
        # Extremes lie on the boundary, so the extent comes from points pushed onto it.
        rim = domain.nearest(x + 0.2 * (x - x.mean(axis=0)))
        outline = np.vstack([y, target(rim), target.images])
        self._frame, extents = _frame(x, y, outline, self.moving)
        landed = self._frame.local(target(drawn))[:, : self.moving]
        self._image_spacings = [
            Spacing(np.array([[0, extent]])).graded(column, mass, total=True)
            for extent, column in zip(extents, landed.T, strict=True)
        ] + self._spacings[self.moving :]
        # The derivative between the two grids, were each a single cell.
        x, local = x[:2048], self._frame.local(y[:2048])
        jacobian = target.jacobian(x) / _closeness(self._spacings, x)[:, None]
        reach = np.sqrt((jacobian**2).sum(axis=1).mean(axis=0))
        self._aspect = np.hypot(1, 0.4 * reach) if absolute else np.ones(self.dim)
        self._slopes = np.linalg.solve(self._frame.matrix, jacobian)
        self._slopes *= _closeness(self._image_spacings, local)[:, :, None]

    @cached_property
    def _smallest(self) -> Control:
        return self._control(np.ones(self.dim, np.int64))

    @property
    def least(self) -> int:
        """The smallest budget."""
        require_room(self._cost(np.ones(self.dim, np.int64)), self.problem.dim)
        return len(self._smallest)

    def __call__(self, budget: int) -> Control:
        allowed = float(budget)
        while (shape := self._shape(allowed)).max() > 1:
            control = self._control(shape)
            if len(control) <= budget:
                return control
            allowed = self._cost(shape) - (len(control) - budget)
        return self._smallest

    def _source(self, shape: Integers) -> Grid:
        return Grid([s.edges(cells) for s, cells in zip(self._spacings, shape, strict=True)])

    def _cubes(self, shape: Integers) -> float:
        spans = self._source(shape).spans(self.target.domain)
        return float(np.diff(spans).astype(np.float64).prod(axis=1).sum())

    def _cost(self, shape: Integers) -> float:
        cubes = self._cubes(shape)
        lines = 2 * _compressions(1 / shape.max(), self.problem.p) + 4.5
        edges = lines * shape[: self.moving].sum() + 4 * shape[self.moving :].sum()
        return 2 * _runs(cubes, self.dim) * cubes + edges + 4 * self.dim

    def _shape(self, budget: float) -> Integers:
        """The finest grid within the budget, along a path that adds a line at a time."""

        def after(lines: int) -> Integers:
            shape = np.maximum(lines * self._aspect / self._aspect.sum(), 1).astype(np.int64)
            for _ in range(lines - shape.sum()):
                shape[np.argmin((shape + 1) / self._aspect)] += 1
            return shape

        low, high = self.dim, int(budget) + self.dim
        while high - low > 1:
            middle = min((low + high) // 2, 2 * low)
            low, high = (middle, high) if self._cost(after(middle)) <= budget else (low, middle)
        return after(low)

    def _image_grid(self, source: Grid, shape: Integers, cubes: int) -> Grid:
        """Cells shaped like the images of cubes, about as many of them in the image as cubes."""
        own = slice(self.moving)
        slopes = (self._slopes / shape)[:, own, own]
        sides = np.sqrt((slopes**2).sum(axis=2).mean(axis=0))
        volume = abs(np.linalg.det(slopes / sides[:, None])).mean()
        cells = np.clip(np.round(1 / sides / volume ** (1 / self.moving)), 1, 64 * cubes)
        edges = [s.edges(int(n)) for s, n in zip(self._image_spacings[own], cells, strict=True)]
        return Grid(edges + source.edges[self.moving :])

    def _control(self, shape: Integers) -> Control:
        source = self._source(shape)
        spans = source.spans(self.target.domain)
        cubes = np.vstack(
            [np.indices(high - low).reshape(self.dim, -1).T + low for low, high in spans.mT]
        )
        grid = self._image_grid(source, shape, len(cubes))
        image = Image(self.target, self._frame, source, grid, self.moving)
        bricks, parts = image.bricks(cubes, np.random.default_rng(self.problem.seed))
        cubes = cubes[_matched(image, cubes, parts, bricks, not self.problem.density.is_uniform)]

        own = slice(self.moving)
        start, end = Grid(source.edges[own]), Grid(grid.edges[own])
        finest = min(np.diff(edges).min() / edges[-1] for edges in end.edges)
        filled = np.vstack([bricks.rows, bricks.rows])[:, own]
        filled[:, TOWER] = bricks.ends.T.ravel()
        # Contexts go side by side along the slowest axis of the rows, which keeps those in order.
        side = np.eye(self.moving, dtype=np.int64)[0 if self.moving == 2 else -1]
        there, back = side * start.shape, side * end.shape
        contexts = image.context(cubes)[:, None]
        bricks = bricks._replace(rows=bricks.rows[:, own] + contexts * back)
        wide = end.shape + contexts.max() * back
        steps = [
            open_gaps(start, cubes[:, own], _compressions(finest, self.problem.p)),
            self._side_by_side(source, cubes, there, finest),
            _through_tower(cubes[:, own] + contexts * there, bricks, wide, self.dim),
            self._side_by_side(source, cubes, -back, finest),
            close_gaps(end, filled),
            squash(end, reach=4.0 * len(cubes) * wide.max()),
            blocks.affine(*self._frame),
        ]
        return concatenate(s.embedded(self.axes[: s.dim], self.problem.dim) for s in steps)

    def _side_by_side(self, source: Grid, cubes: Integers, step: Integers, cell: float) -> Control:
        """Shift each context's cubes by `step` times its number, as `Image.context` counts."""
        # A point in a gate is thrown across the image, so gates must count less than a `cell`.
        share = float(np.clip((cell / 32) ** self.problem.p, 2.0**-30, 2.0**-20))
        shears = [Control.identity(self.dim)]
        for axis in range(self.moving, self.dim):
            edges, cells = source.edges[axis], source.shape[axis]
            layers = np.bincount(cubes[:, axis], minlength=cells)
            knots = gates_between(edges, self._spacings[axis].breaks, layers, share).ravel()
            images = np.zeros((len(knots), self.dim))
            images[:, : self.moving] = np.outer(np.arange(1, len(knots) + 1) // 2, step)
            images[:, axis], step = knots, step * cells
            shears += [blocks.along_axis(knots, images, axis=axis)] if cells > 1 else []
        return concatenate(shears)


def _matched(
    image: Image, cubes: Integers, parts: Integers, bricks: Bricks, graded: bool
) -> Integers:
    """The cube for each brick."""
    images = image.forward(image.source.point(centres_of(cubes)))
    centres, origins = bricks.centres, image.source.coordinates(bricks.origins)
    chosen = np.empty(len(cubes), np.int64)
    for part in np.unique(parts):
        ours, theirs = np.flatnonzero(bricks.parts == part), np.flatnonzero(parts == part)
        guides = origins[ours], centres_of(cubes[theirs])
        # The domain is the better guide, being convex, unless its grid is far from even.
        options = [theirs[assign(centres[ours], images[theirs], guides)]]
        if graded:
            options.append(theirs[assign(centres[ours], images[theirs])])
        costs = [((centres[ours] - images[option]) ** 2).sum() for option in options]
        chosen[ours] = options[np.argmin(costs)]
    return chosen


def _through_tower(cubes: Integers, bricks: Bricks, shape: Integers, axes: int) -> Control:
    """Take the core of cube k to brick k, leaving the rows apart. The grid has so many `axes`."""
    count, dim = cubes.shape
    slabs = np.arange(count)
    lift, sideways = into_tower(cubes, bricks.rows, slabs, GATE)
    # Rows follow one another up the tower, with a free cell between them.
    strides = strides_from(TOWER, shape + np.eye(dim, dtype=np.int64)[TOWER])
    # Each core keeps a margin against rounding, and its brick a joint, both far below the error.
    margin, joint = _margin(count, axes), _joint(count, axes)
    knots = np.add.outer(slabs, [-margin, CORE + margin]).ravel()
    ends = bricks.ends + np.diff(bricks.ends) * [joint / 2, -joint / 2]
    ends += (bricks.rows @ strides)[:, None]
    images = np.repeat(sideways, 2, axis=0)
    images[:, TOWER] = ends.ravel()
    if (runs := _runs(count, axes)) == 2:
        stretch = [blocks.along_axis(knots, images, axis=TOWER)]
    else:
        stops = [knots, ends.ravel()]
        if runs == 4:
            # Every length goes half way first, by ratio.
            halves = np.sqrt(np.diff(knots) * np.diff(ends.ravel()))
            stops.insert(1, np.cumsum(np.append(0, halves)))
        stretch = [staircase(slabs, sideways, TOWER, GATE)]
        stretch += [blocks.profile(*pair, axis=TOWER, dim=dim) for pair in pairwise(stops)]
    return concatenate([lift, *stretch, stack(bricks.rows, -strides, TOWER, GATE)])


def _rounding(cubes: float, dim: int) -> float:
    """The error, in cells, that a staircase over all cubes leaves when run piece by piece."""
    return _EPSILON * cubes**1.5 * cubes ** (1 - 1 / dim)


def _margin(cubes: float, dim: int) -> float:
    return min(max(cubes ** (-1 / dim) / 256, 2 * _rounding(cubes, dim)), 1 / 16)


def _joint(cubes: float, dim: int) -> float:
    return cubes ** (-1 / dim) / 24


def _runs(cubes: float, dim: int) -> int:
    """How many runs over all cubes the tower takes, at two pieces a cube.

    Closing a gap to a joint amplifies rounding by their ratio. While that stays far below a cell's
    width, one run may both move and stretch the slabs. Then it takes one for each, and in the end
    the gaps close in two steps.
    """
    cell, joint = cubes ** (-1 / dim), _joint(cubes, dim)
    if _rounding(cubes, dim) / joint < cell / 8:
        return 2
    return 3 if _EPSILON * cubes**1.5 / joint < cell / 16 else 4


def _compressions(cell: float, p: float) -> int:
    """How thin the gaps must be for their mass, thrown across the image, to count less than a
    `cell`, as a share of the image, in the L^p error."""
    return int(np.clip(np.ceil(p * np.log2(8 / cell) / 12), 2, 40))


def _closeness(spacings: list[Spacing], x: Floats) -> Floats:
    return np.column_stack([s.closeness(c) for s, c in zip(spacings, x.T, strict=True)])


def _frame(x: Floats, y: Floats, outline: Floats, moving: int) -> tuple[Frame, Floats]:
    """Axes with the image between 0 and the extents: the map's mean ones if they fit it better.

    They keep the context, and take out the image's linear drift with it.
    """
    plain, own = np.eye(x.shape[1]), slice(moving)
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    trend = np.linalg.lstsq(standard, y - y.mean(axis=0))[0].T[own]
    plain[own, moving:] = trend[:, moving:] / x.std(axis=0)[moving:]
    fitted = plain.copy()
    fitted[own, own] = trend[:, own] / np.linalg.norm(trend[:, own], axis=0)
    fitted[:, 0] *= np.sign(np.linalg.det(fitted))
    options, origin = [], y[0] * (np.arange(len(plain)) < moving)
    for matrix, handicap in (plain, 0.0), (fitted, 0.2):
        if np.linalg.cond(matrix[own, own] / y.std(axis=0)[own, None]) < 1e8 or matrix is plain:
            local = Frame(matrix, origin).local(outline)[:, own]
            extents = np.ptp(local, axis=0)
            size = np.log(extents).sum() + np.linalg.slogdet(matrix).logabsdet + handicap
            frame = Frame(matrix, origin + matrix[:, own] @ local.min(axis=0))
            options.append((size, frame, extents))
    return min(options, key=lambda option: option[0])[1:]
