"""The costs of a constant and of a perfect prediction, between which a useful fit lies."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.graph.primitives import Array
from catenary.models.costs import CrossEntropy, LogisticError, Quantile, SquaredError, TracedCost
from catenary.models.plain import constant, identity
from catenary.training.objective import Objective
from catenary.training.units import Units

_NO_PARAMS = np.empty(0)
_identity = functools.lru_cache(maxsize=16)(identity)  # caches find the very same model sooner


class Baseline(NamedTuple):
    """`outputs` are the constant, and `cost` is theirs."""

    outputs: Array
    cost: float
    perfect: float

    def explained(self, cost: float) -> float:
        """R², or its like for another cost."""
        return 1 - (cost - self.perfect) / (self.cost - self.perfect)

    def on(self, objective: Objective) -> Baseline:
        """The same constant, on other rows of any number."""
        flat = constant(self.outputs)(objective.model.input_size)
        other = replace(objective, model=flat, units=Units(cost=objective.units.cost))
        cost = other.value(_NO_PARAMS)
        # Where a perfect cost is not 0, the sample's distance from it is what carries over.
        return Baseline(self.outputs, cost, self.perfect and cost - (self.cost - self.perfect))


def of(sample: Objective) -> Baseline | None:
    """None if the targets are constant, or if the cost does not ask the outputs to match them."""
    cost, Y, outputs = sample.cost, sample.examples.Y, sample.model.output_size.dim
    present = Y == Y
    weights = present * sample.arguments.get("weights", 1)
    exact = np.where(present, Y, 0).astype(float, copy=False)
    if cost.link == "softmax" and Y.shape[1] == 1:
        exact = 1.0 * (exact == np.arange(outputs))
    sums = [(weights * exact).sum(axis=0), weights.sum(axis=0)]
    if (shape := sample.model.output_shape) and exact.shape[1] == outputs:  # one for each channel
        by_channel = np.reshape(np.broadcast_arrays(*sums), (2, -1, shape[-1])).sum(axis=1)
        sums = list(np.tile(by_channel, outputs // shape[-1]))
    mean = sums[0] / np.maximum(sums[1], 1e-300)
    if isinstance(cost, SquaredError):
        weighted = weights * (offsets := exact - mean)
        squares = (weighted * offsets * sample.arguments.get("target_weights", 1)).sum()
        found = Baseline(mean, float(squares) / 2 / len(Y), 0.0)
        return found if np.count_nonzero(abs(weighted) > 1e-12 * abs(mean)) else None
    levels = cost.levels if isinstance(cost, Quantile) else (0.5,)
    exact = exact.repeat(len(levels), axis=1)
    if exact.shape[1] != outputs:
        return None
    is_certain = cost.link in ("logistic", "softmax") and not (exact * (1 - exact)).any()
    if is_certain and type(cost) in (CrossEntropy, LogisticError):  # the labels' entropy
        shares = np.array([mean] if cost.link == "softmax" else [mean, 1 - mean])
        terms = shares * np.log(np.maximum(shares, 1e-300)) * sums[1]
        entropy = -float((terms * sample.arguments.get("target_weights", 1)).sum()) / len(Y)
        return Baseline(mean, entropy, 0.0) if entropy > 1e-12 else None
    perfect = 0.0 if is_certain or cost.of_residuals else _cost_of(sample, exact)
    if isinstance(cost, TracedCost) and not all(
        perfect <= _cost_of(sample, exact * factor) for factor in (0.9, 1.1)
    ):
        return None
    constants = [mean.repeat(len(levels))]
    if not cost.link:
        constants.append(np.quantile(np.where(present, Y, mean), levels, axis=0).T.ravel())
    costs = [_cost_of(sample, np.broadcast_to(x, exact.shape)) for x in constants]
    found = Baseline(constants[np.argmin(costs)], min(costs), perfect)
    return found if found.cost - perfect > 1e-12 * abs(perfect) else None


def _cost_of(sample: Objective, predictions: Array) -> float:
    examples = Examples(predictions, sample.examples.Y, sample.examples.weights)
    model, units = _identity(predictions.shape[1]), Units(cost=sample.units.cost)
    return replace(sample, model=model, examples=examples, units=units, engine="numpy").value(
        _NO_PARAMS
    )
