"""The control that merges separate clusters into one standard normal cloud.

Gradient steps do not find it: a piece acts on a whole half-space, and so moves many clusters at
once. It is built in three stages, each of them triangular.

1. Each split shifts the clusters above it along one axis, until they stand in a row.
2. Each has a slab of that axis to itself, so `along_axis` acts on each one separately. It spreads
   them along every other axis too, and then standardises each, one coordinate after another.
3. The slabs close up, and each takes its cluster's share of a standard normal.

The space between the clusters keeps next to no mass, whatever the network goes on to learn.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from switchflow.arrays import Floats
from switchflow.flow.blocks import along_axis
from switchflow.flow.control import Control, concatenate
from switchflow.train.clusters import Split, members

# A standardised cluster is followed out to this normal score, and the next stands this far off.
_REACH, _PITCH = 8.0, 20.0
# The normal scores at which a slab is closed up. What lies beyond them is left between clusters.
_SCORES = np.linspace(-3.6, 3.6, 17)
_LEAST_SPREAD = 1e-7


class _Coordinate(NamedTuple):
    """One coordinate of a centred cluster: the `slopes` of later ones on it, and its own shape."""

    slopes: Floats
    knots: Floats
    scores: Floats


def merging(tree: Split, points: Floats, weights: Floats) -> tuple[Control, Floats]:
    """The control for the clusters of `tree`, and each coordinate's typical spread within them."""
    spreads = np.median([points[rows].std(axis=0) for rows in members(tree, points)], axis=0)
    order = np.argsort(spreads, kind="stable")
    first, axes = int(order[0]), np.eye(len(order))
    tree = _leaning(tree, points, first)
    clusters = list(members(tree, points))
    centres = np.array([np.average(points[rows], 0, weights[rows]) for rows in clusters])
    shapes = [
        _coordinates(points[rows] - centre, weights[rows], order)
        for rows, centre in zip(clusters, centres, strict=True)
    ]
    # Where each cluster stands along each axis once all have been set apart, clear of the next.
    pitches = 3 * np.array([max(abs(s[j].knots).max() for s in shapes) for j in range(len(axes))])
    pitches[first] = max(pitches[first] + np.ptp(points[:, first]), _clearance(tree, points, first))
    ranks = np.arange(len(clusters))[:, None]
    places = ranks * pitches + centres * axes[first]

    stages = _in_a_row(tree, first, pitches[first], 0)
    for j in map(int, order):
        moves = (places - centres) * (1 - axes[j]) * (j == first)
        knots, images = [], []
        for rank, (slopes, own, scores) in enumerate(shape[j] for shape in shapes):
            knots.append(places[rank, j] + own)
            image = np.outer(rank * _PITCH + scores, axes[j]) - np.outer(own, slopes)
            images.append(image + moves[rank])
        stages.append(along_axis(np.concatenate(knots), np.vstack(images), axis=j))
    shares = np.array([weights[rows].sum() for rows in clusters]) + 0.1 * weights.mean()
    stages.append(_closed_up(shares / shares.sum(), first, len(axes)))
    return concatenate(stages), np.maximum(spreads, _LEAST_SPREAD)


def _leaning(tree: Split, points: Floats, axis: int) -> Split:
    """The same cuts, each turned within its margin so that its upper side lies up the axis."""
    side, middle = (1 if tree.normal[axis] >= 0 else -1), points[:, axis].mean()
    tilt = max(tree.margin / (4 * np.ptp(points[:, axis])) - abs(tree.normal[axis]), 0.0)
    normal = side * tree.normal + tilt * np.eye(len(tree.normal))[axis]
    below, above = (s and _leaning(s, points, axis) for s in (tree.below, tree.above)[::side])
    return Split(normal, side * tree.threshold + tilt * middle, tree.margin / 4, below, above)


