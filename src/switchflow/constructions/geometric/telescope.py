"""One coordinate's increasing map, changing from cell to cell of a grid of contexts, as pieces.

A profile acts on all of space, so a shear first lifts the contexts that are to feel it clear of the
others. Lifting single cells would leave a context between two cells with neither profile. Instead
all contexts beyond a cell are lifted together, and get the small increment from the profiles before
it. The increments telescope, and a context in a gate is off by no more than a few of them.
"""

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import Control, blocks, concatenate

# Kinks this small are rounding, where a profile is straight.
_NO_KINK = 1e-10


def most_telescope_pieces(cells: Floats, knots: Floats) -> Floats:
    """An upper bound on the length of `telescope`."""
    return cells * (knots + 6) - 1


def telescope(
    knots: Floats, values: Floats, gates: dict[int, Floats], axis: int, dim: int
) -> Control:
    """Take x[axis] from `knots` to `values[cell]`, and leave all other coordinates exactly.

    Args:
        values: (*cells, len(knots)), increasing along the last axis, or NaN where any will do.
        gates: For each axis of contexts, the (cells - 1, 2) intervals between its cells.
    """
    low, span = np.nanmin(values), np.nanmax(values) - np.nanmin(values)
    scale, unit = span / (knots[-1] - knots[0]), np.eye(dim)[axis]
    before, after = _increments((knots - knots[0]) * scale / span, (values - low) / span)
    control = concatenate(
        [
            blocks.translation(-knots[0] * unit),
            blocks.stretch(scale, 0, axis=axis, dim=dim),
            _lifted(before * span, after * span, values.shape[:-1], gates, axis, dim),
            blocks.translation(low * unit),
        ]
    )
    moving = control.w.any(axis=1)
    return Control(control.w[moving], control.a[moving], control.b[moving])


def _increments(start: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each cell's knots and their images, between two fixed anchors.

    An increment starts from wherever the earlier ones have left the knots, so it needs no knots but
    these, however many axes of contexts there are.
    """
    shape = values.shape[:-1]
    before = np.empty((*shape, len(start) + 2))
    before[..., 0], before[..., -1] = -0.5, 1.5
    after = before.copy()
    after[..., 1:-1] = values
    # Along the first axis, every cell that is still to come has had the same increments.
    state = np.tile(start, (*shape[1:], 1))
    for cell in np.ndindex(shape):
        old, new = before[cell], after[cell]
        old[1:-1] = state[cell[1:]]
        if (free := np.isnan(new)).any():
            new[free] = np.interp(old[free], old[~free], new[~free])
        beyond = tuple(slice(index, None) for index in cell[1:])
        state[beyond] = np.interp(state[beyond], old, new)
    return before.reshape(-1, len(start) + 2), after.reshape(-1, len(start) + 2)


def _lifted(
    before: Floats,
    after: Floats,
    shape: tuple[int, ...],
    gates: dict[int, Floats],
    axis: int,
    dim: int,
) -> Control:
    """Each cell's increment, at the height that only the contexts beyond that cell reach."""
    height = before[0, -1] - before[0, 0]
    cells = np.indices(shape).reshape(len(shape), len(before))
    slopes = np.log(np.diff(after) / np.diff(before))
    kinks = np.diff(slopes, prepend=0, append=0)
    kinks[abs(kinks) < _NO_KINK] = 0
    thresholds = after + height * (cells > 0).sum(axis=0)[:, None]
    # A row per cell of (speed, normal's axis, threshold): its kinks, then the way to the next cell.
    columns = [np.stack([kinks, np.full(kinks.shape, axis), thresholds], axis=-1)]
    for (context, intervals), index in zip(gates.items(), cells, strict=True):
        following = np.append(index[1:], 0)
        for level, sign in (index, -1), (following, 1):
            ends = np.vstack([[0, 1], intervals])[level]
            speed = sign * height / np.diff(ends) * ((level > 0) & (index != following))[:, None]
            columns.append(np.stack([speed * [1, -1], np.full(ends.shape, context), ends], axis=-1))
    pieces = np.concatenate(columns, axis=1)
    speeds, normals, thresholds = pieces[pieces[..., 0] != 0].T
    units = np.eye(dim)
    return Control(np.outer(speeds, units[axis]), units[normals.astype(np.int64)], -thresholds)
