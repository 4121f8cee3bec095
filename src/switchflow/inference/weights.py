"""Importance weights, given as logarithms, and their diagnostics."""

import numpy as np

from switchflow.arrays import Floats


def log_sum(log_weights: Floats) -> float:
    peak = log_weights.max(initial=-np.inf)
    return float(peak + np.log(np.exp(log_weights - peak).sum())) if peak > -np.inf else -np.inf


def normalised(log_weights: Floats) -> Floats:
    """Weights that sum to 1, or zeros if all are zero."""
    peak = log_weights.max(initial=-np.inf)
    if peak == -np.inf:
        return np.zeros(len(log_weights))
    weights = np.exp(log_weights - peak)
    return weights / weights.sum()


def effective_size(log_weights: Floats) -> float:
    """Kish's (sum w)^2 / sum w^2."""
    weights = normalised(log_weights)
    return float(1 / (weights @ weights)) if weights.any() else 0.0


def pareto_k(log_weights: Floats) -> float:
    """The shape of a generalised Pareto law fitted to the largest weights.

    Their variance is finite below 0.5, and their mean is of no use above 0.7 (Vehtari et al. 2024,
    arXiv 1507.02646). The fit is the posterior mean of Zhang and Stephens (2009).
    """
    weights = np.sort(normalised(log_weights[log_weights > -np.inf]))
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if count < 5:
        return np.inf
    excess = weights[-count:] - weights[-count - 1]
    if excess[-1] <= 1e-9 * weights[-1]:
        return 0.0
    excess = np.maximum(excess / excess[-1], 1e-100)
    size = 30 + int(np.sqrt(count))
    grid = 1 + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[int(count / 4 - 0.5)])
    grid = grid[grid != 0]
    shapes = np.log1p(-np.minimum(np.outer(grid, excess), 1 - 1e-16)).mean(axis=1)
    theta = normalised(count * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float((count * np.log1p(-theta * excess).mean() + 5) / (count + 10))
