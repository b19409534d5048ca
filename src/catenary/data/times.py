"""Times and durations as numbers: elapsed from the first, in a unit that suits their span."""

from __future__ import annotations

import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from catenary.engines.inputs import as_numbers, is_blank
from catenary.errors import DataError
from catenary.graph.primitives import Array

Unit = Literal["days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"]
_NANOSECONDS: dict[Unit, float] = {
    "days": 86400e9,
    "hours": 3600e9,
    "minutes": 60e9,
    "seconds": 1e9,
    "milliseconds": 1e6,
    "microseconds": 1e3,
    "nanoseconds": 1.0,
}
_FEWEST_UNITS = 2  # in the span
SCALAR_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class Clock(NamedTuple):
    """How an input's times became numbers. Durations have no `origin`; a `zoned` one is in UTC."""

    unit: Unit
    origin: str | None = None
    zoned: bool = False

    def __str__(self) -> str:
        since = "" if self.origin is None else f" since {self.origin}{' UTC' * self.zoned}"
        return self.unit + since


def clock_for(column: Any) -> Clock | None:
    """None for anything but times."""
    if (found := _as_times(column)) is None:
        return None
    times, zoned = found
    known = times[~np.isnat(times)]
    if not known.size:
        return Clock("seconds", "1970-01-01" if times.dtype.kind == "M" else None, zoned)
    origin = str(np.datetime_as_string(known.min(), "auto")) if times.dtype.kind == "M" else None
    span = abs(_nanoseconds(known, origin)).max()
    fitting = (unit for unit, size in _NANOSECONDS.items() if span >= _FEWEST_UNITS * size)
    return Clock(next(fitting, "seconds"), origin, zoned)


def elapsed(column: Any, clock: Clock | None, name: str) -> Array:
    """The column as numbers. Numbers stay as they are, and so count in the clock's unit."""
    if clock and clock.origin and not clock.zoned and np.asarray(column).dtype.kind == "U":
        column = np.asarray(column, "datetime64")  # text such as "2024-03-01"
    if clock is None or (found := _as_times(column)) is None:
        return as_numbers(column, name)
    times, zoned = found
    if (times.dtype.kind == "m") != (clock.origin is None):
        given, wanted = ("durations", "times")[:: 1 if clock.origin else -1]
        raise DataError(
            f"{name} holds {given}, but the fit had {wanted}. Give {wanted} or {clock}."
        )
    if zoned != clock.zoned:
        has, had = ("a", "none") if zoned else ("no", "one")
        raise DataError(
            f"{name} has {has} time zone, but the fit's times had {had}. Use tz_localize to match."
        )
    return np.asarray(_nanoseconds(times, clock.origin) / _NANOSECONDS[clock.unit])


def _nanoseconds(times: Array, origin: str | None) -> Array:
    """Seconds and their fractions are subtracted apart, as integers: none round or overflow."""
    start: Any = np.timedelta64(0, "s") if origin is None else np.datetime64(origin)
    seconds, first = (x.astype(f"{times.dtype.kind}8[s]") for x in (times, start))
    coarse = np.datetime_data(times.dtype)[0] in ("Y", "M")
    fractions = (seconds if coarse else times) - seconds - (start - first)
    whole = (seconds - first) / np.timedelta64(1, "s")
    return np.asarray(whole * 1e9 + fractions / np.timedelta64(1, "ns"))


def _as_times(column: Any) -> tuple[Array, bool] | None:
    """NumPy's times, in UTC, and whether they had a zone."""
    kind: Any = getattr(column, "dtype", None) or getattr(column, "type", None)
    zoned = bool(getattr(kind, "tz", None) or getattr(kind, "time_zone", None))
    in_utc = f"M8[{kind.unit}]" if zoned and hasattr(kind, "base") else None  # for pandas
    values = np.asarray(column, in_utc)
    if values.dtype.kind != "O":
        return (values, zoned) if values.dtype.kind in "mM" else None
    blank = is_blank(values)
    known = values[~blank].tolist()
    if not known or not all(isinstance(x, SCALAR_TIMES) for x in known):
        return None
    if len(zones := {getattr(x, "tzinfo", None) is not None for x in known}) > 1:
        raise DataError("Some times have a zone and others have none. Give all of them one.")
    converted = np.array(list(map(_as_numpy, known)))
    times = np.full(values.shape, "NaT", converted.dtype)
    times[~blank] = converted
    return times, zones.pop()


def _as_numpy(time: Any) -> Any:
    if hasattr(time, "to_numpy"):  # pandas', which may have nanoseconds
        return time.to_numpy()
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    is_duration = isinstance(time, datetime.timedelta | np.timedelta64)
    return np.timedelta64(time) if is_duration else np.datetime64(time)
