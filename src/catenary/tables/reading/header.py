"""Finding where a table's data start, and the row above them that names the columns."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from catenary.errors import DataError
from catenary.tables.hints import counted, option
from catenary.tables.numbers import is_unit, spell_number
from catenary.tables.reading.grid import BLANK, VALUE, WORD, Grid, classify

_NEAREST = 100  # how many rows above the data are searched
_PROSE = re.compile(r" (vs\.?|versus|against|of|for|the|from|and|at|with|by) |=|: |^(@|by )", re.I)
_REMARK = re.compile(r"(comment|note|remark)s?|", re.IGNORECASE)


class Header(NamedTuple):
    """The row of names, if there is one; a name for each field; and the first row of data."""

    row: int | None
    names: Sequence[Any]
    start: int


class Dialect(NamedTuple):
    """What only a text file has. `split` cuts a line into a given number of names, if it can."""

    split: Callable[[int, int], list[str] | None] = lambda line, count: None
    spaced: bool = False
    quotes_first_field: bool = False


class Candidate:
    """A row, seen as the names of the columns that the data use."""

    def __init__(self, grid: Grid, dialect: Dialect, row: int) -> None:
        self.row, cells = int(row), grid.row(row)
        self.names = (not grid.clean[row] and dialect.split(grid.lines[row], grid.reach)) or cells
        self.count = max((k + 1 for k, name in enumerate(self.names) if name != ""), default=0)
        over = [self.names[k] if k < self.count else "" for k in np.flatnonzero(grid.used)]
        self.kinds = np.array([classify(name) for name in over])
        self.words = {name for name, kind in zip(over, self.kinds, strict=True) if kind == WORD}
        self.has_values = VALUE in self.kinds[grid.valued[grid.used]]
        # Any sentence has as many fields as it has words, so only the exact number counts there.
        self.is_spaced = dialect.spaced or self.names != cells
        sentence = " ".join(str(name).replace(" ", "_") for name in self.names)
        is_detail = grid.details[row] and not str(cells[-1]).endswith(":")
        self.is_prose = bool(_PROSE.search(sentence) if self.is_spaced else is_detail)
        is_wide = 2 * over.count("") < len(over) or not grid.filled[row, grid.first]
        self.fits = self.count == grid.reach if self.is_spaced else bool(is_wide)
        # Beside its label, a row of data may have words such as ND where its values belong.
        is_labelled = grid.filled[row, grid.first] and not grid.valued[grid.first]
        others = map(str, grid.cells[grid.codes[row, grid.valued]])
        self.may_be_data = bool(is_labelled and not any(map(is_unit, others)))

    def describes(self, upper: "Candidate") -> bool:
        """Whether this row has the units, or the like, of the names above it."""
        if BLANK in upper.kinds[1:] or all(word.count(" ") > 2 for word in upper.words):
            return False
        words = self.words - upper.words
        units = {word for word in words if is_unit(word)}
        # A single letter is as likely a quantity, as in `t,V` and `V,I`.
        clear = {unit for unit in units if len(unit) > 1 or unit in "s%"}
        are_units = 2 * len(clear) >= len(words) or units - {"t"} == words
        return are_units or (len(self.words) < len(upper.words) and not upper.has_values)


def find_header(grid: Grid, dialect: Dialect, line: int | None) -> Header:
    """The header at a line, where 0 means none, or else the one that the rows show."""
    start = _first_data_row(grid)
    if line is None:
        header = _search(grid, dialect, start)
    elif line == 0:
        header = None
    elif (rows := (grid.lines == line) & ~grid.empty).any():
        header = Candidate(grid, dialect, int(rows.argmax()))
    else:
        raise DataError(f"The header cannot be {grid.unit} {line}: there is nothing there.")
    if header is None:
        return Header(None, (), start + _states_size(grid, start))

    start = header.row + 1
    for row in map(int, np.flatnonzero(~grid.empty[start:] & ~grid.comments[start:]) + start):
        are_units = (grid.words[row] and not grid.values[row]) or set(grid.row(row)) <= {"", "-"}
        if not are_units or Candidate(grid, dialect, row).may_be_data:
            break
        start = row + 1
    return Header(header.row, _field_names(grid, dialect, header, start, line is not None), start)


def _first_data_row(grid: Grid) -> int:
    """Details such as `Gain,100` look like data, but a header of its own follows them."""
    rows = np.flatnonzero(grid.clean & grid.valued.any())
    if not len(rows):
        wide = np.flatnonzero(grid.wide & ~grid.comments)
        after_gap = wide[1:][grid.empty[wide[1:] - 1] & (grid.counts[wide[0]] <= 2)]
        return int(after_gap[0] if len(after_gap) and after_gap[0] < len(wide) / 2 else wide[0])
    worded = grid.wide & ~grid.comments & (grid.words > 0) & (grid.values == 0)
    start, is_detail = rows[0], grid.counts <= 2
    is_detail[start + 2 * _NEAREST :] = False
    is_detail[is_detail] = grid.kinds(grid.codes[is_detail, grid.first]) == WORD
    for row in np.flatnonzero(worded[: start + _NEAREST]):
        above, below = rows[rows < row], rows[rows > row]
        if len(above) and len(below) and is_detail[above].all():
            # Under names of their own, they are a table if they rival the next or share a name.
            names = grid.codes[:row][worded[:row]]
            rivals = len(above) >= len(below) or (names == grid.codes[row])[:, grid.used].any()
            if not len(names) or not (rivals or (grid.wide[row - 1] and is_detail[below[0]])):
                start = below[0] if len(names) or len(above) < len(below) else start
    return int(start)


def _search(grid: Grid, dialect: Dialect, start: int) -> Candidate | None:
    if not grid.valued.any():  # only a title's few cells tell it from the header
        return Candidate(grid, dialect, start)
    rows = np.flatnonzero(~grid.empty[:start])[::-1][:_NEAREST]
    above = [Candidate(grid, dialect, row) for row in rows]  # the nearest comes first
    named = [x for x in above if (x.words or grid.words[x.row]) and not x.is_prose]
    named = [x for x in named if x.fits or _has_row_names(grid, dialect, x)]
    comments = {x.row for x in takewhile(lambda x: grid.comments[x.row], above)}
    commented = [x for x in named if x.row in comments and x.count == grid.reach]
    commented = [x for x in commented if not (x.has_values and x.is_spaced)]

    # Rows of data that are mostly blank may come first, and a title or two.
    is_sparse = (grid.lengths == grid.length) & (grid.words == 0) & ~grid.details
    is_sparse[np.argmin(grid.empty)] = False
    plain = [x for x in above if not (grid.comments[x.row] or is_sparse[x.row])]
    skipped = len(list(takewhile(lambda x: x not in named, plain)))
    # The rows that could be names and that touch: a header, its units, or a list of details.
    run = list(takewhile(named.__contains__, plain[skipped:])) if skipped <= 2 else []
    is_close = bool(run) and not run[0].has_values and (not skipped or run[0].count > 2)
    if not is_close and _numbers_columns(grid, start):
        return Candidate(grid, dialect, start)
    header = _among(grid, run, is_alone=len(plain) == 1) or _among(grid, commented, is_alone=True)
    if header is None and plain and _are_miscounted_names(grid, plain[0], start):
        raise _mismatch(grid, plain[0], start)
    return header


def _among(grid: Grid, run: list[Candidate], is_alone: bool) -> Candidate | None:
    """The header among rows that touch, of which the first is nearest the data."""
    if mixed := list(takewhile(lambda x: x.has_values, run)):
        # Right under plain names, a word among values is a slip in a row of data.
        led_by_words = sum(x.kinds[0] != VALUE for x in mixed)
        is_data = not led_by_words or (led_by_words <= 2 and len(run) == len(mixed) + 1)
        if _numbers_columns(grid, mixed[0].row):
            return mixed[0]
        if len(run) == len(mixed) or not is_data:
            is_detail = (mixed[0].count <= 2 and not is_alone) or mixed[0].is_spaced
            return None if is_detail and not (is_alone and mixed[0].count > 2) else mixed[0]
        run = run[len(mixed) :]
    for lower, upper in pairwise(run):
        is_slip = lower.may_be_data and lower.row == upper.row + 1 and BLANK not in upper.kinds[1:]
        # In two columns, a longer run is a list of details unless its word recurs.
        is_slip &= lower.count > 2 or upper is run[-1] or bool(lower.words & upper.words)
        if not (lower.describes(upper) or (is_slip and len(upper.words) >= len(lower.words))):
            return lower
    return run[-1] if run else None


def _numbers_columns(grid: Grid, row: int) -> bool:
    """Whether a row of numbers names the columns, as wells, years and wavelengths do."""

    def numbers(row: int) -> Any:
        cells = grid.cells[grid.codes[row, grid.valued & grid.used]]
        return np.array([np.fmin(*spell_number(x)[:2]) for x in cells if classify(x) == VALUE])

    following = np.flatnonzero(grid.clean[row + 1 :])[:3] + row + 1
    own, below = numbers(row), [numbers(other) for other in following]
    if len(own) < 2 or not below or not np.isfinite(own).all():
        return False
    steps, corner = np.diff(own), str(grid.cells[grid.codes[row, grid.first]])
    if not any(map(str.isalnum, corner)) and grid.filled[following, grid.first].all():
        return bool(np.all(steps > 0) or np.all(steps < 0))
    if not _is_even(own) or all(map(_is_even, below)):
        return False
    is_usual = own.min() >= 200 or (own[0], steps[0]) == (0, 1)
    over_fractions = classify(corner) == WORD and any(np.any(other % 1) for other in below)
    return len(own) >= 6 or bool((is_usual or over_fractions) and not np.any(own % 1))


def _is_even(numbers: Any) -> bool:
    """Whether three or more numbers rise or fall by equal steps, or by equal factors."""
    scales = [numbers, np.log(numbers)] if np.all(numbers > 0) else [numbers]
    return len(numbers) >= 3 and any(
        steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.01, atol=0)
        for steps in map(np.diff, scales)
    )


def _states_size(grid: Grid, row: int) -> bool:
    """Whether a row only counts the rows and columns, as a Fortran program's first may."""
    sizes = sorted([str(grid.clean.sum() - 1), str(grid.reach)])
    return sorted(map(str, grid.row(row))) == sizes and grid.clean.sum() > 5


