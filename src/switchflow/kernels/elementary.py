"""asinh and sinh of whole arrays, to a few units in the last place.

Without AVX-512 NumPy calls the C library for each value, which took a third of some queries. These
loops have no branches, so they are vectorised.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats
from switchflow.kernels.jit import uncontracted

# log 2 in two parts, the first of which has exact products with small whole numbers.
_LN2, _LN2_REST = 0.6931471803691238, 1.9082149292705877e-10
# A float of this size holds a whole number in its last bits.
_WHOLE = 1.5 * 2.0**52
_ROOT_HALF = np.float64(0.5**0.5).view(np.int64).item()
_EXPM1_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(21, 1, -2))


def asinh(x: ArrayLike) -> Floats:
    """As `np.asinh`."""
    return _applied(_asinh, x)


def sinh(x: ArrayLike) -> Floats:
    """As `np.sinh`, but infinite from 709 on."""
    return _applied(_sinh, x)


def _applied(loop: Callable[[Floats], None], x: ArrayLike) -> Floats:
    values = np.array(x, np.float64)
    loop(values.ravel("K"))
    return values


@uncontracted
def _asinh(values: Floats) -> None:
    for i in range(len(values)):
        size = abs(values[i])
        is_huge = size > 1e150
        # The logarithm of 1 + excess; or that of size, and one more factor of two.
        excess = size if is_huge else size + size * size / (1 + np.sqrt(1 + size * size))
        whole = 1 + excess
        bits = np.float64(whole).view(np.int64)
        exponent = (bits - _ROOT_HALF) >> 52
        mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
        rest = excess if exponent == 0 else mantissa - 1
        ratio, series = rest / (2 + rest), 0.0
        for term in _ATANH_SERIES:
            series = (series + term) * (ratio * ratio)
        doublings = np.float64(np.int32(exponent + is_huge))
        result = doublings * _LN2 + (2 * ratio + (2 * ratio * series + doublings * _LN2_REST))
        values[i] = math.copysign(result if size < np.inf else size, values[i])


@uncontracted
def _sinh(values: Floats) -> None:
    for i in range(len(values)):
        size = abs(values[i])
        shifted = size * (1 / math.log(2)) + _WHOLE
        doublings = shifted - _WHOLE
        rest, series = (size - doublings * _LN2) - doublings * _LN2_REST, 0.0
        for term in _EXPM1_SERIES:
            series = (series + term) * rest
        scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
        expm1 = scale * (rest + rest * series) + (scale - 1)
        result = np.inf if size > 709 else (expm1 + expm1 / (expm1 + 1)) / 2
        values[i] = math.copysign(result, values[i])
