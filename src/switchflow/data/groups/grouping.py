"""The groups of a table's rows, as the caller gave them or as a sample shows them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.groups.neighbours import Likeness, count_runs, find_likeness
from switchflow.data.groups.sample import FEW_LEVELS, Sample, point_masses
from switchflow.data.groups.shared import joint_codes, shared_columns
from switchflow.data.groups.stretches import find_stretches
from switchflow.data.hashing import Hashes, hash_rows
from switchflow.data.rows import Rows
from switchflow.tables.table import CellError, Column, Text, Times, as_numbers, is_empty, listed
from switchflow.tables.timescale import TimeScale

GROUP = "\0group"
"""The column of `Rows` that holds the groups which the caller gave."""

# A column is slow if it keeps its value from one row to the next this often, beyond chance.
_SLOW = 0.6


def group_column(columns: Mapping[str, Column | Times]) -> Floats:
    """One number for each combination of the columns that name a row's group."""
    cells: list[Any] = []
    for name, column in columns.items():
        empty = np.isnat(column.values) if isinstance(column, Times) else is_empty(column)
        if empty.any():
            raise CellError(int(empty.argmax()), name, "the group is empty")
        cells.append(column.values.view(np.int64) if isinstance(column, Times) else column)
    return (hash_rows(cells) >> np.uint64(11)).astype(np.float64)


@dataclass(frozen=True)
class Grouping:
    """The groups of a sample, and a rule that places the rest of the table's rows in them.

    Attributes:
        shared: The columns whose values stay together; `GROUP` for the caller's.
        masses: The hashes of those values that are point masses, and keep nothing together.
        lag: The distance between rows that are most alike, if groups are runs of neighbours.
        places: Of the sample's rows.
        keys: Of the same: their shared values, or their places where there are none.
        groups: Of the same.
        period: If groups take turns row by row, how many they are.
        label: A category of the context that tells the caller's groups apart, if there is one.
        starts: If groups are stretches of time, the values of the shared column that begin one.
    """

    shared: tuple[str, ...]
    masses: Hashes
    lag: int | None
    places: Integers
    keys: Hashes
    groups: Hashes
    period: int | None = None
    label: str | None = None
    starts: Floats | None = None

    @property
    def count(self) -> int:
        """The groups in the sample."""
        return len(np.unique(self.groups))

    @property
    def is_given(self) -> bool:
        return self.shared == (GROUP,)

    def of(self, rows: Rows) -> Hashes:
        """The group of any rows of the table."""
        if self.period:
            return self._nearest(rows)
        if self.starts is not None:
            return _stretch_of(rows, self.shared[0], self.starts)
        keys = _keys(rows, self.shared, self.masses)
        if self.lag is None:
            return keys
        known, firsts = np.unique(self.keys, return_index=True)
        alike = firsts.take(known.searchsorted(keys), mode="clip")
        return np.where(self.keys[alike] == keys, self.groups[alike], self._nearest(rows))

    def _nearest(self, rows: Rows) -> Hashes:
        return self.groups.take(self.places.searchsorted(rows.places), mode="clip")

    def once(self, rows: Rows, values: Floats) -> Floats:
        """A column of `rows`, with each value that stays put within a group counted once.

        A column whose repeats have nothing to do with the groups, such as a count, is left whole.
        """
        groups, within = self.of(rows), len(rows) if self.lag is None else self.lag
        fresh = ~_repeats(values, groups, within)
        by_chance = ~_repeats(np.random.default_rng(0).permutation(values), groups, within)
        return values[fresh] if fresh.sum() < 0.9 * by_chance.sum() else values

    def describe(self) -> str:
        """The groups in words, such as "24 runs of neighbouring rows"."""
        if self.is_given:
            return f"{self.count:,} groups"
        if self.period:
            return f"{self.count:,} groups that take turns row by row"
        if self.starts is not None:
            return f"{self.count:,} stretches of {listed(self.shared)}"
        if self.lag is None:
            return f"{self.count:,} groups that share their {listed(self.shared, 6)}"
        return f"{self.count:,} runs of neighbouring rows"


def find_groups(
    rows: Rows, targets: Sequence[str], times: Mapping[str, TimeScale] | None = None
) -> Grouping | None:
    """The groups that the caller gave, or those that the rows show; None for independent rows.

    Args:
        rows: A sample in the table's order. Cells may be empty.
        targets: The columns to be drawn, which may be all. Rows depend on each other if they are
            alike in these beyond what the other columns explain.
        times: The scale of each column of dates or times.
    """
    found = _in_table_order(rows, targets)
    # Subjects stay whole, whatever the dates of their rows.
    if found and found.lag is None and not set(found.shared) & set(times or ()):
        return found
    for name, time in (times or {}).items():
        is_clock = time.is_instant and name in rows.columns and name not in targets
        if is_clock and (starts := find_stretches(rows, targets, name, time)) is not None:
            groups = _stretch_of(rows, name, starts)
            return Grouping((name,), groups[:0], 1, rows.places, groups, groups, starts=starts)
    return found


