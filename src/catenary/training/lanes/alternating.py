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
_MARGIN = 1e-3  # a solve's tolerance, over the relative change in the outputs that it must judge
_SMALL_GAIN = 1e-8  # as a share of the cost. Such a step is far shorter than a standard error.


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
        change = (params - ops.hold(params))[varied]  # 0, but for its derivative
        return call(model.function, params, columns[:, 0] + columns[:, 1:] @ change)[0]

    formula = alone.stand_in(model, trace(observed, shared(count), per_example(solver.size)))
    fields = [np.ravel(x) for x in iteration.begun(np.zeros(count))]
    starts = itertools.accumulate(map(len, fields[:-1]), initial=0)
    return _Prepared(solver, formula, np.concatenate(fields), Progress(*starts))


def advance(objective: Objective, state: State) -> list[float]:
    """Take `state` to the minimum, if these kernels can, and give the cost after each step."""
    model, given = objective.model, objective.arguments
    is_plain = objective.cost == squared_error and objective.penalty is None
    is_plain = is_plain and objective.examples.rows is None and type(given["x"]) is np.ndarray
    if not (isinstance(model, Ode) and is_plain and alone.takes(model, len(given["x"]))):
        return []
    present = given["y"] == given["y"]
    weights = present * given.get("weights", 1) * given.get("target_weights", 1)
    targets = np.where(present, given["y"], 0)
    table = alone.table_of(given["x"], targets, weights.T, 1, model.output_size.dim)
    settings = np.concatenate([state.params, alone.settings(model, True, True)[len(state.params) :]])
    if (found := minimum(model, settings, table, rough=not state.epoch)) is None:
        return []
    state.params, state.epoch = found.params, state.epoch + len(found.costs) - 1
    return [cost * weights.mean() for cost in found.costs[:-1]]  # a trainer confirms the last


def minimum(model: Ode, settings: Array, table: Array, rough: bool) -> alone.Minimum | None:
    """For `alone`'s settings and table. None unless the kernels can run, and reach a minimum."""
    solver, formula, first, at = _prepared(model)
    count, size, asked = formula.param_size.dim, solver.size, model.tolerance
    points = np.empty((size + len(table) - 1, table.shape[1]))
    points[size:] = table[1:]
    if not math.isfinite(table.sum()):
        return None
    if (turn := _kernel(formula, len(settings), points.size)) is None:
        return None
    given, out = np.concatenate([first, [0], settings]), np.empty(len(first) + 1 + count)
    progress, solve, flat = given[: len(first)], solver.through(table[0]), points.ravel()
    params, trial = (progress[k : k + count] for k in (at.params, at.trial))
    params[:] = trial[:] = settings[:count]
    tolerance = of_best = max(asked, _ROUGH * rough)
    costs, steps, change = list[float](), 0.0, math.inf
    for _ in range(alone.TRIALS):
        found = solve(trial, tolerance)
        if math.isfinite(found.sum()):
            points[:size] = found.T
        elif progress[at.trials]:
            trial[:] = np.nan  # the kernel takes only finite points, and rejects such a trial
        else:
            return None
        given[len(first)], out[0] = tolerance, -1  # which the kernel never gives
        turn(given, flat, out)
        progress[:] = out[: len(first)]
        now = Progress(*out.take(at).tolist())
        if now.running < 0 or not now.rounding > 0:
            return None
        moved, steps = now.steps > steps or now.trials == 1, now.steps
        if moved:
            of_best = tolerance
            costs += [now.cost] * (now.trials > 1)
        before, change = change, math.sqrt(2 * abs(now.expected)) * tolerance / now.rounding
        if of_best == asked:
            # The steps shrink by a steady factor, so one of them is known to be the last.
            is_short = now.decrement < min(_SMALL_GAIN * now.cost, 1.01 * now.expected)
            is_last = moved and is_short and change * change < asked * before < math.inf
            if now.ending == AT_MINIMUM or (now.running and is_last):
                errors = out[-count:] if out[len(first)] else None
                end = trial if now.running else params
                return alone.Minimum(end.copy(), errors, costs or [now.cost])
            if not now.running:
                return None
        elif not now.running or (not moved and _MARGIN * change < of_best / 10):
            # The best point's rough cost can judge no more steps, so the search begins again.
            start = params.copy()
            progress[:] = first
            params[:] = trial[:] = start
            steps, change, tolerance = 0, math.inf, asked
        wanted = min(tolerance, _MARGIN * change)
        tolerance = wanted if wanted > 30 * asked else asked
    return None


@functools.lru_cache(maxsize=64)
def _kernel(formula: Formula, settings: int, entries: int) -> Callable[..., bool] | None:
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

        found = alone.solved(formula, given[carried + 1 :], flat, one_trial)
        results = ops.lift_all([*found["history"], found["plain"], found["errors"]])
        return ops.spread(control.joined(results))

    graph = trace(outputs, shared(carried + 1 + settings), per_example(entries))
    return prepare_direct(graph, FLOAT64, 1)
