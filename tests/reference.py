"""The flow in plain NumPy, one raw piece at a time: what the kernels are held to."""

import numpy as np

from switchflow import Control


def reference_flow(control, points, inverse=False):
    """The moved points and the log det of the map applied."""
    x, log_det = np.array(points, dtype=float), np.zeros(len(points))
    pieces = list(zip(control.w, control.a, control.b, control.duration, strict=True))
    for w, a, b, t in [(w, a, b, -t) for w, a, b, t in pieces[::-1]] if inverse else pieces:
        s, z = a @ w, x @ a + b
        x += np.outer(np.maximum(z, 0), w) * (np.expm1(s * t) / s if s else t)
        log_det += s * t * (z > 0)
    return x, log_det


def random_control(seed, dim, pieces=12):
    rng = np.random.default_rng(seed)
    w, a = rng.normal(size=(2, pieces, dim)) / dim**0.25
    w[rng.random(w.shape) < 0.2] = 0
    a[rng.random(a.shape) < 0.2] = 0
    return Control(w, a, rng.normal(size=pieces), rng.uniform(0.05, 0.4, pieces))
