"""Folding the flow's line onto an interval: in mirrors at its ends, or round a circle.

The flow has a density q on the whole line. Folded, the density at u is the sum of q over the
images of u, the points that fold onto it. So it is bounded, and nothing piles up at an end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.bijections import Array, hyperbolic
from switchflow.sampler.noise import squared_lengths

# Training takes a value across an end with odds that fall by e in this many of the fold's widths.
_OVERSHOOT = 1.2
# In widths beyond an end: how far training takes a value, and how far an image usually counts.
_TRAINED, _COUNTED = 12, 14
# The flow has no mass this far beyond an end, at any context. Columns have unit spread here.
_OUT_OF_REACH = 30.0
# Noise is unlikely if its squared length is this many standard deviations above its mean.
_UNLIKELY = 3
# With more targets than this near an end, images below that share of the density are merged.
_EXACT_TARGETS = 2
_MINOR_SHARE = 0.02
_MAX_EXPONENT = 100.0


@dataclass(frozen=True)
class Mirror:
    """Reflects a point that is d beyond `low` or `high` to width asinh(d / width) inside it.

    Near the end the mirror is flat. Further out it curves, so that a context which sends the flow
    far beyond an end gets draws near that end, and not deep in the interval.
    """

    low: float | None
    high: float | None
    width: float

    @property
    def sides(self) -> list[int]:
        """The images that a point has: across the low end (1) and across the high one (-1)."""
        return [side for side, end in ((1, self.low), (-1, self.high)) if end is not None]

    @property
    def reach(self) -> float:
        """How far beyond an end the flow has mass that matters, at a usual context."""
        return _COUNTED * self.width

    def image(self, xp: Any, u: Array, side: Array) -> tuple[Array, Array]:
        """Each point's image on that side, and the log of the size of its derivative."""
        end = (self.low or 0.0) * (1 + side) / 2 + (self.high or 0.0) * (1 - side) / 2
        depth = xp.clip((u - end) / self.width, -_MAX_EXPONENT, _MAX_EXPONENT)
        return end - self.width * hyperbolic(xp).sinh(depth), xp.log(xp.cosh(depth))

    def depth_of(self, beyond: float) -> float:
        """How far inside an end a point lies whose image is that far beyond it."""
        return float(self.width * np.arcsinh(beyond / self.width))

    def onto(self, xp: Any, u: Array) -> Array:
        """The point of the interval that each u folds onto."""
        end = xp.clip(u, self.low, self.high)
        return end - self.width * hyperbolic(xp).asinh((u - end) / self.width)


@dataclass(frozen=True)
class Wrap:
    """Joins `high` to `low`, in a circle. Its methods are those of `Mirror`."""

    low: float
    high: float
    width: float

    @property
    def sides(self) -> list[int]:
        return [1, -1, 2, -2, 3, -3]

    @property
    def reach(self) -> float:
        # Nothing curves here, so what the flow leaks lands as far inside as it went beyond.
        return 2.0

    def image(self, xp: Any, u: Array, side: Array) -> tuple[Array, Array]:
        return u + side * (self.high - self.low), xp.zeros_like(u)

    def depth_of(self, beyond: float) -> float:
        return beyond

    def onto(self, xp: Any, u: Array) -> Array:
        middle = (self.low + self.high) / 2
        return middle + remainder(xp, u - middle, self.high - self.low)


def remainder(xp: Any, x: Array, period: float) -> Array:
    """x less the nearest multiple of the period."""
    return x - period * xp.round(x / period)


class Images(NamedTuple):
    """Points that fold onto some rows. The folded density of a row is the sum of its `log_terms`.

    Attributes:
        sides: Which image each coordinate of a point is; 0 for the row's own value.
        log_slope: The log Jacobian from the row to the point.
        log_density: The flow's density at the point, times that Jacobian.
        log_terms: The same, and more where the point stands for lesser images too.
    """

    rows: Integers
    sides: Array
    log_slope: Floats
    log_density: Floats
    log_terms: Floats

    def only(self, chosen: Integers) -> "Images":
        """A copy of some of the points."""
        return Images._make(array.take(chosen, axis=0) for array in self)

    def log_sums(self, count: int) -> Floats:
        """The log of the folded density of each of `count` rows, whose own terms come first."""
        sums = self.log_terms[:count].copy()
        np.logaddexp.at(sums, self.rows[count:], self.log_terms[count:])
        return sums


LogDensity = Callable[[Floats, Integers], Floats]
"""The flow's log density at some points, each at the context of the row with that number."""


