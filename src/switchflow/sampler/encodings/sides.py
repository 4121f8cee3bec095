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
        positions, log_jacobian = x.T.copy(), np.zeros(len(x))
        for i, (j, cells) in enumerate(self.cells.items()):
            within = jitter if isinstance(jitter, float) else jitter[:, i]
            positions[j], log_weight = spread(cells, positions[j], within)
            log_jacobian += log_weight
        for group, warps in self._groups:
            positions[group], log_slopes = warp_with_log_slope(np, warps, positions[group])
            log_jacobian += log_slopes.sum(axis=0)
        return np.ascontiguousarray(positions.T), log_jacobian

    def decode(self, u: Floats, out: Floats | None = None) -> Floats:
        """The (n, d) values on the data's side."""
        x = np.empty_like(u) if out is None else out
        for group, warps in self._groups:
            x.T[group] = warp_inverse(np, warps, u.T[group])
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
            # NumPy is fastest along the longer run: down a few columns, or across many.
            block = y.T[group] if len(group) < 16 else y.take(group, axis=1).T
            first, last = self._firsts[group[0]], self._firsts[group[-1]]
            in_a_run = last - first == len(group) - 1
            places = slice(first, last + 1) if in_a_run else self._firsts[group]
            with np.errstate(over="ignore"):
                encoded.T[places] = warp_forward(np, warps, block)
        for j in self.categories:
            encoded[np.arange(len(y)), self._firsts[j] + y[:, j].astype(np.int64)] = 1.0
        return encoded

    def outside(self, y: Floats) -> Mask:
        """Which cells lie beyond the range that the model knows."""
        return (y < self._low) | (y > self._high)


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
