"""Cuts that split each conditional into single hills, and that move smoothly with the context.

Every valley is followed across the grid of contexts. Where it does not exist its cut stays near
where it was last seen, on a slope, where a cut does no harm.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.signal import find_peaks
from scipy.spatial.distance import cdist

from switchflow.arrays import Floats

# A valley that moves further than this between neighbouring contexts is taken for another one.
_REACH = 0.35


def find_cuts(
    heights: Floats, shares: Floats, middles: Floats, places: Floats, depth: float
) -> Floats:
    """For each context, the increasing levels of its distribution function at which to cut.

    Args:
        heights, shares, middles: For each context and cell: the density, the mass up to the cell's
            middle, and that middle.
        places: The grid of contexts, (*shape, axes), in the unit cube.
        depth: Valleys shallower than this, in the square root of the density, are passed over.
    """
    shape, places = places.shape[:-1], places.reshape(len(heights), -1)
    cells = [find_peaks(-root, prominence=depth)[0] for root in np.sqrt(heights)]
    valleys = [np.column_stack([shares[i, at], middles[i, at]]) for i, at in enumerate(cells)]
    unclaimed = [set(range(len(at))) for at in cells]
    cuts = []
    for node in sorted(range(len(cells)), key=lambda node: -len(cells[node])):
        while unclaimed[node]:
            cuts.append(_extended(_follow(node, valleys, unclaimed, shape), places, shape))
    return np.sort(np.reshape(cuts, (len(cuts), len(heights))).T)


def _follow(
    start: int, valleys: list[Floats], unclaimed: list[set[int]], shape: tuple[int, ...]
) -> dict[int, float]:
    """Claim one valley at `start` and its continuation at each node it reaches: their levels."""
    track, queue = {start: unclaimed[start].pop()}, deque([start])
    while queue:
        node = queue.popleft()
        for other in _neighbours(node, shape):
            if other in track or not unclaimed[other]:
                continue
            # All valleys are matched at once, since two may move further than they are apart.
            distances = cdist(valleys[node], valleys[other], "sqeuclidean")
            match = dict(zip(*linear_sum_assignment(distances), strict=True)).get(track[node], -1)
            if match in unclaimed[other] and distances[track[node], match] < _REACH**2:
                unclaimed[other].remove(match)
                track[other] = match
                queue.append(other)
    return {node: valleys[node][valley, 0] for node, valley in track.items()}


def _extended(track: dict[int, float], places: Floats, shape: tuple[int, ...]) -> Floats:
    """The track at every node: elsewhere, a mean of its rim weighted by inverse distance."""
    levels = np.empty(len(places))
    rim = [node for node in track if any(other not in track for other in _neighbours(node, shape))]
    if rim:
        weights = (cdist(places, places[rim], "sqeuclidean") + 1e-30) ** -2
        levels[:] = weights @ [track[node] for node in rim] / weights.sum(axis=1)
    levels[list(track)] = list(track.values())
    return levels


def _neighbours(node: int, shape: tuple[int, ...]) -> Iterator[int]:
    stride = 1
    for size in reversed(shape):
        index = node // stride % size
        if index > 0:
            yield node - stride
        if index < size - 1:
            yield node + stride
        stride *= size
