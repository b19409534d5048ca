"""The weighted mean and deviation of each column, in one pass over data of any kind."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.data.blocks import over_parts
from catenary.data.examples import Examples
from catenary.data.samples import row_weights, typical_rows
from catenary.engines.choice import Engine, prepare
from catenary.engines.inputs import FLOAT64, blocks
from catenary.engines.kernel import Rows, read_rows, row_slices
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError
from catenary.graph import ops
from catenary.graph.primitives import Array, Graph, Shape
from catenary.graph.tracing import per_example, shared, trace

_SAMPLE_ROWS = 101
_SPARSE_ENTRIES = 2**19  # in a block
_COMPILED_ENTRIES = 2**23  # on which NumPy takes about as long as compiling does


class Spread(NamedTuple):
    """Of each column: the mean, the deviation, the share of rows off the median, the weight."""

    mean: Array
    deviation: Array
    unusual: Array
    weight: Array

    def scale(self, centred: bool) -> Array:
        return self.deviation if centred else np.asarray(np.hypot(self.mean, self.deviation))

    def pooled(self, shape: Shape) -> Spread:
        """If the columns are a signal of this shape, each gets the spread of its whole channel."""
        if not shape or math.prod(shape) != len(self.mean):
            return self
        mean, deviation, unusual, weight = (x.reshape(-1, shape[-1]) for x in self)
        shares = weight / np.maximum(weight.sum(axis=0), 1e-300)
        centre = (shares * mean).sum(axis=0)
        variance = (shares * (deviation**2 + (mean - centre) ** 2)).sum(axis=0)
        found = centre, np.sqrt(variance), (shares * unusual).sum(axis=0), weight.sum(axis=0)
        return Spread(*(np.tile(x, len(mean)) for x in found))


def _weighted_sum(weights: Array, rows: Array) -> Array:
    """Not by `@`, after which BLAS's threads would spin on the cores that training needs."""
    return np.asarray(np.einsum("i,ij->j", weights, rows))


def _powers(offsets: Any) -> tuple[Any, ...]:
    return offsets, offsets * offsets, offsets != 0


def _moments(median: Array, has_gaps: bool, examples: Examples, _: int) -> Array:
    """For each column, the sums of the weights and of the weighted `_powers`."""
    weights, sums = row_weights(examples), np.zeros((4, len(median)))
    for start, block in blocks(examples.X, FLOAT64):
        w, offsets = weights[start : start + len(block)], block - median
        sums[0] += _weighted_sum(w, offsets == offsets) if has_gaps else w.sum()
        offsets = np.where(offsets == offsets, offsets, 0) if has_gaps else offsets
        for total, terms in zip(sums[1:], _powers(offsets), strict=True):
            total += _weighted_sum(w, terms)
    return sums


def _sparse_moments(median: Array, examples: Examples, _: int) -> Array:
    """The same from the stored entries. All the others of a column are one term."""
    weights, X, sums = row_weights(examples), examples.X, np.zeros((5, len(median)))
    rows = max(1, _SPARSE_ENTRIES * len(weights) // max(X.nnz, 1))
    for which in row_slices(len(weights), rows):
        block = X[which].astype(FLOAT64)
        block.sum_duplicates()
        w = np.repeat(weights[which], np.diff(block.indptr))
        offsets = block.data - median[block.indices]
        for total, terms in zip(sums, (w > 0, w, *(w * x for x in _powers(offsets))), strict=True):
            total += np.bincount(block.indices, terms, len(median))
    counts, stored, *powers = sums
    # For a full column the difference is rounding noise, which a large median would magnify.
    absent = np.where(counts < np.count_nonzero(weights), np.maximum(weights.sum() - stored, 0), 0)
    moments = [total + absent * zero for total, zero in zip(powers, _powers(-median), strict=True)]
    return np.array([stored + absent, *moments])


def _compiled_moments(median: Array, threads: int | None, examples: Examples, _: int) -> Array:
    """The same without gaps, in one sweep of memory where NumPy makes six."""
    weights, graph = row_weights(examples), _moments_graph(len(median))
    kernel = prepare(graph, FLOAT64, len(weights), engine="native", threads=threads)
    return np.array([np.full(len(median), weights.sum()), *kernel([median, examples.X, weights])])


@functools.lru_cache(maxsize=16)
def _moments_graph(width: int) -> Graph:
    return trace(
        lambda median, x, weight: tuple(ops.total(weight * term) for term in _powers(x - median)),
        *(shared(width), per_example(width), per_example()),
    )


def spread_of(
    data: Rows,
    examples: Examples,
    has_gaps: bool = False,
    engine: Engine = "numpy",
    threads: int | None = None,
) -> Spread:
    """Weighted moments of the rows that count, in one pass."""
    # Measuring from a typical value keeps the digits of a column that lies far from 0.
    sample = np.sort(read_rows(data, typical_rows(examples, _SAMPLE_ROWS), FLOAT64), axis=0)
    present = (sample == sample).sum(axis=0)
    median = np.where(present, sample[present // 2, np.arange(sample.shape[1])], 0)
    moments = functools.partial(_moments, median, has_gaps)
    is_large = math.prod(data.shape) >= _COMPILED_ENTRIES
    if is_sparse(data):
        moments = functools.partial(_sparse_moments, median)
    elif engine != "numpy" and not has_gaps and isinstance(data, np.ndarray) and is_large:
        moments = functools.partial(_compiled_moments, median, threads)
    sums = over_parts(replace(examples, X=data), moments, lambda a, b: a + b)
    shift, square, unusual = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    # An input too small to square is as good as constant, but such a target cannot be fitted.
    too_small = has_gaps & (unusual > 0) & (square < 1e-290)
    if (wrong := ~np.isfinite(square) | too_small).any():
        column = np.argmax(wrong)
        raise DataError(
            f"Column {column} is too {'small' if too_small[column] else 'large'} in "
            f"{'y' if has_gaps else 'X'}: float64 cannot hold its variance. Change its units."
        )
    mean, deviation = median + shift, np.sqrt(np.maximum(square - shift * shift, 0))
    return Spread(mean, np.where(deviation > 1e-15 * abs(mean), deviation, 0), unusual, sums[0])
