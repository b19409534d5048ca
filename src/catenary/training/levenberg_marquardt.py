"""Levenberg-Marquardt, as a trust-region method on the generalized Gauss-Newton matrix."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from catenary.algebra.costs import Huber, TracedCost
from catenary.algebra.inputs import FLOAT64
from catenary.algebra.objective import Objective
from catenary.algebra.term import whole
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.training import blas, starts
from catenary.training.endings import Plateau, is_perfect, separation
from catenary.training.quadratic import Factored, NormalEquations, Quadratic, can_factor, first_form
from catenary.training.structure import is_linear, is_network
from catenary.training.trainer import Report, State, Trainer
from catenary.training.trust_region import Region, Step

MAX_PARAMETERS = 5000
_THREADED_BLAS = 500  # parameters, past which a factorization repays threads
_MATRICES = 8  # of the parameter count squared: two quadratics, sums per thread, and the spectrum
_SETTLED = 1e-18  # a decrement, as a share of the cost, that leaves errors of 1e-9 deviations
_EPSILON = 2.0**-53
_FADE = 0.9  # the fastest that the scale of a parameter may fall in an iteration
_COST_NOISE = 1e-13  # a change in the cost, as a share of it, that rounding might explain

_STUCK = (
    "No step lowers the cost, but this is not a minimum: here the model is flat, not smooth, or at "
    "the edge of its domain. Bound the parameters with ct.Param, or give a better start."
)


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

    def _epochs(self, objective: Objective) -> int:
        return self.iterations or 2000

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
        count = objective.model.param_size.dim
        tiny = count <= 16 and len(objective.examples) <= 1000  # BLAS would start no threads
        alone = not tiny and (count <= _THREADED_BLAS or objective.threads == 1)
        with blas.on_one_thread() if alone else contextlib.nullcontext():
            super()._drive(objective, state, epochs, watched, listen)

    def _run(
        self, objective: Objective, state: State, epochs: int, watched: bool
    ) -> Iterator[Report]:
        _check(objective)
        with np.errstate(all="ignore"):
            search = _Search(objective, state)
        if not search.quadratic.is_finite:
            yield Report([math.nan])  # the loop finds the row to blame
        for _ in range(epochs):
            with np.errstate(all="ignore"):
                report = search.iterate()
            state.params = search.region.params.astype(objective.dtype)
            state.memory = {"radius": np.array([search.radius]), "scale": search.region.scale}
            state.epoch += 1
            yield report


def _check(objective: Objective) -> None:
    if not (objective.cost.curved or isinstance(objective.cost, Huber | TracedCost)):
        raise _no_curvature(objective)
    if (count := objective.model.param_size.dim) > MAX_PARAMETERS:
        raise SizeError(
            f"LevenbergMarquardt takes up to {MAX_PARAMETERS:,} parameters. This model has "
            f"{count:,}, and would need about {_MATRICES * 8 * count**2 / 1e9:,.1f} GB of memory. "
            "Use ct.LBFGS() or ct.Adam()."
        )


def _no_curvature(objective: Objective) -> ValueError:
    return ValueError(
        f"LevenbergMarquardt needs a cost with curvature, and {objective.cost} has none. "
        "Use trainer=ct.LBFGS()."
    )


class _Search:
    """What lasts from one iteration to the next."""

    def __init__(self, objective: Objective, state: State) -> None:
        model, params = objective.model, state.params.astype(FLOAT64)
        self.plateau = Plateau(objective) if is_network(model) else None
        self.linear = is_linear(model)
        calls = 100 if self.plateau else 10 if self.linear else 20
        self.objective = replace(objective, dtype=FLOAT64, calls=calls)
        self.form = NormalEquations if self.plateau else first_form(objective)
        self.first: Quadratic = self.form(self.objective, params)
        self.quadratic = self.first
        if not self.first.is_finite:
            self._blame_the_slopes()
            return
        if isinstance(objective.cost, TracedCost) and not self.first.norms.any():
            raise _no_curvature(objective)
        self._enter(self._around(self.first, params, state.memory.get("scale"), fade=1))
        if "radius" in state.memory:
            self.radius = float(state.memory["radius"][0])
        elif self.plateau:
            self.radius = 1.0
        else:
            # A first step no longer than the start itself seldom throws a rate off to infinity.
            length = 0.0 if self.linear else float(np.linalg.norm(params * self.region.scale))
            self.radius = length or math.inf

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
            scale = np.maximum(quadratic.norms, np.where(quadratic.norms > 0, fade, 1) * earlier)
        return Region(quadratic, params, scale, self.objective.model._limits)

    def _enter(self, region: Region) -> None:
        """Go on from `region`, in the form that keeps its digits."""
        factor = self.form is NormalEquations and not self.plateau and can_factor(self.objective)
        if factor and region.spectrum.loses_digits:
            self.form = Factored
            region = self._around(Factored(self.objective, region.params), region.params, None)
        self.region, self.quadratic = region, region.quadratic
        terms = region.params * region.quadratic.norms
        self.rounding = _EPSILON * math.sqrt(terms @ terms)  # about the error in each residual

    def iterate(self) -> Report:
        """Shrink the radius until a step is good, or too small to matter."""
        cornered = False
        while not self._has_converged():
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
                return self._report(level or self._has_converged())
            elif self.region.decrement < 100 * self.rounding**2:
                break
        return self._report(True)

    def _why_stuck(self, cornered: bool) -> str:
        """Empty if the point is a minimum, perhaps at a kink, as nearly as can be told."""
        size = abs(self.quadratic.cost) + bool(self.objective.cost.link)
        promised = self.region.decrement - 100 * self.rounding**2
        share = 1e-6 if cornered else min(0.5, 10 / len(self.objective.examples))
        return _STUCK if promised > share * size and (cornered or not self.plateau) else ""

    def _report(self, ended: bool, obstacle: str = "") -> Report:
        if ended:
            self.radius = 1.0 if self.plateau else math.inf  # for a fit that is resumed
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
        return bool((abs(region.move()[0]) <= 1e-8 * abs(region.params)).all())

    def _is_negligible(self, step: Step) -> bool:
        params = self.region.params
        if not step.decrease > _SETTLED * abs(self.quadratic.cost) / 100 and step.damped:
            return True
        return not (abs(step.params - params) > 1e-15 * abs(params)).any()

    def _is_separated(self) -> bool:
        """Whether the way downhill leads on and on, where all curvature has died away."""
        if is_perfect(self.objective, self.quadratic.cost):
            return True
        link = self.objective.cost.link
        if not link or not self.linear or self.region.decrement > 1e-10 * abs(self.first.cost):
            return False
        move = self.region.move()[0]
        return self.quadratic.bend(move) < 1e-8 * self.first.bend(move)
