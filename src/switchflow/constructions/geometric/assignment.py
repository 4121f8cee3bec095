"""Pairing two clouds of points one to one, at little squared distance and in linear time."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from switchflow.arrays import Floats, Integers

_LEAF = 256


def assign(points: Floats, places: Floats, guides: tuple[Floats, Floats] | None = None) -> Integers:
    """A permutation that puts `places[result[k]]` near `points[k]`, both about a unit apart.

    Both clouds are halved at their medians down to leaves, and each leaf is solved exactly. A
    second pass over other leaves mends the seams.

    Args:
        guides: Other coordinates for the two clouds, in which to halve them. A cut should not cross
            a cloud twice, so a convex shape is best.
    """
    guide, other = guides or (points, places)
    # An even jitter of one cell shares out a grid's ties along the whole of a cut.
    jitter = qmc.Halton(points.shape[1], scramble=False).random(len(points)) - 0.5
    partner = np.empty(len(points), np.int64)
    everyone = np.arange(len(points))
    for ours, theirs in _leaves(guide + jitter, other + jitter, everyone, everyone, 0.5):
        partner[ours] = theirs[_best(points[ours], places[theirs])]
    middles = points + places[partner]
    for ours, _ in _leaves(middles, middles, everyone, everyone, 0.41):
        partner[ours] = partner[ours][_best(points[ours], places[partner[ours]])]
    return partner


def _leaves(
    first: Floats, second: Floats, ours: Integers, theirs: Integers, share: float
) -> Iterator[tuple[Integers, Integers]]:
    if len(ours) <= _LEAF:
        yield ours, theirs
        return
    axis, cut = first[ours].var(axis=0).argmax(), int(share * len(ours))
    ours = ours[np.argpartition(first[ours, axis], cut)]
    theirs = theirs[np.argpartition(second[theirs, axis], cut)]
    yield from _leaves(first, second, ours[:cut], theirs[:cut], share)
    yield from _leaves(first, second, ours[cut:], theirs[cut:], share)


def _best(points: Floats, places: Floats) -> Integers:
    return linear_sum_assignment(cdist(points, places, "sqeuclidean"))[1]
