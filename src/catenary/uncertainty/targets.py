"""Counts and sums over the targets that error bars and the goodness of fit need."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from catenary.data.blocks import over_targets
from catenary.data.examples import Examples
from catenary.graph.primitives import Array


def _counts(part: Examples, _: int) -> Array:
    if part.weights is None and not part.missing:  # much quicker than counting by column
        return np.full(part.Y.shape[1], len(part))
    present = ~np.isnan(part.counted(part.Y))
    counting = present if part.weights is None else present & (part.counted(part.weights) > 0)
    return np.asarray(counting.sum(axis=0))


class Targets:
    """A target counts if it is present and has a positive weight."""

    def __init__(self, examples: Examples) -> None:
        self._examples, weights = examples, examples.weights
        self.mean_weight = 1.0 if weights is None else float(examples.counted(weights).mean())
        self.counts: Array = over_targets(examples, _counts, np.add)

    def summed(self, terms: Callable[[Array, Array], Array]) -> Array:
        """Sum `terms(weights, values)` over the rows. Both are 0 where a target does not count."""

        def of_part(part: Examples, _: int) -> Array:
            Y = part.counted(part.Y)
            weights = (Y == Y) * (1.0 if part.weights is None else part.counted(part.weights))
            values = np.where(weights, Y, 0).astype(float, copy=False)
            return np.asarray(terms(weights, values).sum(axis=-2))

        return over_targets(self._examples, of_part, np.add)

    def usual_weight(self) -> Array:
        """Of each output, the mean weight of the targets that count."""
        return np.asarray(self.summed(lambda w, y: w) / np.maximum(self.counts, 1))

    def squares_about_the_mean(self) -> Array:
        totals, sums = self.summed(lambda w, y: np.array([w, w * y]))
        means = sums / np.where(totals, totals, 1)
        return self.summed(lambda w, y: w * (y - means) ** 2)
