"""From a frame or a dict, whose columns may hold times, to a model's inputs."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from catenary.data.columns import Names, in_order
from catenary.data.indexes import pandas_index
from catenary.data.times import SCALAR_TIMES, Clock, clock_for, elapsed
from catenary.engines.dask_arrays import is_dask
from catenary.errors import DataError, SizeError

Clocks: TypeAlias = tuple[Clock | None, ...]  # one for each input, or none at all

_MAY_HOLD_TIMES = re.compile("date|time|duration|object", re.IGNORECASE)


def read_inputs(X: Any, names: Names | None, clocks: Clocks = ()) -> Any:
    return as_inputs(picked(X, names), names, clocks)


def picked(X: Any, names: Names | None) -> Any:
    """The named columns in their order, still with their own types and index."""
    fields = X.dtype.names if isinstance(X, np.ndarray) else None
    if not names or not (fields or isinstance(X, Mapping)):
        return in_order(X, names)
    if absent := [name for name in names if name not in (fields or X)]:
        raise DataError(f"X lacks the columns {absent}, which the model takes. Add or rename them.")
    columns = {name: X[name] for name in names}
    is_indexed = any(pandas_index(x) is not None for x in columns.values())
    return sys.modules["pandas"].DataFrame(columns) if is_indexed else columns


def as_inputs(X: Any, names: Names | None, clocks: Clocks) -> Any:
    """Picked columns as an array, if they are a dict or hold times. All else stays as it is."""
    if not (names and isinstance(X, dict)) and not (clocks and _may_hold_times(X)):
        return X
    given = _columns(X, len(clocks or names or ()))
    if clocks and len(given) != len(clocks):
        raise SizeError(f"The model takes {len(clocks)} inputs, but X has {len(given)} columns.")
    labels = [f"X[{name!r}]" for name in names] if names else ["X"] * len(given)
    numbers = list(map(elapsed, given, clocks or [None] * len(given), labels))
    if len(shapes := {x.shape for x in numbers} - {()}) > 1:
        raise SizeError(
            f"The columns of X differ in shape: {sorted(shapes)}. Give each one length."
        )
    if len(numbers) == 1 and not numbers[0].ndim:
        return numbers[0]
    return np.stack(np.broadcast_arrays(*numbers), axis=-1)


def clocks_for(X: Any, names: Names | None) -> Clocks:
    X = picked(X, names)
    clocks = tuple(map(clock_for, _columns(X, 1))) if _may_hold_times(X) else ()
    return clocks if any(clocks) else ()


def clock_notes(clocks: Clocks, names: Names | None) -> list[str]:
    labels = map(repr, names) if names else (f"Input {k}" for k in range(len(clocks)))
    return [f"{x} is in {clock}." for x, clock in zip(labels, clocks, strict=False) if clock]


def _may_hold_times(X: Any) -> bool:
    """By the types alone, so that numbers are not read twice."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "mMOU"
    if isinstance(X, dict):
        return any(map(_may_hold_times, X.values()))
    if isinstance(X, list | tuple):
        return bool(X) and any(map(_may_hold_times, X if len(X) < 100 else X[:1]))
    if isinstance(X, (str, *SCALAR_TIMES)) or is_dask(X):
        return not is_dask(X)
    kind = next(
        (getattr(X, x) for x in ("dtype", "dtypes", "schema", "type") if hasattr(type(X), x)), ()
    )
    kinds = getattr(kind, "types", kind)  # pyarrow's schema has names too
    is_several = isinstance(kinds, list | tuple) or hasattr(kinds, "iloc")
    return any(_MAY_HOLD_TIMES.search(str(x)) for x in (set(kinds) if is_several else [kinds]))


def _columns(X: Any, width: int) -> list[Any]:
    """A flat `X` is one row if the model takes several inputs."""
    if isinstance(X, dict):
        return list(X.values())
    if hasattr(type(X), "iloc") and X.ndim == 2:
        return [column for _, column in X.items()]
    if hasattr(type(X), "get_columns") or hasattr(type(X), "column_names"):  # polars or pyarrow
        return list(X.get_columns() if hasattr(X, "get_columns") else X.columns)
    X = np.array(X, object) if isinstance(X, list | tuple) else X
    if np.ndim(X) == 2 or (np.ndim(X) == 1 and width > 1):
        return list(np.asarray(X).T)
    return [X]
