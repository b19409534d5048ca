"""The one record of inputs, targets and weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from catenary.engines.kernel import Rows
from catenary.graph.primitives import Array


@dataclass(frozen=True)
class Examples:
    """`Y` has a column for each target, or one for a class's number, with NaN where it is missing.

    `weights` has one column or one for each target. If `rows` is given, only those rows count.
    """

    X: Rows
    Y: Array
    weights: Array | None = None
    rows: Array | None = None

    def __len__(self) -> int:
        return len(self.Y if self.rows is None else self.rows)

    def counted(self, values: Array) -> Array:
        """The part of a per-row array that belongs to the rows that count."""
        return values if self.rows is None else values[self.rows]

    def evenly(self, count: int) -> Array:
        """Up to `count` of the rows that count, evenly spaced."""
        picks = np.arange(0, len(self), -(-len(self) // count))
        return picks if self.rows is None else self.rows[picks]

    def subset(self, rows: Array) -> Examples:
        return replace(self, rows=np.asarray(rows, np.int64))

    def take(self, rows: Array) -> Examples:
        """A copy of the rows at these positions, or where a mask is true."""
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.X[rows], np.asarray(self.Y[rows]), weights)

    @property
    def missing(self) -> int:
        return int(np.count_nonzero(np.isnan(self.counted(self.Y))))
