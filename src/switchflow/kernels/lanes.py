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
PART = WIDTH if BYTES == 512 else WIDTH // 2
"""The points of a tile for which two sums and an operand fit in registers: AVX2 has only 16."""
REGISTER = BYTES // 8
LINE = 64
"""The bytes of a cache line, which is the shorter vector that matrices are cut into."""


class Lanes(types.Type):
    def __init__(self, dtype: Any, size: int = BYTES) -> None:
        self.dtype, self.count = dtype, size * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count})")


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


def _address(context: Any, builder: Any, kind: Any, lanes: Lanes, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _line_address(context: Any, builder: Any, kind: Any, matrix: Any, *index: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    item = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(item, context.get_value_type(Lanes(kind.dtype, LINE)).as_pointer())


def _slot(context: Any, builder: Any, kind: Any, sums: Any, slot: Any) -> Any:
    data = context.make_array(kind)(context, builder, sums).data
    vector = context.get_value_type(Lanes(kind.dtype, REGISTER))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [slot])


def _fma(builder: Any, *operands: Any) -> Any:
    vector = operands[0].type
    name = f"llvm.fmuladd.v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _load(array: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, lanes, *values), align=4)

    return lanes(array, types.intp), generate


def _splat(scalar: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, lanes)

    return lanes(scalar), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The lanes that start `offset` elements into a contiguous array."""
    return _load(array, Lanes(array.dtype))


@intrinsic
def load_part(_: Any, array: Any, offset: Any) -> Any:
    """As `load`, for a `PART` of a tile of float64."""
    return _load(array, Lanes(array.dtype, 8 * PART))


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write lanes `offset` elements into a contiguous array."""
    if value.dtype != array.dtype:
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, value, *values[:2]), align=4)

    return types.none(array, types.intp, value), generate


@intrinsic
def load_line(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`LINE` bytes of a matrix whose rows are contiguous, from that column on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_line_address(context, builder, matrix, *values), align=4)

    return Lanes(matrix.dtype, LINE)(matrix, types.intp, types.intp), generate


@intrinsic
def store_line(_: Any, matrix: Any, row: Any, column: Any, line: Any) -> Any:
    """The inverse of `load_line`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[3], _line_address(context, builder, matrix, *values[:3]), align=4)

    return types.none(matrix, types.intp, types.intp, line), generate


@intrinsic
def zeros_like(_: Any, value: Any) -> Any:
    """Zero in each of as many lanes."""
    return _elementwise(lambda _, lanes: lanes.type(None), value)


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A float in every lane."""
    return _splat(scalar, Lanes(scalar))


@intrinsic
def splat_part(_: Any, scalar: Any) -> Any:
    """As `splat`, for a `PART` of a tile of float64."""
    return _splat(scalar, Lanes(scalar, 8 * PART))


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""
    return _elementwise(_fma, left, right, addend)


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    """left * right."""
    return _elementwise(lambda builder, *v: builder.fmul(*v), left, right)


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    """left + right."""
    return _elementwise(lambda builder, *v: builder.fadd(*v), left, right)


@intrinsic
def divide(_: Any, left: Any, right: Any) -> Any:
    """left / right."""
    return _elementwise(lambda builder, *v: builder.fdiv(*v), left, right)


def _maximum(builder: Any, value: Any, least: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", value, least), least, value)


def _where_above(builder: Any, test: Any, threshold: Any, chosen: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, threshold), chosen, test.type(None))


@intrinsic
def maximum(_: Any, z: Any, least: Any) -> Any:
    """max(z, least), keeping NaN."""
    return _elementwise(_maximum, z, least)


@intrinsic
def relu(_: Any, z: Any) -> Any:
    """max(z, -0.0), keeping NaN. With +0.0, LLVM would take two instructions and not one."""
    return _elementwise(lambda builder, v: _maximum(builder, v, v.type([-0.0] * z.count)), z)


@intrinsic
def where_above(_: Any, z: Any, threshold: Any, value: Any) -> Any:
    """`value` where z > threshold, and zero elsewhere."""
    return _elementwise(_where_above, z, threshold, value)


@intrinsic
def where_positive(_: Any, z: Any, value: Any) -> Any:
    """`value` where z > 0, and zero elsewhere."""
    return _elementwise(lambda builder, z, v: _where_above(builder, z, z.type(None), v), z, value)


@intrinsic
def add_dot(_: Any, sums: Any, slot: Any, left: Any, right: Any) -> Any:
    """Add the lanes' dot product to a slot of `sums`, as `REGISTER` bytes of partial sums.

    Adding across a register costs more than the products do, so that waits for the last tile.
    """
    short = Lanes(sums.dtype, REGISTER)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _slot(context, builder, sums, *values[:2])
        vector, indices = context.get_value_type(short), ir.VectorType(ir.IntType(32), short.count)
        factors = values[2], _broadcast(context, builder, values[3], right, left)
        # Two chains, so that one multiply-add need not wait for the last.
        chains = [builder.load(address, align=4), vector([-0.0] * short.count)]
        for i, first in enumerate(range(0, left.count, short.count)):
            part = indices(list(range(first, first + short.count)))
            parts = (builder.shuffle_vector(factor, factor, part) for factor in factors)
            chains[i % 2] = _fma(builder, *parts, chains[i % 2])
        builder.store(builder.fadd(*chains), address, align=4)

    return types.none(sums, types.intp, left, right), generate


@intrinsic
def take_total(_: Any, sums: Any, slot: Any) -> Any:
    """What `add_dot` has added to a slot, which is cleared."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = builder.load(address := _slot(context, builder, sums, *values), align=4)
        builder.store(vector.type(None), address, align=4)
        while (half := vector.type.count // 2) > 0:
            indices = ir.VectorType(ir.IntType(32), half)
            halves = [indices(list(range(first, first + half))) for first in (0, half)]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return sums.dtype(sums, types.intp), generate


@intrinsic
def bits_above(_: Any, value: Any, threshold: Any) -> Any:
    """For float64 lanes: a uint64 whose bit i says whether lane i is above the threshold."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], threshold, value)
        bits = builder.bitcast(builder.fcmp_ordered(">", values[0], limit), ir.IntType(value.count))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(value, threshold), generate


@intrinsic
def all_at_most(_: Any, value: Any, threshold: Any) -> Any:
    """Whether no lane is above the threshold, or NaN."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], threshold, value)
        above = builder.fcmp_unordered(">", values[0], limit)
        bits = builder.bitcast(above, ir.IntType(value.count))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return types.boolean(value, threshold), generate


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
