"""All the targets' encodings, and all the context's, applied to matrices of rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.bijections import (
    Array,
    Bijection,
    chain_forward,
    chain_inverse,
    chain_with_log_slope,
)
from switchflow.sampler.encodings.bins import dequantise
from switchflow.sampler.encodings.columns import Cells, Given, Target, clipped
from switchflow.sampler.encodings.folds import Folds, Wrap
from switchflow.sampler.encodings.incomplete import Incomplete

_MANY_COLUMNS = 16
# Beyond an inferred limit the score drops a thousandfold, then falls as a power of the distance.
_BREAK_PRICE, _BREAK_POWER = np.log(1000), 5


class Support(NamedTuple):
    """How some rows stand to the targets' support.

    Attributes:
        x: The rows, with each value that breaks an inferred limit put on that limit.
        broken: Which values those are, (n, d).
        log_factor: What each row's score is charged for them; -inf for a row that is impossible.
    """

    x: Floats
    broken: Mask
    log_factor: Floats


class TargetColumns:
    """The target columns, in the order of the flow's coordinates.

    Some depend on the rest of their row. If `reads_context`, the methods need `contexts`: for each
    row or for all, the flow's inputs and then the raw values of the `limiting` context columns.
    """

    def __init__(self, columns: Sequence[Target]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self.bins = {j: column.bins for j, column in enumerate(columns) if column.bins}
        self.folds = Folds({j: column.fold for j, column in enumerate(columns) if column.fold})
        self.limiting = sorted({name for c in columns for name in c.reads} - set(self.names))
        self.reads_context = bool(self.limiting) or any(c.reads_inputs for c in columns)
        self.has_inferred_limit = any(column.has_inferred_limit for column in columns)
        sorter = TopologicalSorter({column.name: column.reads for column in columns})
        places = {name: j for j, name in enumerate(self.names)}
        self.order = [places[name] for name in sorter.static_order() if name in places]
        self._varying = {j for j, c in enumerate(columns) if c.reads or c.reads_inputs}
        self._restricted = [
            j
            for j in self.order
            if j in self.bins or j in self._varying or {columns[j].low, columns[j].high} != {None}
        ]
        self._groups = _stacked(
            {j: c.bijections for j, c in enumerate(columns) if j not in self._varying}
        )

    def at(self, j: int, x: Floats, contexts: Floats | None) -> Target:
        """The encoding of column j in those rows."""
        if j not in self._varying:
            return self.columns[j]
        inputs = None if contexts is None else contexts.T
        return self.columns[j].at(np, self._cells(x, contexts), inputs)

    def encode(
        self, x: Floats, fraction: Floats | float = 0.5, contexts: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The (n, d) values on the flow's side, and each row's log Jacobian.

        `fraction` places repeated values in their bins: one number, or (n, columns with bins).
        """
        u, log_jacobian = np.empty(x.shape), np.zeros(len(x))
        positions = x.copy(order="F") if self.bins else x
        varying = {j: self.at(j, x, contexts) for j in self._varying}
        for i, (j, bins) in enumerate(self.bins.items()):
            within = fraction if isinstance(fraction, float) else fraction[:, i]
            own = varying[j].bins or bins if j in varying else bins
            positions[:, j], log_weight = dequantise(own, x[:, j], within)
            log_jacobian += log_weight
        for group, bijections in self._groups:
            u.T[_run(group)], log_slopes = chain_with_log_slope(
                np, bijections, _block(positions, group)
            )
            log_jacobian += np.atleast_2d(log_slopes).sum(axis=0)
        for j, column in varying.items():
            u[:, j], log_slope = chain_with_log_slope(np, column.bijections, positions[:, j])
            log_jacobian += log_slope
        for j, fold in self.folds.by_column.items():
            if isinstance(fold, Wrap):
                u[:, j] = fold.onto(np, u[:, j])
        return u, log_jacobian

    def decode(
        self, u: Floats, out: Floats | None = None, contexts: Floats | None = None
    ) -> Floats:
        """The (n, d) values on the data's side."""
        x, u = np.empty(u.shape, order="F"), self.folds.fold(u)
        for group, bijections in self._groups:
            x.T[_run(group)] = chain_inverse(np, bijections, _block(u, group))
        for j in self._restricted:
            column = self.at(j, x, contexts)
            line = chain_inverse(np, column.bijections, u[:, j]) if j in self._varying else x[:, j]
            x[:, j] = column.settle(np, line)
        return _copied(x, np.empty(u.shape) if out is None else out)

    def decode_in(self, xp: Any, u: Sequence[Array], givens: Cells, inputs: Any) -> list[Array]:
        """`decode`, column by column in any array namespace, at those raw and encoded contexts."""
        cells = dict(givens)
        for j in self.order:
            cells[self.names[j]] = self.columns[j].at(xp, cells, inputs).decode(xp, u[j])
        return [cells[name] for name in self.names]

    def snapped(self, x: Floats) -> Floats:
        """The rows, with each bound and repeated value that float32 had rounded put right."""
        for j in self._restricted:
            for alias, value in self.columns[j].aliases.items():
                if (found := x[:, j] == alias).any():
                    x = np.array(x)
                    x[found, j] = value
        return x

    def support(self, x: Floats, contexts: Floats | None = None) -> Support:
        """Which rows hold a value that is never drawn, and what that costs them."""
        given, broken, log_factor = x, np.zeros(x.shape, dtype=bool), np.zeros(len(x))
        for j in self._restricted:
            column, values = self.at(j, x, contexts), given[:, j]
            # The encoding itself gives these values their low density.
            broken[:, j] = column.in_gap(values)
            if not (never := column.impossible(values)).any():
                continue
            if self.columns[j].has_inferred_limit:
                declared = self.columns[j].ends(np, self._cells(given, contexts), inferred=False)
                beyond = np.logical_or(*column.beyond(values))
                broken[:, j] |= (past := beyond & (clipped(np, values, *declared) == values))
                x = np.array(x) if x is given else x
                x[:, j] = np.where(beyond, clipped(np, values, column.low, column.high), values)
                log_factor -= past * _price(column, abs(values - x[:, j]))
            log_factor[never & ~broken[:, j]] = -np.inf
        return Support(x, broken, log_factor)

    def without_room(self, contexts: Floats) -> Mask:
        """For each context and target, whether the declared limits leave it no value."""
        cells = self._cells(np.full((1, len(self.names)), np.nan), contexts)
        crossed = np.zeros((len(contexts), len(self.names)), dtype=bool)
        for j in self._varying:
            low, high = self.columns[j].ends(np, cells, inferred=False)
            crossed[:, j] = low is not None and high is not None and low > high
        return crossed

    def _cells(self, x: Floats, contexts: Floats | None) -> Cells:
        raw = contexts.T[-len(self.limiting) :] if self.limiting and contexts is not None else ()
        return dict(zip([*self.names, *self.limiting], [*x.T, *raw], strict=True))


