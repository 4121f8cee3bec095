"""The flow two pieces at a time, for the dense pieces of a conditional control.

One piece at a time is bound by the loads and stores of the tile. The second piece of a pair sees
the first one's motion through the single number a'.u, so the two share one pass for their z and one
for their motion.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    PART,
    WIDTH,
    add,
    fma,
    load_part,
    relu,
    splat_part,
    store,
    where_positive,
)


class Pairs(NamedTuple):
    """Pair p reads the entries from `starts[2p]`, and writes those from `starts[2p + 1]`.

    An entry is a coordinate's `offsets` in the tile, with `values` for the two pieces. `pieces`
    indexes their biases, and a row of `terms` is (a'.u, s, s').
    """

    starts: NDArray[np.uint64]
    offsets: NDArray[np.uint32]
    values: Floats
    pieces: Integers
    terms: Floats


def compile_pairs(a: Floats, u: Floats, s: Floats, firsts: Integers) -> Pairs:
    """Lay out the pieces in groups of one or two, which start at `firsts`."""
    paired = np.diff(firsts, append=len(s)) == 2
    seconds = firsts + paired
    second_a, second_u = a[seconds] * paired[:, None], u[seconds] * paired[:, None]
    left, right = np.stack([a[firsts], u[firsts]], 1), np.stack([second_a, second_u], 1)
    pair, side, column = np.nonzero((left != 0) | (right != 0))
    # A running sum gives the same bits however many zeros come before the terms.
    overlap = (second_a * u[firsts]).cumsum(axis=1)[:, -1]
    return Pairs(
        np.searchsorted(2 * pair + side, np.arange(2 * len(firsts) + 1)).astype(np.uint64),
        (column * WIDTH).astype(np.uint32),
        np.column_stack([left[pair, side, column], right[pair, side, column]]),
        np.column_stack([firsts, seconds]),
        np.column_stack([overlap, s[firsts], s[seconds] * paired]),
    )


@kernel
def flow_tile_in_pairs(pairs: Pairs, b: Floats, tile: Floats, with_log_det: bool) -> None:
    """Move one tile through every piece, using `b` as the pieces' biases."""
    starts, offsets, values, pieces, terms = pairs
    for part in range(0, WIDTH, PART):
        log_det = len(tile) - WIDTH + part
        store(tile, log_det, splat_part(0.0))
        for p in range(len(pieces)):
            first, second = splat_part(b[pieces[p, 0]]), splat_part(b[pieces[p, 1]])
            for entry in range(starts[2 * p], starts[2 * p + 1]):
                x = load_part(tile, offsets[entry] + part)
                first, second = fma(values[entry, 0], x, first), fma(values[entry, 1], x, second)
            first = relu(first)
            second = relu(fma(terms[p, 0], first, second))
            for entry in range(starts[2 * p + 1], starts[2 * p + 2]):
                at = offsets[entry] + part
                x = fma(values[entry, 0], first, load_part(tile, at))
                store(tile, at, fma(values[entry, 1], second, x))
            if with_log_det and (terms[p, 1] != 0.0 or terms[p, 2] != 0.0):
                total = add(load_part(tile, log_det), where_positive(first, terms[p, 1]))
                store(tile, log_det, add(total, where_positive(second, terms[p, 2])))
