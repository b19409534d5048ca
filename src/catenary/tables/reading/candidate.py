"""One row, judged as the names of the columns below it."""

import re
from typing import Any

import numpy as np

from catenary.tables.numbers import is_unit, spell_number
from catenary.tables.reading.grid import BLANK, VALUE, WORD, Grid, classify

_PROSE = re.compile(r" (vs\.?|versus|against|of|for|the|from|and|at|with|by) |=|: |^(@|by )", re.I)
_SPELLED_OUT = re.compile(r"[^\W\d]{4,}")


class Candidate:
    """A row's `names`, of which the last that is filled is number `count`.

    `kinds` and `words` cover only the columns that the data use. A row `is_spaced` if no separator
    marks its fields, so that it may as well be a sentence.
    """

    def __init__(self, grid: Grid, row: int) -> None:
        self.grid, self.row, cells = grid, int(row), grid.row(row)
        is_plain = grid.clean[row] or _starts_with_number_sign(grid, cells)
        self.names = (not is_plain and grid.dialect.split(grid.lines[row], grid.reach)) or cells
        self.count = last_filled(self.names)
        over = [self.names[k] if k < self.count else "" for k in np.flatnonzero(grid.used)]
        self.kinds = np.array([classify(name) for name in over])
        self.words = {name for name, kind in zip(over, self.kinds, strict=True) if kind == WORD}
        self.has_values = VALUE in self.kinds[grid.valued[grid.used]]
        self.has_gaps = BLANK in self.kinds[1:]
        self.is_spaced = grid.dialect.separator == " " or self.names != cells
        self.is_comment = grid.comments[row] and (self.is_spaced or cells[0] != "#")
        if self.is_spaced:
            self.fits = self.count == grid.reach
            sentence = " ".join(str(name).replace(" ", "_") for name in self.names)
            self.is_prose = bool(_PROSE.search(sentence))
        else:
            self.fits = 2 * over.count("") < len(over) or not grid.filled[row, grid.first]
            self.is_prose = grid.settings[row] and not str(cells[-1]).endswith(":")

    def may_be_names(self) -> bool:
        """Whether it has words, and about one for each column."""
        is_worded = (self.words or self.grid.words[self.row]) and not self.is_prose
        return bool(is_worded and (self.fits or self.omits_row_names()))

    def may_be_data(self) -> bool:
        """Beside its label, a row of data may have words such as ND where its values belong."""
        grid = self.grid
        has_units = any(is_unit(str(x)) for x in grid.cells[grid.codes[self.row, grid.valued]])
        return bool(grid.is_labelled and grid.filled[self.row, grid.first] and not has_units)

    def may_be_setting(self) -> bool:
        """Whether this is a key and a value under two more, or a key and a number under one."""
        grid, needed = self.grid, 1 if self.has_values else 2
        above = slice(max(self.row - needed, 0), self.row)
        listed = (grid.counts[above] > 1) & ~grid.comments[above]
        return self.count <= 2 and not self.is_comment and listed.sum() == needed

    def describes(self, upper: "Candidate") -> bool:
        """Whether this row has the units, or the like, of the names above it."""
        if self.has_values or upper.has_gaps or all(x.count(" ") > 2 for x in upper.words):
            return False
        if len(self.words) < len(upper.words) and not upper.has_values:
            return True
        words = self.words - upper.words
        units = {word for word in words if is_unit(word)}
        # Under what may be a setting, only symbols are units: `Second,Volt` and `nm,Abs` are names.
        if upper.may_be_setting() and (
            upper.has_values or units != words or all(map(_SPELLED_OUT.fullmatch, units))
        ):
            return False
        # A single letter is as likely a quantity, as in `t,V` and `V,I`.
        clear = {unit for unit in units if len(unit) > 1 or unit in "s%"}
        return 2 * len(clear) >= len(words) or units - {"t"} == words

    def is_slip_under(self, upper: "Candidate", is_top: bool) -> bool:
        """Whether this is a first row of data, with words for its values."""
        is_next = self.row == upper.row + 1 and not upper.has_gaps
        # In two columns, a longer run of words is a list of settings unless its word recurs.
        is_short = self.count > 2 or is_top or bool(self.words & upper.words)
        return self.may_be_data() and is_next and is_short and len(upper.words) >= len(self.words)

    def omits_row_names(self) -> bool:
        """Whether the first field has no name because it names the row, as R writes it."""
        grid = self.grid
        if not len(self.names) + 1 == grid.reach == grid.length or grid.comments[self.row]:
            return False
        rows = grid.wide & ~grid.comments
        is_quoted = grid.dialect.is_quoted(grid.lines[rows][-1])
        labels = grid.cells[grid.codes[rows & (grid.lines > grid.lines[self.row]), 0]].tolist()
        counts = labels == [str(k + 1) for k in range(len(labels))]
        is_evident = is_quoted or ((counts or not grid.valued[0]) and grid.length > 2)
        return is_evident and len(set(labels)) == len(labels) and not self.has_values

    def is_miscounted(self, start: int) -> bool:
        """Whether this is no title, but names: one too many or few, or half (decimal commas)."""
        grid = self.grid
        is_terse = any(len(x) < 4 or not x.isalpha() for x in map(str, self.names))
        is_words = self.count > 1 and not self.is_prose and VALUE not in map(classify, self.names)
        is_halved = 2 * self.count == grid.reach and not any("." in str(x) for x in grid.row(start))
        is_near = abs(self.count - grid.reach) == 1 if self.is_spaced else is_halved
        return is_terse and is_words and is_near


def _starts_with_number_sign(grid: Grid, cells: list[Any]) -> bool:
    """Whether `#` is a name, as in `#,t,y` and `# of days`, and not the mark of a comment."""
    separator = grid.dialect.separator
    # A tab may follow the mark, and end each row of data.
    counts = (grid.reach,) if separator == "\t" else (grid.reach, grid.length)
    is_name = separator != " " and re.fullmatch("#( of .*)?", str(cells[0]))
    return bool(is_name) and last_filled(cells) in counts


def last_filled(names: Any) -> int:
    """How many names there are, without the blanks at the end."""
    return max((k + 1 for k, name in enumerate(names) if name != ""), default=0)


def numbers_columns(grid: Grid, row: int) -> bool:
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
