"""Estimates how the noise's variance changes with the prediction, or with one of the inputs.

Each output gets the likeliest of a few dozen `VarianceFunction`s, if that is plainly better than
a constant. For least squares the likelihood is the restricted one (REML).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Array
from catenary.uncertainty.covariance import WIDER
from catenary.uncertainty.dispersion import excess
from catenary.uncertainty.record import (
    PREDICTION,
    Uncertainty,
    VarianceFunction,
    as_scores,
    levels,
    variances_at,
)
from catenary.uncertainty.residuals import Residuals

_MOST_OUTPUTS, _LEAST_FREEDOM = 16, 6
_ROUNDS, _STEPS, _STEEPEST = 6, 3, 4
_EVIDENCE = 8.0  # a fall in -2 log L that equal noise gives about once in 100 fits
_SPENT = 3  # about how many numbers a function takes from the residuals
_OUTLIER = 25  # a square's ratio to the median one, which for normal noise is 3.4 deviations

# A candidate's origin and width, as shares of the range, and what its choice costs in -2 log L.
_ANYWHERE = np.array(
    [(end, width, 3) for end in (0, 1) for width in (1e-3, 1e-2, 0.03, 0.1, 0.3, 1)]
    + [(inside, width, 6) for inside in (0.2, 0.35, 0.5, 0.65, 0.8) for width in (0.05, 0.25)]
)
_FROM_ZERO = np.array([1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3])  # widths, of the greatest size


def with_variances(found: Uncertainty, rows: Residuals, in_pairs: bool) -> Uncertainty:
    """`found`, with the functions that these rows call for. The outputs may come `in_pairs`."""
    if (outputs := rows.errors.shape[1]) > _MOST_OUTPUTS:
        return found
    level = levels(rows.predictions, in_pairs)
    own = [_Output.of(rows, level, k) for k in range(outputs)]
    units = np.ones(outputs) if found.noise is None else found.noise.variance
    if not (all(0 < x.errors @ x.errors < math.inf for x in own) and (units > 0).all()):
        return found
    least = float(found.known_noise and found.noise is not None)  # sigma is never narrowed
    trends = [x.trend(rows.copies) for x in own]
    if any(f and (not least or x.exceeds_sigma(f)) for f, x in zip(trends, own, strict=True)):
        functions = (
            (trend or x.constant()).over(unit)._replace(least=least)
            for trend, x, unit in zip(trends, own, units, strict=True)
        )
        found = found._replace(variances=tuple(functions))
    if found.known_noise or found.usual_weight is None:
        return found
    variances = found.variances or (VarianceFunction(1.0),) * outputs
    unweighted = tuple(map(_Output.unweighted, own, variances))
    ratios = np.array([x.factor for x in unweighted]) * found.usual_weight
    is_usual = (
        not any(x.power for x in unweighted) and (abs(np.log(ratios)) < math.log(WIDER)).all()
    )
    return found if is_usual and not found.variances else found._replace(unweighted=unweighted)


def scored(found: Uncertainty, rows: Residuals, in_pairs: bool) -> Uncertainty:
    """`found`, with the scores of these rows: their errors, each over its own deviation."""
    found, variances = with_variances(found, rows, in_pairs), np.ones(1)
    if found.variances:
        variances = variances_at(found.variances, rows.X, rows.predictions, in_pairs)
        # The functions were chosen to suit these very rows.
        variances *= (1 - _SPENT / np.maximum((rows.weights > 0).sum(axis=0), 2 * _SPENT)) ** 2
    errors = np.where(rows.weights > 0, rows.errors * np.sqrt(rows.weights / variances), np.nan)
    return found._replace(scores=as_scores(errors))


class _Output(NamedTuple):
    """One output's rows that count. `drivers` has a row for each input, and then the prediction."""

    drivers: Array
    errors: Array  # times the roots of the weights
    weights: Array
    directions: Array | None

    @staticmethod
    def of(rows: Residuals, level: Array, k: int) -> _Output:
        kept = (rows.weights[:, k] > 0) & np.isfinite(rows.errors[:, k])
        weights, directions = rows.weights[kept, k], rows.directions
        return _Output(
            np.vstack([rows.X[kept].T, level[kept, k]]),
            rows.errors[kept, k] * np.sqrt(weights),
            weights,
            None if directions is None else directions[kept, k],
        )

    def _basis(self) -> Array:
        """Of the changes that the parameters can make to this output."""
        return self.errors[:, None][:, :0] if self.directions is None else _span(self.directions)[0]

    def at(self, function: VarianceFunction) -> Array:
        return function.at(self.drivers[function.column])

    def exceeds_sigma(self, function: VarianceFunction) -> bool:
        """Whether the residuals plainly do, where the function says so."""
        errors = self.errors[self.at(function) > 1]
        return excess(float(errors @ errors), len(errors)) > 1

    def constant(self) -> VarianceFunction:
        freedom = max(len(self.errors) - self._basis().shape[1], 1)
        return VarianceFunction(float(self.errors @ self.errors / freedom), freedom=float(freedom))

    def trend(self, copies: float) -> VarianceFunction | None:
        """None unless the noise is plainly unequal."""
        count, sizes = len(self.errors), abs(self.errors)
        if count < _LEAST_FREEDOM or not (columns := _suspects(self.drivers, sizes)):
            return None
        firsts = np.unique(self.errors, return_index=True)[1]
        if len(firsts) < count and len(firsts) <= len(np.unique(self.drivers[PREDICTION])):
            # Each input has copies of one row, which would pass for a place without noise.
            rest = (x if x is None else x[firsts] for x in self[1:])
            return _Output(self.drivers[:, firsts], *rest).trend(copies)  # type: ignore[arg-type]
        if (freedom := count - (basis := self._basis()).shape[1]) < _LEAST_FREEDOM:
            return None
        candidates, variances = _Candidates(self.drivers, columns), np.ones(count)
        white, shares, misfit = self._refitted(basis, variances)
        function, lowest = VarianceFunction(1.0), math.inf
        for _ in range(_ROUNDS):
            tried, price, variances = candidates.likeliest(white * variances, shares)
            refit = self._refitted(basis, variances)
            if not (gain := lowest - refit[2] - price) > 0:
                break
            function, white, shares, lowest = tried, refit[0], refit[1], refit[2] + price
            if gain < max(0.5, count / 200):
                break
        if self.directions is None:  # a constant must answer for the same outliers
            misfit = count * np.log(white @ self.at(function))
        factor = float(white.sum() / freedom)
        # Heavy tails make the likelihood ratio vary more than normal noise would.
        tails = max(float(((white / factor - shares) ** 2).sum() / (shares @ shares)) / 2, 1)
        copies *= count / len(firsts)  # of a row, which add no evidence
        if not misfit - lowest > _EVIDENCE * tails * copies:
            return None
        # The power is an estimate too, which on average doubles the variance of the logarithm.
        return function._replace(factor=factor, freedom=freedom / 2)

    def _refitted(self, basis: Array, variances: Array) -> tuple[Array, Array, float]:
        """Of a fit weighted by these variances: the squared residuals over them, what each should
        be on average, and -2 log L.

        Where the noise is low, an unweighted fit's residuals show mostly the curve's own error.
        """
        roots = variances**-0.5
        axes, triangle = np.linalg.qr(basis * roots[:, None])
        white = (self.errors * roots - axes @ (self.errors * roots @ axes)) ** 2
        if self.directions is None:  # the interval will be a quantile, which ignores outliers
            white = np.minimum(white, _OUTLIER * np.median(white))
        volume = np.log(variances).sum() + 2 * np.log(abs(triangle.diagonal())).sum()
        misfit = volume + (len(white) - basis.shape[1]) * np.log(white.sum())
        return white, 1 - (axes * axes).sum(axis=1), float(misfit)

    def unweighted(self, weighted: VarianceFunction) -> VarianceFunction:
        """For a row like these whose weight is not given, on the scale of `weighted`."""
        at_one = self.at(weighted)
        if self.weights.min() == self.weights.max():
            return weighted.over(self.weights[0])
        variances, function, shape = at_one / self.weights, VarianceFunction(1.0), np.ones(1)
        if columns := _suspects(self.drivers, np.log(variances)):
            ones = np.ones(len(variances))
            trend, _, own = _Candidates(self.drivers, columns).likeliest(variances, ones)
            ratios = variances / own
            gain = len(own) * np.log(variances.sum() / ratios.sum()) - np.log(own).sum()
            if gain > _EVIDENCE * np.var(ratios / ratios.mean()):
                function, shape = trend, own
        # The residuals set the scale, since weights may stand for repeats and not for precision.
        squares = self.errors**2
        factor = (squares / self.weights / shape).sum() / (squares / at_one).sum()
        return function._replace(factor=float(factor))


