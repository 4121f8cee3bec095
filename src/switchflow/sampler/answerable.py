"""Reading contexts so that a row which cannot be answered is counted, and ends nothing."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.columns import Given
from switchflow.tables.table import CellError, Column, DataWarning, Text

UNREADABLE = np.inf
"""Stands for a cell that is neither a value nor a gap. No model answers at an infinite one."""


@dataclass
class Unanswered:
    """The rows that got no answer, over all the blocks of a table.

    Attributes:
        first: The first such cell and its cause, in words.
    """

    rows: int = 0
    of: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    first: str = ""
    _problems: dict[str, CellError] = field(default_factory=dict)

    def read(self, column: Given, cells: Column) -> Floats:
        """`column.read(cells)`, with `UNREADABLE` in the place of each cell that it refuses."""
        try:
            return column.read(cells)
        except CellError as error:
            self._problems[column.name] = error
        if column.time:
            # Only the whole column shows the order of day and month.
            return column.time.numbers(cells, column.name, on_stray=lambda _: None)
        if isinstance(cells, Text):
            alone = [Text.of([label]) for label in (*cells.labels, None)]
            return np.array([_read_one(column, cell) for cell in alone])[cells.codes]
        values, places = np.unique(cells, return_inverse=True)
        return np.array([_read_one(column, value) for value in values[:, None]])[places]

    def count(
        self,
        refused: dict[str, Mask],
        rows: int,
        explain: Callable[[int], object],
        locate: Callable[[CellError], Exception] = lambda error: error,
    ) -> Mask:
        """Count a block's `refused` cells by column, and return the rows that have none.

        `explain(row)` raises the `CellError` that a query at that row would end in.
        """
        lost = np.any([np.zeros(rows, dtype=bool), *refused.values()], axis=0)
        self.rows, self.of = self.rows + int(lost.sum()), self.of + rows
        self.by_column += {name: int(cells.sum()) for name, cells in refused.items()}
        if lost.any() and not self.first:
            row = int(lost.argmax())
            try:
                for error in self._problems.values():
                    if error.row == row:
                        raise error
                explain(row)
            except CellError as error:
                self.first = str(locate(CellError(row, error.column, error.problem)))
        self._problems.clear()
        return ~lost

    def warn(self, stacklevel: int = 3) -> None:
        """Say how many there were, if any."""
        if self.rows:
            counts = ", ".join(f"{n} for {name!r}" for name, n in self.by_column.items())
            message = (
                f"{self.rows} of {self.of} rows could not be answered, and are left empty "
                f"({counts}); the first is {self.first}"
            )
            warnings.warn(message, DataWarning, stacklevel=stacklevel)


def _read_one(column: Given, cell: Column) -> float:
    try:
        return float(column.read(cell)[0])
    except CellError:
        return UNREADABLE
