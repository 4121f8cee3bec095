"""The caller's arguments as complete training rows, with a count of what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.sampler.inputs import default_names
from switchflow.tables.frames import named_columns, require_one_order, to_array, to_table
from switchflow.tables.table import (
    CellError,
    Column,
    Table,
    Text,
    as_numbers,
    count_rows,
    is_empty,
    require_names,
)
from switchflow.train.columns.options import Limits, check_sizes


@dataclass(frozen=True)
class Rows:
    """Targets, context and weights, row by row.

    `places`, where known, number the rows in the table's order, alike for every worker.
    """

    x: Table
    y: Table
    weights: Floats
    places: Integers = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Rows":
        x, y = ({name: column[rows] for name, column in side.items()} for side in (self.x, self.y))
        return Rows(
            x, y, self.weights[rows], self.places[rows] if len(self.places) else self.places
        )

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """The parts, one below the other."""
        x = {name: _joined([part.x[name] for part in parts]) for name in parts[0].x}
        y = {name: _joined([part.y[name] for part in parts]) for name in parts[0].y}
        weights = np.concatenate([part.weights for part in parts])
        return Rows(x, y, weights, np.concatenate([part.places for part in parts]))


def _joined(parts: list[Any]) -> Column:
    if not isinstance(parts[0], Text):
        return np.concatenate(parts)
    from switchflow.tables.reading import joined

    return joined(parts)


def gather(x: Any, given: Any, target: str | Sequence[str] | None, weights: Any) -> Rows:
    """The rows that the arguments of `fit` describe, empty cells and all."""
    require_one_order(x, given, weights)
    columns = _columns(x, "x")
    by_name = _are_names(given, columns)
    context = _picked(columns, given) if by_name else _columns(given, "given")
    if not by_name and all(name.isdigit() for name in (*columns, *context)) and context:
        # Frames made from arrays both number their columns from 0.
        columns, context = _unnamed(columns, "x"), _unnamed(context, "given")
    if isinstance(weights, str):
        weight_name, weights = weights, _picked(columns, weights)[weights]
    else:
        weight_name = None
    if target is None:
        others = {weight_name, *(context if by_name else ())}
        target = [name for name in columns if name not in others]
    targets = _picked(columns, target)
    check_sizes(list(targets), list(context))
    x, y = to_table(targets, targets), to_table(context, context)
    rows = count_rows(x)
    if y and count_rows(y) != rows:
        raise ValueError(f"given must have {rows} rows, like x, not {count_rows(y)}")
    return Rows(x, y, read_weights(weights, rows, weight_name or "weights"))


def complete(rows: Rows, bounds: dict[str, Limits]) -> tuple[Rows, dict[str, int]]:
    """The rows that have no empty cell and some weight, and the empty cells by column."""
    rows = replace(rows, x={name: _numeric(rows.x[name], name) for name in rows.x})
    kept, gaps = rows.weights > 0, {}
    for name, column in (rows.x | rows.y).items():
        empty = is_empty(column)
        if empty.any():
            gaps[name], kept = int(empty.sum()), kept & ~empty
    for name, (low, high) in bounds.items():
        if (low, high) == (None, None):
            continue
        values = as_numbers(rows.x[name], name)
        inside = np.clip(values, low, high)
        # A bound such as 0.1 and a float32 value on it differ by rounding.
        wrong = kept & ~np.isclose(values, inside, rtol=2e-7, atol=0)
        if wrong.any():
            row = int(wrong.argmax())
            raise CellError(row, name, f"{values[row]:.6g} is outside its bounds ({low}, {high})")
        rows.x[name] = inside
    return rows if kept.all() else rows[kept], gaps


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


def _numeric(column: Floats | Text, name: str) -> Floats:
    try:
        return as_numbers(column, name)
    except CellError as error:
        raise CellError(error.row, name, f"a target cannot be text, and {error.problem}") from None


def read_weights(weights: Any, rows: int, name: str) -> Floats:
    """A weight for each row, all ones if there are none. `name` is what errors call them."""
    if weights is None:
        return np.broadcast_to(1.0, rows)
    column = weights if isinstance(weights, Text) else to_table({name: weights}, [name])[name]
    values = as_numbers(column, name)
    if len(values) != rows:
        raise ValueError(f"weights must have shape ({rows},), like x's rows, not {values.shape}")
    wrong = ~(np.isfinite(values) & (values >= 0))
    if wrong.any():
        row = int(wrong.argmax())
        raise CellError(row, name, f"the weight {values[row]:.6g} is negative, empty or infinite")
    return values
