"""The flow of pieces whose biases depend on a context.

Both routes add the same terms in the same order, so a point gets the same bits from either.
"""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import WIDTH
from switchflow.kernels.pieces import (
    Program,
    flow_rows,
    flow_tile,
    new_tile,
    read_tile,
    write_tile,
)


class Dense(NamedTuple):
    """The affine map v -> v[reads] @ weight + bias."""

    reads: Integers
    weight: Floats
    bias: Floats


def compile_dense(weight: Floats, bias: Floats) -> Dense:
    """Lay an affine map out for the kernels, without the inputs that it ignores."""
    reads = np.flatnonzero(weight.any(axis=1))
    return Dense(reads, np.ascontiguousarray(weight[reads]), np.array(bias))


@kernel
def _apply(dense: Dense, inputs: Floats, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = dense.bias[k]
    for j in range(len(dense.reads)):
        value = inputs[dense.reads[j]]
        if value != 0.0:
            for k in range(len(out)):
                out[k] += dense.weight[j, k] * value


@kernel
def fill_layer(dense: Dense, features: Floats, first: int) -> None:
    """Write one ReLU layer's units into the columns of `features` from `first` on."""
    for row in features:
        units = row[first : first + len(dense.bias)]
        _apply(dense, row, units)
        for k in range(len(units)):
            units[k] = max(units[k], 0.0)


@kernel
def flow_groups(
    program: Program,
    biases: Dense,
    features: Floats,
    edges: Integers,
    points: Floats,
    moved: Floats,
    log_det: Floats,
) -> None:
    """Move `points[edges[i]:edges[i + 1]]` at context i, whose biases are worked out once."""
    b = np.empty(len(program.b))
    for i in range(len(features)):
        _apply(biases, features[i], b)
        start, stop = edges[i], edges[i + 1]
        flow_rows(program, b, points[start:stop], moved[start:stop], log_det[start:stop])


@kernel
def flow_pairs(
    joint: Program, contexts: Floats, points: Floats, moved: Floats, log_det: Floats
) -> None:
    """Move each point at its own context, by the joint program on (context, features, point)."""
    tile, first = new_tile(joint.dim), joint.dim - points.shape[1]
    for start in range(0, len(points), WIDTH):
        stop = start + WIDTH
        tile[:] = 0.0
        read_tile(tile, 0, contexts[start:stop])
        read_tile(tile, first, points[start:stop])
        flow_tile(joint, joint.b, tile, len(log_det) > 0)
        write_tile(tile, first, moved[start:stop], log_det[start:stop])
