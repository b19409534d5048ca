"""Endings away from a minimum: a network's plateau, separable classes, and being stuck."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from catenary.data.moments import spread_of
from catenary.models.costs import SquaredError
from catenary.training.objective import Objective
from catenary.training.second_order import rules

PLATEAU_STEPS = 10
STUCK = (
    "No step lowers the cost, but this is not a minimum: here the model is flat, not smooth, or at "
    "the edge of its domain. Bound the parameters with ct.Param, or give a better start."
)


class Plateau:
    """Reached when `window` iterations have gained little beside the cost, or beside the baseline.

    The baseline is the cost of a model that has learnt nothing. It ends fits to data without noise.
    """

    def __init__(self, objective: Objective, window: int = PLATEAU_STEPS) -> None:
        self._costs: deque[float] = deque(maxlen=window + 1)
        self._baseline = math.inf
        if isinstance(objective.cost, SquaredError):
            variances = spread_of(objective.examples.Y, objective.examples, True).deviation ** 2
            weighted = variances * objective.arguments.get("target_weights", 1)
            self._baseline = float(np.sum(weighted)) / 2 or math.inf

    def reached(self, cost: float) -> bool:
        self._costs.append(cost)
        self._baseline = min(self._baseline, abs(cost)) if len(self._costs) == 1 else self._baseline
        full = len(self._costs) == self._costs.maxlen
        return full and bool(rules.is_a_plateau(self._costs[0], cost, self._baseline))


def is_perfect(objective: Objective, cost: float) -> bool:
    """Whether a linear classifier has become certain of every row."""
    classifies = objective.cost.link in ("logistic", "softmax")
    return classifies and cost < 1e-12 and objective.structure.is_linear


def separation(objective: Objective) -> str:
    return (
        "The cost has no minimum: the inputs separate the classes (or the zero counts) of some or "
        "all rows perfectly, so it falls for as long as the parameters grow. Add a penalty, as in "
        f"cost=ct.regularize(ct.{objective.cost}, 1e-3)."
    )
