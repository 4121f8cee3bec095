"""Finding the grid that a column's values were rounded to: all of them, or most."""

from collections.abc import Iterator

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.sampler.encodings.bins import Heaps, ValueGrid

# How far off its grid a value may be, in steps, as 0.333 is from a third.
_SLACK = 0.003
# The same after a second rounding; and the repeated values that it takes to show such a grid.
_CONVERTED_SLACK, _LEAST_CONVERTED = 0.3, 24
# A grid finer than this share of the values' spread is only the precision they were saved with.
_FINEST_STEP = 1e-4
# The commonest values, whose gaps suggest steps, and the fewest of them that make a pattern.
_COMMONEST, _LEAST_HEAPS = 24, 6
# The share of the rows that must lie on the grid, beyond those that chance puts there.
_LEAST_ROUNDED = 0.4
# The likelihood ratio, in nats, that shows the grid.
_EVIDENCE = 30
# The share of values of any precision that are taken to hit a given grid by chance.
_LEAST_CHANCE = 1e-3


def grid_despite_strays(values: Floats, counts: Integers) -> ValueGrid | None:
    """The grid of the repeated values, if it holds all but the odd mistyped or imputed cell."""
    repeated = values[counts > 2]
    if 2 < len(repeated) < len(values) and (grid := find_grid(repeated)):
        strays = abs(grid.snap(np, values) - values) > _SLACK * grid.spacing
        if counts[strays].sum() <= 0.005 * counts.sum():
            return grid
    return find_grid(values)


def find_grid(values: Floats) -> ValueGrid | None:
    """The evenly spaced points that hold all the sorted, distinct `values`, if there are such."""
    spread = np.subtract(*np.quantile(values[:4096], [0.75, 0.25]))
    # Sums such as 0.1 + 0.2 give one point of a grid in several spellings.
    noise = 4 * np.spacing(abs(values[1:]))
    gaps = np.diff(values)
    if not (gaps > noise).any() or (step := gaps[gaps > noise].min()) < _FINEST_STEP * spread:
        return None
    # Counting steps gap by gap keeps the smallest gap's own rounding from adding up.
    index = np.r_[0, np.cumsum(np.round(gaps / step))]
    step = (values[-1] - values[0]) / index[-1]
    in_float32 = (values.clip(-1e38, 1e38).astype(np.float32) == values).all()
    rounding = (2e-7 if in_float32 else 1e-13) * abs(values).max()
    slack = np.clip(rounding, _SLACK * step, 0.02 * step)
    if index[-1] > 2**50 or abs(values[0] + index * step - values).max() > slack:
        return None
    # One odd value makes a small gap that divides the others by chance; a grid has several.
    if (np.diff(index) == 1).sum() < min(3, len(gaps) // 2):
        return None
    # Prefer a decimal step, where the values differ from one by rounding alone.
    for denominator in 10.0 ** np.arange(10):
        decimal = ValueGrid(round(values[0] * denominator), round(step * denominator), denominator)
        same_step = abs(decimal.spacing / step - 1) < 0.01
        if same_step and abs(decimal.snap(np, values) - values).max() <= min(slack, rounding):
            return decimal
    return ValueGrid(float(values[0]), float(step))


def converted_grid(values: Floats, counts: Integers) -> ValueGrid | None:
    """The grid of values that were converted to other units and rounded again, as lab results are.

    Their gaps are uneven, but all lie near one line of steps, which so many would not by chance.
    """
    common = values[counts > 2]
    if len(common) < _LEAST_CONVERTED or counts[counts > 2].sum() < 0.8 * counts.sum():
        return None
    # A code at an end of an exact grid, as 500,001 is for "above 500,000", is no second rounding.
    if find_grid(common[1:-1]):
        return None
    gaps = np.diff(common)
    usual = gaps[gaps < 1.6 * np.median(gaps)].mean()
    step, first = np.polyfit(np.r_[0, np.cumsum(np.round(gaps / usual))], common, 1)
    # Zero is the same in both units, and draws must hit it exactly.
    grid = ValueGrid(0.0 if 0 in common else float(first), float(step))
    off = abs(grid.snap(np, values) - values) > _CONVERTED_SLACK * step
    return None if off[counts > 2].any() or counts[off].sum() > 0.005 * counts.sum() else grid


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


def _suggested(common: Floats) -> Iterator[ValueGrid]:
    """For each gap that recurs among the common values, the grid of that step through its ends."""
    gaps = np.diff(common)
    for gap in np.unique(gaps):
        (alike,) = np.nonzero(abs(gaps / gap - 1) < 1e-3)
        if len(alike) > 2 and gap == gaps[alike].min():
            steps = (common - common[alike[0]]) / gaps[alike].mean()
            if grid := find_grid(common[abs(steps - steps.round()) < _SLACK]):
                yield grid
