"""Named columns of numbers, text or times: what every kind of input becomes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask

INSTANTS = ("date", "timestamp")
"""The kinds of `Times` that count from 1970."""


class DataWarning(UserWarning):
    """Something in the data was left out or is doubtful, and the work went on."""


class CellError(ValueError):
    """One cell cannot be used. `row` counts from 0 within the rows that were passed."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(int(row), column, problem)
        self.row, self.column, self.problem = int(row), column, problem

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column!r}: {self.problem}"


@dataclass(frozen=True, eq=False)
class Text:
    """A text column: row i holds `labels[codes[i]]`, or is empty where its code is -1."""

    labels: Sequence[str]
    codes: Integers

    @classmethod
    def of(cls, cells: Iterable[str | None]) -> "Text":
        """The column with these cells. None and blank text are empty."""
        seen: dict[str, int] = {}
        codes = [
            seen.setdefault(cell, len(seen)) if cell and cell.strip() else -1 for cell in cells
        ]
        return cls(list(seen), np.array(codes, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Integers | Mask) -> "Text":
        return Text(self.labels, self.codes[rows])

    def in_use(self) -> list[str]:
        """The labels that some row has, without their outer spaces, in order."""
        return sorted({self.labels[code].strip() for code in np.unique(self.codes) if code >= 0})

    def lookup(self, values: Sequence[float]) -> Floats:
        """`values[code]` for each row, and NaN where it is empty."""
        return np.append(values, np.nan)[self.codes]

    def renamed(self, rename: Callable[[str], str | None]) -> "Text":
        """The column with each label renamed, which may join some and empty others."""
        new = Text.of(map(rename, self.labels))
        return Text(new.labels, np.append(new.codes, -1)[self.codes])

    def each(self, read: Callable[[str], Any], name: str) -> list[Any]:
        """`read` of each label. Its `ValueError` becomes a `CellError` at the label's first row."""
        values = []
        for code, label in enumerate(self.labels):
            try:
                values.append(read(label))
            except ValueError as error:
                for row in np.flatnonzero(self.codes == code)[:1]:
                    raise CellError(row, name, str(error)) from None
                values.append(None)
        return values


@dataclass(frozen=True, eq=False)
class Times:
    """A column of dates, timestamps, times of day or durations, with NaT in an empty cell.

    Attributes:
        values: datetime64[us] for a "date" or "timestamp", and timedelta64[us] for a "time" since
            midnight or a "duration".
        kind: One of those four words.
        zone: A timestamp's zone, such as "Europe/Paris" or "+01:00". The values are then in UTC.
    """

    values: np.ndarray
    kind: str
    zone: str | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers | Mask) -> "Times":
        return replace(self, values=self.values[rows])


def as_array(column: Floats | Text | Times) -> np.ndarray:
    """A column in NumPy. Labels and times in a zone are objects, with None in an empty cell."""
    if isinstance(column, Text):
        return np.array([*column.labels, None], dtype=object)[column.codes]
    if not isinstance(column, Times):
        return column
    if column.zone:
        from switchflow.tables.arrow import from_times

        return np.array(from_times(column).to_pylist(), dtype=object)
    return column.values.astype("M8[D]") if column.kind == "date" else column.values


Column = Floats | Text
"""Numbers are float64, with NaN in an empty cell."""

Table = dict[str, Column]


def is_empty(column: Column) -> Mask:
    """Which cells hold nothing usable: no text, NaN or an infinity."""
    return column.codes < 0 if isinstance(column, Text) else ~np.isfinite(column)


def refuse_cells(wrong: Mask, values: Floats, names: Sequence[str], problem: str) -> None:
    """Raise a `CellError` for the first `wrong` cell of a matrix, if there is one."""
    if wrong.any():
        row, j = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
        raise CellError(row, names[j], f"{values[row, j]:.6g} {problem}")


def count_rows(table: Table) -> int:
    """The length that the columns share."""
    lengths = {name: len(column) for name, column in table.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns must have one length, but have {lengths}")
    return next(iter(lengths.values()), 0)


def joined(parts: Sequence[Any]) -> Any:
    """One column from its batches."""
    if parts and isinstance(parts[0], Times):
        return replace(parts[0], values=np.concatenate([part.values for part in parts]))
    if not any(isinstance(part, Text) for part in parts):
        return np.concatenate(parts) if parts else np.empty(0)
    seen: dict[str, int] = {}
    codes = [
        np.array([*(seen.setdefault(label, len(seen)) for label in text.labels), -1])[text.codes]
        for text in map(as_text, parts)
    ]
    return Text(list(seen), np.concatenate(codes))


def as_text(column: Column | Times) -> Text:
    """A column as labels. Whole numbers are written without a point, so 2007.0 is "2007"."""
    if isinstance(column, Text):
        return column
    if isinstance(column, Times):
        cells = as_array(column).tolist()
        return Text.of(None if c is None else str(c).removesuffix(" 00:00:00") for c in cells)
    known = np.isfinite(column)
    values, codes = np.unique(column[known], return_inverse=True)
    all_codes = np.full(len(column), -1)
    all_codes[known] = codes
    return Text([repr(value).removesuffix(".0") for value in values.tolist()], all_codes)


def as_numbers(column: Column | Times, name: str) -> Floats:
    """A column as numbers, or an error that names a cell which is not one."""

    def number(label: str) -> float:
        if (value := parse_number(label)) is None:
            raise ValueError(f"{label!r} is not a number")
        return value

    if isinstance(column, Times):
        raise ValueError(f"column {name!r} must hold numbers, not {column.kind}s")
    if not isinstance(column, Text):
        return column
    return np.array([*column.each(number, name), None], dtype=np.float64)[column.codes]


def parse_number(text: str) -> float | None:
    """The number that Python would read, 1 or 0 for true or false, or else None."""
    try:
        return float(text)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(text.strip().lower())


def require_names(wanted: Iterable[str], present: Sequence[str]) -> None:
    """Refuse a name that is not among the `present` ones, and suggest the nearest."""
    known = set(present)
    for name in wanted:
        if name not in known:
            near = get_close_matches(name, present, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the columns are {listed(present)}"
            raise ValueError(f"there is no column {name!r}; {hint}")


def listed(names: Sequence[object], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def describe_gaps(counts: dict[str, int]) -> str:
    """Empty cells by column, for a message."""
    return "empty or non-finite cells: " + ", ".join(
        f"{n} in {name!r}" for name, n in counts.items()
    )
