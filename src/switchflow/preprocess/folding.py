"""Giving each bounded or periodic target its fold."""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.preprocess.sharpness import local_spread
from switchflow.sampler.encodings.bijections import InverseSoftplus, Log, chain_forward
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.folds import Mirror, ends
from switchflow.sampler.encodings.sides import TargetColumns

# A fold's width over the target's conditional spread. A wider one gives more rows an image to
# score; a narrower one asks for a sharper edge than the flow has, and the density ripples there.
_WIDTHS = 0.15, 0.2
# With many targets each edge has fewer pieces, so the folds widen.
_WIDTH_PER_TARGET = 0.02
# No draw goes this many spreads out.
_OUT_OF_REACH = 1e6


def with_folds(
    targets: TargetColumns, x: Floats, contexts: Floats, inputs: int, basis: Floats | None
) -> TargetColumns:
    """The columns with a mirror at each end that nothing else closes, and every fold's width.

    `contexts` are those of the rows x. Their first `inputs` columns have the orthonormal `basis`.
    """
    folds = [c.fold or _mirror(targets.at(j, x, contexts)) for j, c in enumerate(targets.columns)]
    if not any(folds):
        return targets
    noise = np.random.default_rng(0).uniform(1e-9, 1, (len(x), len(targets.bins)))
    u = targets.encode(x, noise, contexts)[0]
    left = u - u.mean(axis=0)
    spreads = (left if basis is None else left - basis @ (basis.T @ left)).std(axis=0)
    walls = np.array([ends(fold) if fold else (-np.inf, np.inf) for fold in folds])
    if (np.minimum(u.min(axis=0) - walls[:, 0], walls[:, 1] - u.max(axis=0)) < spreads).any():
        spreads = np.minimum(spreads, local_spread(u, contexts[:, :inputs]))
    share = np.clip(_WIDTH_PER_TARGET * len(folds), *_WIDTHS)
    widths = (share * spreads.clip(1e-9, 1)).tolist()
    return TargetColumns(
        [
            replace(column, fold=replace(fold, width=width)) if fold else column
            for column, fold, width in zip(targets.columns, folds, widths, strict=True)
        ]
    )


def _mirror(column: Target) -> Mirror | None:
    low, high = _wall(column, column.low, +1), _wall(column, column.high, -1)
    return None if low is None and high is None else Mirror(low, high, 1.0)


def _wall(column: Target, end: float | None, side: int) -> float | None:
    """Where an end lies on the flow's side, unless a bin or a bijection takes it to infinity."""
    logs = [b for b in column.bijections if isinstance(b, Log | InverseSoftplus)]
    if end is None or any(log.side == side for log in logs):
        return None
    place = column.bins.edges(np.array(end))[side < 0] if column.bins else np.array(end)
    if np.isinf(place).any():
        return None
    # An end that another column sets has the same place in every row that leaves any room.
    with np.errstate(over="ignore"):
        walls = chain_forward(np, column.bijections, place)
    wall = float(walls.min() if side > 0 else walls.max())
    return wall if abs(wall) < _OUT_OF_REACH else None
