"""Deciding once, for the whole table, whether a column holds numbers, dates or labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from switchflow.tables.arrow import to_text, to_times
from switchflow.tables.dates import TimeFormat
from switchflow.tables.formats.source import Source
from switchflow.tables.meaning import Dates, Labels, Numbers, Rule, holds_numbers
from switchflow.tables.options import ReadOptions
from switchflow.tables.spelling import (
    decimal_mark,
    folded,
    is_empty_number,
    is_measure,
    readings,
    tidy,
)

# Cells that show how a column's numbers are written.
_SAMPLE_CELLS = 2_000
# Far more than a model takes as categories; counting stops here to keep memory bounded.
_MOST_LABELS = 20_000
# So many different labels that start with a digit are measurements, not categories.
_MOST_NUMBER_LIKE = 30


def survey(
    sources: Sequence[Source], names: Sequence[str], numbers: Collection[str], options: ReadOptions
) -> dict[str, Rule]:
    """A rule for each column, of which some must hold `numbers`. Reads only as far as it has to."""
    decimal = options.decimal or sources[0].layout().decimal
    columns = [_Column(name, options, decimal, name in numbers) for name in names]
    for source in sources:
        unsettled = [column for column in columns if not column.is_settled]
        positions = source.positions([column.name for column in unsettled])
        for rows in source.rows(positions) if unsettled else ():
            for column, position in zip(unsettled, positions, strict=True):
                if not column.is_settled:
                    with source.blamed(f" (in column {column.name!r})"):
                        column.add(rows.cells[position])
            if all(column.is_settled for column in unsettled):
                break
    return {column.name: column.rule(sources[0].note) for column in columns}


class _Column:
    """Looks at a column block by block. Numbers settle early, and other cells are all counted."""

    def __init__(self, name: str, options: ReadOptions, decimal: str | None, numeric: bool) -> None:
        self.name, self.options, self.decimal, self.numeric = name, options, decimal, numeric
        self.is_text = name in options.text and not numeric
        self.is_category = self.is_settled = False
        self.format: TimeFormat | None = None
        self.counts: Counter[str] = Counter()
        # The same without gaps, and with tidy cells.
        self.values: Counter[str] = Counter()

    def add(self, cells: pa.Array) -> None:
        self.is_category |= pa.types.is_dictionary(cells.type) and not self.numeric
        is_free = not (self.is_text or self.is_category)
        if is_free and not self.numeric and pa.types.is_temporal(cells.type):
            times = to_times(cells[:0])
            self.format, self.is_settled = TimeFormat(times.kind, times.zone), True
        elif is_free and not self.values and self._is_plain(cells):
            self.numeric = self.is_settled = True
        for part in (cells[:_SAMPLE_CELLS], cells[_SAMPLE_CELLS:]):
            if self.is_settled:
                return
            text, before = to_text(part), len(self.values)
            for cell, n in zip(text.labels, np.bincount(text.codes + 1)[1:].tolist(), strict=True):
                self.counts[cell.strip()] += n
                if not is_empty_number(cell := tidy(cell)) and cell not in self.options.missing:
                    self.values[cell] += n
            if is_free and len(self.values) > before and (self.numeric or self._looks_numeric()):
                self.numeric = self.is_settled = True
            self.is_settled |= len(self.counts) > _MOST_LABELS

    def rule(self, note: Callable[[str], None]) -> Rule:
        """How the column is to be read. One with nothing in it holds numbers."""
        options, is_open = self.options, not (self.is_text or self.numeric)
        if is_open and (found := self.format or TimeFormat.of(self.values, options.date_order)):
            return Dates(self.name, found, options.missing)
        if self.is_text or (is_open and (self.values or self.is_category)):
            return self._labels(note)
        decimal = options.decimal or decimal_mark(self.values) or self.decimal
        sure = [found for found in map(readings, self.values) if list(found) == [decimal]]
        grouped = any(reading.grouped for found in sure for reading in found.values())
        return Numbers(self.name, decimal, grouped or bool(options.decimal), options.missing)

    def _labels(self, note: Callable[[str], None]) -> Labels:
        """Spellings of one label become the commonest, and the user is told."""
        plain, counts = Labels(self.name, self.options), Counter[str]()
        for cell, count in self.counts.most_common():
            counts[tidy(cell)] += count * (plain.label(cell) is not None)
        rule, usual = replace(plain, spellings=_usual_case(+counts)), dict[str | None, str]()
        merged = {
            cell: count
            for cell, count in self.counts.most_common()
            if (label := rule.label(cell)) and usual.setdefault(label, cell) != cell
        }
        if cell := next(iter(merged), ""):
            note(
                f"column {self.name!r}: {sum(merged.values()):,} of its cells joined a label that "
                f"differs only in case, spaces or a full stop, as {cell!r} did "
                f"{usual[rule.label(cell)]!r}"
            )
        return rule

    def _is_plain(self, cells: pa.Array) -> bool:
        """A shortcut for the usual column, in which Arrow reads every cell as a number."""
        if self.decimal == "." and pa.types.is_string(cells.type):
            with suppress(pa.ArrowInvalid):
                return cells[:_SAMPLE_CELLS].cast(pa.float64()).null_count == 0
        return holds_numbers(cells)

    def _looks_numeric(self) -> bool:
        """Whether to insist on numbers, so that a stray word is an error and not a new category."""
        values = self.values
        if TimeFormat.of(list(values)[:100]):
            return False
        numbers = [count for cell, count in values.items() if readings(cell) or is_measure(cell)]
        number_like = sum(cell.lstrip("+-")[:1].isdigit() for cell in values)
        return (
            2 * len(numbers) > len(values)
            or 2 * sum(numbers) > values.total()
            or (number_like > _MOST_NUMBER_LIKE and 2 * number_like > len(values))
        )


def _usual_case(counts: Mapping[str, int]) -> dict[str, str]:
    """For labels that are spelt alike, the commonest; unless case has a meaning here."""
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups[folded(label)].append(label)
    clashes = [group for group in groups.values() if len(group) > 1]
    if any(_case_matters(group, counts) for group in clashes):
        return {}
    return {label: group[0] for group in clashes for label in group[1:]}


def _case_matters(group: list[str], counts: Mapping[str, int]) -> bool:
    """Genotypes (Aa, aa, AaBb) always differ by case; short symbols (mM, mm) if both are common."""
    if len({label.removesuffix(".") for label in group}) == 1:
        return False
    letters = "".join(filter(str.isalpha, group[0])).casefold()
    is_symbol = len(letters) <= 2 and letters not in ("no", "ok")
    is_common = counts[group[1]] > 0.05 * counts[group[0]]
    return bool(re.fullmatch(r"((.)\2)+", letters)) or (is_symbol and is_common)
