"""The flow two pieces at a time, for pieces whose biases depend on a context.

One piece at a time is bound by the loads and stores of the tile. The second piece of a pair sees
the first one's motion through the single number a'.u, so the two share one pass for their z and one
for their motion.
"""

from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import inner
from switchflow.kernels.lanes import (
    PART,
    WIDTH,
    add,
    all_at_most,
    fma,
    load_part,
    relu,
    splat,
    splat_part,
    store,
    where_positive,
)

Records = np.ndarray

# These lists are too short to gain from unrolling, which a flag in place of a count prevents.
_ENTRY = np.dtype([("first", "f8"), ("second", "f8"), ("place", "u4"), ("is_last", "u4")])
_PAIR = np.dtype(
    [
        ("reads", "u8"),
        ("columns", "u8", 2),
        ("factors", "f8", 2),
        ("overlap", "f8"),
        ("log_stretches", "f8", 2),
    ]
)
# This many parallel pieces are worth a test of whether any of them moves a point of the tile.
_SHORTEST_GUARDED = 6


class Pairs(NamedTuple):
    """A pair's `reads` numbers its list of `entries` of a, which that of u follows.

    Pair p has the `biases` 2p and 2p + 1, which `factors` times `columns` of the offsets raise. Its
    `overlap` is a'.u. Span i is the pairs from `spans[i]` on. Unless `guards[i]` is negative, their
    pieces are parallel and raised alike, and it numbers the highest of their biases.
    """

    pairs: Records
    entries: Records
    biases: Floats
    spans: Integers
    guards: Integers


def compile_entries(vectors: Floats) -> tuple[Integers, Records]:
    """Where each list starts, and the lists of the coordinates that (lists, 2, d) vectors use."""
    used = np.asarray(vectors.any(axis=1))
    used[:, 0] |= ~used.any(axis=1)
    owner, axis = np.nonzero(used)
    entries, ends = np.zeros(len(axis), _ENTRY), used.sum(axis=1).cumsum()
    entries["first"], entries["second"] = vectors[owner, :, axis].T
    entries["place"], entries["is_last"][ends - 1] = axis * WIDTH, 1
    return np.r_[0, ends][:-1], entries


def compile_pairs(
    a: Floats, u: Floats, s: Floats, b: Floats, factors: Floats, columns: Integers
) -> Pairs:
    """Lay out the pieces. Each one's bias is raised by its factor times a column of the offsets."""
    planes = np.column_stack([a, factors, columns])
    alike = (planes[1:] == planes[:-1]).all(axis=1)
    runs = np.flatnonzero(np.r_[True, ~alike][: len(b)])
    guarded = np.diff(runs, append=len(b)) >= _SHORTEST_GUARDED
    begins = guarded | np.r_[True, guarded][:-1]
    edges, guarded = np.append(runs[begins], len(b)), guarded[begins]
    span = np.arange(len(guarded)).repeat(np.diff(edges))
    firsts = np.flatnonzero((np.arange(len(b)) - edges[span]) % 2 == 0)
    paired = np.diff(firsts, append=len(b)) == 2
    # A piece that is left over is followed by a copy that moves nothing.
    pieces = np.column_stack([firsts, firsts + paired])
    moves = np.column_stack([np.ones(len(firsts)), paired])
    a, u, b = a[pieces], u[pieces] * moves[:, :, None], b[pieces].ravel()
    starts, entries = compile_entries(np.stack([a, u], axis=1).reshape(-1, *a.shape[1:]))
    pairs, spans = np.empty(len(firsts), _PAIR), firsts.searchsorted(edges)
    pairs["reads"], pairs["factors"], pairs["columns"] = (
        starts[::2],
        factors[pieces],
        columns[pieces],
    )
    pairs["overlap"], pairs["log_stretches"] = (a[:, 1] * u[:, 0]).sum(axis=1), s[pieces] * moves
    highest = np.lexsort((-b, span[pieces].ravel()))[2 * spans[:-1]]
    return Pairs(pairs, entries, b, spans, np.where(guarded, highest, -1))


