"""The flow of pieces whose biases depend on a context.

Both routes add the same terms in the same order, so a point gets the same bits from either.
"""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import WIDTH
from switchflow.kernels.pairs import Pairs, flow_tile_in_pairs
from switchflow.kernels.pieces import flow_planar_tile, new_tile, read_tile, write_tile
from switchflow.kernels.units import Hinges, bend, fill_tile


class Dense(NamedTuple):
    """The affine map v -> v @ weight + bias, with the weight's rows cut down to their bands.

    A row (j, first, start, stop) of `bands` says that input j feeds the outputs from `first` on,
    with the weights `values[start:stop]`.
    """

    bands: Integers
    values: Floats
    bias: Floats


def compile_dense(weight: Floats, bias: Floats) -> Dense:
    """Lay an affine map out for the kernels, without the zeros at the ends of its rows."""
    reads = np.flatnonzero(weight.any(axis=1))
    if len(reads) == 0:
        return Dense(np.empty((0, 4), dtype=np.int64), np.empty(0), np.array(bias))
    used = weight[reads] != 0
    first, last = used.argmax(axis=1), len(bias) - used[:, ::-1].argmax(axis=1)
    stops, outputs = np.cumsum(last - first), np.arange(len(bias))
    values = weight[reads][(first[:, None] <= outputs) & (outputs < last[:, None])]
    bands = np.column_stack([reads, first, stops - (last - first), stops])
    return Dense(bands, values, np.array(bias))


@kernel
def _apply(dense: Dense, inputs: Floats, out: Floats) -> None:
    bands, values = dense.bands, dense.values
    for k in range(len(out)):
        out[k] = dense.bias[k]
    for row in range(len(bands)):
        value = inputs[bands[row, 0]]
        if value != 0.0:
            # Unsigned indices need no wrap-around test, which would stop the loop vectorising.
            first, start = np.uint64(bands[row, 1]), np.uint64(bands[row, 2])
            for i in range(np.uint64(bands[row, 3]) - start):
                out[first + np.uint64(i)] += values[start + np.uint64(i)] * value


@kernel
def fill_layer(dense: Dense, knots: Floats, gains: Floats, features: Floats, first: int) -> None:
    """Write one layer's units into the columns of `features` from `first` on."""
    levels = np.empty(len(dense.bias))
    for row in features:
        _apply(dense, row, levels)
        bend(knots, gains, levels, row[first : first + len(levels)])


@kernel
def flow_groups(
    planar: Floats,
    pairs: Pairs,
    biases: Dense,
    features: Floats,
    edges: Integers,
    points: Floats,
    moved: Floats,
    log_det: Floats,
) -> None:
    """Move `points[edges[i]:edges[i + 1]]` at context i, whose biases are worked out once."""
    b, tile = np.empty(len(biases.bias)), new_tile(points.shape[1])
    for i in range(len(features)):
        _apply(biases, features[i], b)
        for start in range(edges[i], edges[i + 1], WIDTH):
            stop = min(start + WIDTH, edges[i + 1])
            read_tile(tile, 0, points[start:stop])
            if len(planar):
                flow_planar_tile(planar, b, tile, len(log_det) > 0)
            else:
                flow_tile_in_pairs(pairs, b, tile, len(log_det) > 0)
            write_tile(tile, 0, moved[start:stop], log_det[start:stop])


class Joint(NamedTuple):
    """The joint control on (features, point): the units, then the pieces that move the point."""

    units: Pairs
    unit_biases: Floats
    hinges: Hinges
    pieces: Pairs
    biases: Floats


@kernel
def flow_jointly(
    joint: Joint, contexts: Floats, points: Floats, moved: Floats, log_det: Floats
) -> None:
    """Move each point at its own context."""
    features = contexts.shape[1] + len(joint.unit_biases)
    tile = new_tile(features + points.shape[1])
    for start in range(0, len(points), WIDTH):
        stop = start + WIDTH
        read_tile(tile, 0, contexts[start:stop])
        read_tile(tile, features, points[start:stop])
        fill_tile(joint.units, joint.unit_biases, joint.hinges, tile, contexts.shape[1])
        flow_tile_in_pairs(joint.pieces, joint.biases, tile, len(log_det) > 0)
        write_tile(tile, features, moved[start:stop], log_det[start:stop])
