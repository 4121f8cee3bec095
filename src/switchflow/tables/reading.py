"""`TableFile`: a table on disk, read whole or in batches."""

import copy
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.arrays import Integers, Mask, whole_number
from switchflow.files import PathLike
from switchflow.tables.formats.opening import open_sources
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.meaning import Labels, Numbers, as_written
from switchflow.tables.options import ReadOptions
from switchflow.tables.survey import Survey, known_labels
from switchflow.tables.table import CellError, Column, DataWarning, Table, Text, as_numbers, as_text
from switchflow.tables.totals import FOOT_ROWS, Sums, count_labelled

Rule = Numbers | Labels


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
        table, copies = (
            {n: c[rows] for n, c in side.items()} for side in (self.table, self.copies)
        )
        return Block(table, self.file, self.numbers[rows], copies)

    def place(self, row: int) -> str:
        """Where a row of this block, from 0, is to be found."""
        return f"{self.file}: row {self.numbers[row]}"

    def located(self, error: CellError) -> ValueError:
        """A complaint about a cell of this block, with the row as the user sees it."""
        return ValueError(f"{self.place(error.row)}, column {error.column!r}: {error.problem}")


class TableFile:
    """A CSV, Parquet or Excel file, a folder of them, or `-` for standard input.

    What a column's cells mean is decided once, so it is the same in every batch and file.

    Args:
        path: Where the table is.
        options: `separator`, `decimal`, `charset`, `sheet`, `header`, `names`, `skip_rows`,
            `missing`, `not_missing` and `text`, for what the file leaves open. See `ReadOptions`.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        self.path, self.options = Path(path), ReadOptions(**options)
        self._sources = open_sources(self.path, self.options)
        self.label = "standard input" if str(path) == "-" else str(path)
        self._share = (0, 1)
        self._rules: dict[tuple[str, bool], Rule] = {}
        self._latest: list[Rule] = []
        self._noted: set[str] = set()

    def __repr__(self) -> str:
        return f"TableFile({str(self.path)!r})"

    def names(self, wanted: Collection[str] = ()) -> list[str]:
        """The column names. The `wanted` ones show which row is the header.

        Without a header they are c1, c2, ... An unnamed column of row numbers or of nothing is
        left out.
        """
        layout = self._sources[0].layout(wanted)
        return [name for j, name in enumerate(layout.names.names) if j not in layout.padding]

    def has(self, name: str) -> bool:
        """Whether there is such a column, give or take case and spaces."""
        return name in self._sources[0].layout().names

    def select(self, specs: Sequence[str]) -> list[str]:
        """The names meant by names, positions from 1, `last`, `2-5`, `a:b` and `theta_*`."""
        source = self._sources[0]
        names = source.layout(specs).names
        with source.blamed():
            chosen = [j for spec in specs for j in names.select(spec)]
        return list(dict.fromkeys(names.names[j] for j in chosen))

    def batches(
        self,
        columns: Sequence[str],
        *,
        numbers: Collection[str] = (),
        labels: Mapping[str, Collection[str]] | None = None,
        size: int | None = None,
    ) -> Iterator[Table]:
        """One pass over the table, in memory that does not grow with its rows.

        Args:
            columns: The names to read, which are also the keys of each batch.
            numbers: Columns that must hold numbers.
            labels: Columns to read as text, each with the labels that are known, such as "NA".
            size: The most rows in a batch. Batches may be shorter, and are never empty.

        Raises:
            ValueError: A cell or row cannot be read. The message gives its place in the file.
        """
        for block in self.blocks(columns, numbers=numbers, labels=labels):
            step = len(block) if size is None else whole_number(size, "size", least=1)
            for start in range(0, len(block), step):
                yield block[start : start + step].table

    def read(self, columns: Sequence[str] | None = None, **kinds: Any) -> Table:
        """The whole of these columns, by default all. Takes the keywords of `batches`."""
        columns = self.names() if columns is None else columns
        tables = list(self.batches(columns, **kinds))
        return {
            name: joined([table.pop(name) for table in tables]) for name in dict.fromkeys(columns)
        }

    def blocks(
        self,
        columns: Sequence[str],
        *,
        numbers: Collection[str] = (),
        labels: Mapping[str, Collection[str]] | None = None,
        copies: Sequence[str] = (),
    ) -> Iterator[Block]:
        """As `batches`, with the rows' places, and the columns `copies` as they are written."""
        for source in self._sources:
            source.positions([*columns, *copies])
        self._latest = self._rules_for(columns, numbers, labels or {})
        return self._blocks(self._latest, copies)

    def place(self, row: int) -> str:
        """Where row `row`, from 0, of the latest pass is: "data.csv: row 7". Reads up to it."""
        block, row = self._find(row)
        return block.place(row)

    def located(self, error: CellError) -> ValueError:
        """A complaint about a cell of the latest pass, with the row as the user sees it."""
        block, row = self._find(error.row)
        return block.located(CellError(row, error.column, error.problem))

    def share(self, index: int, count: int) -> "TableFile":
        """The part of the table that falls to one of `count` readers. Together they have it all.

        Files and Parquet row groups are dealt out, and a reader opens only its own. Where those are
        fewer than the readers, each reads everything and keeps every `count`-th block.
        """
        if not 0 <= index < count:
            raise ValueError(f"the index of a share must be from 0 to {count - 1}, not {index}")
        part = copy.copy(self)
        part._share = (index, count)
        return part

    def with_text(self, columns: Collection[str]) -> "TableFile":
        """The same table, with these columns read as labels too."""
        table = copy.copy(self)
        table.options = replace(self.options, text=(*self.options.text, *columns))
        table._rules = {}
        return table

    def _find(self, row: int) -> tuple[Block, int]:
        left = row
        for block in self._blocks(self._latest, ()):
            if left < len(block):
                return block, left
            left -= len(block)
        raise ValueError(f"{self.path} has no row {row}")

    def _rules_for(
        self,
        columns: Sequence[str],
        numbers: Collection[str],
        labels: Mapping[str, Collection[str]],
    ) -> list[Rule]:
        keys = [(name, name in numbers) for name in columns if name not in labels]
        decimal = self._sources[0].layout().decimal
        new = {k: Survey(k[0], self.options, decimal, k[1]) for k in keys if k not in self._rules}
        for source in self._sources:
            _survey(source, [survey for survey in new.values() if not survey.is_settled])
        self._rules.update({key: survey.rule() for key, survey in new.items()})
        return [
            known_labels(name, labels[name], self.options)
            if name in labels
            else self._rules[name, name in numbers]
            for name in columns
        ]

    def _blocks(self, rules: list[Rule], copies: Sequence[str]) -> Iterator[Block]:
        index, count = self._share
        parts = [source.parts if count > 1 else 1 for source in self._sources]
        if sum(parts) < count:
            every = (b for s in self._sources for b in self._from(s, slice(None), rules, copies))
            yield from islice(every, index, None, count)
            return
        for source, held, before in zip(self._sources, parts, np.cumsum([0, *parts]), strict=False):
            if (first := int(index - before) % count) < held:
                yield from self._from(source, slice(first, None, count), rules, copies)

    def _from(
        self, source: Source, share: slice, rules: list[Rule], copies: Sequence[str]
    ) -> Iterator[Block]:
        """The blocks of one file, without the totals at its foot."""
        positions = source.positions([*(rule.name for rule in rules), *copies])
        known = {label for rule in rules if isinstance(rule, Labels) for label in rule.spellings}
        sums = Sums()
        for rows, is_last in _with_end(source.rows(positions, share)):
            has_foot = is_last and not source.is_typed
            if has_foot:
                count = count_labelled(rows, source.layout().early_cells or {}, known)
                rows = self._without_totals(source, rows, count)
            block = _converted(source, rows, positions, rules, copies)
            if not source.is_typed:
                sums.add(block[: -1 if has_foot else None].table)
            if has_foot and len(block) and sums.are_in(block[-1:].table):
                block = block[: len(self._without_totals(source, rows, 1))]
            if len(block):
                yield block

    def _without_totals(self, source: Source, rows: RawRows, count: int) -> RawRows:
        kept = len(rows) - count
        for number in rows.numbers[kept:]:
            message = f"{source.label}: row {number} sums up the rows above it, and was left out"
            if message not in self._noted:
                self._noted.add(message)
                warnings.warn(message, DataWarning, stacklevel=2)
        return rows[:kept]


