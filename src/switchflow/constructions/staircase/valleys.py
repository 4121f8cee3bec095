"""Cuts that split each conditional into single hills, and that move smoothly with the context.

Every valley is followed across the grid of contexts. Where it does not exist its cut stays near
where it was last seen, on a slope, where a cut does no harm.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.signal import find_peaks
from scipy.spatial.distance import cdist

from switchflow.arrays import Floats

# A valley that moves further than this between neighbouring contexts is taken for another one.
_REACH = 0.25


def find_cuts(heights: Floats, shares: Floats, places: Floats, depth: float) -> Floats:
    """For each context, the increasing levels of its distribution function at which to cut.

    Args:
        heights, shares: Each context's density in each cell, and the mass up to the cell's middle.
        places: The grid of contexts, (*shape, axes), in the unit cube.
        depth: Valleys shallower than this, in the square root of the density, are passed over.
    """
    shape = places.shape[:-1]
    places = places.reshape(len(heights), -1)
    unclaimed = [
        list(row[find_peaks(-root, prominence=depth)[0]])
        for root, row in zip(np.sqrt(heights), shares, strict=True)
    ]
    tracks = []
    for node in np.argsort([-len(valleys) for valleys in unclaimed], kind="stable"):
        while unclaimed[node]:
            tracks.append(_extended(_follow(int(node), unclaimed, shape), places, shape))
    return np.sort(np.reshape(tracks, (len(tracks), len(heights))).T)


def _follow(start: int, unclaimed: list[list[float]], shape: tuple[int, ...]) -> dict[int, float]:
    """Claim one valley at `start`, and its continuation at every node that it reaches."""
    track, queue = {start: unclaimed[start].pop()}, deque([start])
    while queue:
        node = queue.popleft()
        level = track[node]
        for other in _neighbours(node, shape):
            if other in track or not unclaimed[other]:
                continue
            nearest = min(unclaimed[other], key=lambda valley: abs(valley - level))
            rival = min((abs(valley - nearest) for valley in unclaimed[node]), default=_REACH)
            if abs(nearest - level) < min(rival, _REACH):
                unclaimed[other].remove(nearest)
                track[other] = nearest
                queue.append(other)
    return track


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
