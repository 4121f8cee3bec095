"""Arrays, frames and dictionaries as one table, and the role of each of its columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.groups import GROUP, group_column
from switchflow.data.options import check_sizes
from switchflow.tables.frames import collected, named_columns, to_array, to_table
from switchflow.tables.table import Table, count_rows, require_names

Names = str | Sequence[str] | None

_PREFIXES = {"x": "x", "given": "y"}


class Roles(NamedTuple):
    """The names of the targets, of the context's columns, and of the weights if there are any."""

    targets: list[str]
    givens: list[str]
    weights: str | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.targets, *self.givens, self.weights])))


def default_names(argument: str, count: int) -> list[str]:
    """The names of the columns of a plain array: x0, x1, ... or y0, y1, ..."""
    return [f"{_PREFIXES[argument]}{j}" for j in range(count)]


def in_memory(
    x: Any, given: Any, target: Names, weights: Any, groups: Any = None
) -> tuple[Table, Roles]:
    """The columns that the arguments of `fit` describe, empty cells and all."""
    x, given, weights, groups = collected(x, given, weights, groups)
    columns = _columns(x, "x")
    if isinstance(given, np.ndarray) and given.ndim == 1 and len(given) < len(columns):
        given = given.tolist()  # Names, as `frame.columns.values` holds them.
    by_name = _are_names(given, columns)
    context = _picked(columns, given) if by_name else _columns(given, "given")
    if not by_name and all(name.isdigit() for name in (*columns, *context)) and context:
        # Frames made from arrays both number their columns from 0.
        columns, context = _unnamed(columns, "x"), _unnamed(context, "given")
    weighing = _picked(columns, weights) if isinstance(weights, str) else {}
    grouping, named = group_cells(groups, columns | context)
    if target is None:
        others = {*weighing, *named, *(context if by_name else ())}
        target = [name for name in columns if name not in others]
    targets = _picked(columns, target)
    check_sizes(list(targets), list(context))
    if weights is not None and not weighing:
        name = "weights"
        while name in targets or name in context:
            name += "_"
        weighing = {name: weights}
    table = to_table(targets, targets)
    rows = count_rows(table)
    for argument, part in {"given": context, "weights": weighing}.items():
        if part and count_rows(more := to_table(part, part)) != rows:
            raise ValueError(f"{argument} must have {rows} rows, like x, not {count_rows(more)}")
        table |= more if part else {}
    if grouping:
        table[GROUP] = read_groups(grouping, rows)
    return table, Roles(list(targets), list(context), next(iter(weighing), None))


def are_given(groups: Any) -> bool:
    """Whether the argument `groups` holds or names the groups. None and False do not."""
    if groups is True:
        raise ValueError("groups takes a column's name, a label for each row, or False, not True")
    return groups is not None and groups is not False


def group_cells(groups: Any, columns: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The columns that the argument `groups` holds or names, and the names among `columns`."""
    if not are_given(groups):
        return {}, []
    if columns and _are_names(groups, columns) and (isinstance(groups, str) or len(groups) < 10):
        return (picked := _picked(columns, groups)), list(picked)
    return named_columns(groups) or {"groups": groups}, []


def read_groups(cells: dict[str, Any], rows: int) -> Floats:
    """The `GROUP` column of a table with that many rows."""
    labels = to_table(cells, cells)
    if count_rows(labels) != rows:
        raise ValueError(f"groups must have {rows} rows, like x, not {count_rows(labels)}")
    return group_column(labels)


def is_names(given: Any) -> bool:
    """Whether an argument names columns, rather than holding them."""
    if isinstance(given, list | tuple):
        return len(given) < 20_000 and all(isinstance(name, str) for name in given)
    return isinstance(given, str)


def _are_names(given: Any, columns: dict[str, Any]) -> bool:
    """Whether `given` names columns of x. A list as long as the table is a column itself."""
    if isinstance(given, str) or type(given).__name__.endswith("Index"):
        return True
    if not isinstance(given, list | tuple) or not all(isinstance(n, str | int) for n in given):
        return False
    if len(given) == len(next(iter(columns.values()), ())):
        return len(set(given)) == len(given) and all(str(name) in columns for name in given)
    return is_names(given) or len(given) < len(columns)


def _unnamed(columns: dict[str, Any], argument: str) -> dict[str, Any]:
    return dict(zip(default_names(argument, len(columns)), columns.values(), strict=True))


def _picked(columns: dict[str, Any], names: str | Sequence[str]) -> dict[str, Any]:
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    require_names(names, list(columns))
    return {name: columns[name] for name in names}


def _columns(values: Any, argument: str) -> dict[str, Any]:
    if values is None:
        return {}
    if (named := named_columns(values)) is not None:
        return named
    array = to_array(values, argument)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{argument} must have shape (rows,) or (rows, columns), not {array.shape}"
        )
    columns = array[None] if array.ndim == 1 else array.T
    return dict(zip(default_names(argument, len(columns)), columns, strict=True))
