"""Linear splines of single context columns, and the gradient of their rises.

`edges` is (columns, cells + 1), padded with infinity, and `rises` is (columns, cells, curves). A
curve is the sum over the cells of the rise times a ramp from 0 to 1, less the ramp's mean.
"""

import numpy as np

from switchflow.kernels.jit import in_place, inner

Array = np.ndarray


@in_place
def forward(
    values: Array, edges: Array, means: Array, rises: Array, starts: Array, curves: Array
) -> None:
    """Fill (n, columns * curves) `curves` from (n, columns) `values`. `starts` is room."""
    columns, cells, each = rises.shape
    for j in range(columns):
        for e in range(each):
            height = 0.0
            for k in range(cells):
                height -= means[j, k] * rises[j, k, e]
            for k in range(cells):
                starts[j, k, e] = height
                height += rises[j, k, e]
        for row in range(len(values)):
            k, ramp = _place(values[row, j], edges[j])
            for e in range(each):
                curves[row, j * each + e] = starts[j, k, e] + ramp * rises[j, k, e]


@in_place
def backward(
    values: Array, edges: Array, means: Array, cotangents: Array, sums: Array, grad: Array
) -> None:
    """From the curves' `cotangents`, add to the rises' `grad`. `sums` is room."""
    columns, cells, each = grad.shape
    sums[:] = 0
    for j in range(columns):
        for row in range(len(values)):
            k, ramp = _place(values[row, j], edges[j])
            for e in range(each):
                sums[j, k, e] += cotangents[row, j * each + e]
                grad[j, k, e] += ramp * cotangents[row, j * each + e]
        for e in range(each):
            above = 0.0
            for k in range(cells - 1, -1, -1):
                grad[j, k, e] += above
                above += sums[j, k, e]
            for k in range(cells):
                grad[j, k, e] -= above * means[j, k]


@inner
def _place(value: float, edges: Array) -> tuple[int, float]:
    """The value's cell, and how far into it the value lies. An endless cell has no ramp."""
    k = 0
    for m in range(1, len(edges) - 1):
        k += value >= edges[m]
    return k, min(max((value - edges[k]) / (edges[k + 1] - edges[k]), 0.0), 1.0)
