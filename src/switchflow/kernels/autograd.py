"""Rows of points through the training kernels in float64, a tile at a time, for PyTorch."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.gradient import Pieces, backward, forward
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import WIDTH, aligned_empty
from switchflow.kernels.pieces import new_tile, read_tile, write_tile


class Mixing(NamedTuple):
    """Offset k is `factor[k]` times source number `source[k]`. Consecutive pieces share one."""

    factor: Floats
    source: Integers


@kernel
def sweep(
    pieces: Pieces,
    mixing: Mixing,
    points: Floats,
    sources: Floats,
    owners: Integers,
    smoothing: float,
    ends: Floats,
    sources_grad: Floats,
) -> None:
    """Fill (n, d + 1) `ends` with each point, moved at its owner's `sources`, and its log det.

    Unless `sources_grad` is empty, they hold the gradients of those, and get the points' instead.
    Going forward again is quicker than keeping every z in memory.
    """
    (factor, source), tile, grad = mixing, new_tile(points.shape[1]), new_tile(points.shape[1])
    x, x_grad = tile.reshape(-1, WIDTH), grad.reshape(-1, WIDTH)
    offsets = aligned_empty(2 * len(source) * WIDTH, np.float64).reshape(2, -1, WIDTH)
    z = aligned_empty(len(pieces.b) * WIDTH, np.float64)
    for start in range(0, len(points), WIDTH):
        own, rows = owners[start : start + WIDTH], ends[start : start + WIDTH]
        for k in range(len(source)):
            for i in range(WIDTH):
                offsets[0, k, i] = factor[k] * sources[own[min(i, len(own) - 1)], source[k]]
        read_tile(tile, points[start : start + WIDTH])
        forward(pieces, offsets[0], x[:-1], x[-1], z)
        if len(sources_grad):
            read_tile(grad, rows)
            offsets[1] = 0.0
            backward(pieces, z, x[:-1], x_grad[:-1], x_grad[-1], smoothing, offsets[1])
            for k in range(len(source)):
                for i in range(len(own)):
                    sources_grad[own[i], source[k]] += factor[k] * offsets[1, k, i]
        write_tile(grad if len(sources_grad) else tile, rows, z[:0])
