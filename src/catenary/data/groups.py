"""Series in long format: one row for each point, with the key of its series beside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from catenary.data.columns import column_names
from catenary.data.series import Block, Series, series_per_block
from catenary.engines.inputs import as_numbers, as_rows, is_blank, unmasked
from catenary.engines.kernel import row_slices
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array

_STEP = 64  # lengths are whole numbers of the chunks that sums are taken in, or shorter than one
_SPARE_POINTS = 2**22  # of padding, which take about as long as compiling for another length


def grouped(by: Any) -> tuple[Array, Array]:
    """The sorted keys, and each row's position among them. Several columns give tuples."""
    names = column_names(by) or ()
    columns = [np.asarray(by)[:, k] for k in range(len(names))] if names else [by]
    if names and hasattr(by, "iloc"):
        columns = [by.iloc[:, k] for k in range(len(names))]  # each keeps its own type
    found = [_factorized(column) for column in columns]
    if len(found) == 1:
        return found[0]
    combinations, codes = np.unique([x for _, x in found], axis=1, return_inverse=True)
    parts = (keys[picks].tolist() for (keys, _), picks in zip(found, combinations, strict=True))
    return np.fromiter(zip(*parts, strict=True), object, combinations.shape[1]), codes.ravel()


def _factorized(column: Any) -> tuple[Array, Array]:
    codes = None
    if hasattr(column, "factorize"):  # pandas hashes text, which is far quicker than sorting it
        codes, column = column.factorize(use_na_sentinel=False)
    labels = np.asarray(unmasked(column))
    if labels.ndim != 1:
        raise SizeError(f"by must have a key for each row, but it has shape {labels.shape}.")
    if (blank := is_blank(labels) if labels.dtype.kind == "O" else labels != labels).any():
        row = np.argmax(blank if codes is None else blank[codes])
        raise DataError(f"by is blank at row {row}. Give that row a group, or leave it out.")
    try:
        keys, positions = np.unique(labels, return_inverse=True)
    except TypeError:
        raise DataError("by mixes text and numbers. Make them all one or the other.") from None
    return keys, positions if codes is None else positions[codes]


class Grouped(Series):
    """Groups of like length are padded to one, and few lengths are used, since each is compiled."""

    def __init__(
        self, X: Any, y: Any, spreads: Any, width: int, targets: int, name: str, codes: Array
    ) -> None:
        self.X, count = np.asarray(as_rows(X, width)[0]), len(codes)
        self.Y = as_numbers(y, "y")
        self.spreads = None if spreads is None else as_numbers(spreads, name)
        if not count:
            raise DataError("by has no rows. Give at least one.")
        if len(self.X) != count or self.Y.shape not in (
            (count, targets),
            (count,) * (targets == 1),
        ):
            raise SizeError(
                f"by has {count} rows, so X needs as many, and y {targets} target(s) in each, but "
                f"they have shapes {self.X.shape} and {self.Y.shape}."
            )
        self.Y = self.Y.reshape(count, targets)
        if self.spreads is not None:
            if self.spreads.shape not in ((), (count,), (count, 1), self.Y.shape):
                wanted = f"({count},) or {self.Y.shape}"
                raise SizeError(f"{name} must have shape {wanted}, not {self.spreads.shape}.")
            self.spreads = np.resize(self.spreads, (count, max(self.spreads.size // count, 1)))
        self.order = np.lexsort([*[self.X[:, 0]] * (width == 1), codes])
        self.lengths = np.bincount(codes)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.shape, self.points = self.lengths.shape, int(self.lengths.mean())

    def _padded_lengths(self) -> Array:
        lengths, longest = self.lengths, int(self.lengths.max())
        size = longest if longest <= _STEP else -(-longest // _STEP) * _STEP
        padded = np.full(len(lengths), size)
        for shorter in (4**k for k in range(15, 1, -1) if 2 * 4**k <= padded.max()):
            if (padded - shorter)[lengths <= shorter].sum() > _SPARE_POINTS:
                padded[lengths <= shorter] = shorter
        return padded

    def blocks(self, entries: int) -> Iterator[Block]:
        padded = self._padded_lengths()
        for size in np.unique(padded).tolist():
            groups = np.flatnonzero(padded == size)
            for these in row_slices(len(groups), series_per_block(entries, size)):
                positions, steps = groups[these], np.arange(size)
                lengths = self.lengths[positions, None]
                rows = self.order[self.starts[positions, None] + np.minimum(steps, lengths - 1)]
                Y = np.where((steps < lengths)[..., None], self.Y[rows], np.nan)
                spreads = None if self.spreads is None else self.spreads[rows]
                yield Block(positions, self.X[rows], Y, spreads, lengths)
