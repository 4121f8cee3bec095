"""All the targets' encodings, and all the context's, applied to matrices of rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.bijections import (
    Bijection,
    chain_forward,
    chain_inverse,
    chain_with_log_slope,
)
from switchflow.sampler.encodings.bins import dequantise
from switchflow.sampler.encodings.columns import Given, Target

_MANY_COLUMNS = 16


class TargetColumns:
    """The target columns, in the order of the flow's coordinates."""

    def __init__(self, columns: Sequence[Target]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self.bins = {j: column.bins for j, column in enumerate(columns) if column.bins}
        self._limited = [
            (j, c) for j, c in enumerate(columns) if c.bins or (c.low, c.high) != (None, None)
        ]
        self._groups = _stacked({j: column.bijections for j, column in enumerate(columns)})

    def encode(self, x: Floats, fraction: Floats | float = 0.5) -> tuple[Floats, Floats]:
        """The (n, d) values on the flow's side, and each row's log Jacobian.

        `fraction` places repeated values in their bins: one number, or (n, columns with bins).
        """
        u, log_jacobian = np.empty(x.shape), np.zeros(len(x))
        positions = x.copy(order="F") if self.bins else x
        for i, (j, bins) in enumerate(self.bins.items()):
            within = fraction if isinstance(fraction, float) else fraction[:, i]
            positions[:, j], log_weight = dequantise(bins, x[:, j], within)
            log_jacobian += log_weight
        for group, bijections in self._groups:
            u.T[_run(group)], log_slopes = chain_with_log_slope(
                np, bijections, _block(positions, group)
            )
            log_jacobian += np.atleast_2d(log_slopes).sum(axis=0)
        return u, log_jacobian

    def decode(self, u: Floats, out: Floats | None = None) -> Floats:
        """The (n, d) values on the data's side."""
        x = np.empty_like(u) if out is None else out
        for group, bijections in self._groups:
            x.T[_run(group)] = chain_inverse(np, bijections, _block(u, group))
        for j, column in self._limited:
            x[:, j] = column.settle(np, x[:, j])
        return x

    def snapped(self, x: Floats) -> Floats:
        """The rows, with each bound and repeated value that float32 had rounded put right."""
        for j, column in self._limited:
            for alias, value in column.aliases.items():
                if (found := x[:, j] == alias).any():
                    x = np.array(x)
                    x[found, j] = value
        return x

    def impossible(self, x: Floats) -> Mask:
        """Which rows hold a value that is never drawn."""
        rows = np.zeros(len(x), dtype=bool)
        for j, column in self._limited:
            rows |= column.impossible(x[:, j])
        return rows


class ContextColumns:
    """The context columns. A matrix of them holds each category as its code."""

    def __init__(self, columns: Sequence[Given]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self._firsts = np.cumsum([0, *(column.width for column in columns)])
        self.width = int(self._firsts[-1])
        self.used = np.array([not column.ignored for column in columns], dtype=bool)
        self.strict = np.array([column.strict for column in columns], dtype=bool)
        self.categories = [j for j, column in enumerate(columns) if column.labels]
        self._low, self._high = np.array([(c.low, c.high) for c in columns]).reshape(-1, 2).T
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
        return transformed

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

    def outside(self, y: Floats) -> Mask:
        """Which cells lie beyond the range that the model knows."""
        return (y < self._low) | (y > self._high)


def _run(columns: Integers) -> slice | Integers:
    """Increasing column numbers as a slice where they are consecutive, which copies nothing."""
    first, last = int(columns[0]), int(columns[-1])
    return slice(first, last + 1) if last - first == len(columns) - 1 else columns


def _block(rows: Floats, columns: Integers) -> Floats:
    """Those columns as (k, n). NumPy is fastest along long runs: down a few, or across many."""
    return rows.T[columns] if len(columns) < _MANY_COLUMNS else rows[:, _run(columns)].T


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
