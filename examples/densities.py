"""Densities to build samplers from. Each takes (n, d) points, and none is normalised.

switchflow from-density examples/densities.py:banana --domain=-3:3,-2:6 -o banana.npz
"""

import numpy as np

import switchflow as sf

BOXES = {
    "banana": [(-3, 3), (-2, 6)],
    "two_modes": [(0, 1), (-4, 4)],
    "helix": [(0, 3), (-2, 2), (-2, 2)],
}


def banana(points: np.ndarray) -> np.ndarray:
    """A normal y, and an x that lies near y^2 / 2."""
    y, x = points.T
    return np.exp(-(y**2) / 2 - (x - y**2 / 2) ** 2 / (2 * 0.4**2))


def two_modes(points: np.ndarray) -> np.ndarray:
    """One mode at y = 0, which splits into two of unequal weight and width."""
    y, x = points.T
    left, right = np.exp(-((x + 2 * y) ** 2) / 0.18), np.exp(-((x - 2.5 * y) ** 2) / 0.5)
    return (0.3 + 0.5 * y) * left + (0.7 - 0.5 * y) * right


def helix(points: np.ndarray) -> np.ndarray:
    """A tilted blob that circles the first axis."""
    t, u, v = points.T
    u, v = u - np.cos(t), v - np.sin(t)
    return np.exp(-(u**2 - u * v + v**2) / (2 * 0.4**2))


def bump(points: np.ndarray) -> np.ndarray:
    """A diagonal ridge on the unit square, positive everywhere."""
    return 0.3 + np.exp(-((points[:, 0] - points[:, 1]) ** 2) / 0.1)


to_bump = sf.knothe_rosenblatt(bump, [(0, 1), (0, 1)])
"""A map, for `switchflow construct examples/densities.py:to_bump --domain 0:1,0:1`."""
