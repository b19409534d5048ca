"""Deciding what a column holds, and whether it is a feature at all."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import time
from typing import Literal

import numpy as np

from catenary.display.text import counted
from catenary.tables.columns import Column, Floats, Mask, label
from catenary.tables.dates import Dates, Times
from catenary.tables.hints import Hints, listing, option
from catenary.tables.numbers import Numbers

ValueKind = Literal["number", "boolean", "date", "time"]

TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
TRUTHS |= {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
_SAMPLE = 200

# These match a name's words, in lower case and joined by spaces.
_KEY_NAME = re.compile(r"(.* )?(id|uuid|guid|identifier|(user|row|customer|order)id)|id .*")
_SERIAL_NAME = re.compile(r"(.* )?(index|idx|row|key|no|nr|num|number|serial)|unnamed.*|")
_DATE_NAME = re.compile(r"(.* )?((?<!to )date|datetime|timestamp)( .*)?|when")
_TIME_NAME = re.compile(r"(.* )?(time|timestamp|date|day|week|month|year|period)( .*)?")
_POSTCODE_NAME = re.compile(r"(.* )?(zip|(zip|post|postal) ?code)")
# What a first column that counts the rows is called.
_ROW_NAME = re.compile(
    r"(.* )?(instant|obs|observation|sample|record|case|entry|line|item|example|instance|seq"
    r"|sequence|patient|subject|participant|respondent|person|sno|rownames?|rownum|rowno|column)"
    r"( ?[01])?"
)


class Booleans:
    """A column, read as yes and no. `readable` marks the values that are."""

    def __init__(self, column: Column) -> None:
        if column.codes is None:
            numbers = Numbers(column).values()
            self._truths = np.where(np.isin(numbers, (0, 1)), numbers, np.nan)
        else:
            words = (label(value).lower() for value in column.values)
            self._truths = np.array([TRUTHS.get(word, np.nan) for word in words], np.float64)
        self.readable: Mask = ~np.isnan(self._truths) & ~column.absent

    def values(self) -> Floats:
        """1, 0 or NaN for each of the column's values."""
        return np.where(self.readable, self._truths, np.nan)


Reader = Numbers | Booleans | Dates | Times
READERS: dict[ValueKind, type[Reader]] = {
    "number": Numbers,
    "date": Dates,
    "time": Times,
    "boolean": Booleans,
}


@dataclass(frozen=True)
class Typed:
    """A column's kind and its reader, which categories lack, with anything the user should know."""

    kind: ValueKind | Literal["category"]
    reader: Reader | None = None
    remark: str = ""


def type_column(column: Column) -> Typed:
    """Decide whether a column holds numbers, booleans, dates, times or categories."""
    if column.declared_category:
        return Typed("category")
    if column.hints.named and _DATE_NAME.fullmatch(_words(column.name)):
        dates = Dates(column)  # a spreadsheet's serial numbers would otherwise pass as numbers
        if not stray_values(column, dates).any():
            return Typed("date", dates)
    if column.codes is None:
        kinds: dict[str, ValueKind] = {"M": "date", "b": "boolean"}
        kind = kinds.get(column.values.dtype.kind, "number")
        return Typed(kind, READERS[kind](column))
    if _is_boolean(column):
        return Typed("boolean", Booleans(column))
    if _is_zero_padded(column):
        return Typed("category", remark="its leading zeros mark it as codes")

    remark = ""
    # A workbook's times read as seconds too, which suits only a column of elapsed times.
    is_clock = any(isinstance(value, time) for value in _sample(column).values)
    order: tuple[ValueKind, ...] = ("time",) if is_clock else ("number", "date", "time")
    for kind in order:
        if not READERS[kind](_sample(column)).readable.any():
            continue
        reader = READERS[kind](column)
        strays = stray_values(column, reader)
        if _outweighs(column, reader.readable, strays):
            return Typed(kind, reader, describe_strays(column, strays, kind))
        if not remark and 4 * column.counts[reader.readable].sum() >= column.counts[strays].sum():
            examples = (column.cite(int(np.argmax(each))) for each in (reader.readable, strays))
            remark = f"it mixes {kind}s with text, as in {' and '.join(examples)}"
            remark += f"; to read it as {kind}s, list the text in missing= (--missing)"
    return Typed("category", remark=remark)


def stray_values(column: Column, reader: Reader) -> Mask:
    """The values that are neither blank nor of the reader's kind."""
    return ~reader.readable & ~column.absent


def describe_strays(column: Column, strays: Mask, kind: str) -> str:
    """Say which values were read as blanks, or nothing if none were."""
    if not strays.any():
        return ""
    positions = np.flatnonzero(strays)
    examples = listing([*map(column.cite, positions[:3]), *positions[3:]], 3)
    cells = counted(int(column.counts[strays].sum()), "cell")
    return f"{cells} with no {kind} read as blank: {examples}"


