"""Reads `x_sigma`, the known errors of the inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catenary.data.columns import column_names, in_order
from catenary.data.indexes import aligned_rows
from catenary.data.pairing import Headers
from catenary.data.times import Clock, elapsed
from catenary.engines.inputs import first_where
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array


def read_x_sigma(given: Any, X: Any, headers: Headers, shape: tuple[int, ...]) -> Array:
    """An array of the inputs' `shape`. Errors of times may be durations."""
    names, (rows, width) = headers.inputs or (), shape
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise DataError(f"x_sigma has {unknown}, but the inputs are named {list(names)}.")
        columns = [aligned_rows(X=X, x_sigma=given.get(name, 0.0))[1] for name in names]
    else:
        given = aligned_rows(X=X, x_sigma=given)[1]
        given = in_order(given, names) if set(names) & set(column_names(given) or ()) else given
        given = np.asarray(given)
        if given.shape not in ((), (width,), shape, (rows,) * (width == 1)):
            raise SizeError(
                f"x_sigma must be one number, or have shape {(width,) if width > 1 else (rows,)} "
                f"or {shape}, not {given.shape}."
            )
        columns = [given.ravel()] if width == 1 else list(np.broadcast_to(given, shape).T)
    found = np.empty(shape)
    for k, (column, clock) in enumerate(
        zip(columns, headers.clocks or [None] * width, strict=True)
    ):
        found[:, k] = elapsed(column, clock and Clock(clock.unit), "x_sigma")
    if (wrong := ~((found >= 0) & (found < np.inf))).any():
        row, column = first_where(wrong)
        raise DataError(
            f"x_sigma has {found[row, column]:g} at row {row}, column {column}. Give finite "
            "deviations, with 0 for an input that is exact."
        )
    return found
