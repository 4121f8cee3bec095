"""A weighted sample of bounded size from any number of rows.

It is a priority sample (Duffield, Lund and Thorup 2007): the rows with the least u / weight, for a
uniform u. Here u is a hash of the row's place, so the sample does not depend on how the table is
cut into batches or shared among workers.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.data.hashing import hash_rows
from switchflow.data.rows import Rows
from switchflow.tables.table import Table, count_rows


class Reservoir:
    """Up to `size` of the `offered` rows, and beside them those that `rare` picks out."""

    def __init__(self, size: int, salt: int, rare: Callable[[Rows], Mask] | None = None) -> None:
        self.size, self.offered, self._salt, self._rare = size, 0, salt, rare
        self._held: list[Rows] = []
        self._fresh = 0

    def add(self, rows: Rows) -> bool:
        """Offer more rows, and tell whether that made the reservoir let some go."""
        self._held += [rows] if len(rows) else []
        self.offered, self._fresh = self.offered + len(rows), self._fresh + len(rows)
        if is_full := self._fresh > self.size:
            self.trim(self.priorities())
        return is_full

    def add_alike(self, columns: Table) -> None:
        """Offer the next rows of a table that has no weights."""
        places = self.offered + np.arange(count_rows(columns))
        self.add(Rows(columns, np.ones(len(places)), places))

    def merge(self, other: "Reservoir") -> None:
        self._held, self.offered = self._held + other._held, self.offered + other.offered

    @property
    def rows(self) -> Rows:
        """The rows that are held, in the table's order."""
        if len(self._held) > 1:
            rows = Rows.joined(self._held)
            self._held = [
                rows[np.argsort(rows.places)] if (np.diff(rows.places) < 0).any() else rows
            ]
        return self._held[0]

    def priorities(self) -> Floats:
        """Of each of `rows`."""
        if not self._held:
            return np.empty(0)
        uniform = (hash_rows([self.rows.places], self._salt) + 1.0) / 2.0**64
        return np.log(uniform) - np.log(self.rows.weights)

    def trim(self, rivals: Floats) -> None:
        """Let go of the rows that no sample will hold, given the priorities of all that compete."""
        if self._held and len(rivals) > self.size:
            kept = self.priorities() <= np.partition(rivals, self.size)[self.size]
            self._held = [self.rows[kept | self._rare(self.rows) if self._rare else kept]]
        self._fresh = 0

    def sample(self, most: float = np.inf, with_rare: bool = False) -> Rows:
        """Rows in the table's order, under weights of mean 1 that make them stand for all of it."""
        rows, size = self.rows, int(min(most, self.size))
        log_weights = np.log(rows.weights)
        if self.offered > size:
            priorities = self.priorities()
            drawn = priorities < (bar := np.partition(priorities, size)[size])
            log_weights[drawn] = np.maximum(log_weights[drawn], -bar)
            kept = drawn | self._rare(rows) if with_rare and self._rare else drawn
            rows, log_weights = rows[kept], log_weights[kept]
        weights = np.exp(log_weights - log_weights.max())
        return replace(rows, weights=weights / weights.mean())
