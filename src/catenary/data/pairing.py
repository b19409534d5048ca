"""Pairs the rows and the columns of `X`, `y`, `weights` and `sigma` by their labels."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from catenary.data import columns
from catenary.data.columns import Names, column_names
from catenary.engines.dask_arrays import computed, is_dask
from catenary.engines.inputs import as_numbers, unmasked
from catenary.errors import DataError

_UNLABELLED = frozenset({np.ndarray, type(None), float})


class Headers(NamedTuple):
    """The column names that a fit was given. `weights` are those of `weights` or of `sigma`."""

    inputs: Names | None = None
    targets: Names | None = None
    weights: Names | None = None


def headers_of(X: Any, y: Any, weights: Any = None, sigma: Any = None) -> Headers:
    if _UNLABELLED.issuperset(map(type, (X, y, weights, sigma))):
        return Headers()
    targets, own = column_names(y), column_names(sigma if weights is None else weights)
    has_own = own and len(own) > 1 and set(own).isdisjoint(targets or ())
    return Headers(column_names(X), targets, own if has_own else None)


def paired(
    headers: Headers, X: Any, y: Any, weights: Any = None, sigma: Any = None, *, load: bool = False
) -> tuple[Any, ...]:
    """The four, with their columns in the order of `headers` and their rows in that of `X`.

    Dask frames become Dask arrays, which are computed if `load` is set or `X` is not Dask's.
    """
    if _UNLABELLED.issuperset(map(type, (X, y, weights, sigma))):
        return X, y, weights, sigma
    y, weights, sigma = map(unmasked, (y, weights, sigma))
    order = _target_positions(X, y, headers)
    given = {
        "X": columns.in_order(X, headers.inputs),
        "y": columns.taken(y, order),
        "weights": _beside_targets(weights, "weights", headers, order),
        "sigma": _beside_targets(sigma, "sigma", headers, order),
    }
    if not any(map(is_dask, given.values())):
        return tuple(given.values()) if columns.is_row(X, headers.inputs) else aligned_rows(**given)
    from catenary.data.dask_frames import in_step

    arrays = in_step(given)
    return arrays if is_dask(X) and not load else computed(*arrays)


def aligned_rows(**given: Any) -> tuple[Any, ...]:
    """The arguments, with the rows of pandas objects in the order of the first one's index.

    Rows move only where two indexes hold the same labels in different orders. All else pairs by
    position. The keywords name the arguments in errors.

    Raises:
        DataError: If the labels and the positions could each be what was meant.
    """
    leader, indexes = next(iter(given)), dict[str, Any]()
    for name, x in given.items():
        if (index := pandas_index(x)) is None:
            continue
        for other, earlier in indexes.items():
            if not _is_reordering(index, earlier):
                continue
            # Rows numbered from 0 may just have lost their labels, and be in the right order.
            is_fresh = any(np.array_equal(labels, range(len(x))) for labels in (index, earlier))
            if other != leader or is_fresh or not index.is_unique:
                raise different_orders(other, name)
            given[name], index = x.iloc[index.get_indexer(earlier)], earlier
        indexes[name] = index
    return tuple(given.values())


def pandas_index(x: Any) -> Any:
    """None for anything but a pandas frame or series."""
    pandas = sys.modules.get("pandas")
    return x.index if pandas and isinstance(x, pandas.DataFrame | pandas.Series) else None


def different_orders(first: str, second: str) -> DataError:
    return DataError(
        f"{first} and {second} have the same index labels in different orders. To pair the rows by "
        f"label, put both in one order, as with sort_index(). To pair them by position, pass the "
        f"values of {second} as an array."
    )


def _is_reordering(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    codes = index.append(other).factorize(use_na_sentinel=False)[0].reshape(2, -1)
    return not np.array_equal(*codes) and np.array_equal(*np.sort(codes))


def _target_positions(X: Any, y: Any, headers: Headers) -> list[int] | None:
    wanted = headers.targets
    if not wanted or len(wanted) == 1 == len(column_names(y) or ()):
        return None  # a lone target cannot be taken for another
    is_row = columns.is_row(X, headers.inputs) and columns.is_row(y, wanted)
    return columns.positions(y, wanted, "y", is_row)


def _beside_targets(given: Any, name: str, headers: Headers, order: list[int] | None) -> Any:
    """Weights for each target go by the targets' names, by their own, or else as `y` was moved."""
    names = column_names(given) or ()
    if len(names) == 1:
        return given
    if not set(names).isdisjoint(headers.targets or ()):
        return columns.taken(given, columns.positions(given, headers.targets, name))
    if not set(names).isdisjoint(headers.weights or ()) and not columns.are_default(names):
        return columns.taken(given, columns.positions(given, headers.weights, name))
    if order is None or np.ndim(given) < 2:
        return given
    given = given if names or is_dask(given) else as_numbers(given, name)
    if given.shape[1:] != (len(order),):
        return given
    return columns.taken(given, np.argsort(np.argsort(order)).tolist())