def _price(column: Target, distance: Floats) -> Floats:
    """The nats that it costs to lie that far beyond an inferred limit, and not on it."""
    lower, upper = (chain_inverse(np, column.bijections, np.array(u)) for u in (-0.5, 0.5))
    return _BREAK_PRICE + _BREAK_POWER * np.log1p(distance / (upper - lower))


class ContextColumns:
    """The context columns. A matrix of them holds each category as its code, and a gap as NaN.

    Attributes:
        incomplete: By their place, the columns whose cells may be unknown.
        hidden: Those of them in which training hides cells.
    """

    def __init__(self, columns: Sequence[Given]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self._firsts = np.cumsum([0, *(column.width for column in columns)])
        self.width = int(self._firsts[-1])
        self.used = np.array([not column.ignored for column in columns], dtype=bool)
        self.strict = np.array([column.strict for column in columns], dtype=bool)
        self.categories = [j for j, column in enumerate(columns) if column.labels]
        self.takes_gaps = np.array([column.takes_gaps for column in columns], dtype=bool)
        self.incomplete = {j: c for j, c in enumerate(columns) if isinstance(c, Incomplete)}
        self.hidden = {j: column for j, column in self.incomplete.items() if column.hiding}
        self._low, self._high = np.array([c.known for c in columns]).reshape(-1, 2).T
        self._groups = _stacked({j: column.bijections for j, column in enumerate(columns)})
        self._is_plain = np.array([type(c).expand is Given.expand for c in columns], dtype=bool)

    def encode(self, y: Floats) -> Floats:
        """The (m, width) inputs of the flow."""
        return self.expand(self.transform(y))

    def transform(self, y: Floats) -> Floats:
        """Each column after its bijections."""
        transformed = np.empty(y.shape)
        for group, bijections in self._groups:
            with np.errstate(over="ignore"):
                transformed.T[_run(group)] = chain_forward(np, bijections, _block(y, group))
        # A logarithm would take a gap for a value on its bound.
        return np.where(np.isnan(y), np.nan, transformed) if self.incomplete else transformed

    def expand(self, y: Floats) -> Floats:
        """The inputs of the flow, from the columns after their bijections."""
        if self._is_plain.all():
            return y
        inputs = np.empty((len(y), self.width))
        inputs[:, self._firsts[:-1][self._is_plain]] = y[:, self._is_plain]
        for j in np.flatnonzero(~self._is_plain):
            first = self._firsts[j]
            for block in self.columns[j].expand(np, y[None, :, j]):
                inputs[:, first : (first := first + len(block))] = block.T
        return inputs

    def inputs_of(self, j: int) -> range:
        """The places of column j's inputs."""
        return range(self._firsts[j], self._firsts[j + 1])

    @property
    def indicators(self) -> list[int]:
        """The places of the inputs that are 1 where a cell is unknown."""
        return [i for j, c in self.incomplete.items() for i in self.inputs_of(j)[c.column.width :]]

    def unusable(self, y: Floats) -> Mask:
        """Which cells are infinite, or empty in a column that takes no gaps."""
        cells = ~np.isfinite(y) & self.used
        return cells & ~(np.isnan(y) & self.takes_gaps) if self.incomplete else cells

    def seldom_seen(self, y: Floats) -> Mask:
        """Which cells are a new label, or a gap that training hardly ever saw."""
        cells = np.zeros(y.shape, dtype=bool)
        for j, column in self.incomplete.items():
            cells[:, j] = column.seldom_seen(y[:, j])
        return cells

    def outside(self, y: Floats) -> Mask:
        """Which cells lie beyond the range that the model knows."""
        return (y < self._low) | (y > self._high)


def _run(columns: Integers) -> slice | Integers:
    """Increasing column numbers as a slice where they are consecutive, which copies nothing."""
    first, last = int(columns[0]), int(columns[-1])
    return slice(first, last + 1) if last - first == len(columns) - 1 else columns


def _block(rows: Floats, columns: Integers) -> Floats:
    """Those columns as (k, n). NumPy is fastest along long runs: down a few, or across many."""
    is_strided = len(columns) < _MANY_COLUMNS and not rows.flags.f_contiguous
    return rows.T[columns] if is_strided else rows[:, _run(columns)].T


def _copied(source: Floats, target: Floats) -> Floats:
    """NumPy would copy along the target's rows, however short they are."""
    if source.shape[1] < _MANY_COLUMNS // 2:
        for j, column in enumerate(source.T):
            target[:, j] = column
    else:
        target[:] = source
    return target


def _stacked(
    chains: Mapping[int, tuple[Bijection, ...]],
) -> list[tuple[Integers, tuple[Bijection, ...]]]:
    """Group columns with the same kinds of bijections, so each group costs one pass in Python."""
    members = defaultdict(list)
    for j, bijections in chains.items():
        members[tuple(map(type, bijections))].append(j)
    return [
        (np.array(group), tuple(map(_stack, zip(*(chains[j] for j in group), strict=True))))
        for group in members.values()
    ]


def _stack(bijections: Sequence[Any]) -> Bijection:
    parameters = np.array([astuple(bijection) for bijection in bijections], dtype=np.float64)
    return type(bijections[0])(*parameters.T[:, :, None].copy())
