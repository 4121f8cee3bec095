"""The elementwise parts of an optimiser step, each fused into one pass over float32 vectors."""

import numpy as np

from switchflow.kernels.jit import kernel

Array = np.ndarray

# Arithmetic on subnormal numbers is slow, and decaying averages would fill up with them.
_NEGLIGIBLE = np.float32(1e-15)


@kernel
def adam_direction(
    gradient: Array,
    mean: Array,
    square: Array,
    scale: float,
    betas: tuple[float, float],
    damping: float,
    step: int,
) -> None:
    """Update Adam's moments with `scale * gradient`, and replace the gradient by the direction."""
    f32 = np.float32
    first, second = f32(1 - betas[0]), f32(1 - betas[1])
    mean_share, square_share = f32(1 - betas[0] ** step), f32(1 - betas[1] ** step)
    floor, correction = f32(damping) ** 2 * square_share, np.sqrt(square_share) / mean_share
    for i in range(len(gradient)):
        g = _flushed(gradient[i] * f32(scale))
        mean[i] = _flushed(mean[i] + first * (g - mean[i]))
        square[i] = max(square[i] + second * (g * g - square[i]), f32(1e-18))
        gradient[i] = correction * mean[i] / np.sqrt(square[i] + floor)


@kernel
def descend(
    weights: Array,
    average: Array,
    direction: Array,
    settings: Array,
    rate: float,
    shrink: float,
    averaging: float,
) -> None:
    """Step, decay, soft-threshold, and move the running average towards the new weights.

    The three rows of `settings` give each weight's own step size, decay and share of `shrink`.
    """
    f32 = np.float32
    for i in range(len(weights)):
        size = f32(rate) * settings[0, i]
        value = weights[i] - size * (direction[i] + settings[1, i] * weights[i])
        threshold = size * f32(shrink) * settings[2, i]
        value = _flushed(value - min(max(value, -threshold), threshold))
        weights[i] = value
        average[i] = _flushed(average[i] + f32(averaging) * (value - average[i]))


@kernel
def _flushed(value: np.float32) -> np.float32:
    return np.float32(0) if abs(value) < _NEGLIGIBLE else value
