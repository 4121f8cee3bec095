"""A batch through each unit's linear spline, and its gradient. Arrays are as in `gradient`.

Unit j is the sum over m of `gains[j, m]` (z - `knots[m]`)_+, less its value at z = 0.
"""

import numpy as np

from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    BYTES,
    add,
    fma,
    load,
    multiply,
    relu,
    splat,
    store,
    total,
    where_positive,
)

Array = np.ndarray


@kernel
def forward(levels: Array, knots: Array, gains: Array, units: Array) -> None:
    """Fill `units` from their `levels`."""
    count, lanes, zero = levels.shape[1], BYTES // levels.itemsize, levels.dtype.type(0)
    for j in range(len(levels)):
        at_zero = zero
        for m in range(len(knots)):
            at_zero += gains[j, m] * max(-knots[m], zero)
        for at in range(j * count, (j + 1) * count, lanes):
            level, value = load(levels, at), splat(-at_zero)
            for m in range(len(knots)):
                value = fma(gains[j, m], relu(add(level, -knots[m])), value)
            store(units, at, value)


@kernel
def backward(levels: Array, knots: Array, gains: Array, pull: Array, gains_grad: Array) -> None:
    """Pull the units' gradient back to their levels in place, and add to `gains_grad`."""
    count, lanes, zero = levels.shape[1], BYTES // levels.itemsize, levels.dtype.type(0)
    for j in range(len(levels)):
        for at in range(j * count, (j + 1) * count, lanes):
            level, pulled, slope = load(levels, at), load(pull, at), splat(zero)
            for m in range(len(knots)):
                beyond = relu(add(level, -knots[m]))
                slope = add(slope, where_positive(beyond, gains[j, m]))
                gains_grad[j, m] += total(multiply(add(beyond, -max(-knots[m], zero)), pulled))
            store(pull, at, multiply(pulled, slope))
