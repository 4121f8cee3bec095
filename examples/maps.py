"""Maps to construct controls for. Each takes (n, d) points; their usual domain is the unit cube.

switchflow construct examples/maps.py:swirl --domain 0:1,0:1 --tol 0.05 -o control.npz
"""

import numpy as np


def tri(x: np.ndarray) -> np.ndarray:
    """A triangular map of the cube onto itself, where each output depends on all earlier inputs."""
    strength = 0.12 * np.cumprod(np.cos(np.pi * x[:, :-1]), axis=1)
    return x + np.insert(strength, 0, 0.1, axis=1) * np.sin(2 * np.pi * x)


def chain(x: np.ndarray) -> np.ndarray:
    """Like `tri`, but each output depends on its own input and the one before, in any dimension."""
    strength = 0.12 * np.cos(np.pi * x[:, :-1])
    return x + np.insert(strength, 0, 0.1, axis=1) * np.sin(2 * np.pi * x)


def swirl(x: np.ndarray) -> np.ndarray:
    """Turn the first two axes about the centre, by up to 3 radians. It preserves volume."""
    offset = x - 0.5
    angle = 3 * np.exp(-(offset**2).sum(axis=1) / 0.04)
    turned = (offset[:, 0] + 1j * offset[:, 1]) * np.exp(1j * angle)
    return np.column_stack([0.5 + turned.real, 0.5 + turned.imag, x[:, 2:]])


def comp(x: np.ndarray) -> np.ndarray:
    """`tri`, then `swirl`: neither triangular nor volume-preserving."""
    return swirl(tri(x))


def refl(x: np.ndarray) -> np.ndarray:
    """`tri`, then a mirror: it reverses orientation, which no flow does."""
    y = tri(x)
    y[:, 0] = 1 - y[:, 0]
    return y


def bend(x: np.ndarray) -> np.ndarray:
    """`tri`, then an arch: triangular, with an image that is not convex."""
    y = tri(x)
    y[:, 1] += 0.6 * np.sin(np.pi * y[:, 0])
    return y


def bent_swirl(x: np.ndarray) -> np.ndarray:
    """`swirl`, then `bend`."""
    return bend(swirl(x))


def shears(x: np.ndarray) -> np.ndarray:
    """A chain of shears in any dimension, for a standard normal base on [-6, 6]^d."""
    return x + np.pad(0.5 * np.sin(1.5 * x[:, :-1]), ((0, 0), (1, 0)))


def henon(x: np.ndarray) -> np.ndarray:
    """Henon's map, for [-1.5, 1.5] x [-0.4, 0.4]. It reverses orientation."""
    return np.column_stack([1 - 1.4 * x[:, 0] ** 2 + x[:, 1], 0.3 * x[:, 0]])


def ripple(x: np.ndarray) -> np.ndarray:
    """Not a map but a density, for `--density`. It need not be normalised."""
    return 1 + 0.8 * np.sin(2 * np.pi * x[:, 0]) * np.cos(2 * np.pi * x[:, 1])
