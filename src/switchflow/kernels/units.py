"""The units of the context's network, for one context at a time or for a tile of them."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import PART, WIDTH, add, fma, load_part, relu, splat_part, store
from switchflow.kernels.pairs import Pairs


class Hinges(NamedTuple):
    """Unit j sums `gains[m]` (z - `knots[m]`)_+ over m from `starts[j]` to `starts[j + 1]`."""

    starts: Integers
    knots: Floats
    gains: Floats


@kernel
def bend(knots: Floats, gains: Floats, levels: Floats, units: Floats) -> None:
    """Fill one context's `units` from their `levels`, with `gains` of shape (knots, units)."""
    units[:] = 0.0
    for m in range(len(knots)):
        for j in range(len(units)):
            units[j] += gains[m, j] * max(levels[j] - knots[m], 0.0)


@kernel
def fill_tile(reads: Pairs, b: Floats, hinges: Hinges, tile: Floats, first: int) -> None:
    """Write every unit into the tile, from coordinate `first` on. Only the pairs' normals count."""
    starts, offsets, values, units, _ = reads
    for part in range(0, WIDTH, PART):
        for p in range(len(units)):
            one, other = splat_part(b[units[p, 0]]), splat_part(b[units[p, 1]])
            for entry in range(starts[2 * p], starts[2 * p + 1]):
                x = load_part(tile, offsets[entry] + part)
                one, other = fma(values[entry, 0], x, one), fma(values[entry, 1], x, other)
            # A unit that is alone in its pair is named twice, and its own level is written last.
            for unit, level in ((units[p, 1], other), (units[p, 0], one)):
                total = splat_part(np.float64(0))
                for m in range(hinges.starts[unit], hinges.starts[unit + 1]):
                    total = fma(hinges.gains[m], relu(add(level, -hinges.knots[m])), total)
                store(tile, (first + unit) * WIDTH + part, total)
