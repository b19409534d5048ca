"""Levenberg-Marquardt, as a trust-region method on the generalized Gauss-Newton matrix."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import numpy as np

from catenary.errors import SizeError
from catenary.graph.primitives import Array
from catenary.models.term import whole
from catenary.training import blas, starts
from catenary.training.objective import Objective
from catenary.training.second_order import head_start
from catenary.training.second_order.solver import Solver, no_curvature
from catenary.training.trainer import Report, State, Trainer

MAX_PARAMETERS = 5000
_REPORT_SECONDS = 0.05
_MATRICES = 8  # of the parameter count squared: two quadratics, sums per thread, and the spectrum


class LevenbergMarquardt(Trainer):
    """Damped Gauss-Newton steps, for models of up to 5,000 parameters.

    With `J` the Jacobian of the outputs (the logits or the log-rate, if the model ends in a link)
    and `H` the cost's curvature in them, a step solves `(Jᵀ H J + λ D²) step = -gradient`. On
    logistic, softmax and Poisson regression that is Newton's method. The damping `λ` keeps the
    step within a trusted radius, and `D` makes the units of a formula's parameters irrelevant.

    A formula or a linear model has converged when about eight digits are settled, and a network
    when ten iterations have made next to no progress. By default there are at most 2,000.

    >>> import catenary as ct
    >>> growth = ct.formula(lambda t, a, k: a * np.exp(k * t), {"a": 1.0, "k": 1.0})
    >>> ct.fit(growth, [0, 1, 2], [3, 6, 12], trainer=LevenbergMarquardt()).params.round(4)
    array([3.    , 0.6931])
    """

    iterations: int | None = None

    def __post_init__(self) -> None:
        if self.iterations is not None:
            vars(self).update(iterations=whole("iterations", self.iterations))

    def epoch_limit(self, objective: Objective) -> int:
        return self.iterations or 2000

    def initial_params(self, objective: Objective, seed: int) -> Array:
        return starts.for_second_order(objective, seed)

    def warm_start(self, objective: Objective, start: Array) -> Array:
        if not head_start.is_worthwhile(objective):
            return start
        _check(objective)
        with blas.on_one_thread(self.holds_blas(objective, False)):
            return head_start.improved(objective, start)

    def can_resume(self, state: State) -> bool:
        if not state.memory:
            return True
        radius, scale = state.memory["radius"], state.memory["scale"]
        shaped = (radius.shape, scale.shape) == ((1,), state.params.shape)
        return bool(shaped and radius[0] > 0 and ((scale > 0) & (scale < math.inf)).all())

    def holds_blas(self, objective: Objective, monitored: bool) -> bool:
        return blas.would_hinder(objective)

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        _check(objective)
        solver = Solver(objective, state)
        search = solver.search
        if not search.quadratic.is_finite:
            yield Report([math.nan])  # the loop finds the row to blame
        costs, due = list[float](), time.monotonic() + _REPORT_SECONDS
        for left in reversed(range(epochs)):
            report, params = solver.iterate(), search.region.params
            if report.converged:
                params, report.costs[-1] = solver.answer()
            costs += report.costs
            has_ended = report.converged or report.obstacle
            if has_ended or monitored or not left or time.monotonic() > due:
                state.params, state.epoch = params.astype(objective.dtype), state.epoch + len(costs)
                memory = {"radius": np.array([search.radius]), "scale": search.region.scale}
                state.memory = {} if has_ended else memory
                yield report._replace(costs=costs)
                costs, due = [], time.monotonic() + _REPORT_SECONDS


def _check(objective: Objective) -> None:
    if not (objective.cost.curved or objective.cost.partly_curved):
        raise no_curvature(objective)
    if (count := objective.model.param_size.dim) > MAX_PARAMETERS:
        raise SizeError(
            f"LevenbergMarquardt takes up to {MAX_PARAMETERS:,} parameters. This model has "
            f"{count:,}, and would need about {_MATRICES * 8 * count**2 / 1e9:,.1f} GB of memory. "
            "Use ct.LBFGS() or ct.Adam()."
        )
