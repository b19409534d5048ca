"""The labels of many series: their groups' keys, or the dimensions and coordinates of xarray."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from catenary.data.indexes import pandas_index
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array, Shape


class Labels(NamedTuple):
    """Series lie in an array of `shape`, whose axes may have `names`.

    Groups, and the rows of a frame, have `keys`; the names are then those of the keys' columns.
    Series from xarray have `coordinates`: by name, the axes and the values of each.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] = ()
    keys: Array | None = None
    coordinates: dict[str, tuple[tuple[str, ...], Array]] | None = None

    def wrapped(self, flat: Array, name: str, *inner: str) -> Any:
        """Numbers for each series in the leading shape, as a `DataArray` if the series were one."""
        array = flat.reshape(self.shape + flat.shape[1:])
        if self.coordinates is None:
            return array[()]
        import xarray

        more = [*inner, *(f"{name}_{k}" for k in range(len(inner), flat.ndim - 1))]
        return xarray.DataArray(array, self.coordinates, (*self.names, *more), name)

    def row_index(self) -> Any:
        """For a pandas frame with a row for each series."""
        import pandas as pd

        if self.keys is not None and len(self.names) > 1:
            return pd.MultiIndex.from_tuples(self.keys, names=self.names)
        if self.keys is not None:
            return pd.Index(self.keys, name=(*self.names, None)[0])
        names = self.names or [None] * len(self.shape)
        levels = [self._along(x, n) for x, n in zip(names, self.shape, strict=True)] or [[0]]
        if len(levels) == 1:
            return pd.Index(levels[0], name=(*names, None)[0])
        return pd.MultiIndex.from_product(levels, names=names)

    def _along(self, name: str | None, count: int) -> Any:
        axes, values = (self.coordinates or {}).get(str(name), ((), None))
        return values if axes == (name,) else range(count)

    def position(self, key: Any) -> int:
        """The flat position of a key, of an index, or of a dict of coordinates."""
        if self.keys is not None:
            keys = self.keys.tolist() if isinstance(key, tuple) else self.keys
            found = np.flatnonzero(
                [x == key for x in keys] if isinstance(key, tuple) else keys == key
            )
            if len(found) != 1:
                raise KeyError(
                    f"{key!r} is not one of the keys, which begin {self.keys[:5].tolist()}."
                )
            return int(found[0])
        if isinstance(key, dict) and self.coordinates is not None:
            return int(self.wrapped(np.arange(math.prod(self.shape)), "position").sel(key))
        index = key if isinstance(key, tuple) else (key,)
        if len(index) != len(self.shape) or not all(isinstance(k, int | np.integer) for k in index):
            raise IndexError(f"Give a whole number for each axis of the shape {self.shape}.")
        places = [range(n)[k] for k, n in zip(index, self.shape, strict=True)]
        return int(np.ravel_multi_index(places, self.shape)) if places else 0

    def positions_in(self, earlier: Labels) -> Array:
        """Where each series was among those of an earlier fit."""
        places = earlier.wrapped(np.arange(math.prod(earlier.shape)), "position")
        if earlier.keys is not None:
            places = earlier.row_index().to_frame().assign(_place=places)["_place"]
        if np.isnan(found := self.for_each(places, (), "The earlier fits")).any():
            absent = self.row_index()[np.isnan(found)][:5].tolist()
            raise DataError(f"The earlier fits lack {absent}. Give the starts by name instead.")
        return found.astype(int)

    def for_each(self, given: Any, inner: Shape, name: str) -> Array:
        """`given` with an axis of series before the shape `inner`. Labels that it has decide."""
        if is_labelled(given) and self.coordinates is not None:
            like = self.wrapped(np.broadcast_to(0, math.prod(self.shape)), name)
            given = given.reindex_like(like).broadcast_like(like).transpose(*self.names, ...)
        elif pandas_index(given) is not None and self.keys is not None:
            given = given.reindex(self.row_index())
        array = np.asarray(given, float)
        try:
            return np.broadcast_to(array, self.shape + inner).reshape(-1, *inner)
        except ValueError:
            wanted = f"{inner} for all the fits, or {self.shape + inner} for each"
            raise SizeError(f"{name} must have shape {wanted}, not {array.shape}.") from None


def is_labelled(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("xarray"), "DataArray", ()))


def unlabelled(
    X: Any, y: Any, spreads: Any, dim: str | None, targets: int
) -> tuple[Any, Any, Any, Labels]:
    """From a `DataArray` of targets: plain arrays with the points along `dim`, and the labels.

    `X` may be the name of a coordinate, or None for that of `dim`. With several targets, the last
    of the other dimensions has them.
    """
    if dim is None and (is_labelled(X) or isinstance(X, str)):
        dims = (y[X] if isinstance(X, str) else X).dims
        dim = dims[0] if len(dims) == 1 else None
    if dim not in y.dims:
        raise ValueError(
            f"Give the dimension that has each series' points as dim=, among {y.dims}."
        )
    if X is None and dim not in y.coords:
        raise DataError(f"y has no coordinate for {dim!r}. Give the inputs as X.")
    X = y[dim if X is None else X] if X is None or isinstance(X, str) else X
    others = [x for x in y.dims if x != dim]
    leading, outputs = (others[:-1], others[-1:]) if targets > 1 else (others, [])

    def plain(given: Any, last: list[str]) -> Any:
        if not is_labelled(given):
            if y.ndim < 2 or np.shape(given) != y.shape:
                return given
            given = y.copy(data=given)  # its axes are in the order of y's
        given = given.reindex_like(y)
        axes = [*(leading if set(leading) & set(given.dims) else ()), dim, *last]
        return (
            given.expand_dims([x for x in axes if x not in given.dims]).transpose(*axes, ...).data
        )

    coordinates = {
        str(name): (tuple(map(str, x.dims)), np.asarray(x))
        for name, x in y.coords.items()
        if set(x.dims) <= set(leading)
    }
    labels = Labels(tuple(y.sizes[x] for x in leading), tuple(map(str, leading)), None, coordinates)
    return plain(X, []), y.transpose(*leading, dim, *outputs).data, plain(spreads, outputs), labels
