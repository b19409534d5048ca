"""Reads many series, from arrays with leading axes or from groups of rows, a block at a time."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from catenary.data.columns import Names, column_names, is_numbered
from catenary.data.pairing import Headers
from catenary.data.times import clock_for, elapsed
from catenary.engines.arrays.libraries import on_host
from catenary.engines.dask_arrays import computed, is_dask
from catenary.engines.inputs import FLOAT64, as_numbers, check_finite
from catenary.engines.kernel import row_slices
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array, Shape


class Block(NamedTuple):
    """The series at some flat `positions`. Each array ends in an axis of points and one of columns.

    `X` and `spreads`, which are the weights or sigma, have no axis of series if all have the same.
    Series of different `lengths` are padded with missing targets.
    """

    positions: Array | slice
    X: Array
    Y: Array
    spreads: Array | None
    lengths: Array | None = None


class Series(ABC):
    """Series in an array of some leading `shape`, with about so many `points` each."""

    shape: Shape
    points: int
    X: Any
    spreads: Any

    def __len__(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def blocks(self, entries: int) -> Iterator[Block]:
        """Each has about so many points in all. Those of one input are in rising order."""


def series_per_block(entries: int, points: int) -> int:
    return max(entries // max(points, 1) // 32, 1) * 32


def as_array(given: Any, name: str) -> Any:
    return given if is_dask(given) else as_numbers(on_host(given), name)


def as_inputs(X: Any, headers: Headers) -> Any:
    """With named columns in their order, and times as numbers, whatever axes lead."""
    if len(headers.clocks) == 1 and not isinstance(X, dict) and not column_names(X):
        return elapsed(X, headers.clocks[0], "X")
    return headers.read(X) if headers.inputs or headers.clocks else X


def headers_for(X: Any, names: Names, width: int) -> Headers:
    if width == 1 and np.dtype(X.dtype if type(X) is np.ndarray else float).kind in "mM":
        return Headers(clocks=(clock_for(X),))
    if is_dask(X) or (type(X) is np.ndarray and X.dtype.kind in "fiu"):
        return Headers(names or None)
    named = None if is_numbered(X) or len(own := column_names(X) or ()) != width else own
    return Headers(named).for_inputs(X, names)


def complex_parts(y: Any, several: bool) -> Any:
    """With the real and imaginary parts along the last axis. If one is NaN, both are."""
    y = y if is_dask(y) else np.asarray(y)
    if y.dtype.kind != "c":
        raise DataError(
            "The model gives complex numbers, but y is real. Give y as real + 1j * imag."
        )
    parts = np.where(np.isnan(y)[..., None], np.nan, np.stack([y.real, y.imag], axis=-1))
    return parts.reshape(*y.shape[:-1], -1) if several else parts


def shaped_inputs(X: Any, leading: Shape, points: int | None, width: int) -> Any:
    """`X` as `(points, width)`, or with the leading axes before those. None allows any points."""
    X = as_array(X, "X")
    readings = [X[..., None]] * (width == 1) + [X] * (X.shape[-1:] == (width,))
    for reading in sorted(readings, key=lambda x: x.ndim != 2):
        if reading.ndim < 2 or reading.shape[-2] != (points or reading.shape[-2]):
            continue
        if reading.ndim == 2:
            return np.asarray(reading)
        if _fits(reading.shape[:-2], leading):
            return np.broadcast_to(reading, leading + reading.shape[-2:])
    one = (points or "points", *[width] * (width > 1))
    raise SizeError(
        f"The model takes {width} input{'s' * (width != 1)}, so X must have shape {one} for all "
        f"the fits, or {(*leading, *one)} for each, but it has shape {X.shape}. The points of a "
        "series lie along the last axis of y.".replace("'", "")
    )


def _fits(shape: Shape, whole: Shape) -> bool:
    return len(shape) == len(whole) and all(a in (1, b) for a, b in zip(shape, whole, strict=True))


class Stacked(Series):
    """Series of one length, in NumPy's arrays, memory maps or Dask's."""

    def __init__(self, X: Any, y: Any, spreads: Any, width: int, targets: int, name: str) -> None:
        y = as_array(y, "y")
        if y.ndim < 1 + (targets > 1) or (targets > 1 and y.shape[-1] != targets):
            wanted = f"(..., points{f', {targets}' * (targets > 1)})"
            raise SizeError(f"y must have shape {wanted}, but it has shape {y.shape}.")
        if any(n != n for n in y.shape):
            raise SizeError("y is a Dask array of unknown shape. Call its compute_chunk_sizes().")
        self.Y = y[..., None] if targets == 1 else y
        self.shape, self.points = tuple(self.Y.shape[:-2]), self.Y.shape[-2]
        if not self.points:
            raise DataError("The series in y have no points. Give at least one.")
        self.X = shaped_inputs(X, self.shape, self.points, width)
        if self.X.ndim == 2:
            check_finite(self.X, FLOAT64)
        self.spreads = None if spreads is None else self._beside(as_array(spreads, name), name)

    def _beside(self, given: Any, name: str) -> Any:
        """A number for all, or for each point, each target or each series, as NumPy broadcasts."""
        whole, single = self.Y.shape, self.Y.shape[-1] == 1
        readings = [given] * (not single and given.ndim > 1) + [given[..., None]]
        readings += [given[..., None, None]] * (given.ndim == len(self.shape))
        for reading in readings:
            if reading.ndim <= len(whole) and _fits(
                reading.shape, whole[len(whole) - reading.ndim :]
            ):
                shape = (*(self.shape if reading.ndim > 2 else ()), whole[-2], reading.shape[-1])
                return np.broadcast_to(reading if reading.ndim > 2 else np.asarray(reading), shape)
        raise SizeError(
            f"{name} must be one number, or have the shape {whole[:-1] if single else whole} of y, "
            f"{whole[-2:-1]} for the points or {self.shape} for the series, not {given.shape}."
        )

    def blocks(self, entries: int) -> Iterator[Block]:
        size = series_per_block(entries, self.points)
        arrays: tuple[Any, ...] = self.X, self.Y, self.spreads
        own = [x is self.Y or (x is not None and x.ndim > 2) for x in arrays]
        if not any(map(is_dask, arrays)):
            for rows in row_slices(len(self), size):
                yield in_order(Block(rows, *_taken(arrays, own, rows)))
            return
        chunks = next(x for x in (self.Y, *arrays) if is_dask(x)).chunks[:-2]
        ends = (itertools.pairwise(itertools.accumulate(x, initial=0)) for x in chunks)
        for region in itertools.product(*([slice(*pair) for pair in x] for x in ends)):
            parts = computed(*(x[region] if o else x for x, o in zip(arrays, own, strict=True)))
            parts = tuple(x if x is None else as_numbers(x, "y") for x in parts)
            positions = (
                np.ravel_multi_index(np.ogrid[region], self.shape).ravel()
                if region
                else np.zeros(1, int)
            )
            for rows in row_slices(len(positions), size):
                yield in_order(Block(positions[rows], *_taken(parts, own, rows)))


def _taken(arrays: Any, own: list[bool], rows: slice) -> list[Any]:
    """Some series of each array that has them. Nothing but those is copied."""

    def part(x: Array) -> Array:
        if x.ndim <= 3 or x.flags.c_contiguous:
            return x.reshape(-1, *x.shape[-2:])[rows]
        return x[np.unravel_index(np.arange(rows.start, rows.stop), x.shape[:-2])]

    return [part(x) if is_own else x for x, is_own in zip(arrays, own, strict=True)]


def in_order(block: Block) -> Block:
    """With the points sorted by their one input, so that neighbours' residuals can be compared."""
    x = block.X[..., 0]
    if block.X.shape[-1] > 1 or not (x[..., 1:] < x[..., :-1]).any():
        return block
    order = np.argsort(x, axis=-1, kind="stable")[..., None]

    def moved(array: Any) -> Any:
        if array is None or order.ndim == 2:
            return array if array is None else array[..., order[:, 0], :]
        return np.take_along_axis(array if array.ndim == 3 else array[None], order, axis=1)

    return block._replace(X=moved(block.X), Y=moved(block.Y), spreads=moved(block.spreads))
