"""Levenberg-Marquardt's rules for accepting a step and for stopping.

They take Python's floats and NumPy's arrays for one fit, and traced values for many at once. So
they have no branches: `&` and `|` stand for `and` and `or`. A `decrement` is the fall in the cost
that the undamped step promises, and `norms` are the roots of the curvature's diagonal.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.builder import Value

_FADE = 0.9  # the fastest that the scale of a parameter may fall in an iteration
RADIUS_SLACK = 1.1  # a damped step may be this much longer than the radius


class Tolerances(NamedTuple):
    """For one precision. Those from `settled` to `gain` are shares of the cost."""

    epsilon: float
    digits: float  # a relative change in the parameters that no longer matters
    settled: float  # a decrement that leaves errors of about its root, in deviations
    near: float  # a decrement from which the parameters' digits decide
    noise: float  # a change that rounding might explain
    gain: float  # the least that is worth beginning again for
    condition: float  # of the scaled curvature, up to which its inverse has digits enough


DOUBLE = Tolerances(2.0**-53, 1e-8, 1e-18, 1e-10, 1e-13, 1e-9, 1e11)
SINGLE = Tolerances(2.0**-24, 1e-5, 1e-10, 1e-6, 1e-6, 1e-5, 1e4)


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`np.where` for scalars, which keeps plain numbers plain."""
    return np.where(condition, a, b) if isinstance(condition, Value) else a if condition else b


def any_of(flags: Any) -> Any:
    """An array's own `any` takes several times as long."""
    return np.count_nonzero(flags) > 0 if type(flags) is np.ndarray else flags.any()


def length(x: Any) -> Any:
    return (x.dot(x) if type(x) is np.ndarray else x @ x) ** 0.5


def rounding(params: Any, norms: Any, within: Tolerances = DOUBLE, tolerance: Any = 0.0) -> Any:
    """About the rounding error of each residual, or that of a solver with this `tolerance`."""
    return choose(tolerance > within.epsilon, tolerance, within.epsilon) * length(params * norms)


def first_radius(size: Any, decrement: Any) -> Any:
    """A first step no longer than the start's own `size` seldom throws a rate off to infinity.

    But a step too short to change the cost's digits could not be judged.
    """
    least = 1e-6 * decrement**0.5
    return choose(size > 0, choose(size > least, size, least), math.inf)


def is_far_too_low(radius: Any, decrement: Any) -> Any:
    """Climbing to a far greater height in short steps would drag rates and widths along."""
    return 10 * radius * radius < decrement


def faded_scale(norms: Any, earlier: Any) -> Any:
    """A parameter whose influence fades must not be let loose at once."""
    return np.maximum(norms, np.where(norms, _FADE * earlier, earlier))


def is_pressed(params: Any, downhill: Any, low: Any, high: Any) -> Any:
    """Which parameters `downhill` would take past a bound that they are on."""
    return ((params <= low) & (downhill < 0)) | ((params >= high) & (downhill > 0))


def ends_within(params: Any, move: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Where a move ends if it is clipped, and if it is followed as far as the first bound."""
    clipped = np.minimum(np.maximum(params + move, low), high)
    shares = np.where(clipped != params + move, (clipped - params) / move, 1)
    shortened = np.minimum(np.maximum(params + shares.min() * move, low), high)
    return clipped, np.where(shares == shares.min(), clipped, shortened)


def is_too_flat(
    gain: Any, expected: Any, cost: Any, rounding: Any, within: Tolerances = DOUBLE
) -> Any:
    """Whether the cost cannot judge a step. Its gradient may still have digits to give."""
    noise = within.noise * abs(cost) + 10 * rounding * abs(cost) ** 0.5
    return (expected < noise) & (abs(gain) < noise)


def is_accepted(ratio: Any) -> Any:
    """`ratio` is a step's gain over the gain that was expected."""
    return ratio > 1e-4


def next_radius(radius: Any, length: Any, ratio: Any) -> Any:
    grown = choose((ratio > 0.75) & (2 * length > radius), 2 * length, radius)
    return choose(ratio < 0.25, length * choose(ratio > -1, 0.5, 0.25), grown)


def is_settled(
    decrement: Any, cost: Any, rounding: Any, rows: Any, within: Tolerances = DOUBLE
) -> Any:
    return decrement <= within.settled * abs(cost) + rounding * rounding / rows


def is_near(decrement: Any, cost: Any, within: Tolerances = DOUBLE) -> Any:
    """A fit that is near has converged once its undamped step `keeps_digits`."""
    return decrement <= within.near * abs(cost)


def keeps_digits(params: Any, move: Any, within: Tolerances = DOUBLE) -> Any:
    return (abs(move) <= within.digits * abs(params)).all()


def is_only_rounding(decrement: Any, rounding: Any) -> Any:
    """After a step that failed: whether a shorter one is not worth trying."""
    return decrement < 100 * rounding * rounding


def is_negligible(
    params: Any, end: Any, expected: Any, damped: Any, cost: Any, within: Tolerances = DOUBLE
) -> Any:
    pointless = choose(expected > within.settled * abs(cost) / 100, False, damped)
    return choose(any_of(abs(end - params) > 9 * within.epsilon * abs(params)), pointless, True)


def gains(before: Any, after: Any, rounding: Any, within: Tolerances = DOUBLE) -> Any:
    """Whether the cost has fallen by more than rounding explains."""
    size = abs(before)
    return before - after > within.gain * size + 10 * rounding * (size**0.5 + rounding)


def is_a_plateau(earlier: Any, cost: Any, baseline: Any) -> Any:
    """For networks: whether little was gained beside the cost, or beside that of a constant."""
    return earlier - cost <= 1e-3 * abs(cost) + 1e-6 * baseline
