"""Fits one differential equation by two kernels in turn: its solver, and one lane iteration.

The iteration sees a solution and its sensitivities as the inputs of a formula, so it holds no copy
of the solver. And a solve need be no more exact than the step that it judges, so early ones are
rough, and several times as quick.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.choice import prepare_direct
from catenary.engines.inputs import FLOAT64
from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.graph.tracing import call, per_example, shared, trace
from catenary.models.costs import squared_error
from catenary.models.custom import Formula
from catenary.models.differential.ode import Ode
from catenary.models.differential.solver import Solver
from catenary.training.lanes import alone, iteration
from catenary.training.lanes.iteration import AT_MINIMUM, Point, Progress, Result, Setting
from catenary.training.objective import Objective
from catenary.training.trainer import State

_ROUGH = 1e-4  # the first solve's tolerance
_MARGIN = 1e-2  # a solve's tolerance, over the relative change in the outputs that it must judge
# Decrements, as shares of the cost: from which the residuals show the noise, and from which a step
# is far shorter than a standard error.
_NEAR, _VERY_NEAR = 1e-2, 1e-8
# Outputs with less freedom, or with a fit more exact, are left to the careful weighting.
_LEAST_FREEDOM, _LEAST_NOISE = 4, 1e-12
_MANY_ENTRIES = 2**14  # of the points, from which an iteration's time counts beside a solve's


def advanced(objective: Objective, state: State, costs: list[float]) -> Objective:
    """Take `state` to the minimum, if these kernels can, for a trainer to confirm.

    Each step adds to the `costs`, and `target_weights` come to suit the noise.
    """
    model, given, scales = objective.model, objective.arguments, objective.target_weights
    is_plain = objective.cost == squared_error and objective.penalty is None
    is_plain = is_plain and objective.examples.rows is None and type(given["x"]) is np.ndarray
    if not (isinstance(model, Ode) and is_plain and alone.takes(model, len(given["x"]))):
        return objective
    weights, outputs = (
        given.get("weights", 1) * given.get("target_weights", 1),
        model.output_size.dim,
    )
    weights = np.broadcast_to(weights, given["y"].shape)
    table = alone.without_gaps(
        alone.table_of(given["x"], given["y"], weights.T, 1, outputs), outputs
    )
    settings = np.append(
        state.params, alone.settings(model, True, False, False)[len(state.params) :]
    )
    if (found := minimum(model, settings, table, scales is not None)) is None:
        return objective
    state.params, state.epoch = found.params, state.epoch + len(found.costs) - 1
    costs += [cost * float(table[-outputs:].sum() / weights.size) for cost in found.costs[:-1]]
    return (
        objective if scales is None else replace(objective, target_weights=scales * found.factors)
    )


def minimum(model: Ode, settings: Array, table: Array, by_noise: bool) -> alone.Minimum | None:
    """For `alone`'s settings and table. None unless the kernels can run, and reach a minimum.

    `by_noise` changes each output's weight as it goes, from that of its targets' variance.
    """
    if not math.isfinite(table.sum()):
        return None
    search, asked = _Search(model, settings, table, by_noise), model.tolerance
    tolerance = of_best = max(asked, _ROUGH)
    costs, change, is_weighed = list[float](), math.inf, False
    for _ in range(alone.TRIALS):
        if (now := search.tried(tolerance)) is None:
            return None
        is_full = now.decrement < 1.01 * now.expected or now.ending == AT_MINIMUM
        if moved := search.has_moved:
            of_best = tolerance
            costs += [now.cost * search.growth] * (now.trials > 1)
            is_weighed = (is_full and now.decrement < _NEAR * now.cost) or not now.running
            if by_noise and is_weighed and (now := search.reweighted()) is None:
                return None
        before, change = change, math.sqrt(2 * abs(now.expected)) * tolerance / now.rounding
        if of_best == asked:
            # The steps shrink by a steady factor, so one of them is known to be the last.
            is_last = moved and is_full and now.decrement < _VERY_NEAR * now.cost
            is_last = is_last and now.running and change * change < asked * before < math.inf
            if (is_last or now.ending == AT_MINIMUM) and (is_weighed or not by_noise):
                end = search.trial if is_last else search.best
                costs = costs or [now.cost * search.growth]
                return alone.Minimum(end.copy(), search.errors(), costs, search.factors)
            if not now.running:
                return None
        elif not now.running or (not moved and _MARGIN * change < of_best / 10):
            search.begin(search.best)  # whose rough cost can judge no more steps
            change, tolerance = math.inf, asked
        wanted = min(tolerance, _MARGIN * change)
        tolerance = wanted if wanted > 30 * asked else asked
    return None


class _Search:
    """The arrays that pass between the two kernels. A `Progress` here has each field's first entry.

    `factors` have changed each output's weights, and so their sum by the factor `growth`.
    """

    def __init__(self, model: Ode, settings: Array, table: Array, by_noise: bool) -> None:
        solver, formula, self._first, self._at = _prepared(model)
        count, outputs, carried = model.param_size.dim, model.output_size.dim, len(self._first)
        points = np.concatenate([np.empty((solver.size, table.shape[1])), table[1:]])
        rows = table[0].searchsorted(table[0, -1]) + 1  # the rest are at the last time too
        self._points = points.ravel()
        self._solution, self._rest = points[: solver.size, :rows].T, points[: solver.size, rows:].T
        self._weights, self.factors, self.growth = points[-outputs:], np.ones(outputs), 1.0
        self._solve = solver.through(table[0, :rows], self._solution)
        self._iterate = _kernel(formula, len(settings), points.size, by_noise)
        self._given = given = np.concatenate([self._first, [0], settings])
        self._out = np.empty(carried + 1 + count + 2 * outputs)
        self._progress, self._said = given[:carried], self._out[carried:]
        self.best, self.trial = given[self._at.params :][:count], given[self._at.trial :][:count]
        self.has_moved = False
        self.begin(settings[:count])

    def begin(self, start: Array) -> None:
        start = start.copy()
        self._progress[:] = self._first
        self.best[:] = self.trial[:] = start

    def tried(self, tolerance: float) -> Progress | None:
        """After a solve at the trial, and the iteration that judges it. None if all is lost."""
        self._solve(self.trial, tolerance)
        self._rest[:], steps = self._solution[-1], self._given[self._at.steps]
        if math.isnan(self._solution[-1, -1]):  # the kernel takes only finite points
            self._solution[:], self._rest[:], self.trial[:] = 1, 1, np.nan
        self._given[len(self._first)] = tolerance
        now = self._iterated()
        self.has_moved = now is not None and (now.steps > steps or now.trials == 1)
        return now

    def reweighted(self) -> Progress | None:
        """After judging the point that it has just moved to again, with weights for its noise."""
        variance, freedom = self._said[1 + len(self.best) :].reshape(2, -1)
        if not (freedom.min() > _LEAST_FREEDOM and (variance / self.factors).min() > _LEAST_NOISE):
            return None
        ratios = variance.sum() / len(variance) / variance  # the cost keeps its size
        totals = self._weights.sum(axis=1)
        self.growth *= float(totals.dot(ratios) / totals.sum())
        self.factors *= ratios
        self._weights *= ratios[:, None]
        self.begin(self.best)
        return self._iterated()

    def errors(self) -> Array | None:
        return self._said[1 : 1 + len(self.best)] if self._said[0] else None

    def _iterated(self) -> Progress | None:
        self._out[0] = -1  # which the kernel never gives, and so shows whether it has run
        if self._iterate:
            self._iterate(self._given, self._points, self._out)
        self._progress[:] = self._out[: len(self._first)]
        now = Progress(*self._out.take(self._at).tolist())
        return now if now.running >= 0 and now.rounding > 0 else None


class _Prepared(NamedTuple):
    """`first` is the progress before any trial, as a vector, and `at` has each field's place."""

    solver: Solver
    formula: Formula
    first: Array
    at: Progress


