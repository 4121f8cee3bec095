"""The totals and averages that people add below a table. A word alone never marks one."""

import re
from collections.abc import Sequence

import numpy as np

from switchflow.arrays import Floats
from switchflow.tables.arrow import matches
from switchflow.tables.formats.source import RawRows
from switchflow.tables.spelling import tidy

FOOT_ROWS = 8
"""The most rows of summaries that one table can end with."""

_SUMMARY = re.compile(
    r"((?P<sum>(grand |sub)?(totals?|sum|summe|gesamt|somme|totale|totaal|suma))"
    r"|(?P<mean>mean|average|avg|mittelwert|moyenne)|median|sd|std|st\.? ?dev|min|max|count)"
    r"\W*(\(.*\))?",
    re.IGNORECASE,
)


def summary_word(rows: RawRows, row: int) -> str:
    """A word of this row, such as "Total", that is not a label of the rows above it; or ""."""
    for cells in rows.cells.values():
        word = tidy(cells[row].as_py())
        if _SUMMARY.fullmatch(word) and not matches(cells[:row], rf"(?i)^\s*\Q{word}\E\s*$").any():
            return word
    return ""


def claims_total(word: str) -> bool:
    """Whether a `summary_word` says that its row holds sums or means."""
    return bool((found := _SUMMARY.fullmatch(word)) and (found["sum"] or found["mean"]))


class Totals:
    """The sums, counts and ranges of a file's numeric columns so far."""

    def __init__(self, width: int) -> None:
        self.sums, self.counts = np.zeros(width), np.zeros(width)
        self.lows, self.highs = np.full(width, np.inf), np.full(width, -np.inf)

    @np.errstate(all="ignore")
    def add(self, columns: Floats) -> None:
        """Take a (columns, rows) array into account."""
        known = np.isfinite(columns)
        self.sums = self.sums + columns.sum(axis=1, where=known)
        self.counts = self.counts + known.sum(axis=1)
        self.lows = np.minimum(self.lows, columns.min(axis=1, where=known, initial=np.inf))
        self.highs = np.maximum(self.highs, columns.max(axis=1, where=known, initial=-np.inf))

    @np.errstate(all="ignore")
    def are_in(self, row: Floats, word: str) -> bool:
        """Whether a row holds the sums or the means that its word, which may be "", claims."""
        found, peaks = _SUMMARY.fullmatch(word), np.maximum(self.highs, -self.lows)
        if found and found["mean"]:
            means = _is_rounded(row, self.sums / self.counts)
            return bool(means[np.isfinite(row)].all() and means[self.lows < self.highs].any())
        if found and found["sum"]:
            return bool(_is_rounded(row, self.sums)[(self.counts > 1) & (peaks > 0)].any())
        # With no word for it, chance is ruled out by a sum that lies far beyond its column.
        return bool(((abs(row) > 4 * peaks) & (abs(row / self.sums - 1) < 5e-4)).any())

    def find(self, foot: Floats, words: Sequence[str]) -> list[bool]:
        """For the rows of a (rows, columns) foot from the first summary on: does each add up?"""
        for first, row in enumerate(foot):
            fits = list(map(self.are_in, foot[first:], words[first:]))
            # Summaries such as "Min" may stand above the first that can be recognised.
            if any(fit and all(words[first : first + j]) for j, fit in enumerate(fits)):
                return fits
            self.add(row[:, None])
        return []


def _is_rounded(values: Floats, exact: Floats) -> np.ndarray:
    """A sheet is saved with the digits that it shows, in the summary and in the rows above it."""
    digits = np.array([len(np.format_float_positional(v).partition(".")[2]) for v in values])
    return abs(values - exact) <= 0.5 * 0.1**digits + 5e-4 * abs(exact)
