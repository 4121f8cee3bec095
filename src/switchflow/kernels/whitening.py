"""Scales and shears of a tile of points that differ from point to point, and their gradient.

Coordinate i becomes z_i = exp(s_i) x_i + the sum over j < i of l_ij z_j. The rows of `terms` are
the s_i, and then the l_ij in the order of `numpy.tril_indices`.
"""

import numpy as np

from switchflow.kernels.gradient import TILE
from switchflow.kernels.jit import inner

Array = np.ndarray

MOST_LOG_SCALE = 9.0


@inner
def forward(terms: Array, x: Array, scaled: Array, log_det: Array) -> None:
    """Move `x` in place, fill `scaled` and `log_det`, and replace each s_i by exp(s_i)."""
    at, most = len(x), np.float32(MOST_LOG_SCALE)
    log_det[:] = 0
    for i in range(len(x)):
        for row in range(TILE):
            log_scale = min(max(terms[i, row], -most), most)
            log_det[row] += log_scale
            terms[i, row] = np.exp(log_scale)
            x[i, row] = scaled[i, row] = terms[i, row] * x[i, row]
        for j in range(i):
            own, earlier, shear = x[i], x[j], terms[at + j]
            for row in range(TILE):
                own[row] += shear[row] * earlier[row]
        at += i


@inner
def backward(terms: Array, z: Array, scaled: Array, z_grad: Array, log_det_grad: Array) -> None:
    """Take `z_grad` back in place, and replace the terms by their gradient."""
    at = len(terms)
    for i in range(len(z) - 1, -1, -1):
        at, own = at - i, z_grad[i]
        for j in range(i):
            earlier, earlier_grad, shear = z[j], z_grad[j], terms[at + j]
            for row in range(TILE):
                earlier_grad[row] += shear[row] * own[row]
            for row in range(TILE):
                shear[row] = earlier[row] * own[row]
        for row in range(TILE):
            scale, terms[i, row] = terms[i, row], own[row] * scaled[i, row] + log_det_grad[row]
            own[row] *= scale
