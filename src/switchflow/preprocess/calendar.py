"""The encoding of a context column of dates, times or durations."""

from dataclasses import replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.encodings.calendar import YEAR, Calendar
from switchflow.sampler.encodings.columns import Given, Number
from switchflow.tables.timescale import DAY, TimeScale

# The years before and after the rows for which the model keeps the changes of the clocks.
_YEARS_BEFORE, _YEARS_AFTER = 1, 15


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
