"""The first pass over a table: its counts, its fingerprint, and a reservoir sample."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.data.arguments import Roles
from switchflow.data.hashing import hash_rows
from switchflow.data.options import MAX_CATEGORIES, MAX_POINT_MASSES, MIN_ROWS
from switchflow.data.reservoir import Reservoir
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.tables.table import DataWarning, Text, describe_gaps, is_empty
from switchflow.workers import ProcessGroup

SAMPLE_ROWS = 2**15, 2**17
"""The least and the most rows in the sample. The more columns, the fewer."""
_SAMPLE_CELLS = 2**23


class Statistics:
    """What is known of the rows read so far.

    Attributes:
        read: The rows read.
        shares: By worker, those of them that are usable and have some weight.
        gaps: By column, the empty or infinite cells for which rows were left out.
        context_gaps: By column, the empty cells of the rows that were kept.
        fingerprint: Changes with any value, weight or place of those rows.
    """

    def __init__(self, roles: Roles, salt: int) -> None:
        size = int(np.clip(_SAMPLE_CELLS // len(roles.targets + roles.givens), *SAMPLE_ROWS))
        self.reservoir = Reservoir(size, salt, partial(_rare, roles.targets))
        self.read, self.fingerprint, self.shares, self.gaps = 0, 0, [0], Counter[str]()
        self.context_gaps = Counter[str]()
        # Of the weights and of their squares, which may overflow.
        self._log_sums = np.full(2, -np.inf)

    @classmethod
    def of(cls, source: TableSource, salt: int, group: ProcessGroup) -> "Statistics":
        """One pass over the table, which the workers share."""
        own = cls(source.roles, salt)
        # Together the workers send one sample, however many they are.
        own.reservoir.trim(np.concatenate(group.all_gather(lambda: own._read(source, group))))
        whole, *others = group.all_gather(lambda: own)
        for other in others:
            whole.reservoir.merge(other.reservoir)
            whole._count(other.read, other.gaps, other.fingerprint, other._log_sums)
            whole.shares += other.shares
            whole.context_gaps += other.context_gaps
        return whole

    @property
    def rows(self) -> int:
        return self.reservoir.offered

    @property
    def is_whole(self) -> bool:
        """Whether the sample is the table."""
        return self.rows <= self.reservoir.size

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would tell as much."""
        return float(f"{np.exp(2 * self._log_sums[0] - self._log_sums[1]):.10g}")

    @property
    def label_counts(self) -> list[int]:
        """For each column, its labels so far, or 1 if it holds numbers."""
        columns = self.reservoir.rows.columns.values()
        return [max(len(c.in_use()), 1) if isinstance(c, Text) else 1 for c in columns]

    def normalised(self, weights: Floats) -> Floats:
        """Some of the table's weights, on the scale where all of them have mean 1."""
        return np.exp(np.log(weights) - self._log_sums[0] + np.log(self.rows))

    def account(self, names: list[str], warn: bool = True) -> dict[str, Any]:
        """The rows used and left out, for a model's record; or an error if too few are left."""
        gaps = {name: self.gaps[name] for name in names if name in self.gaps}
        dropped, effective = self.read - self.rows, self.effective_rows if self.rows else 0.0
        if self.rows < MIN_ROWS:
            cause = f"; {describe_gaps(gaps)}" if gaps else ""
            raise ValueError(f"fitting needs {MIN_ROWS} complete rows, but has {self.rows}{cause}")
        if gaps and warn:
            message = f"{dropped} of {self.read} rows were left out; {describe_gaps(gaps)}"
            warnings.warn(message, DataWarning, stacklevel=3)
        if effective < MIN_ROWS:
            raise ValueError(
                f"the weights leave {effective:.3g} effective rows; fitting needs {MIN_ROWS}"
            )
        counts = {"rows": self.rows, "effective_rows": effective, "dropped_rows": dropped}
        return counts | {"empty_cells": gaps}

    def _read(self, source: TableSource, group: ProcessGroup) -> Floats:
        with group.progress("Reading") as advance:
            for rows, read, gaps in source.parts(group):
                hashes = hash_rows([rows.places, rows.weights, *rows.columns.values()])
                self._count(read, gaps, int(hashes.sum()), _log_sums(rows.weights))
                for name in source.roles.givens:
                    self.context_gaps[name] += int(np.count_nonzero(is_empty(rows.columns[name])))
                advance(read)
                # Choosing the encodings will refuse such a table, and says why.
                if self.reservoir.add(rows) and max(self.label_counts) > MAX_CATEGORIES:
                    break
        self.shares = [self.rows]
        return self.reservoir.priorities()

    def _count(self, read: int, gaps: Mapping[str, int], fingerprint: int, sums: Floats) -> None:
        self.read, self.fingerprint = self.read + read, (self.fingerprint + fingerprint) % 2**64
        self.gaps.update(gaps)
        self._log_sums = np.logaddexp(self._log_sums, sums)


def _log_sums(weights: Floats) -> Floats:
    if not len(weights):
        return np.full(2, -np.inf)
    scaled = weights / (peak := weights.max())
    return np.log([scaled.sum(), scaled @ scaled]) + np.log(peak) * np.array([1, 2])


def _rare(targets: list[str], rows: Rows) -> Mask:
    """The first row with each thing that a random sample could miss and an encoding must know."""
    rare = np.zeros(len(rows), dtype=bool)
    for name, column in rows.columns.items():
        if isinstance(column, Text):
            rare[np.unique(column.codes, return_index=True)[1]] = True
            continue
        # These are the first gap, if there is one.
        rare[ends := [column.argmin(), column.argmax()]] = True
        if np.isnan(column[ends[0]]) and not np.isnan(column).all():
            rare[[np.nanargmin(column), np.nanargmax(column)]] = True
        if name in targets:
            # The values with the least hashes: all if they are few, and otherwise a fair few.
            hashes = hash_rows([column])
            ordered = np.sort(hashes)
            distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
            chosen = np.flatnonzero(hashes <= distinct[: MAX_POINT_MASSES + 1][-1])
            rare[chosen[np.unique(hashes[chosen], return_index=True)[1]]] = True
    return rare
