"""One file's rows as converted blocks, without the totals at its foot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from switchflow.arrays import Integers, Mask
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.meaning import Numbers, Rule, as_written
from switchflow.tables.table import CellError, Table
from switchflow.tables.totals import Totals, summary_word, with_feet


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
    numeric = [rule for rule in rules if isinstance(rule, Numbers)]
    totals = Totals(len(numeric))
    for rows, foot in with_feet(blocks):
        words = [summary_word(rows, row) for row in range(len(rows) - foot, len(rows))]
        # The word "Total" may stand in a column of numbers, until its row is known to stay.
        lenient = [replace(rule, missing=[*rule.missing, *words]) for rule in numeric]
        block = converted(rows, lenient if any(words) else rules)
        values = np.array([block.table[rule.name] for rule in numeric]).reshape(-1, len(rows))
        if kept := totals.removed_from(rows, values, words, source):
            yield converted(kept, rules) if len(kept) < len(rows) or any(words) else block
