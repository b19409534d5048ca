"""Weighs a formula's several outputs by their noise, which only a fit reveals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.training.loop import Monitor, Outcome
from catenary.training.objective import Objective
from catenary.uncertainty.covariance import Minimum, of_squared_error
from catenary.uncertainty.targets import Targets

ROUNDS = 30
_EXACT = 1e-16  # the share of the targets' variance below which noise is mere rounding
NOTE = "Each output is weighted by its own noise, as the residuals show it."


def reweighted(weights: Array, noise: Array, variances: Array | float) -> tuple[Array, Array]:
    """The outputs' next weights, and whether they still move. Leading axes are for many series.

    `noise` and `variances` are the variances of each output's residuals and of its targets.
    """
    ratios = 1 / (weights * np.maximum(noise, _EXACT * variances))
    ratios = np.where(np.isfinite(ratios), ratios, 1)
    moving = ratios.max(axis=-1) >= ratios.min(axis=-1) * (1 + 1e-6)
    # The cost keeps its size, so that the history reads on.
    return weights * ratios * np.mean(1 / ratios, axis=-1, keepdims=True), moving


def applies(objective: Objective, outcome: Outcome, monitor: Monitor) -> bool:
    """`target_weights` are there only if the user left it to `fit` how the outputs compare."""
    settled = outcome.status == "converged" and outcome.quadratic is not None
    chosen = objective.target_weights is not None and objective.structure.has_formula
    return chosen and settled and monitor.validation is None


@np.errstate(all="ignore")
def by_noise(
    objective: Objective, outcome: Outcome, train: Callable[[Objective], Outcome]
) -> tuple[Objective, Outcome, tuple[str, ...]]:
    """Estimate the noise and `train` again, until the weights settle. Last comes a note on that."""
    targets = Targets(objective.examples)
    variances = targets.squares_about_the_mean() / np.maximum(targets.counts, 1)
    for _ in range(ROUNDS):
        if outcome.status != "converged" or outcome.quadratic is None:
            break
        exact = replace(objective, dtype=FLOAT64)
        minimum = Minimum(exact, outcome.params.astype(FLOAT64), outcome.quadratic)
        if targets.counts.sum() - minimum.used < 1:
            return objective, outcome, ()
        noise = of_squared_error(minimum, targets, False)[1].variance
        weights, moving = reweighted(np.asarray(objective.target_weights), noise, variances)
        if not moving:
            break
        objective = replace(objective, target_weights=weights)
        outcome = train(objective)
    return objective, outcome, (NOTE,)
