"""Finding separate clusters: a tree of empty slabs, each of which cuts a set of rows in two."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.train.regression import principal_axes, regress

_MOST_CLUSTERS = 256
_SEARCHED_ROWS = 2_048
_DIRECTIONS = 48
# The rows over which a density is measured, and so the fewest that make a cluster.
_WINDOW = 8
# A slab counts as empty if it would hold this many rows at the lower of the peak densities on its
# two sides. The widest gap in a sample with one mode reaches about half of that.
_MISSING_ROWS = 100
# With more context columns, a regression across clusters is too slow for what it may find.
_MOST_REGRESSORS = 64
_REGRESSED_ROWS = 5_000


@dataclass(frozen=True)
class Split:
    """No row has `normal @ x` within `margin` of `threshold`. A side that is None is a cluster."""

    normal: Floats
    threshold: float
    margin: float
    below: "Split | None" = None
    above: "Split | None" = None


class Clusters(NamedTuple):
    """The `rows` of each cluster, and the (context, target) slopes at which they all `drift`."""

    rows: list[Integers]
    drift: Floats


def find_clusters(points: Floats) -> Split | None:
    """The tree that separates the points' clusters, or None if they form one, or too many."""
    rng, budget = np.random.default_rng(0), iter(range(_MOST_CLUSTERS))

    def grow(rows: Floats) -> Split | None:
        some = rows[:: 1 + len(rows) // _SEARCHED_ROWS]
        # Copies of a row are no cluster.
        cut = _emptiest_slab(some[np.unique(some.sum(axis=1), return_index=True)[1]], rng)
        if cut is None or next(budget, None) is None:
            return None
        above = rows @ cut.normal > cut.threshold
        return Split(cut.normal, cut.threshold, cut.margin, grow(rows[~above]), grow(rows[above]))

    tree = grow(points)
    return None if next(budget, None) is None else tree


def members(tree: Split | None, points: Floats, rows: Integers | None = None) -> Iterator[Integers]:
    """The rows of each cluster, from the lowest leaf to the highest."""
    rows = np.arange(len(points)) if rows is None else rows
    if tree is None:
        yield rows
        return
    above = points[rows] @ tree.normal > tree.threshold
    yield from members(tree.below, points, rows[~above])
    yield from members(tree.above, points, rows[above])


def moving_clusters(u: Floats, contexts: Floats, weights: Floats) -> Iterator[Clusters]:
    """What is found if the context chooses among clusters, and if it carries all of them along."""
    width = contexts.shape[1]
    guesses = [np.zeros((width, u.shape[1]))]
    if 0 < width <= _MOST_REGRESSORS:
        some = np.arange(len(u))[:_REGRESSED_ROWS]
        guesses.append(_drift(u[some], contexts[some], weights[some], [some]))
    for drift in guesses:
        # Better slopes show more clusters, which give better slopes.
        for _ in range(3 if width else 1):
            if not (tree := find_clusters(still := u - contexts @ drift)):
                break
            drift = _drift(u, contexts, weights, rows := list(members(tree, still)))
        else:
            yield Clusters(rows, drift)


def _drift(u: Floats, contexts: Floats, weights: Floats, clusters: list[Integers]) -> Floats:
    """The slopes of a regression on the context within the clusters."""
    shares = weights / weights.sum()
    centred = np.hstack([u, contexts])
    for rows in clusters:
        centred[rows] -= np.average(centred[rows], axis=0, weights=weights[rows])
    values, design = np.hsplit(centred * np.sqrt(shares)[:, None], [u.shape[1]])
    return regress(design, values, 1 / (shares @ shares))


def _emptiest_slab(points: Floats, rng: np.random.Generator) -> Split | None:
    """The best cut across the axes, and across directions that point at rows once whitened."""
    count, dim = points.shape
    if count < 2 * _WINDOW:
        return None
    normals = np.eye(dim)
    if dim > 1:
        centred = points - points.mean(axis=0)
        variances, axes = principal_axes(centred)
        towards = np.subtract(*centred[rng.integers(count, size=(2, _DIRECTIONS))])
        towards = towards[towards.any(axis=1)] @ (axes / variances) @ axes.T
        normals = np.vstack([normals, towards / np.linalg.norm(towards, axis=1, keepdims=True)])
    line = np.sort(normals @ points.T)
    spans = line[:, _WINDOW - 1 :] - line[:, : 1 - _WINDOW]
    # Tied values are rounding, and have no density.
    spans[spans < 1e-9] = np.inf
    below = np.minimum.accumulate(spans, axis=1)[:, :-_WINDOW]
    above = np.minimum.accumulate(spans[:, ::-1], axis=1)[:, ::-1][:, _WINDOW:]
    gaps = np.diff(line)[:, _WINDOW - 1 : count - _WINDOW]
    missing = _WINDOW * gaps / np.maximum(below, above)
    best, place = np.unravel_index(missing.argmax(), missing.shape)
    if missing[best, place] < _MISSING_ROWS:
        return None
    margin = float(gaps[best, place]) / 2
    return Split(normals[best], float(line[best, place + _WINDOW - 1]) + margin, margin)
