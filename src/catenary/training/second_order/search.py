"""The iterations of Levenberg-Marquardt: which steps to accept, and when to stop."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from catenary.algebra.costs import TracedCost
from catenary.algebra.inputs import FLOAT64
from catenary.algebra.objective import Objective
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.training.second_order import curvature
from catenary.training.second_order.endings import STUCK, Plateau, is_perfect, separation
from catenary.training.second_order.quadratic import (
    Factored,
    NormalEquations,
    Quadratic,
    can_factor,
    first_form,
)
from catenary.training.second_order.trust_region import Region, Step
from catenary.training.structure import is_linear, is_network
from catenary.training.trainer import Report, State

_SETTLED = 1e-18  # a decrement, as a share of the cost, that leaves errors of 1e-9 deviations
_EPSILON = 2.0**-53
_FADE = 0.9  # the fastest that the scale of a parameter may fall in an iteration
_COST_NOISE = 1e-13  # a change in the cost, as a share of it, that rounding might explain


def no_curvature(objective: Objective) -> ValueError:
    return ValueError(
        f"LevenbergMarquardt needs a cost with curvature, and {objective.cost} has none. "
        "Use trainer=ct.LBFGS()."
    )


class Search:
    """What lasts from one iteration to the next."""

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, state: State) -> None:
        model, params = objective.model, state.params.astype(FLOAT64)
        self.plateau = Plateau(objective) if is_network(model) else None
        self.linear = is_linear(model)
        calls = 100 if self.plateau else 10 if self.linear else 20
        self.objective = replace(objective, dtype=FLOAT64, calls=calls)
        self.form = NormalEquations if self.plateau else first_form(objective)
        self.first: Quadratic = self.form(self.objective, params)
        self.quadratic: Quadratic = self.first
        self.steady_scale: Array | None = None
        if not self.first.is_finite:
            self._blame_the_slopes()
            return
        if isinstance(objective.cost, TracedCost) and not self.first.norms.any():
            raise no_curvature(objective)
        self._enter(self._around(self.first, params, state.memory.get("scale"), fade=1))
        # Where the cost is nearly straight, its curvature gives neither a scale nor a first step.
        straight = not self.region.decrement < 10 * (abs(self.first.cost) + 1)
        if straight and not self.plateau:
            self.steady_scale = np.nan_to_num(curvature.sensitivities(self.objective, params))
            self._enter(self._around(self.quadratic, params, None))
        resumed = state.memory.get("radius")
        self.radius = self._first_radius() if resumed is None else float(resumed[0])

    def _first_radius(self) -> float:
        if self.plateau:
            return 1.0
        # A first step no longer than the start itself seldom throws a rate off to infinity.
        length = float(np.linalg.norm(self.region.params * self.region.scale))
        if self.steady_scale is not None:
            return max(length, 1.0)
        return length if length and not self.linear else math.inf

    def _blame_the_slopes(self) -> None:
        if math.isfinite(self.first.cost):
            wrong = ~np.isfinite(self.first.gradient * self.first.norms)
            slots = self.objective.model._slots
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
            scale = np.where(quadratic.norms > 0, quadratic.norms, 1)
        else:
            # A parameter whose influence fades must not be let loose at once.
            scale = np.maximum(quadratic.norms, fade ** np.sign(quadratic.norms) * earlier)
        if self.steady_scale is not None:
            scale = np.where(self.steady_scale > 0, self.steady_scale, scale)
        return Region(quadratic, params, scale, self.objective.model._limits)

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
        """Shrink the radius until a step is good, or too small to matter."""
        cornered = False
        while not self.converged:
            step = self.region.step(self.radius)
            if self._is_negligible(step):
                return self._report(True, self._why_stuck(cornered))
            trial = self.form(self.objective, step.params)
            cornered = not trial.is_finite
            if cornered:
                self.radius = step.length / 4
            elif self._take(step, trial):
                if self._is_separated():
                    return self._report(True, separation(self.objective))
                level = self.plateau is not None and self.plateau.reached(trial.cost)
                return self._report(level or self.converged)
            elif self.region.decrement < 100 * self.rounding**2:
                break
        return self._report(True)

    @np.errstate(all="ignore")
    def answer(self) -> Array:
        """Once converged. Newton's next step doubles the digits, and needs no trial."""
        link = self.objective.cost.link
        newton = (
            self.converged
            and self.linear
            and link
            and link == self.objective.model._split_link()[1]
        )
        return self.region.step(self.radius).params if newton else self.region.params

    def _why_stuck(self, cornered: bool) -> str:
        """Empty if the point is a minimum, perhaps at a kink, as nearly as can be told."""
        size = abs(self.quadratic.cost) + bool(self.objective.cost.link)
        promised = self.region.decrement - 100 * self.rounding**2
        share = 1e-6 if cornered else min(0.5, 10 / len(self.objective.examples))
        return STUCK if promised > share * size and (cornered or not self.plateau) else ""

    def _report(self, ended: bool, obstacle: str = "") -> Report:
        if ended and not obstacle and self._is_flat():
            obstacle = STUCK
        return Report([self.quadratic.cost], ended and not obstacle, obstacle, self.quadratic)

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
        """Whether the formula is too far from the data to feel them, as a misplaced peak is."""
        influence = self.rounding / _EPSILON
        free = not isinstance(self.region.free, np.ndarray) or self.region.free.all()
        curved = not (self.linear or self.plateau) and free and self.region.params.all()
        return bool(curved and influence < 1e-10 * math.sqrt(abs(self.quadratic.cost)))

    def _is_separated(self) -> bool:
        """Whether the way downhill leads on and on, where all curvature has died away."""
        if is_perfect(self.objective, self.quadratic.cost):
            return True
        link = self.objective.cost.link
        if not link or not self.linear or self.region.decrement > 1e-10 * abs(self.first.cost):
            return False
        move = self.region.move()[0]
        return self.quadratic.bend(move) < 1e-8 * self.first.bend(move)
