"""Products of small matrices.

BLAS copies both factors into a layout of its own first. At our sizes that takes as long as the
product, and it may start threads.
"""

import math
from typing import Any

import numpy as np

from switchflow.kernels.jit import in_place_for
from switchflow.kernels.lanes import LINE, fma, load_line, store_line, zeros_like

Array = np.ndarray


@in_place_for("void(f4[:, :], f4[:, :], f4[:, :], b1)")
def product(a: Array, b: Array, out: Array, adding: bool) -> None:
    """out = a @ b, or out += a @ b. The rows of `b` and `out` are contiguous and whole lines."""
    last = len(out) - 1
    for i in range(0, len(out), 6):
        # Six rows of sums fill the registers. Past the end, the last row is worked out again.
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        i4, i5 = min(i + 4, last), min(i + 5, last)
        for j in range(0, out.shape[1], LINE // 4):
            s0, s1, s2 = load_line(out, i, j), load_line(out, i1, j), load_line(out, i2, j)
            s3, s4, s5 = load_line(out, i3, j), load_line(out, i4, j), load_line(out, i5, j)
            if not adding:
                s0 = s1 = s2 = s3 = s4 = s5 = zeros_like(s0)
            for k in range(len(b)):
                line = load_line(b, k, j)
                s0, s1 = fma(a[i, k], line, s0), fma(a[i1, k], line, s1)
                s2, s3 = fma(a[i2, k], line, s2), fma(a[i3, k], line, s3)
                s4, s5 = fma(a[i4, k], line, s4), fma(a[i5, k], line, s5)
            for row, sums in ((i, s0), (i1, s1), (i2, s2), (i3, s3), (i4, s4), (i5, s5)):
                store_line(out, row, j, sums)


@in_place_for("void(f4[:, :], f4[:, :])")
def copy(source: Array, target: Array) -> None:
    """Copy the rows and columns that both have."""
    columns, step = min(source.shape[1], target.shape[1]), LINE // 4
    in_lines = columns - columns % step if source.strides[1] == target.strides[1] == 4 else 0
    for i in range(min(len(source), len(target))):
        for j in range(0, in_lines, step):
            store_line(target, i, j, load_line(source, i, j))
        for j in range(in_lines, columns):
            target[i, np.uint64(j)] = source[i, np.uint64(j)]


@in_place_for("i8(i8)")
def whole_lines(columns: int) -> int:
    """That many float32 columns, rounded up to what `product` takes."""
    return columns + -columns % (LINE // 4)


def aligned_zeros(*shape: int, dtype: Any = np.float32) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + LINE, dtype)
    return buffer[-buffer.ctypes.data % LINE // buffer.itemsize :][:size].reshape(shape)
