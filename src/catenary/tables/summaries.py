"""Telling rows such as `Mean` and `Total` from rows of data that have such a label."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from catenary.tables.columns import Mask
from catenary.tables.grid import VALUE, WORD, Grid
from catenary.tables.numbers import spell_number

Statistic = Callable[[Any], Any]

_STATISTICS: dict[str, list[Statistic]] = {
    r"(sub-?)?totals?|totale|sum|summe|gesamt|somme|suma": [np.sum],
    r"mean|average|avg|mittelwert|moyenne|promedio|overall": [np.mean],
    r"median": [np.median],
    r"min|minimum": [np.min],
    r"max|maximum": [np.max],
    r"sd|std|stde?v|st(d|andard)?\.? ?dev(iation)?": [np.std, partial(np.std, ddof=1)],
    r"n|count|se|sem|st(d|andard)?\.? ?err(or)?|%? ?(cv|rsd)|var|variance|range": [],
}
_BARE = re.compile(rf"({'|'.join(_STATISTICS)})\b[.:]?( ?[(\[±%].*)?", re.IGNORECASE)
_LABEL = re.compile(rf"(.* )?{_BARE.pattern}( .*)?", re.IGNORECASE)
_CERTAIN = re.compile(r"(.* )?(sub-?|grand )totals?\b.*", re.IGNORECASE)
# These are seldom anyone's or anything's name, as Max, SD and N are.
_TELLING = re.compile(r"(totals?|sum|summe|gesamt|mean|average|median)\W*(\(.*)?", re.IGNORECASE)


def find_summaries(grid: Grid, rows: Mask, only_certain: bool) -> tuple[Mask, Mask]:
    """Which of `rows` summarize others, and which may.

    Such a label marks a summary where it stands in place of a value. Among other labels, the row's
    numbers must bear it out, and `only_certain` takes no such evidence.
    """
    labels = np.zeros(len(rows), np.int32)
    found, follows_value = np.zeros((2, len(rows)), bool)
    for column in np.flatnonzero(grid.filled[rows].any(axis=0))[:4]:
        here = rows & (labels == 0) & grid.in_column(column, _LABEL.fullmatch)
        here[here] = grid.kinds(grid.codes[here, column]) == WORD
        labels[here] = grid.codes[here, column]
        if grid.valued[column] or column < grid.first:
            found |= here & ~follows_value & grid.in_column(column, _is_only_a_label)
            follows_value |= grid.filled[:, column] & grid.valued[column]
    data = np.flatnonzero(rows & (labels == 0))
    if only_certain or len(data) < 2:
        return found, np.zeros_like(found)

    for code in np.unique(labels[(labels > 0) & ~found]):
        text, these = grid.cells[code], labels == code
        words = (word for word in _STATISTICS if re.search(rf"\b({word})\b", text, re.IGNORECASE))
        statistics = [statistic for word in words for statistic in _STATISTICS[word]]
        # A category's rows may add up by chance, but not all of them.
        if _CERTAIN.fullmatch(text) or all(
            _is_statistic(grid, row, data, statistics) for row in np.flatnonzero(these).tolist()
        ):
            found |= these
    last, corner = data[-1], grid.kinds(grid.codes[data[-1], grid.first])
    if len(data) > 3 and corner != VALUE:  # a last row that adds up, in whatever language
        is_odd = grid.valued[grid.first] or corner != WORD or grid.values[last] > 1
        found[last] = is_odd and _is_statistic(grid, last, data[:-1], [np.sum, np.mean], True)

    # A statistic that is not checked here is known by its company.
    is_once = np.bincount(labels)[labels] == 1
    new = np.flatnonzero(rows & ~found & is_once & (np.arange(len(rows)) > last))
    ending = [row for row in new if _BARE.fullmatch(grid.cells[labels[row]])]
    doubtful = np.zeros_like(found)
    for row in ending:
        found[row] = found[last:].any() or len(ending) > 2
        is_alone = np.count_nonzero(grid.kinds(grid.codes[row]) == WORD) == 1
        doubtful[row] = is_alone and bool(_TELLING.fullmatch(grid.cells[labels[row]]))
    return found, doubtful & ~found


def _is_only_a_label(text: str) -> bool:
    """Unlike `out of range` and `below min`, which stand for values."""
    return bool(_BARE.fullmatch(text) or re.search(r"\b(sub-?)?totals?\b", text, re.IGNORECASE))


def _is_statistic(
    grid: Grid, row: int, data: Any, statistics: Sequence[Statistic], in_all: bool = False
) -> bool:
    """Whether a row's numbers are a statistic of the rows just above it, or of all the data."""
    above = data[data < row]
    section = above[np.flatnonzero(np.diff(above, prepend=-2) > 1).max(initial=0) :]
    columns = np.flatnonzero(grid.kinds(grid.codes[row]) == VALUE)[:12]
    # Any row may tie with an extreme in some columns.
    share = 1 if in_all or {np.min, np.max} & {*statistics} else 0.5
    return len(columns) > 0 and any(
        np.mean([_agrees(grid, row, rows, column, statistics) for column in columns]) >= share
        for rows in ((section, data) if len(section) < len(data) else (data,))
    )


def _agrees(grid: Grid, row: int, rows: Any, column: int, statistics: Sequence[Statistic]) -> bool:
    """To the digits that the cell shows, under either decimal mark."""
    cell = grid.cells[grid.codes[row, column]]
    digits = re.search(r"[.,](\d+)\D*$", str(cell))
    rounding = 0.51 * 0.1 ** len(digits[1] if digits else "")
    codes, positions = np.unique(grid.codes[rows, column], return_inverse=True)
    readings = np.array([spell_number(x)[:2] for x in grid.cells[codes]]).reshape(-1, 2)[positions]
    for stated, numbers in zip(spell_number(cell)[:2], readings.T, strict=True):
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) > 1 and np.ptp(numbers) > 0:
            slack = min(rounding, 0.03 * np.std(numbers)) + 1e-6 * abs(stated)
            if any(abs(statistic(numbers) - stated) <= slack for statistic in statistics):
                return True
    return False