def _suspects(drivers: Array, sizes: Array) -> list[int]:
    """A quick look: the prediction and the likeliest input, if the sizes go with either at all.

    The fewer the rows, the less evidence it asks for, since it then misses more.
    """
    centred, sizes = drivers - drivers.mean(axis=1, keepdims=True), sizes - sizes.mean()
    features = np.array([centred, abs(centred), np.sign(centred)])
    features -= features.mean(axis=2, keepdims=True)
    squares = np.einsum("fdn,fdn->fd", features, features) * (sizes @ sizes)
    scores = np.where(squares > 0, (features @ sizes) ** 2 / squares, 0).max(axis=0) * len(sizes)
    if not scores.max() > min(len(sizes) / 25, 12):
        return []
    columns = [PREDICTION, int(scores[:-1].argmax())] if len(scores) > 1 else [PREDICTION]
    return [k for k in columns if scores[k] > 0]


class _Candidates:
    """Functions that lack only their power and their factor."""

    def __init__(self, drivers: Array, columns: list[int]) -> None:
        parts = []
        for column in columns:
            low, high = drivers[column].min(), drivers[column].max()
            places = _ANYWHERE * [high - low, high - low, 1] + [low, 0, 0]
            if column != PREDICTION:
                places[:, 2] += 2 * math.log(len(drivers) - 1)
            else:  # relative noise and counts, perhaps above a floor
                places = np.r_[np.outer(_FROM_ZERO, [0, max(-low, high), 0]), places]
            parts.append(np.c_[np.tile([column, low, high], (len(places), 1)), places])
        self.table = table = np.concatenate(parts)
        own, origins, widths = drivers[table[:, 0].astype(int)], table[:, 3:4], table[:, 4:5]
        self.logs = np.log1p(((own - origins) / widths) ** 2)

    def likeliest(self, squares: Array, shares: Array) -> tuple[VarianceFunction, float, Array]:
        """The function, the price of its choice, and its values.

        Each square is expected to be its share of the variance.
        """
        freedom, squares = shares.sum(), squares / squares.max()
        logs = self.logs - (self.logs @ shares / freedom)[:, None]
        information = (doubled := logs * logs) @ shares + 1e-9
        # A line through the logarithms starts Newton's method, which the cost's convexity suits.
        rough = np.log(squares + 1e-3 * np.median(squares) + 1e-300)
        powers = np.clip(logs @ (shares * rough) / information, -_STEEPEST, _STEEPEST)
        for step in range(_STEPS + 1):
            inverses = np.exp(-powers[:, None] * logs)
            totals = inverses @ squares
            if step < _STEPS:
                mean, second = ((inverses * x) @ squares / totals for x in (logs, doubled))
                curvature = np.maximum(second - mean**2, information / freedom / 2)
                powers = np.clip(powers + mean / curvature, -_STEEPEST, _STEEPEST)
        k = np.nan_to_num(freedom * np.log(totals) + self.table[:, -1], nan=np.inf).argmin()
        column, low, high, origin, width, price = self.table[k].tolist()
        function = VarianceFunction(1.0, float(powers[k]), int(column), origin, width, low, high)
        return function, price, np.exp(powers[k] * self.logs[k])


def _span(matrix: Array) -> tuple[Array, Array]:
    """Orthonormal bases of its columns and of its rows."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    seen = sizes > 1e-8 * sizes.max(initial=0)
    return left[:, seen], right[seen]


def middle(rows: Residuals, variances: Array) -> Array:
    """The covariance of the fit along `rows.directions`, if its whitened targets have `variances`.

    The outputs' noise may be correlated. Where these rows show nothing, it has its mean variance.
    """
    assert rows.directions is not None
    count, outputs, size = rows.directions.shape
    left, right = _span(rows.directions.reshape(-1, size))
    counted = rows.weights > 0
    deviations = np.sqrt(np.where(counted, variances, 0))
    white = np.where(deviations > 0, rows.errors * np.sqrt(rows.weights) / deviations, 0)
    white /= np.maximum(np.linalg.norm(white, axis=0), 1e-300)
    spread = (left @ right).reshape(count, outputs, size) * deviations[..., None]
    mixed = (white.T @ white @ spread).reshape(-1, size)
    unseen = np.eye(size) - right.T @ right
    return np.asarray(spread.reshape(-1, size).T @ mixed + unseen * variances[counted].mean())
