"""A few rows that stand for all, for work whose cost should not grow with the data."""

from __future__ import annotations

import itertools
import operator

import numpy as np

from catenary.data.blocks import SplitExamples, over_targets
from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array

_MOST_FROM_WORKERS = 2000


def row_weights(examples: Examples) -> Array:
    """0 for the rows that do not count."""
    count = len(examples.Y)
    weights = np.ones(count) if examples.weights is None else examples.weights.mean(axis=1)
    return (
        weights if examples.rows is None else weights * np.bincount(examples.rows, minlength=count)
    )


def typical_rows(examples: Examples, count: int) -> Array:
    """Rows at even steps of the running weight, so that a weight acts as repetition does."""
    shares = (np.arange(count) + 0.5) / count
    if examples.weights is None and examples.rows is None:
        return np.asarray(np.ceil(shares * len(examples)) - 1, int)
    totals = over_targets(examples, lambda part, at: {at: row_weights(part).sum()}, operator.or_)
    *before, whole = itertools.accumulate(totals.values(), initial=0.0)
    earlier, marks = dict(zip(totals, before, strict=True)), shares * whole

    def rows_short_of_each_mark(part: Examples, at: int) -> Array:
        return np.searchsorted(earlier[at] + np.cumsum(row_weights(part)), marks)

    return over_targets(examples, rows_short_of_each_mark, np.add)


def sample_of(examples: Examples, count: int) -> Examples:
    """Up to `count` rows with their weights, in this process, and with no list of rows."""
    if len(examples) <= count and examples.rows is None and type(examples) is Examples:
        return examples
    count = min(count, _MOST_FROM_WORKERS) if isinstance(examples, SplitExamples) else count
    sample = _gathered(examples, examples.evenly(count))
    if sample.weights is not None and np.count_nonzero(sample.weights.any(axis=1)) < count / 8:
        return _gathered(examples, np.unique(typical_rows(examples, count)))
    return sample


def _gathered(examples: Examples, rows: Array) -> Examples:
    return examples.subset(rows) if isinstance(examples, SplitExamples) else examples.take(rows)


def representative(examples: Examples, count: int = 255) -> Examples:
    """Rows without weights that are spread over the first target as all the rows are.

    Neither the rows' order nor a weight in place of repetition changes them, up to a few thousand.
    """
    sample = sample_of(examples, 2**13)
    order = np.argsort(sample.Y[:, 0], kind="stable")
    weights = row_weights(sample)[order] * ~np.isnan(sample.Y[order]).all(axis=1)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    rows = order[np.searchsorted(np.cumsum(weights), marks)]
    return Examples(read_rows(sample.X, rows, FLOAT64), read_rows(sample.Y, rows, FLOAT64))
