"""Levenberg-Marquardt for one objective: a search, and the policies that suit the model."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from catenary.data.samples import sample_of
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.costs import TracedCost, squared_error
from catenary.models.structure import has_edges, has_kinks, is_of_residuals
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.quadratic import can_factor
from catenary.training.second_order import kinks, restarts, rules
from catenary.training.second_order.damping import CurvatureScale, UniformScale
from catenary.training.second_order.search import Search
from catenary.training.second_order.stopping import AtMinimum, AtPlateau
from catenary.training.trainer import Report, State

_SIDE_ITERATIONS = 200  # of a search from another start
# Passes over the rows that each kind of model usually takes. They decide whether compiling pays.
_NETWORK_PASSES, _CURVE_PASSES, _LINEAR_PASSES = 100, 20, 10


def no_curvature(objective: Objective) -> ValueError:
    return ValueError(
        f"LevenbergMarquardt needs a cost with curvature, and {objective.cost} has none. "
        "Use trainer=ct.LBFGS()."
    )


class Solver:
    """With `explores`, a curve that halts is also tried from a few other places."""

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, state: State, explores: bool = True) -> None:
        structure, params = objective.structure, state.params.astype(FLOAT64)
        network, linear = structure.is_network, structure.is_linear
        passes = _NETWORK_PASSES if network else _LINEAR_PASSES if linear else _CURVE_PASSES
        self.objective = objective = objective.changed(dtype=FLOAT64, calls=passes)
        explores = explores and structure.is_curve(objective.cost)
        scaling = UniformScale(objective.units.sizes) if network else CurvatureScale(linear)
        self.search = search = Search(objective, params, scaling)
        if not search.first.is_finite:
            self._raise_if_gradient_not_finite()
            return
        if isinstance(objective.cost, TracedCost) and not search.first.norms.any():
            raise no_curvature(objective)
        search.begin(search.first, params, state.memory.get("scale"))
        search.radius = float(state.memory.get("radius", [search.radius])[0])
        others = functools.partial(_alternatives, search, explores, [params])
        self._stopping = AtPlateau(search) if network else AtMinimum(search, others)
        low = (
            rules.is_far_too_low(search.radius, search.region.decrement)
            or scaling.frozen is not None
        )
        if low and structure.is_curve(objective.cost):
            if can_factor(objective):
                search.move_to(restarts.with_linear_parameters_solved(objective, params))
            elif explores:
                search.move_to(by_least_squares(objective, params))

    def _raise_if_gradient_not_finite(self) -> None:
        first, layout = self.search.first, self.objective.model.param_layout
        if math.isfinite(first.cost):
            raise DataError(
                f"At the start, the derivative in "
                f"{layout.names_where(~np.isfinite(first.gradient * first.norms))} is not finite. "
                "Start from parameters at which the model is smooth."
            )

    @np.errstate(all="ignore")
    def iterate(self) -> Report:
        """Take one step, or else say why none is left."""
        search, moved, ending = self.search, False, None
        while ending is None and (not moved or search.converged):
            stepped = not search.converged and search.step()
            moved |= stepped
            ending = self._stopping.after_step() if stepped else self._stopping.after_halt()
        return Report([search.quadratic.cost], ending == "", ending or "", search.quadratic)

    @np.errstate(all="ignore")
    def answer(self) -> tuple[Array, float]:
        """The parameters and cost, once converged. The step that is left seldom needs a trial."""
        search, structure = self.search, self.objective.structure
        region, cost = search.region, search.quadratic.cost
        if (
            not search.converged
            or structure.is_network
            or (structure.is_linear and not structure.link)
        ):
            return region.params, cost
        step, objective = region.step(search.radius), self.objective
        if has_edges(objective.model, objective.cost) and not (
            search.form(objective, step.params).is_finite
            or math.isfinite(objective.value(step.params))  # on the edge, where derivatives are not
        ):
            return region.params, cost
        return step.params, cost - step.decrease if rules.is_near(step.decrease, cost) else cost


def _alternatives(search: Search, explores: bool, starts: list[Array]) -> Iterator[Array]:
    """Other places to go on from. Least squares is tried once from each of the `starts`.

    As a method, this would make a cycle that kept the data alive until the next collection.
    """
    objective, region = search.objective, search.region
    if has_kinks(objective.model, objective.cost) and not search.is_at_a_minimum():
        yield kinks.descended(objective, region.params)
    if explores and not region.spectrum.resolved.all():
        yield from (ended(objective, x) for x in restarts.off_the_saddle(objective, region))
    if explores and starts and not can_factor(objective):
        yield ended(objective, by_least_squares(objective, starts.pop()))


def has_curvature(objective: Objective, params: Array) -> bool:
    """Whether a search can begin at `params`. Only a trial tells that of a user's cost."""
    if not isinstance(objective.cost, TracedCost):
        return objective.cost.curved or objective.cost.partly_curved
    sample = replace(objective, examples=sample_of(objective.examples, 256), dtype=FLOAT64)
    with np.errstate(all="ignore"):
        ((size, _, product, squared_gradient),) = sample.run(curvature.curvature_moments, params)
    return bool(
        0 < size < math.inf and squared_gradient <= 1e9 * product
    )  # or else it is rounding noise


def searched(
    objective: Objective, start: Array, iterations: int, explores: bool
) -> tuple[Array, Report]:
    """Where a search ends, and its last report."""
    solver, report = Solver(objective, State(start, 0), explores), Report([math.nan])
    search = solver.search
    for _ in range(iterations if search.first.is_finite else 0):
        if (report := solver.iterate()).converged or report.obstacle:
            break
    return search.region.params if search.first.is_finite else start, report


def ended(objective: Objective, start: Array) -> Array:
    """Where a short search from `start` ends, or `start` if none can begin there."""
    try:
        return searched(objective, start, _SIDE_ITERATIONS, explores=False)[0]
    except ValueError:
        return start


def by_least_squares(objective: Objective, start: Array) -> Array:
    """The least-squares fit from `start`, whose way downhill is far surer than other costs'."""
    cost, outputs = objective.cost, objective.model.output_size.dim
    if not (cost.link or is_of_residuals(cost)) or objective.examples.Y.shape[1] != outputs:
        return start
    try:
        return searched(replace(objective, cost=squared_error), start, _SIDE_ITERATIONS, True)[0]
    except DataError:  # a derivative is not finite, which some trainers can do without
        return start
