"""A map as stages that each move one block of coordinates, in the units where fits are made.

The blocks are the strongly connected components of the map's dependence graph. Each moves before
its parents do, so it sees them at their source values: a triangular map takes one stage per axis,
whose size is set by that axis's parents and not by the dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.constructions.problem import Family, Problem
from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate
from switchflow.maps.domain import show

# What an error in position, in units of the cloud's width, costs in TV beside one in the log det.
_POSITION_WEIGHT = 16.0
# Below this, in the same units, a stage is affine but for the noise of finite differences.
_AFFINE = 1e-7


class NoPath(ValueError):
    """A smooth method has no path from the identity to the map."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Samples of a map that moves the last `moving` of `axes`, and keeps the others.

    Attributes:
        enter, leave: Affine maps, as homogeneous matrices, from the user's coordinates on `axes`
            to local ones, and back. `leave` carries the map's linear trend, which costs nothing.
        x, y: Points drawn from the density, and their images, in local coordinates.
        jacobian: The derivative of the moving outputs in local coordinates, (n, moving, axes).
    """

    dim: int
    axes: Integers
    moving: int
    enter: Floats
    leave: Floats
    x: Floats
    y: Floats
    jacobian: Floats

    @property
    def kept(self) -> int:
        return len(self.axes) - self.moving

    @cached_property
    def log_det(self) -> Floats:
        return np.linalg.slogdet(self.jacobian[:, :, self.kept :]).logabsdet.clip(-30, 30)

    @cached_property
    def is_affine(self) -> bool:
        return bool(abs(self.y - self.x).max() < _AFFINE)

    @cached_property
    def position_weight(self) -> float:
        """The weight of a squared local distance: its cost in TV, or in L^p if that is more."""
        return max(_POSITION_WEIGHT, self.stretch**2)

    @cached_property
    def stretch(self) -> float:
        """The most that a local distance along the moving axes becomes in the units of the map."""
        return float(np.linalg.norm(self.leave[self.kept : -1, self.kept : -1], 2))

    @cached_property
    def overhead(self) -> int:
        """The pieces set aside for the affine map that ends the stage."""
        return max(2 * self.moving, len(Folding(self).finish()))

    def directions(self, per_plane: int, most: int, rng: np.random.Generator) -> Floats:
        """Unit normals for ridges: fans in the planes through a moving axis, and random ones."""
        basis = np.vstack([np.eye(len(self.axes))[self.kept :], self._active_parents])
        if len(basis) == 1:
            return basis
        planes = [(i, j) for i, j in product(range(self.moving), range(len(basis))) if i < j]
        spare = 0 if len(planes) == 1 else min(per_plane * len(planes), most // 2)
        count = min(per_plane, max((most - spare) // len(planes), 2))
        fans = []
        for i, j in planes:
            angles = np.pi * (np.arange(count) + rng.random()) / count
            fans.append(np.outer(np.cos(angles), basis[i]) + np.outer(np.sin(angles), basis[j]))
        normals = np.vstack([*fans, rng.normal(size=(spare, len(basis))) @ basis])
        normals = normals[np.sort(rng.permutation(len(normals))[:most])]
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    @cached_property
    def _active_parents(self) -> Floats:
        """The combinations of parents along which the map varies."""
        if self.kept == 0:
            return np.empty((0, len(self.axes)))
        slopes = self.jacobian[:, :, : self.kept].reshape(-1, self.kept)
        _, sizes, combinations = np.linalg.svd(slopes, full_matrices=False)
        return np.pad(combinations[sizes >= 1e-3 * sizes[0]], ((0, 0), (0, self.moving)))


class Folding:
    """Collects a stage's pieces, and postpones every affine map among them to the end.

    A piece seen through an affine map is again a piece, so all of them together cost what one does.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage, self.pending = stage, stage.enter
        self.rows: list[tuple[Floats, Floats, Floats]] = []

    def affine(self, matrix: Floats) -> None:
        """Apply a homogeneous matrix that keeps the parents, in local coordinates."""
        self.pending = matrix @ self.pending

    def pieces(self, w: Floats, a: Floats, b: Floats) -> None:
        """Apply pieces for unit time, in local coordinates. `w` has the moving axes alone."""
        kept, linear = self.stage.kept, self.pending[:-1, :-1]
        pulled = np.linalg.solve(linear[kept:, kept:], w.T).T.astype(np.float64)
        self.rows.append((pulled, a @ linear, b + a @ self.pending[:-1, -1]))

    def finish(self) -> Control:
        """The pieces and then the affine map, as a control on all of the user's coordinates."""
        stage, kept = self.stage, self.stage.kept
        total = stage.leave @ self.pending
        total[:kept] = np.eye(len(total))[:kept]
        last = blocks.affine(total[:-1, :-1], total[:-1, -1])
        rows = [(np.pad(w, ((0, 0), (kept, 0))), a, b) for w, a, b in self.rows]
        w, a, b = map(np.concatenate, zip(*rows, (last.w, last.a, last.b), strict=True))
        return Control(w, a, b).embedded(stage.axes, stage.dim)


