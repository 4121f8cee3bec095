"""`TableFile`: a table on disk, read whole or in batches."""

import copy
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.arrays import whole_number
from switchflow.files import PathLike
from switchflow.tables.blocks import Block, read_blocks
from switchflow.tables.dates import TimeFormat
from switchflow.tables.formats.opening import open_sources
from switchflow.tables.meaning import Dates, Labels, Numbers, Rule
from switchflow.tables.options import ReadOptions
from switchflow.tables.survey import survey
from switchflow.tables.table import DataWarning, Table, joined, listed


class TableFile:
    """A CSV, Parquet or Excel file, a folder of them, or `-` for standard input.

    What a column's cells mean is decided once, so it is the same in every batch and file.

    Args:
        path: Where the table is.
        options: What the file leaves open, such as `decimal=","`. See `ReadOptions`.
    """

    def __init__(self, path: PathLike, **options: Any) -> None:
        self.path, self.options = Path(path), ReadOptions(**options)
        self.label = "standard input" if str(path) == "-" else str(path)
        self._note = _Notes()
        self._sources = open_sources(self.path, self.options, self._note)
        self.files = [source.label for source in self._sources]
        self._share = (0, 1)
        self._rules: dict[str, Rule] = {}
        self._surveyed_as: set[str] = set()
        self._latest: list[Rule] = []
        self._is_lenient = False

    def __repr__(self) -> str:
        return f"TableFile({str(self.path)!r})"

    def names(self, wanted: Collection[str] = ()) -> list[str]:
        """The column names, or c1, c2, ... The `wanted` ones show which row is the header.

        An unnamed column of row numbers or of nothing is left out.
        """
        layout = self._sources[0].layout(wanted)
        return [name for j, name in enumerate(layout.names.names) if j not in layout.padding]

    def has(self, name: str) -> bool:
        """Whether there is such a column, give or take case and spaces."""
        return name in self._sources[0].layout().names

    def select(self, specs: Sequence[str]) -> list[str]:
        """The names meant by names, positions from 1, `last`, `2-5`, `a:b` and `theta_*`."""
        names = self._sources[0].layout(specs).names
        with self._sources[0].blamed():
            return list(dict.fromkeys(names.names[j] for s in specs for j in names.select(s)))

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
            yield from (part.table for part in block.parts(step))

    def read(self, columns: Sequence[str] | None = None, **kinds: Any) -> Table:
        """The whole of these columns, by default all. Takes the keywords of `batches`."""
        columns = list(dict.fromkeys(self.names() if columns is None else columns))
        tables = list(self.batches(columns, **kinds))
        return {name: joined([table.pop(name) for table in tables]) for name in columns}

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
        self._note_left_out()
        known = {name: Labels(name, self.options, set(own)) for name, own in (labels or {}).items()}
        if self._surveyed_as != set(numbers):
            self._rules, self._surveyed_as = {}, set(numbers)
        new = [name for name in columns if name not in known and name not in self._rules]
        self._rules.update(survey(self._sources, new, self._surveyed_as, self.options))
        self._latest = [known.get(name) or self._rules[name] for name in columns]
        for j, rule in enumerate(self._latest):
            if isinstance(rule, Numbers | Dates) and self._is_lenient:
                self._latest[j] = replace(rule, on_stray=partial(self._note_stray, rule.name))
        return self._blocks(copies)

    def answered_blocks(self, columns: Sequence[str], **kinds: Any) -> Iterator[Block]:
        """As `blocks`, for a result that goes row by row: it needs rows, and counts blank ones."""
        blocks, rows, blanks = self.blocks(columns, **kinds), 0, Counter[str]()
        nexts = {source.label: source.layout().start for source in self._sources}
        for block in blocks:
            start, stop = nexts[block.file], int(block.numbers[-1]) + 1
            skipped = sum(start <= row < stop for row in set(self.options.skip_rows))
            blanks += {block.file: stop - start - skipped - len(block)}
            nexts[block.file], rows = stop, rows + len(block)
            yield block
        if not rows:
            raise ValueError(f"{self.label} has no rows")
        if blanks:
            self._note(
                f"blank rows and comments are not counted as rows, and get no result: "
                f"{blanks.total():,} in {listed(list(blanks), 3)}"
            )

    def time_formats(self, columns: Sequence[str]) -> dict[str, TimeFormat]:
        """Those of the columns that hold dates, times or durations, and how they write them."""
        self.blocks(columns)
        return {rule.name: rule.format for rule in self._latest if isinstance(rule, Dates)}

    def place(self, row: int) -> str:
        """Where row `row`, from 0, of the latest pass is: "data.csv: row 7". Reads up to it."""
        before = 0
        for block in self._blocks(()):
            if row < before + len(block):
                return block.place(row - before)
            before += len(block)
        raise ValueError(f"{self.path} has no row {row}")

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

    def lenient(self) -> "TableFile":
        """The same table, in which a stray word among numbers or dates is infinite, with a note."""
        table = copy.copy(self)
        table._is_lenient = True
        return table

    def _note_stray(self, name: str, problem: str) -> None:
        start = f"column {name!r}: "
        if not any(note.startswith(start) for note in self._note):
            self._note(start + problem)

    def _note_left_out(self) -> None:
        if titles := [(s, row) for s in self._sources for row in s.layout().titles]:
            source, row = titles[0]
            self._note(
                f"{len(titles):,} row{'s' * (len(titles) > 1)} above the table left out, from "
                f"{source.label}: row {row.number}, {' '.join(filter(None, row.cells))[:60]!r}"
            )
        if skipped := sorted(set(self.options.skip_rows)):
            self._note(f"{self.label}: {len(skipped):,} left out by --skip-rows: {listed(skipped)}")

    def _blocks(self, copies: Sequence[str]) -> Iterator[Block]:
        (index, count), rules = self._share, self._latest
        parts = [source.count_parts() if count > 1 else 1 for source in self._sources]
        if sum(parts) < count:
            every = (b for s in self._sources for b in read_blocks(s, slice(None), rules, copies))
            yield from islice(every, index, None, count)
            return
        for source, held, before in zip(self._sources, parts, np.cumsum([0, *parts]), strict=False):
            if (first := int(index - before) % count) < held:
                yield from read_blocks(source, slice(first, None, count), rules, copies)


class _Notes(set[str]):
    """Gives each warning once, however many passes meet its cause."""

    def __call__(self, message: str) -> None:
        if message not in self:
            self.add(message)
            warnings.warn(message, DataWarning, stacklevel=2)
