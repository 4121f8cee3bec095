"""A date or a time in the context: how late it is, and its place in the day, week and year."""

from dataclasses import dataclass, field
from typing import Any

from switchflow.sampler.encodings.bijections import Array, Bijection, chain_forward
from switchflow.sampler.encodings.columns import Category, Given
from switchflow.sampler.encodings.folds import remainder
from switchflow.sampler.encodings.periodic import PeriodicNumber
from switchflow.tables.timescale import DAY, YEAR, TimeScale

_WEEK = Category("week", ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"))
# Each cycle's inputs, from days since 1970: two harmonics, or the day of the week.
CYCLES: dict[str, list[Given]] = {
    "day": [PeriodicNumber("day", 0.0, 1 / k) for k in (1, 2)],
    "week": [_WEEK],
    "year": [PeriodicNumber("year", 0.0, YEAR / k) for k in (1, 2)],
}


@dataclass(frozen=True)
class Calendar(Given):
    """A column of dates, timestamps or times of day.

    Attributes:
        trend: The bijections that make one input of the number itself. Without them there is none.
        cycles: Names in `CYCLES`, which follow the local clock.
        changes: When the clocks change, in seconds since 1970.
        offsets: Of the local clock from UTC in seconds: at first, and after each change.
    """

    name: str
    low: float
    high: float
    trend: tuple[Bijection, ...]
    cycles: tuple[str, ...]
    changes: tuple[float, ...]
    offsets: tuple[float, ...]
    time: TimeScale = field(kw_only=True)

    bijections, labels = (), ()

    def __post_init__(self) -> None:
        if len(self.offsets) != len(self.changes) + 1 or not CYCLES.keys() >= set(self.cycles):
            raise ValueError(f"the clock or the cycles of {self.name!r} are not such")

    @property
    def width(self) -> int:
        return bool(self.trend) + sum(part.width for name in self.cycles for part in CYCLES[name])

    def local_days(self, xp: Any, values: Array) -> Array:
        """Days since 1970 by the local clock."""
        offset = xp.zeros_like(values) + self.offsets[0]
        for change, after in zip(self.changes, self.offsets[1:], strict=True):
            offset = xp.where(values >= change, after, offset)
        return (values * self.time.unit + offset) / DAY

    def expand(self, xp: Any, values: Array) -> list[Array]:
        days = self.local_days(xp, values)
        blocks = [chain_forward(xp, self.trend, values)] if self.trend else []
        for part in (part for name in self.cycles for part in CYCLES[name]):
            blocks += part.expand(xp, _weekday(xp, days) if part is _WEEK else days)
        return blocks

    def describe(self) -> str:
        cycles = f"with the time of {', '.join(self.cycles)}, " * bool(self.cycles)
        return cycles + self.describe_range()


def _weekday(xp: Any, days: Array) -> Array:
    """From 0 for Monday. 1970 began on a Thursday."""
    return xp.round(remainder(xp, xp.round(days - (0.5 - 1e-9)), 7.0)) + 3
