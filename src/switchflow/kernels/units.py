"""The conditioner: from a tile of contexts to its units, two at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    PART,
    WIDTH,
    aligned_empty,
    fma,
    load,
    maximum,
    splat,
    splat_part,
    store,
)
from switchflow.kernels.pairs import Records, add_products, compile_entries
from switchflow.kernels.pieces import new_tile, read_tile

_UNIT = np.dtype([("bias", "f8"), ("place", "u8"), ("hinges", "u8", 2), ("constant", "f8")])


class Units(NamedTuple):
    """The z of `units` 2p and 2p + 1 are their biases plus the list of `entries` from `reads[p]`.

    A unit is then its constant plus gain max(z, knot) for each in its range of `hinges`, or z
    itself if it has none. It is kept at its place in the tile.
    """

    units: Records
    reads: Integers
    entries: Records
    knots: Floats
    gains: Floats


def compile_units(layers: Sequence[tuple[Floats, Floats, Floats, Floats]]) -> Units:
    """Lay out layers of (weight, bias, knots, gains). One without knots is linear."""
    parts = [Units(np.empty(0, _UNIT), *compile_entries(np.empty((0, 2, 1))), *np.empty((2, 0)))]
    for weight, bias, knots, gains in layers:
        # An odd one out is worked out twice.
        own = np.minimum(np.arange(len(bias) + len(bias) % 2), len(bias) - 1)
        vectors = np.pad(weight, ((0, 1), (0, 0))).T[own].reshape(-1, 2, len(weight) + 1)
        reads, entries = compile_entries(vectors)
        # A unit that is always zero keeps a hinge, so as not to be taken for a linear one.
        bends = gains != 0
        bends[:1] |= ~bends.any(axis=0)
        unit, knot = np.nonzero(bends.T)
        units = np.empty(len(own), _UNIT)
        units["bias"], units["place"] = bias[own], (len(weight) + own) * WIDTH
        units["hinges"] = unit.searchsorted(own[:, None] + [0, 1]) + sum(
            len(p.knots) for p in parts
        )
        units["constant"] = -(knots[:, None] * gains).sum(axis=0)[own]
        reads += sum(len(part.entries) for part in parts)
        parts.append(Units(units, reads, entries, knots[knot], gains[knot, unit]))
    return Units._make(map(np.concatenate, zip(*parts, strict=True)))


@kernel
def conditioned(layout: Units, contexts: Floats, kept: Integers) -> Floats:
    """The features with those numbers, as (tiles, kept, WIDTH)."""
    (units, reads, entries, knots, gains), index, count = layout, np.uint64, len(kept)
    features: Any = np.int64(units[-1].place) // WIDTH + 1 if len(units) else contexts.shape[1]
    tile, tiles = new_tile(features), -(-len(contexts) // WIDTH)
    out = aligned_empty(tiles * count * WIDTH, np.float64)
    for t in range(tiles):
        rows = contexts[t * WIDTH : (t + 1) * WIDTH]
        read_tile(tile, rows)
        for p in range(index(len(reads))):
            one, other = units[p + p], units[p + p + index(1)]
            for part in range(index(0), index(len(rows)), index(PART)):
                z, y = splat_part(one.bias), splat_part(other.bias)
                z, y, _ = add_products(entries, index(reads[p]), tile, part, z, y)
                store(tile, one.place + part, z)
                store(tile, other.place + part, y)
            for k in range(p + p, p + p + index(1 + (other.place != one.place))):
                unit = units[k]
                if unit.hinges[0] < unit.hinges[1]:
                    total = splat(unit.constant)
                    for m in range(unit.hinges[0], unit.hinges[1]):
                        total = fma(gains[m], maximum(load(tile, unit.place), knots[m]), total)
                    store(tile, unit.place, total)
        for k in range(count):
            store(out, (t * count + k) * WIDTH, load(tile, kept[k] * WIDTH))
    return out.reshape(tiles, count, WIDTH)
