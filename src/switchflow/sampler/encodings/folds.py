"""Folding the flow's line onto an interval: in mirrors at its ends, or round a circle.

The flow has a density q on the whole line. Folded, the density at u is the sum of q over the
images of u, the points that fold onto it. So it is bounded, and nothing piles up at an end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.bijections import Array

# Training takes a value across an end with odds that fall by e in this share of the fold's width.
_OVERSHOOT = 0.6
# Training leaves nothing further than this many widths beyond an end.
_TRAINED_WIDTHS = 6
# Images this far beyond an end are passed over. Columns have unit spread here.
_FAR = 2.0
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

    def image(self, xp: Any, u: Array, side: Array) -> tuple[Array, Array]:
        """Each point's image on that side, and the log of the size of its derivative."""
        end = (self.low or 0.0) * (1 + side) / 2 + (self.high or 0.0) * (1 - side) / 2
        depth = xp.clip((u - end) / self.width, -_MAX_EXPONENT, _MAX_EXPONENT)
        return end - self.width * xp.sinh(depth), xp.log(xp.cosh(depth))

    def depth_of(self, beyond: float) -> float:
        """How far inside an end a point lies whose image is that far beyond it."""
        return float(self.width * np.arcsinh(beyond / self.width))

    def onto(self, xp: Any, u: Array) -> Array:
        """The point of the interval that each u folds onto."""
        end = xp.clip(u, self.low, self.high)
        return end - self.width * xp.asinh((u - end) / self.width)


@dataclass(frozen=True)
class Wrap:
    """Joins `high` to `low`, in a circle. Its methods are those of `Mirror`."""

    low: float
    high: float
    width: float

    @property
    def sides(self) -> list[int]:
        return [1, -1, 2, -2, 3, -3]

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
    points: Floats
    sides: Floats
    log_slope: Floats
    log_density: Floats
    log_terms: Floats

    def only(self, chosen: np.ndarray) -> "Images":
        """A copy of some of the points."""
        return Images._make(array[chosen] for array in self)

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
            reach = fold.depth_of(_TRAINED_WIDTHS * fold.width)
            values = u[near := np.flatnonzero(_depth(fold, u[:, j]) < reach), j]
            images, log_slopes = fold.image(np, values, _nearest_side(fold, values))
            log_odds = log_slopes + _depth(fold, images) / (_OVERSHOOT * fold.width)
            odds = np.exp(log_odds)
            moves = rng.random(len(near)) * (1 + odds) < odds
            log_weights[near] += np.log1p(odds) + moves * (log_slopes - log_odds)
            u[near[moves], j] = images[moves]
        return log_weights

    def images(self, u: Floats, z: Floats, log_density: Floats, at: LogDensity) -> Images:
        """The images that carry the folded density of points, of noise z and that flow's density.

        One target gets all its images. Of several, each gets its nearest, and only if that is not
        far or the row is so unlikely that even a far image may outweigh it.
        """
        count, dim = u.shape
        own = Images(np.arange(count), u, np.zeros(u.shape), np.zeros(count), *[log_density] * 2)
        if dim == 1:
            fold = self.by_column[0]
            copies, sides = (
                own.only(np.tile(own.rows, len(fold.sides))),
                np.repeat(fold.sides, count),
            )
            return _joined(own, _across(copies, 0, fold, sides, at))
        unlikely = np.einsum("ij,ij->i", z, z) > dim + _UNLIKELY * np.sqrt(2 * dim)
        near = {
            j: unlikely | (_depth(fold, u[:, j]) < fold.depth_of(_FAR))
            for j, fold in self.by_column.items()
        }
        exact = np.sum(list(near.values()), axis=0) <= _EXACT_TARGETS
        found, totals = own.only(own.rows), log_density.copy()
        for j, fold in self.by_column.items():
            if len(parents := np.flatnonzero(near[j][found.rows])):
                old = found.only(parents)
                new = _across(old, j, fold, _nearest_side(fold, old.points[:, j]), at)
                np.logaddexp.at(totals, new.rows, new.log_terms)
                share = np.minimum(old.log_terms, new.log_terms) - totals[new.rows]
                apart = exact[new.rows] | (share > np.log(_MINOR_SHARE))
                found = _grown(found, parents, new, apart)
        return found


def _across(old: Images, j: int, fold: Mirror | Wrap, sides: Array, at: LogDensity) -> Images:
    """The points with coordinate j taken to its images on those sides."""
    points, taken = old.points.copy(), old.sides.copy()
    (points[:, j], log_slope), taken[:, j] = fold.image(np, points[:, j], sides), sides
    log_slope = log_slope + old.log_slope
    density = at(points, old.rows) + log_slope
    terms = density + (old.log_terms - old.log_density)
    return Images(old.rows, points, taken, log_slope, density, terms)


def _grown(found: Images, parents: Integers, new: Images, apart: Mask) -> Images:
    """Add the new images that stay `apart`. Any other merges with its parent, at the denser one.

    So k targets near an end take fewer than k / _MINOR_SHARE evaluations, not 2^k.
    """
    both = np.logaddexp(found.log_terms[parents], new.log_terms)
    denser = ~apart & (new.log_density > found.log_density[parents])
    for old, values in zip(found, new, strict=True):
        old[parents[denser]] = values[denser]
    found.log_terms[parents[~apart]] = both[~apart]
    return _joined(found, new.only(apart))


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
