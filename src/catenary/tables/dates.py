"""Dates and times of day as people write them, as seconds since 1970 or since midnight."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

import numpy as np

from catenary.tables.columns import Column, Floats, Mask, plain_time
from catenary.tables.hints import DateOrder, option

DAY = 86_400.0
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_EPOCH = datetime(1970, 1, 1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_CLOCK = re.compile(
    r"(\d\d?|\d{3,5}(?=:\d\d:))(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|\.(\d\d)\.(\d\d)|(?= ?[ap]))"
    r" ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d))?"
)
_ZONE = re.compile(r"(:\d\d|\d ?[ap]\.?m).*(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}([-/., ]{{1,2}}){_PART}"
    rf"(?:[-/., ]{{1,2}}{_PART})?(?:(?:,? (?:at )?|t)(\d.*))?"
)

Readings = tuple[float, ...]  # one for each of ORDERS, NaN where that order is impossible
_NOT_A_DATE: Readings = (np.nan,) * 3


def from_serial(days: Floats | float) -> Floats:
    """Seconds since 1970 for a spreadsheet's count of days, or NaN outside 1968 to 2064."""
    return np.where((days >= 25_000) & (days < 60_000), np.round((days - 25_569) * DAY), np.nan)


def has_zone(value: object) -> bool:
    """Whether a date or a time of day says which time zone it is in."""
    return bool(_ZONE.search(value) if isinstance(value, str) else getattr(value, "tzinfo", None))


def zoned_values(column: Column) -> Mask:
    """Which of a column's dates or times have a zone."""
    if column.codes is None:
        return np.full(len(column.values), column.zoned)
    return np.array([has_zone(value) for value in column.values], bool)


def spell_time(value: object) -> float:
    """Seconds since midnight, or NaN if the cell is no time of day."""
    if isinstance(value, time):
        value = value.isoformat()
    match = _CLOCK.fullmatch(" ".join(value.lower().split())) if isinstance(value, str) else None
    if not match:
        return np.nan
    hour, minute = int(match[1]), int(match[2] or match[4] or 0)
    second = float((match[3] or match[5] or "0").replace(",", "."))
    if minute > 59 or second >= 61 or (match[6] and hour > 12):
        return np.nan
    if match[6]:
        hour = hour % 12 + 12 * (match[6] == "p")
    if match[7]:
        hour, minute = hour - int(match[7]), minute - int(match[7][0] + match[8])
    return 3600.0 * hour + 60 * minute + second


def spell_date(value: object) -> Readings:
    """Read one cell in each order of day, month and year. Times with a zone become UTC."""
    if isinstance(value, str) and _ISO.match(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    value = plain_time(getattr(value, "start_time", value))  # a pandas period counts from its start
    if isinstance(value, datetime):
        epoch = _EPOCH.replace(tzinfo=UTC) if value.tzinfo else _EPOCH
        return ((value - epoch).total_seconds(),) * 3
    if isinstance(value, date):
        return (_midnight(value.year, value.month, value.day),) * 3
    if not isinstance(value, str) or not (match := _DATE.fullmatch(value.lower())):
        serial = _SERIAL.fullmatch(str(value))
        return (float(from_serial(float(serial[0].replace(",", ".")))) if serial else np.nan,) * 3
    clock = spell_time(match[5]) if match[5] else 0.0
    return tuple(day + clock for day in _spell_day(*match.group(1, 2, 3, 4)))


@lru_cache(maxsize=4096)
def _spell_day(first: str, mark: str, second: str, third: str | None) -> Readings:
    if third is None:  # a month, as in 2024-01 or Jan 2024
        year, month = (first, second) if first.isdigit() and len(first) == 4 else (second, first)
        spelled = month.isalpha() or (len(month) == 2 and mark in "-/")
        return (_day(year, month, "1") if spelled and year[:-2] in ("19", "20") else np.nan,) * 3
    if first.isalpha():
        return (_day(third, first, second),) * 3
    if len(first) == 4:
        return (_day(first, second, third),) * 3
    if second.isalpha():
        return (_day(third, second, first),) * 3
    if " " in mark or (mark == "." and len(third) < 4 and len(first + second) < 4):
        return _NOT_A_DATE  # more likely a version, such as 1.2.10
    day_first, month_first = _day(third, second, first), _day(third, first, second)
    return day_first, month_first, _day(first, second, third)


def _day(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4) or not (year + day).isdigit():
        return np.nan
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month, 0)
    return _midnight(century + int(year), number, int(day))


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (datetime(year, month, day) - _EPOCH).total_seconds()
    except ValueError:
        return np.nan


