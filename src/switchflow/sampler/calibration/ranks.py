"""Where each held-out row falls among the model's draws at its context.

If the model is right, a row and its draws are exchangeable. So the row's rank by any quantity, with
ties broken at random, is uniform whatever the context: on grids and point masses too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from switchflow.arrays import Floats
from switchflow.progress import progress
from switchflow.sampler.calibration.design import Design
from switchflow.sampler.noise import entropy
from switchflow.sampler.protocol import DistributionLike

DRAWS = 127
"""Draws that each row is ranked among."""

_CHUNK_VALUES = 2**19


@dataclass(frozen=True)
class Ranks:
    """Ranks, scaled to (0, 1).

    Attributes:
        targets: Of each target, (rows, d). The commoner a label is among the draws, the nearer its
            rank is to the middle, on either side.
        in_order: The same, but with labels in the order of their codes.
        shares: By the place of each target of labels, their (rows, labels) shares among each row
            and its draws.
        joint: Of the density, densest first, (rows,): the smallest level whose highest-density
            region holds the row.
        products: The mean over rows of the products of two targets' standardised ranks, (d, d).
        expected: The same for the draws.
        variance: The variance of `products` if the model is right and the design is simple.
        excess: Otherwise, each cluster's part of `products - expected`, (clusters, pairs).
    """

    targets: Floats
    in_order: Floats
    shares: dict[int, Floats]
    joint: Floats
    products: Floats
    expected: Floats
    variance: Floats
    excess: Floats


def rank_rows(
    model: DistributionLike, x: Floats, y: Floats, design: Design, rng: np.random.Generator
) -> Ranks:
    """Rank each row of `x` among fresh draws at its row of `y`."""
    (rows, dim), noise = x.shape, entropy(rng)
    x, ranks, moments = _on_grids(model, x), np.empty((rows, dim + 1)), np.zeros((3, dim, dim))
    excess = np.zeros((0 if design.is_simple else design.clusters.shape[0], dim * (dim - 1) // 2))
    columns, by_share = model.targets.columns, np.empty((rows, dim))
    shares = {j: np.empty((rows, len(c.labels))) for j, c in enumerate(columns) if c.labels}
    step = max(_CHUNK_VALUES // (DRAWS * dim), 1)
    with progress("Checking", rows) as advance:
        for start in range(0, rows, step):
            part = slice(start, start + step)
            count = len(x[part])
            draws = model.draw(y[part], DRAWS, noise, start * DRAWS, 0, count * DRAWS)
            points = np.concatenate([x[part, None], draws.reshape(count, DRAWS, dim)], axis=1)
            quantities = np.dstack([points, -_log_density(model, points, y[part])])
            ranks[part] = _rank_of_first(quantities, rng)
            for j, own in shares.items():
                own[part], by_share[part, j] = _rank_by_share(points[:, :, j], own.shape[1], rng)
            if dim > 1:
                sums, beyond = _pair_moments(points, design.shares[part])
                moments += sums
                excess += 0 if design.is_simple else design.clusters[:, part] @ beyond
            advance(count)
    products, expected, variance = moments
    in_order, joint = ranks[:, :-1], ranks[:, -1]
    targets = np.where([j in shares for j in range(dim)], by_share, in_order)
    return Ranks(targets, in_order, shares, joint, products, expected, variance / rows, excess)


def _on_grids(model: DistributionLike, x: Floats) -> Floats:
    """Values exactly as the model draws them, so that rounding in a file does not break a tie."""
    x = x.copy()
    for j, cells in model.targets.bins.items():
        if grid := cells.grid:
            x[:, j] = grid.snap(np, x[:, j])
        elif heaps := cells.heaps:
            x[:, j] = np.where(heaps.holds(x[:, j]), heaps.grid.snap(np, x[:, j]), x[:, j])
    return x


def _log_density(model: DistributionLike, points: Floats, y: Floats) -> Floats:
    """The density at (rows, k, d) points, at the centre of a cell: enough to order them."""
    rows, count, dim = points.shape
    with np.errstate(all="ignore"):
        scores = model.log_density_at_centres(points.reshape(-1, dim), y, count)
    # Where the density is flat, rounding error must not decide the order.
    return scores.round(9).reshape(rows, count)


def _rank_of_first(values: Floats, rng: np.random.Generator) -> Floats:
    below, level = (values < values[:, :1]).sum(axis=1), (values == values[:, :1]).sum(axis=1)
    return (below + level * rng.random(below.shape)) / values.shape[1]


def _rank_by_share(codes: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The shares of `count` labels among each row's points, and the first point's rank by them."""
    # The last place is that of a label which the model never saw.
    keys = np.arange(len(codes))[:, None] * (count + 1) + codes.astype(np.int64) % (count + 1)
    shares = np.bincount(keys.ravel(), minlength=len(codes) * (count + 1)) / codes.shape[1]
    sides = rng.choice([-0.5, 0.5], len(codes))
    return shares.reshape(-1, count + 1)[:, :-1], 0.5 + sides * _rank_of_first(-shares[keys], rng)


def _pair_moments(points: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Weighted sums of rank products: the first point's, and their mean and variance over all.

    Also, for each row and pair of targets, by how much the first exceeds that mean.
    """
    count, (j, k) = points.shape[1], np.triu_indices(points.shape[2], 1)
    scores = (rankdata(points, axis=1) - (count + 1) / 2) * np.sqrt(12) / count
    firsts, means = scores[:, :1].mT * scores[:, :1], scores.mT @ scores / count
    variances = (scores**2).mT @ scores**2 / count - means**2
    return np.tensordot([firsts, means, variances], shares, (1, 0)), (firsts - means)[:, j, k]