def split(problem: Problem, count: int) -> list[Stage]:
    """The map's stages in the order in which they run, sampled at `count` points."""
    x, y, jacobian = _samples(problem, count)
    target = problem.target
    groups = [(target.parents(own), own) for own in target.blocks]
    if any(np.median(np.linalg.det(jacobian[:, own][:, :, own])) <= 0 for _, own in groups):
        # Two mirrored blocks make a half turn, which only both together can take.
        own = np.flatnonzero(~target.fixed)
        groups = [(target.parents(own), own)]
    return [_stage(x, y, jacobian, *group, detrend=True) for group in groups]


def whole(problem: Problem, count: int) -> Stage:
    """The map as one stage that ends in the coordinates it starts in, as a caller's path does."""
    return _stage(*_samples(problem, count), np.arange(0), np.arange(problem.dim), detrend=False)


def staged_family(
    method: str, dim: int, stages: list[Stage], spend: Callable[[int], Control], rate: float
) -> Family:
    """The controls of a `spend` whose budget leaves out the stages' affine maps."""
    overhead = sum(stage.overhead for stage in stages)

    def make(budget: int) -> Control:
        spare = budget - overhead
        control = spend(spare) if stages else Control.identity(dim)
        # An affine map that turned out to need rotations takes more than was set aside.
        while len(control) > budget:
            spare -= len(control) - budget
            if spare < 0:
                return concatenate(Folding(stage).finish() for stage in stages)
            control = spend(spare)
        return control

    return Family(method, make, rate, least=max(overhead, 1), start=overhead + 64 * len(stages))


def transform(matrix: Floats, points: Floats) -> Floats:
    """Apply a homogeneous matrix to rows."""
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def _samples(problem: Problem, count: int) -> tuple[Floats, Floats, Floats]:
    if problem.target.orientation < 0:
        raise NoPath(
            f"phi reverses orientation, as at x = {show(problem.target.probes[0])}, so no smooth "
            "path leads to it from the identity: use method='geometric'"
        )
    x = problem.density.draws(count, problem.seed)
    return x, problem.target(x), problem.target.jacobian(x)


def _stage(
    x: Floats, y: Floats, jacobian: Floats, parents: Integers, own: Integers, detrend: bool
) -> Stage:
    axes, kept = np.concatenate([parents, own]), len(parents)
    start, end = x[:, axes], np.hstack([x[:, parents], y[:, own]])
    widths = np.sqrt(12) * start.std(axis=0)
    leave = np.diag([*widths, 1.0])
    leave[:-1, -1] = start.mean(axis=0)
    enter = np.diag([*1 / widths, 1.0])
    enter[:-1, -1] = -start.mean(axis=0) / widths
    local = transform(enter, start)
    if detrend:
        leave[kept:-1] = _trend(local, y[:, own])
    linear = leave[kept:-1, :-1]
    slopes = jacobian[:, own][:, :, axes] * widths
    slopes[:, :, :kept] -= linear[:, :kept]
    images = transform(np.linalg.inv(leave), end)
    images[:, :kept] = local[:, :kept]
    local_slopes = np.linalg.inv(linear[:, kept:]) @ slopes
    return Stage(x.shape[1], axes, len(own), enter, leave, local, images, local_slopes)


def _trend(x: Floats, y: Floats) -> Floats:
    """The affine fit of `y` to centred `x`, or just its scale where the fit is nearly singular."""
    linear, moving = np.linalg.lstsq(x, y - y.mean(axis=0))[0].T, y.shape[1]
    own = linear[:, -moving:]
    rest = y - x[:, :-moving] @ linear[:, :-moving].T - y.mean(axis=0)
    if np.linalg.det(own) <= 0 or np.linalg.solve(own, rest.T).std() > 1:
        linear[:, -moving:] = np.diag(np.sqrt(12) * rest.std(axis=0))
    return np.column_stack([linear, y.mean(axis=0)])
