"""Encodes one cell at a time, which for a few rows is far quicker than whole columns.

An encoder returns None for a cell that needs its column: to settle a spelling, or for a message.
"""

import math
from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.tables.columns import Column, is_null, is_placeholder, label, plain_time
from catenary.tables.dates import ORDERS, has_zone, spell_date, spell_time
from catenary.tables.encoding.features import Category, Quantity
from catenary.tables.hints import Hints, tidy
from catenary.tables.kinds import TRUTHS
from catenary.tables.numbers import spell_number

# The values of a feature's slots, and whether training had nothing like the cell.
Cell = tuple[Sequence[float], bool]
CellEncoder = Callable[[Any], Cell | None]

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_SCALARS = (str, *_NUMBERS, date, time, timedelta)


def cell_encoder(feature: Category | Quantity, missing: tuple[str, ...]) -> CellEncoder:
    """`missing` lists further values that mean a blank."""
    return (
        _category(feature, missing)
        if isinstance(feature, Category)
        else _quantity(feature, missing)
    )


def _category(feature: Category, missing: tuple[str, ...]) -> CellEncoder:
    @lru_cache(maxsize=2 * len(feature.levels) + 256, typed=True)
    def as_column(value: Any) -> Cell | None:
        doubts: list[str] = []
        column = Column(
            feature.name, np.array([value], object), np.zeros(1, np.intp), Hints(missing=missing)
        )
        try:
            parts, new = feature.encode(column, doubts.append)
        except DataError:
            return None
        return None if doubts else ([float(part[0]) for part in parts], bool(new[0]))

    def encode(value: Any) -> Cell | None:
        value = plain_time(value)
        if isinstance(value, _SCALARS) and value == value:
            return as_column(value)
        return as_column(None) if _is_blank(value) else None

    return encode


def _quantity(feature: Quantity, missing: tuple[str, ...]) -> CellEncoder:
    blank = feature.slot_values(feature.fill, True), not feature.flags_blanks
    words = {word.casefold() for word in missing + feature.strays}
    sentinels = {number for word in missing + feature.strays for number in spell_number(word)[:2]}
    read, slot_values, flagged = _READERS[feature.kind], feature.slot_values, feature.flags_blanks

    def encode(value: Any) -> Cell | None:
        value = plain_time(value)
        if _is_blank(value) or (isinstance(value, str) and is_placeholder(value)):
            return blank
        if not isinstance(value, _SCALARS):
            return None
        if words and tidy(str(value)).casefold() in words:
            return blank if isinstance(value, str | int) else None
        number = read(feature, value)
        if not math.isfinite(number) or number in sentinels:
            return None
        return slot_values(number, False), False

    def encode_number(value: Any) -> Cell | None:
        if (type(value) is float or type(value) is int) and -1e300 < value < 1e300:
            return ((value, 0) if flagged else (value,)), False
        return encode(value)

    is_plain = feature.kind == "number" and not words and feature.unit != "%"
    return encode_number if is_plain else encode


def _is_blank(value: Any) -> bool:
    return not hasattr(value, "__len__") and is_null(value)


def _number(feature: Quantity, value: Any) -> float:
    point, comma, unit = spell_number(value)
    if not isinstance(value, str):
        return math.nan if feature.resembles_percent(point) else point
    settled = feature.decimal or point == comma or math.isnan(comma)
    return (
        (comma if feature.decimal == "," else point)
        if settled and unit == feature.unit
        else math.nan
    )


def _boolean(feature: Quantity, value: Any) -> float:
    return TRUTHS.get(label(value).lower(), math.nan)


def _date(feature: Quantity, value: Any) -> float:
    readings = spell_date(value)
    settled = feature.date_order or readings[0] == readings[1] == readings[2]
    if not settled or isinstance(value, _NUMBERS) or feature.zoned == (not has_zone(value)):
        return math.nan
    return readings[ORDERS.index(feature.date_order or "ymd")]


def _time(feature: Quantity, value: Any) -> float:
    return math.nan if feature.zoned == (not has_zone(value)) else spell_time(value)


_READERS = {"number": _number, "boolean": _boolean, "date": _date, "time": _time}
