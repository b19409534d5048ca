"""Passes over examples a part at a time, so that memory does not grow with the rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.data.examples import Examples
from catenary.engines.dask_arrays import Summary, computed, over_blocks
from catenary.engines.kernel import row_slices
from catenary.graph.primitives import Array

PART_ROWS = 2**17


class SplitExamples(Examples):
    """Examples whose arrays are Dask's, in matching blocks of rows. All of the rows count."""

    def subset(self, rows: Array) -> Examples:
        """A sample, brought to this process."""
        X, Y, weights = computed(*(x if x is None else x[rows] for x in _arrays(self)))
        return Examples(np.asarray(X), np.asarray(Y), weights)


def _arrays(examples: Examples) -> tuple[Any, Any, Any]:
    return examples.X, examples.Y, examples.weights


def over_slices(
    count: int,
    summarize: Callable[[slice], Summary],
    merge: Callable[[Summary, Summary], Summary],
    size: int = PART_ROWS,
) -> Summary:
    """Merge the summaries of `count` rows, in order and `size` at a time."""
    return functools.reduce(merge, map(summarize, row_slices(count, size)))


def over_parts(
    examples: Examples,
    summarize: Callable[[Examples, int], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Merge `summarize(part, first_row)` over the parts, in order.

    For Dask both functions are sent to the workers, so they must not refer to `examples`.
    """
    if isinstance(examples, SplitExamples):
        return over_blocks(
            lambda start, *blocks: summarize(Examples(*blocks), start), merge, *_arrays(examples)
        )
    if examples.rows is not None or len(examples) <= PART_ROWS:
        return summarize(examples, 0)

    def part(rows: slice) -> Summary:
        X, Y, weights = (x if x is None else x[rows] for x in _arrays(examples))
        return summarize(Examples(X, np.asarray(Y), weights), rows.start)

    return over_slices(len(examples), part, merge)


def over_targets(
    examples: Examples,
    summarize: Callable[[Examples, int], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """As `over_parts`, without reading `X`."""
    Y = examples.Y
    return over_parts(type(examples)(Y, Y, examples.weights, examples.rows), summarize, merge)


def is_mapped(y: Any) -> bool:
    """Whether targets lie in a file, and are too many to copy."""
    return isinstance(y, np.memmap) and y.ndim > 0 and len(y) > PART_ROWS


def in_precision(Y: Array, dtype: np.dtype[Any]) -> Array:
    """Mapped targets stay as they are. Kernels convert them a block at a time."""
    return Y if is_mapped(Y) else Y.astype(dtype, copy=False)


def count_missing(examples: Examples) -> int:
    if type(examples) is Examples and len(examples) <= PART_ROWS:
        return examples.missing
    return over_targets(examples, lambda part, _: part.missing, int.__add__)
