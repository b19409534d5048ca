"""A table estimator's training rows, and their folds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Array

_MOST_COPIES = 5


class Rows(NamedTuple):
    """Inputs, a column for each target or one for a class's number, and a weight for each row."""

    X: Array
    Y: Array
    weights: Array

    def take(self, chosen: Array) -> Rows:
        """The rows at the given positions, or where a mask is true."""
        return Rows(*(part[chosen] for part in self))


def merged(rows: Rows) -> Rows:
    """The rows that have weight, in a fixed order, with copies of a row merged into one.

    A row that is trained on would flatter the fold that held its copy. But a very common row is
    what new rows look like too, so its copies make several bundles, for the folds to share.
    """
    rows = rows.take(rows.weights > 0)
    cells = np.ascontiguousarray(np.hstack([rows.Y, rows.X]))
    order = np.lexsort(cells.T[::-1])
    cells, positions = cells[order], np.arange(len(order))
    is_new = np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]
    copy_number = positions - np.maximum.accumulate(positions * is_new)
    firsts = np.flatnonzero(copy_number % _MOST_COPIES == 0)
    return rows.take(order[firsts])._replace(weights=np.add.reduceat(rows.weights[order], firsts))


def folds(strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Deal each stratum's rows out evenly. A row alone in its stratum gets -1: all train on it."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    order = order[np.bincount(strata)[strata[order]] > 1]
    fold = np.full(len(strata), -1)
    fold[order] = np.arange(len(order)) % count
    return fold
