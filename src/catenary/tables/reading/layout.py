"""Sorting the rows under a table's header into data and the rest."""

import re
from typing import Any

import numpy as np

from catenary.display.text import counted
from catenary.errors import DataError
from catenary.tables.columns import Mask, label
from catenary.tables.hints import option, quote
from catenary.tables.numbers import is_unit
from catenary.tables.reading.candidate import Candidate, last_filled
from catenary.tables.reading.grid import RULE, VALUE, WORD, Grid
from catenary.tables.reading.header import find_header
from catenary.tables.reading.summaries import find_summaries

_FAILED_READING = re.compile(
    r"[<>≤≥~].*|n\.?d\.?|b[dq]l|lo[dq]|(err(or)?|fail|ove?r|under|sat|inval|no |not |out of).*",
    re.I,
)
_TWO_NUMBERS = re.compile(r"-?\d+(?:[.,]\d+)? +-?\d+(?:[.,]\d+)?")


class Layout:
    """Where a grid's table is: the rows that are `kept`, its `columns`, and `notes` on the rest.

    `broken` marks rows of data whose cells may have slid into the wrong columns. With `every_row`,
    whatever may be a row of data is kept. What remains in doubt is an error.
    """

    def __init__(
        self, grid: Grid, header: int | None, last_line: int | None, every_row: bool
    ) -> None:
        self.grid, self._every_row = grid, every_row
        self.notes: list[str] = []
        self.kept: Mask = ~grid.empty
        self.broken = np.zeros_like(self.kept)
        self.header = find_header(grid, header)
        self._position = np.arange(len(self.kept))

        self._leave_out_preamble(guessed=header is None)
        if last_line is not None:
            self._leave_out(grid.lines > last_line, f"what is below {grid.unit} {last_line}")
        self._leave_out_interruptions()
        self._require_one_block()
        self._leave_out_ending(stated=last_line is not None)
        self._leave_out_broken_rows()
        self._note_empty_rows()
        self.columns = self._used_columns()

    def _leave_out(self, rows: Mask, what: str) -> None:
        rows = rows & self.kept
        if rows.any():
            self.kept &= ~rows
            self.notes.append(f"Left out {what}: {self.grid.place(rows)}.")

    def _leave_out_preamble(self, guessed: bool) -> None:
        grid, (row, _, start) = self.grid, self.header
        if row is not None:
            self._leave_out(self._position < row, "what is above the header")
            self.kept[row] = False
            self._leave_out((self._position < start) & ~grid.comments, "a row of units")
            return
        self._leave_out(self._position < start, "what is above the data")
        if guessed:
            self.notes.append(
                "Found no line with a name for each field, so the columns are named 'column 1', "
                f"'column 2' and so on. If {grid.place(start)} names them, pass "
                f"{option('header', int(grid.lines[start]))}."
            )

    def _leave_out_interruptions(self) -> None:
        """Comments, rules, repeated headers and the titles of further sections."""
        grid, (row, _, start) = self.grid, self.header
        may_be_data = (
            (self._every_row and grid.is_labelled) & (grid.lengths == grid.length) & grid.wide
        )
        self._leave_out(grid.comments & ~may_be_data, "a comment")
        ruled = grid.in_column(grid.first, RULE.fullmatch)
        ruled[ruled] = ~grid.kinds(grid.codes[ruled]).any(axis=1)
        self._leave_out(ruled, "a rule")

        repeated = np.zeros_like(self.kept)
        for above in () if row is None or grid.counts[row] < 2 else range(row, start):
            repeated |= (grid.codes == grid.codes[above]).all(axis=1) & self.kept
        self._leave_out(repeated, "a repeated header")

        if grid.used.sum() > 1:
            lone = self.kept & (grid.counts == 1) & grid.filled[:, : grid.first + 1].any(axis=1)
            lone[lone] = grid.kinds(grid.codes[lone].max(axis=1)) == WORD
            # Among labels, a lone word may be a row of data, unless its place says otherwise.
            if grid.is_labelled:
                unpadded = (grid.lengths == 1) & (not self._every_row)
                lone &= unpadded | np.roll(grid.empty, 1) | np.roll(repeated, -1)
            self._leave_out(lone, "a title or footnote")

    def _require_one_block(self) -> None:
        """Rows under other names must not pass as more rows under the first."""
        grid, (header, _, start) = self.grid, self.header
        rows = np.flatnonzero(self.kept)
        top = start if header is None else header
        suspects = (grid.words > 0) & ((grid.values == 0) | grid.comments)
        if header is not None and grid.values[header]:  # the names are numbers, as of wells
            suspects |= grid.codes[:, grid.first] == grid.codes[header, grid.first]
            suspects &= grid.filled[:, grid.first] | grid.is_labelled
        suspects &= (self.kept | grid.comments) & (self._position > start)
        found = np.flatnonzero(suspects[: rows.max(initial=0)])
        # The same words, such as ND, need no second look.
        _, firsts = np.unique(grid.codes[found][:, grid.valued], axis=0, return_index=True)
        for row in found[np.sort(firsts)].tolist():
            at = int(np.searchsorted(rows, row))
            if at and self._starts_block(row, rows[at + self.kept[row]]):
                raise DataError(
                    f"The file holds two tables, which start on {grid.place(top)} "
                    f"and on {grid.place(row)}. Pass "
                    f"{option('last_line', int(grid.lines[rows[at - 1]]))} for the first, or "
                    f"{option('header', int(grid.lines[row]))} for the second. To join them, give "
                    "them the same names."
                )

    def _starts_block(self, row: int, following: int) -> bool:
        """Whether a row of words is a header, and not a row of data with slips."""
        grid, names = self.grid, list(self.header.names)
        own = Candidate(grid, row)
        shares = any(a == b for a, b in zip(own.names, names, strict=False) if a in own.words)
        is_apart = bool(grid.empty[row - 1]) or not (self.kept[row - 1] or grid.comments[row])
        if grid.comments[row]:
            is_names = own.fits and not (own.is_prose or own.has_values) and own.names != names
            is_commented = self.header.row is not None and grid.comments[self.header.row]
            return is_names and bool(shares or (is_apart and is_commented))
        if not grid.values[following] or (grid.words[following] and not grid.is_labelled):
            return False
        if grid.values[row] or shares:
            return True
        if grid.is_labelled and grid.counts[following] <= 2 < grid.used.sum():
            return False  # settings, under the table
        cells = {str(cell) for cell in grid.cells[grid.codes[row, grid.valued]]} - {""}
        words = [cell for cell in cells if not _FAILED_READING.fullmatch(cell)]
        return len(words) > (0 if is_apart and grid.is_labelled else 1)

    def _leave_out_ending(self, stated: bool) -> None:
        """Summaries, and the settings that follow the data."""
        grid = self.grid
        summaries, doubtful = find_summaries(grid, self.kept, only_certain=self._every_row)
        self._leave_out(summaries, "a summary of other rows")
        if stated or not (clean := np.flatnonzero(self.kept & grid.clean & ~doubtful)).size:
            return
        if doubtful.any():
            lines = int(grid.lines[doubtful][0]) - 1, int(grid.lines[doubtful][-1])
            raise DataError(
                f"There may be a summary on {grid.place(doubtful)}, but it does not agree with the "
                f"rows above. Pass {option('last_line', lines[0])} to leave it out, or "
                f"{option('last_line', lines[1])} if it is data."
            )
        # Past the last clean row, a gap or a line such as `End time:` ends the table.
        ending = np.logical_or.accumulate(
            (self._position > clean[-1]) & (~self.kept | grid.settings)
        )
        ending[ending] = grid.kinds(grid.codes[ending, grid.first]) != VALUE
        ending &= grid.valued[grid.first] | (grid.counts <= 2) | grid.settings
        self._leave_out(ending, "what is below the table")

    def _leave_out_broken_rows(self) -> None:
        grid, before = self.grid, self.kept.copy()
        length = named = grid.length
        if self.header.row is not None:
            length = len(self.header.names)
            named = last_filled(self.header.names)
        few = max(1, self.kept.sum() // 10) if self.kept.sum() > 1 else 0
        long = self.kept & np.asarray(grid.filled[:, max(length, named) :].any(axis=1))
        short = self.kept & (grid.lengths < named)
        # Some programs leave off a row's last blanks. Between spaces, any field may be the blank.
        for rows, word in (long, "more"), (short & (grid.dialect.separator == " "), "fewer"):
            if rows.sum() > few:
                raise DataError(
                    f"Expected {counted(length, 'field')} in each row, but there are {word} on "
                    f"{grid.place(rows)}. Write NA for a blank, quote the values that hold the "
                    "separator, or name it (--separator) or the header's line (--header)."
                )
        self._leave_out(long, f"{counted(long.sum(), 'row')} with more than {length} fields")
        if short.sum() > few:
            self.notes.append(f"Read the absent last fields as blanks: {grid.place(short)}.")
        else:
            self._leave_out(short, f"{counted(short.sum(), 'row')} with fewer than {named} fields")

        merged = self.kept & (grid.words > 0) & ~grid.filled[:, :named].all(axis=1)
        for row in np.flatnonzero(merged):
            cells = grid.cells[grid.codes[row, grid.valued]]
            merged[row] = any(_TWO_NUMBERS.fullmatch(str(cell)) for cell in cells)
        self._leave_out(merged, "where a lost separator has joined two numbers")
        self.broken = before & ~self.kept

    def _note_empty_rows(self) -> None:
        """Blank lines round the table go without saying."""
        grid = self.grid
        below_start = np.logical_or.accumulate(self.kept)
        above_end = np.logical_or.accumulate(self.kept[::-1])[::-1]
        empty = grid.empty & below_start & (above_end | (grid.lengths > 1))
        if empty.any():
            self.notes.append(f"Skipped {counted(empty.sum(), 'empty row')}: {grid.place(empty)}.")

    def _used_columns(self) -> Any:
        used = np.asarray(self.grid.filled[self.kept].any(axis=0))
        named = [k for k, name in enumerate(self.header.names[: len(used)]) if name != ""]
        used[named] = True
        if unused := int((~used[: self.grid.lengths[self.kept].max(initial=0)]).sum()):
            self.notes.append(f"Skipped {counted(unused, 'empty column')} with no name.")
        return np.flatnonzero(used)

    def written_names(self) -> list[Any]:
        """Each column's name as the file has it."""
        if self.header.row is None:
            return [f"column {column + 1}" for column in self.columns]
        padded = {str(cell).strip(): cell for cell in self.grid.rows[self.header.row]}
        names = [padded.get(name, name) for name in self.header.names]
        return [names[column] if column < len(names) else "" for column in self.columns]

    def units(self) -> list[str]:
        """For each column, the first known unit under the header, or else the word just below."""
        grid, (row, _, start) = self.grid, self.header
        rows = [] if row is None else [x for x in range(row + 1, start) if not grid.comments[x]]
        stacks = ([*map(label, x)] or [""] for x in grid.cells[grid.codes[rows][:, self.columns]].T)
        return [next(filter(is_unit, x), x[0]).strip("()[]- ") for x in stacks]

    def names(self) -> list[str]:
        """A distinct name for each column."""
        names: dict[str, None] = {}
        for column, written in zip(self.columns, self.written_names(), strict=True):
            name = label(written) or f"unnamed {column + 1}"
            if name in names:
                repeated = name
                while name in names:
                    name += f" ({column + 1})"
                self.notes.append(f"Renamed another column {quote(repeated)} to {quote(name)}.")
            names[name] = None
        return list(names)
