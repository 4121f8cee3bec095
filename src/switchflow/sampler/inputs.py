"""What a caller passes as targets or context, as a matrix in the model's column order."""

import warnings
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from string import digits
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.arguments import default_names
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.tables.frames import frame_library, is_single_row, named_columns, to_array, to_table
from switchflow.tables.table import Column, DataWarning, Table, count_rows, listed, require_names

Reader = Callable[[Any, Column], Floats]
"""Takes a column's encoding and its cells to numbers."""


def _strictly(column: Target | Given, cells: Column) -> Floats:
    return column.read(cells)


def read_rows(
    values: Any, columns: Sequence[Target | Given], argument: str, read: Reader = _strictly
) -> tuple[Floats, bool]:
    """The (rows, columns) matrix, and whether it came as one bare row.

    Named input is matched by name, and anything else by position. A flat array is one row; only
    where the model has one column is a longer one that column.
    """
    names = [column.name for column in columns]
    if values is None:
        if not all(column.may_be_absent for column in columns):
            raise ValueError(f"{argument} is missing: the model needs {listed(names)}")
        values = {}
    named = named_columns(values, names)
    if named is not None:
        # For a model fitted on arrays, a frame's order stands in for names. A dictionary's cannot.
        unnamed = names == default_names(argument, len(names)) and frame_library(values)
        if unnamed and len(named) == len(names) and named.keys().isdisjoint(names):
            named = dict(zip(names, named.values(), strict=True))
        return _read_named(named, columns, argument, read)
    array = to_array(values, argument)
    single = array.ndim < 2 and array.size == len(columns)
    if single or (array.ndim == 1 and len(columns) == 1):
        array = array.reshape(1 if single else len(array), len(columns))
    if array.ndim != 2 or array.shape[1] != len(columns):
        raise ValueError(
            f"{argument} must have shape ({len(columns)},) for one row or (rows, {len(columns)}), "
            f"not {array.shape}; the model's columns are {listed(names) or 'none'}"
        )
    if array.dtype != np.float64 or any(column.labels for column in columns):
        array = table_matrix(to_table(dict(zip(names, array.T, strict=True)), names), columns, read)
    return array, single


def table_matrix(
    table: Table, columns: Sequence[Target | Given], read: Reader = _strictly
) -> Floats:
    """The table's columns in the model's order. One that is absent is empty."""
    matrix = np.empty((len(columns), count_rows(table) if table else 1))
    for values, column in zip(matrix, columns, strict=True):
        values[:] = read(column, table[column.name]) if column.name in table else np.nan
    return matrix.T


def note_misspelt(columns: Sequence[Target | Given], present: Sequence[str]) -> None:
    """Warn of an optional column that is absent while a name much like its own is there."""
    known = {column.name for column in columns}
    others = [name for name in present if name not in known]
    for name in (c.name for c in columns if c.optional and c.name not in present):
        for near in get_close_matches(name, others, n=1, cutoff=0.8):
            # Numbered columns are alike by design.
            if near.rstrip(digits) != name.rstrip(digits):
                message = f"{name!r} is absent, and so taken as unknown; is {near!r} meant for it?"
                warnings.warn(message, DataWarning, stacklevel=2)


def refuse_bare_numbers(table: Table, columns: Sequence[Target | Given]) -> None:
    """In a column of times, a number such as 2024 or 90 does not say what it counts."""
    for column in columns:
        cells = table.get(column.name)
        if column.time and isinstance(cells, np.ndarray) and not np.isnan(cells).all():
            raise ValueError(f"column {column.name!r} must hold {column.time.kind}s, not numbers")


def _read_named(
    named: dict[str, Any], columns: Sequence[Target | Given], argument: str, read: Reader
) -> tuple[Floats, bool]:
    names = [column.name for column in columns]
    if named and not columns:
        raise ValueError(f"the model has no context, but {argument} holds {listed(list(named))}")
    require_names([c.name for c in columns if not c.may_be_absent], list(named))
    present = {name: named[name] for name in names if name in named}
    if len(present) < len(columns):
        note_misspelt(columns, list(named))
    refuse_bare_numbers(table := to_table(present, present), columns)
    return table_matrix(table, columns, read), is_single_row(present)
