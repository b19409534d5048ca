"""What a fit keeps in order to give error bars without its data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Array

ESTIMATED, FIXED, AT_BOUND, UNIDENTIFIED = range(4)
_MOST_SCORES = 9999


class Covariance(NamedTuple):
    """The covariance is `root @ root.T`, in the model's own parameters.

    The data say nothing about a move along a column of `blind`. `standing` says of each parameter
    whether it is `ESTIMATED`, or why not. `freedom` is Student's, or 0 for the normal distribution.
    """

    root: Array
    blind: Array
    standing: Array
    freedom: float

    @property
    def _known(self) -> Array:
        """A root without columns says that the noise could not be measured."""
        return np.asarray(
            (self.standing == FIXED) | ((self.standing == ESTIMATED) & bool(self.root.size))
        )

    def errors(self) -> Array:
        lengths = np.sqrt((self.root * self.root).sum(axis=1))
        return np.where(self._known, lengths, np.nan)

    def matrix(self) -> Array:
        matrix, unknown = self.root @ self.root.T, ~self._known
        matrix[unknown] = matrix[:, unknown] = np.nan
        return matrix


class Noise(NamedTuple):
    """For each output: the variance of a target of weight 1, and that estimate's freedom."""

    variance: Array
    freedom: Array


class Uncertainty(NamedTuple):
    """Each part is None, or empty, where it cannot be trusted. `reason` then says why.

    `scores` are each output's sorted absolute errors on rows that the fit had not seen, for targets
    of weight 1. A new row has `usual_weight` unless it is given one. With `known_noise`, weights
    are `1 / sigma²`. `goodness` has the lines on the quality of the fit, by name. `robust` is a
    root of the covariance that allows for unequal or understated noise, if the residuals call for
    one. `notes` say how the noise was measured, where that is not the textbook's way. `misfit` is
    -2 times the log-likelihood, up to a constant of the data, if the cost stands for one.
    """

    reason: str = "This fit has not been trained."
    covariance: Covariance | None = None
    bands: bool = False  # whether the covariance also bounds the curve
    noise: Noise | None = None
    scores: tuple[Array, ...] = ()
    usual_weight: Array | None = None
    known_noise: bool = False
    goodness: tuple[tuple[str, float], ...] = ()
    robust: Array | None = None
    notes: tuple[str, ...] = ()
    misfit: float | None = None

    @property
    def covering(self) -> Covariance | None:
        """The covariance that limits and bands come from."""
        if self.covariance is None or self.robust is None:
            return self.covariance
        return self.covariance._replace(root=self.robust)

    @property
    def excess(self) -> float:
        """By which limits multiply the `sigma` of a new row: 1, unless the fit's was too small."""
        if not self.known_noise or self.robust is None:
            return 1.0
        return math.sqrt(dict(self.goodness).get("reduced chi-square", 1))


UNKNOWN = Uncertainty()


def as_scores(errors: Array) -> tuple[Array, ...]:
    """The sorted sizes of each column's errors, without NaNs.

    Of very many, evenly spaced ones are kept, rounding upwards so that no quantile shrinks.
    """
    columns = []
    sizes = np.sort(np.abs(errors.T, order="C"))  # with NaNs last
    for column, gaps in zip(sizes, np.count_nonzero(np.isnan(sizes), axis=1), strict=True):
        scores = column[: len(column) - gaps]
        if len(scores) > _MOST_SCORES:
            ranks = -(-np.arange(1, _MOST_SCORES + 1) * (len(scores) + 1) // (_MOST_SCORES + 1))
            scores = scores[ranks - 1]
        columns.append(scores)
    return tuple(columns)
