"""Dask arrays as blocks of whole rows."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from catenary.errors import DataError


def is_dask(x: Any) -> bool:
    """Whether `x` is a Dask array, data frame or series."""
    array = getattr(sys.modules.get("dask.array"), "Array", None)
    return array is not None and (isinstance(x, array) or hasattr(type(x), "to_dask_array"))


def in_row_blocks(x: Any, lengths: tuple[int, ...] | None = None) -> Any:
    """A Dask array whose blocks are whole rows: none empty, or else of these `lengths`."""
    import dask.array

    if not is_dask(x):
        x = dask.array.from_array(np.asarray(x), chunks=-1)
    x = x.to_dask_array() if hasattr(type(x), "to_dask_array") else x
    if np.isnan(x.shape).any():
        x = x.copy().compute_chunk_sizes()
    if not x.ndim or (lengths and sum(lengths) != len(x)):
        return x
    lengths = lengths or tuple(filter(None, x.chunks[0])) or (0,)
    return x.rechunk((lengths, *x.shape[1:]))


def stand_in(x: Any) -> Any:
    """An array with the shape of `x` that takes no memory, for checks of shape."""
    return np.broadcast_to(0.0, tuple(x.shape))


@contextlib.contextmanager
def rows_counted_from(first_row: int) -> Iterator[None]:
    """An error about a row of a block names its place in the whole array."""
    try:
        yield
    except DataError as error:
        number = r"(?<=at row )\d+(?=, column)|(?<=^Row )\d+"
        raise DataError(re.sub(number, lambda n: str(int(n[0]) + first_row), str(error))) from None
