"""A file's rows as a grid of cells, and what its typical row of data looks like."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from catenary.errors import DataError
from catenary.tables.columns import Mask, is_placeholder
from catenary.tables.dates import spell_date, spell_time
from catenary.tables.hints import listing, quote
from catenary.tables.numbers import is_unit, spell_number

BLANK, WORD, VALUE = range(3)

_PLAIN_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?|\d+[-/]\d+[-/]\d+[ T\d:.]*")
RULE = re.compile(r"[-=_*+:|`~ ]{3,}")
_SAMPLE = 200


def classify(cell: object) -> int:
    """Whether a cell is blank, a word, or a value such as a number or a date."""
    if not isinstance(cell, str) or _PLAIN_VALUE.fullmatch(cell):
        return VALUE
    if is_placeholder(cell) or RULE.fullmatch(cell):
        return BLANK
    with_point, with_comma, unit = spell_number(cell)
    if unit and not is_unit(unit):  # 2theta, 1st
        return WORD
    readings = (with_point, with_comma, *spell_date(cell), spell_time(cell))
    return WORD if all(reading != reading for reading in readings) else VALUE


def spread(count: int) -> list[int]:
    """The first positions among `count`, and an even sample of the rest."""
    return sorted({*range(min(count, _SAMPLE)), *range(0, count, 1 + count // _SAMPLE)})


class Dialect(NamedTuple):
    """What only a text file has. `split` cuts a line into a given number of names, if it can."""

    separator: str | None = None
    comment_marks: str = "#"
    split: Callable[[int, int], list[str] | None] = lambda line, count: None
    is_quoted: Callable[[int], bool] = lambda line: False  # whether a line's first field is


class Grid:
    """Row `i` holds `cells[codes[i]]`: its cells without their padding, where code 0 is empty.

    The typical row of data has `length` fields, and fills none past `reach`. Its `used` columns,
    from `first`, are mostly filled, and its `valued` ones hold values, not words. If the first is
    not among those, the table `is_labelled`.

    Each row has `counts` filled cells, and `words` and `values` in the valued columns. A `wide` row
    is too full for a title, and a `clean` one can only be data.
    """

    def __init__(
        self, rows: Sequence[Sequence[object]], lines: Sequence[int], dialect: Dialect
    ) -> None:
        self.rows, self.lines, self.dialect = rows, np.array(lines, np.int64), dialect
        self.unit = "line" if dialect.separator else "row"
        self.lengths = np.array([len(row) for row in rows], np.int64)
        self.cells, self.codes = self._factor()
        self.filled: Mask = self.codes > 0
        self.counts = self.filled.sum(axis=1)
        if not self.counts.any():
            raise DataError("The file holds no table: it is empty.")
        self._kinds = np.full(len(self.cells), -1, np.int8)
        self.empty: Mask = self.counts == 0
        self.comments = self._find_comments(tuple(dialect.comment_marks))

        body = self._typical_rows()
        kinds = self.kinds(self.codes[body])
        values, words = (kinds == VALUE).sum(axis=0), (kinds == WORD).sum(axis=0)
        self.valued: Mask = (values > 0) & (values >= words)
        self.used: Mask = 2 * self.filled[body].sum(axis=0) >= len(body)
        self.first = int(np.argmax(self.used))
        self.is_labelled = not self.valued[self.first]
        self.length = int(self.lengths[body[0]])
        self.reach = int(np.flatnonzero(self.filled[body].any(axis=0))[-1]) + 1
        self.wide: Mask = 2 * self.counts > np.median(self.counts[body])
        kinds = self.kinds(self.codes[:, self.valued])
        self.values, self.words = (kinds == VALUE).sum(axis=1), (kinds == WORD).sum(axis=1)
        self.settings = self._find_settings()
        self.clean: Mask = self.wide & ~self.comments & ~self.settings & (self.words == 0)
        self.clean &= (self.values > 0) | ~self.valued.any()

    def _factor(self) -> tuple[NDArray[Any], NDArray[np.int32]]:
        import pandas as pd

        rows, lengths, total = self.rows, self.lengths, int(self.lengths.sum())
        width = int(lengths.max(initial=0))
        if width * len(rows) > 20 * (total + len(rows)) + 10**6:
            line = self.lines[lengths.argmax()]
            raise DataError(f"Line {line} has {width:,} fields, far more than the others.")
        flat = np.fromiter((cell for row in rows for cell in row), object, total)
        first, distinct = pd.factorize(flat)
        # Stripping makes some cells equal, so they are numbered again. Nulls come as -1.
        stripped = ["", *(c.strip() if isinstance(c, str) else c for c in distinct)]
        second, cells = pd.factorize(np.array(stripped, object))
        codes = np.zeros((len(rows), width), np.int32)
        codes[np.arange(width) < lengths[:, None]] = second[first + 1]
        return cells, codes

    def _find_comments(self, marks: tuple[str, ...]) -> Mask:
        marked = self.in_column(0, lambda text: text.startswith(marks) and not is_placeholder(text))
        plain = ~marked & ~self.empty
        # Labels such as #1 and #ff0000 are told from comments by being the rule in their column.
        labelled = marked & self.in_column(0, lambda text: text[1:2].isalnum())
        is_usual = (labelled & np.logical_or.accumulate(plain)).sum() > plain.sum()
        if not plain.any() or (is_usual and VALUE not in self.kinds(self.codes[plain, 0])):
            return marked & ~labelled
        return marked

    def _find_settings(self) -> Mask:
        """Rows such as `Gain:,100`, and a list of such rows whose keys the data leave room for."""
        settings = np.zeros_like(self.empty)
        for column in {0, self.first}:
            settings |= self.in_column(column, lambda text: text.endswith((":", "=")))
        if self.first == 1:
            listed = self.filled[:, 0]
            end = int(np.argmax(~listed & ~self.empty))
            valued = np.logical_or.accumulate(self.values[:end] > 0)
            if not listed[end:].any() and (valued & (self.words[:end] > 0))[:-1].any():
                settings |= listed
                settings[end - 1] &= bool(self.values[end - 1])  # or else it has the names
        return settings

    def _typical_rows(self) -> NDArray[np.intp]:
        """A sample of the data: the rows like the commonest, where values count for most."""
        rows = np.flatnonzero(~self.empty & ~self.comments)
        if not len(rows):
            raise DataError("The file holds no table: it has only comments.")
        rows = rows[spread(len(rows))]
        kinds = self.kinds(self.codes[rows])
        is_value = kinds == VALUE
        values, words = is_value.sum(axis=1), (kinds == WORD).sum(axis=1)
        shapes = [(self.lengths[row], x.tobytes()) for row, x in zip(rows, is_value, strict=True)]
        votes = (1 + values**2 / (1 + words)) / np.where(values + words > 1, 1, 3)
        weights: Counter[object] = Counter()
        for shape, vote in zip(shapes, votes, strict=True):
            weights[shape] += vote
        best = max(reversed(range(len(rows))), key=lambda i: weights[shapes[i]])
        alike = 2 * is_value[:, is_value[best]].sum(axis=1) >= is_value[best].sum()
        alike &= 2 * self.counts[rows] > self.counts[rows[best]]
        return np.asarray(rows[alike & (self.lengths[rows] == self.lengths[rows[best]])])

    def kinds(self, codes: Any) -> NDArray[np.int8]:
        """What `classify` says of each code's cell."""
        wanted = np.zeros(len(self.cells), bool)
        wanted[codes] = True
        wanted &= self._kinds < 0
        self._kinds[wanted] = [classify(cell) for cell in self.cells[wanted]]
        return np.asarray(self._kinds[codes])

    def in_column(self, column: int, test: Callable[[str], object]) -> Mask:
        """Which rows have text in this column that passes a test that no value passes."""
        passes = np.zeros(len(self.cells), bool)
        passes[self.codes[:, column]] = True
        passes &= self._kinds != VALUE
        passes[passes] = [isinstance(x, str) and bool(test(x)) for x in self.cells[passes]]
        return np.asarray(passes[self.codes[:, column]])

    def row(self, row: int) -> list[Any]:
        """A row's cells, up to its own length."""
        return list(self.cells[self.codes[row, : self.lengths[row]]])

    def place(self, rows: Mask | int) -> str:
        """The lines of some rows, and the text of the first, for a message."""
        positions = np.flatnonzero(rows) if isinstance(rows, np.ndarray) else np.array([rows])
        text = " | ".join(str(cell) for cell in self.row(positions[0]) if cell != "")
        place = f"{self.unit}{'s' * (len(positions) > 1)} {listing(self.lines[positions])}"
        return f"{place} ({quote(text)})" if text else place
