"""Arrow arrays to NumPy and back.

PyArrow's own converters import pandas where it is installed, which takes longer than most commands.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.arrays import Mask


def to_numpy(array: pa.Array, null: float = np.nan) -> np.ndarray:
    """A numeric or boolean array's values, with `null` where it has none."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), 0).view(np.bool_)
    if not array.null_count:
        return np.from_dlpack(array)
    known = np.from_dlpack(array.drop_null())
    values = np.full(len(array), null, dtype=known.dtype)
    values[to_numpy(array.is_valid())] = known
    return values


def from_numpy(values: np.ndarray, valid: Mask | None = None) -> pa.Array:
    """A flat numeric or boolean array, null where it is not `valid`."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(strings: Sequence[str]) -> pa.Array:
    """An array of text."""
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def matches(cells: pa.Array, pattern: str) -> Mask:
    """Which cells of text hold the regular expression."""
    return to_numpy(pc.match_substring_regex(cells, pattern))


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
