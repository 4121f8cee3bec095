"""Dates, times and durations as the numbers that a model works on, and back."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from switchflow.arrays import Floats
from switchflow.tables.dates import STRAY, TimeFormat
from switchflow.tables.table import INSTANTS, CellError, Text, Times, as_array

DAY = 86_400
"""In seconds."""
YEAR = 365.2425
"""In days."""

_MICRO = 1_000_000
# From the year 1 to 9999, which Python's own dates span.
_EARLIEST, _LATEST = -719_160 * DAY, 2_932_894 * DAY
# No zone changed its clocks before 1840, and none has said what it will do after 2100.
_KNOWN_CHANGES = -47_500 * DAY, 47_500 * DAY
# Cells that show how a column writes its dates, and whether it holds dates at all.
_SURVEYED_LABELS, _GLANCED_LABELS = 5_000, 50


def with_times(column: Any, name: str, on_stray: Callable[[str], object] | None = None) -> Any:
    """A column of text as `Times`, if most of its cells are such. Any other column as it is."""
    if not isinstance(column, Text):
        return column
    glanced, surveyed = (
        column.labels[:: 1 + len(column.labels) // n] for n in (_GLANCED_LABELS, _SURVEYED_LABELS)
    )
    if not (TimeFormat.of(glanced) and (found := TimeFormat.of(surveyed))):
        return column
    if len(column.labels) < _SURVEYED_LABELS or on_stray:
        return found.read(column, name, on_stray)
    from switchflow.tables.arrow import from_column
    from switchflow.tables.meaning import Dates

    return Dates(name, found, ()).read(from_column(column), typed=False)


@dataclass(frozen=True)
class TimeScale:
    """The `kind` and `zone` of a column of `Times`, and so what its numbers count.

    A date is days since 1970, and a timestamp seconds since then, in UTC if it has a zone. A time
    of day is seconds since midnight, and a duration seconds.
    """

    kind: str
    zone: str | None = None

    @property
    def is_instant(self) -> bool:
        return self.kind in INSTANTS

    @property
    def unit(self) -> int:
        """In seconds."""
        return DAY if self.kind == "date" else 1

    def numbers(
        self, column: Any, name: str, on_stray: Callable[[str], object] | None = None
    ) -> Floats:
        """`Times` or their text on this scale, and numbers as they are.

        A timestamp without a zone is taken as local. A cell that is no such time is an error, or
        is infinite if `on_stray` is told why.
        """
        column = with_times(column, name, on_stray)
        if isinstance(column, Text):
            column = TimeFormat(self.kind, self.zone).read(column, name, on_stray)
        if not isinstance(column, Times):
            return column
        if (column.kind in INSTANTS) != self.is_instant:
            raise ValueError(f"column {name!r} must hold {self.kind}s, not {column.kind}s")
        if column.zone and not self.zone:
            problem = "it has a time zone, and the model's column has none: give the local time"
            raise CellError(0, name, problem)
        ticks = column.values.view(np.int64)
        seconds = np.where(np.isnat(column.values), np.nan, ticks / _MICRO)
        seconds[ticks == STRAY // timedelta(microseconds=1)] = np.inf
        if self.zone and not column.zone and len(known := seconds[np.isfinite(seconds)]):
            changes, offsets = map(np.array, self.clock(known.min() - DAY, known.max() + DAY))
            seconds -= offsets[np.searchsorted(changes + offsets[1:], seconds, side="right")]
        return seconds / self.unit

    def times(self, values: Floats) -> Times:
        """The inverse of `numbers`."""
        seconds = np.round(values) * DAY if self.kind == "date" else values
        spans = _spans(np.clip(seconds, _EARLIEST, _LATEST))
        if self.kind == "time":
            spans %= np.timedelta64(1, "D")
        return Times(spans.view("M8[us]") if self.is_instant else spans, self.kind, self.zone)

    def spans(self, values: Floats) -> Times:
        """Differences of the numbers, as durations."""
        return Times(_spans(np.minimum(values * self.unit, _LATEST)), "duration")

    def show(self, value: float) -> str:
        """One number as a time, to the second unless it is a short duration."""
        if np.isinf(value):
            return str(value)
        if self.kind == "duration" and abs(value) < 60:
            return f"{value:.4g} s"
        if not self.is_instant:
            return "-" * bool(value < 0) + str(timedelta(seconds=round(min(abs(value), _LATEST))))
        return str(as_array(self.times(np.round([value]))).item()).removesuffix(" 00:00:00")

    def describe(self) -> str:
        """What the numbers count."""
        start = " since 1970" if self.is_instant else " since midnight" * (self.kind == "time")
        zone = f" in {self.zone}" if self.zone else ""
        return f"{self.kind}s{zone}, as {'days' if self.unit > 1 else 'seconds'}{start}"

    @property
    def tzinfo(self) -> tzinfo | None:
        if self.zone and self.zone[0] in "+-":
            return datetime.strptime(self.zone, "%z").tzinfo
        return ZoneInfo(self.zone) if self.zone else None

    def clock(self, start: float, stop: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """When the zone's clocks change between two instants, and its offsets around those."""
        if not (zone := self.tzinfo):
            return (), (0.0,)

        def offset(second: int) -> float:
            return (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds()

        first, last = np.clip([start, stop], *_KNOWN_CHANGES).astype(np.int64).tolist()
        changes, offsets = [], [offset(first)]
        for day in range(first + DAY, last + DAY, DAY):
            if (now := offset(day)) != offsets[-1]:
                seconds = range(day - DAY, day + 1)
                changes.append(seconds[bisect_left(seconds, 1, key=lambda s: offset(s) == now)])
                offsets.append(now)
        return tuple(map(float, changes)), tuple(offsets)


def _spans(seconds: Floats) -> np.ndarray:
    ticks = np.round(np.nan_to_num(seconds) * _MICRO).astype("m8[us]")
    return np.where(np.isnan(seconds), np.timedelta64("NaT", "us"), ticks)
