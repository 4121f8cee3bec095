"""The encoding of a target that other columns limit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.options import FORCED_KINDS, Limits
from switchflow.preprocess.grids import find_grid
from switchflow.preprocess.repeats import find_bins
from switchflow.preprocess.target import Guide, choose_target
from switchflow.sampler.encodings.bijections import chain_forward
from switchflow.sampler.encodings.bins import Bins, dequantise
from switchflow.sampler.encodings.limited import Limit, Limited

# This many rows exactly on a limit make it a point mass.
_LEAST_MASS = 4
_LEAST_FREE_ROWS = 10


def choose_limited(
    name: str,
    cells: Mapping[str, Floats],
    limits: Sequence[Limit],
    guide: Guide,
    bounds: Limits,
    kind: str,
    rng: np.random.Generator,
) -> Limited:
    """Bins for the target's own values, then bijections for its place between its ends."""
    x, column = cells[name], Limited(name, (), limits=tuple(limits))
    free = np.logical_and.reduce([x != end for end in column.ends(np, cells) if end is not None])
    has_bins = kind in ("auto", "grid")
    bins = _bins(x, x[free] if free.sum() >= _LEAST_FREE_ROWS else x) if has_bins else Bins()
    (low, soft_low), (high, soft_high) = (
        _constant_end(column, cells, bins, bound, side)
        for bound, side in zip(bounds, (1, -1), strict=True)
    )
    bins = replace(bins, floor=None, cap=None, heaps=None)
    column = replace(column, bins=bins, low=low, high=high, inferred=(soft_low, soft_high))
    widths = _end_widths(column, cells) if has_bins else (0.0, 0.0)
    column = replace(column, end_widths=widths, bins=bins if any(widths) or bins.masses else None)

    rows = column.at(np, cells, None)
    line = dequantise(rows.bins, x, rng.uniform(1e-9, 1, len(x)))[0] if rows.bins else x
    mirrors = (
        -np.inf if rows.low is None or widths[0] else 0.0,
        np.inf if rows.high is None or widths[1] else float(rows.low is not None),
    )
    place = chain_forward(np, rows.bijections, line)
    shape = kind if kind in FORCED_KINDS else "continuous"
    return replace(
        column, bijections=choose_target(name, place, guide, mirrors, shape, rng).bijections
    )


def _bins(x: Floats, free: Floats) -> Bins:
    """Those of the values that are `free` of the limits, whose own repeats would mislead."""
    bins = find_bins(free, None, None)
    if not isinstance(bins, Bins):
        return Bins(find_grid(np.unique(x)) if bins else None)
    grid = bins.grid
    if grid and np.mean(abs(grid.snap(np, x) - x) > 0.01 * grid.spacing) > 0.005:
        return Bins()
    return bins


def _constant_end(
    column: Limited, cells: Mapping[str, Floats], bins: Bins, bound: float | None, side: int
) -> tuple[float | None, bool]:
    """The number that ends the values on one side, if any, and whether it is inferred."""
    x, mass = side * cells[column.name], bins.floor if side > 0 else bins.cap
    if bound is not None:
        return (bound, False) if np.isfinite(bound) else (None, False)
    own, other = column.ends(np, cells)[::side]
    if (
        mass
        and x.min() >= side * mass.value
        and (own is None or mass.width > bins.unit or not bins.grid)
    ):
        return mass.value, True
    # Values that come nearer to zero than they usually are to their limit keep their sign.
    if own is None and 0 <= x.min() <= np.quantile(side * other - x, 0.9):
        return 0.0, True
    return None, False


def _end_widths(column: Limited, cells: Mapping[str, Floats]) -> tuple[float, float]:
    """For each end that rows sit on, the width that makes it as dense as the values beside it."""
    x, rows = cells[column.name], column.at(np, cells, None)
    frame, grid = rows.bijections[:1], rows.bins and rows.bins.grid
    widths = [0.0, 0.0]
    for i, end in enumerate((rows.low, rows.high)):
        if end is None:
            continue
        on = abs(x - end) <= (grid.spacing / 2 if grid else 0.0)
        if grid or on.sum() >= _LEAST_MASS:
            distances = np.sort(
                abs(chain_forward(np, frame, x) - chain_forward(np, frame, end))[~on]
            )
            near = min(max(int(on.sum()), 1), (len(distances) + 1) // 2)
            widths[i] = float(distances[near - 1] * np.clip(on.sum() / near, 1, 3)) if near else 1.0
    return widths[0], widths[1]
