"""Counts and sums over the targets that error bars and the goodness of fit need."""

from __future__ import annotations

import numpy as np

from catenary.algebra.examples import Examples
from catenary.graph.primitives import Array


class Targets:
    """A target counts if it is present and has a positive weight."""

    def __init__(self, examples: Examples) -> None:
        Y = examples.counted(examples.Y)
        present, self.mean_weight = Y == Y, 1.0
        self.weights: Array = present
        if examples.weights is not None:
            given = examples.counted(examples.weights)
            self.weights, self.mean_weight = given * present, float(given.mean())
            present = self.weights > 0
        self.values = np.where(present, Y, 0)
        self.counts: Array = present.sum(axis=0)

    def usual_weight(self) -> Array:
        """Of each output, the mean weight of the targets that count."""
        return np.asarray(self.weights.sum(axis=0) / np.maximum(self.counts, 1))

    def squares_about_the_mean(self) -> Array:
        totals = self.weights.sum(axis=0)
        means = (self.weights * self.values).sum(axis=0) / np.where(totals > 0, totals, 1)
        return np.asarray((self.weights * (self.values - means) ** 2).sum(axis=0))
