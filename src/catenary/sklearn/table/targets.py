"""What a table estimator's targets decide: a member's head, its cost, and the units and range."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import spread_of
from catenary.data.samples import representative, row_weights
from catenary.errors import DataError
from catenary.graph import ops
from catenary.graph.primitives import Array
from catenary.models import costs
from catenary.models.activations import exp, logistic
from catenary.models.costs import Cost, Quantile
from catenary.models.custom import formula
from catenary.models.layers import dense
from catenary.models.model import Model
from catenary.models.plain import identity, softmax
from catenary.sklearn.losses import as_loss
from catenary.sklearn.portable import both_classes
from catenary.sklearn.table.network import Fitted, with_constants

REGRESSION_LOSSES = {
    "squared_error": costs.squared_error,
    "absolute_error": costs.absolute_error,
    "huber": costs.huber(),
    "poisson": costs.poisson,
}

_LINKS = {"exp": exp, "logistic": logistic, "softmax": softmax}
_FREE_OF_UNITS = (Quantile, costs.AbsoluteError, costs.SquaredError)
_NEAR_ZERO = 4  # deviations; a positive target with a mean below this is predicted through softplus
_SHARPNESS = 3.0  # of that softplus, per deviation
_LARGEST = float(np.finfo(float).max)


class Task(NamedTuple):
    """A member ends in `head`, whose bias starts at `bias`, and descends `cost` on the targets `Y`.

    `last` maps the members' mean to the prediction. Early stopping goes by `metric`. Training is in
    `dtype`.
    """

    Y: Array
    head: Model
    bias: Array
    last: Fitted
    cost: Cost
    metric: Cost = costs.squared_error
    dtype: type = np.float32


def classification(rows: Examples, classes: int, loss: Any) -> Task:
    """Early stopping is by the probabilities' squared error, unless the loss is the user's.

    Log loss, which a few confident mistakes dominate, would stop while answers still improve.
    """
    log_loss = costs.logistic_error if classes == 2 else costs.cross_entropy
    cost = as_loss(loss, {"log_loss": log_loss})
    weights = row_weights(rows)
    prior = np.log(np.bincount(rows.Y[:, 0].astype(int), weights / weights.mean(), classes) + 1)
    link: Model
    if classes == 2:
        link, bias, last = logistic, np.diff(prior), formula(both_classes)
    else:
        link, bias, last = softmax, prior - prior.mean(), identity(classes)
    head = dense(len(bias)).named("head") >> link
    task = Task(rows.Y, head, bias, Fitted(last, np.empty(0)), log_loss)
    if cost in (costs.logistic_error, costs.cross_entropy):
        return task
    Y = rows.Y if classes == 2 else (np.arange(classes) == rows.Y).astype(float)
    return task._replace(Y=Y, cost=cost, metric=cost.unpenalized)


class Units(NamedTuple):
    """A target is `centre + spread * z`, where members predict `z`, and lies within its bounds."""

    centre: Array
    spread: Array
    low: Array
    high: Array

    def standardized(self, Y: Array) -> Array:
        return np.asarray((Y - self.centre) / np.where(self.spread > 0, self.spread, 1))


def in_target_units(z: Any, centre: Any, spread: Any, low: Any, high: Any) -> Any:
    return np.clip(z * spread + centre, low, high)


def shifted(last: Fitted, shifts: Array) -> Fitted:
    """A regression's `last` stage, with these added to the members' mean."""
    values = last.model.unpack(last.params)
    values["centre"] = values["centre"] + values["spread"] * shifts
    return last._replace(params=last.model.pack(values))


def regression(rows: Examples, loss: Any, may_drift: bool) -> tuple[Task, Units]:
    """A target that `may_drift` is not taken for a percentage."""
    cost, strength = as_loss(loss, REGRESSION_LOSSES).split_penalty()
    Y, levels = rows.Y, getattr(cost, "levels", [0.5])
    power = np.ldexp(0.5, np.frexp(abs(Y).max(axis=0))[1])  # so that no square overflows
    mean, spread = (power * x for x in spread_of(Y / power, rows)[:2])
    start = mean[None]
    if not (cost.link or cost == costs.squared_error):  # it may be meant to withstand outliers
        found = np.quantile(
            Y, [0.05, 0.5, 0.95, *levels], axis=0, weights=row_weights(rows), method="inverted_cdf"
        )
        varies, start = found[2] > found[0], found[3:]
        mean, spread = np.where(varies, [found[1], (found[2] - found[0]) / 3.3], [mean, spread])
    low, high = np.array([_bounds(y, (1,) if may_drift else (1, 100)) for y in Y.T]).T
    positive = (low >= 0) & (mean / _NEAR_ZERO < spread)
    units = Units(np.where(positive, 0, mean), spread, low, high)
    head = dense(start.size).named("head")
    bias = units.standardized(start).T.ravel()
    if cost.link:
        _require_within_link(Y, cost)
        units = units._replace(centre=0 * mean, spread=mean if cost.link == "exp" else 1 + 0 * mean)
        head, bias = head >> _LINKS[cost.link], 0 * mean
    elif positive.any():
        head, bias = _kept_positive(head, bias, np.repeat(positive, len(levels)))

    Z, is_narrow = units.standardized(Y), True
    if not (isinstance(loss, str) or cost.link or isinstance(cost, _FREE_OF_UNITS)):
        cost, is_narrow = _in_own_units(cost, units, replace(rows, Y=Z))
    # Predictions stay above a floor of 0, as a mean does.
    limited = units._replace(low=np.where(low == 0, 1e-9 * spread, low))
    constants = {name: np.repeat(x, len(levels)) for name, x in limited._asdict().items()}
    last = with_constants(in_target_units, len(bias), **constants)
    penalized = costs.regularize(cost, strength) if strength else cost
    dtype = np.float32 if is_narrow else np.float64
    return Task(Z, head, bias, last, penalized, cost, dtype), units


def _require_within_link(Y: Array, cost: Cost) -> None:
    if Y.min() < 0 or (cost.link != "exp" and Y.max() > 1):
        wanted = "of 0 or more" if cost.link == "exp" else "from 0 to 1"
        raise DataError(
            f"The loss {cost} needs targets {wanted}, but y runs from {Y.min():g} to "
            f"{Y.max():g}. Use another loss."
        )


def _bounds(y: Array, wholes: tuple[float, ...]) -> tuple[float, float]:
    """A positive target stays so, and a share within its whole. Values pile up at other limits."""
    low, high, enough = float(y.min()), float(y.max()), max(5, 0.01 * len(y))
    floor = low if np.count_nonzero(y == low) >= enough else 0 if low >= 0 else -_LARGEST
    if np.count_nonzero(y == high) >= enough:
        return floor, high
    return floor, next((x for x in wholes if low >= 0 and 0.9 * x < high <= x), _LARGEST)


def _kept_positive(head: Model, bias: Array, positive: Array) -> tuple[Model, Array]:
    def kept_positive(z: Any) -> Any:
        return np.where(positive, ops.entrywise("softplus", _SHARPNESS * z) / _SHARPNESS, z)

    before = np.log(np.expm1(_SHARPNESS * np.clip(bias, 0.01, 20))) / _SHARPNESS
    return head >> formula(kept_positive, inputs=len(bias)), np.where(positive, before, bias)


def _in_own_units(cost: Cost, units: Units, rows: Examples) -> tuple[Cost, bool]:
    """The user's cost sees the targets as they were given, and is scaled to a size of about 1.

    Also whether float32 has the range and the digits for those targets and that cost.
    """
    count, Z = rows.Y.shape[1], representative(replace(rows, X=rows.Y)).Y
    cost = cost.bound_to(count, count)

    def scaled(size: float) -> Cost:
        def loss(f: Any, y: Any) -> Any:
            return cost.terms(*(z * units.spread + units.centre for z in (f, y))) / size

        return costs.cost(loss).bound_to(count, count)

    guesses = np.broadcast_to(Z.mean(axis=0), Z.shape), Z
    constant, exact = (mean_cost(scaled(1), F, Z) for F in guesses)
    size = abs(constant - np.nan_to_num(exact, posinf=0, neginf=0))
    spread = units.spread
    is_narrow = np.all((spread > 1e-8) & (spread < 1e8) & (abs(units.centre) < 1e3 * spread))
    return scaled(size if 0 < size < np.inf else 1), bool(is_narrow and 1e-15 < size < 1e15)


def mean_cost(cost: Cost, outputs: Array, Y: Array, weights: Array | None = None) -> float:
    if cost == costs.squared_error:  # the usual case, without the checks of `value`
        Y = Y if Y.shape == outputs.shape else np.arange(outputs.shape[1]) == Y
        return float(np.average(np.square(outputs - Y).sum(axis=1), weights=weights)) / 2
    return cost.value(
        identity(outputs.shape[1]), [], outputs.astype(float), Y, weights=weights, engine="numpy"
    )
