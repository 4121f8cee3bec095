"""A sample's columns by their ranks and ties, and what the context leaves unexplained."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.tables.table import Column, Table, Text

FEW_LEVELS = 12
"""A column with no more values than this is a factor: new rows will have the same ones."""

_MOST_REGRESSORS = 24
_MOST_KNOTS = 6
_ROWS_PER_KNOT = 25
# A value is a point mass if it recurs this many times as often as all but a tenth of the others.
_POINT_MASS = 5


class Ranked:
    """One column. An empty cell is a value of its own, with the middle rank.

    Attributes:
        values: The distinct values, in order.
        codes: Each row's place among them.
        counts: The rows of each.
    """

    def __init__(self, column: Column) -> None:
        self.is_text = isinstance(column, Text)
        cells = column.codes if isinstance(column, Text) else column
        self.values, self.codes, self.counts = np.unique(
            cells, return_inverse=True, return_counts=True
        )

    @property
    def is_factor(self) -> bool:
        return self.is_text or len(self.values) <= FEW_LEVELS

    @property
    def filled(self) -> Mask:
        """Which rows have a value."""
        return (self.values >= 0 if self.is_text else np.isfinite(self.values))[self.codes]

    @cached_property
    def ranks(self) -> Floats:
        """Of each row, from -1/2 to 1/2."""
        known = self.counts * np.isfinite(self.values)
        middles = (known.cumsum() - known / 2) / max(known.sum(), 1) - 0.5
        return np.where(known, middles, 0.0)[self.codes]

    @property
    def stretches(self) -> int:
        """How many stretches of rows with one value there are."""
        return int(np.count_nonzero(np.diff(self.codes))) + 1

    @property
    def is_sorted(self) -> bool:
        return not self.reversals

    @cached_property
    def reversals(self) -> float:
        """The share of the changes from row to row that go against most of them."""
        steps = np.diff(self.codes[np.isfinite(self.values)[self.codes]])
        return float(min((steps > 0).sum(), (steps < 0).sum()) / max(np.count_nonzero(steps), 1))


def point_masses(codes: Integers) -> Mask:
    """Which codes come back, in separate stretches of rows, far more often than the others."""
    stretches = np.bincount(codes[np.r_[True, codes[1:] != codes[:-1]]])
    return stretches > _POINT_MASS * np.quantile(stretches, 0.9)


class Sample:
    """Rows in their table's order. Constant columns are left out."""

    def __init__(self, table: Table, targets: Sequence[str]) -> None:
        ranked = {name: Ranked(column) for name, column in table.items()}
        self.columns = {name: column for name, column in ranked.items() if len(column.values) > 1}
        self.targets = [name for name in targets if name in self.columns]
        self.context = [name for name in self.columns if name not in self.targets]
        self.rows = len(next(iter(ranked.values())).codes)

    def ranks(self, names: Sequence[str]) -> Floats:
        """(columns, rows)."""
        return np.array([self.columns[name].ranks for name in names]).reshape(-1, self.rows)

    def residuals(self, without: Collection[str] = (), labels: Collection[str] = ()) -> Floats:
        """The targets' ranks, less an additive spline in the context; and the sizes of those.

        Args:
            without: Numeric columns not to regress on.
            labels: Numeric columns to treat as categories.

        Returns:
            (2 targets, rows), standardised.
        """
        left = self.within_labels(self.ranks(self.targets), labels)
        lines = self._regressors(left, without)
        design = self.within_labels(_hinges(lines, self.rows // _ROWS_PER_KNOT), labels)
        return _with_sizes(_unexplained(left, design))

    def residuals_by(self, name: str) -> Floats:
        """The same, from a spline of its own in each stretch over which that column is constant."""
        left = self.within_labels(self.ranks(self.targets))
        lines, ends = self._regressors(left, [name]), np.diff(self.columns[name].codes)
        for rows in np.split(np.arange(self.rows), np.flatnonzero(ends) + 1):
            design = np.vstack([np.ones(len(rows)), _hinges(lines[:, rows], len(rows) // 6)])
            left[:, rows] = _unexplained(left[:, rows], design)
        return _with_sizes(left)

    def _regressors(self, targets: Floats, without: Collection[str]) -> Floats:
        """The ranks of the numeric context; of a wide one, those most correlated with a target."""
        numeric = [n for n in self.context if not (self.columns[n].is_text or n in without)]
        lines, most = self.ranks(numeric), min(_MOST_REGRESSORS, self.rows // 10)
        return lines[np.argsort(-abs(lines @ targets.T).max(axis=1))[:most]]

    def within_labels(self, values: Floats, labels: Collection[str] = ()) -> Floats:
        """Each row of `values`, less its means in the context's categories and in `labels`."""
        values = values - values.mean(axis=1, keepdims=True)
        for name in [*labels, *(name for name in self.context if self.columns[name].is_text)]:
            column = self.columns[name]
            for row in values:
                row -= (np.bincount(column.codes, row) / column.counts)[column.codes]
        return values


def _hinges(ranks: Floats, most: int) -> Floats:
    """The basis of an additive linear spline, with about `most` knots in all."""
    count = min(most // max(len(ranks), 1), _MOST_KNOTS)
    knots = np.linspace(-0.5, 0.5, count + 1, endpoint=False)
    return np.vstack([(ranks - knot).clip(0) for knot in knots])


def _unexplained(values: Floats, design: Floats) -> Floats:
    gram = design @ design.T + 1e-8 * design.shape[1] * np.eye(len(design))
    return values - np.linalg.solve(gram, design @ values.T).T @ design


def _with_sizes(residuals: Floats) -> Floats:
    return standardised(np.vstack([residuals, np.sqrt(abs(residuals))]))


def standardised(values: Floats) -> Floats:
    """Each row with mean 0 and variance 1, its outliers drawn in. Mere rounding stays small."""
    for _ in range(2):
        values = values - values.mean(axis=1, keepdims=True)
        values = (values / np.maximum(values.std(axis=1, keepdims=True), 1e-4)).clip(-3, 3)
    return values
