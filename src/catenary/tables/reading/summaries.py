"""Telling rows such as `Mean` and `Total` from rows of data that have such a label."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from catenary.tables.columns import Mask
from catenary.tables.numbers import spell_number
from catenary.tables.reading.grid import VALUE, WORD, Grid

Statistic = Callable[[Any], Any]

_MOST_LABELS = 1000  # that are checked, each by a pass over the rows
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
_TELLING = re.compile(r"(totals?|sum|summe|gesamt|mean|average|median)\W*([(±].*)?", re.IGNORECASE)


def find_summaries(grid: Grid, rows: Mask, only_certain: bool) -> tuple[Mask, Mask]:
    """Which of `rows` summarize others, and which may.

    Such a label marks a summary where it stands in place of a value. Among other labels, the row's
    numbers must bear it out, and `only_certain` takes that evidence only for a final total.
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
    if len(data) < 2:
        return found, np.zeros_like(found)
    sums, end = _Sums(grid), int(np.flatnonzero(rows)[-1])
    if only_certain:  # a few numbers may add up by chance, but not several long columns
        if labels[end] and len(data) >= 5 and grid.values[end] > 1:
            found[end] |= sums.bear_out(end, data, [np.sum], in_all=True)
        return found, np.zeros_like(found)

    codes = np.unique(labels[(labels > 0) & ~found])
    for code in codes[-_MOST_LABELS:]:
        text, these = grid.cells[code], labels == code
        words = (word for word in _STATISTICS if re.search(rf"\b({word})\b", text, re.IGNORECASE))
        statistics = [statistic for word in words for statistic in _STATISTICS[word]]
        # A category's rows may add up by chance, but not all of them.
        if _CERTAIN.fullmatch(text) or all(
            sums.bear_out(row, data, statistics) for row in np.flatnonzero(these).tolist()
        ):
            found |= these
    last = data[-1]
    for k in range(len(data) - 1, max(len(data) - 4, 2), -1):  # totals in whatever language
        corner = grid.kinds(grid.codes[data[k], grid.first])
        is_odd = grid.valued[grid.first] or corner != WORD or grid.values[data[k]] > 1
        if corner == VALUE or not is_odd:
            break
        if sums.bear_out(data[k], data[:k], [np.sum, np.mean], in_all=True):
            found[data[k:]] = True

    # A statistic that is not checked here is known by its company.
    is_once = np.bincount(labels)[labels] == 1
    new = np.flatnonzero(rows & ~found & is_once & (np.arange(len(rows)) > last))
    ending = [row for row in new if _BARE.fullmatch(grid.cells[labels[row]])]
    doubtful = np.zeros_like(found)
    for row in ending:
        found[row] = found[last:].any() or len(ending) > 2
        is_alone = np.count_nonzero(grid.kinds(grid.codes[row, ~grid.valued]) == WORD) <= 1
        doubtful[row] = is_alone and bool(_TELLING.fullmatch(grid.cells[labels[row]]))
    return found, doubtful & ~found


def _is_only_a_label(text: str) -> bool:
    """Unlike `out of range` and `below min`, which stand for values."""
    return bool(_BARE.fullmatch(text) or re.search(r"\b(sub-?)?totals?\b", text, re.IGNORECASE))


class _Sums:
    """Checks a row's numbers against those of others, to the digits that its cells show."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._readings: dict[int, Any] = {}

    def bear_out(
        self, row: int, data: Any, statistics: Sequence[Statistic], in_all: bool = False
    ) -> bool:
        """Whether they are a statistic of the rows just above it, or of all the data."""
        above = data[: np.searchsorted(data, row)]
        section = above[np.flatnonzero(np.diff(above, prepend=-2) > 1).max(initial=0) :]
        columns = np.flatnonzero(self.grid.kinds(self.grid.codes[row]) == VALUE)[:12].tolist()
        # Any row may tie with an extreme in some columns.
        in_all |= bool({np.min, np.max} & {*statistics})
        for rows in (section, data) if len(section) < len(data) else (data,):
            agree = (self._agrees(row, rows, column, statistics) for column in columns)
            if columns and (all(agree) if in_all else 2 * sum(agree) >= len(columns)):
                return True
        return False

    def _agrees(self, row: int, rows: Any, column: int, statistics: Sequence[Statistic]) -> bool:
        digits = re.search(r"[.,](\d+)\D*$", str(self.grid.cells[self.grid.codes[row, column]]))
        rounding = 0.51 * 0.1 ** len(digits[1] if digits else "")
        for readings in self._read(column):
            stated, numbers = readings[row], readings[rows][np.isfinite(readings[rows])]
            if len(numbers) > 1 and np.ptp(numbers) > 0:
                slack = min(rounding, 0.03 * np.std(numbers)) + 1e-6 * abs(stated)
                if any(abs(statistic(numbers) - stated) <= slack for statistic in statistics):
                    return True
        return False

    def _read(self, column: int) -> Any:
        """The column's numbers under each decimal mark that may be meant."""
        if column not in self._readings:
            codes, positions = np.unique(self.grid.codes[:, column], return_inverse=True)
            cells = np.where(self.grid.kinds(codes) == VALUE, self.grid.cells[codes], np.nan)
            try:
                readings = cells.astype(np.float64)[None]
            except (ValueError, TypeError):
                readings = np.array([spell_number(cell)[:2] for cell in cells]).T
            self._readings[column] = readings[:, positions]
        return self._readings[column]
