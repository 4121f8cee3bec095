"""What the text of a cell means as a date, a time of day or a duration."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from switchflow.tables.spelling import is_empty_number, tidy
from switchflow.tables.table import INSTANTS, Text, Times

ORDERS = ("dmy", "mdy", "ymd")
STRAY = timedelta(microseconds=2**62)
"""Stands for a cell that is neither a time nor a gap, where that is to end nothing."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: j for j, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_MONTH = rf"(?:{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d)"
_DOTTED = r"\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
# Each way to write a date, and the orders in which it may give the day, the month and the year.
_DATES = [
    (rf"\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?", ["ymd"]),
    (rf"{_DOTTED}|\d\d?[-/]\d\d?[-/]{_YEAR}", ORDERS),
    (rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}", ["dmy"]),
    (rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}", ["mdy"]),
    (r"\d{4}-(?:0[1-9]|1[0-2])", ["ym"]),
    (rf"{_MONTH}[- ]\d{{4}}", ["my"]),
]
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:{'|'.join(f'({pattern})' for pattern, _ in _DATES)})(?:$|(?:t|,? )(?=\d))"
)
_PARTS = re.compile(rf"\d+|{_MONTH}")
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?: ?([ap])\.?m\.?)?"
_ZONED_CLOCK = re.compile(rf"(?:{_CLOCK})? ?(z|utc|gmt)?(?:([+-][01]\d):?([0-5]\d)?)?")
# As pandas, Python and Excel print a duration, and then as ISO 8601 does.
_SPAN = re.compile(rf"(?:(-?\d+) days?,? ?)?(?:([+-]?){_CLOCK})?")
_ISO_SPAN = re.compile(r"(-?)p(?=.*\d[dhms])(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:([\d.]+)s)?)?")
KINDS = (*INSTANTS, "time", "duration")


class _Moment(NamedTuple):
    """A cell's value: the time since midnight, since 1970 in UTC, or just its length."""

    kind: str
    value: timedelta
    zone: str | None = None


@dataclass(frozen=True)
class TimeFormat:
    """How a column of text writes its `Times`, and the `orders` that none of its cells rule out."""

    kind: str
    zone: str | None = None
    orders: Collection[str] = ORDERS

    @classmethod
    def of(cls, cells: Collection[str], order: str | None = None) -> "TimeFormat | None":
        """The format of these distinct cells, or None unless most look like dates or times."""
        cells = [cell.lower() for cell in map(tidy, cells) if not is_empty_number(cell)]
        found = [each for cell in cells if (each := _moments(cell)) or _DATE.match(cell)]
        if 2 * len(found) <= len(cells):
            return None
        votes = Counter(order for moments in found for order in moments)
        orders = [order for order in ORDERS if votes[order] == max(votes.values(), default=0)]
        # Points go with the day first, unless the cells or the caller say otherwise.
        usual = "dmy" if any(re.search(_DOTTED, cell) for cell in cells) else None
        orders = next(([each] for each in (order, usual) if each in orders), orders)
        moments = [moments[orders[0]] for moments in found if orders[0] in moments]
        are_instants = 2 * sum(moment.kind in INSTANTS for moment in moments) >= len(moments)
        moments = [moment for moment in moments if (moment.kind in INSTANTS) == are_instants]
        kind = max((moment.kind for moment in moments), key=KINDS.index, default="date")
        return cls(kind, moments[0].zone if moments else None, orders)

    def read(self, text: Text, name: str, on_stray: Callable[[str], object] | None = None) -> Times:
        """The column's values, or a `CellError` for the first that is no date or is ambiguous.

        With `on_stray`, that is told the cause instead, and the cell is `STRAY`.
        """

        def value(cell: str) -> timedelta | None:
            try:
                return self._value(cell)
            except ValueError as error:
                if not on_stray:
                    raise
                on_stray(str(error))
                return STRAY

        spans = np.array([*text.each(value, name), None], "timedelta64[us]")[text.codes]
        is_instant = self.kind in INSTANTS
        return Times(spans.view("datetime64[us]") if is_instant else spans, self.kind, self.zone)

    def _value(self, cell: str) -> timedelta | None:
        if is_empty_number(cell := tidy(cell)):
            return None
        moments = _moments(cell.lower(), self.orders)
        found = [moments.get(order) for order in self.orders]
        if len(set(found)) > 1:
            raise ValueError(
                f"{cell!r} is an ambiguous date, as the column does not show which number is the "
                f"day and which the month; write dates as 2024-01-31, or for a table file pass "
                f"--date-order {' or '.join(self.orders)}"
            )
        moment = found[0]
        if moment is None or (moment.kind in INSTANTS) != (self.kind in INSTANTS):
            raise ValueError(
                f"{cell[:60]!r} is not a {self.kind} like the others of its column; mend it, or "
                f"fit with --encoding NAME=category if the column holds labels"
            )
        if (moment.zone is None) != (self.zone is None):
            raise ValueError(f"only some cells of the column give a time zone: see {cell!r}")
        return moment.value


def _moments(cell: str, orders: Collection[str] = ORDERS) -> dict[str, _Moment]:
    """What a tidy cell in lower case is, under each order of day, month and year that it allows."""
    found = {}
    if not (date := _DATE.match(cell)):
        with suppress(ValueError, OverflowError):
            found = dict.fromkeys(ORDERS, _span(cell))
    elif date.lastindex and (clock := _ZONED_CLOCK.fullmatch(cell, date.end())):
        parts = _PARTS.findall(date[date.lastindex])
        for fields in _DATES[date.lastindex - 1][1]:
            if (order := fields if len(fields) == 3 else "ymd") in orders:
                with suppress(ValueError, OverflowError):
                    found[order] = _instant(dict(zip(fields, parts, strict=True)), clock)
    return found


def _instant(parts: dict[str, str], clock: re.Match[str]) -> _Moment:
    year, day = int(parts["y"]), parts.get("d", "1")
    if len(parts["y"]) == 1 or len(day) > 2:
        raise ValueError
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # As POSIX's strptime does.
    month = _MONTH_NUMBERS.get(parts["m"][:3]) or int(parts["m"])
    time, (utc, hours, minutes) = _clock(*clock.groups()[:4]), clock.groups()[4:]
    zone = f"{hours}:{minutes or '00'}" if hours else utc and "UTC"
    offset = (
        timedelta(hours=int(hours), minutes=int(hours[0] + (minutes or "0"))) if hours else None
    )
    value = datetime(year, month, int(day)) - datetime(1970, 1, 1) + time - (offset or timedelta())
    return _Moment("timestamp" if time or zone else "date", value, zone)


def _span(cell: str) -> _Moment:
    if iso := _ISO_SPAN.fullmatch(cell):
        days, hours, minutes, seconds = (float(iso[1] + (part or "0")) for part in iso.groups()[1:])
        return _Moment("duration", timedelta(days, seconds, hours=hours, minutes=minutes))
    if not cell or not (span := _SPAN.fullmatch(cell)):
        raise ValueError
    time = _clock(*span.groups()[2:])
    value = timedelta(int(span[1] or 0)) + (-time if span[2] == "-" else time)
    return _Moment("duration" if span[1] or span[2] or time.days else "time", value)


def _clock(hour: str | None, minute: str | None, second: str | None, half: str | None) -> timedelta:
    hours = int(hour or 0) % 12 + 12 * (half == "p") if half else int(hour or 0)
    seconds = float((second or "0").replace(",", "."))
    return timedelta(hours=hours, minutes=int(minute or 0), seconds=seconds)
