"""Splits rows for validation: at random within each class, by group, or by time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.term import real


class Split(NamedTuple):
    """The positions of the rows to train on, and of those that are held out."""

    train: Array
    held: Array

    @classmethod
    def where(cls, train: Array, held: Array) -> Split:
        return cls(np.flatnonzero(train), np.flatnonzero(held))


def _shuffled_by_stratum(strata: Array, rng: np.random.Generator) -> Array:
    order = rng.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def folds(strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold, stratified. A row alone in its stratum gets -1, and is never held out."""
    order = _shuffled_by_stratum(strata, rng)
    order = order[np.bincount(strata)[strata[order]] > 1]
    fold = np.full(len(strata), -1)
    fold[order] = np.arange(len(order)) % count
    return fold


def group_folds(groups: Array, strata: Array, count: int, rng: np.random.Generator) -> Array:
    """As `folds`, with each group whole. A group's stratum is the rarest among its rows."""
    groups = np.unique(groups, return_inverse=True)[1]
    ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
    rarest = np.full(groups.max() + 1, ranks.max())
    np.minimum.at(rarest, groups, ranks)
    # Where a few groups are all there is, each must be held out in turn.
    fold = folds(rarest if len(rarest) > 2 * count else 0 * rarest, count, rng)
    return np.asarray(fold[groups])


def is_latest(order: Array, share: float) -> Array:
    """About the last `share` of the rows in time. Rows of one time stay together."""
    later = order > np.quantile(order, 1 - share, method="lower")
    return np.asarray(later if later.any() else order == order.max())


def cross_validation(
    strata: Array,
    count: int,
    rng: np.random.Generator,
    groups: Array | None = None,
    order: Array | None = None,
) -> list[Split]:
    """`count` folds, or with `order` the last two quarters, each after all that came before it.

    With both `groups` and `order`, each fold's latest rows follow the other folds' earlier ones.
    """
    if order is not None and groups is None:
        last, half = is_latest(order, 0.25), is_latest(order, 0.5)
        splits = [Split.where(~last, last), Split.where(~half, half & ~last)]
        return [x for x in splits if len(x.train) and len(x.held)]
    fold = folds(strata, count, rng) if groups is None else group_folds(groups, strata, count, rng)
    if order is None:
        return [Split.where(fold != k, fold == k) for k in range(count)]
    late = is_latest(order, 0.35)
    splits = [Split.where((fold != k) & ~late, (fold == k) & late) for k in range(count)]
    return [x for x in splits if len(x.train) and len(x.held)]


def held_out(
    examples: Examples, share: float, by_class: bool, seed: int
) -> tuple[Examples, Examples]:
    """Split at random. With `by_class`, each class is split alike and keeps a row for training."""
    share, Y = real("validation", share, 0, 1, "()"), examples.counted(examples.Y)
    labels = np.zeros(len(Y))
    if by_class:
        labels = np.nan_to_num(Y[:, 0].round(), nan=-1) if Y.shape[1] == 1 else Y.argmax(axis=1)
    order = _shuffled_by_stratum(labels, np.random.default_rng([seed, 2]))
    sizes = np.unique(labels, return_counts=True)[1]
    ends = np.cumsum(sizes)
    # Rounding the running total, not each class, keeps the whole share right.
    taken = np.minimum(np.diff(np.round(ends * share), prepend=0), sizes - 1)
    chosen = np.arange(len(Y)) - np.repeat(ends - sizes, sizes) < np.repeat(taken, sizes)
    order = examples.counted(np.arange(len(examples.Y)))[order]
    parts = examples.subset(np.sort(order[~chosen])), examples.subset(np.sort(order[chosen]))
    if not all(len(x) and (x.weights is None or x.counted(x.weights).any()) for x in parts):
        raise DataError(
            f"The split is too small: holding out {share:g} of {len(Y)} rows leaves none that "
            "count on one side. Change the share, give a pair (X, y), or leave out validation."
        )
    return parts
