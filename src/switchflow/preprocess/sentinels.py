"""Closing the empty stretch between a column's values and a sentinel, such as -1 or -999."""

from collections.abc import Iterator, Sequence

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.preprocess.repeats import MAX_SENTINELS, is_sentinel
from switchflow.sampler.encodings.bijections import Gap
from switchflow.sampler.encodings.bins import Bins

# The values may go on beyond the last by as much as this many outermost rows span.
_OUTER_ROWS = 12
# What is left of a gap, over the range of the values.
_CLOSED = 2e-5


def sentinel_gaps(bins: Bins, x: Floats, near: Sequence[bool]) -> tuple[Gap, ...]:
    """The gaps of both ends, outermost first; at an end that is not `near`, far ones only."""
    values, counts = np.unique(bins.grid.snap(np, x) if bins.grid else x, return_counts=True)
    far, codes = is_sentinel(values, counts), {}
    for side, end in ((-1, bins.floor), (1, bins.cap)):
        own, repeats, found = values[::-side], counts[::-side], far[::-side]
        is_end = end is not None and end.value == own[0]
        codes[side] = _sentinels(own, repeats, found, near[side > 0]) if is_end else 0
    rest = slice(codes[-1], len(values) - codes[1])
    if len(values[rest]) < 2:
        return ()
    return tuple(
        gap
        for side, count in codes.items()
        for gap in _gaps(bins, values[::-side][:count], values[rest], counts[rest], side)
    )


def _sentinels(values: Floats, counts: Integers, far: Mask, near: bool) -> int:
    """How many of the values, outermost first, stand apart from the others."""
    found = int(np.argmin(far))
    for k in range(found + 1, min(MAX_SENTINELS, len(values) - 3) + 1):
        if not near or counts[k - 1] < _OUTER_ROWS:
            break
        spacing = max(_outer_span(values[k:], counts[k:]), abs(values[k + 2] - values[k]))
        # However near it lies, -1 is no part of a column that is otherwise never negative.
        changes_sign = values[k - 1] != 0 and np.sign(values[k - 1]) != np.sign(values[k])
        if changes_sign or abs(values[k] - values[k - 1]) >= 2 * spacing:
            found = k
    return found


def _outer_span(values: Floats, counts: Integers) -> float:
    inner = min(int(np.searchsorted(np.cumsum(counts), _OUTER_ROWS)), len(values) - 1)
    return float(abs(values[inner] - values[0]))


def _gaps(bins: Bins, codes: Floats, rest: Floats, counts: Integers, side: int) -> Iterator[Gap]:
    """The gap on the inner side of each of one end's `codes`, which come outermost first."""
    if not len(codes):
        return
    inner, outer = bins.edges(np.r_[codes, last := rest[::-side][0], 0.0])[::side]
    edge = outer[-2] + side * _outer_span(rest[::-side], counts[::-side])
    # Values of one sign keep it.
    if side * last <= 0 < side * codes[-1]:
        edge = side * min(side * edge, side * (inner[-1] if last else outer[-1]))
    length = _CLOSED * float(np.ptp(rest))
    for start, stop in zip([*outer[1:-2], edge], inner[:-2], strict=True):
        if side * (stop - start) > length:
            yield Gap(float(start), float(stop), length, side)
