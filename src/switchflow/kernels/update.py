"""One step of SOAP over a flat float32 vector of weights."""

from typing import NamedTuple

import numpy as np

from switchflow.kernels.gradient import TILE
from switchflow.kernels.jit import in_place, inner
from switchflow.kernels.lanes import add_dot, load, take_total
from switchflow.kernels.matrices import copy, product, whole_lines

Array = np.ndarray

BETAS = (0.9, 0.99)
OBSERVE_EVERY = 2
# Gradients have unit length. One far below this moves its weight little, where Adam would give
# even rounding noise a full step, and a narrow context leaves most directions with nothing else.
_DAMPING = 3e-5
# Arithmetic on subnormal numbers is slow, and decaying averages would fill up with them.
_NEGLIGIBLE = np.float32(1e-15)


class State(NamedTuple):
    """The weights, their gradient, and what the optimiser keeps for each.

    A row of `matrices` is (start, rows, columns, left, right), where the last two are starts in
    `bases`, or -1 for a side that is not rotated. The three rows of `bases` hold a side's running
    Gram matrix, its eigenvectors and their transpose, padded to whole lines.
    """

    weights: Array
    gradient: Array
    average: Array
    mean: Array
    square: Array
    rates: Array
    decays: Array
    shrinks: Array
    matrices: Array
    bases: Array
    scratch: Array


@in_place
def step(state: State, count: int, rate: float, shrink: float, averaging: float) -> bool:
    """Take step number `count` and clear the gradient. One that is not finite is only cleared.

    Its length is ignored, so that a batch with an outlier counts no more than another.
    """
    gradient, f32 = state.gradient, np.float32
    for first in range(0, len(gradient), TILE):
        add_dot(state.scratch[3], 0, load(gradient, first), load(gradient, first))
    norm = np.sqrt(take_total(state.scratch[3], 0))
    if usable := 1e-15 < norm < np.inf:
        for i in range(len(gradient)):
            gradient[i] = _flushed(gradient[i] * f32(1 / norm))
        for back in range(2):
            _rotate(state, back > 0, not back and count % OBSERVE_EVERY == 0)
            if not back:
                _adam(gradient, state.mean, state.square, count + 1)
        _descend(state, f32(rate), f32(shrink), f32(averaging))
    gradient[:] = 0
    return usable


@inner
def _rotate(state: State, back: bool, observe: bool) -> None:
    """Take each matrix's gradient into the eigenbases of its Gram matrices, or back."""
    for index in range(len(state.matrices)):
        start, rows, columns, left, right = state.matrices[index]
        gradient = state.gradient[start : start + rows * columns].reshape(rows, columns)
        size, shape = rows * whole_lines(columns), (rows, whole_lines(columns))
        one, other = state.scratch[0, :size].reshape(shape), state.scratch[1, :size].reshape(shape)
        one[:, columns:] = 0
        copy(gradient, one)
        if observe and right >= 0:
            gram = state.bases[0, right : right + columns * shape[1]].reshape(columns, shape[1])
            _observe(one, gram)
        if left >= 0:
            span = whole_lines(rows)
            if observe:
                transposed = state.scratch[2, : columns * span].reshape(columns, span)
                transposed[:, rows:] = 0
                copy(gradient.T, transposed)
                _observe(transposed, state.bases[0, left : left + rows * span].reshape(rows, span))
            axes = state.bases[1 if back else 2, left : left + rows * span].reshape(rows, span)
            product(axes, one, other, False)
            one, other = other, one
        if right >= 0:
            flat = state.bases[2 if back else 1, right : right + columns * shape[1]]
            product(one, flat.reshape(columns, shape[1]), other, False)
            one = other
        copy(one, gradient)


@inner
def _observe(factor: Array, gram: Array) -> None:
    for i in range(len(gram)):
        for j in range(gram.shape[1]):
            gram[i, j] = _flushed(gram[i, j] * np.float32(BETAS[1] ** OBSERVE_EVERY))
    product(factor.T, factor, gram, True)


@inner
def _adam(gradient: Array, mean: Array, square: Array, count: int) -> None:
    """Update Adam's moments, and replace the gradient by the direction."""
    f32 = np.float32
    first, second = f32(1 - BETAS[0]), f32(1 - BETAS[1])
    mean_share, square_share = f32(1 - BETAS[0] ** count), f32(1 - BETAS[1] ** count)
    floor, correction = f32(_DAMPING**2) * square_share, np.sqrt(square_share) / mean_share
    for i in range(len(gradient)):
        g = _flushed(gradient[i])
        mean[i] = _flushed(mean[i] + first * (g - mean[i]))
        square[i] = max(square[i] + second * (g * g - square[i]), f32(1e-18))
        gradient[i] = correction * mean[i] / np.sqrt(square[i] + floor)


@inner
def _descend(state: State, rate: np.float32, shrink: np.float32, averaging: np.float32) -> None:
    """Step, decay, soft-threshold, and move the running average towards the new weights."""
    weights, direction, average, _, _, rates, decays, shrinks, _, _, _ = state
    for i in range(len(weights)):
        size = rate * rates[i]
        value = weights[i] - size * (direction[i] + decays[i] * weights[i])
        threshold = size * shrink * shrinks[i]
        weights[i] = _flushed(value - min(max(value, -threshold), threshold))
    for i in range(len(weights)):
        average[i] = _flushed(average[i] + averaging * (weights[i] - average[i]))


@inner
def _flushed(value: np.float32) -> np.float32:
    return np.float32(0) if abs(value) < _NEGLIGIBLE else value
