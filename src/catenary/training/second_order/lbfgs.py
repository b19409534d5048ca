"""SciPy's L-BFGS-B, on the compiled gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.structure import structure_of
from catenary.models.term import real, whole
from catenary.training import blas, curvature, starts
from catenary.training.objective import Objective
from catenary.training.second_order import kinks, many_classes
from catenary.training.second_order.convergence import STUCK, Plateau, is_perfect, separation
from catenary.training.second_order.solver import by_least_squares, has_curvature, searched
from catenary.training.second_order.trust_region import free_positions
from catenary.training.trainer import Report, State, Trainer

_TOUCHING = 1e-6  # a distance, in scaled parameters
_MOST_FINISHED = 100  # parameters, up to which a Jacobian costs little beside the run
_FINISHING_ROUNDS = 20


class LBFGS(Trainer):
    """Limited-memory BFGS on all rows at once, for any cost and any number of parameters.

    It remembers the last `memory` steps. It has converged when the cost no longer falls or, for a
    network, when fifty iterations have made next to no progress. A formula or a linear model of up
    to 100 parameters is then taken to the exact minimum, even one that lies on kinks. With a
    `tolerance`, it has converged once no entry of the gradient is larger. By default there are at
    most 5,000 iterations.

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

    def epoch_limit(self, objective: Objective) -> int:
        return self.iterations or 5000

    def initial_params(self, objective: Objective, seed: int) -> Array:
        return starts.for_second_order(objective, seed)

    def drive(
        self,
        objective: Objective,
        state: State,
        epochs: int,
        monitored: bool,
        listen: Callable[[Report], bool],
    ) -> None:
        import scipy.optimize  # noqa: F401  (its BLAS must be loaded before it can be held)

        exact = replace(objective, dtype=FLOAT64, calls=min(epochs, 200))
        creeps = self.tolerance is None and objective.structure.is_network
        plateau, last = Plateau(objective, 50) if creeps else None, state.epoch + epochs
        params = start = state.params.astype(FLOAT64)
        ended = False

        def record(reached: Array, report: Report) -> bool:
            nonlocal params, ended
            params, state.params = reached, reached.astype(objective.dtype)
            state.epoch += 1
            (cost,), converged, obstacle, quadratic = report
            converged = converged or (plateau is not None and plateau.reached(cost))
            obstacle = separation(objective) if is_perfect(objective, cost) else obstacle
            report = Report([cost], converged and not obstacle, obstacle, quadratic)
            ended = listen(report) or state.epoch == last
            return ended

        cost = exact.value_and_gradient(params)[0]
        if not math.isfinite(cost):
            record(params, Report([cost]))  # the loop finds the row to blame
        by_class = many_classes.applies(objective.model, objective.cost)
        turn = state.epoch + many_classes.plain_iterations(objective.model) if by_class else last
        blocks: many_classes.Blocks | None = None
        with blas.on_one_thread():
            # A line search can fail at a kink or at the domain's edge, and a formula's scales
            # drift. So begin afresh for as long as that helps.
            while not ended:
                if state.epoch >= turn:
                    blocks = blocks or many_classes.Blocks(exact)
                before, most = cost, blocks.span if blocks else turn - state.epoch
                cost, cornered = self._descend(exact, params, cost, record, blocks, most)
                if ended or before - cost > 1e-12 * abs(cost):
                    continue
                if blocks and blocks.show_separation(params):
                    record(params, Report([cost], False, separation(objective)))
                elif self.tolerance is None and _can_finish(objective):
                    record(*_finished(exact, params, start))
                else:
                    record(params, Report([cost], True, self._why_stuck(exact, params, cornered)))

    def _why_stuck(self, objective: Objective, params: Array, cornered: bool) -> str:
        """Empty if `params`, from which no step lowers the cost, will do as a minimum."""
        with np.errstate(all="ignore"):
            if cornered:
                return STUCK
            if not self.tolerance:
                return ""
            largest = _steepest(objective, params, objective.value_and_gradient(params)[1])
        if largest <= self.tolerance:
            return ""
        return (
            f"No step lowers the cost, but the gradient has an entry of {largest:.3g}, past the "
            f"tolerance of {self.tolerance:g}. Raise the tolerance, or leave it out."
        )

    def _descend(
        self,
        objective: Objective,
        start: Array,
        cost: float,
        record: Callable[..., bool],
        blocks: many_classes.Blocks | None,
        most: int,
    ) -> tuple[float, bool]:
        """Run SciPy's method until it or `record` stops, for at `most` so many iterations.

        Return the cost that was reached, and whether `start` is at the edge of the model's domain.
        """
        from scipy.optimize import Bounds, minimize

        unit, scale = abs(cost) or 1.0, _scale(objective, start)
        low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        if (limits := objective.limits) is not None:
            low, high = (np.where(limits.fixed, start, x) for x in (limits.low, limits.high))
        latest, cornered = start, False  # a line search ends where it took its latest gradient
        first = np.zeros(len(start)) if blocks else start * scale
        if blocks:
            blocks.update(start, objective.value_and_gradient(start)[1])

        def params_at(x: Array) -> Array:
            return blocks.params_at(x) if blocks else np.clip(x / scale, low, high)

        def value_and_gradient(x: Array) -> tuple[float, Array]:
            nonlocal latest, cornered
            with np.errstate(all="ignore"):
                value, latest = objective.value_and_gradient(params_at(x))
                free = np.where(low < high, latest / scale / unit, 0)
                gradient = blocks.derivatives(free) if blocks else free
                if value - cost < 1e6 * unit and math.isfinite(gradient @ gradient):
                    return value / unit, gradient
                cornered |= math.isnan(value) and abs(x - first).max() < _TOUCHING
            return cost / unit + 1, np.zeros_like(x)  # a wall, from which the line search retreats

        def after_iteration(intermediate_result: Any) -> None:
            nonlocal cost
            cost = float(intermediate_result.fun) * unit
            reached, enough = params_at(intermediate_result.x), self.tolerance
            level = enough is not None and _steepest(objective, reached, latest) <= enough
            if record(reached, Report([cost], level)):
                raise StopIteration

        options = {"maxcor": self.memory, "maxls": 50, "ftol": 1e-15, "gtol": 0}
        minimize(
            value_and_gradient,
            first,
            method="L-BFGS-B",
            jac=True,
            bounds=None if limits is None else Bounds(low * scale, high * scale),
            callback=after_iteration,
            options={"maxiter": most, "maxfun": 2**31 - 1, **options},
        )
        return cost, cornered


