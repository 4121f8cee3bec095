"""The totals and averages that people add below a table. A word alone never marks one."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from switchflow.arrays import Floats
from switchflow.tables.arrow import matches
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.spelling import tidy

# The most rows of summaries that one table can end with.
_FOOT_ROWS = 8

_SUMMARY = re.compile(
    r"(?:(?P<sum>(?:grand |sub)?(?:totals?|sum|summe|gesamt|somme|totale|totaal|suma))"
    r"|(?P<mean>mean|average|avg|mittelwert|moyenne)|median|sd|std|st\.? ?dev|min|max|count)"
    r"\W*(?:\(.*\))?",
    re.IGNORECASE,
)


def with_feet(blocks: Iterable[RawRows]) -> Iterator[tuple[RawRows, int]]:
    """Each block, and how many of its last rows may be totals. Only the last block has any."""
    held = None
    for rows in blocks:
        # A short block may be the last, which must be long enough to hold all the totals.
        if held is not None and len(rows) <= 2 * _FOOT_ROWS and len(held) < 2**17:
            rows = held.then(rows)
        elif held is not None:
            yield held, 0
        held = rows
    if held is not None:
        yield held, min(len(held), _FOOT_ROWS)


def summary_word(rows: RawRows, row: int) -> str:
    """A word of this row, such as "Total", that is not a label of the rows above it; or ""."""
    for cells in rows.cells.values():
        word = tidy(cells[row].as_py())
        if _SUMMARY.fullmatch(word) and not matches(cells[:row], rf"(?i)^\s*\Q{word}\E\s*$").any():
            return word
    return ""


class Totals:
    """The sums, counts and ranges of a file's numeric columns so far."""

    def __init__(self, width: int) -> None:
        self.sums, self.counts = np.zeros(width), np.zeros(width)
        self.lows, self.highs = np.full(width, np.inf), np.full(width, -np.inf)

    def removed_from(
        self, rows: RawRows, columns: Floats, words: Sequence[str], source: Source
    ) -> RawRows:
        """The file's next block without its totals, of which the user is told.

        `columns` are its (columns, rows) numbers, and `words` each `summary_word` of its foot.
        """
        foot = len(rows) - len(words)
        self._add(columns[:, :foot])
        fits = self._find(columns[:, foot:].T, words)
        kept = len(rows) - len(fits)
        if not all(fits):
            raise ValueError(
                f"{source.label}: the rows from {rows.numbers[kept]} on mix totals or means with "
                f"what may be data, notes or other summaries; if none is data, leave them out with "
                f"--skip-rows {','.join(map(str, rows.numbers[kept:]))}"
            )
        for number in rows.numbers[kept:]:
            source.note(f"{source.label}: row {number} sums up the rows above it, and was left out")
        # In a short table, "min", "mean" and "max" are the names of its rows.
        if not fits and len(rows) > _FOOT_ROWS:
            for number, word in zip(rows.numbers[foot:], words, strict=True):
                if _claim(word):
                    source.note(
                        f"{source.label}: row {number} says {word!r}, but its numbers do not sum "
                        f"up the rows above it, so it was kept; --skip-rows {number} leaves it out"
                    )
        return rows[:kept]

    @np.errstate(all="ignore")
    def _add(self, columns: Floats) -> None:
        """Take a (columns, rows) array into account."""
        known = np.isfinite(columns)
        self.sums = self.sums + columns.sum(axis=1, where=known)
        self.counts = self.counts + known.sum(axis=1)
        self.lows = np.minimum(self.lows, columns.min(axis=1, where=known, initial=np.inf))
        self.highs = np.maximum(self.highs, columns.max(axis=1, where=known, initial=-np.inf))

    @np.errstate(all="ignore")
    def _are_in(self, row: Floats, word: str) -> bool:
        """Whether a row holds the sums or the means that its word, which may be "", claims."""
        claim, peaks = _claim(word), np.maximum(self.highs, -self.lows)
        if claim == "mean":
            means = _is_rounded(row, self.sums / self.counts)
            return bool(means[np.isfinite(row)].all() and means[self.lows < self.highs].any())
        if claim == "sum":
            return bool(_is_rounded(row, self.sums)[(self.counts > 1) & (peaks > 0)].any())
        # With no word for it, chance is ruled out by a sum that lies far beyond its column.
        return bool(((abs(row) > 4 * peaks) & (abs(row / self.sums - 1) < 5e-4)).any())

    def _find(self, foot: Floats, words: Sequence[str]) -> list[bool]:
        """For the rows of a (rows, columns) foot from the first summary on: does each add up?"""
        for first, row in enumerate(foot):
            fits = list(map(self._are_in, foot[first:], words[first:]))
            # Summaries such as "Min" may stand above the first that can be recognised.
            if any(fit and all(words[first : first + j]) for j, fit in enumerate(fits)):
                return fits
            self._add(row[:, None])
        return []


def _claim(word: str) -> str | None:
    """Whether a `summary_word` says that its row holds a "sum" or a "mean"."""
    return found.lastgroup if (found := _SUMMARY.fullmatch(word)) else None


def _is_rounded(values: Floats, exact: Floats) -> np.ndarray:
    """A sheet is saved with the digits that it shows, in the summary and in the rows above it."""
    digits = np.array([len(np.format_float_positional(v).partition(".")[2]) for v in values])
    return abs(values - exact) <= 0.5 * 0.1**digits + 5e-4 * abs(exact)
