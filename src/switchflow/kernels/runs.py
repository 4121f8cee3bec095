"""Runs of parallel pieces, each fused into one table.

Pieces that share their normal a, with thresholds in order, together move x by a piecewise-linear
function of z = a.x. Its table has one cell between each two thresholds, and a look-up costs as much
as a few dozen pieces however long the run is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switchflow.arrays import Floats, Integers, Mask
from switchflow.kernels.jit import kernel
from switchflow.kernels.pieces import Program, compile_program

SHORTEST_RUN = 32
_BUCKETS_PER_KNOT = 4
# Beyond this stretch within a run, slopes would overflow. Off the axes they would lose precision.
_MAX_LOG_SLOPE, _MAX_OBLIQUE_LOG_SLOPE = 600.0, 8.0

# The columns of a cell. From SHIFTS on, each moved coordinate has a shift and then a slope: in the
# cell, it moves by shift + slope (z - anchor).
ANCHOR, LOG_DET, SHIFTS = 0, 1, 2
# Where z is a coordinate, that sum is its new value instead: adding would lose a small slope.
ADDED, REPLACED = 1.0, 2.0


class Fused(NamedTuple):
    """A control as stages. Stage k is a plain piece if `starts[k] == starts[k + 1]`, else a table.

    Attributes:
        stages: A row per stage. A table's has its normal, no bias, and in u the way
            that it moves each coordinate: ADDED, REPLACED or 0.
        starts: Where each stage's knots and cells start. Cell i ends at knot i; the last at +inf.
        buckets: Each table's range of z is cut evenly, and a bucket names its first cell.
        scales: Buckets per unit of z.
        strides: The first step of the binary search that goes on from a bucket's first cell.
    """

    stages: Program
    starts: Integers
    knots: Floats
    cells: Floats
    buckets: NDArray[np.uint32]
    scales: Floats
    strides: Integers


def find_runs(a: Floats, b: Floats, s: Floats) -> Integers:
    """The (start, stop) of each run that is worth a table."""
    parallel = (a[1:] == a[:-1]).all(axis=1) if len(b) >= SHORTEST_RUN else np.zeros(0, bool)
    if parallel.sum() < SHORTEST_RUN - 1:
        return np.empty((0, 2), np.int64)
    # A link between neighbours goes up (1), down (-1), neither (0) or to another normal (2).
    links = np.where(parallel, np.sign(b[:-1] - b[1:]), 2)
    moving = np.flatnonzero(links)
    cut = (links[moving] == 2) | (links[moving] * np.append(2, links[moving])[:-1] == -1)
    starts = np.append(0, moving[cut] + 1)
    stops, stretch = np.append(starts[1:], len(b)), np.cumsum(s)
    highest = np.maximum.reduceat(np.maximum(stretch, stretch - s), starts)
    lowest = np.minimum.reduceat(np.minimum(stretch, stretch - s), starts)
    worth = (stops - starts >= SHORTEST_RUN) & a[starts].any(axis=1)
    worth &= highest - lowest < np.where(
        _along_an_axis(a[starts]), _MAX_LOG_SLOPE, _MAX_OBLIQUE_LOG_SLOPE
    )
    return np.column_stack([starts, stops])[worth]


def fuse(a: Floats, b: Floats, u: Floats, u_back: Floats, s: Floats, runs: Integers) -> Fused:
    """Replace `runs` by tables. `u_back` holds the increments that undo each piece."""
    first, lengths = runs[:, 0], runs[:, 1] - runs[:, 0]
    depth = np.zeros(len(b) + 1, np.int64)
    depth[first + 1] += 1
    depth[runs[:, 1]] -= 1
    kept = np.flatnonzero(np.cumsum(depth[:-1]) == 0)
    tables = np.searchsorted(kept, first)
    moved = _moved_coordinates(a[first], u, runs)
    stage_b, stage_u, sizes = b[kept], u[kept], np.zeros(len(kept) + 1, np.int64)
    stage_b[tables], stage_u[tables], sizes[tables + 1] = 0.0, moved, lengths + 1
    fused = Fused(
        compile_program(a[kept], stage_b, stage_u, s[kept]),
        np.cumsum(sizes),
        np.full(sizes.sum(), np.inf),
        np.zeros((sizes.sum(), SHIFTS + 2 * np.count_nonzero(moved, axis=1).max(initial=0))),
        np.zeros(sizes.sum() * _BUCKETS_PER_KNOT, np.uint32),
        np.zeros(len(kept)),
        np.zeros(len(kept), np.int64),
    )
    if len(runs):
        pieces = (np.require(array, requirements=["C", "W"]) for array in (a, b, u, u_back, s))
        _fill_tables(fused, tables, runs, moved, *pieces)
    return fused


def _moved_coordinates(normals: Floats, u: Floats, runs: Integers) -> Floats:
    moves = np.vstack([u != 0, np.zeros(u.shape[1], bool)])
    own = (normals != 0) & _along_an_axis(normals)[:, None]
    return np.logical_or.reduceat(moves, runs.ravel())[::2] * np.where(own, REPLACED, ADDED)


def _along_an_axis(normals: Floats) -> Mask:
    return np.count_nonzero(normals, axis=1) == 1


@kernel
def _fill_tables(
    fused: Fused,
    tables: Integers,
    runs: Integers,
    moved: Floats,
    a: Floats,
    b: Floats,
    u: Floats,
    u_back: Floats,
    s: Floats,
) -> None:
    for run, k in enumerate(tables):
        start, stop, first, last = runs[run, 0], runs[run, 1], fused.starts[k], fused.starts[k + 1]
        knots, cells = fused.knots[first:last], fused.cells[first:last]
        axes = np.flatnonzero(moved[run])
        if b[start] >= b[stop - 1]:
            _tabulate(b, u, s, start, 1, axes, knots, cells)
            images = -b[start:stop]
        else:
            # Undone, last piece first, a run of falling thresholds is one of rising thresholds.
            _tabulate(b, u_back, s, stop - 1, -1, axes, knots, cells)
            images = knots[:-1].copy()
            _invert(-b[start:stop][::-1], knots, cells)
        for column, axis in enumerate(axes):
            if moved[run, axis] == REPLACED:
                for i in range(len(cells)):
                    cells[i, SHIFTS + 2 * column] = images[max(i - 1, 0)] / a[start, axis]
                    cells[i, SHIFTS + 2 * column + 1] = np.exp(cells[i, LOG_DET]) / a[start, axis]
        buckets = fused.buckets[first * _BUCKETS_PER_KNOT : last * _BUCKETS_PER_KNOT]
        fused.scales[k], fused.strides[k] = _index(knots, buckets)


@kernel
def _tabulate(
    b: Floats,
    u: Floats,
    s: Floats,
    first: int,
    order: int,
    axes: Integers,
    knots: Floats,
    cells: Floats,
) -> None:
    """Compose the pieces first, first + order, ..., whose thresholds -b rise."""
    slope = 1.0
    cells[0, ANCHOR] = -b[first]
    for i in range(len(knots) - 1):
        k = first + order * i
        # Earlier pieces have already moved z, so a threshold is the image of its knot.
        width = (b[k - order] - b[k]) / slope if i else 0.0
        cells[i + 1, ANCHOR] = knots[i] = cells[i, ANCHOR] + width
        cells[i + 1, LOG_DET] = cells[i, LOG_DET] + order * s[k]
        for column, axis in enumerate(axes):
            at = SHIFTS + 2 * column
            cells[i + 1, at] = cells[i, at] + cells[i, at + 1] * width
            cells[i + 1, at + 1] = cells[i, at + 1] + u[k, axis] * slope
        slope = np.exp(cells[i + 1, LOG_DET])


@kernel
def _invert(thresholds: Floats, knots: Floats, cells: Floats) -> None:
    """Turn a table into that of the inverse map, whose knots are the thresholds themselves."""
    for i in range(1, len(knots)):
        cells[i, ANCHOR] = knots[i - 1] = thresholds[i - 1]
        cells[i, LOG_DET] *= -1
        for at in range(SHIFTS, cells.shape[1], 2):
            cells[i, at] *= -1
            cells[i, at + 1] *= -np.exp(cells[i, LOG_DET])


@kernel
def _index(knots: Floats, buckets: NDArray[np.uint32]) -> tuple[float, int]:
    """Fill the buckets; return their scale, and the stride that the fullest one needs."""
    span, top = knots[-2] - knots[0], len(buckets) - 1.0
    scale = top / span if span > 1e-290 else 0.0
    cell, stride = 0, 1
    for bucket in range(len(buckets)):
        buckets[bucket] = cell
        while cell < len(knots) - 1 and _bucket(knots[cell], knots[0], scale, top) <= bucket:
            cell += 1
        while 2 * stride <= cell - buckets[bucket]:
            stride *= 2
    return scale, stride


@kernel
def _bucket(z: float, lowest: float, scale: float, top: float) -> np.int64:
    place = (z - lowest) * scale
    # Written so that NaN gives 0, as indices are not checked.
    return np.int64(min(place, top) if place > 0 else 0.0)


@kernel
def find_cells(fused: Fused, k: int, z: Floats, found: NDArray[np.uint64]) -> None:
    """The row of `fused.cells` that each z falls in, in the table of stage k."""
    knots, buckets, index = fused.knots, fused.buckets, np.uint64
    first, last = index(fused.starts[k]), index(fused.starts[k + 1] - 1)
    lowest, scale = knots[first], fused.scales[k]
    top = (fused.starts[k + 1] - fused.starts[k]) * _BUCKETS_PER_KNOT - 1.0
    base = first * index(_BUCKETS_PER_KNOT)
    for i in range(len(z)):
        found[i] = first + buckets[base + index(_bucket(z[i], lowest, scale, top))]
    # All points take each step together, so that their loads overlap and nothing branches.
    stride = index(fused.strides[k])
    while stride:
        for i in range(len(z)):
            found[i] += stride * index(knots[min(found[i] + stride - index(1), last)] < z[i])
        stride >>= index(1)
