"""Encodes one cell at a time, which for a few rows is far quicker than whole columns.

An encoder returns None for a cell that needs its column: to settle a spelling, or for a message.
"""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time, timedelta
from functools import lru_cache
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.tables.columns import Column, Floats, is_null, is_placeholder, label, plain_time
from catenary.tables.dates import ORDERS, has_zone, spell_date, spell_time
from catenary.tables.encoding.features import Category, Quantity
from catenary.tables.hints import Hints, tidy
from catenary.tables.kinds import TRUTHS
from catenary.tables.numbers import spell_number

# The values of a feature's slots, and whether training had nothing like the cell.
Cell = tuple[Sequence[float], bool]
CellEncoder = Callable[[Any], Cell | None]
# Pairs of a column's position and rows, as a mask or one position.
Cells = list[tuple[int, Any]]
# A feature's position in training and in a row, its encoder, and where its slots go.
_Step = tuple[int, int, CellEncoder, slice]

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_SCALARS = (str, *_NUMBERS, date, time, timedelta)
_PLAIN_TYPES = frozenset({float, int, np.float64})
_LARGE = 1e300
_MOST_SEEN = 1024  # spellings in a column


class RowEncoder:
    """Encodes rows of Python's values, which hold each of `features` at its entry of `positions`.

    `order` sorts the features' slots into the matrix, and `missing` lists further values that mean
    a blank. Plain numbers are copied all at once, and so are the slots of text that has been seen
    before. Only the other cells are looked at.
    """

    def __init__(
        self,
        features: Mapping[int, Category | Quantity],
        positions: list[int],
        order: Any,
        missing: tuple[str, ...],
    ) -> None:
        self.positions = positions
        plain = {k for k, feature in features.items() if _is_plain(feature, missing)}
        # A row is built as its plain numbers, then their flags for blanks, then the other slots.
        end, places = 2 * len(plain), list[int]()
        self._numbers: list[_Step] = []
        self._others: list[_Step] = []
        for (column, feature), position in zip(features.items(), positions, strict=True):
            count = len(feature.slots())
            if column in plain:
                first, steps = len(self._numbers), self._numbers
                place = slice(first, count * len(plain), len(plain))
            else:
                place, steps, end = slice(end, end + count), self._others, end + count
            steps.append((column, position, _cell_encoder(feature, missing), place))
            places += range(end)[place]
        self._order, self._zeros = np.array(places)[order], [0.0] * len(plain)
        self._pick, self._pick_others = (
            _picker([position for _, position, *_ in steps])
            for steps in (self._numbers, self._others)
        )
        self._layout, self._width = Struct(f"{2 * len(plain)}d"), end
        self._seen: list[dict[str, bytes]] = [{} for _ in self._others]

    def __call__(self, rows: Sequence[Sequence[Any]]) -> tuple[Floats, Cells] | None:
        """The matrix, and the cells that training had nothing like."""
        packed, unseen = list[Any](), Cells()
        for number, row in enumerate(rows):
            numbers = self._pick(row)
            values, cells = [*numbers, *self._zeros], self._pick_others(row)
            for k in _irregular(numbers):
                column, position, encode, place = self._numbers[k]
                if (cell := encode(row[position])) is None:
                    return None
                values[place], is_new = cell
                unseen += [(column, number)] * is_new
            slots = [
                seen.get(x) if type(x) is str else None
                for seen, x in zip(self._seen, cells, strict=True)
            ]
            for k in [k for k, x in enumerate(slots) if x is None] if None in slots else ():
                column, _, encode, _ = self._others[k]
                if (cell := encode(cells[k])) is None:
                    return None
                slots[k] = found = array("d", cell[0]).tobytes()
                if cell[1]:
                    unseen.append((column, number))
                elif type(cells[k]) is str and len(self._seen[k]) < _MOST_SEEN:
                    self._seen[k][cells[k]] = found
            packed += [self._layout.pack(*values), *slots]
        matrix: Floats = np.ndarray((len(rows), self._width), np.float64, b"".join(packed))
        return matrix.take(self._order, axis=1), unseen


def _picker(positions: list[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda row: [row[k] for k in positions]  # itemgetter would give no sequence


def _is_plain(feature: Category | Quantity, missing: tuple[str, ...]) -> bool:
    """Whether every finite number stands for itself."""
    if isinstance(feature, Category) or feature.kind != "number" or feature.unit == "%":
        return False
    return not missing and not feature.strays


def _irregular(cells: Sequence[Any]) -> list[int]:
    """The positions of the cells that are not finite numbers of the usual types."""
    try:
        if _PLAIN_TYPES.issuperset(map(type, cells)) and math.hypot(*cells) < _LARGE:
            return []
    except OverflowError:  # an integer beyond any float
        pass
    return [k for k, x in enumerate(cells) if not (type(x) in _PLAIN_TYPES and abs(x) < _LARGE)]


def _cell_encoder(feature: Category | Quantity, missing: tuple[str, ...]) -> CellEncoder:
    if isinstance(feature, Category):
        return _category(feature, missing)
    return _quantity(feature, missing)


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
        if type(value) is str:
            return as_column(value)
        value = plain_time(value)
        if isinstance(value, _SCALARS) and value == value:
            return as_column(value)
        return as_column(None) if _is_blank(value) else None

    return encode


def _quantity(feature: Quantity, missing: tuple[str, ...]) -> CellEncoder:
    blank = feature.slot_values(feature.fill, True), not feature.flags_blanks
    words = {word.casefold() for word in missing + feature.strays}
    sentinels = {number for word in missing + feature.strays for number in spell_number(word)[:2]}
    read, slot_values = _READERS[feature.kind], feature.slot_values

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

    return encode


def _is_blank(value: Any) -> bool:
    return not hasattr(value, "__len__") and is_null(value)


def _number(feature: Quantity, value: Any) -> float:
    point, comma, unit = spell_number(value)
    if not isinstance(value, str):
        return math.nan if feature.resembles_percent(point) else point
    settled = feature.decimal or point == comma or math.isnan(comma)
    number = comma if feature.decimal == "," else point
    return number if settled and unit == feature.unit else math.nan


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