def _outweighs(column: Column, readable: Mask, strays: Mask) -> bool:
    """Whether the other values are slips among the readable ones, not labels beside them."""
    rows, stray_rows = column.counts[readable].sum(), column.counts[strays].sum()
    distinct, stray_words = readable.sum(), strays.sum()
    if rows >= 4 * stray_rows:
        return True
    if rows <= stray_rows and distinct <= stray_words:
        return False
    # The flag for blanks keeps all that one word says. Several that recur are labels, unless
    # there are far more numbers.
    few = stray_words <= 3 and stray_rows == stray_words
    return bool(stray_words == 1 or few or distinct > 10 * stray_words)


def _is_boolean(column: Column) -> bool:
    present = column.values[~column.absent]
    if len(present) > 20:
        return False
    words = {label(value).lower() for value in present}
    # A lone F or N is more likely an initial, and 0 and 1 alone are numbers.
    spelled = bool(words & {"true", "false", "yes", "no"}) or words in ({"t", "f"}, {"y", "n"})
    return spelled and words <= TRUTHS.keys()


def _is_zero_padded(column: Column) -> bool:
    """Whether the values are codes such as 00501, all of one width."""
    texts = column.values[~column.absent]
    width = len(str(texts[0])) if len(texts) else 0
    return (
        width > 4
        and all(isinstance(text, str) and len(text) == width and text.isdigit() for text in texts)
        and any(text[0] == "0" for text in texts)
    )


def _sample(column: Column) -> Column:
    """An even spread of a text column's distinct values."""
    values = column.values[:: 1 + len(column.values) // _SAMPLE]
    return Column(column.name, values, np.arange(len(values)), column.hints)


def with_habits(hints: Hints, columns: Iterable[Column]) -> Hints:
    """Add the decimal mark and the date order on which a table's text columns agree."""
    marks, orders = set(), set()
    for column in (_sample(column) for column in columns if column.codes is not None):
        half = (~column.absent).sum() / 2
        if (numbers := Numbers(column)).readable.sum() > half:
            marks.add(numbers.decimal)
        elif (dates := Dates(column)).readable.sum() > half:
            orders.add(dates.order)
    marks.discard(None)
    orders.discard(None)
    return replace(
        hints,
        usual_decimal=marks.pop() if len(marks) == 1 else None,
        usual_date_order=orders.pop() if len(orders) == 1 else None,
    )


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def names_time(name: str) -> bool:
    """Whether a column's name says that its numbers are times."""
    return _TIME_NAME.fullmatch(_words(name)) is not None


def names_codes(name: str, numbers: Floats) -> bool:
    """Whether whole numbers stand for things, as a store's ID or a postcode does."""
    words = _words(name)
    named = _KEY_NAME.fullmatch(words) or _POSTCODE_NAME.fullmatch(words)
    return bool(named) and not np.any(numbers % 1 > 0)


def why_row_numbers(name: str, numbers: Floats, leads_table: bool) -> str:
    """Why a column of numbers only identifies its rows, or nothing if it may be a feature.

    Values alone cannot tell a row number from a time or an evenly spaced x, so the name counts.
    """
    words = _words(name)
    is_key, is_serial = _KEY_NAME.fullmatch(words), _SERIAL_NAME.fullmatch(words)
    is_suspect = leads_table and len(numbers) >= 30 and _ROW_NAME.fullmatch(words)
    if not (is_key or is_serial or is_suspect) or not np.all(numbers == np.round(numbers)):
        return ""
    distinct = np.unique(numbers)
    if len(distinct) < max(3, 0.95 * len(numbers)):
        return ""
    span = distinct[-1] - distinct[0] + 1
    # A shuffled share of the rows leaves gaps in their numbers.
    if (is_serial and span <= 3 * len(numbers)) or (distinct[0] <= 1 and span == len(numbers)):
        return f"it numbers the rows{keep_advice(name)}"
    if is_key or (is_serial and distinct[0] >= 1e5 and distinct[-1] < 10 * distinct[0]):
        return f"it is an identifier{keep_advice(name)}"
    return ""


def counts_rows(numbers: Floats) -> bool:
    """Whether the numbers rise by 1 from row to row, from 0 or 1."""
    return bool(len(numbers) >= 30 and numbers[0] in (0, 1) and np.all(np.diff(numbers) == 1))


def keep_advice(name: str) -> str:
    """The end of a reason for leaving a column out."""
    return f"; {option('keep', [name])} uses it anyway"