def _has_row_names(grid: Grid, dialect: Dialect, header: Candidate) -> bool:
    """Whether the first field has no name because it names the row, as R writes it."""
    if not len(header.names) + 1 == grid.reach == grid.length or grid.comments[header.row]:
        return False
    rows = grid.wide & ~grid.comments & (grid.lines > grid.lines[header.row])
    labels = grid.cells[grid.codes[rows, 0]].tolist()
    counts = labels == [str(k + 1) for k in range(len(labels))]
    is_evident = dialect.quotes_first_field or ((counts or not grid.valued[0]) and grid.length > 2)
    return is_evident and len(set(labels)) == len(labels) and not header.has_values


def _field_names(
    grid: Grid, dialect: Dialect, header: Candidate, start: int, is_stated: bool
) -> list[Any]:
    """The names, each over its own field."""
    names = list(header.names)
    if _has_row_names(grid, dialect, header):
        return ["", *names]
    # An oscilloscope puts settings beside the names, with their values beside the units.
    units = grid.kinds(grid.codes[header.row + 1 : start, : len(names)])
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


def _are_miscounted_names(grid: Grid, row: Candidate, start: int) -> bool:
    """Whether a line is no title, but names: one too many or few, or half, as by decimal commas."""
    is_terse = row.count > 1 and any(len(x) < 4 or not x.isalpha() for x in map(str, row.names))
    is_words = not row.is_prose and VALUE not in map(classify, row.names)
    is_halved = 2 * row.count == grid.reach and not any("." in str(x) for x in grid.row(start))
    is_near = abs(row.count - grid.reach) == 1 if row.is_spaced else is_halved
    return is_terse and is_words and is_near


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
