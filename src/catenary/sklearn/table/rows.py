"""Merges the duplicates among a table estimator's training rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights

_MOST_COPIES = 5


def merged(rows: Examples) -> Examples:
    """The rows that have weight, in a fixed order, with duplicates merged into weighted rows.

    A duplicate in training would leak into the fold that holds its copy. But a very common row is
    what new rows look like too, so its copies make several rows, which the folds share.
    """
    rows = rows.take(row_weights(rows) > 0)
    cells = np.ascontiguousarray(np.hstack([rows.Y, rows.X]))
    order = np.lexsort(cells.T[::-1])
    cells, positions = cells[order], np.arange(len(order))
    is_new = np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]
    copy_number = positions - np.maximum.accumulate(positions * is_new)
    firsts = np.flatnonzero(copy_number % _MOST_COPIES == 0)
    weights = np.add.reduceat(row_weights(rows)[order], firsts)
    return replace(rows.take(order[firsts]), weights=weights[:, None])
