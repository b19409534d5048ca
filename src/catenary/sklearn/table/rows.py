"""A table estimator's training rows: duplicates merged, and split for validation."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.data.splits import Split, cross_validation
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.tables import Encoding

_MOST_COPIES = 5


class Dataset(NamedTuple):
    """Encoded rows, with each one's group and time if those are known.

    The last `given` rows are the user's own for validation. `repeated` is the share of new rows
    that will be copies of these.
    """

    rows: Examples
    groups: Array | None
    order: Array | None
    given: int = 0
    repeated: float = 0

    @classmethod
    def of(cls, rows: Examples, groups: Array | None, order: Array | None) -> Dataset:
        """Merges the duplicates within each group and time."""
        if groups is None and order is None:
            rows, share = merged(rows)
            return cls(rows, None, None, repeated=_repeated(rows, share))
        keys = [np.zeros(len(rows)) if x is None else x for x in (groups, order)]
        rows = merged(replace(rows, X=np.column_stack([rows.X, *keys])))[0]
        groups, order = (
            None if x is None else rows.X[:, k] for k, x in ((-2, groups), (-1, order))
        )
        return cls(replace(rows, X=rows.X[:, :-2]), groups, order)

    def with_validation(self, held: Examples) -> Dataset:
        """These rows then take the place of groups and times."""
        parts = [(x.X, x.Y, row_weights(x)[:, None]) for x in (self.rows, merged(held)[0])]
        rows = Examples(*map(np.vstack, zip(*parts, strict=True)))
        return Dataset(rows, None, None, len(rows) - len(self.rows))

    @property
    def training(self) -> Examples:
        return self.rows.take(np.arange(len(self.rows) - self.given)) if self.given else self.rows

    def splits(self, strata: Array, count: int, rng: np.random.Generator) -> list[Split]:
        if self.given:
            return [Split(*np.split(np.arange(len(self.rows)), [-self.given]))] * count
        # Many rows need only a small share held out, which leaves more to train on.
        folds = max(count, min(10, len(strata) // 100), len(strata) // 20_000)
        folds = folds if self.groups is None else count
        splits = cross_validation(strata, folds, rng, self.groups, self.order)[:count]
        if not splits or not all(len(x.train) for x in splits):
            raise DataError(
                "Too few rows with weight differ in their groups or order to hold any out. Give "
                "more rows, or X_val and y_val."
            )
        return splits


def merged(rows: Examples) -> tuple[Examples, float]:
    """The rows with weight, in a fixed order, with duplicates merged; and the share of those.

    A duplicate in training would leak into the fold that holds its copy. But a very common row is
    what new rows look like too, so its copies make several rows, which the folds share.
    """
    weights = row_weights(rows)
    if not weights.all():
        rows, weights = rows.take(weights > 0), weights[weights > 0]
    order, is_new = _sorted(np.hstack([rows.Y, rows.X]))
    positions = np.arange(len(order))
    copy_number = positions - np.maximum.accumulate(positions * is_new)
    firsts = np.flatnonzero(copy_number % _MOST_COPIES == 0)
    sums = np.add.reduceat(weights[order], firsts)[:, None]
    is_alone = is_new & np.roll(is_new, -1)
    return replace(rows.take(order[firsts]), weights=sums), 1 - is_alone.mean()


def _repeated(rows: Examples, share: float) -> float:
    """The chance that a new row is a copy: the `share` of rows that have one (Good-Turing).

    Where equal inputs often have different targets, the copies are only coincidences.
    """
    if share < 0.02:
        return 0
    order, is_new = _sorted(rows.X)
    conflicts = ~is_new[1:] & (rows.Y[order[1:]] != rows.Y[order[:-1]]).any(axis=1)
    return share if conflicts.sum() < 0.03 * share * len(rows) else 0


def _sorted(cells: Array) -> tuple[Array, Array]:
    """The rows' lexical order, and which differ from the row before. Few columns may decide it."""
    count = 2
    while True:
        order = np.lexsort(cells[:, :count].T[::-1])
        is_new = np.r_[True, (cells[order[1:], :count] != cells[order[:-1], :count]).any(axis=1)]
        ties = np.flatnonzero(~is_new)
        if np.array_equal(cells[order[ties]], cells[order[ties - 1]]):
            return order, is_new
        count *= 4


def names_of_groups(encoding: Encoding, matrix: Array, groups: Array) -> list[str]:
    """The columns of many categories that each occur in one group, and so never in a new one."""
    names = []
    for k in range(sum(encoding.counts[:2]), encoding.width):
        codes, within = (x[matrix[:, k] > 0] for x in (matrix[:, k], groups))
        if len(np.unique(codes * (groups.max() + 1) + within)) == len(np.unique(codes)):
            names.append(encoding.slots[k].column)
    return names
