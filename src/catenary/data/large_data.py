"""Checks data that must not be loaded whole: Dask arrays, and targets in a memory map."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.data.blocks import PART_ROWS, SplitExamples, is_mapped, over_slices
from catenary.data.labels import find_classes
from catenary.engines.arrays.libraries import on_host
from catenary.engines.dask_arrays import (
    in_row_blocks,
    is_dask,
    over_blocks,
    rows_counted_from,
    stand_in,
)
from catenary.engines.inputs import FLOAT64, as_numbers, as_rows, is_blank, unmasked
from catenary.engines.kernel import row_slices
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost


class Checks(NamedTuple):
    """What `fit` does to the rows of `X`, of `y`, and of `weights` or `sigma`."""

    inputs: Callable[[Any], Any]
    targets: Callable[[Any, int], Array]
    weights: Callable[[Array, Any, Any], Array | None]


def no_targets() -> DataError:
    return DataError("Every target in y is missing. Give at least one.")


def as_inputs(X: Any) -> Any:
    """`X` with a type and a shape. Sparse matrices and Dask arrays stay what they are."""
    return X if is_sparse(X) else in_row_blocks(X) if is_dask(X) else as_numbers(X, "X")


def classes_of(cost: Cost, outputs: int, y: Any) -> Array | None:
    """As `find_classes`, from the distinct labels of each block."""
    y = in_row_blocks(y) if is_dask(y) else on_host(y)
    classifies = cost.link in ("softmax", "logistic")
    if classifies and (is_dask(y) or is_mapped(y)) and y.shape[1:] in ((), (1,)):
        distinct = functools.partial(_distinct, max(outputs, 2) + 2)
        if is_dask(y):
            y = over_blocks(lambda _, block: distinct(block), distinct, y)
        else:
            y = over_slices(len(y), lambda rows: distinct(y[rows]), distinct)
    return find_classes(cost, outputs, y)


def _distinct(most: int, *blocks: Any) -> Array:
    """Of numbers, `most` are enough to show that they are not the names of classes."""
    labels = np.concatenate([np.ravel(unmasked(block)) for block in blocks])
    if labels.dtype.kind == "O":
        return np.array(list(dict.fromkeys(labels[~is_blank(labels)])), object)
    return np.unique(labels)[: most if labels.dtype.kind in "iuf" else None]


def mapped_targets(checks: Checks, y: Array, classes: Array | None) -> Array:
    """The memory map itself, as a matrix, unless its labels have to be numbered."""
    renamed = classes is not None and classes.tolist() != list(range(len(classes)))
    numbered, present = [], False
    for rows in row_slices(len(y), PART_ROWS):
        with rows_counted_from(rows.start):
            Y = checks.targets(y[rows], rows.stop - rows.start)
        numbered += [Y] * renamed
        present = present or not np.isnan(Y).all()
    if not present:
        raise no_targets()
    return np.concatenate(numbered) if renamed else y.reshape(len(y), -1)


def on_workers(
    checks: Checks, width: int, X: Any, y: Any, weights: Any, sigma: Any
) -> SplitExamples:
    """Examples whose arrays are Dask's, in matching blocks. One pass checks them all."""
    import dask.array

    X = in_row_blocks(X)
    X = in_row_blocks(X.reshape(as_rows(stand_in(X), width)[0].shape))
    if not len(X):
        raise DataError("X has no rows. Give at least one example.")
    weights, sigma = (
        x if x is None or np.ndim(x) else dask.array.full(len(X), x, chunks=X.chunks[:1])
        for x in (weights, sigma)
    )
    given = {"y": y, "weights": weights, "sigma": sigma}
    y, weights, sigma = (None if x is None else _beside(X, x, name) for name, x in given.items())

    def targets(y: Any) -> Array:
        return checks.targets(y, len(y)).astype(FLOAT64, copy=False)

    def row_weights(Y: Array, weights: Any, sigma: Any) -> Array | None:
        if sigma is None and weights is not None and not np.any(as_numbers(weights, "weights")):
            return np.zeros(weights.shape)  # other blocks may have some
        return checks.weights(Y, weights, sigma)

    def check(_: int, X: Any, y: Any, weights: Any, sigma: Any) -> Array:
        checks.inputs(X)
        found = row_weights(Y := targets(y), weights, sigma)
        return np.array([not np.isnan(Y).all(), found is None or found.any()])

    has_targets, has_weight = over_blocks(check, lambda a, b: a | b, X, y, weights, sigma)
    if not has_targets:
        raise no_targets()
    if not has_weight:
        raise DataError("weights is 0 everywhere. Make some of it positive.")
    floats = np.empty((0, 0))
    if X.dtype.kind not in "biuf":
        X = X.map_blocks(as_numbers, "X", meta=floats)
    Y = y.map_blocks(targets, meta=floats)
    if (source := sigma if weights is None else weights) is None:
        return SplitExamples(X, *_kept(X, Y))
    found = Y.map_blocks(row_weights, weights, sigma, chunks=source.chunks, meta=floats)
    return SplitExamples(X, *_kept(X, Y, found))


def _beside(X: Any, given: Any, name: str) -> Any:
    """A matrix in the same blocks of rows as `X`."""
    x = in_row_blocks(given, X.chunks[0])
    if x.ndim not in (1, 2) or len(x) != len(X):
        raise SizeError(f"X has {len(X)} rows, but {name} has shape {x.shape}. Give one for each.")
    return x if x.ndim == 2 else x[:, None]


def _kept(X: Any, *arrays: Any) -> tuple[Any, ...]:
    """Held by a cluster's workers. Without a cluster they would be held here, so they stay lazy.

    So they do if they share work with `X`, which may give its rows in another order next time.
    """
    import dask
    from dask.task_spec import Alias

    try:
        sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return arrays
    work = {key for key, task in X.dask.items() if dask.istask(task) and type(task) is not Alias}
    if any(not work.isdisjoint(x.dask) for x in arrays):
        return arrays
    return tuple(dask.persist(*arrays, optimize_graph=False))
