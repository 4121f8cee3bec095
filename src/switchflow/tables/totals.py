"""Recognising the rows of totals and averages that people add below a table."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from switchflow.tables.arrow import matches
from switchflow.tables.formats.source import RawRows
from switchflow.tables.spelling import tidy
from switchflow.tables.table import Table, Text

FOOT_ROWS = 8
"""The most rows of summaries that one table can end with."""

_TOTAL = r"(grand |sub)?(totals?|sum|summe|gesamt|somme|totale|totaal|suma)"
_SUMMARY = re.compile(
    rf"({_TOTAL}|mean|average|avg|median|sd|std|st\.? ?dev|min|max|count|mittelwert|moyenne)"
    r"\W*(\(.*\))?",
    re.IGNORECASE,
)
# In a shorter table, "min", "mean" and "max" are more likely the names of its rows.
_LEAST_ROWS = 8


def count_labelled(last: RawRows, early: Mapping[str, int], known: Collection[str]) -> int:
    """How many of a file's last rows say that they are summaries.

    A word that is `known` to be a category, or is also used above, among the `early` cells or in
    this block, is a label like any other.
    """
    count = 0
    while count < min(FOOT_ROWS, len(last)):
        row = len(last) - 1 - count
        words = [w for w in _summary_words(last, row) if w not in known and early.get(w, 0) <= 1]
        if len(last) <= _LEAST_ROWS + count:
            words = [word for word in words if re.match(_TOTAL, word, re.IGNORECASE)]
        if not words:
            break
        count += 1
    return count


def _summary_words(rows: RawRows, row: int) -> Iterator[str]:
    for cells in rows.cells.values():
        word = tidy(cells[row].as_py())
        if _SUMMARY.fullmatch(word) and matches(cells, rf"(?i)^\s*\Q{word}\E\s*$").sum() <= 1:
            yield word


class Sums:
    """Running sums of a file's numeric columns, which give away a last row of unlabelled totals."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._peaks: dict[str, float] = {}

    def add(self, table: Table) -> None:
        for name, column in table.items():
            if not isinstance(column, Text):
                values = column[np.isfinite(column)]
                with np.errstate(over="ignore", invalid="ignore"):
                    self._sums[name] += float(values.sum())
                peak = float(abs(values).max(initial=0.0))
                self._peaks[name] = max(self._peaks.get(name, 0.0), peak)

    def are_in(self, row: Table) -> bool:
        """Whether this one row holds the sums. Chance is ruled out by one far above its column."""
        values = {name: float(c[0]) for name, c in row.items() if not isinstance(c, Text)}
        return any(
            abs(value) > 4 * self._peaks[name] > 0 and abs(value / self._sums[name] - 1) < 5e-4
            for name, value in values.items()
            if self._sums[name]
        )
