"""Conditioning a centred Gaussian on some of its variables, which differ from row to row."""

from typing import NamedTuple

import numpy as np

from switchflow.kernels.jit import inner, kernel
from switchflow.kernels.lanes import LINE, aligned_empty, fma, load_line, multiply, store_line

Array = np.ndarray

# Up to this many variables, taking in the known ones is the quicker way however many they are.
_FEW = 64


class Gaussian(NamedTuple):
    """Its `covariance` in float32, padded to whole lines, and the inverse of that in float64."""

    covariance: Array
    precision: Array

    @classmethod
    def of(cls, covariance: Array) -> "Gaussian":
        padded = np.pad(covariance, (0, -len(covariance) % (LINE // 4))).astype(np.float32)
        return cls(padded, np.linalg.inv(covariance.astype(np.float64)))


@kernel
def regress(law: Gaussian, values: Array, means: Array, sds: Array) -> None:
    """Each variable's mean and sd, in whole lines, given the finite values of its row."""
    dim, width, factored = values.shape[1], len(law.covariance), False
    factor = aligned_empty(width * width, np.float32).reshape(width, width)
    unknown, system = np.empty(dim, np.int64), np.empty((dim // 3, dim // 3 + 1))
    for row in range(len(values)):
        count, same = 0, factored
        for i in range(dim):
            known = np.isfinite(values[row, i])
            same = same and known == np.isfinite(values[row - 1, i])
            unknown[count], count = i, count + (not known)
        factored = dim <= _FEW or count > len(system)
        if factored:
            _by_known(law.covariance, values, row, means, sds, factor, same)
        else:
            _by_unknown(law.precision, values[row], unknown[:count], means[row], sds[row], system)


@kernel
def expect(precision: Array, values: Array, weights: Array) -> Array:
    """EM's first step: put its mean in each gap, and return the gaps' weighted covariances."""
    dim = values.shape[1]
    unknown, system = np.empty(dim, np.int64), np.empty((dim, dim + 1))
    means, sds, spread = np.empty(dim, np.float32), np.empty(dim, np.float32), np.zeros((dim, dim))
    for row in range(len(values)):
        count = 0
        for i in range(dim):
            unknown[count], count = i, count + (not np.isfinite(values[row, i]))
        _by_unknown(precision, values[row], unknown[:count], means, sds, system)
        for a in range(count):
            values[row, unknown[a]] = means[unknown[a]]
            for b in range(count):
                spread[unknown[a], unknown[b]] += weights[row] * system[a, b]
    return spread


@inner
def _by_known(
    covariance: Array, values: Array, row: int, means: Array, sds: Array, factor: Array, same: bool
) -> None:
    """Take the known values in one by one, as a Cholesky `factor` does. It may be the `same`."""
    dim, step, count = values.shape[1], LINE // 4, 0
    means[row] = 0
    for i in range(dim):
        sds[row, i] = sds[row - 1, i] if same else covariance[i, i]
    for i in range(dim):
        if not np.isfinite(values[row, i]):
            continue
        if not same:
            scale = np.float32(1) / np.sqrt(max(sds[row, i], np.float32(1e-6)))
            for j in range(0, factor.shape[1], step):
                line = load_line(covariance, i, j)
                for earlier in range(count):
                    line = fma(-factor[earlier, i], load_line(factor, earlier, j), line)
                line = multiply(line, scale)
                store_line(factor, count, j, line)
                store_line(sds, row, j, fma(multiply(line, -1), line, load_line(sds, row, j)))
        surprise = (values[row, i] - means[row, i]) / max(factor[count, i], np.float32(1e-3))
        for j in range(0, factor.shape[1], step):
            line = fma(surprise, load_line(factor, count, j), load_line(means, row, j))
            store_line(means, row, j, line)
        count += 1
    for i in range(0 if same else dim):
        sds[row, i] = np.sqrt(max(sds[row, i], np.float32(1e-6)))


@inner
def _by_unknown(
    precision: Array, values: Array, unknown: Array, means: Array, sds: Array, system: Array
) -> None:
    """Invert the unknown variables' block of the precision, by Gauss-Jordan elimination."""
    count = len(unknown)
    for i in range(len(values)):
        means[i], sds[i] = values[i] if np.isfinite(values[i]) else 0, 1e-3
    for a in range(count):
        pull = 0.0
        for i in range(len(values)):
            pull -= precision[unknown[a], i] * means[i]
        system[a, count] = pull
        for b in range(count):
            system[a, b] = precision[unknown[a], unknown[b]]
    for a in range(count):
        pivot, system[a, a] = system[a, a], 1.0
        for k in range(count + 1):
            system[a, k] /= pivot
        for b in range(count):
            if b != a:
                share, system[b, a] = system[b, a], 0.0
                for k in range(count + 1):
                    system[b, k] -= share * system[a, k]
    for a in range(count):
        means[unknown[a]], sds[unknown[a]] = system[a, count], np.sqrt(system[a, a])
