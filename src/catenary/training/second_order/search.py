"""The trust-region method of Levenberg-Marquardt: which steps to accept, and how far to trust."""

from __future__ import annotations

import functools
import math

import numpy as np

from catenary.data.samples import sample_of
from catenary.graph.primitives import Array
from catenary.models.structure import is_of_residuals
from catenary.training.objective import Objective
from catenary.training.quadratic import Factored, NormalEquations, Quadratic, can_factor, first_form
from catenary.training.second_order.damping import UniformScale
from catenary.training.second_order.trust_region import Region, TrialStep

_SETTLED = 1e-18  # a decrement, as a share of the cost, that leaves errors of 1e-9 deviations
EPSILON = 2.0**-53
_COST_NOISE = 1e-13  # a change in the cost, as a share of it, that rounding might explain
_GAIN = 1e-9  # as a share of the cost, the least that is worth beginning again for


class Search:
    """What lasts from one step to the next. Unless `first` is finite, no step can be taken."""

    def __init__(self, objective: Objective, params: Array, scaling: UniformScale) -> None:
        self.objective, self.scaling = objective, scaling
        self.form = first_form(objective) if scaling.keeps_digits else NormalEquations
        self.first: Quadratic = self.form(objective, params)
        self.quadratic: Quadratic = self.first
        self.cornered = False  # whether the last trial left the model's domain

    def begin(self, quadratic: Quadratic, params: Array, scale: Array | None = None) -> None:
        """Start at `params`, with no history but the `scale`."""
        self.scaling.frozen = None
        self._enter(self._around(quadratic, params, scale, fades=False))
        if self.scaling.freeze_if_straight(self.objective, self.region):
            self._enter(self._around(self.quadratic, params, None))
        self.radius = self.scaling.first_radius(self.region)

    def forget_scale(self) -> None:
        self.scaling.frozen = None
        self._enter(self._around(self.quadratic, self.region.params, None))

    def move_to(self, params: Array) -> bool:
        """Begin again at `params`, if the cost is lower there."""
        there = self.form(self.objective, params)
        if better := there.is_finite and self.gains(self.quadratic.cost, there.cost):
            self.begin(there, params)
        return better

    def step(self) -> bool:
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

    def gains(self, before: float, after: float) -> bool:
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
        return EPSILON * math.sqrt(np.nansum(weighted) / len(squares))

    def is_at_a_minimum(self) -> bool:
        """Whether the Gauss-Newton step promises nothing, in a region that has no history."""
        cost = self.quadratic.cost
        return self.converged or not self.gains(cost, cost - self.region.decrement)

    def _around(
        self, quadratic: Quadratic, params: Array, earlier: Array | None, fades: bool = True
    ) -> Region:
        scale = self.scaling.scale(quadratic, earlier, fades)
        return Region(quadratic, params, scale, self.objective.limits)

    def _enter(self, region: Region) -> None:
        """Go on from `region`, in the form that keeps its digits."""
        squares = self.form is NormalEquations and self.scaling.keeps_digits
        if squares and can_factor(self.objective) and region.spectrum.loses_digits:
            self.form = Factored
            region = self._around(Factored(self.objective, region.params), region.params, None)
        self.region, self.quadratic = region, region.quadratic
        terms = region.params * region.quadratic.norms
        self.rounding = EPSILON * math.sqrt(terms.dot(terms))  # about the error in each residual
        self.converged = self._has_converged()

    def _take(self, step: TrialStep, trial: Quadratic) -> bool:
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

    def _is_negligible(self, step: TrialStep) -> bool:
        params = self.region.params
        if not step.decrease > _SETTLED * abs(self.quadratic.cost) / 100 and step.damped:
            return True
        return not np.count_nonzero(abs(step.params - params) > 1e-15 * abs(params))
