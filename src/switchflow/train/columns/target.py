"""The encoding of one target column."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.sampler.encodings.cells import Cells, Levels, spread
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.warps import Asinh, Gap, Log, Standard, warp_forward
from switchflow.train.columns import shapes
from switchflow.train.columns.options import FORCED_KINDS, Limits
from switchflow.train.columns.repeats import cells_on_grid, find_cells, find_grid, is_code

# A bound this many ranges from the data needs no wall, and would cost the values their digits.
_DISTANT = 100
# With this many rows on their last value, the data end there and do not tail off.
_FIRM_END = 12


class Guide(NamedTuple):
    """The rows on which warps are compared, and what the context says about the targets there."""

    rows: Integers
    basis: Floats | None
    local_spread: float
    targets: int


def choose_target(
    name: str, values: Floats, guide: Guide, limits: Limits, kind: str, rng: np.random.Generator
) -> Target:
    """Cells for the repeated values, if any, and then warps for the line that they lie on."""
    cells = _cells(name, values, _near(limits, values), kind)
    line, (low, high), walls, credit = values, limits, limits, shapes.TARGET_CREDIT
    gaps: shapes.Warps = ()
    if cells:
        (low, high), walls = _support(cells, limits)
        gaps = _gaps(cells, values) if isinstance(cells, Cells) else ()
        line = warp_forward(np, gaps, spread(cells, values, rng.uniform(1e-9, 1, len(values)))[0])
        if np.isinf(cells.edges(values)).any(axis=0).mean() > 0.2:
            # Much of the line is then our own filling of the end cells, whose shape means nothing.
            credit = shapes.CONTEXT_CREDIT
    weighted, walls = line[guide.rows], _near(walls, line)
    core = weighted[shapes.core_rows(weighted)]
    # A few outliers must not decide the shape: they get tails of their own.
    trimmed = weighted.clip(core.min(), core.max())
    options, signed = shapes.candidates(trimmed, kind, *walls, guide.local_spread), []
    side = 1 if values.min() > 0 else -1 if values.max() < 0 else 0
    if side and not cells and walls == (None, None) and kind not in ("linear", "heavy"):
        signed = shapes.one_signed_candidates(trimmed, side)
    credit *= kind not in FORCED_KINDS
    warps = shapes.best_warps(trimmed, options + signed, credit, guide.basis, guide.targets)
    if warps in signed:
        low, high = (0.0, high) if side > 0 else (low, 0.0)
    return Target(name, (*gaps, *_finished(warps, core, line)), cells, low, high)


def _finished(shape: shapes.Warps, core: Floats, line: Floats) -> shapes.Warps:
    """The chosen shape, standardised, with outliers drawn in and the growth of draws limited."""
    warps = shapes.standardised(shape, core)
    if any(isinstance(warp, Asinh | Log) for warp in shape):
        assert isinstance(warps[-1], Standard)
        return shapes.with_reach(warps, line, warps[-1].scale)
    if shapes.core_rows(line).all():
        return warps
    return shapes.with_reach(shapes.with_tails(warps, core, 1.0), line, 1.0)


def _near(limits: Limits, values: Floats) -> Limits:
    reach = _DISTANT * np.ptp(values)
    low, high = limits
    return (
        low if low is not None and low > values.min() - reach else None,
        high if high is not None and high < values.max() + reach else None,
    )


def _cells(name: str, values: Floats, limits: Limits, kind: str) -> Cells | Levels | None:
    if kind == "auto":
        return find_cells(values, *limits)
    if kind != "grid":
        return None
    grid = find_grid(np.unique(values))
    if grid is None:
        raise ValueError(f"the values of {name!r} are not evenly spaced, so they have no grid")
    return cells_on_grid(values, grid, *limits)


def _gaps(cells: Cells, x: Floats) -> shapes.Warps:
    """Warps that close the empty stretch between the data and a code such as -999."""
    values, counts = np.unique(x, return_counts=True)
    codes, edges = is_code(values, counts), cells.edges(values)
    room = float(np.ptp(values[~codes])) / 5
    gaps = []
    for side, code, last, near, far in ((-1, 0, 1, *edges), (1, -1, -2, *edges[::-1])):
        if codes[code]:
            edge = near[last] + side * room * (counts[last] < _FIRM_END)
            gaps.append(Gap(float(edge), float(far[code]), 1e-4 * room, side))
    return tuple(gaps)


def _support(cells: Cells | Levels, limits: Limits) -> tuple[Limits, Limits]:
    """The ends of the column's support, and the bounds that are left for a warp to open."""
    if isinstance(cells, Levels):
        return (cells.values[0], cells.values[-1]), (None, None)
    low, high = limits
    wall_above = None if cells.cap or high is None else float(cells.edges(np.array(high))[1])
    support = cells.floor.value if cells.floor else low, cells.cap.value if cells.cap else high
    return support, (None if cells.floor else low, wall_above)
