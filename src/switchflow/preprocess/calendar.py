"""The encoding of a context column of dates, times or durations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from switchflow.arrays import Floats, Integers
from switchflow.data.groups.sample import Sample
from switchflow.sampler.encodings.calendar import Calendar
from switchflow.sampler.encodings.columns import Given, Number
from switchflow.tables.table import Table, as_numbers
from switchflow.tables.timescale import DAY, YEAR, TimeScale

# The years before and after the rows for which the model keeps the changes of the clocks.
_YEARS_BEFORE, _YEARS_AFTER = 1, 15
_LEAST_WEEKS = 12
_FALSE_WEEKS = 0.01


def with_cycles(number: Any, values: Floats, time: TimeScale) -> Given:
    """The column's encoding as a `number`, with each cycle that its values go round."""
    if time.kind == "duration" or not isinstance(number, Number):
        return replace(number, time=time)
    low, high = number.low, number.high
    clock = time.clock(low - _YEARS_BEFORE * YEAR * DAY, high + _YEARS_AFTER * YEAR * DAY)
    trend = number.bijections if time.is_instant else ()
    column = Calendar(number.name, low, high, trend, (), *clock, time=time)
    days = column.local_days(np, np.unique(values[np.isfinite(values)]))
    dates = np.unique(np.floor(days))
    is_met = {
        "day": np.ptp(days % 1) > 1e-7 or not trend,
        # The weekdays of monthly rows are noise, by which a network could know them.
        "week": np.ptp(dates) >= 13 and np.median(np.diff(dates)) < 7,
        "year": np.ptp(dates) >= 0.9 * YEAR and np.median(np.diff(dates)) < YEAR / 2,
    }
    cycles = tuple(name for name, met in is_met.items() if met)
    return replace(column, cycles=cycles) if cycles else replace(number, time=time)


def without_idle_week(column: Given, table: Table, targets: Sequence[str]) -> Given:
    """The column without its weekday, if many weeks show no weekly pattern.

    Where the rows of a day are alike, a weekday that says nothing still tells the network the day.
    """
    if not (isinstance(column, Calendar) and "week" in column.cycles):
        return column
    days = column.local_days(np, as_numbers(table[column.name], column.name))
    known, sample = np.isfinite(days), Sample(table, targets)
    # Quarters of a day, from a Monday.
    weeks, cells = np.divmod(np.floor(4 * (days[known] + 3)).astype(np.int64), 28)
    numbers, weeks = np.unique(weeks, return_inverse=True)
    if len(numbers) < _LEAST_WEEKS or not sample.targets:
        return column
    residuals = sample.residuals()[:, known]
    chances = [_chance(own, 28 * weeks + cells, len(numbers)) for own in residuals]
    if min(chances) * len(chances) < _FALSE_WEEKS:
        return column
    return replace(column, cycles=tuple(name for name in column.cycles if name != "week"))


def _chance(residuals: Floats, cells: Integers, weeks: int) -> float:
    """The p-value of the quarter of a weekday, or of the weekend, that differs most from its week.

    These are t-tests in which each week counts once.
    """
    sums, counts = (np.bincount(cells, w, 28 * weeks).reshape(-1, 7, 4) for w in (residuals, None))
    usual = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(1)
    excess = sums - counts * usual
    weekend = excess[:, 5:].sum(axis=1)
    tested = np.column_stack([excess.reshape(weeks, -1), weekend, weekend.sum(axis=1)])
    t = abs(tested.mean(axis=0)) * weeks**0.5 / (tested.std(axis=0, ddof=1) + 1e-9)
    return float(2 * special.stdtr(weeks - 1, -t.max()) * tested.shape[1])
