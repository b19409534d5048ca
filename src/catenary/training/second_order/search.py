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
from catenary.training.second_order import rules
from catenary.training.second_order.damping import UniformScale
from catenary.training.second_order.trust_region import Region, TrialStep

_LAST_STEP = 10  # times the change that no longer matters, so the errors keep one digit fewer


class Search:
    """What lasts from one step to the next. Unless `first` is finite, no step can be taken."""

    def __init__(self, objective: Objective, params: Array, scaling: UniformScale) -> None:
        self.objective, self.scaling = objective, scaling
        self.form = first_form(objective) if scaling.keeps_digits else NormalEquations
        self.first: Quadratic = self.form(objective, params)
        self.quadratic: Quadratic = self.first
        self.cornered = False  # whether the last trial left the model's domain
        self._pace = 1.0  # about the next step's length over that of the last

    def begin(self, quadratic: Quadratic, params: Array, scale: Array | None = None) -> None:
        """Start at `params`, with no history but the `scale`."""
        self.scaling.frozen, self._pace = None, 1.0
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
                self.radius = rules.next_radius(self.radius, step.length, -math.inf)
            elif self._take(step, trial):
                return True
            elif rules.is_only_rounding(self.region.decrement, self.rounding):
                break
        return False

    def gains(self, before: float, after: float) -> bool:
        # The targets are looked at only if they can matter.
        return bool(rules.gains(before, after, 0.0)) and bool(
            rules.gains(before, after, math.hypot(self.rounding, self._rounding_of_targets))
        )

    @functools.cached_property
    def _rounding_of_targets(self) -> float:
        """What is added to the outputs as a constant shows in no parameter's term."""
        objective = self.objective
        if not is_of_residuals(objective.cost):
            return 0.0
        squares = sample_of(objective.examples, 256).Y ** 2.0
        weighted = squares * objective.arguments.get("target_weights", 1)
        return rules.DOUBLE.epsilon * math.sqrt(np.nansum(weighted) / len(squares))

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
        norms, tolerance = region.quadratic.norms, self.objective.structure.tolerance
        self.rounding = float(rules.rounding(region.params, norms, tolerance=tolerance))
        self.converged = self._has_converged()

    def _take(self, step: TrialStep, trial: Quadratic) -> bool:
        """Adapt the radius to how well the step was foreseen, and move if it was good."""
        now, cost = self.region, self.quadratic.cost
        ratio, after = (cost - trial.cost) / step.decrease, None
        if rules.is_too_flat(cost - trial.cost, step.decrease, cost, self.rounding):
            after = self._around(trial, step.params, now.scale)
            ratio = 0.5 if after.decrement < now.decrement else 0.0
        self.radius = rules.next_radius(self.radius, step.length, ratio)
        if accepted := bool(rules.is_accepted(ratio)):
            after = after or self._around(trial, step.params, now.scale)
            self._pace = math.sqrt(after.decrement / now.decrement) if now.decrement else 1.0
            self._enter(after)
        return accepted

    def _has_converged(self) -> bool:
        region, cost = self.region, self.quadratic.cost
        if rules.is_settled(region.decrement, cost, self.rounding, len(self.objective.examples)):
            return True
        if not rules.is_near(region.decrement, cost):
            return False
        # Steps that shrink fast leave little after the next, which then needs no trial.
        is_curve = self.scaling.keeps_digits and not self.objective.structure.is_linear
        left = min(max(self._pace, 1 / _LAST_STEP), 1) if is_curve else 1
        return bool(rules.keeps_digits(region.params, left * region.move()[0]))

    def _is_negligible(self, step: TrialStep) -> bool:
        params, cost = self.region.params, self.quadratic.cost
        return bool(rules.is_negligible(params, step.params, step.decrease, step.damped, cost))