@inner
def add_products(entries: Records, e: Any, tile: Floats, part: Any, first: Any, second: Any) -> Any:
    """Add the list from entry `e` on, times a part of the tile, to two sums; and the next entry."""
    while True:
        entry, e = entries[e], e + np.uint64(1)
        x = load_part(tile, entry.place + part)
        first, second = fma(entry.first, x, first), fma(entry.second, x, second)
        if entry.is_last:
            return first, second, e


@inner
def _raised(bias: Any, pair: Any, i: int, offsets: Floats, part: Any) -> Any:
    return fma(pair.factors[i], load_part(offsets, pair.columns[i] * np.uint64(WIDTH) + part), bias)


@inner
def flow_tile_in_pairs(
    layout: Pairs, b: Floats, offsets: Floats, tile: Floats, with_log_det: bool
) -> None:
    """Move one tile through every piece, with the biases `b` plus a tile of `offsets`, if any."""
    (pairs, entries, _, spans, guards), index = layout, np.uint64
    log_det, width = index(len(tile) - WIDTH), index(WIDTH)
    store(tile, log_det, splat(0.0))
    for i in range(len(guards)):
        is_idle = guards[i] >= 0
        for part in range(index(0), width * index(is_idle), index(PART)):
            pair, z = pairs[spans[i]], splat_part(b[guards[i]])
            if len(offsets):
                z = _raised(z, pair, 0, offsets, part)
            is_idle &= all_at_most(add_products(entries, pair.reads, tile, part, z, z)[0], 0.0)
        for p in range(index(spans[i]), index(spans[i + (not is_idle)])):
            pair = pairs[p]
            # One part's chain of latencies hides behind the other's.
            for part in range(index(0), width, index(PART)):
                first, second = splat_part(b[p + p]), splat_part(b[p + p + index(1)])
                if len(offsets):
                    first = _raised(first, pair, 0, offsets, part)
                    second = _raised(second, pair, 1, offsets, part)
                first, second, e = add_products(entries, pair.reads, tile, part, first, second)
                first = relu(first)
                second = relu(fma(pair.overlap, first, second))
                is_last = False
                while not is_last:
                    entry, e = entries[e], e + index(1)
                    at, is_last = entry.place + part, entry.is_last != 0
                    x = fma(entry.first, first, load_part(tile, at))
                    store(tile, at, fma(entry.second, second, x))
                if with_log_det:
                    total = load_part(tile, log_det + part)
                    total = add(total, where_positive(first, pair.log_stretches[0]))
                    total = add(total, where_positive(second, pair.log_stretches[1]))
                    store(tile, log_det + part, total)


@inner
def flow_line(layout: Pairs, b: Floats, offsets: Floats, tile: Floats, with_log_det: bool) -> None:
    """The same in one dimension, where the points stay in registers and pieces go one by one.

    Every list has one entry, so those of pair p are 2p and 2p + 1.
    """
    pairs, entries, index = layout.pairs, layout.entries, np.uint64
    if not (len(offsets) or with_log_det):
        # Many draws at one context. Where a tile has two parts, each hides the other's latencies.
        lower, upper = load_part(tile, 0), load_part(tile, WIDTH - PART)
        for k in range(index(len(b))):
            a, u = entries[k & ~index(1)], entries[k | index(1)]
            normal, motion = (a.second, u.second) if k & index(1) else (a.first, u.first)
            lower = fma(motion, relu(fma(normal, lower, b[k])), lower)
            upper = fma(motion, relu(fma(normal, upper, b[k])), upper)
        store(tile, WIDTH - PART, upper)
        store(tile, 0, lower)
        return
    for part in range(index(0), index(WIDTH), index(PART)):
        y, log_det = load_part(tile, part), splat_part(0.0)
        for k in range(index(0), index(len(b)), index(2)):
            pair, a, u = pairs[k >> index(1)], entries[k], entries[k + index(1)]
            for i, normal, motion in ((0, a.first, u.first), (1, a.second, u.second)):
                z = splat_part(b[k + index(i)])
                if len(offsets):
                    z = _raised(z, pair, i, offsets, part)
                z = relu(fma(normal, y, z))
                y = fma(motion, z, y)
                log_det = add(log_det, where_positive(z, pair.log_stretches[i]))
        store(tile, part, y)
        store(tile, index(WIDTH) + part, log_det)
