"""Finding a target's repeated values: a grid, point masses, or a few levels."""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.options import MAX_POINT_MASSES
from switchflow.preprocess.grids import converted_grid, find_heaps, grid_despite_strays
from switchflow.sampler.encodings.bins import Bins, Heaps, Levels, PointMass, ValueGrid

# More distinct values than this are replicates of a continuous quantity, not its only levels.
MAX_LEVELS = 12
# The most sentinels at one end.
MAX_SENTINELS = 4
# A range is taken to end where the counts fall so slowly that this many more rows were due.
_MISSING_ROWS = 12


def find_bins(x: Floats, low: float | None, high: float | None) -> Bins | Levels | None:
    """The bins that a column needs, if any. `low` and `high` are the caller's bounds."""
    values, counts = np.unique(x, return_counts=True)
    grid = grid_despite_strays(values, counts)
    filled = len(values) / (1 + np.ptp(values) / grid.spacing) if grid else 0.0
    if len(values) <= MAX_LEVELS and counts.min() > 2 and filled < 0.5:
        return Levels(tuple(values.tolist()))
    if grid:
        values, counts = np.unique(grid.snap(np, x), return_counts=True)
    if heaps := find_heaps(values, counts, grid):
        return _heaped_bins(values, counts, grid, heaps, low, high)
    if grid := grid or converted_grid(values, counts):
        return bins_on_grid(x, grid, low, high)
    # Replicates, resampling and a sticky chain repeat every value, and make no point mass.
    rare, middle, common = np.quantile(counts, [0.1, 0.5, 0.9])
    usual = common if common <= 2 * rare or len(values) > 200 else min(middle, 3)
    least = 4 * usual + np.where(np.isin(values, values[[0, -1]]), 0, max(8, 0.002 * len(x)))
    masses = _point_masses(
        values, counts, (counts >= least) | is_sentinel(values, counts), step=0.0
    )
    return _bins(None, masses, values[0], values[-1]) if masses else None


def is_sentinel(values: Floats, counts: Integers) -> Mask:
    """Which of the sorted, distinct values repeat at an end, far from the rest, as -999 does."""
    sentinels, last = np.zeros(len(values), dtype=bool), len(values) - 1
    # Surveys have several, such as 997, 998 and 999.
    for k in range(1, min(MAX_SENTINELS, last - 2) + 1):
        if counts[:k].min() > 1 and values[k] - values[k - 1] > 3 * (values[-2] - values[k]):
            sentinels[:k] = True
        if counts[-k:].min() > 1 and values[-k] - values[-k - 1] > 3 * (values[-k - 1] - values[1]):
            sentinels[-k:] = True
    return sentinels


def bins_on_grid(x: Floats, grid: ValueGrid, low: float | None, high: float | None) -> Bins:
    """The bins of a column on `grid`, with the spikes on it and the ends that its range has."""
    values, counts = np.unique(grid.snap(np, x), return_counts=True)
    spikes, first, last = _spikes_and_ends(values, counts, grid)
    return _with_ends(values, counts, spikes, grid, first, last, low, high)


def _heaped_bins(
    values: Floats,
    counts: Integers,
    grid: ValueGrid | None,
    heaps: Heaps,
    low: float | None,
    high: float | None,
) -> Bins:
    """The values on the heaps are compared with each other, and so are those between them."""
    on = heaps.holds(values)
    if grid:
        spikes = _spikes_and_ends(values, counts, grid)[0]
    else:
        spikes = counts >= _least_spike(counts) + 5 * np.quantile(counts[~on], 0.9, method="lower")
    spikes[on], first, last = _spikes_and_ends(values[on], counts[on], heaps.grid)
    spikes[[0, -1]] |= (values[[0, -1]] == [low, high]) & (counts[[0, -1]] > 1)
    first, last = (
        float(values[i]) if spikes[i] or values[i] == end else None
        for i, end in ((0, first), (-1, last))
    )
    bins = _with_ends(values, counts, spikes, grid, first, last, low, high)
    return replace(bins, heaps=heaps)


