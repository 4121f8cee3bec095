"""The L2 and TV errors by plain Monte Carlo on the raw pieces: what `measure` is held to."""

import numpy as np

from tests.reference import reference_flow


def independent_errors(phi, control, boxes, density=None, points=20_000, run=reference_flow):
    boxes = np.array(boxes, dtype=float, ndmin=3)
    low, high = boxes[..., 0], boxes[..., 1]

    def rho(x):
        inside = ((x[:, None] >= low) & (x[:, None] <= high)).all(axis=2).any(axis=1)
        return inside * (density(x) if density else 1.0)

    x = np.random.default_rng(0).uniform(low.min(axis=0), high.max(axis=0), (points, control.dim))
    x = x[rho(x) > 0]
    y, mass = phi(x), rho(x)
    l2 = np.average(((run(control, x)[0] - y) ** 2).sum(axis=1), weights=mass) ** 0.5
    jacobian = np.stack([(phi(x + 1e-7 * unit) - y) / 1e-7 for unit in np.eye(control.dim)], axis=2)
    origins, log_det = run(control.reversed, y)
    filled = rho(origins) * np.exp(log_det) * abs(np.linalg.det(jacobian))
    return l2, 2 * np.maximum(mass - filled, 0).sum() / mass.sum()


def gaussian_errors(phi, control, radius, points, seed=0, run=reference_flow):
    """L2, TV and their standard errors, from exact normal draws, for a map that keeps volume."""
    x = np.random.default_rng(seed).normal(size=(points, control.dim))
    x = x[abs(x).max(axis=1) <= radius]
    y = phi(x)
    squares = ((run(control, x)[0] - y) ** 2).sum(axis=1)
    origins, log_det = run(control.reversed, y)
    filled = np.exp(log_det + (x**2 - origins**2).sum(axis=1) / 2)
    unfilled = 2 * (1 - np.minimum(filled * (abs(origins).max(axis=1) <= radius), 1))
    l2, root = squares.mean() ** 0.5, len(x) ** 0.5
    return l2, unfilled.mean(), squares.std() / root / (2 * l2), unfilled.std() / root
