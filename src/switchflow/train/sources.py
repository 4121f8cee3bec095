"""A table in memory or on disk as checked blocks of complete rows, which `fit` reads twice."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from switchflow.arrays import Integers
from switchflow.tables.table import CellError, Column, as_numbers, as_text
from switchflow.train.columns.options import check_sizes, read_bounds, read_kinds
from switchflow.train.hashing import hash_rows
from switchflow.train.rows import Rows, complete, gather, is_names, read_weights
from switchflow.train.team import Team

if TYPE_CHECKING:
    from switchflow.tables.reading import TableFile

_BLOCK_CELLS = 2**19
_FILE_BITS = 40

Names = str | Sequence[str] | None
Locate = Callable[[CellError], ValueError]


@dataclass(frozen=True)
class Part:
    """The complete rows of a block of `read` rows, and its empty cells by column."""

    rows: Rows
    read: int
    gaps: dict[str, int]


class Source(ABC):
    """The rows to fit, with what the caller said of their columns."""

    in_memory = False

    def __init__(
        self, targets: list[str], givens: list[str], bounds: Any, kinds: Mapping[str, str] | None
    ) -> None:
        self.targets, self.givens = targets, givens
        self.bounds = read_bounds(bounds, targets)
        self.kinds = read_kinds(kinds, targets, givens)

    def parts(self, team: Team) -> Iterator[Part]:
        """One pass over this worker's share."""
        for rows, locate in self._blocks(team):
            try:
                y = {name: self._of_its_kind(name, column) for name, column in rows.y.items()}
                kept, gaps = complete(replace(rows, y=y), self.bounds)
            except CellError as error:
                raise locate(error) from None
            yield Part(kept, len(rows), gaps)

    def _of_its_kind(self, name: str, column: Column) -> Column:
        kind = self.kinds.get(name, "auto")
        if kind == "auto":
            return column
        return as_text(column) if kind == "category" else as_numbers(column, name)

    @abstractmethod
    def outline(self) -> object:
        """Something cheap by which workers can tell that they were given different tables."""

    @abstractmethod
    def _blocks(self, team: Team) -> Iterator[tuple[Rows, Locate]]: ...


def open_source(
    x: Any, given: Any, target: Names, weights: Any, bounds: Any, kinds: Mapping[str, str] | None
) -> Source:
    """The table that the arguments of `fit` describe."""
    if isinstance(x, str | os.PathLike):
        from switchflow.tables.reading import TableFile

        x = TableFile(x)
    # Arrays need not wait for Arrow to load, and without it there is no TableFile.
    reading = sys.modules.get("switchflow.tables.reading")
    if reading and isinstance(x, reading.TableFile):
        return _Files(x, given, target, weights, bounds, kinds)
    return _Memory(gather(x, given, target, weights), bounds, kinds)


class _Memory(Source):
    in_memory = True

    def __init__(self, rows: Rows, bounds: Any, kinds: Mapping[str, str] | None) -> None:
        super().__init__(list(rows.x), list(rows.y), bounds, kinds)
        self.rows = rows

    def outline(self) -> object:
        return len(self.rows), hash_rows(self.rows[:100].x.values()).tobytes()

    def _blocks(self, team: Team) -> Iterator[tuple[Rows, Locate]]:
        size = int(np.clip(_BLOCK_CELLS // len(self.targets + self.givens), 2**10, 2**14))
        for first in range(team.rank * size, len(self.rows), team.size * size):
            rows = self.rows[first : first + size]
            yield replace(rows, places=first + np.arange(len(rows))), partial(_shifted, first)


def _shifted(first: int, error: CellError) -> CellError:
    return CellError(first + error.row, error.column, error.problem)


class _Files(Source):
    def __init__(
        self,
        file: "TableFile",
        given: Names,
        target: Names,
        weights: str | None,
        bounds: Any,
        kinds: Mapping[str, str] | None,
    ) -> None:
        from switchflow.tables.formats.opening import tables_in

        targets, givens, self.weight = _select(file, target, given, weights)
        super().__init__(targets, givens, bounds, kinds)
        self.file = file.with_text([n for n, kind in self.kinds.items() if kind == "category"])
        self.paths = tables_in(file.path) if file.path.is_dir() else [file.path]

    def outline(self) -> object:
        if not self.paths[0].is_file():
            raise ValueError(f"several workers cannot share {self.file.label}: name a file")
        return [path.stat().st_size for path in self.paths]

    def _blocks(self, team: Team) -> Iterator[tuple[Rows, Locate]]:
        order = {str(path): index for index, path in enumerate(self.paths)}
        names = [*self.targets, *self.givens, *([self.weight] if self.weight else [])]
        for block in self.file.share(team.rank, team.size).blocks(list(dict.fromkeys(names))):
            x, y = ({n: block.table[n] for n in side} for side in (self.targets, self.givens))
            try:
                weights = read_weights(block.table.get(self.weight), len(block), self.weight)
            except CellError as error:
                raise block.located(error) from None
            places: Integers = block.numbers + (order.get(block.file, 0) << _FILE_BITS)
            yield Rows(x, y, weights, places), block.located


def _select(
    file: "TableFile", target: Names, given: Names, weights: str | None
) -> tuple[list[str], list[str], str]:
    """The names of the targets, of the context, and of the weights if there are any."""
    specs = []
    for argument, value in {"target": target, "given": given, "weights": weights}.items():
        if value is not None and not is_names(value):
            raise ValueError(f"with a table file, {argument} takes the names of columns")
        specs.append([value] if isinstance(value, str) else list(value or ()))
    names = file.names([spec for side in specs for spec in side])
    targets, givens, weight = map(file.select, specs)
    if len(weight) > 1:
        raise ValueError(f"weights takes one column, but {weights!r} means {len(weight)}")
    if target is None:
        taken = {*givens, *weight}
        targets = [name for name in names if name not in taken]
    check_sizes(targets, givens)
    return targets, givens, "".join(weight)
