"""Moving the cubes of a grid by shears: the swap of Lemma 2.8, and any permutation.

Cube i of the unit grid has the core [i, i + 1 - gap] on each axis. Shears switch on in the gaps, so
they translate each core as a whole. What they do to the gaps is not controlled.
"""

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Integers, whole_number
from switchflow.flow import Control, blocks, concatenate

TOWER = 1
"""The axis along which cubes are stacked, each in a slab of its own."""


def swap_cubes(first: ArrayLike, second: ArrayLike, cells: int, gap: float = 0.25) -> Control:
    """Exchange two cores of a grid with `cells` cubes a side, and fix all others: Lemma 2.8.

    It takes 8d + 8 divergence-free pieces for cubes that share a face, and at most 8d + 26 for
    any other pair.

    Args:
        first, second: The indices of the two cubes, each (d,) with d >= 2.
    """
    pair, cells = (
        _checked_cubes(np.array([first, second]), gap),
        whole_number(cells, "cells", least=1),
    )
    if pair.max() >= cells:
        raise ValueError(f"indices must be below cells = {cells}, not {pair.tolist()}")
    offset = abs(pair[1] - pair[0])
    if offset.sum() == 1:
        return _swap_neighbours(pair.min(axis=0), int(offset.argmax()), cells, gap)
    gather = _gather(pair, gap)
    return concatenate([gather, _swap_neighbours(pair[0], 0, 3 * cells + 2, gap), gather.reversed])


def move_cubes(sources: ArrayLike, targets: ArrayLike, gap: float = 0.25) -> Control:
    """Translate the core of cube `sources[k]` onto that of `targets[k]`, for all k at once.

    This realises any permutation of n cubes in 4n + O(d cells) divergence-free pieces, where the
    paper's adjacent swaps take of the order of n cells. The cubes are laid out in a line, each is
    lifted into its own slab of a tower, moved sideways there, and the tower is taken down in rows.
    Rounding grows like 1 / gap, and is least where `gap` is a power of two.

    Args:
        sources, targets: (n, d) indices with d >= 2, neither with a cube twice.
    """
    sources, targets = _checked_cubes(sources, gap), _checked_cubes(targets, gap)
    if sources.shape != targets.shape:
        raise ValueError(f"targets must have shape {sources.shape}, not {targets.shape}")
    gate = (1 - 0.75 * gap, 1 - 0.25 * gap)
    strides = strides_from(TOWER, targets.max(axis=0) + 1)
    slabs = targets @ strides
    lift, sideways = into_tower(sources, targets, slabs, gate)
    rows = stack(targets, -strides, TOWER, gate)
    return concatenate([lift, staircase(slabs, sideways, TOWER, gate), rows])


def into_tower(
    sources: Integers, targets: Integers, slabs: Integers, gate: tuple[float, float]
) -> tuple[Control, Floats]:
    """Lift each cube to its slab, and to its target on the axes after the tower's.

    Also returns the (n, d) shifts that then remain, along axis 0.
    """
    strides = strides_from(0, sources.max(axis=0) + 1)
    ranks = sources @ strides
    lifts, sideways = (targets - sources).astype(np.float64), np.zeros(sources.shape)
    lifts[:, 0], lifts[:, TOWER] = 0, slabs - sources[:, TOWER]
    sideways[:, 0] = targets[:, 0] - ranks
    return stack(sources, strides, 0, gate).then(staircase(ranks, lifts, 0, gate)), sideways


def centres_of(cubes: Integers) -> Floats:
    return np.add(cubes, 0.5, dtype=np.float64)


def strides_from(axis: int, shape: Integers) -> Integers:
    """The strides that number the cubes of a grid with `axis` running fastest."""
    others = np.cumprod(np.append(shape[axis], np.delete(shape, axis)))[:-1]
    return np.insert(others, axis, 1)


def stack(cubes: Integers, strides: Integers, axis: int, gate: tuple[float, float]) -> Control:
    """Add to x[axis] the cube's index on each other axis, times that axis's stride."""
    dim = cubes.shape[1]
    stairs = []
    for other in np.delete(np.arange(dim), axis).tolist():
        levels = np.unique(cubes[:, other])
        shifts = np.outer(levels * strides[other], np.eye(dim)[axis])
        stairs.append(staircase(levels, shifts, other, gate))
    return concatenate(stairs)


def staircase(levels: Integers, shifts: Floats, axis: int, gate: tuple[float, float]) -> Control:
    """Add `shifts[k]` in slab `levels[k]` of x[axis]; it changes within levels[k] + gate."""
    order = np.argsort(levels)
    knots = np.add.outer(levels[order], gate).ravel()[:-1]
    images = np.repeat(shifts[order], 2, axis=0)[1:].astype(np.float64)
    images[:, axis] = knots
    return blocks.along_axis(knots, images, axis=axis)


def _swap_neighbours(cube: Integers, along: int, span: int, gap: float) -> Control:
    """Swap `cube` with the next one `along` an axis, among cubes that lie within `span`."""
    dim = len(cube)
    up, *others = (axis for axis in range(dim) if axis != along)
    left, row = cube[along], cube[up]

    def step(axis: int, shift: int, gate: int, edge: int, above: bool = True) -> Control:
        return blocks.shear(shift, edge - gap, gap, axis=axis, gate=gate, dim=dim, above=above)

    # Leave the pair alone in its row, with every other cube below it.
    clear = [step(along, -span, up, row + 1)]
    for gate in [along, *others]:
        beyond = cube[gate] + (2 if gate == along else 1)
        clear += [step(up, -span - 1, gate, beyond), step(up, -span - 1, gate, cube[gate], False)]
    # Carry the pair out to free columns, roll one cube over the other, and carry them back.
    free = left + span + 1
    roll = [
        step(along, span + 1, up, row),
        step(up, 1, along, free + 1),
        step(along, -2, up, row + 1),
        step(up, 1, along, free),
        step(up, -1, along, free - 1),
        step(along, -span, up, row),
    ]
    return concatenate([*clear, *roll, concatenate(clear).reversed])


def _gather(pair: Integers, gap: float) -> Control:
    """Shears that leave the first cube in place and bring the second to its side along axis 0."""
    (first, second), dim = pair.copy(), pair.shape[1]
    steps = []

    def carry(shift: Integers, gate: int) -> None:
        levels, shifts = np.array([first[gate], second[gate]]), np.array([0 * shift, shift])
        steps.append(staircase(levels, shifts, gate, (1 - gap, 1.0)))
        second[:] += shift

    unit = np.eye(dim, dtype=np.int64)
    if (first[1:] == second[1:]).all():
        carry(unit[1], 0)
    carry((first[0] + 1 - second[0]) * unit[0], 1 + int(np.argmax(first[1:] != second[1:])))
    carry(first + unit[0] - second, 0)
    return concatenate(steps)


def _checked_cubes(cubes: ArrayLike, gap: float) -> Integers:
    indices = np.asarray(cubes)
    if not 0 < gap < 1:
        raise ValueError(f"gap must lie between 0 and 1, not {gap}")
    if indices.ndim != 2 or indices.shape[1] < 2 or len(indices) == 0:
        raise ValueError(f"cubes must have shape (n, d) with d >= 2, not {indices.shape}")
    if indices.dtype.kind not in "iu" or indices.min() < 0:
        raise ValueError("the indices of cubes must be whole numbers from 0 up")
    unique, counts = np.unique(indices, axis=0, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"cube {unique[counts.argmax()].tolist()} is named twice")
    return indices.astype(np.int64)
