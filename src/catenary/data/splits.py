"""Splits rows at random, with each class split alike."""

from __future__ import annotations

import numpy as np

from catenary.data.examples import Examples
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.term import real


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
