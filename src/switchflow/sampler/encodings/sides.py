"""All the targets' encodings, and all the context's, applied to matrices of rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.cells import spread
from switchflow.sampler.encodings.columns import Category, Constant, Given, Number, Target
from switchflow.sampler.encodings.warps import Warp, warp_forward, warp_inverse, warp_with_log_slope

_MANY_COLUMNS = 16


class Targets:
    """The target columns, in the order of the flow's coordinates."""

    def __init__(self, columns: Sequence[Target]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self.cells = {j: column.cells for j, column in enumerate(columns) if column.cells}
        self._limited = [
            (j, c) for j, c in enumerate(columns) if c.cells or (c.low, c.high) != (None, None)
        ]
        self._groups = _stacked({j: column.warps for j, column in enumerate(columns)})

    def encode(self, x: Floats, jitter: Floats | float = 0.5) -> tuple[Floats, Floats]:
        """The (n, d) values on the flow's side, and each row's log Jacobian.

        `jitter` places repeated values in their cells: one number, or (n, columns with cells).
        """
        u, log_jacobian = np.empty(x.shape), np.zeros(len(x))
        positions = x.copy(order="F") if self.cells else x
        for i, (j, cells) in enumerate(self.cells.items()):
            within = jitter if isinstance(jitter, float) else jitter[:, i]
            positions[:, j], log_weight = spread(cells, x[:, j], within)
            log_jacobian += log_weight
        for group, warps in self._groups:
            u.T[_run(group)], log_slopes = warp_with_log_slope(np, warps, _block(positions, group))
            log_jacobian += log_slopes.sum(axis=0)
        return u, log_jacobian

    def decode(self, u: Floats, out: Floats | None = None) -> Floats:
        """The (n, d) values on the data's side."""
        x = np.empty_like(u) if out is None else out
        for group, warps in self._groups:
            x.T[_run(group)] = warp_inverse(np, warps, _block(u, group))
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


class Givens:
    """The context columns. A matrix of them holds each category as its code."""

    def __init__(self, columns: Sequence[Given]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self._firsts = np.cumsum([0, *(column.width for column in columns)])
        self.width = int(self._firsts[-1])
        self.used = np.array([not isinstance(column, Constant) for column in columns], dtype=bool)
        self.strict = np.array([isinstance(c, Number) and c.strict for c in columns], dtype=bool)
        self.categories = [j for j, column in enumerate(columns) if isinstance(column, Category)]
        self._low, self._high = np.array([(c.low, c.high) for c in columns]).reshape(-1, 2).T
        self._groups = _stacked(
            {j: c.warps for j, c in enumerate(columns) if isinstance(c, Number)}
        )

    def encode(self, y: Floats) -> Floats:
        """The (m, width) inputs of the flow."""
        encoded = np.zeros((len(y), self.width))
        for group, warps in self._groups:
            with np.errstate(over="ignore"):
                encoded.T[_run(self._firsts[group])] = warp_forward(np, warps, _block(y, group))
        for j in self.categories:
            encoded[np.arange(len(y)), self._firsts[j] + y[:, j].astype(np.int64)] = 1.0
        return encoded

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


def _stacked(chains: Mapping[int, tuple[Warp, ...]]) -> list[tuple[Integers, tuple[Warp, ...]]]:
    """Group columns that have the same kinds of warps, so each group costs one pass in Python."""
    members = defaultdict(list)
    for j, warps in chains.items():
        members[tuple(map(type, warps))].append(j)
    return [
        (np.array(group), tuple(map(_stack, zip(*(chains[j] for j in group), strict=True))))
        for group in members.values()
    ]


def _stack(warps: Sequence[Any]) -> Warp:
    parameters = np.array([astuple(warp) for warp in warps], dtype=np.float64)
    return type(warps[0])(*parameters.T[:, :, None].copy())
