"""The normal draws of NumPy's default generator, bit for bit, several times faster.

That is the ziggurat of Marsaglia and Tsang (2000) on O'Neill's PCG64. NumPy calls the generator
through a pointer, and branches on each draw's sign, which no processor can predict.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numba.np.random import _constants as ziggurat

from switchflow.arrays import Floats
from switchflow.kernels.jit import inner, uncontracted

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# For each of the 256 strips: its width over 2^52, the part that is under the curve, and its height.
_WIDTHS, _INSIDE, _HEIGHTS = ziggurat.wi_double, ziggurat.ki_double, ziggurat.fi_double
_TAIL, _OVER_TAIL = ziggurat.ziggurat_nor_r, ziggurat.ziggurat_nor_inv_r
_SIGNS = np.array([1.0, -1.0])


def standard_normal(seeds: np.random.SeedSequence, count: int, dim: int) -> Floats:
    """`np.random.default_rng(seeds).standard_normal((count, dim))`, with contiguous columns."""
    numbers, out = np.random.PCG64(seeds).state["state"], np.empty((dim, count))
    halves = *divmod(numbers["state"], 2**64), *divmod(numbers["inc"], 2**64)
    _fill(tuple(map(np.uint64, halves)), out)
    return out.T


@intrinsic
def _advanced(_: Any, state: Any) -> Any:
    """A step of the congruence. `state` holds the halves of its value, then of its increment."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        wide, half = ir.IntType(128), ir.IntType(64)
        parts = [builder.zext(builder.extract_value(values[0], i), wide) for i in range(4)]
        value, step = (builder.or_(builder.shl(parts[i], wide(64)), parts[i + 1]) for i in (0, 2))
        value = builder.add(builder.mul(value, wide(_MULTIPLIER)), step)
        new = builder.insert_value(values[0], builder.trunc(builder.lshr(value, wide(64)), half), 0)
        return builder.insert_value(new, builder.trunc(value, half), 1)

    return state(state), generate


@inner
def _bits(state: Any) -> tuple[np.uint64, Any]:
    new = _advanced(state)
    mixed, turn = new[0] ^ new[1], new[0] >> np.uint64(58)
    return (mixed >> turn) | (mixed << (-turn & np.uint64(63))), new


@inner
def _uniform(state: Any) -> tuple[float, Any]:
    bits, new = _bits(state)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53, new


@uncontracted
def _at_edge(strip: np.int64, size: np.int64, x: float, state: Any) -> tuple[float, Any]:
    """The draw for a point that is not surely under the curve, or NaN if it is refused."""
    while strip == 0:
        first, state = _uniform(state)
        second, state = _uniform(state)
        beyond = -_OVER_TAIL * math.log1p(-first)
        if -2 * math.log1p(-second) > beyond * beyond:
            return (_TAIL + beyond) * _SIGNS[size >> 8 & 1], state
    share, state = _uniform(state)
    height = (_HEIGHTS[strip - 1] - _HEIGHTS[strip]) * share + _HEIGHTS[strip]
    return x if height < math.exp(-0.5 * x * x) else np.nan, state


@uncontracted
def _fill(state: Any, out: Floats) -> None:
    for i in range(out.shape[1]):
        for j in range(len(out)):
            x = np.nan
            while np.isnan(x):
                bits, state = _bits(state)
                word = np.int64(bits)
                strip, size = word & 255, word >> 9 & 2**52 - 1
                x = size * _WIDTHS[strip] * _SIGNS[word >> 8 & 1]
                if size >= np.int64(_INSIDE[strip]):
                    x, state = _at_edge(strip, size, x, state)
            out[j, i] = x
