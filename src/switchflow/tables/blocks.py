"""One file's rows as converted blocks, without the totals at its foot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from switchflow.arrays import Integers, Mask
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.meaning import Numbers, Rule, as_written
from switchflow.tables.table import CellError, Table
from switchflow.tables.totals import FOOT_ROWS, Totals, claims_total, summary_word


@dataclass(frozen=True)
class Block:
    """Rows that follow each other in one file, with the number that each has there."""

    table: Table
    file: str
    numbers: Integers
    copies: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Mask) -> "Block":
        table = {name: column[rows] for name, column in self.table.items()}
        copies = {name: column[rows] for name, column in self.copies.items()}
        return Block(table, self.file, self.numbers[rows], copies)

    def parts(self, size: int) -> Iterator["Block"]:
        """The block, that many rows at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def place(self, row: int) -> str:
        """Where a row of this block, from 0, is to be found."""
        return f"{self.file}: row {self.numbers[row]}"

    def located(self, error: CellError) -> ValueError:
        """A complaint about a cell of this block, with the row as the user sees it."""
        return ValueError(f"{self.place(error.row)}, column {error.column!r}: {error.problem}")


def read_blocks(
    source: Source, share: slice, rules: Sequence[Rule], copies: Sequence[str]
) -> Iterator[Block]:
    """The columns that have `rules`, and the `copies` as written, in this share of the parts."""
    names = [*(rule.name for rule in rules), *copies]
    places = dict(zip(names, source.positions(names), strict=True))
    numeric = [rule for rule in rules if isinstance(rule, Numbers)]
    totals = Totals(len(numeric))

    def converted(rows: RawRows, rules: Sequence[Rule]) -> Block:
        block = Block({}, source.label, rows.numbers)
        for rule in rules:
            try:
                block.table[rule.name] = rule.read(rows.cells[places[rule.name]], source.is_typed)
            except CellError as error:
                raise block.located(error) from None
            except pa.ArrowException as error:
                raise ValueError(f"{source.label}: column {rule.name!r}: {error}") from error
        block.copies.update({n: as_written(rows.cells[places[n]], source.is_typed) for n in copies})
        return block

    blocks = source.rows(list(places.values()), share)
    if source.is_typed:
        yield from (converted(rows, rules) for rows in blocks)
        return
    for rows, is_last in _with_end(blocks):
        foot = max(len(rows) - FOOT_ROWS * is_last, 0)
        words = [summary_word(rows, row) for row in range(foot, len(rows))]
        # The word "Total" may stand in a column of numbers, until its row is known to stay.
        lenient = [replace(rule, missing=[*rule.missing, *words]) for rule in numeric]
        block = converted(rows, lenient if any(words) else rules)
        values = np.array([block.table[rule.name] for rule in numeric]).reshape(-1, len(rows))
        totals.add(values[:, :foot])
        if kept := _without_totals(source, rows, totals.find(values[:, foot:].T, words), words):
            yield converted(kept, rules) if len(kept) < len(rows) or any(words) else block


def _without_totals(source: Source, rows: RawRows, fits: list[bool], words: list[str]) -> RawRows:
    kept = len(rows) - len(fits)
    if not all(fits):
        raise ValueError(
            f"{source.label}: the rows from {rows.numbers[kept]} on mix totals or means with what "
            f"may be data, notes or other summaries; if none is data, leave them out with "
            f"--skip-rows {','.join(map(str, rows.numbers[kept:]))}"
        )
    for number in rows.numbers[kept:]:
        source.note(f"{source.label}: row {number} sums up the rows above it, and was left out")
    # In a short table, "min", "mean" and "max" are the names of its rows.
    for number, word in zip(rows.numbers[len(rows) - len(words) :], words, strict=True):
        if not fits and claims_total(word) and len(rows) > FOOT_ROWS:
            source.note(
                f"{source.label}: row {number} says {word!r}, but its numbers do not sum up the "
                f"rows above it, so it was kept; --skip-rows {number} leaves it out"
            )
    return rows[:kept] if fits else rows


def _with_end(blocks: Iterable[RawRows]) -> Iterator[tuple[RawRows, bool]]:
    """Each block, and whether it is the last. The last is long enough to hold all the totals."""
    held = None
    for rows in blocks:
        if held is not None and len(rows) <= 2 * FOOT_ROWS and len(held) < 2**17:
            rows = held.then(rows)
        elif held is not None:
            yield held, False
        held = rows
    if held is not None:
        yield held, True
