"""Deciding once, for the whole table, whether a column holds numbers or labels, and how written."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa

from switchflow.tables.layout import decimal_mark
from switchflow.tables.meaning import Labels, Numbers, count_cells, holds_numbers, usual_spellings
from switchflow.tables.options import ReadOptions
from switchflow.tables.spelling import EMPTY_LABELS, is_empty_number, is_measure, readings, tidy

# Cells that show how a column's numbers are written.
_SAMPLE_CELLS = 2_000
# Far more than a model takes as categories; counting stops here to keep memory bounded.
_MOST_LABELS = 20_000
# So many different labels that start with a digit are measurements or dates, not categories.
_MOST_NUMBER_LIKE = 30


def known_labels(name: str, labels: Collection[str], options: ReadOptions) -> Labels:
    """The rule for a column whose `labels` a model knows: none of them is an empty cell."""
    spellings = {tidy(label): label for label in labels}
    usual = EMPTY_LABELS.difference(options.not_missing, spellings)
    return Labels(name, spellings, options.missing, usual)


class Survey:
    """Looks at a column block by block. Numbers settle early, and labels are all counted.

    Args:
        decimal: The decimal mark that the table's other columns show.
        numeric: Whether the column has to hold numbers.
    """

    def __init__(self, name: str, options: ReadOptions, decimal: str | None, numeric: bool) -> None:
        self.name, self.options, self.numeric = name, options, numeric
        self.decimal = options.decimal or decimal
        self.is_text = name in options.text and not numeric
        self.is_settled = numeric and options.decimal is not None
        self._counts: Counter[str] = Counter()

    def add(self, cells: pa.Array) -> None:
        """Take the next block into account."""
        if not self.numeric and pa.types.is_dictionary(cells.type):
            self.is_text = True
        if not self.is_text and not self._values() and self._is_plain(cells):
            self.numeric = self.is_settled = True
            return
        for part in (cells[:_SAMPLE_CELLS], cells[_SAMPLE_CELLS:]):
            before = len(self._counts)
            self._counts.update(count_cells(part, self.name))
            if len(self._counts) > before and not self.is_text and self._looks_numeric():
                self.numeric = self.is_settled = True
                return
        self.is_settled = len(self._counts) > _MOST_LABELS

    def rule(self) -> Numbers | Labels:
        """How the column is to be read. One with nothing in it holds numbers."""
        values, options = self._values(), self.options
        if self.is_text or (values and not self.numeric):
            labels = known_labels(self.name, (), options)
            counts = {c: n for c, n in self._counts.items() if c not in labels.usual_missing}
            return Labels(self.name, usual_spellings(counts), labels.missing, labels.usual_missing)
        if options.decimal:
            return Numbers(self.name, options.decimal, True, options.missing)
        decimal = decimal_mark(values) or self.decimal
        sure = [found for found in map(readings, values) if list(found) == [decimal]]
        grouped = any(reading.grouped for found in sure for reading in found.values())
        return Numbers(self.name, decimal, grouped, options.missing)

    def _is_plain(self, cells: pa.Array) -> bool:
        """A shortcut for the usual column, in which Arrow reads every cell as a number."""
        if self.decimal == "." and pa.types.is_string(cells.type):
            with suppress(pa.ArrowInvalid):
                return cells[:_SAMPLE_CELLS].cast(pa.float64()).null_count == 0
        return holds_numbers(cells)

    def _values(self) -> dict[str, int]:
        return {
            cell: count
            for cell, count in self._counts.items()
            if not is_empty_number(cell) and cell not in self.options.missing
        }

    def _looks_numeric(self) -> bool:
        """Whether to insist on numbers, so that a stray word is an error and not a new category."""
        values = self._values()
        if self.numeric:
            return bool(values)
        numbers = [count for cell, count in values.items() if readings(cell) or is_measure(cell)]
        number_like = sum(cell.lstrip("+-")[:1].isdigit() for cell in values)
        return (
            2 * len(numbers) > len(values)
            or 2 * sum(numbers) > sum(values.values())
            or (number_like > _MOST_NUMBER_LIKE and 2 * number_like > len(values))
        )
