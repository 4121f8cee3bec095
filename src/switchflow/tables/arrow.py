"""Arrow arrays to NumPy and back.

PyArrow's own converters import pandas where it is installed, which takes longer than most commands.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.arrays import Mask
from switchflow.tables.table import INSTANTS, Text, Times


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


def from_column(column: Any) -> pa.Array:
    """Numbers, `Text`, `Times`, or what is an Arrow array already."""
    if isinstance(column, Text):
        return from_strings(column.labels).take(from_numpy(column.codes, column.codes >= 0))
    if isinstance(column, Times):
        return from_times(column)
    return from_numpy(column) if isinstance(column, np.ndarray) else column


def to_text(cells: pa.Array) -> Text:
    """Any flat array as its distinct strings."""
    encoded = cells.cast(pa.string()).dictionary_encode()
    return Text(encoded.dictionary.to_pylist(), to_numpy(encoded.indices, -1).astype(np.int64))


def to_times(cells: pa.Array) -> Times:
    """An array of any temporal type, to the microsecond."""
    kind, zone = re.split(r"\d|\[", str(cells.type))[0], getattr(cells.type, "tz", None)
    exact = cells.cast(_time_type("timestamp" if kind == "date" else kind, zone), safe=False)
    counts = to_numpy(exact.cast(pa.int64()), np.iinfo(np.int64).min)
    return Times(counts.view("M8[us]" if kind in INSTANTS else "m8[us]"), kind, zone)


def from_times(times: Times) -> pa.Array:
    """The inverse of `to_times`."""
    counts = from_numpy(times.values.view(np.int64), ~np.isnat(times.values))
    if times.kind == "date":
        return counts.cast(pa.timestamp("us")).cast(pa.date32())
    return counts.cast(_time_type(times.kind, times.zone))


def _time_type(kind: str, zone: str | None) -> pa.DataType:
    return {"time": pa.time64("us"), "duration": pa.duration("us")}.get(
        kind, pa.timestamp("us", zone)
    )


def matches(cells: pa.Array, pattern: str) -> Mask:
    """Which cells of text hold the regular expression."""
    return to_numpy(pc.match_substring_regex(cells, pattern))


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