def joined(parts: Sequence[Column]) -> Column:
    """One column from its batches."""
    if not any(isinstance(part, Text) for part in parts):
        return np.concatenate([np.empty(0), *(as_numbers(part, "") for part in parts)])
    seen: dict[str, int] = {}
    codes = [
        np.array([*(seen.setdefault(label, len(seen)) for label in text.labels), -1])[text.codes]
        for text in map(as_text, parts)
    ]
    return Text(list(seen), np.concatenate(codes))


def _survey(source: Source, surveys: list[Survey]) -> None:
    if not surveys:
        return
    positions = source.positions([survey.name for survey in surveys])
    for rows, is_last in _with_end(source.rows(positions)):
        if is_last and not source.is_typed:
            rows = rows[: len(rows) - count_labelled(rows, source.layout().early_cells or {}, ())]
        for survey, position in zip(surveys, positions, strict=True):
            if not survey.is_settled:
                try:
                    survey.add(rows.cells[position])
                except CellError as error:
                    raise Block({}, source.label, rows.numbers).located(error) from None
        if all(survey.is_settled for survey in surveys):
            return


def _converted(
    source: Source, rows: RawRows, positions: list[int], rules: list[Rule], copies: Sequence[str]
) -> Block:
    block, cells = Block({}, source.label, rows.numbers), [rows.cells[j] for j in positions]
    try:
        for rule, column in zip(rules, cells, strict=False):
            block.table[rule.name] = rule.read(column, source.is_typed)
    except CellError as error:
        raise block.located(error) from None
    for name, column in zip(copies, cells[len(rules) :], strict=True):
        block.copies[name] = as_written(column, source.is_typed)
    return block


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
