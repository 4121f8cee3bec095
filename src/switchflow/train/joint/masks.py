"""Which cells of a row the network is shown, and which it is asked."""

import numpy as np

from switchflow.kernels.joint.gradient import Batch
from switchflow.sampler.joint.schema import Schema

# The share of the rows that follow the order of the draws, and of their loss on the next column.
_ORDERED, _NEXT = 0.3, 0.5
# About this many cells of a row are asked at most, so that a step's cost follows the table's width.
_MOST_ASKED = 16
_MOST_FOR_FLAGS = 0.15
# In a table this wide, runs of rows share a mask, and so the copula's cubic factorisation.
_WIDE, _RUN = 96, 8
_NEVER = 2


def masked(cells: np.ndarray, schema: Schema, flags: bool, rng: np.random.Generator) -> Batch:
    """From the cells of `Schema.encode`: give each a turn, and hide those from some turn on.

    Turns are random, except that some rows follow the order of the draws. With `flags`, others show
    every value and ask where the gaps are. No mask depends on the row, so hiding says nothing.
    """
    (_, rows, width), dim = cells.shape, len(schema.order)
    run = _RUN if dim > _WIDE else 1
    turns, cut = (rng.random((rows // run, n), np.float32).repeat(run, 0) for n in (width, 1))
    ordered = round(_ORDERED * rows)
    turns[:ordered, schema.order] = (np.arange(dim) + 0.5) / dim
    # Nearly full rows are what imputation meets, and their conditionals are the sharpest.
    cut[ordered:] **= 0.7
    cut[:ordered] -= 0.5 / dim
    of_values = rows - round(flags * rows * min(_MOST_FOR_FLAGS, (width - dim) / width / 2))
    turns[:of_values, dim:], turns[of_values:, :dim] = _NEVER, -1
    cut = np.minimum(cut, (turns * (turns < _NEVER)).max(axis=1, keepdims=True))
    hidden = turns >= cut
    asked = hidden & (turns < np.minimum(cut + _MOST_ASKED / dim, 1)) & np.isfinite(cells[0])
    counts = asked.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    is_next = asked[:ordered] & (turns[:ordered] < cut[:ordered] + 1 / dim)
    weights = asked / counts
    weights[:ordered] += _NEXT * (is_next - weights[:ordered])
    # A row counts for more if it is asked more, or questions given a few cells would be neglected.
    weights *= counts**0.5
    shown = np.where(hidden, np.float32(np.nan), cells[0])
    return Batch(shown, cells[1], cells[2], weights / max(weights.sum(), np.float32(1)))
