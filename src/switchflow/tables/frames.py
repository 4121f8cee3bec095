"""Data frames, mappings and arrays to tables, and results back to the caller's kind of frame."""

import numbers
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date, time, timedelta
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from switchflow.tables.table import Table, Text, Times


def frame_library(values: Any) -> str | None:
    """The library of a data frame or series, such as "pandas"; None for anything else."""
    frame = _wrapped(values)
    return None if frame is None else str(frame.implementation)


def make_frame(columns: Mapping[str, np.ndarray | Text | Times], library: str) -> Any:
    """A data frame of that library."""
    backend: Any = library
    if not any(isinstance(column, Text | Times) for column in columns.values()):
        return nw.from_dict(dict(columns), backend=backend).to_native()
    import pyarrow as pa

    from switchflow.tables.arrow import from_column

    arrays = {name: from_column(column) for name, column in columns.items()}
    return nw.from_arrow(pa.table(arrays), backend=backend).to_native()


def named_columns(values: Any, wanted: Sequence[str] = ()) -> dict[str, Any] | None:
    """The unconverted columns of input that has names; None for input that has none.

    A pandas series whose index holds the `wanted` names is one row, as `frame.iloc[0]` is.
    """
    if isinstance(values, Mapping):
        return {str(name): cells for name, cells in values.items()}
    if isinstance(values, np.ndarray | np.void) and values.dtype.names:
        return {name: values[name] for name in values.dtype.names}
    if nw.dependencies.is_pandas_series(values):
        if wanted and values.index.dtype.kind == "O" and set(wanted) <= set(values.index):
            return named_columns(values.to_dict())
        if values.name is None:
            return None
    frame = _wrapped(values)
    if frame is None:
        return None
    series = [frame] if isinstance(frame, nw.Series) else list(frame.iter_columns())
    repeated = [name for name, n in Counter(str(s.name) for s in series).items() if n > 1]
    if repeated:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    return {str(column.name): column for column in series}


def whole_columns(values: Any) -> dict[str, str]:
    """The columns of a frame that hold integers or booleans, each with NumPy's name for that."""
    if frame_library(values) is None:
        return {}
    frame = nw.from_native(values, allow_series=True)
    kinds = {frame.name: frame.dtype} if isinstance(frame, nw.Series) else frame.collect_schema()
    whole = {name: kind for name, kind in kinds.items() if kind.is_integer() or kind == nw.Boolean}
    return {str(name): "int64" if kind.is_integer() else "bool" for name, kind in whole.items()}


def collected(*parts: Any) -> list[Any]:
    """Arguments whose rows pair by position, each lazy frame run once: its order may not repeat.

    Pandas objects that hold the same rows in different orders are refused.
    """
    is_pandas = nw.dependencies.is_pandas_dataframe, nw.dependencies.is_pandas_series
    indexes = [part.index for part in parts if any(test(part) for test in is_pandas)]
    for one, other in pairwise(indexes):
        if len(one) == len(other) and not one.equals(other) and one.isin(other).all():
            raise ValueError(
                "the indexes hold the same rows in different orders, and rows are paired by "
                "position: sort both with sort_index(), or drop them with reset_index(drop=True)"
            )
    frames = {key: _wrapped(part) for key, part in {id(part): part for part in parts}.items()}
    return [part if (own := frames[id(part)]) is None else own.to_native() for part in parts]


def is_single_row(columns: Mapping[str, Any]) -> bool:
    """Whether every named column is one bare value."""
    return all(_is_scalar(cells) for cells in columns.values())


def to_table(columns: Mapping[str, Any], names: Collection[str]) -> Table:
    """Convert the columns with those names. A bare value is repeated down the rows.

    Text stays `Text`: `with_times` finds and reads the dates in it.
    """
    table = {name: _column(columns[name], name) for name in names}
    rows = max(map(len, table.values()), default=0)
    for name in names:
        if _is_scalar(columns[name]):
            table[name] = table[name][np.zeros(rows, dtype=np.int64)]
    return table


