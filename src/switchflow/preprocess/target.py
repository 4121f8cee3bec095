"""The encoding of one target column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.options import FORCED_KINDS, Limits
from switchflow.preprocess import shapes
from switchflow.preprocess.grids import find_grid
from switchflow.preprocess.repeats import MAX_LEVELS, bins_on_grid, find_bins
from switchflow.preprocess.sentinels import sentinel_gaps
from switchflow.sampler.encodings.bijections import Asinh, Log, Standard, chain_forward
from switchflow.sampler.encodings.bins import ON_GRID, Bins, Levels, dequantise
from switchflow.sampler.encodings.columns import Target

# A bound this many ranges from the data shapes nothing, and would cost the values their digits.
_DISTANT = 100
# Values keep their sign if they come within this many of their ranges of zero.
_NEAR_ZERO = 1
_MOSTLY_REAL = 0.8


class Guide(NamedTuple):
    """The rows on which bijections are compared, and what the context says of the targets."""

    rows: Integers
    basis: Floats | None
    once: Callable[[Floats], Floats] = np.asarray
    """A column's values, with those that merely stay put within a group of rows counted once."""


def choose_target(
    name: str, values: Floats, guide: Guide, limits: Limits, kind: str, rng: np.random.Generator
) -> Target:
    """Bins for the repeated values, if any, and then bijections for the line that they lie on."""
    bins = _bins(name, guide.once(values), _near(limits, values), kind)
    # An infinite bound says that the end is open, whatever the rows suggest.
    may_infer, limits = [end is None for end in limits], _finite(limits)
    line, support, walls, real = values, limits, limits, np.ones(len(values), dtype=bool)
    gaps: shapes.Chain = ()
    if bins:
        support, walls = _support(bins, limits)
        gaps = sentinel_gaps(bins, values, may_infer) if isinstance(bins, Bins) else ()
        places = dequantise(bins, values, rng.uniform(1e-9, 1, len(values)))[0]
        line = chain_forward(np, gaps, places)
        real &= np.isfinite(bins.edges(values)).all(axis=0)
    signs = [
        _sign(values, bins, side) if may and end is None else None
        for side, may, end in zip((1, -1), may_infer, support, strict=True)
    ]
    low, high = (end if sign is None else sign for end, sign in zip(support, signs, strict=True))
    shape = _shape(line, real, values, guide, _near(walls if bins else (low, high), line), kind)
    core = line[guide.rows][shapes.core_rows(line[guide.rows])]
    inferred = signs[0] is not None, signs[1] is not None
    return Target(name, (*gaps, *_finished(shape, core, line)), bins, low, high, inferred=inferred)


def _sign(values: Floats, bins: Bins | Levels | None, side: int) -> float | None:
    """The limit that keeps values positive (`side` 1) or negative (-1), if they come near zero."""
    least = float((side * values).min())
    if not 0 <= least <= _NEAR_ZERO * np.ptp(values[shapes.core_rows(values)]):
        return None
    # Zero has a bin to itself, which gets no draws unless it has rows.
    if least and isinstance(bins, Bins) and bins.grid:
        return float(bins.grid.snap(np, side * min(least, 0.51 * bins.grid.spacing)))
    if least and isinstance(bins, Bins) and bins.heaps:
        return side * min(least, 10 * ON_GRID * bins.heaps.grid.spacing)
    return 0.0


def _shape(
    line: Floats, real: Mask, values: Floats, guide: Guide, walls: Limits, kind: str
) -> shapes.Chain:
    """The best bijections for the line. Rows that are not `real` fill an end bin's half-line."""
    rows, basis, credit = guide.rows, guide.basis, shapes.TARGET_CREDIT
    if (shown := real[rows]).mean() < _MOSTLY_REAL:
        # The shape of our own filling means nothing, and the others are a cut-off part of a whole.
        credit = shapes.CONTEXT_CREDIT
        if len(np.unique(values[rows[shown]])) > MAX_LEVELS:
            rows, basis = rows[shown], None if basis is None else shapes.basis_of(basis[shown])
    core = line[rows][shapes.core_rows(line[rows])]
    # A few outliers must not decide the shape: they get tails of their own.
    trimmed = line[rows].clip(core.min(), core.max())
    options = shapes.candidates(trimmed, kind, *walls)
    return shapes.best_bijections(trimmed, options, credit * (kind not in FORCED_KINDS), basis)


def _finished(shape: shapes.Chain, core: Floats, line: Floats) -> shapes.Chain:
    """The chosen shape, standardised, with outliers drawn in and the growth of draws limited."""
    bijections = shapes.standardised(shape, core)
    if any(isinstance(bijection, Asinh | Log) for bijection in shape):
        assert isinstance(bijections[-1], Standard)
        return shapes.with_reach(bijections, line, bijections[-1].scale)
    if shapes.core_rows(line).all():
        return bijections
    return shapes.with_reach(shapes.with_tails(bijections, core, 1.0), line, 1.0)


def _finite(limits: Limits) -> Limits:
    low, high = (end if end is not None and np.isfinite(end) else None for end in limits)
    return low, high


def _near(limits: Limits, values: Floats) -> Limits:
    reach = _DISTANT * np.ptp(values)
    low, high = limits
    return (
        low if low is not None and low > values.min() - reach else None,
        high if high is not None and high < values.max() + reach else None,
    )


def _bins(name: str, values: Floats, limits: Limits, kind: str) -> Bins | Levels | None:
    if kind == "auto":
        return find_bins(values, *limits)
    if kind != "grid":
        return None
    grid = find_grid(np.unique(values))
    if grid is None:
        raise ValueError(f"the values of {name!r} are not evenly spaced, so they have no grid")
    return bins_on_grid(values, grid, *limits)


def _support(bins: Bins | Levels, limits: Limits) -> tuple[Limits, Limits]:
    """The ends of the column's support, and the bounds that are left on the line of its bins."""
    if isinstance(bins, Levels):
        return (bins.values[0], bins.values[-1]), (None, None)
    low, high = limits
    wall_above = None if bins.cap or high is None else float(bins.edges(np.array(high))[1])
    support = bins.floor.value if bins.floor else low, bins.cap.value if bins.cap else high
    return support, (None if bins.floor else low, wall_above)
