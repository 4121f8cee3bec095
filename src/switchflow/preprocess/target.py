"""The encoding of one target column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.data.options import FORCED_KINDS, Limits
from switchflow.preprocess import shapes
from switchflow.preprocess.repeats import bins_on_grid, find_bins, find_grid, is_sentinel
from switchflow.sampler.encodings.bijections import Asinh, Gap, Log, Standard, chain_forward
from switchflow.sampler.encodings.bins import Bins, Levels, dequantise
from switchflow.sampler.encodings.columns import Target

# A bound this many ranges from the data shapes nothing, and would cost the values their digits.
_DISTANT = 100
# With this many rows on their last value, the data end there and do not tail off.
_FIRM_END = 12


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
    may_infer, limits = limits == (None, None), _finite(limits)
    line, (low, high), walls, credit = values, limits, limits, shapes.TARGET_CREDIT
    gaps: shapes.Chain = ()
    if bins:
        (low, high), walls = _support(bins, limits)
        gaps = _gaps(bins, values) if isinstance(bins, Bins) else ()
        line = chain_forward(
            np, gaps, dequantise(bins, values, rng.uniform(1e-9, 1, len(values)))[0]
        )
        if np.isinf(bins.edges(values)).any(axis=0).mean() > 0.2:
            # Much of the line is then our own filling of the end bins, whose shape means nothing.
            credit = shapes.CONTEXT_CREDIT
    weighted, walls = line[guide.rows], _near(walls, line)
    core = weighted[shapes.core_rows(weighted)]
    # A few outliers must not decide the shape: they get tails of their own.
    trimmed = weighted.clip(core.min(), core.max())
    options, signed = shapes.candidates(trimmed, kind, *walls), []
    side = 1 if values.min() > 0 else -1 if values.max() < 0 else 0
    if side and not bins and may_infer and kind not in ("linear", "heavy"):
        signed = shapes.one_signed_candidates(trimmed, side)
    credit *= kind not in FORCED_KINDS
    bijections = shapes.best_bijections(trimmed, options + signed, credit, guide.basis)
    if bijections in signed:
        low, high = (0.0, high) if side > 0 else (low, 0.0)
    return Target(name, (*gaps, *_finished(bijections, core, line)), bins, low, high)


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


def _gaps(bins: Bins, x: Floats) -> shapes.Chain:
    """Bijections that close the empty stretch between the data and a sentinel such as -999."""
    values, counts = np.unique(x, return_counts=True)
    sentinels, edges = is_sentinel(values, counts), bins.edges(values)
    room = float(np.ptp(values[~sentinels])) / 5
    gaps = []
    for side, sentinel, last, near, far in ((-1, 0, 1, *edges), (1, -1, -2, *edges[::-1])):
        if sentinels[sentinel]:
            edge = near[last] + side * room * (counts[last] < _FIRM_END)
            gaps.append(Gap(float(edge), float(far[sentinel]), 1e-4 * room, side))
    return tuple(gaps)


def _support(bins: Bins | Levels, limits: Limits) -> tuple[Limits, Limits]:
    """The ends of the column's support, and the bounds that are left on the line of its bins."""
    if isinstance(bins, Levels):
        return (bins.values[0], bins.values[-1]), (None, None)
    low, high = limits
    wall_above = None if bins.cap or high is None else float(bins.edges(np.array(high))[1])
    support = bins.floor.value if bins.floor else low, bins.cap.value if bins.cap else high
    return support, (None if bins.floor else low, wall_above)
