"""A table file's rows as a model reads them, block by block, with a count of what was left out."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.protocol import SamplerLike
from switchflow.sampler.sampler import describe_broken
from switchflow.tables.blocks import Block
from switchflow.tables.reading import TableFile
from switchflow.tables.table import CellError, DataWarning, Table, as_array, describe_gaps, is_empty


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

    def count_broken(self, model: SamplerLike, x: Floats, y: Floats) -> None:
        """Count the rows that lie beyond an inferred limit."""
        cells = model.distribution.broken(x, y)
        self.broken += int(cells.any(axis=1).sum())
        self.broken_cells.update(dict(zip(model.target_names, cells.sum(0).tolist(), strict=True)))

    def count_outside(self, model: SamplerLike, y: Floats, block: Block) -> Mask:
        """Which of a block's contexts lie beyond the training range."""
        cells = model.givens.outside(y)
        if cells.any() and not self.outside:
            row, j = map(int, np.unravel_index(cells.argmax(), cells.shape))
            self.first_outside = (
                f"{block.place(row)}, with {model.given_names[j]} = {y[row, j]:.6g}"
            )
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
    """The file's blocks, each column read as the model knows it. An ignored one may be absent.

    The `others` are read too, as the file has them.
    """
    file.names([column.name for column in columns])
    absent = [c for c in columns if c.ignored and not file.has(c.name)]
    names = [column.name for column in columns if column not in absent]
    labels = {column.name: column.labels for column in columns if column.labels}
    wanted = list(dict.fromkeys([*names, *others]))
    for block in file.blocks(wanted, numbers=names, labels=labels, copies=copies):
        block.table.update({column.name: np.full(len(block), column.low) for column in absent})
        yield block


def model_pairs(
    model: SamplerLike,
    file: TableFile,
    tally: Tally,
    copies: Sequence[str] = (),
    others: Sequence[str] = (),
) -> Iterator[Pairs]:
    """The file's rows for scoring. Those with an empty cell are counted in `tally`."""
    columns: list[Target | Given] = [*model.targets.columns, *model.givens.columns]
    for block in model_blocks(file, columns, copies, others):
        gaps = {c.name: is_empty(block.table[c.name]) for c in columns if not c.ignored}
        complete = ~np.any(list(gaps.values()), axis=0)
        tally.rows += len(block)
        tally.dropped += int((~complete).sum())
        tally.empty_cells.update({name: int(gap.sum()) for name, gap in gaps.items() if gap.any()})
        kept = block if complete.all() else replace(block, copies={})[complete]
        try:
            x, y, _ = model.read_pairs(as_input(kept.table), None)
        except CellError as error:
            raise kept.located(error) from None
        y = np.broadcast_to(y, (len(x), y.shape[1]))
        tally.count_broken(model, x, y)
        yield Pairs(block, complete, x, y, tally.count_outside(model, y, kept))


def as_input(table: Table) -> dict[str, np.ndarray]:
    """A table as the dictionary of arrays that a sampler's methods take."""
    return {name: as_array(column) for name, column in table.items()}
