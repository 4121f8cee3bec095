"""A table file's rows as a model reads them, block by block, with a count of what was left out."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.admission import describe_seldom_seen
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.inputs import note_misspelt, refuse_bare_numbers, table_matrix
from switchflow.sampler.protocol import SamplerLike
from switchflow.sampler.sampler import describe_broken
from switchflow.tables.blocks import Block
from switchflow.tables.reading import TableFile
from switchflow.tables.table import CellError, DataWarning, Table, Times, as_array, describe_gaps


@dataclass
class Tally:
    """Counts over all the blocks of a table, so that each thing is said once."""

    rows: int = 0
    dropped: int = 0
    empty_cells: Counter[str] = field(default_factory=Counter)
    outside: int = 0
    first_outside: str = ""
    broken: int = 0
    broken_cells: Counter[str] = field(default_factory=Counter)
    seldom_seen: int = 0
    seldom_cells: Counter[str] = field(default_factory=Counter)

    def count_broken(self, model: SamplerLike, x: Floats, y: Floats) -> None:
        """Count the rows that lie beyond an inferred limit."""
        cells = model.distribution.broken(x, y)
        self.broken += int(cells.any(axis=1).sum())
        self.broken_cells.update(dict(zip(model.target_names, cells.sum(0).tolist(), strict=True)))

    def count_outside(
        self, model: SamplerLike, y: Floats, block: Block, answered: Mask | None = None
    ) -> Mask:
        """Which of a block's contexts lie beyond the training range. Counts rare cells too."""
        counted = True if answered is None else answered[:, None]
        if (rare := model.givens.seldom_seen(y) & counted).any():
            self.seldom_seen += int(rare.any(axis=1).sum())
            self.seldom_cells.update(
                dict(zip(model.given_names, rare.sum(0).tolist(), strict=True))
            )
        cells = model.givens.outside(y) & counted
        if cells.any() and not self.outside:
            row, j = map(int, np.unravel_index(cells.argmax(), cells.shape))
            value = model.givens.columns[j].show(y[row, j], 6)
            self.first_outside = f"{block.place(row)}, with {model.given_names[j]} = {value}"
        rows = np.asarray(cells.any(axis=1))
        self.outside += int(rows.sum())
        return rows

    def warn(self) -> None:
        """Say what was left out, and what is doubtful."""
        if self.dropped:
            gaps = describe_gaps(dict(self.empty_cells))
            message = f"{self.dropped} of {self.rows} rows were not scored; {gaps}"
            warnings.warn(message, DataWarning, stacklevel=3)
        if self.broken:
            message = describe_broken(self.broken, self.rows, self.broken_cells)
            warnings.warn(message, DataWarning, stacklevel=3)
        if self.seldom_seen:
            message = describe_seldom_seen(self.seldom_seen, self.rows, self.seldom_cells)
            warnings.warn(message, DataWarning, stacklevel=3)
        if self.outside:
            message = (
                f"{self.outside} of {self.rows} contexts lie outside the training range, where the "
                f"model is a guess; the first is in {self.first_outside}"
            )
            warnings.warn(message, DataWarning, stacklevel=3)


@dataclass
class MeanScore:
    """The negative log-likelihood over blocks of scores. Rows that score -inf are counted apart."""

    rows: int = 0
    impossible: int = 0
    _total: float = 0.0
    _squares: float = 0.0

    def add(self, log_prob: Floats) -> None:
        possible = log_prob[np.isfinite(log_prob)]
        self.rows += len(log_prob)
        self.impossible += len(log_prob) - len(possible)
        with np.errstate(over="ignore"):
            self._total += float(possible.sum())
            self._squares += float(np.square(possible).sum())

    @property
    def nll(self) -> float:
        count = self.rows - self.impossible
        return -self._total / count if count else np.inf

    @property
    def error(self) -> float:
        """The standard error of `nll`."""
        count = self.rows - self.impossible
        if count < 2:
            return np.nan
        return max(self._squares / count - self.nll * self.nll, 0.0) ** 0.5 / (count - 1) ** 0.5


@dataclass(frozen=True)
class Pairs:
    """The targets and contexts of a block's complete rows."""

    block: Block
    complete: Mask
    x: Floats
    y: Floats
    outside: Mask


def model_blocks(
    file: TableFile,
    columns: Sequence[Target | Given],
    copies: Sequence[str] = (),
    others: Sequence[str] = (),
) -> Iterator[Block]:
    """The file's blocks, each column read as the model knows it. One that is absent is empty.

    The `others` are read too, as the file has them.
    """
    header = file.names([column.name for column in columns])
    absent = [c.name for c in columns if c.may_be_absent and not file.has(c.name)]
    names = [column.name for column in columns if column.name not in absent]
    note_misspelt(columns, [*header, *names])
    labels = {column.name: column.labels for column in columns if column.labels}
    wanted = list(dict.fromkeys([*names, *others]))
    numbers = [c.name for c in columns if c.name in names and not (c.time or c.ignored)]
    for block in file.answered_blocks(wanted, numbers=numbers, labels=labels, copies=copies):
        refuse_bare_numbers(block.table, columns)
        block.table.update({name: np.full(len(block), np.nan) for name in absent})
        yield block


def model_pairs(
    model: SamplerLike,
    file: TableFile,
    tally: Tally,
    copies: Sequence[str] = (),
    others: Sequence[str] = (),
    takes_gaps: bool = False,
) -> Iterator[Pairs]:
    """The file's rows for scoring. Those that cannot be scored are counted in `tally`."""
    columns: list[Target | Given] = [*model.targets.columns, *model.givens.columns]
    for block in model_blocks(file, columns, copies, others):
        try:
            x, y = (table_matrix(block.table, s.columns) for s in (model.targets, model.givens))
        except CellError as error:
            raise block.located(error) from None
        cells = np.hstack(
            [np.isinf(x) if takes_gaps else ~np.isfinite(x), model.givens.unusable(y)]
        )
        gaps, complete = zip(columns, cells.T, strict=True), np.asarray(~cells.any(axis=1))
        tally.rows += len(block)
        tally.dropped += int((~complete).sum())
        tally.empty_cells.update({c.name: int(gap.sum()) for c, gap in gaps if gap.any()})
        kept = block
        if not complete.all():
            kept, x, y = replace(block, copies={})[complete], x[complete], y[complete]
        try:
            model.refuse_undefined(y)
        except CellError as error:
            raise kept.located(error) from None
        x = model.targets.snapped(x)
        tally.count_broken(model, x, y)
        yield Pairs(block, complete, x, y, tally.count_outside(model, y, kept))


def as_input(table: Table) -> dict[str, Any]:
    """A table as the dictionary of columns that a sampler's methods take."""
    return {name: c if isinstance(c, Times) else as_array(c) for name, c in table.items()}
