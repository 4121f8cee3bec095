"""The flow of a batch whose biases differ from point to point, and its gradient.

Arrays hold one coordinate in each row, and a multiple of `BATCH_STEP` points along the row. They
are all float32 or all float64. Pieces last for unit time. Piece k's bias is b[k] plus a row of
`offsets`; where there are fewer rows than pieces, consecutive pieces share one.
"""

import numpy as np

from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    BYTES,
    add,
    aligned_empty,
    fma,
    inverse_root,
    load,
    multiply,
    relu,
    splat,
    store,
    total,
    where_positive,
)

BATCH_STEP = BYTES // 4

Array = np.ndarray


@kernel
def piece_terms(w: Array, a: Array) -> tuple[Array, Array, Array]:
    """Each piece's increment u = w f(s), its s = a.w, and f(s) = expm1(s) / s with f'(s)."""
    u, s, factors = np.empty_like(w), np.empty(len(w), w.dtype), np.empty((len(w), 2), w.dtype)
    for k in range(len(w)):
        stretch = 0.0
        for j in range(w.shape[1]):
            stretch += a[k, j] * w[k, j]
        if abs(stretch) < 1e-3:
            factor = 1 + stretch * (1 / 2 + stretch * (1 / 6 + stretch / 24))
            slope = 1 / 2 + stretch * (1 / 3 + stretch / 8)
        else:
            growth = np.exp(stretch)
            factor = (growth - 1) / stretch
            slope = (growth - factor) / stretch
        s[k], factors[k, 0], factors[k, 1] = stretch, factor, slope
        for j in range(w.shape[1]):
            u[k, j] = w[k, j] * factor
    return u, s, factors


@kernel
def forward(
    a: Array, b: Array, u: Array, s: Array, offsets: Array, x: Array, log_det: Array
) -> Array:
    """Move `x` in place and fill `log_det`. Returns every z = a.x + bias, tile by tile."""
    (dim, count), lanes, sharing = x.shape, BYTES // x.itemsize, len(s) // len(offsets)
    tile, z = aligned_empty(dim * lanes, x.dtype), aligned_empty(len(s) * count, x.dtype)
    for first in range(0, count, lanes):
        for j in range(dim):
            store(tile, j * lanes, load(x, j * count + first))
        volume = splat(x.dtype.type(0))
        for row in range(len(offsets)):
            for k in range(row * sharing, (row + 1) * sharing):
                level = add(load(offsets, row * count + first), b[k])
                for j in range(dim):
                    level = fma(a[k, j], load(tile, j * lanes), level)
                store(z, first * len(s) + k * lanes, level)
                volume = add(volume, where_positive(level, s[k]))
                level = relu(level)
                for j in range(dim):
                    store(tile, j * lanes, fma(u[k, j], level, load(tile, j * lanes)))
        store(log_det, first, volume)
        for j in range(dim):
            store(x, j * count + first, load(tile, j * lanes))
    return z


@kernel
def backward(
    a: Array,
    u: Array,
    s: Array,
    z: Array,
    moved: Array,
    x_grad: Array,
    log_det_grad: Array,
    smoothing: float,
    offsets_grad: Array,
) -> tuple[Array, Array, Array, Array]:
    """Pull `x_grad` back in place, add to `offsets_grad`, and return the gradients of b, a, u, s.

    The log det s 1{z > 0} has no pointwise gradient in z, yet mass does cross the hyperplane as it
    moves. So the indicator gets the derivative e^2 / (2 (z^2 + e^2)^1.5) with e = `smoothing`,
    which estimates the gradient of the expected loss. With e = 0 the gradient is the pointwise one.
    """
    (dim, count), lanes, sharing = moved.shape, BYTES // moved.itemsize, len(s) // len(offsets_grad)
    b_grad, s_grad = np.zeros_like(s), np.zeros_like(s)
    a_grad, u_grad = np.zeros_like(a), np.zeros_like(u)
    point, pull = aligned_empty(dim * lanes, z.dtype), aligned_empty(dim * lanes, z.dtype)
    for first in range(0, count, lanes):
        for j in range(dim):
            store(point, j * lanes, load(moved, j * count + first))
            store(pull, j * lanes, load(x_grad, j * count + first))
        for k in range(len(s) - 1, -1, -1):
            active = relu(load(z, first * len(s) + k * lanes))
            level_grad = splat(z.dtype.type(0))
            for j in range(dim):
                pulled = load(pull, j * lanes)
                u_grad[k, j] += total(multiply(pulled, active))
                level_grad = fma(u[k, j], pulled, level_grad)
                # The point before this piece is recovered, not stored.
                store(point, j * lanes, fma(-u[k, j], active, load(point, j * lanes)))
            level_grad = where_positive(active, level_grad)
            s_grad[k] += total(where_positive(active, load(log_det_grad, first)))
            if smoothing > 0:
                level = load(z, first * len(s) + k * lanes)
                root = inverse_root(fma(level, level, smoothing**2))
                bump = multiply(multiply(root, root), multiply(root, s[k] * smoothing**2 / 2))
                level_grad = fma(bump, load(log_det_grad, first), level_grad)
            b_grad[k] += total(level_grad)
            at = k // sharing * count + first
            store(offsets_grad, at, add(load(offsets_grad, at), level_grad))
            for j in range(dim):
                a_grad[k, j] += total(multiply(level_grad, load(point, j * lanes)))
                store(pull, j * lanes, fma(a[k, j], level_grad, load(pull, j * lanes)))
        for j in range(dim):
            store(x_grad, j * count + first, load(pull, j * lanes))
    return b_grad, a_grad, u_grad, s_grad


@kernel
def weight_gradients(
    w: Array, a: Array, factors: Array, a_grad: Array, u_grad: Array, s_grad: Array
) -> tuple[Array, Array]:
    """The gradients of w and a, from those of a, u and s taken as independent. Works in place."""
    for k in range(len(w)):
        through_s = s_grad[k]
        for j in range(w.shape[1]):
            through_s += u_grad[k, j] * w[k, j] * factors[k, 1]
        for j in range(w.shape[1]):
            u_grad[k, j] = u_grad[k, j] * factors[k, 0] + through_s * a[k, j]
            a_grad[k, j] += through_s * w[k, j]
    return u_grad, a_grad
