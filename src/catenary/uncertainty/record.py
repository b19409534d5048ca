"""What a fit keeps in order to give error bars without its data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import Rows, read_rows
from catenary.graph.primitives import Array

ESTIMATED, FIXED, AT_BOUND, UNIDENTIFIED = range(4)
PREDICTION = -1  # in place of an input's column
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


class VarianceFunction(NamedTuple):
    """`factor * (1 + ((d - origin) / width)²) ** power`, and no less than `least`.

    `d` is a `column` of the inputs, or the `PREDICTION`, which the data had from `low` to `high`.
    `freedom` is Student's, or 0 if the function leaves that of the noise as it is.
    """

    factor: float
    power: float = 0.0
    column: int = PREDICTION
    origin: float = 0.0
    width: float = 1.0
    low: float = 0.0
    high: float = 0.0
    least: float = 0.0
    freedom: float = 0.0

    def at(self, d: Array) -> Array:
        """Beyond the data the noise never falls, and it grows at most in proportion."""
        seen, own = (
            np.hypot(1, (x - self.origin) / self.width)
            for x in (np.clip(d, self.low, self.high), d)
        )
        beyond = np.maximum(own / seen, 1) ** min(max(self.power, 0), 1)
        return np.asarray(np.maximum(self.factor * (seen**self.power * beyond) ** 2, self.least))

    def over(self, unit: float) -> VarianceFunction:
        return self._replace(factor=float(self.factor / unit))


def levels(predictions: Array, in_pairs: bool) -> Array:
    """What the noise may grow with: each output, or for the parts of a complex one its modulus."""
    if not in_pairs:
        return predictions
    return np.asarray(np.hypot(predictions[:, ::2], predictions[:, 1::2]).repeat(2, axis=1))


def variances_at(
    functions: tuple[VarianceFunction, ...], X: Rows, predictions: Array, in_pairs: bool
) -> Array:
    """A column for each output's function."""
    level = levels(predictions, in_pairs)
    if any(f.column != PREDICTION for f in functions):
        X = np.asarray(read_rows(X, slice(None), FLOAT64))
    drivers = (
        level[:, k] if f.column == PREDICTION else X[:, f.column] for k, f in enumerate(functions)
    )
    return np.stack([f.at(d) for f, d in zip(functions, drivers, strict=True)], axis=1)


class Uncertainty(NamedTuple):
    """Each part is None, or empty, where it cannot be trusted. `reason` then says why.

    `scores` are each output's sorted absolute errors on rows that the fit had not seen, for targets
    of weight 1. A new row has `usual_weight` unless it is given one. With `known_noise`, weights
    are `1 / sigma²`. `goodness` has the lines on the quality of the fit, by name. `robust` is a
    root of the covariance that allows for unequal or understated noise, if the residuals call for
    one. `notes` say how the noise was measured, where that is not the textbook's way. `misfit` is
    -2 times the log-likelihood, up to a constant of the data, if the cost stands for one.

    Where the noise is unequal, `variances` has a function for each output, which multiplies the
    `noise` or the squared `scores`, and `band_root` is the root of the covariance that they imply.
    `unweighted` has the functions for a row without a weight, where `usual_weight` would mislead.

    Where the noise drifts, `robust` and `band_root` allow for that, and `drift_freedom` is
    Student's for them. It is 0 otherwise.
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
    variances: tuple[VarianceFunction, ...] = ()
    unweighted: tuple[VarianceFunction, ...] = ()
    band_root: Array | None = None
    drift_freedom: float = 0.0

    @property
    def covering(self) -> Covariance | None:
        """The covariance that the parameters' limits come from."""
        if self.covariance is None or self.robust is None:
            return self.covariance
        freedom = self.drift_freedom or self.covariance.freedom
        return self.covariance._replace(root=self.robust, freedom=freedom)

    @property
    def of_bands(self) -> Covariance | None:
        """The covariance that the curve's bands come from."""
        if self.covariance is None or self.band_root is None:
            return self.covering
        return self.covariance._replace(root=self.band_root)

    @property
    def excess(self) -> float:
        """By which limits multiply the `sigma` of a new row: 1, unless the fit's was too small."""
        if not self.known_noise or self.robust is None:
            return 1.0
        return math.sqrt(max(dict(self.goodness).get("reduced chi-square", 1), 1))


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
