"""The one way in: arrays, frames and files as checked batches of usable rows."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.arguments import Names, Roles, are_given, in_memory, is_names
from switchflow.data.bounds import within_bounds
from switchflow.data.groups import GROUP, group_column
from switchflow.data.hashing import hash_rows
from switchflow.data.options import (
    Ends,
    check_sizes,
    limiting_columns,
    read_bounds,
    read_kinds,
    read_optional,
)
from switchflow.data.rows import Rows
from switchflow.tables.table import (
    CellError,
    Column,
    Table,
    Text,
    Times,
    as_numbers,
    as_text,
    count_rows,
    is_empty,
)
from switchflow.tables.timescale import DAY, TimeScale, with_times
from switchflow.workers import ProcessGroup

if TYPE_CHECKING:
    from switchflow.tables.reading import TableFile

_BLOCK_CELLS = 2**19
_FILE_BITS = 40

RawBatch = tuple[Table, Integers, Callable[[CellError], ValueError]]
"""Columns as they were read, the rows' places, and what says where a cell of them lies."""


class Part(NamedTuple):
    """The usable rows of a block of `read` rows, and by column the cells that ruled rows out."""

    rows: Rows
    read: int
    gaps: dict[str, int]


@dataclass(frozen=True)
class TableSource:
    """The rows to fit, with what the caller said of their columns.

    Attributes:
        outline: Something cheap by which workers can tell that they were given different tables.
        independent: Whether the caller said that no rows belong together.
        optional: The context columns that queries may leave out.
        times: The columns of dates, times or durations. In `parts` they are numbers.
        keeps_gaps: Whether rows with a gap in a target are usable.
    """

    roles: Roles
    bounds: dict[str, Ends]
    kinds: dict[str, str]
    blocks: Callable[[ProcessGroup], Iterator[RawBatch]]
    outline: Callable[[], object]
    in_memory: bool
    independent: bool = False
    optional: Sequence[str] = ()
    times: Mapping[str, TimeScale] = field(default_factory=dict)
    keeps_gaps: bool = False

    @classmethod
    def open(
        cls,
        x: Any,
        given: Any = None,
        target: Names = None,
        weights: Any = None,
        bounds: Any = None,
        kinds: Mapping[str, str] | None = None,
        groups: Any = None,
        optional: Any = None,
    ) -> "TableSource":
        """The table that the arguments of `fit` describe."""
        if file := as_file(x):
            grouping = select_groups(file, groups)
            roles = select_columns(file, target, given, weights, grouping)
        else:
            table, roles = in_memory(x, given, target, weights, groups)
        kinds = read_kinds(kinds, *roles[:2])
        labels = [name for name, kind in kinds.items() if kind == "category"]
        others = [name for name in roles.targets + roles.givens if name not in labels]
        if file:
            file = file.with_text(labels + [name for name in grouping if name not in roles.names])
            times = {n: TimeScale(f.kind, f.zone) for n, f in file.time_formats(others).items()}
            blocks, outline = partial(_read, file, roles, grouping), partial(_sizes, file)
        else:
            table |= {name: as_text(c) for name in labels if isinstance(c := table[name], Times)}
            times = _count_times(table, others)
            blocks, outline = partial(_slices, table), partial(_first_rows, table)
        bounds = read_bounds(bounds, roles.targets, roles.givens, kinds, times)
        # A time of day goes round the clock, unless the caller says more.
        for name in set(roles.targets) - set(kinds) - limiting_columns(bounds):
            is_open = set(bounds[name]) <= {None, -np.inf, np.inf}
            if is_open and times.get(name) == TimeScale("time"):
                kinds[name], bounds[name] = "periodic", (0.0, float(DAY))
        if file and is_names(optional):
            optional = file.select([optional] if isinstance(optional, str) else optional)
        optional = read_optional(optional, roles.givens, bounds)
        return cls(
            roles, bounds, kinds, blocks, outline, not file, groups is False, optional, times
        )

    def parts(self, group: ProcessGroup) -> Iterator[Part]:
        """One pass over this worker's share."""
        for table, places, locate in self.blocks(group):
            try:
                part = self._checked(table, places)
            except CellError as error:
                raise locate(error) from None
            yield part

    def _checked(self, table: Table, places: Integers) -> Part:
        targets, givens, weight = self.roles
        table = table | {name: time.numbers(table[name], name) for name, time in self.times.items()}
        weights = read_weights(table[weight], weight) if weight else np.ones(len(places))
        columns: dict[str, Any] = {n: self._of_its_kind(table[n], n) for n in (*targets, *givens)}
        kept, gaps = weights > 0, {}
        needed = set() if self.keeps_gaps else {*targets, *limiting_columns(self.bounds)}
        for name, column in columns.items():
            if (empty := is_empty(column) if name in needed else _is_infinite(column)).any():
                gaps[name], kept = int(empty.sum()), kept & ~empty
        for name in targets:
            columns[name] = within_bounds(
                name, self.bounds[name], columns, kept, self.times.get(name)
            )
        if GROUP in table:
            columns[GROUP] = table[GROUP]
        rows = Rows(columns, weights, places)
        return Part(rows if kept.all() else rows[kept], len(rows), gaps)

    def _of_its_kind(self, column: Column, name: str) -> Column:
        if (kind := self.kinds.get(name, "auto")) == "auto":
            return column
        return as_text(column) if kind == "category" else as_numbers(column, name)