@functools.lru_cache(maxsize=64)
def _prepared(model: Ode) -> _Prepared:
    solver, count = model.solver(fitting=True), model.param_size.dim
    varied = list(solver.varied)
    solver = solver.differentiated() if varied else solver

    def observed(params: Value, solution: Value) -> Value:
        columns: Any = solution.reshape(-1, 1 + len(varied))
        change = params - ops.hold(params)  # 0, but for its derivative
        change = change if len(varied) == count else change[varied]
        return call(model.function, params, columns[:, 0] + columns[:, 1:] @ change)[0]

    formula = alone.stand_in(model, trace(observed, shared(count), per_example(solver.size)))
    fields = [np.ravel(x) for x in iteration.begun(np.zeros(count))]
    starts = itertools.accumulate(map(len, fields[:-1]), initial=0)
    return _Prepared(solver, formula, np.concatenate(fields), Progress(*starts))


@functools.lru_cache(maxsize=64)
def _kernel(
    formula: Formula, settings: int, entries: int, by_noise: bool
) -> Callable[..., bool] | None:
    """From the progress, the solve's tolerance and the settings, to the next progress, and to what
    `alone` says of the best point, should that be the last.
    """
    shapes = [np.shape(x) for x in iteration.begun(formula.init())]
    *starts, carried = itertools.accumulate(map(math.prod, shapes), initial=0)

    def outputs(given: Value, flat: Value) -> Value:
        def one_trial(setting: Setting, _: Value) -> Result:
            pairs = zip(starts, shapes, strict=True)
            last = Progress(*(given[k : k + math.prod(x)].reshape(x) for k, x in pairs))
            setting = setting._replace(tolerance=given[carried], is_linear=False)
            now = iteration.iterate(setting, last)
            return Result(Point(*now[1:5]), given.builder.lift(AT_MINIMUM), now.steps, now)

        found = alone.solved(formula, given[carried + 1 :], flat, one_trial, by_noise)
        said = [found[name] for name in ("plain", "errors", "variance", "freedom")]
        return ops.spread(control.joined(ops.lift_all([*found["history"], *said])))

    graph = trace(outputs, shared(carried + 1 + settings), per_example(entries), alone=True)
    return prepare_direct(graph, FLOAT64, 1, hasty=entries < _MANY_ENTRIES)
