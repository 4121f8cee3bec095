"""The flow of pieces whose biases are raised by offsets that differ from context to context.

A tile of points at one context takes its biases as numbers, and any other tile as lanes. Both add
the same terms in the same order, so a point gets the same bits whatever its neighbours are.
"""

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import inner, kernel
from switchflow.kernels.lanes import WIDTH, aligned_empty, load, splat, store
from switchflow.kernels.pairs import Pairs, flow_line, flow_tile_in_pairs
from switchflow.kernels.pieces import new_tile

# Gathering a tile of one offset costs as much as moving a tile through this many pieces.
_PIECES_PER_GATHER = 3


@kernel
def flow_at(
    pairs: Pairs, offsets: Floats, owners: Integers, points: Floats, moved: Floats, log_det: Floats
) -> None:
    """Move each of (d, n) points at the context that its owner numbers.

    `offsets` has shape (tiles, columns, lanes), with that many contexts in a tile.
    """
    (_, count, lanes), flat, index = offsets.shape, offsets.reshape(-1), np.uint64
    tile, gathered = new_tile(len(points)), aligned_empty(count * WIDTH, np.float64)
    raised, firsts = np.empty(len(pairs.biases)), np.empty(WIDTH, np.uint64)
    start, owner = 0, -1
    while start < len(owners):
        own = owners[start : start + WIDTH]
        alike = leading(own, 0)
        b, first = pairs.biases, own[0] // lanes * count * lanes + own[0] % lanes
        if alike == len(own) or alike * (len(b) + _PIECES_PER_GATHER * count) > WIDTH * len(b):
            if owner != own[0]:
                for k in range(len(b)):
                    pair = pairs.pairs[k >> 1]
                    offset = flat[index(first) + pair.columns[k & 1] * index(lanes)]
                    raised[k] = pair.factors[k & 1] * offset + b[k]
            owner, own, b, by_lane = own[0], own[:alike], raised, gathered[:0]
        elif lanes == WIDTH and own[0] % WIDTH == 0 and leading(own, 1) == len(own):
            by_lane = flat[first : first + count * WIDTH]
        else:
            for i in range(WIDTH):
                context = own[min(i, len(own) - 1)]
                firsts[i] = context // lanes * count * lanes + context % lanes
            for k in range(count):
                for i in range(WIDTH):
                    gathered[index(k * WIDTH + i)] = flat[firsts[i] + index(k * lanes)]
            by_lane = gathered
        span, stop = len(own), start + len(own)
        for j in range(len(points)):
            # Spare lanes would otherwise be moved again and again, and could overflow.
            store(tile, j * WIDTH, splat(0.0))
            _copy(points[j, start:], tile[j * WIDTH :], span)
        if len(points) == 1:
            flow_line(pairs, b, by_lane, tile, len(log_det) > 0)
        else:
            flow_tile_in_pairs(pairs, b, by_lane, tile, len(log_det) > 0)
        for j in range(len(points)):
            _copy(tile[j * WIDTH :], moved[j, start:], span)
        if len(log_det):
            _copy(tile[len(points) * WIDTH :], log_det[start:], span)
        start = stop


@kernel
def interpolated(table: Floats, nodes: Integers, weights: Floats) -> Floats:
    """Offsets with one context in a tile: for each, the sum of its `nodes`' weighted rows."""
    offsets = np.zeros((len(nodes), table.shape[1]))
    for i, own in enumerate(offsets):
        for corner in range(nodes.shape[1]):
            row, weight = table[nodes[i, corner]], weights[i, corner]
            for k in range(len(own)):
                own[k] += weight * row[k]
    return offsets.reshape(len(nodes), table.shape[1], 1)


@inner
def _copy(source: Floats, target: Floats, count: int) -> None:
    if count == WIDTH:
        store(target, 0, load(source, 0))
    else:
        for i in range(count):
            target[i] = source[i]


@inner
def leading(owners: Integers, step: int) -> int:
    """How many of the first owners go up in that step."""
    for i in range(len(owners)):
        if owners[i] != owners[0] + i * step:
            return i
    return len(owners)
