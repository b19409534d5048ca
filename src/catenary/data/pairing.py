"""Pairs the rows and the columns of `X`, `y`, `weights` and `sigma` by their labels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from catenary.data import columns, named_inputs
from catenary.data.columns import Names, column_names
from catenary.data.indexes import aligned_rows
from catenary.engines.dask_arrays import computed, is_dask
from catenary.engines.inputs import as_numbers, unmasked

_UNLABELLED = frozenset({np.ndarray, type(None), float})


class Headers(NamedTuple):
    """The column names that a fit was given. `weights` are those of `weights` or of `sigma`."""

    inputs: Names | None = None
    targets: Names | None = None
    weights: Names | None = None
    clocks: named_inputs.Clocks = ()

    def for_inputs(self, X: Any, names: Names) -> Headers:
        """With the columns that a model `names`, if any, and a clock for those that hold times."""
        inputs = names or self.inputs
        return self._replace(inputs=inputs, clocks=named_inputs.clocks_for(X, names))

    def read(self, X: Any) -> Any:
        """New inputs, in the order and the units of training."""
        return named_inputs.read_inputs(X, self.inputs, self.clocks)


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
        return headers.read(X) if headers.inputs or headers.clocks else X, y, weights, sigma
    y, weights, sigma = map(unmasked, (y, weights, sigma))
    order = _target_positions(X, y, headers)
    given = {
        "X": named_inputs.picked(X, headers.inputs),
        "y": columns.taken(y, order),
        "weights": _beside_targets(weights, "weights", headers, order),
        "sigma": _beside_targets(sigma, "sigma", headers, order),
    }
    if not any(map(is_dask, given.values())):
        X, *rest = given.values() if columns.is_row(X, headers.inputs) else aligned_rows(**given)
        return named_inputs.as_inputs(X, headers.inputs, headers.clocks), *rest
    from catenary.data.dask_frames import in_step

    arrays = in_step(given)
    return arrays if is_dask(X) and not load else computed(*arrays)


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
