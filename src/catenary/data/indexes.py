"""Pairs the rows of pandas objects by their index labels."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from catenary.errors import DataError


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
