"""Rows that remember the data that they were taken from.

An untraced function may mix rows, as a convolution does, so it must always get them all. With
these, code can take blocks and samples as usual, and the kernel picks them from the whole result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.graph.primitives import Array


class TiedRows(np.ndarray[Any, Any]):
    """Rows `places` of `whole`. Only a choice of rows stays tied: a copy or a sum does not."""

    whole: Array | None = None
    places: Array
    results: dict[Any, list[Array]]  # the latest calls on `whole`, for the next block

    def __getitem__(self, key: Any) -> Any:
        found = np.asarray(self)[key]
        if self.whole is None or not (isinstance(key, slice) or _is_vector(key)):
            return found
        return _tied(found, self.whole, self.places[key], self.results)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def _is_vector(key: Any) -> bool:
    return isinstance(key, list | np.ndarray) and np.ndim(key) == 1


def _tied(rows: Array, whole: Array, places: Array, results: dict[Any, list[Array]]) -> TiedRows:
    made = rows.view(TiedRows)
    made.whole, made.places, made.results = whole, places, results
    return made


def is_tied(rows: Any) -> bool:
    return type(rows) is TiedRows and rows.whole is not None


def tied(rows: Any) -> TiedRows:
    """`rows` as all that there are, unless they are tied already."""
    if is_tied(rows):
        return rows  # type: ignore[no-any-return]
    whole = np.array(rows.toarray() if hasattr(rows, "toarray") else rows, float, order="C")
    return _tied(whole, whole, np.arange(len(whole)), {})
