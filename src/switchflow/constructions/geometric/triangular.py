"""Coordinates that rise with themselves, each moved by a control that leaves all others alone.

Each is moved by a telescope over a grid of the coordinates that it depends on, and then sheared by
the part of its motion that is a sum of functions of single ones.
"""

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.constructions.geometric.gaps import gates_between
from switchflow.constructions.geometric.spacing import Spacing
from switchflow.constructions.geometric.telescope import most_telescope_pieces, telescope
from switchflow.constructions.problem import Problem
from switchflow.flow import Control, blocks, concatenate
from switchflow.maps.domain import show

# A gate's share of its cell.
_GATE = 2.0**-14
# Against a coordinate's mean slope. Flatter stretches would cost the next ones their precision.
_LEAST_SLOPE = 1e-7
_MOST_SEGMENTS = 2**14


class NotIncreasing(ValueError):
    """An output of a triangular map falls somewhere along its own input."""


class Telescoper:
    """Makes a control for each of the axes `moved`, within one budget of pieces.

    Args:
        absolute: Whether the L^p error, in the units of phi, counts as much as the TV error.
    """

    def __init__(self, problem: Problem, moved: list[int], absolute: bool) -> None:
        self.dim = problem.dim
        x, mass = problem.density.sample(4096, problem.seed)
        self._stages = [_Stage(problem, axis, x, mass, absolute) for axis in moved]
        # A row per stage and a column per axis of its grid, with the knots in column 0.
        self._errors = np.zeros((len(moved), self.dim))
        self._extra = np.zeros((len(moved), self.dim))
        for row, stage in enumerate(self._stages):
            self._errors[row, : len(stage.axes)] = stage.errors
            self._extra[row, : len(stage.axes)] = [len(s.breaks) - 2 for s in stage.spacings]
        self._shears = sum(stage.sheared for stage in self._stages)

    @property
    def least(self) -> int:
        """The smallest budget."""
        return int(self._costs(np.ones_like(self._errors)).sum()) + 3 * self._shears

    @property
    def rate(self) -> float:
        """The errors fall like budget^(-rate), set by the stage that varies along the most axes."""
        return 1 / int((self._errors > 0).sum(axis=1).max(initial=1))

    def __call__(self, budget: int) -> list[Control]:
        """Plan for more than the budget while much is left: straight stretches cost nothing."""
        planned, controls = budget, self._controls(budget)
        # Planning takes time and memory for every knot of every cell, kept or not.
        largest = int(np.clip(8 * budget, 2**20, 2**23))
        for _ in range(3):
            used = sum(map(len, controls))
            if not 0 < used < 0.85 * budget or planned >= largest:
                break
            planned = min(int(0.98 * planned * budget / used), largest)
            if not used < sum(map(len, finer := self._controls(planned))) <= budget:
                break
            controls = finer
        return controls

    def _controls(self, budget: int) -> list[Control]:
        spare = (budget - self.least) / max(self._shears, 1)
        # A shear's error is of second order, so the root of the budget keeps it below the rest.
        segments = 1 + int(min(np.sqrt(spare), spare / 4))
        shapes = self._shapes(budget - (segments + 2) * self._shears)
        if (left := budget - int(self._costs(shapes).sum())) > budget / 2:
            segments = min(left // max(self._shears, 1) - 2, _MOST_SEGMENTS)
        return [
            stage.control(shape[: len(stage.axes)], segments)
            for stage, shape in zip(self._stages, shapes, strict=True)
        ]

    def _costs(self, shapes: Floats | Integers) -> Floats:
        """The pieces of each stage, for shapes (..., stages, d)."""
        cells = shapes + self._extra
        return most_telescope_pieces(cells[..., 1:].prod(axis=-1), cells[..., 0] + 1)

    def _shapes(self, budget: int) -> Integers:
        """Refine, again and again, the axis that lowers the squared error most for its cost."""
        shapes, units = np.ones_like(self._errors), np.eye(self.dim)[:, None]
        while shapes.size:
            steps, costs = 1 + shapes // 48, self._costs(shapes)
            prices = (self._costs(shapes + steps * units) - costs).T
            gains = self._errors**2 * (shapes**-2 - (shapes + steps) ** -2) / prices
            gains[prices > budget - costs.sum()] = 0
            if not gains.any():
                break
            shapes.flat[gains.argmax()] += steps.flat[gains.argmax()]
        return shapes.astype(np.int64)


class _Stage:
    """One output, as a function of `axes`: its own input first, and then its parents."""

    def __init__(
        self, problem: Problem, axis: int, x: Floats, mass: Floats, absolute: bool
    ) -> None:
        self.target, self.domain, self.axis = problem.target, problem.domain, axis
        self.axes = [axis, *self.target.parents(np.array([axis])).tolist()]
        self.spacings = [Spacing.of(self.domain, j) for j in self.axes]
        self._noise = self.target.noise * self.target.widths[axis]
        self._backgrounds = x[:16]
        shears = self._shears(128)
        self._sheared_axes = [j for j, _, shift in shears if np.ptp(shift) > 100 * self._noise]
        self.sheared = len(self._sheared_axes)
        self.errors = []
        for j, spacing, need in zip(
            self.axes, self.spacings, self._needs(x, shears, absolute), strict=True
        ):
            spacing.graded(x[:, j], need * mass, total=problem.density.is_resampled)
            self.errors.append(float(np.mean(need * mass / spacing.closeness(x[:, j]))))

    def control(self, shape: Integers, segments: int) -> Control:
        knots, *edges = (s.edges(cells) for s, cells in zip(self.spacings, shape, strict=True))
        # The finest axis goes first, where the telescope has the least to track.
        order = np.argsort([-len(lines) for lines in edges], kind="stable")
        ticks = [(edges[j][:-1] + edges[j][1:]) / 2 for j in order] + [knots]
        axes = [self.axes[1 + j] for j in order] + [self.axis]
        x = np.tile(self.domain.low, (*map(len, ticks), 1))
        for j, grid in zip(axes, np.meshgrid(*ticks, indexing="ij", sparse=True), strict=True):
            x[..., j] = grid
        shears = [
            shear
            for shear in self._shears(segments if self.sheared else 1)
            if shear[0] in self._sheared_axes
        ]
        values = self._values(x.reshape(-1, x.shape[-1]), shears).reshape(x.shape[:-1])
        known = ~np.isnan(values)
        gates = {
            axes[n]: gates_between(
                edges[j], self.spacings[1 + j].breaks, _per_layer(known, n), _GATE
            )
            for n, j in enumerate(order)
        }
        moves = telescope(knots, self._rising(values, x), gates, self.axis, self.target.dim)
        return concatenate([moves, *(self._shear(*shear) for shear in shears)])

    def _values(self, x: Floats, shears: list[tuple[int, Floats, Floats]]) -> Floats:
        """The output less its shears, from the columns `axes`; NaN where no box reaches them."""
        values = np.full(len(x), np.nan)
        used = np.isin(np.arange(x.shape[1]), self.axes)
        for low, high in self.domain.boxes.mT:
            points = np.where(used, x, (low + high) / 2)
            rows = ((points >= low) & (points <= high)).all(axis=1) & np.isnan(values)
            values[rows] = self.target(points[rows])[:, self.axis]
        return values - sum(np.interp(x[:, j], nodes, shift) for j, nodes, shift in shears)

    def _shears(self, segments: int) -> list[tuple[int, Floats, Floats]]:
        """How each parent alone moves the two ends of the coordinate, on average."""
        shears = []
        for j in self.axes[1:] if self.domain.is_box else []:
            nodes = np.linspace(self.domain.low[j], self.domain.high[j], segments + 1)
            x = np.tile(self._backgrounds, (len(nodes), 2, 1, 1))
            x[..., j] = nodes[:, None, None]
            x[:, 0, :, self.axis] = self.domain.low[self.axis]
            x[:, 1, :, self.axis] = self.domain.high[self.axis]
            ends = self._values(x.reshape(-1, x.shape[-1]), []).reshape(len(nodes), -1)
            shears.append((j, nodes, (ends - ends[0]).mean(axis=1)))
        return shears

    def _shear(self, parent: int, nodes: Floats, shift: Floats) -> Control:
        bends = np.concatenate([[True], abs(np.diff(shift, 2)) > 16 * self._noise, [True]])
        images = np.zeros((bends.sum(), self.target.dim))
        images[:, parent], images[:, self.axis] = nodes[bends], shift[bends]
        return blocks.along_axis(nodes[bends], images, axis=parent)

    def _needs(
        self, x: Floats, shears: list[tuple[int, Floats, Floats]], absolute: bool
    ) -> list[Floats]:
        """For each axis and point, the error per unit of a cell's width."""
        steps = np.zeros(x.shape[1])
        steps[self.axes] = [spacing.length / 128 for spacing in self.spacings]
        x = np.clip(x, self.domain.low + 1.001 * steps, self.domain.high - 1.001 * steps)
        along = np.diag(steps)[self.axis]

        def stencil(centres: Floats) -> tuple[Floats, Floats]:
            values = np.array([self._values(centres + k * along, shears) for k in (-1, 0, 1)])
            return values[1], np.maximum(np.diff(values, axis=0), self._noise)

        def signal(change: Floats) -> Floats:
            return np.nan_to_num(np.maximum(abs(change) - 32 * self._noise, 0))

        value, rises = stencil(x)
        rise = np.nan_to_num(rises.mean(axis=0), nan=np.inf)
        needs = [signal(rises[1] - rises[0]) / rise / steps[self.axis]]
        for j in self.axes[1:]:
            other, other_rises = stencil(x + np.diag(steps)[j])
            change = signal((other_rises - rises).mean(axis=0))
            # A shift costs L^p error, and TV error against the length of the whole section.
            weight = np.hypot(0.5 / (128 * rise), 1.0 if absolute else 0.0)
            needs.append((change / (rise + change) + weight * signal(other - value)) / steps[j])
        return needs

    def _rising(self, values: Floats, x: Floats) -> Floats:
        highest = np.fmax.accumulate(values, axis=-1)
        span, knots = np.nanmax(values) - np.nanmin(values), x[..., self.axis]
        for place in np.argwhere(highest - values > max(100 * self._noise, 1e-9 * span))[:1]:
            raise NotIncreasing(
                f"phi folds: component {self.axis} falls along its own input before "
                f"x = {show(self.domain.nearest(x[tuple(place)][None])[0])}"
            )
        floor = _LEAST_SLOPE * span * (knots - knots.min()) / np.ptp(knots)
        return np.fmax.accumulate(values - floor, axis=-1) + floor + 0 * values


def _per_layer(known: Mask, axis: int) -> Integers:
    return np.moveaxis(known, axis, 0).reshape(known.shape[axis], -1).sum(axis=1)
