"""Finding where a table's data start, and the row above them that names the columns."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from catenary.display.text import counted
from catenary.errors import DataError
from catenary.tables.hints import option
from catenary.tables.numbers import is_unit
from catenary.tables.reading.candidate import Candidate, numbers_columns
from catenary.tables.reading.grid import BLANK, VALUE, WORD, Grid

_NEAREST = 100  # how many rows above the data are searched
_ROW_LABEL = re.compile(r"source|(channel|trace|long) ?name", re.IGNORECASE)
_REMARK = re.compile(r"(comment|note|remark)s?|", re.IGNORECASE)


class Header(NamedTuple):
    """The row of names, if there is one; a name for each field; and the first row of data."""

    row: int | None
    names: Sequence[Any]
    start: int


def find_header(grid: Grid, line: int | None) -> Header:
    """The header at a line, where 0 means none, or else the one that the rows show."""
    start = _first_data_row(grid)
    if line is None:
        header = _search(grid, start)
    elif line == 0:
        header = None
    elif (rows := (grid.lines == line) & ~grid.empty).any():
        header = Candidate(grid, int(rows.argmax()))
    else:
        raise DataError(f"The header cannot be {grid.unit} {line}: there is nothing there.")
    if header is None:
        return Header(None, (), start + _states_size(grid, start))

    start = _skip_units(grid, header.row + 1)
    return Header(header.row, _field_names(grid, header, start, line is not None), start)


def _skip_units(grid: Grid, start: int) -> int:
    """The row after those, from `start`, that have only words where the data have values."""
    for row in map(int, np.flatnonzero(~grid.empty[start:] & ~grid.comments[start:]) + start):
        are_units = (grid.words[row] and not grid.values[row]) or set(grid.row(row)) <= {"", "-"}
        if not are_units or Candidate(grid, row).may_be_data():
            break
        start = row + 1
    return start


def _first_data_row(grid: Grid) -> int:
    """The first clean row, unless it is a setting such as `Gain,100` with a header below it."""
    rows = np.flatnonzero(grid.clean & grid.valued.any())
    if not len(rows):  # a table of words starts at its first wide row, or after a title and a gap
        wide = np.flatnonzero(grid.wide & ~grid.comments)
        after_gap = wide[1:][grid.empty[wide[1:] - 1] & (grid.counts[wide[0]] <= 2)]
        return int(after_gap[0] if len(after_gap) and after_gap[0] < len(wide) / 2 else wide[0])
    worded = grid.wide & ~grid.comments & (grid.words > 0) & (grid.values == 0)
    start, is_setting = rows[0], grid.counts <= 2
    is_setting[start + 2 * _NEAREST :] = False
    is_setting[is_setting] = grid.kinds(grid.codes[is_setting, grid.first]) == WORD
    for row in np.flatnonzero(worded[: start + _NEAREST]):
        above, below = rows[rows < row], rows[rows > row]
        if len(above) and len(below) and is_setting[above].all():
            # Under names of their own, they are a table if they rival the next or share a name.
            names = grid.codes[:row][worded[:row]]
            rivals = len(above) >= len(below) or (names == grid.codes[row])[:, grid.used].any()
            if not len(names) or not (rivals or (grid.wide[row - 1] and is_setting[below[0]])):
                start = below[0] if len(names) or len(above) < len(below) else start
    return int(start)


def _search(grid: Grid, start: int) -> Candidate | None:
    """The header above the row where the data start, or that row itself if it has the names."""
    if not grid.valued.any():  # only a title's few cells tell it from the header
        return Candidate(grid, start)
    rows = np.flatnonzero(~grid.empty[:start])[::-1][:_NEAREST]
    above = [Candidate(grid, row) for row in rows]  # the nearest comes first
    # Rows of data that are mostly blank may lie between, and a title or two.
    is_sparse = (grid.lengths == grid.length) & (grid.words == 0) & ~grid.settings
    is_sparse[np.argmin(grid.empty)] = False
    plain = [x for x in above if not (x.is_comment or is_sparse[x.row])]
    titles = len(list(takewhile(lambda x: not x.may_be_names(), plain)))
    # The next rows are the header and its units, or a list of settings.
    stack = plain[titles:] if titles <= 2 else []
    if len(stack) > 2 and BLANK in stack[0].kinds and stack[1].has_gaps and len(stack[1].words) > 1:
        del stack[1]  # the units, where some columns have none, above a further row with blanks
    stack = list(takewhile(Candidate.may_be_names, stack))

    is_close = stack and not stack[0].has_values and (not titles or stack[0].count > 2)
    if not is_close and numbers_columns(grid, start):
        return Candidate(grid, start)
    header = _among(stack, is_alone=len(plain) == 1)
    if titles and header and header is stack[0] and header.may_be_setting():
        header = None  # a title such as `Waveform Data` has ended the settings
    header = header or _among_comments(list(takewhile(lambda x: x.is_comment, above)))
    if header is None and plain and plain[0].is_miscounted(start):
        raise _mismatch(grid, plain[0], start)
    return header


def _among_comments(comments: list[Candidate]) -> Candidate | None:
    stack = [x for x in comments if x.may_be_names() and x.count == x.grid.reach]
    return _among([x for x in stack if not (x.has_values and x.is_spaced)], is_alone=True)


def _among(stack: list[Candidate], is_alone: bool) -> Candidate | None:
    """The header in a stack of rows, of which the first is nearest the data."""
    if mixed := list(takewhile(lambda x: x.has_values, stack)):
        nearest, stack = mixed[0], stack[len(mixed) :]
        if numbers_columns(nearest.grid, nearest.row):
            return nearest
        # Right under plain names, a word among values is a slip in a row of data.
        led_by_words = sum(x.kinds[0] != VALUE for x in mixed)
        if not stack or led_by_words > (2 if len(stack) == 1 else 0):
            signs = (nearest.count > 2) + is_alone + (not nearest.is_spaced)  # against a setting
            return nearest if signs >= 2 else None
    for lower, upper in pairwise(stack):
        if not (lower.describes(upper) or lower.is_slip_under(upper, is_top=upper is stack[-1])):
            return lower
    return stack[-1] if stack else None


def _states_size(grid: Grid, row: int) -> bool:
    """Whether a row only counts the rows and columns, as a Fortran program's first may."""
    sizes = sorted([str(grid.clean.sum() - 1), str(grid.reach)])
    return sorted(map(str, grid.row(row))) == sizes and grid.clean.sum() > 5


