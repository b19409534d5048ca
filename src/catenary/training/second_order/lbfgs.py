"""SciPy's L-BFGS-B, on the compiled gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.algebra.inputs import FLOAT64
from catenary.algebra.objective import Objective
from catenary.algebra.term import real, whole
from catenary.graph.primitives import Array
from catenary.training import starts
from catenary.training.second_order import blas, curvature
from catenary.training.second_order.endings import Plateau, is_perfect, separation
from catenary.training.structure import is_formula, is_network
from catenary.training.trainer import Report, State, Trainer


class LBFGS(Trainer):
    """Limited-memory BFGS on all rows at once, for any cost and any number of parameters.

    It remembers the last `memory` steps. It has converged when the cost no longer falls or, for a
    network, when fifty iterations have made next to no progress. With a `tolerance`, it has
    converged once no entry of the gradient is larger. By default there are at most 5,000
    iterations. Where the cost has kinks, as a quantile's does, it can end a little short.

    >>> import catenary as ct
    >>> median = ct.fit(ct.dense(1), [0, 1, 2, 3, 4], [0, 1, 2, 9, 4], cost=ct.absolute_error)
    >>> median.trainer, float(median.predict(10).round(3))
    (LBFGS(), 10.0)
    """

    iterations: int | None = None
    tolerance: float | None = None
    memory: int = 20

    def __post_init__(self) -> None:
        vars(self).update(
            iterations=None if self.iterations is None else whole("iterations", self.iterations),
            tolerance=None if self.tolerance is None else real("tolerance", self.tolerance, 0),
            memory=whole("memory", self.memory),
        )
        real("memory", self.memory, 1, 1000)  # SciPy's workspace grows with its square

    def _epochs(self, objective: Objective) -> int:
        return self.iterations or 5000

    def _start(self, objective: Objective, rng: np.random.Generator) -> Array:
        return starts.for_second_order(objective, rng)

    def _drive(
        self,
        objective: Objective,
        state: State,
        epochs: int,
        watched: bool,
        listen: Callable[[Report], bool],
    ) -> None:
        exact = replace(objective, dtype=FLOAT64, calls=min(epochs, 200))
        creeps = self.tolerance is None and is_network(objective.model)
        plateau, last = Plateau(objective, 50) if creeps else None, state.epoch + epochs
        params, ended = state.params.astype(FLOAT64), False

        def record(reached: Array, cost: float, converged: bool = False) -> bool:
            nonlocal params, ended
            params, state.params = reached, reached.astype(objective.dtype)
            state.epoch += 1
            converged = converged or (plateau is not None and plateau.reached(cost))
            obstacle = separation(objective) if is_perfect(objective, cost) else ""
            ended = (
                listen(Report([cost], converged and not obstacle, obstacle)) or state.epoch == last
            )
            return ended

        cost = exact.value_and_gradient(params)[0]
        if not math.isfinite(cost):
            record(params, cost)  # the loop finds the row to blame
        # A line search can fail at a kink or at the domain's edge, and a formula's scales drift.
        # So begin afresh for as long as that helps.
        while not ended:
            before, cost = cost, self._descend(exact, params, cost, record)
            if not ended and (self.tolerance is not None or not before - cost > 1e-12 * abs(cost)):
                record(params, cost, converged=True)

    def _descend(
        self, objective: Objective, start: Array, cost: float, record: Callable[..., bool]
    ) -> float:
        """Run SciPy's method until it or `record` stops, and return the cost that was reached."""
        from scipy.optimize import Bounds, minimize

        plain = self.tolerance is not None
        unit = 1.0 if plain else abs(cost) or 1.0
        scale = np.ones(len(start)) if plain else _scale(objective, start)
        low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        if (limits := objective.model._limits) is not None:
            low, high = (np.where(limits.fixed, start, x) for x in (limits.low, limits.high))

        def value_and_gradient(x: Array) -> tuple[float, Array]:
            with np.errstate(all="ignore"):
                value, gradient = objective.value_and_gradient(np.clip(x / scale, low, high))
                gradient = np.where(low < high, gradient / scale / unit, 0)
                if value - cost < 1e6 * unit and math.isfinite(gradient @ gradient):
                    return value / unit, gradient
            return cost / unit + 1, np.zeros_like(x)  # a wall, from which the line search retreats

        def after_iteration(intermediate_result: Any) -> None:
            nonlocal cost
            cost = float(intermediate_result.fun) * unit
            if record(np.clip(intermediate_result.x / scale, low, high), cost):
                raise StopIteration

        options = {"maxcor": self.memory, "maxls": 50, "ftol": 1e-15, "gtol": self.tolerance or 0}
        with blas.on_one_thread():
            minimize(
                value_and_gradient,
                start * scale,
                method="L-BFGS-B",
                jac=True,
                bounds=None if limits is None else Bounds(low * scale, high * scale),
                callback=after_iteration,
                options={"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, **options},
            )
        return cost


def _scale(objective: Objective, params: Array) -> Array:
    """Powers of two that make a unit change of each of a formula's parameters matter alike."""
    if not is_formula(objective.model):
        return np.ones(len(params))
    with np.errstate(all="ignore"):
        norms = curvature.sensitivities(objective, params)
        # A formula's start tells the size of a step, unless it is 0.
        powers = np.round(np.log2(norms / (np.linalg.norm(norms * params) or 1)))
    return np.asarray(2.0 ** np.where(np.isfinite(powers), powers, 0))
