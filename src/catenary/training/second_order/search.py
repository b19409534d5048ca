"""The iterations of Levenberg-Marquardt: which steps to accept, and when to stop."""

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
from catenary.models.structure import has_kinks, is_of_residuals, structure_of
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.quadratic import Factored, NormalEquations, Quadratic, can_factor, first_form
from catenary.training.second_order import kinks, restarts
from catenary.training.second_order.convergence import STUCK, Plateau, is_perfect, separation
from catenary.training.second_order.trust_region import Region, Step
from catenary.training.trainer import Report, State

_SETTLED = 1e-18  # a decrement, as a share of the cost, that leaves errors of 1e-9 deviations
_EPSILON = 2.0**-53
_FADE = 0.9  # the fastest that the scale of a parameter may fall in an iteration
_COST_NOISE = 1e-13  # a change in the cost, as a share of it, that rounding might explain
_GAIN = 1e-9  # as a share of the cost, the least that is worth beginning again for
_SIDE_ITERATIONS = 200  # of a search from another start


def no_curvature(objective: Objective) -> ValueError:
    return ValueError(
        f"LevenbergMarquardt needs a cost with curvature, and {objective.cost} has none. "
        "Use trainer=ct.LBFGS()."
    )


class Search:
    """What lasts from one iteration to the next.

    The scales and the radius carry history, which can bring the steps to a halt anywhere. So a
    halt is judged afresh, and the search ends only if a new one would gain nothing.
    """

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, state: State, explores: bool = True) -> None:
        model, params = objective.model, state.params.astype(FLOAT64)
        self.plateau = Plateau(objective) if structure_of(model).is_network else None
        self.linear, self.cornered = structure_of(model).is_linear, False
        self.start: Array | None = params  # until least squares has been tried from it
        self.explores = explores and structure_of(model).is_curve(objective.cost)
        calls = 100 if self.plateau else 10 if self.linear else 20
        self.objective = replace(objective, dtype=FLOAT64, calls=calls)
        self.form = NormalEquations if self.plateau else first_form(objective)
        self.first: Quadratic = self.form(self.objective, params)
        self.quadratic: Quadratic = self.first
        if not self.first.is_finite:
            self._blame_the_slopes()
            return
        if isinstance(objective.cost, TracedCost) and not self.first.norms.any():
            raise no_curvature(objective)
        self._begin(self.first, params, state.memory.get("scale"))
        self.radius: float = float(state.memory.get("radius", [self.radius])[0])
        # Climbing to a far greater height in short steps would drag rates and widths along.
        low = 10 * self.radius**2 < self.region.decrement or self.steady_scale is not None
        if low and structure_of(model).is_curve(objective.cost):
            if can_factor(objective):
                self._move_to(restarts.with_linear_parameters_solved(self.objective, params))
            elif self.explores:
                self._move_to(by_least_squares(self.objective, params))
        self._remedies = self._remedies_for_a_halt()

    def _begin(self, quadratic: Quadratic, params: Array, scale: Array | None = None) -> None:
        self.steady_scale: Array | None = None
        self._enter(self._around(quadratic, params, scale, fade=1))
        # Where the cost is nearly straight, its curvature gives neither a scale nor a first step.
        straight = not self.region.decrement < 10 * (abs(quadratic.cost) + 1)
        if straight and not self.plateau:
            self.steady_scale = np.nan_to_num(curvature.sensitivities(self.objective, params))
            self._enter(self._around(self.quadratic, params, None))
        self.radius, self._cost_when_begun = self._first_radius(), quadratic.cost

    def _first_radius(self) -> float:
        if self.plateau:
            return 1.0
        # A first step no longer than the start itself seldom throws a rate off to infinity.
        length = float(np.linalg.norm(self.region.params * self.region.scale))
        if self.steady_scale is not None:
            return max(length, 1.0)
        # A step too short to change the cost's digits could not be judged.
        least = 1e-6 * math.sqrt(self.region.decrement)
        return max(length, least) if length and not self.linear else math.inf

    def _blame_the_slopes(self) -> None:
        if math.isfinite(self.first.cost):
            wrong = ~np.isfinite(self.first.gradient * self.first.norms)
            slots = self.objective.model.param_layout.arrays
            raise DataError(
                f"At the start, the slope in {[x for x in slots if wrong[slots[x][1]].any()]} is "
                "not finite. Start from parameters at which the model is smooth."
            )

    def _around(
        self, quadratic: Quadratic, params: Array, earlier: Array | None, fade: float = _FADE
    ) -> Region:
        if self.plateau:
            scale = np.ones(len(params))
        elif earlier is None:
            scale = quadratic.unit_scale
        else:
            # A parameter whose influence fades must not be let loose at once.
            scale = np.maximum(quadratic.norms, fade ** np.sign(quadratic.norms) * earlier)
        if self.steady_scale is not None:
            scale = np.where(self.steady_scale > 0, self.steady_scale, scale)
        return Region(quadratic, params, scale, self.objective.limits)

    def _enter(self, region: Region) -> None:
        """Go on from `region`, in the form that keeps its digits."""
        factor = self.form is NormalEquations and not self.plateau and can_factor(self.objective)
        if factor and region.spectrum.loses_digits:
            self.form = Factored
            region = self._around(Factored(self.objective, region.params), region.params, None)
        self.region, self.quadratic = region, region.quadratic
        terms = region.params * region.quadratic.norms
        self.rounding = _EPSILON * math.sqrt(terms.dot(terms))  # about the error in each residual
        self.converged = self._has_converged()

    @np.errstate(all="ignore")
    def iterate(self) -> Report:
        """Take one step, or else say why none is left."""
        moved = False
        while not moved or self.converged:
            if not self.converged and self._step():
                moved = True
                if self._is_separated():
                    return self._ending(separation(self.objective))
                if self.plateau and self.plateau.reached(self.quadratic.cost):
                    return self._ending()
            elif not next(self._remedies, False):
                return self._ending(self._why_stuck())
        return Report([self.quadratic.cost], quadratic=self.quadratic)

    def _ending(self, obstacle: str = "") -> Report:
        return Report([self.quadratic.cost], not obstacle, obstacle, self.quadratic)

    def _step(self) -> bool:
        """Shrink the radius until a step is good, or too small to matter."""
        self.cornered = False
        while not self._is_negligible(step := self.region.step(self.radius)):
            trial = self.form(self.objective, step.params)
            self.cornered = not trial.is_finite
            if self.cornered:
                self.radius = step.length / 4
            elif self._take(step, trial):
                return True
            elif self.region.decrement < 100 * self.rounding**2:
                break
        return False

    def _remedies_for_a_halt(self) -> Iterator[bool]:
        """Each time that it is resumed, sets the search going again, until nothing more helps."""
        while not self.plateau:
            before, params = self.quadratic.cost, self.region.params
            self.steady_scale = None
            self._enter(self._around(self.quadratic, params, None))
            if not self._is_at_a_minimum():
                self._begin(self.quadratic, params)
                yield True
                # A parameter at the edge of its domain holds the rest back, unless it is damped.
                params, size = self.region.params, math.sqrt(abs(self.quadratic.cost))
                self._begin(self.quadratic, params, np.where(params, size / abs(params), 1e-300))
                yield True
                if self._gains(before, self.quadratic.cost):
                    continue
                self.steady_scale = None
                self._enter(self._around(self.quadratic, self.region.params, None))
            if not any(map(self._move_to, self._other_places())):
                return
            yield True

    def _other_places(self) -> Iterator[Array]:
        objective, region = self.objective, self.region
        if has_kinks(objective.model, objective.cost) and not self._is_at_a_minimum():
            yield kinks.descended(objective, region.params)
        if self.explores and not region.spectrum.resolved.all():
            yield from (ended(objective, x) for x in restarts.off_the_saddle(objective, region))
        if self.explores and self.start is not None and not can_factor(objective):
            start, self.start = self.start, None
            yield ended(objective, by_least_squares(objective, start))

    def _move_to(self, params: Array) -> bool:
        """Begin again at `params`, if the cost is lower there."""
        there = self.form(self.objective, params)
        if better := there.is_finite and self._gains(self.quadratic.cost, there.cost):
            self._begin(there, params)
        return better

    def _gains(self, before: float, after: float) -> bool:
        size = abs(before)
        if not before - after > _GAIN * size:
            return False
        rounding = math.hypot(self.rounding, self._rounding_of_targets)
        return before - after > _GAIN * size + 10 * rounding * (math.sqrt(size) + rounding)

    @functools.cached_property
    def _rounding_of_targets(self) -> float:
        """What is added to the outputs as a constant shows in no parameter's term."""
        objective = self.objective
        if not is_of_residuals(objective.cost):
            return 0.0
        squares = sample_of(objective.examples, 256).Y ** 2.0
        weighted = squares * objective.arguments.get("target_weights", 1)
        return _EPSILON * math.sqrt(np.nansum(weighted) / len(squares))

    def _is_at_a_minimum(self) -> bool:
        """Whether the Gauss-Newton step promises nothing, in a region that has no history."""
        cost = self.quadratic.cost
        return self.converged or not self._gains(cost, cost - self.region.decrement)

    @np.errstate(all="ignore")
    def answer(self) -> Array:
        """Once converged. Newton's next step doubles the digits, and needs no trial."""
        link = self.objective.cost.link
        newton = self.converged and self.linear and link and link == self.objective.structure.link
        return self.region.step(self.radius).params if newton else self.region.params

    def _why_stuck(self) -> str:
        """Empty if the point is a minimum. At a kink, one row's gradient may be left over."""
        if self._is_flat():
            return STUCK
        if self._is_at_a_minimum() or (self.plateau and not self.cornered):
            return ""
        objective, share = self.objective, self.region.decrement / abs(self.quadratic.cost)
        at_a_kink = has_kinks(objective.model, objective.cost) and not self.cornered
        return "" if at_a_kink and share <= min(0.5, 10 / len(objective.examples)) else STUCK

    def _take(self, step: Step, trial: Quadratic) -> bool:
        """Adapt the radius to how well the step was foreseen, and move if it was good."""
        now, size = self.region, abs(self.quadratic.cost)
        noise = _COST_NOISE * size + 10 * self.rounding * math.sqrt(size)
        gain = self.quadratic.cost - trial.cost
        ratio, after = gain / step.decrease, None
        if max(step.decrease, abs(gain)) < noise:
            # The cost is too flat to judge by, but its gradient still has digits to give.
            after = self._around(trial, step.params, now.scale)
            ratio = 0.5 if after.decrement < now.decrement else 0.0
        if ratio < 0.25:
            self.radius = step.length / (2 if ratio > -1 else 4)
        elif ratio > 0.75:
            self.radius = max(self.radius, 2 * step.length)
        if ratio > 1e-4:
            self._enter(after or self._around(trial, step.params, now.scale))
        return ratio > 1e-4

    def _has_converged(self) -> bool:
        region, cost = self.region, abs(self.quadratic.cost)
        if region.decrement <= _SETTLED * cost + self.rounding**2 / len(self.objective.examples):
            return True
        if region.decrement > 1e-10 * cost:
            return False
        return all((abs(region.move()[0]) <= 1e-8 * abs(region.params)).tolist())

    def _is_negligible(self, step: Step) -> bool:
        params = self.region.params
        if not step.decrease > _SETTLED * abs(self.quadratic.cost) / 100 and step.damped:
            return True
        return not np.count_nonzero(abs(step.params - params) > 1e-15 * abs(params))

    def _is_flat(self) -> bool:
        """Whether the Jacobian is numerically zero, as that of a misplaced peak is."""
        influence = self.rounding / _EPSILON
        free = not isinstance(self.region.free, np.ndarray) or self.region.free.all()
        curved = not (self.linear or self.plateau) and free
        faint = self.region.params.all() and influence < 1e-10 * math.sqrt(abs(self.quadratic.cost))
        return bool(curved and (faint or (self.quadratic.cost and not self.quadratic.norms.any())))

    def _is_separated(self) -> bool:
        """Whether the way downhill leads on and on, where all curvature has died away."""
        if is_perfect(self.objective, self.quadratic.cost):
            return True
        link = self.objective.cost.link
        if not link or not self.linear or self.region.decrement > 1e-10 * abs(self.first.cost):
            return False
        move = self.region.move()[0]
        return self.quadratic.bend(move) < 1e-8 * self.first.bend(move)


def has_curvature(objective: Objective, params: Array) -> bool:
    """Whether a search can begin at `params`. Only a trial tells that of a user's cost."""
    if not isinstance(objective.cost, TracedCost):
        return objective.cost.curved or objective.cost.partly_curved
    sample = replace(objective, examples=sample_of(objective.examples, 256), dtype=FLOAT64)
    with np.errstate(all="ignore"):
        ((size, _, product, slopes),) = sample.run(curvature.curvature_moments, params)
    return bool(0 < size < math.inf and slopes <= 1e9 * product)  # or else it is rounding noise


def searched(
    objective: Objective, start: Array, iterations: int, explores: bool
) -> tuple[Array, Report]:
    """Where a search ends, and its last report."""
    search, report = Search(objective, State(start, 0), explores), Report([math.nan])
    for _ in range(iterations if search.first.is_finite else 0):
        if (report := search.iterate()).converged or report.obstacle:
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