class Folds:
    """The folds of all the targets, by coordinate, applied to (n, d) points of the flow's side."""

    def __init__(self, folds: Mapping[int, Mirror | Wrap]) -> None:
        self.by_column = dict(folds)

    def __bool__(self) -> bool:
        return bool(self.by_column)

    def fold(self, u: Floats) -> Floats:
        """The points, each taken into its intervals."""
        u = u.copy(order="F") if self else u
        for j, fold in self.by_column.items():
            if len(beyond := np.flatnonzero(_depth(fold, u[:, j]) < 0)):
                u[beyond, j] = fold.onto(np, u[beyond, j])
        return u

    def unfold(self, u: Floats, rng: np.random.Generator) -> Floats:
        """Move points to their images at random, in place, and return the log of their weights.

        The odds fall exponentially with the image's distance from the end. So the moved rows have a
        density without a step there, and it folds onto theirs exactly.
        """
        log_weights = np.zeros(len(u))
        for j, fold in self.by_column.items():
            reach = fold.depth_of(_TRAINED * fold.width)
            values = u[near := np.flatnonzero(_depth(fold, u[:, j]) < reach), j]
            images, log_slopes = fold.image(np, values, _nearest_side(fold, values))
            log_odds = log_slopes + _depth(fold, images) / (_OVERSHOOT * fold.width)
            odds = np.exp(log_odds)
            moves = rng.random(len(near)) * (1 + odds) < odds
            log_weights[near] += np.log1p(odds) + moves * (log_slopes - log_odds)
            u[near[moves], j] = images[moves]
        return log_weights

    def near(self, u: Floats, z: Floats) -> Mask:
        """For each fold and each point of noise z, whether its images there are counted.

        They are if they lie where training put rows. For a single target, or for a point so
        unlikely that a far image may outweigh it, they are if the flow can reach them at all.
        """
        dim, near = u.shape[1], np.empty((len(self.by_column), len(u)), dtype=bool)
        all_count = (dim == 1) | (squared_lengths(z) > dim + _UNLIKELY * np.sqrt(2 * dim))
        for i, (j, fold) in enumerate(self.by_column.items()):
            usual, most = fold.depth_of(fold.reach), fold.depth_of(_OUT_OF_REACH)
            depth = _depth(fold, u[:, j])
            near[i] = (depth < usual) | (all_count & (depth < most))
        return near

    def log_density(self, u: Floats, z: Floats, own: Floats, at: LogDensity) -> Floats:
        """The folded density of points of noise z, in place of the flow's `own`."""
        near = self.near(u, z)
        if len(rows := np.flatnonzero(near.any(axis=0))):
            images = self.images(
                u.take(rows, axis=0), near[:, rows], own[rows], lambda v, i: at(v, rows[i])
            )
            own[rows] = images.log_sums(len(rows))
        return own

    def images(self, u: Floats, near: Mask, log_density: Floats, at: LogDensity) -> Images:
        """The images that carry the folded density of points, at which the flow has that one.

        One target gets all its images. Of several, each gets its nearest, if that is `near`.
        """
        (count, dim), far = u.shape, u.copy()
        unmoved = np.zeros(u.shape, np.int8), np.zeros(count)
        found = Images(np.arange(count), *unmoved, log_density.copy(), log_density.copy())
        if dim == 1:
            fold = self.by_column[0]
            old, sides = (
                found.only(np.tile(found.rows, len(fold.sides))),
                np.repeat(fold.sides, count),
            )
            points, log_slopes = fold.image(np, u[old.rows, 0], sides)
            return _joined(found, _across(old, sides[:, None], points[:, None], log_slopes, at))
        exact, totals = near.sum(axis=0) <= _EXACT_TARGETS, log_density.copy()
        nearest, log_slopes = np.zeros(count, np.int8), np.zeros(count)
        for (j, fold), is_near in zip(self.by_column.items(), near, strict=True):
            if not len(rows := np.flatnonzero(is_near)):
                continue
            nearest[rows] = sides = _nearest_side(fold, values := u[rows, j])
            far[rows, j], log_slopes[rows] = fold.image(np, values, sides)
            old = found.only(parents := np.flatnonzero(is_near[found.rows]))
            taken = old.sides.copy()
            taken[:, j] = nearest[old.rows]
            points = np.where(taken, far.take(old.rows, axis=0), u.take(old.rows, axis=0))
            new = _across(old, taken, points, log_slopes[old.rows], at)
            np.logaddexp.at(totals, new.rows, new.log_terms)
            share = np.minimum(old.log_terms, new.log_terms) - totals[new.rows]
            found = _grown(found, parents, new, exact[new.rows] | (share > np.log(_MINOR_SHARE)))
        return found


def _across(
    old: Images, sides: Array, points: Floats, log_slopes: Floats, at: LogDensity
) -> Images:
    """The images one step on from `old`, at those points. The step has those log slopes."""
    log_slope = log_slopes + old.log_slope
    density = at(points, old.rows) + log_slope
    return Images(old.rows, sides, log_slope, density, density + (old.log_terms - old.log_density))


def _grown(found: Images, parents: Integers, new: Images, apart: Mask) -> Images:
    """Add the new images that stay `apart`. Any other merges with its parent, at the denser one.

    So k targets near an end take fewer than k / _MINOR_SHARE evaluations, not 2^k.
    """
    merged = np.flatnonzero(~apart)
    both = np.logaddexp(found.log_terms[parents[merged]], new.log_terms[merged])
    denser = merged[new.log_density[merged] > found.log_density[parents[merged]]]
    for old, values in zip(found, new, strict=True):
        old[parents[denser]] = values[denser]
    found.log_terms[parents[merged]] = both
    return _joined(found, new.only(np.flatnonzero(apart)))


def _joined(first: Images, second: Images) -> Images:
    return Images._make(map(np.concatenate, zip(first, second, strict=True)))


def ends(fold: Mirror | Wrap) -> tuple[float, float]:
    """The fold's interval, with an infinity where it is open."""
    return -np.inf if fold.low is None else fold.low, np.inf if fold.high is None else fold.high


def _depth(fold: Mirror | Wrap, u: Floats) -> Floats:
    """How far inside the nearest end each value lies."""
    low, high = ends(fold)
    return np.minimum(u - low, high - u)


def _nearest_side(fold: Mirror | Wrap, u: Floats) -> Floats:
    low, high = ends(fold)
    return np.where(u - low < high - u, 1.0, -1.0)
