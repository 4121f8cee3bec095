"""Turning a column's cells into numbers or labels, by a rule that is fixed for the whole table."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.arrays import Floats, Integers
from switchflow.tables.arrow import from_numpy, matches, to_numpy
from switchflow.tables.spelling import is_empty_number, readings, tidy, unguarded
from switchflow.tables.table import CellError, Text

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MARK_NAMES = {".": "points", ",": "commas"}


@dataclass(frozen=True)
class Numbers:
    """A numeric column.

    Attributes:
        decimal: Its decimal mark, or None while nothing has shown which it is.
        grouped: Whether the other mark is known to group thousands, as in 1,234.
        missing: The caller's own spellings of an empty cell.
    """

    name: str
    decimal: str | None = "."
    grouped: bool = False
    missing: Collection[str] = ()

    def read(self, cells: pa.Array, typed: bool) -> Floats:
        if holds_numbers(cells):
            values = to_numpy(cells.cast(pa.float64(), safe=False))
        else:
            values = self._parse(pc.ascii_trim_whitespace(_as_strings(cells, self.name)))
        codes = [found["."].value for found in map(readings, self.missing) if "." in found]
        if pa.types.is_float32(cells.type):
            codes = np.array(codes, dtype=np.float32).tolist()
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _parse(self, cells: pa.Array) -> Floats:
        """Arrow reads the cells that are plain, and each distinct one of the rest is read here."""
        plain = cells
        if self.decimal != ".":
            plain = pc.replace_substring(cells, ".", "?")
        if self.decimal == ",":
            plain = pc.replace_substring(plain, ",", ".")
        try:
            return to_numpy(plain.cast(pa.float64()))
        except pa.ArrowInvalid:
            easy = matches(plain, _PLAIN)
        values, hard = np.empty(len(cells)), np.flatnonzero(~easy)
        values[easy] = to_numpy(plain.filter(from_numpy(easy)).cast(pa.float64()))
        rest = _distinct(cells.take(from_numpy(hard)))
        meanings = []
        for code, cell in enumerate(rest.labels):
            try:
                meanings.append(self._value(tidy(cell)))
            except ValueError as error:
                raise CellError(
                    hard[(rest.codes == code).argmax()], self.name, str(error)
                ) from None
        values[hard] = rest.lookup(meanings)
        return values

    def _value(self, cell: str) -> float:
        if cell in self.missing or is_empty_number(cell):
            return np.nan
        found = readings(cell)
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
        spellings: The label that stands for each tidy cell, where that is not the cell itself.
        missing: The caller's own spellings of an empty cell.
        usual_missing: More of them, for files that have no other way to mark a gap.
    """

    name: str
    spellings: Mapping[str, str] = field(default_factory=dict)
    missing: Collection[str] = ()
    usual_missing: Collection[str] = ()

    def read(self, cells: pa.Array, typed: bool) -> Text:
        found = _distinct(_as_strings(cells, self.name))
        labels = Text.of(self._label(tidy(cell), typed) for cell in found.labels)
        return Text(labels.labels, np.append(labels.codes, -1)[found.codes])

    def _label(self, cell: str, typed: bool) -> str | None:
        if cell in self.missing or (cell in self.usual_missing and not typed):
            return None
        cell = cell if typed else unguarded(cell)
        return self.spellings.get(cell, cell)


def as_written(cells: pa.Array, typed: bool) -> pa.Array | Text:
    """A column to be copied to another table: with its type if it has one, else as its text."""
    if typed:
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    found = _distinct(cells)
    return Text([unguarded(cell) for cell in found.labels], found.codes)


def holds_numbers(cells: pa.Array) -> bool:
    """Whether the file itself says that these cells are numbers."""
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(cells.type) for is_kind in kinds)


def count_cells(cells: pa.Array, name: str) -> Counter[str]:
    """How often each tidy cell occurs."""
    found, counts = _distinct(_as_strings(cells, name)), Counter[str]()
    for cell, count in zip(found.labels, np.bincount(found.codes + 1)[1:].tolist(), strict=True):
        counts[tidy(cell)] += count
    return counts


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For labels that differ only in case, the commonest; unless case has a meaning here."""
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups[label.casefold()].append(label)
    clashes = [group for group in groups.values() if len(group) > 1]
    if any(_case_matters(group, counts) for group in clashes):
        return {}
    return {label: group[0] for group in clashes for label in group[1:]}


def _case_matters(group: list[str], counts: Mapping[str, int]) -> bool:
    """Genotypes (Aa, aa, AaBb) always differ by case; short symbols (mM, mm) if both are common."""
    letters = "".join(filter(str.isalpha, group[0])).casefold()
    if re.fullmatch(r"((.)\2)+", letters):
        return True
    is_symbol = len(letters) <= 2 and letters not in ("no", "ok")
    return is_symbol and counts[group[1]] > 0.05 * counts[group[0]]


def _as_strings(cells: pa.Array, name: str) -> pa.Array:
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        raise CellError(0, name, f"the column holds {cells.type}: turn it into numbers or text")
    return cells.cast(pa.string())


def _distinct(cells: pa.Array) -> Text:
    encoded = cells.dictionary_encode()
    codes: Integers = to_numpy(encoded.indices, -1).astype(np.int64)
    return Text(encoded.dictionary.to_pylist(), codes)
