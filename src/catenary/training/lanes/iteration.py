"""Levenberg-Marquardt for one series, as traced code without branches.

It takes the steps of `second_order.search`, by the same `rules`. It differs in solving by
Cholesky's factorization, where that has the spectrum, and in having no second thoughts at a halt.
It also runs on NumPy's arrays, for the shared parameters of a global fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.builder import find_builder
from catenary.graph.control import loop, while_loop
from catenary.training.lanes.cholesky import diagonal, inverse_root
from catenary.training.second_order import rules
from catenary.training.second_order.convergence import PLATEAU_STEPS
from catenary.training.second_order.rules import Tolerances

MOST_TRIALS = 2400  # for about the 2,000 accepted steps that one fit may take
_MOST_DAMPINGS = 20

# How the iterations ended.
UNFINISHED, AT_MINIMUM, HALTED, UNDEFINED = range(4)


class Point(NamedTuple):
    """Parameters, with the mean cost, its gradient and its Gauss-Newton matrix there."""

    params: Any
    cost: Any
    gradient: Any
    matrix: Any

    def decrease(self, move: Any) -> Any:
        return -(move @ (self.gradient + 0.5 * (self.matrix @ move)))


class Setting(NamedTuple):
    """What stays the same in all iterations.

    Attributes:
        bounds: The lowest and the highest parameters, if there are any.
        linear: Which parameters to solve for first, if the start is far too low or `eager` is set.
        trials: The most steps to try.
        baseline: For a network, the cost of a constant. It is None for a formula.
        is_linear: Whether the first step can be trusted all the way.
        least_rounding: The residuals' rounding error, where these parameters do not show all of it.
        tolerance: That of a solver in the model.
    """

    at: Callable[[Any], Point]
    rows: Any
    within: Tolerances
    bounds: tuple[Any, Any] | None
    linear: Any
    eager: Any
    trials: Any
    baseline: Any
    is_linear: bool
    least_rounding: float = 0.0
    tolerance: Any = 0.0


class Progress(NamedTuple):
    """The best point so far, and the next to try. After a `fresh` trial the search begins anew."""

    running: Any
    params: Any
    cost: Any
    gradient: Any
    matrix: Any
    scale: Any
    radius: Any
    decrement: Any
    rounding: Any
    trial: Any
    length: Any
    expected: Any
    fresh: Any
    ending: Any
    trials: Any
    steps: Any
    recent: Any


class _Move(NamedTuple):
    """The move with this damping of the free parameters. `running` says that it will not do."""

    running: Any
    free: Any
    damping: Any
    move: Any
    length: Any
    derivative: Any  # of the reciprocal of the length in the damping, times the length


class Result(NamedTuple):
    """`history` has, for each trial, whether it became a step and the cost after it."""

    point: Point
    ending: Any
    steps: Any
    history: Any


def begun(start: Any, is_network: bool = False) -> Progress:
    count, zero = len(start), np.zeros(len(start))
    return Progress(
        np.True_,
        *Point(start, np.inf, zero, np.zeros((count, count))),
        *(zero, np.float64(0), 0, 0),
        *(start, 0, np.float64(0), np.True_),
        *(UNFINISHED, np.int64(0), 0, np.full(PLATEAU_STEPS, math.inf) if is_network else 0),
    )


def minimized(setting: Setting, start: Any, kept: int = 0) -> Result:
    """If a history of `kept` trials is wanted, there are no more trials than that."""
    first = begun(start, setting.baseline is not None)

    def step(states: list[Any], _: object) -> tuple[Progress, list[Any]]:
        after = iterate(setting, before := Progress(*states))
        return after, [(after.steps > before.steps) * 1.0, after.cost]

    if kept:
        states, history = loop(step, first, count=kept, conditional=True)
        last = Progress(*states)
    else:
        last, history = _while(lambda x: iterate(setting, x), first, MOST_TRIALS + 1), []
    return Result(Point(*last[1:5]), last.ending, last.steps, history)


def _while(step: Callable[[Any], Any], state: Any, limit: int) -> Any:
    if find_builder(state):
        return while_loop(step, state, limit)
    for _ in range(limit):
        state = step(state) if state.running else state
    return state


def iterate(setting: Setting, last: Progress) -> Progress:
    """Judge the last trial, and choose the next."""
    within, there, is_first = setting.within, setting.at(last.trial), last.trials == 0
    is_finite = np.isfinite(there.cost + there.gradient @ diagonal(there.matrix))
    gain = last.cost - there.cost
    is_flat = rules.is_too_flat(gain, last.expected, last.cost, last.rounding, within)
    ratio = np.where(is_finite, np.where(is_flat, 0.5, gain / last.expected), -math.inf)
    moved = np.where(last.fresh, is_finite & (gain > 0), rules.is_accepted(ratio))
    here = Point(*(np.where(moved, new, old) for new, old in zip(there, last[1:5], strict=True)))

    norms = np.sqrt(abs(diagonal(here.matrix)))
    rounding = (
        rules.rounding(here.params, norms, within, setting.tolerance) + setting.least_rounding
    )
    scale = np.ones_like(norms)
    if setting.baseline is None:
        scale = np.where(moved, rules.faded_scale(norms, last.scale), last.scale)
        scale = np.where(last.fresh, np.where(norms > 0, norms, 1), scale)
    free = norms > 0
    if setting.bounds:
        free = free & ~rules.is_pressed(here.params, -here.gradient, *setting.bounds)
    # A network's matrix is always near to singular.
    least = None if setting.baseline is None else 1e3 * within.epsilon * (norms * norms).sum()
    newton = _solved(setting, here, scale, free, least)
    decrement = -0.5 * (here.gradient @ newton.move)

    first_radius: Any = 1.0 if setting.baseline is not None else math.inf
    if setting.baseline is None and not setting.is_linear:
        first_radius = rules.first_radius(rules.length(here.params * scale), decrement)
    radius = np.where(last.fresh, first_radius, rules.next_radius(last.radius, last.length, ratio))
    lifts = is_first & (setting.eager | rules.is_far_too_low(radius, decrement))
    lifts = lifts & (setting.linear & free).any()

    near = rules.is_near(decrement, here.cost, within)
    converged = rules.is_settled(decrement, here.cost, rounding, setting.rows, within)
    converged = converged | (near & rules.keeps_digits(here.params, newton.move, within))
    recent = last.recent
    if setting.baseline is not None:
        converged = converged | (moved & rules.is_a_plateau(recent[0], here.cost, setting.baseline))
        recent = np.where(moved, np.append(recent[1:], here.cost), recent)

    allowed = np.where(lifts, setting.linear & free, free)
    reach = np.where(lifts, math.inf, radius)
    trial, damped = _step(setting, here, scale, newton, allowed, reach, last.running & ~converged)
    expected = here.decrease(trial - here.params)
    halted = rules.is_negligible(here.params, trial, expected, damped, here.cost, within) & ~lifts
    futile = np.where(
        moved, is_flat & (decrement >= last.decrement), rules.is_only_rounding(decrement, rounding)
    )
    halted = halted | (futile & ~last.fresh)
    is_short = rules.gains(here.cost, here.cost - decrement, rounding, within) | np.isnan(decrement)
    ending = np.select(
        [is_first & ~is_finite, converged, halted],
        [UNDEFINED, AT_MINIMUM, np.where(is_short, HALTED, AT_MINIMUM)],
        UNFINISHED,
    )
    return Progress(
        (ending == UNFINISHED) & (last.trials < setting.trials),
        *here,
        *(scale, radius, decrement, rounding),
        *(trial, rules.length((trial - here.params) * scale), expected, lifts),
        *(ending, last.trials + 1, last.steps + (moved & ~last.fresh), recent),
    )


def _solved(setting: Setting, here: Point, scale: Any, free: Any, damping: Any) -> _Move:
    matrix = here.matrix
    if damping is not None:
        matrix = matrix + np.where(np.eye(len(scale)), damping * scale * scale, 0)
    root = inverse_root(matrix, free, setting.within.epsilon)
    move = -((root @ here.gradient) @ root)
    length = rules.length(move * scale)
    turned = root @ (move * scale * (scale / length))
    return _Move(0, free, 0 if damping is None else damping, move, length, turned @ turned)


def _step(
    setting: Setting, here: Point, scale: Any, newton: _Move, free: Any, radius: Any, wanted: Any
) -> tuple[Any, Any]:
    """Where the best step within the radius and the bounds ends, and whether it was damped."""
    bounds = setting.bounds

    def staying(last: _Move) -> Any:
        """The parameters that may still move, which are not those that would leave a bound."""
        left = last.free & free
        return left & ~rules.is_pressed(here.params, last.move, *bounds) if bounds else left

    def is_too_long(last: _Move) -> Any:
        return last.length > rules.RADIUS_SLACK * radius

    def judged(last: _Move) -> _Move:
        changes = (staying(last) != last.free).any()
        return last._replace(running=wanted & (is_too_long(last) | changes))

    def improved(last: _Move) -> _Move:
        # Newton's method on the reciprocal of the length, which is nearly linear (Moré, 1978).
        damping = last.damping + (last.length / radius - 1) / last.derivative
        damps = is_too_long(last) & (last.free <= free).all()
        remaining = np.where(damps, last.free, staying(last))
        return judged(_solved(setting, here, scale, remaining, np.where(damps, damping, 0)))

    last = _while(improved, judged(newton), _MOST_DAMPINGS)
    move = last.move * np.where(is_too_long(last), radius / last.length, 1)
    if not bounds:
        return here.params + move, last.damping > 0
    ends = rules.ends_within(here.params, move, *bounds)
    clipped, shortened = (here.decrease(end - here.params) for end in ends)
    return np.where(clipped >= shortened, *ends), last.damping > 0