def _stretch_of(rows: Rows, name: str, starts: Floats) -> Hashes:
    """Rows without a time are dealt out among the stretches."""
    instants = as_numbers(rows.columns[name], name)
    dealt, own = rows.places % (len(starts) + 1), starts.searchsorted(instants, side="right")
    return np.where(np.isnan(instants), dealt, own).astype(np.uint64)


def _in_table_order(rows: Rows, targets: Sequence[str]) -> Grouping | None:
    no_masses = np.empty(0, np.uint64)
    if GROUP in rows.columns:
        keys = _keys(rows, [GROUP], no_masses)
        return Grouping(
            (GROUP,), no_masses, None, rows.places, keys, keys, label=_label(rows, targets, keys)
        )
    sample = Sample(rows.columns, targets)
    if not sample.targets:
        return None
    shared, likeness = shared_columns(sample), find_likeness(sample)
    if likeness and (not shared or likeness.crosses(joint_codes(sample, shared))):
        shared = _slow_columns(sample) or shared
    if not (shared or likeness):
        return None
    values, codes = np.unique(_keys(rows, shared, no_masses), return_inverse=True)
    masses = values[point_masses(codes)]
    groups = keys = _keys(rows, shared, masses)
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    lag = period = None
    if likeness and not shared and _take_turns(sample, likeness):
        # The lag counts usable rows, and places also count files and rows that were left out.
        period, groups = likeness.lag, (np.arange(len(rows)) % likeness.lag).astype(np.uint64)
    elif likeness and (not shared or likeness.crosses(codes)):
        runs = min(count_runs(len(rows), likeness), len(firsts))
        turn = firsts.argsort().argsort()[codes]
        lag, groups = likeness.lag, (turn * runs // len(firsts)).astype(np.uint64)
    # With the group as a category, new rows can only be of the same groups.
    if _label(rows, targets, groups):
        return None
    return Grouping(tuple(shared), masses, lag, rows.places, keys, groups, period)


def _keys(rows: Rows, shared: Sequence[str], masses: Hashes) -> Hashes:
    if not shared:
        return hash_rows([rows.places])
    keys = _hashed(rows.columns[name] for name in shared)
    if (alone := np.isin(keys, masses)).any():
        keys[alone] = hash_rows([rows.places[alone]])
    return keys


def _hashed(columns: Iterable[Column]) -> Hashes:
    # NaN has many spellings in bits.
    return hash_rows(
        c if isinstance(c, Text) else np.where(np.isnan(c), np.inf, c) for c in columns
    )


def _slow_columns(sample: Sample) -> list[str]:
    """The numeric context that marks out stretches of rows, as month and day do in hourly data.

    Stretches with the same values, such as one day at two stations, must then stay together.
    """
    slow = []
    for name in sample.context:
        column = sample.columns[name]
        chance = np.square(column.counts / sample.rows).sum()
        if not column.is_text and np.mean(np.diff(column.codes) == 0) > chance + _SLOW * (
            1 - chance
        ):
            slow.append(name)
    if not slow:
        return []
    codes = joint_codes(sample, slow)
    # A few values that recur all through the table, as months do over the years, mark out nothing.
    return slow if 1 / np.square(np.bincount(codes) / sample.rows).sum() > 1.5 * FEW_LEVELS else []


def _take_turns(sample: Sample, likeness: Likeness) -> bool:
    """Whether the table goes round its subjects again and again, as a panel sorted by time does.

    A context column that goes round in step, as the hour does, is a cycle and no subject.
    """
    lag, context = likeness.lag, (sample.columns[name] for name in sample.context)
    return (
        lag > FEW_LEVELS
        and likeness.lasts
        and not any(
            len(c.values) == lag and (c.codes[lag:] == c.codes[:-lag]).all() for c in context
        )
    )


def _label(rows: Rows, targets: Sequence[str], groups: Hashes) -> str | None:
    """A category of the context whose labels mostly lie in one group each."""
    for name, column in rows.columns.items():
        if isinstance(column, Text) and name not in targets:
            pairs = hash_rows([column.codes, groups])
            _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
            largest = np.zeros(len(column.labels) + 1, np.int64)
            np.maximum.at(largest, column.codes[firsts], counts)
            if largest.sum() > 0.75 * len(rows) and np.count_nonzero(largest) > 1:
                return name
    return None


def _repeats(values: Floats, groups: Hashes, within: int) -> Mask:
    """The rows whose value was met in their group at most `within` rows before."""
    order = np.lexsort((values, groups))
    same = (np.diff(values[order]) == 0) & (np.diff(groups[order]) == 0)
    repeats = np.zeros(len(values), dtype=bool)
    repeats[order[1:]] = same & (np.diff(order) <= within)
    return repeats
