"""Finding the columns that limit a target: every row obeys them, and many press against them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.options import Ends
from switchflow.preprocess.grids import find_grid
from switchflow.preprocess.repeats import is_sentinel
from switchflow.sampler.encodings.limited import Limit

# Without the limit, this many rows must have been due beyond it. Chance hides them once in 160,000.
_MISSING_ROWS = 12
_FIRST_LOOK = 256
_LEVELS = 0.05, 0.25, 0.75


def find_limits(
    targets: Mapping[str, Floats], numbers: Mapping[str, Floats], bounds: Mapping[str, Ends]
) -> dict[str, list[Limit]]:
    """Each target's limits, declared or inferred. `numbers` are the numeric context columns.

    Of two targets, it is the later that the earlier limits, unless the bounds say otherwise.
    """
    limits = {
        name: [
            Limit(e, s) for e, s in zip(bounds[name], (1, -1), strict=True) if isinstance(e, str)
        ]
        for name in targets
    }
    columns = {**numbers, **targets}
    if len(columns) < 2:
        return limits
    names, matrix = list(columns), np.array(list(columns.values()))
    first = matrix[:, :: 1 + matrix.shape[1] // _FIRST_LOOK].copy()
    for j, (name, x) in enumerate(targets.items(), len(numbers)):
        for end, side in zip(bounds[name], (1, -1), strict=True):
            if isinstance(end, str) or end == -side * np.inf:
                continue
            obeyed = np.flatnonzero((side * (first[j] - first[:j]) >= 0).all(axis=1))
            free = {names[k]: matrix[k] for k in obeyed if not _reads(names[k], name, limits)}
            limits[name] += _binding(x, free, side)
    return limits


def _reads(name: str, other: str, limits: Mapping[str, Sequence[Limit]]) -> bool:
    """Whether `other` limits that column, directly or through a third."""
    seen, waiting = set[str](), {name}
    while waiting:
        seen |= waiting
        waiting = {limit.column for each in waiting for limit in limits.get(each, ())} - seen
    return other in seen


def _binding(x: Floats, columns: Mapping[str, Floats], side: int) -> Iterator[Limit]:
    """The limits on one side, tightest first. One that another implies is left out."""
    x = side * x
    held = {n: side * c for n, c in columns.items() if x.min() < (side * c).max()}
    held = {name: limit for name, limit in held.items() if (x >= limit).all()}
    if not held or is_sentinel(*(unique := np.unique(x, return_counts=True))).any():
        return
    grid, ordered, tightest = find_grid(unique[0]), np.sort(x), np.full(len(x), -np.inf)
    step = grid.spacing if grid else 0.0
    for name in sorted(held, key=lambda name: -held[name].mean()):
        # Between whole days, "after" is "a day later or more".
        offset = step if abs((x - held[name]).min() - step) < 1e-6 * step else 0.0
        limit = held[name] + offset
        # Columns whose ranges barely overlap would obey it in any order of the rows.
        by_chance = np.searchsorted(ordered, limit - step / 2).mean() < _MISSING_ROWS
        binds = limit > tightest
        if not by_chance and binds.sum() > _MISSING_ROWS and _presses(x[binds], limit[binds], step):
            tightest = np.maximum(tightest, limit)
            yield Limit(name, side, inferred=True, offset=offset)


def _presses(x: Floats, limit: Floats, step: float) -> bool:
    """Whether values at or above their limits come so near that many more were due below."""
    # Two zeros, as in a row where nothing happened, are no evidence.
    size = abs(x) + abs(limit)
    gaps, size = (x - limit)[size > 0], size[size > 0]
    on, next_in = (gaps <= step / 2).sum(), ((gaps > step / 2) & (gaps <= 1.5 * step)).sum()
    if on * min(1, on / (next_in + 1)) >= _MISSING_ROWS:
        return True
    if len(gaps) < _MISSING_ROWS:
        return False
    gaps = gaps.clip(0) + step * np.random.default_rng(0).random(len(gaps))
    # A part of a whole is near it wherever both are small, so the relative gap must be small too.
    return min(_rows_due_below_zero(gaps), _rows_due_below_zero(gaps / size)) >= _MISSING_ROWS


def _rows_due_below_zero(gaps: Floats) -> float:
    """By a normal law through the lower quantiles; none if the gaps stop well short of zero."""
    quantiles, normal = np.quantile(gaps, _LEVELS), NormalDist()
    scores = np.array([normal.inv_cdf(level) for level in _LEVELS])
    if gaps.min() > quantiles[0] / 2 or not (np.diff(quantiles) > 0).all():
        return 0.0
    at_zero = scores[:-1] - quantiles[:-1] * np.diff(scores) / np.diff(quantiles)
    return len(gaps) * normal.cdf(at_zero.max())
