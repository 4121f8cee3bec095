"""Turning a column's cells into numbers, labels or times, by one rule for the whole table."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.arrays import Floats
from switchflow.tables.arrow import from_numpy, matches, to_numpy, to_text, to_times
from switchflow.tables.dates import TimeFormat
from switchflow.tables.options import ReadOptions
from switchflow.tables.spelling import EMPTY_LABELS, is_empty_number, readings, tidy, unguarded
from switchflow.tables.table import INSTANTS, CellError, Text, Times

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MARK_NAMES = {".": "points", ",": "commas"}


@dataclass(frozen=True)
class Numbers:
    """A numeric column.

    Attributes:
        decimal: Its decimal mark, or None while nothing has shown which it is.
        grouped: Whether the other mark is known to group thousands, as in 1,234.
        missing: The caller's own spellings of an empty cell.
        on_stray: Is told what is wrong with a cell that is no number, which then reads as infinite.
            Without it such a cell is an error.
    """

    name: str
    decimal: str | None
    grouped: bool
    missing: Collection[str]
    on_stray: Callable[[str], object] | None = None

    def read(self, cells: pa.Array, typed: bool) -> Floats:
        if pa.types.is_temporal(cells.type):
            raise CellError(0, self.name, f"the column holds {cells.type}, and not numbers")
        # A mark may be written as the file writes numbers, or with a point.
        marks = [f.get(self.decimal or ".") or f.get(".") for f in map(readings, self.missing)]
        codes = np.array([mark.value for mark in marks if mark])
        if pa.types.is_floating(cells.type):
            codes = codes.astype(f"f{cells.type.byte_width}")
        if not holds_numbers(cells):
            values = self._parse(pc.ascii_trim_whitespace(cells.cast(pa.string())))
        else:
            # Arrow's cast from a decimal to a double may miss by one ulp. That from text is exact.
            exact = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
            values = to_numpy(exact.cast(pa.float64(), safe=False))
        return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values

    def _parse(self, cells: pa.Array) -> Floats:
        """Arrow reads the cells that are plain, and each distinct one of the rest is read here."""
        plain = cells if self.decimal == "." else pc.replace_substring(cells, ".", "?")
        plain = pc.replace_substring(plain, ",", ".") if self.decimal == "," else plain
        with suppress(pa.ArrowInvalid):
            return to_numpy(plain.cast(pa.float64()))
        easy = matches(plain, _PLAIN)
        rest = to_text(cells.take(from_numpy(np.arange(len(cells)), ~easy)))
        values = rest.lookup(rest.each(self._value, self.name))
        values[easy] = to_numpy(plain.filter(from_numpy(easy)).cast(pa.float64()))
        return values

    def _value(self, cell: str) -> float:
        if (cell := tidy(cell)) in self.missing or is_empty_number(cell):
            return np.nan
        if cell == self.name:
            raise ValueError("the header is repeated here; leave this row out with --skip-rows")
        found = readings(cell)
        if self.on_stray and not (found and self.decimal in (None, *found)):
            advice = "see --decimal" if found else "--missing makes it a gap"
            self.on_stray(
                f"{cell[:60]!r} is not a number{' like the others' * bool(found)}; {advice}"
            )
            return np.inf
        if not found:
            raise ValueError(
                f"{cell[:60]!r} is not a number; mend it, or pass --missing if it marks a gap, or "
                f"fit with --encoding NAME=category if the column holds labels"
            )
        if self.decimal is not None and self.decimal not in found:
            raise ValueError(
                f"{cell!r} is not a number where decimals follow {_MARK_NAMES[self.decimal]}; "
                f"mend it, or pass --decimal {next(iter(found))!r} if the whole table is written so"
            )
        reading = found[self.decimal or next(iter(found))]
        settled = self.decimal is not None and (self.grouped or not reading.grouped)
        if not settled and len({value for value, _ in found.values()}) > 1:
            raise ValueError(
                f"{cell!r} may be {found['.'].value:g} or {found[','].value:g}; pass "
                f"--decimal '.' for the first or --decimal ',' for the second"
            )
        return reading.value


@dataclass(frozen=True)
class Labels:
    """A column of categories.

    Attributes:
        exact: A model's labels. A cell that is one of them is never changed, nor taken as empty.
        spellings: The label that stands for each tidy cell, where that is not the cell itself.
    """

    name: str
    options: ReadOptions
    exact: Collection[str] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)

    def read(self, cells: pa.Array, typed: bool) -> Text:
        return to_text(cells).renamed(lambda cell: self.label(cell, typed))

    def label(self, cell: str, typed: bool = False) -> str | None:
        """What a cell stands for, or None. Only a file that is not `typed` writes a gap as "NA"."""
        cell = cell.strip() if typed else unguarded(cell.strip())
        label = cell if cell in self.exact else tidy(cell)
        is_kept = typed or label in self.exact or label in self.options.not_missing
        if label in self.options.missing or (label in EMPTY_LABELS and not is_kept):
            return None
        return self.spellings.get(label, label)


@dataclass(frozen=True)
class Dates:
    """A column of dates, times of day or durations."""

    name: str
    format: TimeFormat
    missing: Collection[str]
    on_stray: Callable[[str], object] | None = None

    def read(self, cells: pa.Array, typed: bool) -> Any:
        kind, zone = self.format.kind, self.format.zone
        if not pa.types.is_temporal(cells.type) and kind in INSTANTS:
            # Arrow reads ISO 8601 a hundred times as fast.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                if not self.missing and not holds_numbers(cells):
                    cells = cells.cast(pa.timestamp("us", zone))
        if not pa.types.is_temporal(cells.type):
            text = to_text(cells).renamed(lambda c: None if tidy(c) in self.missing else c)
            return self.format.read(text, self.name, self.on_stray)
        times = to_times(cells)
        if (times.kind in INSTANTS, times.zone is None) != (kind in INSTANTS, zone is None):
            raise CellError(0, self.name, f"{cells.type} differs from an earlier file's {kind}")
        return Times(times.values, kind, zone)


Rule = Numbers | Labels | Dates


def as_written(cells: pa.Array, typed: bool) -> pa.Array | Text:
    """A column to be copied to another table: with its type if it has one, else as its text."""
    if typed:
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    found = to_text(cells)
    return Text([unguarded(cell) for cell in found.labels], found.codes)


def holds_numbers(cells: pa.Array) -> bool:
    """Whether the file itself says that these cells are numbers."""
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(cells.type) for is_kind in kinds)