def _field_names(grid: Grid, header: Candidate, start: int, is_stated: bool) -> list[Any]:
    """The names, each over its own field."""
    names = list(header.names)
    if header.omits_row_names():
        return ["", *names]
    under = np.flatnonzero((~grid.empty & ~grid.comments)[header.row + 1 : start]) + header.row + 1
    if len(under) and _is_corner_a_label(grid, names, under):
        names[grid.first] = grid.row(under[-1])[grid.first]
    # An oscilloscope puts settings beside the names, with their values beside the units.
    units = grid.kinds(grid.codes[under, : len(names)])
    for column in np.flatnonzero((units == VALUE).any(axis=0)):
        names[column] = names[column] if grid.filled[start:, column].any() else ""
    lengths = grid.lengths[start:][grid.wide[start:] & ~grid.comments[start:]]
    if not len(lengths):
        return names
    while len(names) > lengths.max() and _REMARK.fullmatch(str(names[-1])):
        names.pop()
    # A plate reader ends each row with the same tag. An empty corner shows where the names start.
    tags = grid.codes[start:][grid.clean[start:], len(names) : grid.reach]
    if names[0] == "" and len(tags) > 1 and (tags == tags[0]).all():
        names += [""] * tags.shape[1]
    too_many = len(names) > lengths.max() and (header.is_spaced or not is_stated)
    if too_many or len(names) < min(grid.reach, np.median(lengths[:3])):
        raise _mismatch(grid, header, start)
    return names


def _is_corner_a_label(grid: Grid, names: list[Any], under: Any) -> bool:
    """Whether the corner labels the row of names, so that a row under it names the first column."""
    if grid.first >= len(names) or not grid.filled[under[-1], grid.first]:
        return False
    # Under several levels of names, pandas gives the index's name a row of its own.
    is_index = len(under) > 1 and grid.counts[under[-1]] == 1 < grid.lengths[under[-1]]
    has_units = any(is_unit(str(cell)) for cell in grid.row(under[0]))
    return bool((is_index and not has_units) or _ROW_LABEL.fullmatch(str(names[grid.first])))


def _mismatch(grid: Grid, header: Candidate, start: int) -> DataError:
    data = start + int(np.argmax(grid.clean[start:]))
    if header.count > grid.lengths[data] and not header.is_spaced:
        line = int(grid.lines[header.row])
        remedy = f"If it is the last fields that are absent, pass {option('header', line)}"
    else:
        remedy = "Give each field one name, in quotes if it holds the separator, or name another "
        remedy += f"separator, as in {option('separator', ';')}"
    return DataError(
        f"Found {counted(header.count, 'name')} on {grid.place(header.row)}, but "
        f"{counted(grid.lengths[data], 'field')} on {grid.place(data)}. {remedy}. "
        f"{option('header', 0)} reads the rows without names."
    )
