"""Hiding context cells at random, which teaches a network the marginal where they are unknown."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.encodings.incomplete import HIDDEN
from switchflow.sampler.encodings.sides import ContextColumns

# The share of the rows that keep all their optional cells.
_COMPLETE = 0.4
_MOST_OF_A_LABEL = 0.3


def hide_cells(y: Floats, givens: ContextColumns, rng: np.random.Generator) -> Floats:
    """A copy of contexts after their bijections, with some cells `HIDDEN`. Gaps stay gaps."""
    y = y.copy()
    # Each row has a rate of its own, so that every number of optional cells is met as often.
    by_row = (rng.random(len(y)) - _COMPLETE) / (1 - _COMPLETE)
    for j, column in givens.hidden.items():
        rates, filled = np.full(len(y), column.hiding), y[:, j] > HIDDEN
        if column.optional and not column.marks_gaps:
            rates = by_row
        elif column.counts:
            # A new label is like any other label, and not like the label of any other row.
            counts = np.array(column.counts)
            by_label = np.minimum(column.hiding * counts.mean() / counts, _MOST_OF_A_LABEL)
            rates[filled] = by_label[y[filled, j].astype(np.int64)]
        y[filled & (rng.random(len(y)) < rates), j] = HIDDEN
    return y
