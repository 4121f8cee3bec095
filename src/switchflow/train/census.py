"""The first pass over a table: its counts, its fingerprint, and a sample of bounded size.

The sample is a priority sample: the rows with the least u / weight, for a uniform u. Here u is a
hash of the row's place, so the sample does not depend on how the table is cut into blocks or shared
among workers.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.tables.table import Text
from switchflow.train.columns.options import MAX_CATEGORIES
from switchflow.train.columns.repeats import MAX_POINT_MASSES
from switchflow.train.hashing import hash_rows
from switchflow.train.rows import Rows
from switchflow.train.sources import Part, Source
from switchflow.train.team import Team

SAMPLE_ROWS = 2**15, 2**17
"""The least and the most rows in the sample. The more columns, the fewer."""
_SAMPLE_CELLS = 2**23


class Census:
    """What is known of the rows read so far.

    Attributes:
        read: The rows read.
        rows: Those of them that are complete and have some weight.
        gaps: The empty cells by column.
        fingerprint: Changes with any value, weight or place of those rows.
        size: The most rows that a sample holds.
    """

    def __init__(self, columns: int, salt: int) -> None:
        self.size, self._salt = int(np.clip(_SAMPLE_CELLS // columns, *SAMPLE_ROWS)), salt
        self.read = self.rows = self.fingerprint = 0
        self.gaps: Counter[str] = Counter()
        # Of the weights and of their squares, which may overflow.
        self._log_sums = np.full(2, -np.inf)
        self._held: list[Rows] = []
        self._fresh, self._has_too_many_labels = 0, False

    @classmethod
    def take(cls, source: Source, salt: int, team: Team) -> tuple["Census", int]:
        """The census of the whole table, and the complete rows in this worker's share."""
        own = cls(len(source.targets + source.givens), salt)
        priorities = np.concatenate(team.each(lambda: own._read(source, team)))
        if team.size == 1:
            return own, own.rows
        # Together the workers send one sample, however many they are.
        own._thin(_least(priorities, own.size + 1))
        whole = cls(len(source.targets + source.givens), salt)
        for census in team.each(lambda: own):
            whole._merge(census)
        return whole, own.rows

    @property
    def is_whole(self) -> bool:
        """Whether the sample is the table."""
        return self.rows <= self.size

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would tell as much."""
        if self.is_whole:
            return float(self.rows / np.mean(_with_mean_one(np.log(self._pool().weights)) ** 2))
        return float(f"{np.exp(2 * self._log_sums[0] - self._log_sums[1]):.10g}")

    def normalised(self, weights: Floats) -> Floats:
        """Some of the table's weights, on the scale where all of them have mean 1."""
        return np.exp(np.log(weights) - self._log_sums[0] + np.log(self.rows))

    @property
    def context_width(self) -> int:
        """The context's columns, once each category counts as one."""
        columns = self._pool().y.values()
        return sum(len(np.unique(c.codes)) if isinstance(c, Text) else 1 for c in columns)

    def sample(self, most: int, with_rare: bool = False) -> Rows:
        """Rows in the table's order, under weights of mean 1 that make them stand for all of it.

        `with_rare` adds each column's extremes, every category, and a target's few levels.
        """
        rows, most = self._pool(), min(most, self.size)
        log_weights = np.log(rows.weights)
        if self.rows > most:
            priorities = self._priorities(rows)
            drawn = priorities < (bar := _least(priorities, most + 1))
            log_weights[drawn] = np.maximum(log_weights[drawn], -bar)
            kept = drawn | _rare(rows) if with_rare else drawn
            rows, log_weights = rows[kept], log_weights[kept]
        return replace(rows, weights=_with_mean_one(log_weights))

    def _read(self, source: Source, team: Team) -> Floats:
        with team.progress("Reading") as advance:
            for part in source.parts(team):
                self._add(part)
                advance(part.read)
                # Choosing the encodings will refuse the table, and says why.
                if self._has_too_many_labels:
                    break
        if self.rows > self.size:
            self._thin()
        return self._priorities(self._pool()) if self._held else np.empty(0)

    def _add(self, part: Part) -> None:
        rows = part.rows
        self.read, self.rows = self.read + part.read, self.rows + len(rows)
        self.gaps.update(part.gaps)
        if not len(rows):
            return
        hashes = hash_rows([rows.places, rows.weights, *rows.x.values(), *rows.y.values()])
        self.fingerprint = (self.fingerprint + int(hashes.sum())) % 2**64
        scaled = rows.weights / (peak := rows.weights.max())
        log_sums = np.log([scaled.sum(), scaled @ scaled]) + np.log(peak) * np.array([1, 2])
        self._log_sums = np.logaddexp(self._log_sums, log_sums)
        self._held.append(rows)
        self._fresh += len(rows)
        if self._fresh > self.size:
            self._thin()

    def _merge(self, other: "Census") -> None:
        self.read, self.rows = self.read + other.read, self.rows + other.rows
        self.gaps.update(other.gaps)
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        self._log_sums = np.logaddexp(self._log_sums, other._log_sums)
        self._held += other._held

    def _pool(self) -> Rows:
        """The rows that are held, in the table's order."""
        if len(self._held) > 1:
            self._held = [rows := Rows.joined(self._held)]
            if (np.diff(rows.places) < 0).any():
                self._held = [rows[np.argsort(rows.places)]]
        return self._held[0]

    def _thin(self, bar: float | None = None) -> None:
        """Let go of the rows that no sample will hold."""
        if not self._held:
            return
        priorities = self._priorities(rows := self._pool())
        bar = _least(priorities, self.size + 1) if bar is None else bar
        rows = rows[(priorities <= bar) | _rare(rows)]
        self._held, self._fresh = [rows], 0
        labels = (len(np.unique(c.codes)) for c in rows.y.values() if isinstance(c, Text))
        self._has_too_many_labels = max(labels, default=0) > MAX_CATEGORIES

    def _priorities(self, rows: Rows) -> Floats:
        uniform = (hash_rows([rows.places], self._salt) + 1.0) / 2.0**64
        return np.log(uniform) - np.log(rows.weights)


def _least(values: Floats, count: int) -> float:
    """The `count`-th smallest value, or infinity if there are fewer."""
    return float(np.partition(values, count - 1)[count - 1]) if count <= len(values) else np.inf


def _with_mean_one(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.mean()


def _rare(rows: Rows) -> Mask:
    """The first row with each thing that a random sample could miss and an encoding must know."""
    rare = np.zeros(len(rows), dtype=bool)
    for name, column in (rows.x | rows.y).items():
        if isinstance(column, Text):
            rare[np.unique(column.codes, return_index=True)[1]] = True
            continue
        rare[[column.argmin(), column.argmax()]] = True
        if name in rows.x:
            # The values with the least hashes: all if they are few, and otherwise a fair few.
            hashes = hash_rows([column])
            ordered = np.sort(hashes)
            distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
            chosen = np.flatnonzero(hashes <= distinct[: MAX_POINT_MASSES + 1][-1])
            rare[chosen[np.unique(hashes[chosen], return_index=True)[1]]] = True
    return rare