def _clearance(tree: Split | None, points: Floats, axis: int) -> float:
    """A shift along the axis that takes all the points well past each cut."""
    if tree is None:
        return 0.0
    own = 2 * np.ptp(points @ tree.normal) / tree.normal[axis]
    return max(own, *(_clearance(side, points, axis) for side in (tree.below, tree.above)))


def _in_a_row(tree: Split | None, axis: int, pitch: float, rank: int) -> list[Control]:
    """A shift by `pitch` above each cut, as in Lemma 2.4(2). `rank` clusters stand before these."""
    if tree is None:
        return []
    lean, width = tree.normal[axis], 2 * tree.margin
    start = tree.threshold - tree.margin + lean * pitch * rank
    w = np.log1p(lean * pitch / width) / lean * np.eye(len(tree.normal))[axis]
    shift = Control([w, -w], [tree.normal] * 2, [-start, -start - width - lean * pitch])
    below = _in_a_row(tree.below, axis, pitch, rank)
    return [shift, *below, *_in_a_row(tree.above, axis, pitch, rank + len(below) + 1)]


def _closed_up(shares: Floats, axis: int, dim: int) -> Control:
    """From standard normal clusters on the diagonal to slices of one standard normal."""
    places = _PITCH * np.arange(len(shares))[:, None]
    images = np.repeat(-places, len(_SCORES), axis=0) * np.ones(dim)
    images[:, axis] = ndtri(np.cumsum(shares)[:, None] - np.outer(shares, ndtr(-_SCORES))).ravel()
    return along_axis((places + _SCORES).ravel(), images, axis=axis)


def _coordinates(centred: Floats, weights: Floats, order: np.ndarray) -> dict[int, _Coordinate]:
    """Gram-Schmidt in that order, with only the slopes that BIC believes, away from stray rows."""
    shares = weights / weights.sum()
    rows, coordinates = 1 / (shares @ shares), {}
    distances = abs(centred - np.median(centred, axis=0))
    core = shares * (distances <= 6 * np.median(distances, axis=0)).all(axis=1)
    core = core / core.sum() if np.count_nonzero(core) > len(core) / 2 else shares
    for step, j in enumerate(map(int, order)):
        offsets = centred - core @ centred
        variances, cross = core @ offsets**2 + _LEAST_SPREAD**2, (core * offsets[:, j]) @ offsets
        gains = -(rows - 3) * np.log1p(-(cross**2) / (variances * variances[j]) * (1 - 1e-12))
        taken = gains > np.log(rows * len(order) ** 2)
        taken[order[: step + 1]] = False
        slopes = taken * cross / variances[j]
        coordinates[j] = _Coordinate(slopes, *_normal_scores(centred[:, j], shares, rows))
        centred = centred - np.outer(centred[:, j], slopes)
    return coordinates


def _normal_scores(values: Floats, shares: Floats, rows: float) -> tuple[Floats, Floats]:
    """Knots and their scores: those of a Gaussian, or the values' quantiles if BIC prefers them."""
    spread = max(float(np.sqrt(shares @ values**2)), _LEAST_SPREAD) * (1 + 2 / rows)
    reach = np.array([-_REACH, _REACH])
    order = np.argsort(values)
    scores = np.linspace(-1, 1, 3 + int(2 * rows**0.25)) * -ndtri(0.5 / (rows + 1))
    knots = np.interp(ndtr(scores), np.cumsum(shares[order]) - shares[order] / 2, values[order])
    slopes = np.diff(knots) / np.diff(scores)
    if slopes.min() > _LEAST_SPREAD:
        log_slopes = np.log(slopes / spread)[np.searchsorted(knots[1:-1], values)]
        squares = (values / spread) ** 2 - np.interp(values, knots, scores) ** 2
        if rows * shares @ (squares - 2 * log_slopes) > len(knots) * np.log(rows + 1):
            ends = knots[[0, -1]] + slopes[[0, -1]] * (reach - scores[[0, -1]])
            return np.r_[ends[0], knots[1:-1], ends[1]], np.r_[-_REACH, scores[1:-1], _REACH]
    return spread * reach, reach