class Times:
    """A column, read as times of day. `readable` marks the values that are."""

    def __init__(self, column: Column) -> None:
        self._seconds = np.full(len(column.values), np.nan)
        if column.codes is not None:
            self._seconds[:] = [spell_time(value) for value in column.values]
        self.readable: Mask = ~np.isnan(self._seconds) & ~column.absent

    def values(self) -> Floats:
        """Seconds since midnight for each of the column's values, or NaN."""
        return np.where(self.readable, self._seconds, np.nan)


class Dates:
    """A column, read as dates as far as its own values allow.

    `readable` marks the values that are dates, and `order` is the order that they prove.
    """

    def __init__(self, column: Column) -> None:
        self.column = column
        values = column.values
        if values.dtype.kind == "M":
            seconds = (values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
            self._readings: Floats = np.broadcast_to(seconds[:, None], (len(values), 3))
        elif values.dtype.kind in "iuf":
            self._readings = np.repeat(from_serial(values.astype(np.float64))[:, None], 3, axis=1)
        else:
            self._readings = np.full((len(values), 3), np.nan)
            if column.codes is not None and not column.absent.all():
                self._readings[~column.absent] = [spell_date(v) for v in values[~column.absent]]
        possible = ~np.isnan(self._readings)
        self.readable: Mask = np.asarray(possible.any(axis=1))
        self._fitting = self._plausible(np.asarray(possible[self.readable].all(axis=0)))
        self.order = self._fitting[0] if len(self._fitting) == 1 else None

    def _plausible(self, fits: Mask) -> list[DateOrder]:
        """The orders that fit every value, less a leading two-digit year that nothing suggests."""
        orders = [order for order, fit in zip(ORDERS, fits, strict=True) if fit]
        if len(orders) > 1 and "ymd" in orders and self.readable.any():
            spans = np.ptp(self._readings[self.readable][:, fits], axis=0)
            if spans[-1] >= spans[:-1].min():
                orders.pop()
        return orders

    @property
    def settled_order(self) -> DateOrder | None:
        """The order that decides what 01/02/2024 means."""
        hints = self.column.hints
        usual = hints.usual_date_order
        if usual and not np.isnan(self._readings[self.readable, ORDERS.index(usual)]).any():
            return hints.date_order or usual
        return hints.date_order or self.order

    def values(self) -> Floats:
        """Seconds since 1970 for each of the column's values, or NaN. Doubt is an error."""
        column, order = self.column, self.settled_order
        orders = [order] if order else self._fitting or list(ORDERS[:2])
        readings = self._readings[:, [ORDERS.index(each) for each in orders]]
        misfits = np.isnan(readings) & self.readable[:, None]
        if misfits.any():
            facts = " and ".join(
                f"{column.cite(int(np.argmax(misfit)))} is not {each}"
                for each, misfit in zip(orders, misfits.T, strict=True)
            )
            raise column.error(f"has no one order of day, month and year: {facts}. Correct it.")
        doubtful = self.readable & (readings != readings[:, :1]).any(axis=1)
        if doubtful.any():
            at = int(np.argmax(doubtful))
            choices = ", or ".join(
                f"{option('date_order', each)} for {np.datetime64(int(seconds // DAY), 'D')}"
                for each, seconds in zip(orders, readings[at], strict=True)
            )
            raise column.error(f"has {column.cite(at)}, an ambiguous date. Pass {choices}.")
        return readings[:, 0]
