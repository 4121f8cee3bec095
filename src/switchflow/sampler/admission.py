"""Which rows a sampler takes: it refuses some, leaves some out, and warns of guesses."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.answerable import Unanswered
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.inputs import read_rows
from switchflow.tables.frames import collected, named_columns
from switchflow.tables.table import CellError, DataWarning, describe_gaps, refuse_cells

_NOT_OPTIONAL = (
    "the cell is empty, and the model never saw a gap in this column; to draw without it, fit with "
    "the column in optional= (--optional)"
)


class Admission:
    """The part of a `Sampler` that turns what callers pass into checked matrices."""

    targets: TargetColumns
    givens: ContextColumns
    target_names: tuple[str, ...]
    given_names: tuple[str, ...]
    distribution: Distribution

    def read_contexts(self, given: Any) -> tuple[Floats, bool]:
        """The checked matrix of contexts, and whether it came as one bare row."""
        y, single = read_rows(given, self.givens.columns, "given")
        self.check_contexts(y)
        return y, single

    def read_pairs(self, x: Any, given: Any, infinite: bool = False) -> tuple[Floats, Floats, Mask]:
        """The matrices of the rows that can be scored, and which rows those are.

        Warns with a count by column of the rest. One context stays one row. An infinite target is
        empty too, unless `infinite`.
        """
        x, given = collected(x, given)
        given = self._holding_context(x, given)
        x = self.targets.snapped(read_rows(x, self.targets.columns, "x")[0])
        y = read_rows(given, self.givens.columns, "given")[0]
        if len(x) == 1:
            x = np.broadcast_to(x, (len(y), x.shape[1]))
        if len(y) not in (1, len(x)):
            raise ValueError(f"given must have 1 row or, like x, {len(x)} rows, not {len(y)}")
        self.refuse_undefined(y)
        self._note_seldom_seen(y)
        gaps = (
            np.isnan(x) if infinite else ~np.isfinite(x),
            np.broadcast_to(self.givens.unusable(y), (len(x), y.shape[1])),
        )
        if not (gaps[0].any() or gaps[1].any()):
            return x, y, np.ones(len(x), dtype=bool)
        cells, names = np.hstack(gaps), self.target_names + self.given_names
        complete = np.asarray(~cells.any(axis=1))
        counts = {name: int(n) for name, n in zip(names, cells.sum(axis=0), strict=True) if n}
        message = f"{(~complete).sum()} of {len(x)} rows were not scored; {describe_gaps(counts)}"
        warnings.warn(message, DataWarning, stacklevel=3)
        return x[complete], y if len(y) == 1 and complete.any() else y[complete[: len(y)]], complete

    def answerable(self, y: Floats, unanswered: Unanswered, *locate: Any) -> Mask:
        """The rows of a matrix at which the model has a distribution. The others are counted."""
        cells = self.givens.unusable(y) | (self.givens.outside(y) & self.givens.strict)
        refused = dict(zip(self.given_names, cells.T, strict=True))
        if self.targets.limiting:
            rows = ~cells.any(axis=1)
            crossed = np.zeros((len(y), len(self.target_names)), dtype=bool)
            crossed[rows] = self.targets.without_room(self.distribution.contexts(y[rows]))
            refused |= dict(zip(self.target_names, crossed.T, strict=True))
        return unanswered.count(refused, len(y), lambda row: self._refuse(y[[row]]), *locate)

    def check_contexts(self, y: Floats) -> None:
        """Refuse a context that cannot be drawn at, and warn of those that are doubtful."""
        self._refuse(y)
        self._warn_of_guesses(y)

    def refuse_undefined(self, y: Floats) -> None:
        """Raise an error that names a context at which the model has no distribution."""
        if self.targets.limiting:
            crossed = self.targets.without_room(self.distribution.contexts(y))
            if crossed.any():
                row, j = map(int, np.unravel_index(crossed.argmax(), crossed.shape))
                raise CellError(row, self.target_names[j], "its bounds leave it no value")
        if self.givens.strict.any():
            undefined = self.givens.outside(y) & self.givens.strict
            refuse_cells(undefined, y, self.given_names, "is outside the model's domain")

    def _refuse(self, y: Floats) -> None:
        if (unusable := self.givens.unusable(y)).any():
            row, j = np.argwhere(unusable)[0]
            problem = (
                "the cell is not finite, or no number" if np.isinf(y[row, j]) else _NOT_OPTIONAL
            )
            raise CellError(row, self.given_names[j], problem)
        self.refuse_undefined(y)

    def _warn_of_guesses(self, y: Floats, answered: Mask | None = None) -> None:
        stacklevel = 5 if answered is None else 3
        self._note_seldom_seen(y if answered is None else y[answered], stacklevel + 1)
        outside = self.givens.outside(y) & (True if answered is None else answered[:, None])
        if outside.any():
            row, j = np.unravel_index(outside.argmax(), outside.shape)
            warnings.warn(
                f"{outside.any(axis=1).sum()} of {len(y)} contexts lie outside the training range, "
                f"where the model is a guess; the first is row {row}, with "
                f"{self.given_names[j]} = {self.givens.columns[j].show(y[row, j], 6)}",
                DataWarning,
                stacklevel=stacklevel,
            )

    def _note_seldom_seen(self, y: Floats, stacklevel: int = 4) -> None:
        if self.givens.incomplete and (cells := self.givens.seldom_seen(y)).any():
            counts = dict(zip(self.given_names, cells.sum(axis=0).tolist(), strict=True))
            message = describe_seldom_seen(int(cells.any(axis=1).sum()), len(y), counts)
            warnings.warn(message, DataWarning, stacklevel=stacklevel)

    def _holding_context(self, x: Any, given: Any) -> Any:
        """`given`, or `x` if that is left out and one frame holds both."""
        names = named_columns(x, self.given_names) if given is None else None
        return given if set(self.given_names).isdisjoint(names or ()) else x


def describe_seldom_seen(rows: int, total: int, counts: Mapping[str, int]) -> str:
    """A sentence on the contexts with a new label or a rare gap, from their counts by column."""
    columns = ", ".join(f"{count} in {name!r}" for name, count in counts.items() if count)
    return (
        f"{rows} of {total} contexts hold a new label, or a gap that training hardly ever saw "
        f"({columns}); those cells count as unknown, which widens the draws"
    )
