"""Finding the grid that most of a column's values were rounded to, though not all."""

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.sampler.encodings.bins import Heaps, ValueGrid

# The commonest values, whose gaps suggest steps, and the fewest of them that make a pattern.
_COMMONEST, _LEAST_HEAPS = 24, 6
# The share of the rows that must lie on the grid, beyond those that chance puts there.
_LEAST_ROUNDED = 0.4
# The likelihood ratio, in nats, that shows the grid.
_EVIDENCE = 30
# The share of values of any precision that are taken to hit a given grid by chance.
_LEAST_CHANCE = 1e-3


def find_heaps(values: Floats, counts: Integers, fine: ValueGrid | None) -> Heaps | None:
    """The heaps that best explain the counts of the sorted, distinct values on a `fine` grid."""
    commonest = np.argsort(-counts, kind="stable")[:_COMMONEST]
    commonest = commonest[counts[commonest] > 2]
    if len(commonest) < _LEAST_HEAPS or len(commonest) == len(values):
        return None
    best, found = _EVIDENCE, None
    for grid in _suggested(np.sort(values[commonest])):
        on, chance = Heaps(grid, 0.5).holds(values), _LEAST_CHANCE
        if fine:
            chance = max(fine.spacing / grid.spacing, chance)
            if chance > 0.6 or abs(np.round(1 / chance) * chance - 1) > 0.01:
                continue
        # A grid that holds every value was refused as too fine or too ragged to be one.
        if on.all() or on[commonest].sum() < _LEAST_HEAPS:
            continue
        # A few point masses, on the grid or off it, do not speak for the column.
        heaped, loose = (c.clip(max=np.sort(c)[-3:][0]) for c in (counts[on], counts[~on]))
        # Values between the heaps that repeat as often lie on a finer grid that was not found.
        if not fine and heaped.mean() < 3 * loose.mean():
            continue
        rows = np.array([heaped.sum(), loose.sum()])
        shares = rows / rows.sum()
        evidence = rows @ np.log(shares / [chance, 1 - chance])
        left = float(shares[1] / (1 - chance))
        if left < 1 - _LEAST_ROUNDED and evidence > best:
            best, found = evidence, Heaps(grid, left)
    return found


def _suggested(common: Floats) -> list[ValueGrid]:
    """For each gap that recurs among the common values, the grid of that step through its ends."""
    gaps, grids = np.diff(common), []
    for gap in np.unique(gaps):
        (alike,) = np.nonzero(abs(gaps / gap - 1) < 1e-3)
        if len(alike) > 2 and gap == gaps[alike].min():
            origin, step = float(common[alike[0]]), float(gaps[alike].mean())
            grids.append(_in_decimals(ValueGrid(origin, step)))
    return grids


def _in_decimals(grid: ValueGrid) -> ValueGrid:
    """The grid with a short decimal origin and step, if it differs from that by rounding alone."""
    for denominator in 10.0 ** np.arange(10):
        scaled = np.array([grid.origin, grid.step]) * denominator
        origin, step = scaled.round().tolist()
        if step and abs(scaled - [origin, step]).max() < 2e-7 * (abs(origin) + step):
            return ValueGrid(origin, step, float(denominator))
    return grid
