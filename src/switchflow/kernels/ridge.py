"""Stacks of smooth ridge layers y -> y + w F(a.y), and their derivatives by the parameters.

F is a cubic B-spline on `CELLS` equal cells, continued as a line. A layer is one row of parameters:
F's coefficients, then a, then w, which covers only the last coordinates. Its row of `spans` holds
where the cells start, and their width.
"""

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.jit import kernel

CELLS = 16
SPLINES = CELLS + 3


@kernel
def _basis(z: float, start: float, width: float, out: Floats) -> int:
    """Write the four live B-splines and two derivatives into (3, 4); return the first's index."""
    place = (z - start) / width
    held = min(place, CELLS) if place > 0 else 0.0
    first = min(int(held), CELLS - 1)
    t, beyond, rate = held - first, place - held, 1 / width
    r = 1 - t
    values = (r**3 / 6, (3 * t**3 - 6 * t**2 + 4) / 6, (3 * r**3 - 6 * r**2 + 4) / 6, t**3 / 6)
    slopes = (-r * r / 2, t * (1.5 * t - 2), r * (2 - 1.5 * r), t * t / 2)
    bends = (r, 3 * t - 2, 3 * r - 2, t)
    for j in range(4):
        out[0, j] = values[j] + beyond * slopes[j]
        out[1, j] = slopes[j] * rate
        out[2, j] = bends[j] * rate * rate if beyond == 0 else 0.0
    return first


@kernel
def _combine(basis: Floats, order: int, layer: Floats, first: int) -> float:
    total = 0.0
    for j in range(4):
        total += basis[order, j] * layer[first + j]
    return total


@kernel
def spline(layer: Floats, span: Floats, z: Floats) -> Floats:
    """F, F' and F'' at each z, as (3, n)."""
    out, basis = np.empty((3, len(z))), np.empty((3, 4))
    for i in range(len(z)):
        first = _basis(z[i], span[0], span[1], basis)
        for order in range(3):
            out[order, i] = _combine(basis, order, layer, first)
    return out


@kernel
def _self_stretch(layer: Floats, dim: int) -> float:
    """s = a.w."""
    moving, total = len(layer) - SPLINES - dim, 0.0
    for j in range(moving):
        total += layer[SPLINES + dim - moving + j] * layer[SPLINES + dim + j]
    return total


@kernel
def apply_layer(layer: Floats, span: Floats, points: Floats, determinant: Floats) -> None:
    """Move `points` and multiply `determinant`, in place. A fold counts as almost flat."""
    dim, basis = points.shape[1], np.empty((3, 4))
    moving, s = len(layer) - SPLINES - dim, _self_stretch(layer, dim)
    for i in range(len(points)):
        z = 0.0
        for j in range(dim):
            z += layer[SPLINES + j] * points[i, j]
        first = _basis(z, span[0], span[1], basis)
        value = _combine(basis, 0, layer, first)
        determinant[i] *= max(1 + s * _combine(basis, 1, layer, first), 1e-6)
        for j in range(moving):
            points[i, dim - moving + j] += value * layer[SPLINES + dim + j]


@kernel
def jacobian(layers: Floats, spans: Floats, states: Floats, scale: float) -> Floats:
    """The derivatives of `scale` times each moved coordinate, then of the log det, by `layers`.

    `states[l]` holds the points as they enter layer l. Returns (n, moving + 1, *layers.shape).
    """
    count, dim = states.shape[1:]
    moving = layers.shape[1] - SPLINES - dim
    kept, basis = dim - moving, np.empty((3, 4))
    out = np.zeros((count, moving + 1, *layers.shape))
    stretches = np.array([_self_stretch(layer, dim) for layer in layers])
    # Row r: how output r responds to the moving coordinates after the current layer.
    response = np.empty((moving + 1, moving))
    for i in range(count):
        for r in range(moving + 1):
            for j in range(moving):
                response[r, j] = scale if r == j else 0.0
        for k in range(len(layers) - 1, -1, -1):
            layer, s, z = layers[k], stretches[k], 0.0
            for j in range(dim):
                z += layer[SPLINES + j] * states[k, i, j]
            first = _basis(z, spans[k, 0], spans[k, 1], basis)
            value, slope = _combine(basis, 0, layer, first), _combine(basis, 1, layer, first)
            bend = _combine(basis, 2, layer, first)
            for r in range(moving + 1):
                direct = 1 / max(1 + s * slope, 1e-2) if r == moving else 0.0
                along = 0.0
                for j in range(moving):
                    along += response[r, j] * layer[SPLINES + dim + j]
                by_z = along * slope + direct * s * bend
                for j in range(4):
                    out[i, r, k, first + j] = along * basis[0, j] + direct * s * basis[1, j]
                for j in range(dim):
                    out[i, r, k, SPLINES + j] = by_z * states[k, i, j]
                for j in range(moving):
                    a, w = layer[SPLINES + kept + j], layer[SPLINES + dim + j]
                    out[i, r, k, SPLINES + kept + j] += direct * slope * w
                    out[i, r, k, SPLINES + dim + j] = response[r, j] * value + direct * slope * a
                    response[r, j] += by_z * a
    return out


@kernel
def moments(z: Floats, spans: Floats, residual: Floats) -> tuple[Floats, Floats]:
    """Sums for a linear fit of one more layer, along each row of `z`.

    Returns the Gram matrices of the B-splines and of their slopes, and the products of the
    B-splines with the residuals of position and of their slopes with the last, that of the log det.
    """
    last, basis = residual.shape[1] - 1, np.empty((3, 4))
    grams, products = np.zeros((2, len(z), SPLINES, SPLINES)), np.zeros((len(z), SPLINES, last + 1))
    for k in range(len(z)):
        for i in range(z.shape[1]):
            first = _basis(z[k, i], spans[k, 0], spans[k, 1], basis)
            for p in range(4):
                for q in range(4):
                    grams[0, k, first + p, first + q] += basis[0, p] * basis[0, q]
                    grams[1, k, first + p, first + q] += basis[1, p] * basis[1, q]
                for r in range(last):
                    products[k, first + p, r] += basis[0, p] * residual[i, r]
                products[k, first + p, last] += basis[1, p] * residual[i, last]
    return grams, products
