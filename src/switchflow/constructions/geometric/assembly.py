"""A map as blocks of coordinates that move in turn: single ones by telescopes, others by bricks."""

import numpy as np
from scipy.optimize import brentq

from switchflow.arrays import Floats, Integers, Mask
from switchflow.constructions.geometric.bricks import MOST_PIECES, Bricklayer
from switchflow.constructions.geometric.triangular import Telescoper
from switchflow.constructions.problem import Family, Problem
from switchflow.flow import Control, concatenate
from switchflow.maps.target import TargetMap

METHOD = "geometric"


def family(problem: Problem, absolute: bool, one_block: bool = False) -> Family:
    """The controls of each size. None moves a coordinate that the map fixes, if it can be helped.

    Args:
        absolute: Whether the L^p error, in the units of phi, counts as much as the TV error.
        one_block: Whether to lay bricks for all moving coordinates at once, whatever the structure.
    """
    order = _blocks(problem.target, one_block)
    lines = Telescoper(problem, [int(own[0]) for own in order if len(own) == 1], absolute)
    layers = [Bricklayer(problem, own, absolute) for own in order if len(own) > 1]
    # With n cells a side, bricks take about 4 n^axes pieces, and a telescope n^axes.
    least = np.array([lines.least, *(layer.least for layer in layers)])
    axes = np.array([1 / lines.rate, *(layer.dim for layer in layers)])
    weights = np.array([len(order) - len(layers), *[4] * len(layers)])

    def make(budget: int) -> Control:
        first, *shares = (least + _shares(budget - int(least.sum()), weights, axes)).tolist()
        telescopes = iter(lines(first))
        bricks = (layer(share) for layer, share in zip(layers, shares, strict=True))
        moves = [next(telescopes if len(own) == 1 else bricks) for own in order]
        return concatenate([Control.identity(problem.dim), *moves])

    start, most = (2048, MOST_PIECES) if layers else (256, None)
    return Family(METHOD, make, float(1 / axes.max()), max(int(least.sum()), 1), start, most)


def _blocks(target: TargetMap, one_block: bool) -> list[Integers]:
    """The map's blocks, with every one that a telescope cannot move at least two axes wide."""
    if target.dim == 1 or (target.is_triangular and not one_block):
        return target.blocks
    moving = np.flatnonzero(~target.fixed)
    if len(moving) == 1:
        # No flow on a line reverses it, so a fixed axis has to help.
        helpers = [*target.parents(moving), *np.flatnonzero(target.fixed)]
        return [np.union1d(moving, helpers[:1])]
    if one_block or not target.domain.is_box:
        return [moving]
    links = target.dependence
    for axis in moving[~target.rises[moving]].tolist():
        if len(_block_of(target, links, axis)) == 1:
            # The partner that makes the smallest grid; of those, one that is linked to it already.
            others = sorted(set(moving.tolist()) - {axis}, key=lambda j: not links[j, axis])
            options = [_linked(links, axis, other) for other in others]
            owns = [_block_of(target, option, axis) for option in options]
            links = options[np.argmin([len(own) + len(target.parents(own)) for own in owns])]
    return target.blocks_of(links)


def _block_of(target: TargetMap, links: Mask, axis: int) -> Integers:
    return next(own for own in target.blocks_of(links) if axis in own)


def _linked(links: Mask, first: int, second: int) -> Mask:
    links = links.copy()
    links[first, second] = links[second, first] = True
    return links


def _shares(spare: int, weights: Integers, axes: Floats) -> Integers:
    """Share out pieces so that all parts have equally many cells a side."""
    if spare <= 0 or not weights.any():
        return np.zeros(len(weights), np.int64)
    cells = brentq(lambda n: weights @ n**axes - spare, 0, 2 * spare ** (1 / axes.max()))
    totals = np.cumsum(weights * cells**axes)
    return np.diff(np.round(totals / totals[-1] * spare), prepend=0).astype(np.int64)
