"""Where each held-out row falls among the model's draws at its context.

If the model is right, a row and its draws are exchangeable. So the row's rank by any quantity, with
ties broken at random, is uniform whatever the context: on grids and point masses too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from switchflow.arrays import Floats
from switchflow.progress import progress
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.noise import entropy

DRAWS = 127
"""Draws that each row is ranked among."""

_CHUNK_VALUES = 2**19


@dataclass(frozen=True)
class Ranks:
    """Ranks, scaled to (0, 1).

    Attributes:
        targets: Of each target, (rows, d).
        joint: Of the density, densest first, (rows,): the smallest level whose highest-density
            region holds the row.
        products: The mean over rows of the products of two targets' standardised ranks, (d, d).
        expected: The same for the draws.
        variance: The variance of `products` if the model is right.
    """

    targets: Floats
    joint: Floats
    products: Floats
    expected: Floats
    variance: Floats


def rank_rows(model: Distribution, x: Floats, y: Floats, rng: np.random.Generator) -> Ranks:
    """Rank each row of `x` among fresh draws at its row of `y`."""
    (rows, dim), noise = x.shape, entropy(rng)
    x, ranks, moments = _on_grids(model, x), np.empty((rows, dim + 1)), np.zeros((3, dim, dim))
    step = max(_CHUNK_VALUES // (DRAWS * dim), 1)
    with progress("Checking", rows) as advance:
        for start in range(0, rows, step):
            part = slice(start, start + step)
            count = len(x[part])
            draws = model.draw(y[part], DRAWS, noise, start * DRAWS, 0, count * DRAWS)
            points = np.concatenate([x[part, None], draws.reshape(count, DRAWS, dim)], axis=1)
            quantities = np.dstack([points, -_log_density(model, points, y[part])])
            ranks[part] = _rank_of_first(quantities, rng)
            if dim > 1:
                moments += _pair_moments(points)
            advance(count)
    products, expected, variance = moments / rows
    return Ranks(ranks[:, :-1], ranks[:, -1], products, expected, variance / rows)


def _on_grids(model: Distribution, x: Floats) -> Floats:
    """Values exactly as the model draws them, so that rounding in a file does not break a tie."""
    x = x.copy()
    for j, cells in model.targets.bins.items():
        if grid := cells.grid:
            x[:, j] = grid.snap(np, x[:, j])
    return x


def _log_density(model: Distribution, points: Floats, y: Floats) -> Floats:
    """The density at (rows, k, d) points, at the centre of a cell: enough to order them."""
    rows, count, dim = points.shape
    flat = points.reshape(-1, dim)
    with np.errstate(all="ignore"):
        scores = model.log_density_at(flat, model.givens.encode(y), count)
    scores[model.targets.impossible(flat) | np.isnan(scores)] = -np.inf
    # Where the density is flat, rounding error must not decide the order.
    return scores.round(9).reshape(rows, count)


def _rank_of_first(values: Floats, rng: np.random.Generator) -> Floats:
    below, level = (values < values[:, :1]).sum(axis=1), (values == values[:, :1]).sum(axis=1)
    return (below + level * rng.random(below.shape)) / values.shape[1]


def _pair_moments(points: Floats) -> Floats:
    """Sums over rows of rank products: the first point's, and their mean and variance over all."""
    count = points.shape[1]
    scores = (rankdata(points, axis=1) - (count + 1) / 2) * np.sqrt(12) / count
    means = scores.transpose(0, 2, 1) @ scores / count
    squares = scores.reshape(-1, scores.shape[2]) ** 2
    variance = squares.T @ squares / count - (means**2).sum(axis=0)
    return np.array([scores[:, 0].T @ scores[:, 0], means.sum(axis=0), variance])
