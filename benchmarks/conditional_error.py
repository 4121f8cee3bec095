"""A sampler's TV error by the midpoint rule, which shares nothing with `from_density`'s own."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

import switchflow as sf


def conditional_tv(
    model: sf.Sampler, density: Callable, box: ArrayLike, context: ArrayLike, cells: int
) -> float:
    """The integral of |p - q| at one context, on `cells` points per target axis."""
    context = np.atleast_1d(context)
    sides = np.asarray(box, dtype=float)[len(context) :]
    axes = [low + (high - low) * (np.arange(cells) + 0.5) / cells for low, high in sides]
    x = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(sides))
    p = density(np.hstack([np.tile(context, (len(x), 1)), x]))
    q = np.exp(model.log_prob(x, context if len(context) else None)) * np.ptp(sides, axis=1).prod()
    return float(abs(p / p.mean() - q).mean())
