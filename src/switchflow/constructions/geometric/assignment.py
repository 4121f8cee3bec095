"""Pairing two clouds of points one to one, at little squared distance and in linear time."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from switchflow.arrays import Floats, Integers

_LEAF = 128


def assign(points: Floats, places: Floats, guides: tuple[Floats, Floats] | None = None) -> Integers:
    """A permutation that puts `places[result[k]]` near `points[k]`.

    Both clouds are halved at their medians down to leaves, and each leaf is solved exactly. A
    second pass over other leaves mends the seams.

    Args:
        guides: Other coordinates for the two clouds, in which to halve them. A cut should not cross
            a cloud twice, so a convex shape is best.
    """
    guide, other = guides or (points, places)
    # A slight turn of the axes breaks the ties of a grid, which would scatter along a cut.
    tilt = np.eye(points.shape[1]) + 1e-4 * np.sqrt(2) * np.tri(points.shape[1], k=-1)
    tilt += tilt.T
    partner = np.empty(len(points), np.int64)
    everyone = np.arange(len(points))
    for ours, theirs in _leaves(guide @ tilt, other @ tilt, everyone, everyone, 0.5):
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
