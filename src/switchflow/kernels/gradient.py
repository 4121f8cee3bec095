"""The flow of a batch whose biases differ from point to point, and its gradient.

Arrays hold one coordinate in each row, and whole tiles of points along the row. They are all
float32 or all float64. Pieces last for unit time. Piece k's bias is b[k] plus a row of `offsets`;
where there are fewer rows than pieces, consecutive pieces share one.
"""

from typing import NamedTuple

import numpy as np

from switchflow.kernels.jit import in_place
from switchflow.kernels.lanes import (
    BYTES,
    REGISTER,
    add,
    add_dot,
    divide,
    fma,
    load,
    multiply,
    relu,
    splat,
    store,
    take_total,
    where_positive,
)
from switchflow.kernels.matrices import aligned_zeros

TILE = BYTES // 4
"""A whole number of tiles, in either precision."""

Array = np.ndarray


class Pieces(NamedTuple):
    """With s = a.w and f(s) = expm1(s) / s, a piece moves x by u z_+, where u = w f(s).

    `factors` holds f(s) and f'(s). `backward` adds the gradients of b, s, a and u to `sums`.
    """

    w: Array
    a: Array
    b: Array
    u: Array
    s: Array
    factors: Array
    sums: Array

    @classmethod
    def of(cls, w: Array, a: Array, b: Array) -> "Pieces":
        """Views of these weights, to `prepare` whenever they have changed."""
        sums = aligned_zeros(len(w), 2 * w.shape[1] + 2, REGISTER // w.itemsize, dtype=w.dtype)
        return cls(
            w, a, b, np.empty_like(w), np.empty_like(b), np.empty((len(w), 2), w.dtype), sums
        )


@in_place
def prepare(pieces: Pieces) -> None:
    """Work out u, s and the factors."""
    w, a, _, u, s, factors, _ = pieces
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


@in_place
def forward(pieces: Pieces, offsets: Array, x: Array, log_det: Array, z: Array) -> None:
    """Move `x` in place, fill `log_det`, and keep every z = a.x + bias for `backward`."""
    _, a, b, u, s, _, _ = pieces
    (dim, count), lanes, sharing = x.shape, BYTES // x.itemsize, len(s) // len(offsets)
    for first in range(0, count, lanes):
        store(log_det, first, splat(x.dtype.type(0)))
        for row in range(len(offsets)):
            for k in range(row * sharing, (row + 1) * sharing):
                level = add(load(offsets, row * count + first), b[k])
                for j in range(dim):
                    level = fma(a[k, j], load(x, j * count + first), level)
                store(z, first * len(s) + k * lanes, level)
                level = relu(level)
                for j in range(dim):
                    store(x, j * count + first, fma(u[k, j], level, load(x, j * count + first)))
            # A pass of its own, since the registers cannot hold both a level and a volume.
            volume = load(log_det, first)
            for k in range(row * sharing, (row + 1) * sharing):
                volume = add(volume, where_positive(load(z, first * len(s) + k * lanes), s[k]))
            store(log_det, first, volume)


@in_place
def backward(
    pieces: Pieces,
    z: Array,
    x: Array,
    x_grad: Array,
    log_det_grad: Array,
    smoothing: float,
    offsets_grad: Array,
) -> None:
    """Take the moved `x` and its `x_grad` back in place, and add to `offsets_grad`.

    The log det s 1{z > 0} has no pointwise gradient in z, yet mass does cross the hyperplane as it
    moves. So the indicator gets the derivative 2 h^3 / (pi (z^2 + h^2)^2), a bump of height
    1 / (2 `smoothing`), which estimates the gradient of the expected loss. With no smoothing the
    gradient is the pointwise one.
    """
    _, a, _, u, s, _, sums = pieces
    (dim, count), lanes, sharing = x.shape, BYTES // x.itemsize, len(s) // len(offsets_grad)
    h = 4 / np.pi * smoothing
    square, height = x.dtype.type(h * h), x.dtype.type(2 * h**3 / np.pi)
    for first in range(0, count, lanes):
        for k in range(len(s) - 1, -1, -1):
            slot, kept = 2 * k * (dim + 1), first * len(s) + k * lanes
            active = relu(load(z, kept))
            add_dot(sums, slot + 1, where_positive(active, load(log_det_grad, first)), 1)
            for j in range(dim):
                at = j * count + first
                add_dot(sums, slot + 2 + dim + j, load(x_grad, at), active)
                # The point before this piece is recovered, not stored.
                store(x, at, fma(-u[k, j], active, load(x, at)))
            z_grad = multiply(u[k, 0], load(x_grad, first))
            for j in range(1, dim):
                z_grad = fma(u[k, j], load(x_grad, j * count + first), z_grad)
            z_grad = where_positive(load(z, kept), z_grad)
            if smoothing > 0:
                distance = fma(load(z, kept), load(z, kept), square)
                bump = divide(s[k] * height, multiply(distance, distance))
                z_grad = fma(bump, load(log_det_grad, first), z_grad)
            add_dot(sums, slot, z_grad, 1)
            at = k // sharing * count + first
            store(offsets_grad, at, add(load(offsets_grad, at), z_grad))
            for j in range(dim):
                at = j * count + first
                add_dot(sums, slot + 2 + j, z_grad, load(x, at))
                store(x_grad, at, fma(a[k, j], z_grad, load(x_grad, at)))


@in_place
def add_weight_gradients(pieces: Pieces, w_grad: Array, a_grad: Array, b_grad: Array) -> None:
    """Add the gradients of the weights from all `backward` passes since the last such call."""
    w, a, _, _, _, factors, sums = pieces
    dim = w.shape[1]
    for k in range(len(w)):
        b_grad[k] += take_total(sums, 2 * k * (dim + 1))
        through_s = take_total(sums, 2 * k * (dim + 1) + 1)
        for j in range(dim):
            u_grad = take_total(sums, 2 * k * (dim + 1) + 2 + dim + j)
            w_grad[k, j] += u_grad * factors[k, 0]
            through_s += u_grad * w[k, j] * factors[k, 1]
        for j in range(dim):
            w_grad[k, j] += through_s * a[k, j]
            a_grad[k, j] += take_total(sums, 2 * k * (dim + 1) + 2 + j) + through_s * w[k, j]
