"""Short vectors for kernels: one value holds one coordinate of a whole tile of points.

LLVM's loop vectoriser sends every partial sum back to memory. A `Lanes` value is an LLVM vector of
several registers, so a dot product stays in registers for any dimension, with no compilation per
dimension. Operands may be lanes or scalars, which are broadcast. These functions exist only inside
kernels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, register_model

from switchflow.kernels.jit import kernel

# These are the features that key Numba's cache, so cached code always has the width set here.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Eight registers hide the latency of a multiply-add and leave room for the other operands.
BYTES = 512 if "+avx512f" in _FEATURES.split(",") else 256
WIDTH = BYTES // 8
"""The points in a tile of float64; a tile of float32 has twice as many."""


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), None)
    scalar = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.count)(None))


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, lanes) for pair in pairs))

    return lanes(*kinds), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Lanes(kind.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    suffix = f"v{vector.count}f{BYTES * 8 // vector.count}"
    signature = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The lanes that start `offset` elements into a contiguous array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write lanes `offset` elements into a contiguous array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A float in every lane."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, Lanes(scalar))

    return Lanes(scalar)(scalar), generate


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""
    return _elementwise(lambda builder, *v: _call(builder, "fmuladd", *v), left, right, addend)


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    """left * right."""
    return _elementwise(lambda builder, *v: builder.fmul(*v), left, right)


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    """left + right."""
    return _elementwise(lambda builder, *v: builder.fadd(*v), left, right)


@intrinsic
def relu(_: Any, z: Any) -> Any:
    """max(z, 0), keeping NaN."""

    def emit(builder: Any, value: Any) -> Any:
        zero = value.type(None)
        return builder.select(builder.fcmp_ordered("<", value, zero), zero, value)

    return _elementwise(emit, z)


@intrinsic
def where_positive(_: Any, z: Any, value: Any) -> Any:
    """`value` where z > 0, and zero elsewhere."""

    def emit(builder: Any, test: Any, chosen: Any) -> Any:
        zero = test.type(None)
        return builder.select(builder.fcmp_ordered(">", test, zero), chosen, zero)

    return _elementwise(emit, z, value)


@intrinsic
def inverse_root(_: Any, value: Any) -> Any:
    """1 / sqrt(value)."""

    def emit(builder: Any, operand: Any) -> Any:
        ones = operand.type([1.0] * operand.type.count)
        return builder.fdiv(ones, _call(builder, "sqrt", operand))

    return _elementwise(emit, value)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            indices = ir.VectorType(ir.IntType(32), half)
            halves = [indices(list(range(first, first + half))) for first in (0, half)]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return value.dtype(value), generate


@intrinsic
def bits_above(_: Any, value: Any, threshold: Any) -> Any:
    """For float64 lanes: a uint64 whose bit i says whether lane i is above the threshold."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], threshold, value)
        bits = builder.bitcast(builder.fcmp_ordered(">", values[0], limit), ir.IntType(value.count))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(value, threshold), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set in a uint64 other than zero."""
    return types.uint64(types.uint64), lambda _, builder, __, v: builder.cttz(
        v[0], cgutils.true_bit
    )


@kernel
def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    """Memory that starts on a cache line: lanes that straddle two lines load at half the speed."""
    buffer = np.empty(size + 16, dtype)
    skip = (64 - np.int64(buffer.ctypes.data) % 64) % 64 // buffer.itemsize
    return buffer[skip : skip + size]
