"""Numbers as people write them: 1.234,5 and $1,200 and (17.25) and 12 kg."""

import re
import unicodedata
from datetime import datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np

from catenary.tables.columns import Column, Floats, Mask
from catenary.tables.hints import DecimalMark, option, quote

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?)"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY})? ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d+(?:[.,' ]\d+)*\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-?)"
    r" ?(?P<unit>[^\d\s.,:;+\-_()/][^\d\s,:;+\-_()]{0,11}[23]?)?"
)
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    # The pairs of digits are India's lakhs and crores.
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d*))?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,(\d+))?"),
}
# Fortran writes D for double precision, and no letter before an exponent of three digits.
_FORTRAN = re.compile(r"([-+]?\d*[.,]\d*|[-+]?\d+(?=[dD][-+]))(?:[dD]|(?=[-+]\d{3}$))([-+]?\d+)")
_DURATION = re.compile(r"(-?\d{1,9}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_TYPOGRAPHY = str.maketrans("−–’", "--'")

# A bare 5 beside 5k or 5% may or may not be on the same scale.
SCALES = frozenset({"%", "‰", "k", "K", "m", "M", "bn"})
_UNITS = re.compile(
    rf"{_CURRENCY}|[%‰kKM]|bn|[kcmμn]?m[23]?|[kmμ]?g|lb|oz|t|[mc]?l|m?L|ft|in|mi|[mμ]?s|sec|min|h"
    r"|hr|hour|day|week|month|yr|year|°[CF]?|km/h|m/s|mph|[kM]?Wh?|[kMGT]B|[kMG]?Hz|[hkM]?Pa"
)
# What else a row of units may hold. After a number, these could be part of a label such as 12A.
_LABORATORY_UNITS = re.compile(
    r"([fpnuμµmcdkMG]?(m|s|g|[lL]|M|mol|V|A|W|F|H|T|J|N|S|Ω|[oO]hm|eV|Pa|bar|Torr|rad|Hz)|1|°|[°º]?[CFK]"
    r"|Å|dBm?|ppm|ppb|rpm|psi|cps|RFU|RLU|m?AU|m?OD|min|h|%\w*)(\^?-?[123²³]|⁻¹)?"
    r"|(?i:(milli|micro|nano|kilo)?(second|sec|volt|amp|ampere|watt|met(er|re)|gram|kelvin)s?"
    r"|minutes|hours|days|counts|deg(rees?)? ?[CF]?|celsius|percent|a\.? ?u\.?|arb\b.*|units?"
    r"|#|bits|index|v vs\b.*)|TS|RN"  # a logger's timestamp and record number
)


def is_currency(unit: str) -> bool:
    """Whether a unit is a currency's sign or code."""
    return re.fullmatch(_CURRENCY, unit) is not None


def is_unit(text: str) -> bool:
    """Whether text is a common unit or a ratio of them, or is bracketed as units are."""
    parts = re.split(r" ?[/·*] ?", text)
    known = all(_UNITS.fullmatch(part) or _LABORATORY_UNITS.fullmatch(part) for part in parts)
    return known or text[:1] + text[-1:] in ("()", "[]")


def plain_unit(text: str) -> str:
    """A unit with one spelling for micro and for powers."""
    return re.sub(r"^u(?!nit|ncert)(?=[A-Za-zΩ])", "μ", unicodedata.normalize("NFKC", text))


class Spelled(NamedTuple):
    """What a text is worth if the decimal mark is a point, and if it is a comma."""

    with_point: float
    with_comma: float
    unit: str = ""


_NOT_A_NUMBER = Spelled(np.nan, np.nan)


def spell_duration(text: str) -> float | None:
    """The seconds of a duration as pandas writes it, such as 2 days 06:30:00."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = map(float, match.groups())
    return ((24 * days + hours) * 60 + minutes) * 60 + seconds


def spell_number(value: object) -> Spelled:
    """Read one cell under both decimal marks. A reading that is impossible is NaN."""
    if not isinstance(value, str):
        if isinstance(value, time):
            value = datetime.combine(datetime.min, value, None) - datetime.min
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if not isinstance(value, Real | Decimal | np.bool_):
            return _NOT_A_NUMBER
        number = float(value if isinstance(value, float | np.bool_) else _clamped(value))
        return Spelled(number, number)
    text = value
    if "day" in text and (seconds := spell_duration(text)) is not None:
        return Spelled(seconds, seconds)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return Spelled(np.inf, np.inf)
    if fortran := _FORTRAN.fullmatch(text):
        text = "e".join(fortran.groups())
    bracketed = text.startswith("(") and text.endswith(")")
    match = _NUMBER.fullmatch(text[1:-1] if bracketed else text) if len(text) < 100 else None
    if not match:
        return _NOT_A_NUMBER
    negative = bracketed or "-" in match.group("sign", "late_sign", "last_sign")
    unit = (match["currency"] or "") + (match["unit"] or "")
    readings = []
    for pattern in _DIGITS.values():
        number = np.nan
        if parts := pattern.fullmatch(match["digits"]):
            whole = "".join(filter(str.isdigit, parts[1]))
            # Shifting the exponent gives 7.1% exactly the value of 0.071.
            exponent = int((match["exponent"] or "e0")[1:]) - 2 * (unit == "%")
            number = float(f"{'-' * negative}{whole}.{parts[2] or ''}e{exponent}")
        readings.append(number)
    singular = unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit
    return Spelled(readings[0], readings[1], singular)


def _clamped(value: Real | Decimal) -> float:
    try:
        return float(value)
    except OverflowError:
        return np.inf


class Numbers:
    """A column, read as numbers as far as its own values allow.

    `readable` marks the values that are numbers, and `decimal` is the mark that they prove.
    """

    def __init__(self, column: Column) -> None:
        self.column = column
        self.decimal: DecimalMark | None = None
        self.unit = ""
        self._units = np.empty(0, object)
        plain = self._read_plain()
        if plain is None:
            self._read_spelled()
        else:
            self._with_point = self._with_comma = plain
        self.readable: Mask = ~(np.isnan(self._with_point) & np.isnan(self._with_comma))

    def _read_plain(self) -> Floats | None:
        """The quick way, for values that `float` reads and that can mean nothing else."""
        column, values = self.column, self.column.values
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        if values.dtype.kind == "M":
            return np.full(len(values), np.nan)
        if column.codes is None:
            return values.astype(np.float64)
        numbers = np.full(len(values), np.nan)
        present = values[~column.absent]
        try:
            numbers[~column.absent] = present.astype(np.float64)
        except (ValueError, TypeError, OverflowError):
            return None
        texts = [value for value in present if isinstance(value, str)]
        joined = "".join(texts)
        if "." in joined:
            if not any(np.isnan(spell_number(text).with_comma) for text in texts):
                return None
            self.decimal = "."
        return None if "_" in joined or column.hints.decimal == "," else numbers

    def _read_spelled(self) -> None:
        column = self.column
        spelled = [spell_number(value) for value in column.values]
        point = np.array([each.with_point for each in spelled], np.float64)
        comma = np.array([each.with_comma for each in spelled], np.float64)
        units = np.array([each.unit for each in spelled], object)
        numeric = ~column.absent & ~(np.isnan(point) & np.isnan(comma))

        # Any word that follows most values is a unit, but 12A, 14C and 1st, 2nd are labels.
        found = set(units[numeric]) - {""}
        has_unit = numeric & (units != "")
        if len(found) > 1 or 2 * has_unit.sum() <= (~column.absent).sum():
            known = {unit for unit in found if _UNITS.fullmatch(unit)} | {""}
            numeric &= np.array([unit in known for unit in units], bool)
        point[~numeric] = comma[~numeric] = np.nan
        units[~numeric] = ""
        self._with_point, self._with_comma, self._units = point, comma, units
        self.unit = next((unit for unit in units if unit), "")

        needs_point, needs_comma = np.isnan(comma[numeric]).any(), np.isnan(point[numeric]).any()
        if needs_point != needs_comma:
            self.decimal = "." if needs_point else ","

    @property
    def settled_decimal(self) -> DecimalMark | None:
        """The mark that decides what 1,234 and 1.234 mean."""
        return self.column.hints.decimal or self.decimal or self.column.hints.usual_decimal

    def values(self) -> Floats:
        """The number for each of the column's values, or NaN. What is in doubt is an error."""
        point, comma = self._with_point, self._with_comma
        if point is comma:
            numbers = point.copy()
        else:
            self._require_one_unit()
            if self.settled_decimal is None:
                self._require_no_doubt()
            first, second = (comma, point) if self.settled_decimal == "," else (point, comma)
            numbers = np.where(np.isnan(first), second, first)
        for with_point, with_comma, unit in map(spell_number, self.column.hints.missing):
            if unit in ("", self.unit):  # so that -999 also matches -999.0
                numbers[numbers == (with_comma if np.isnan(with_point) else with_point)] = np.nan
        if np.isinf(numbers).any():
            raise self.column.error(
                f"holds infinity: {self.column.cite(int(np.argmax(np.isinf(numbers))))}. "
                f"Correct it, or read it as a blank with {option('missing', ['inf'])}."
            )
        return numbers

    @property
    def header_unit(self) -> str:
        """The unit in a row under the header."""
        return plain_unit(self.column.hints.unit_under(self.column.name))

    def require_units(self, in_cells: str, in_header: str) -> None:
        """Refuse units other than those of training.

        A unit may be left off, unless it changes the scale, and a currency may be added.
        """
        column, learned = self.column, in_cells or in_header
        if learned and self.header_unit and learned != self.header_unit and not self.unit:
            raise column.error(
                f"had the unit {quote(learned)} in training, but has {quote(self.header_unit)} "
                "under its name. Write it as it was in training."
            )
        if self.unit == in_header and self.unit not in SCALES and not in_cells:
            return
        left_off = not self.unit and in_cells not in SCALES
        added = not learned and is_currency(self.unit)
        if column.codes is None or in_cells == self.unit or left_off or added:
            return
        for at in np.flatnonzero(self.readable):
            if isinstance(column.values[at], str):
                had = f"the unit {quote(learned)}" if learned else "no unit"
                raise column.error(
                    f"had {had}{' under its name' * (learned != in_cells)} in training, but has "
                    f"{column.cite(int(at))}. Write it as it was in training."
                )

    def _require_one_unit(self) -> None:
        other = self.readable & (self._units != self.unit)
        other &= (self._units != "") | ((self.unit in SCALES) & (self._with_point != 0))
        if other.any():
            column = self.column
            raise column.error(
                f"mixes units: {column.cite(int(np.argmax(self._units == self.unit)))} and "
                f"{column.cite(int(np.argmax(other)))}. Convert them to one unit, or read them as "
                f"labels with {option('categorical', [column.name])}."
            )

    def _require_no_doubt(self) -> None:
        column, point, comma = self.column, self._with_point, self._with_comma
        doubtful = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
        # A point is a decimal point unless something suggests otherwise: the semicolons of a
        # European export, or values such as 45 beside 1.200.
        separator = column.hints.separator
        bare = bool(((point == comma) & (point != 0)).any())
        if separator != ";" and (separator == "," or not bare):
            doubtful &= np.abs(point) > np.abs(comma)
        if doubtful.any():
            at = int(np.argmax(doubtful))
            raise column.error(
                f"has {column.cite(at)}, which may be {point[at]:g} or {comma[at]:g}. Name the "
                f"decimal mark: {option('decimal', '.')} for the first, or "
                f"{option('decimal', ',')} for the second."
            )