def _spikes_and_ends(
    values: Floats, counts: Integers, grid: ValueGrid
) -> tuple[Mask, float | None, float | None]:
    """Which values tower over their neighbours; and the first and last, where the range ends."""
    step = grid.spacing

    def count_at(points: Floats) -> Integers:
        found = np.searchsorted(values, points - step / 2).clip(max=len(values) - 1)
        return counts[found] * (abs(values[found] - points) < step / 2)

    first, last = (
        float(end) if _ends_abruptly(count_at(end + inward * np.arange(3)), len(values)) else None
        for end, inward in ((values[0], step), (values[-1], -step))
    )
    neighbours = np.maximum(count_at(values - step), count_at(values + step))
    return counts >= 5 * neighbours + _least_spike(counts), first, last


def _least_spike(counts: Integers) -> float:
    return max(10, 0.002 * counts.sum())


def _with_ends(
    values: Floats,
    counts: Integers,
    spikes: Mask,
    grid: ValueGrid | None,
    first: float | None,
    last: float | None,
    low: float | None,
    high: float | None,
) -> Bins:
    """The bins from `first` to `last`; failing those, from a sentinel, a bound or zero."""
    sentinels, step = is_sentinel(values, counts), grid.spacing if grid else 0.0
    first, last = values[0] if sentinels[0] else first, values[-1] if sentinels[-1] else last
    masses = {}
    if grid:
        first = _inside(grid, low, +1) if first is None else first
        last = _inside(grid, high, -1) if last is None else last
        # A count that comes this near zero may well be zero, and is never less.
        if first is None and 0 <= values[0] < 3.5 * step and abs(grid.snap(np, 0.0)) < 1e-6 * step:
            first = float(grid.snap(np, 0.0))
        masses = {end: PointMass(float(end), step) for end in (first, last) if end is not None}
    else:
        spikes = spikes | (values == first) | (values == last)
    masses |= _point_masses(values, counts, spikes | sentinels, step)
    return _bins(grid, masses, first, last)


def _inside(grid: ValueGrid, bound: float | None, side: int) -> float | None:
    """The outermost point of the grid that a bound allows."""
    return None if bound is None else grid.snap(np, bound + side * grid.spacing * (0.5 - 1e-6))


def _ends_abruptly(counts: Integers, distinct: int) -> bool:
    """Whether the counts at an end, outermost first, call for more rows beyond it than chance."""
    outer, next_in, third = counts + 0.5
    decay = min(1.0, outer / next_in) * min(1.0, outer * third / next_in**2)
    return distinct == 2 or outer * decay >= _MISSING_ROWS


def _point_masses(
    values: Floats, counts: Integers, chosen: np.ndarray, step: float
) -> dict[float, PointMass]:
    """Give each chosen value the width that makes it as dense as the values around it."""
    commonest = np.flatnonzero(chosen)[np.argsort(-counts[chosen])[:MAX_POINT_MASSES]]
    others = np.repeat(np.delete(values, commonest), np.delete(counts, commonest))
    masses = {}
    for value, count in zip(values[commonest].tolist(), counts[commonest], strict=True):
        distances = np.sort(abs(others - value)) if len(others) else np.array([np.ptp(values)])
        near = min(count, (len(distances) + 1) // 2)
        # The empty stretch beside a far value is not a width.
        span = distances[near - 1] - distances[0] or step or distances[0]
        masses[value] = PointMass(value, max(step, float(span * min(count / near, 3))))
    return masses


def _bins(
    grid: ValueGrid | None, masses: dict[float, PointMass], first: float | None, last: float | None
) -> Bins:
    floor, cap = (None if end is None else masses.pop(end, None) for end in (first, last))
    return Bins(grid, tuple(masses[value] for value in sorted(masses)), floor, cap)
