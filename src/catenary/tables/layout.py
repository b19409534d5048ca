"""Finding the table among a file's rows: its header, and the rows that are not data."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catenary.errors import DataError
from catenary.tables.columns import Mask, is_placeholder, label
from catenary.tables.dates import spell_date, spell_time
from catenary.tables.hints import counted, listing, option, quote
from catenary.tables.numbers import is_unit, spell_number

_HEAD = 100  # the rows that are searched for the header
_BLANK, _WORD, _VALUE = range(3)
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"-?\d+(?:[.,]\d+)? +-?\d+(?:[.,]\d+)?")


def _classify(cell: object) -> int:
    if not isinstance(cell, str):
        return _VALUE
    if is_placeholder(cell):
        return _BLANK
    readings = (*spell_number(cell)[:2], *spell_date(cell), spell_time(cell))
    return _WORD if all(reading != reading for reading in readings) else _VALUE


class Layout:
    """A file's rows, sorted into a header, data and the rest.

    `notes` says what was left out. Cells are held as codes into `cells`, where code 0 is empty.
    """

    def __init__(
        self, rows: Sequence[Sequence[object]], lines: Sequence[int], unit: str, header: int | None
    ) -> None:
        self.unit = unit
        self.notes: list[str] = []
        self.lines = np.array(lines, np.int64)
        self._lengths = np.array([len(row) for row in rows], np.int64)
        self.cells, self.codes = self._factor(rows)
        self._filled: Mask = self.codes > 0
        self.kept: Mask = np.asarray(self._filled.any(axis=1))
        if not self.kept.any():
            raise DataError("The file holds no table: it is empty.")
        self._empty = ~self.kept
        self._head = np.flatnonzero(self.kept)[:_HEAD]

        self.header = self._find_header() if header is None else self._stated_header(header)
        self._leave_out_preamble(guessed=header is None)
        self._leave_out_interruptions()
        self._leave_out_broken_rows()
        self._note_empty_rows()
        self.columns = self._used_columns()

    def _factor(self, rows: Sequence[Sequence[object]]) -> tuple[NDArray[Any], NDArray[np.int32]]:
        import pandas as pd

        lengths, total = self._lengths, int(self._lengths.sum())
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

    @cached_property
    def _kinds(self) -> NDArray[np.int8]:
        """Whether each cell of the first rows is blank, a word, or a value such as a number."""
        distinct, positions = np.unique(self.codes[self._head], return_inverse=True)
        kinds = np.array([_classify(cell) for cell in self.cells[distinct]], np.int8)
        return kinds[positions].reshape(len(self._head), -1)

    @cached_property
    def _valued(self) -> Mask:
        """The columns that hold values, not words, below any title."""
        body = self._kinds[len(self._kinds) // 2 :]
        values = (body == _VALUE).sum(axis=0)
        return np.asarray((values > 0) & (values >= (body == _WORD).sum(axis=0)))

    @cached_property
    def _wide(self) -> Mask:
        """Which of the first rows are too full to be a title."""
        filled = self._filled[self._head].sum(axis=1)
        return np.asarray(2 * filled > np.median(filled[len(filled) // 2 :]))

    def _stated_header(self, line: int) -> int | None:
        if line == 0:
            return None
        rows = np.flatnonzero((self.lines == line) & self.kept)
        if len(rows) == 0:
            raise DataError(f"The header cannot be {self.unit} {line}: there is nothing there.")
        return int(rows[0])

    def _find_header(self) -> int | None:
        head, kinds, valued = self._head, self._kinds, self._valued
        words = (kinds[:, valued] == _WORD).sum(axis=1)
        values = (kinds[:, valued] == _VALUE).sum(axis=1)
        # A title sits in the first column; a header may leave that one empty, above row numbers.
        wide = self._wide | ~self._filled[head, 0]
        is_data = self._wide & (values > 0) & (words == 0)

        # An empty line and a row of names end a block of details, such as "Exported,2024-01-31".
        start = 0
        after_gap = np.diff(head, prepend=head[0]) > 1
        for row in np.flatnonzero(after_gap & self._wide & (words > 0) & (values == 0))[:1]:
            if is_data[:row].sum() < is_data[row:].sum() and not self._repeats(head[row]):
                start = int(row) if (~is_data[:row]).all() or is_data[row + 1] else 0
        is_data[:start] = False
        is_data &= [not str(cell).endswith(":") for cell in self.cells[self.codes[head, 0]]]

        end = int(np.argmax(is_data)) if is_data.any() else len(head)
        candidates = [row for row in range(start, end) if wide[row]]
        if not candidates:
            return int(head[end]) if end < len(head) and self._counts_up(head[end]) else None
        if not valued.any():  # only a title's few cells tell it from the header
            return int(head[candidates[0]])
        length = np.median(self._lengths[head[len(head) // 2 :]])

        def merit(row: int) -> tuple[bool, int]:
            names = set(self.codes[head[row], kinds[row] == _WORD])
            return bool(self._lengths[head[row]] == length or row == end - 1), len(names)

        best = max(candidates, key=merit)
        return int(head[best])

    def _repeats(self, row: int) -> bool:
        return bool((self.codes[:row] == self.codes[row]).all(axis=1).any())

    def _counts_up(self, row: int) -> bool:
        """Whether a row of numbers names the columns: 0, 1, 2, or years or wavelengths."""
        cells = self.cells[self.codes[row, self._valued & self._filled[row]]]
        numbers = np.array([spell_number(cell).with_point for cell in cells])
        if len(numbers) < 3 or not np.isfinite(numbers).all() or np.any(numbers % 1):
            return False
        steps = np.diff(numbers)
        regular = np.all(steps == steps[0]) and steps[0] > 0
        return bool(regular and (numbers[0] >= 200 or (numbers[0], steps[0]) == (0, 1)))

    def _leave_out(self, rows: Mask, what: str) -> None:
        rows = rows & self.kept
        if rows.any():
            self.kept &= ~rows
            self.notes.append(f"Left out {what}: {self._place(rows)}.")

    def _place(self, rows: Mask) -> str:
        first = self.codes[np.argmax(rows)]
        text = quote(" | ".join(map(str, self.cells[first[first > 0]])))
        plural = "s" * int(rows.sum() > 1)
        return f"{self.unit}{plural} {listing(self.lines[rows])}" + f" ({text})" * bool(first.any())

    def _leave_out_preamble(self, guessed: bool) -> None:
        position = np.arange(len(self.kept))
        if self.header is None:
            if guessed:
                start = self._head[np.argmax(self._wide)]
                self._leave_out(position < start, "the title")
                self.notes.append(
                    "Found no header, so the columns are named 'column 1', 'column 2' and so on. "
                    f"If {self.unit} {self.lines[start]} names them, pass "
                    f"{option('header', int(self.lines[start]))}."
                )
            return
        self._leave_out(position < self.header, "what is above the header")
        self.kept[self.header] = False
        for row in np.flatnonzero(self._head > self.header)[:1]:
            kinds, valued = self._kinds[row], self._valued
            words = (kinds[valued] == _WORD).sum()
            # One word beside other labels is a slip in a row of data, unless it is a known unit.
            texts = self.cells[self.codes[self._head[row], valued & (kinds == _WORD)]]
            lone = words == 1 and (kinds[~valued] == _WORD).any() and not is_unit(texts[0])
            only_dashes = set(self.cells[self.codes[self._head[row]]]) <= {"", "-"}
            if only_dashes or (words and not lone and not (kinds[valued] == _VALUE).any()):
                self._leave_out(position == self._head[row], "a row of units")

    def _leave_out_interruptions(self) -> None:
        """Repeated headers, the titles of further sections, footnotes and totals."""
        codes = self.codes
        repeated = np.zeros_like(self.kept)
        if self.header is not None and self._filled[self.header].sum() > 1:
            repeated = np.asarray((codes == codes[self.header]).all(axis=1))
        self._leave_out(repeated, "a repeated header")

        used = np.flatnonzero(self._filled[self._head[self._wide]].any(axis=0))
        if len(used) > 1:
            lone = self._filled[:, used[0]] & (self._filled.sum(axis=1) == 1)
            # Among names, a lone word may be a row of data, unless its place says otherwise.
            if not self._valued[used[0]]:
                set_apart = np.roll(self._empty, 1) | (self._lengths == 1)
                lone &= set_apart | np.roll(repeated, -1)
            for row in np.flatnonzero(lone):
                lone[row] = _classify(self.cells[codes[row, used[0]]]) == _WORD
            self._leave_out(lone, "a title or footnote")

        totals = np.zeros_like(self.kept)
        for row in np.flatnonzero(self.kept)[2:][-3:]:
            totals[row] = any(
                _TOTAL.fullmatch(str(self.cells[code])) and (codes[:, column] == code).sum() == 1
                for column, code in enumerate(codes[row])
            )
        self._leave_out(totals, "a row of totals")

    def _note_empty_rows(self) -> None:
        """Blank lines round the table go without saying."""
        below_start = np.logical_or.accumulate(self.kept)
        above_end = np.logical_or.accumulate(self.kept[::-1])[::-1]
        empty = self._empty & below_start & (above_end | (self._lengths > 1))
        if empty.any():
            self.notes.append(f"Skipped {counted(empty.sum(), 'empty row')}: {self._place(empty)}.")

    def _leave_out_broken_rows(self) -> None:
        """Rows whose cells may have slid into the wrong columns."""
        if not self.kept.any():
            return
        if self.header is None:
            length = named = int(np.bincount(self._lengths[self.kept]).argmax())
        else:
            length = int(self._lengths[self.header])
            named = int(np.flatnonzero(self._filled[self.header])[-1]) + 1
        few = max(1, self.kept.sum() // 10) if self.kept.sum() > 1 else 0
        long = self.kept & np.asarray(self._filled[:, length:].any(axis=1))
        if long.sum() > few:
            raise DataError(
                f"Expected {counted(length, 'field')} in each row, but there are more on "
                f"{self._place(long)}. Quote the values that hold the separator, or name the right "
                "separator (--separator) or the header's line (--header)."
            )
        self._leave_out(long, f"{counted(long.sum(), 'row')} with more than {length} fields")
        short = self.kept & (self._lengths < named)
        if short.sum() > few:  # some programs leave off a row's last blanks
            self.notes.append(f"Read the absent last fields as blanks: {self._place(short)}.")
        else:
            self._leave_out(short, f"{counted(short.sum(), 'row')} with fewer than {named} fields")

        is_pair = np.array(
            [
                isinstance(cell, str)
                and " " in cell
                and bool(_TWO_NUMBERS.fullmatch(cell))
                and _classify(cell) == _WORD
                for cell in self.cells
            ]
        )
        merged = np.asarray(is_pair[self.codes[:, self._valued]].any(axis=1))
        merged &= ~self._filled[:, :named].all(axis=1)
        self._leave_out(merged, "where a lost separator has joined two numbers")

    def _used_columns(self) -> NDArray[np.intp]:
        used = np.asarray(self._filled[self.kept].any(axis=0))
        if self.header is not None:
            used |= self._filled[self.header]
        if unused := int((~used[: self._lengths[self.kept].max(initial=0)]).sum()):
            self.notes.append(f"Skipped {counted(unused, 'empty column')} with no name.")
        return np.flatnonzero(used)

    def names(self) -> list[str]:
        """A distinct name for each column."""
        if self.header is None:
            return [f"column {column + 1}" for column in self.columns]
        names: dict[str, None] = {}
        for column in self.columns:
            name = label(self.cells[self.codes[self.header, column]]) or f"unnamed {column + 1}"
            if name in names:
                repeated = name
                while name in names:
                    name += f" ({column + 1})"
                self.notes.append(f"Renamed another column {quote(repeated)} to {quote(name)}.")
            names[name] = None
        return list(names)