def _count_times(table: Table, names: Sequence[str]) -> dict[str, TimeScale]:
    """Turn those of the columns that hold times, or their text, into numbers; tell the scales."""
    scales = {}
    for name in names:
        if isinstance(column := with_times(table[name], name), Times):
            scales[name] = TimeScale(column.kind, column.zone)
            table[name] = scales[name].numbers(column, name)
    return scales


def _is_infinite(column: Column) -> Mask:
    return np.zeros(len(column), dtype=bool) if isinstance(column, Text) else np.isinf(column)


def read_weights(column: Column, name: str) -> Floats:
    """A column of weights, or an error that names one that cannot be used."""
    values = as_numbers(column, name)
    if (wrong := ~(np.isfinite(values) & (values >= 0))).any():
        problem = f"the weight {values[wrong][0]:.6g} is negative, empty or infinite"
        raise CellError(int(wrong.argmax()), name, problem)
    return values


def _slices(table: Table, group: ProcessGroup) -> Iterator[RawBatch]:
    size, rows = int(np.clip(_BLOCK_CELLS // len(table), 2**10, 2**14)), count_rows(table)
    for first in range(group.rank * size, rows, group.size * size):
        block = {name: column[first : first + size] for name, column in table.items()}
        yield block, np.arange(first, min(first + size, rows)), partial(_shifted, first)


def _shifted(first: int, error: CellError) -> CellError:
    return CellError(first + error.row, error.column, error.problem)


def _first_rows(table: Table) -> object:
    return count_rows(table), hash_rows(column[:100] for column in table.values()).tobytes()


def as_file(x: Any) -> "TableFile | None":
    """The table file that `x` is or names, if any."""
    if isinstance(x, str | os.PathLike):
        from switchflow.tables.reading import TableFile

        return TableFile(x)
    # Arrays need not wait for Arrow to load, and without it there is no TableFile.
    reading = sys.modules.get("switchflow.tables.reading")
    return x if reading and isinstance(x, reading.TableFile) else None


def select_groups(file: "TableFile", groups: Any) -> list[str]:
    """The columns of a file that the argument `groups` names."""
    if not are_given(groups):
        return []
    if not is_names(groups):
        raise ValueError("with a table file, groups takes the names of columns")
    return file.select([groups] if isinstance(groups, str) else groups)


def select_columns(
    file: "TableFile", target: Names, given: Names, weights: str | None, groups: Sequence[str] = ()
) -> Roles:
    """The columns that names, positions, ranges, patterns and `rest` mean in a file."""
    from switchflow.tables.names import REST

    sides: list[Sequence[str]] = []
    for argument, value in {"target": target, "given": given, "weights": weights}.items():
        if value is not None and not is_names(value):
            raise ValueError(f"with a table file, {argument} takes the names of columns")
        sides.append([value] if isinstance(value, str) else value or ())
    names = file.names([spec for side in sides for spec in side])
    rest = None if file.has(REST) else REST
    takes_rest = target is None or rest in sides[0], rest in sides[1]
    if all(takes_rest):
        raise ValueError("only one of the targets and the context can be 'rest'")
    chosen = [file.select([spec for spec in side if spec != rest]) for side in sides]
    if any(takes_rest):
        taken = {name for side in (*chosen, groups) for name in side}
        chosen[takes_rest.index(True)] += [name for name in names if name not in taken]
    if len(chosen[2]) > 1:
        raise ValueError(f"weights takes one column, but {weights!r} means {len(chosen[2])}")
    check_sizes(chosen[0], chosen[1])
    return Roles(chosen[0], chosen[1], next(iter(chosen[2]), None))


def _sizes(file: "TableFile") -> object:
    if not (file.path.is_dir() or file.path.is_file()):
        raise ValueError(f"several workers cannot share {file.label}: name a file")
    return [Path(name).stat().st_size for name in file.files]


def _read(
    file: "TableFile", roles: Roles, grouping: list[str], group: ProcessGroup
) -> Iterator[RawBatch]:
    order = {name: index for index, name in enumerate(file.files)}
    names = list(dict.fromkeys(roles.names + grouping))
    for block in file.share(group.rank, group.size).blocks(names):
        if grouping:
            try:
                block.table[GROUP] = group_column({name: block.table[name] for name in grouping})
            except CellError as error:
                raise block.located(error) from None
        yield block.table, block.numbers + (order[block.file] << _FILE_BITS), block.located