def _can_finish(objective: Objective) -> bool:
    model, cost = objective.model, objective.cost
    most = _MOST_FINISHED * (10 if cost.curved and structure_of(model).is_curve(cost) else 1)
    return model.param_size.dim <= most and not structure_of(model).is_network


@np.errstate(all="ignore")
def _finished(objective: Objective, params: Array, start: Array) -> tuple[Array, Report]:
    """A failed line search proves no minimum, so go on from it with the whole Jacobian."""
    cost = objective.value(params)
    if objective.structure.is_curve(objective.cost):
        other = by_least_squares(objective, start)
        if (lower := objective.value(other)) < cost - 1e-9 * abs(cost):
            params, cost = other, lower
    if has_curvature(objective, params):
        params, report = searched(objective, params, 2000, explores=True)
        return params, report._replace(obstacle=report.obstacle or STUCK * (not report.converged))
    for _ in range(_FINISHING_ROUNDS):
        before, params = cost, kinks.descended(objective, params)
        if not before - (cost := objective.value(params)) > 1e-10 * abs(cost):
            return params, Report([cost], True, STUCK * kinks.is_cornered(objective, params))
    return params, Report([cost], True, STUCK)


def _steepest(objective: Objective, params: Array, gradient: Array) -> float:
    """The largest entry of the gradient that no bound stands against."""
    free = free_positions(params, -gradient, objective.limits)
    return float(abs(gradient[free]).max(initial=0))


def _scale(objective: Objective, params: Array) -> Array:
    """Powers of two that make a unit change of each of a formula's parameters matter alike."""
    if not objective.structure.has_formula:
        return np.ones(len(params))
    with np.errstate(all="ignore"):
        norms = curvature.sensitivities(objective, params)
        # A formula's start tells the size of a step, unless it is 0.
        powers = np.round(np.log2(norms / (np.linalg.norm(norms * params) or 1)))
    return np.asarray(2.0 ** np.where(np.isfinite(powers), powers, 0))
