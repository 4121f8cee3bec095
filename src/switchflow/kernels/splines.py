"""The conditioner's activations, and their gradient. Each row is a point, in whole lines.

Unit j is the linear spline sum_m `gains[m, j]` (z - `knots[m]`)_+, less its value at z = 0. A term
is then max(z, knot) - max(0, knot).
"""

import numpy as np

from switchflow.kernels.jit import in_place
from switchflow.kernels.lanes import (
    LINE,
    add,
    fma,
    load_line,
    maximum,
    multiply,
    store_line,
    where_above,
    zeros_like,
)

Array = np.ndarray


@in_place
def forward(inputs: Array, knots: Array, gains: Array, units: Array) -> None:
    """Fill the first columns of `units` from their pre-activations, `inputs`."""
    for j in range(0, inputs.shape[1], LINE // inputs.itemsize):
        offset = zeros_like(load_line(gains, 0, j))
        for m in range(len(knots)):
            offset = fma(-max(knots[m], 0), load_line(gains, m, j), offset)
        for row in range(len(inputs)):
            z, value = load_line(inputs, row, j), offset
            for m in range(len(knots)):
                value = fma(load_line(gains, m, j), maximum(z, knots[m]), value)
            store_line(units, row, j, value)


@in_place
def backward(inputs: Array, knots: Array, gains: Array, cotangents: Array, grad: Array) -> None:
    """Take the units' `cotangents` back to their inputs in place, and add to the gains' `grad`."""
    for j in range(0, inputs.shape[1], LINE // inputs.itemsize):
        total = zeros_like(load_line(gains, 0, j))
        for row in range(len(inputs)):
            z, cotangent = load_line(inputs, row, j), load_line(cotangents, row, j)
            total, slope = add(total, cotangent), zeros_like(z)
            for m in range(len(knots)):
                knot = knots[m]
                slope = add(slope, where_above(z, knot, load_line(gains, m, j)))
                store_line(grad, m, j, fma(maximum(z, knot), cotangent, load_line(grad, m, j)))
            store_line(cotangents, row, j, multiply(cotangent, slope))
        for m in range(len(knots)):
            store_line(grad, m, j, fma(-max(knots[m], 0), total, load_line(grad, m, j)))