def to_array(values: Any, name: str) -> np.ndarray:
    """Unnamed input as an array: of float64 for numbers, of NumPy's times, else of objects."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the rows of {name} must have one length") from error
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    if array.dtype.kind in "mM":
        return array
    if array.dtype.kind not in "OUT":
        raise ValueError(f"{name} must hold real numbers, text or dates, not {array.dtype}")
    return np.asarray(values, dtype=object)


def _wrapped(values: Any) -> Any:
    if values is None or isinstance(values, np.ndarray | list | tuple | dict):
        return None
    if type(values).__name__ == "RecordBatch":
        values = nw.dependencies.get_pyarrow().table(values)
    try:
        frame = nw.from_native(values, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(str(error)) from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def _is_scalar(cells: Any) -> bool:
    return isinstance(cells, str) or not hasattr(cells, "__len__") or getattr(cells, "ndim", 1) == 0


def _column(cells: Any, name: str) -> Any:
    if isinstance(cells, Text | Times):
        return cells
    series = cells if isinstance(cells, nw.Series) else _wrapped(cells)
    if isinstance(series, nw.Series):
        return _series_column(series, name)
    array = np.atleast_1d(to_array(cells, f"column {name!r}"))
    if array.ndim != 1:
        raise ValueError(f"column {name!r} must be flat, not of shape {array.shape}")
    if kind := {"M": "timestamp", "m": "duration"}.get(array.dtype.kind):
        is_date = array.dtype in ("M8[D]", "M8[W]", "M8[M]", "M8[Y]")
        return Times(array.astype(f"{array.dtype.kind}8[us]"), "date" if is_date else kind)
    return _object_column(array.tolist(), name) if array.dtype == object else array


def _series_column(series: nw.Series[Any], name: str) -> Any:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        # A cast from a decimal to a double may miss by one ulp, where Python's float is exact.
        if not dtype.is_decimal():
            # Arrow refuses to cast integers beyond 2^53, and any cast is slow for a few rows.
            plain = series if dtype in (nw.Float64, nw.Int64) else series.cast(nw.Float64)
            return np.asarray(plain.to_numpy(), dtype=np.float64)
    elif dtype.is_temporal():
        return _times(series.to_arrow())
    elif dtype.is_nested():
        raise ValueError(f"column {name!r} holds {dtype}: turn it into numbers or text first")
    cells = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        cells[row] = None
    if dtype in (nw.Categorical, nw.Enum):
        return Text.of(map(_label, cells))
    return _object_column(cells, name)


def _object_column(cells: list[Any], name: str) -> Any:
    if pandas := nw.dependencies.get_pandas():
        cells = [None if cell is pandas.NA or cell is pandas.NaT else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str}:
        return Text.of(cells)
    others = [kind for kind in kinds if not issubclass(kind, numbers.Number | np.bool_)]
    if not others:
        return np.array(cells, dtype=np.float64)
    if len(others) == 1 and issubclass(others[0], date | time | timedelta):
        cells = [cell if cell == cell else None for cell in cells]
        if len({(type(c), not getattr(c, "tzinfo", None)) for c in cells if c is not None}) > 1:
            raise ValueError(f"column {name!r} mixes times with numbers, or zones with no zone")
        return _times(cells)
    for kind in others:
        if not issubclass(kind, str) and kind.__name__ != "Interval":
            raise ValueError(
                f"column {name!r} must hold numbers, text or dates, not {kind.__name__}"
            )
    return Text.of(map(_label, cells))


def _times(cells: Any) -> Times:
    # Arrow loads only where there are times, to keep start-up short.
    import pyarrow as pa

    from switchflow.tables.arrow import to_times

    return to_times(pa.array(cells))


def _label(cell: Any) -> str | None:
    if cell is None or cell != cell:
        return None
    return str(cell) if isinstance(cell, str) else str(cell).removesuffix(".0")
