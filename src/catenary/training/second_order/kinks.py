"""Descent to a minimum that lies on kinks, where Gauss-Newton steps and SciPy's line search stall.

BFGS with a weak Wolfe line search follows the kinks down (Lewis and Overton, 2013).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from catenary.graph.primitives import Array
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.quadratic import output_axes
from catenary.training.second_order.trust_region import free_positions

_TRIALS = 120  # in a line search: enough halvings or doublings for any unit
_WINDOW, _LITTLE = 20, 1e-12  # it ends when this many steps gain less than this share of the cost


@np.errstate(all="ignore")
def descended(objective: Objective, start: Array) -> Array:
    """Parameters whose cost is no higher. It works in the outputs' own metric, so has no units."""
    limits, gradient = objective.limits, objective.value_and_gradient(start)[1]
    free = np.arange(len(start))[free_positions(start, -gradient, limits)]
    axes = output_axes(objective, start, free)

    def bounded(x: Array) -> Array:
        params: Array = start + axes @ x
        return params if limits is None else np.clip(params, limits.low, limits.high)

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        value, gradient = objective.value_and_gradient(params := bounded(x))
        return value, np.where(params == start + axes @ x, gradient, 0)[free] @ axes[free]

    end = bounded(_bfgs(value_and_gradient, _beside_the_kinks(value_and_gradient, axes.shape[1])))
    return end if objective.value(end) < objective.value(start) else start


def _beside_the_kinks(function: Callable[[Array], tuple[float, Array]], count: int) -> Array:
    """A point a little uphill from 0. On a kink itself, the gradient shows no way down."""
    x: Array = np.cos(np.arange(count) + 1.0)
    value = function(np.zeros(count))[0]
    for _ in range(_TRIALS):
        change = abs(function(x)[0] - value) / abs(value or 1e-300)
        if 1e-6 < change < 1e-3:
            break
        x = x * (10 if change <= 1e-6 else 0.1)
    return x


@np.errstate(all="ignore")
def is_cornered(objective: Objective, params: Array) -> bool:
    """Whether the way downhill leaves the model's domain at once."""
    gradient, limits = objective.value_and_gradient(params)[1], objective.limits
    free = np.arange(len(params))[free_positions(params, -gradient, limits)]
    norms = curvature.sensitivities(objective, params)[free]
    size, moved = 1e-6 * np.linalg.norm(norms * params[free]), params.copy()
    moved[free] -= np.where(norms > 0, np.sign(gradient[free]) * size / norms, 0)
    moved = moved if limits is None else np.clip(moved, limits.low, limits.high)
    return math.isnan(objective.value(moved))


def _bfgs(function: Callable[[Array], tuple[float, Array]], x: Array) -> Array:
    value, gradient = function(x)
    count, inverse = len(x), np.eye(len(x)) * np.sqrt((x @ x) / (gradient @ gradient))
    values, window = [value], _WINDOW + 2 * count
    for _ in range(200 * count):
        direction = -inverse @ gradient
        length, value, after = _line_search(function, x, direction, value, gradient)
        step, change = length * direction, after - gradient
        x, gradient = x + step, after
        values.append(value)
        level = len(values) > window and values[-window] - value <= _LITTLE * abs(value)
        if level or not (curvature := step @ change) > 0:
            break
        turned = inverse @ change / curvature
        inverse += np.outer(step, step * (1 + change @ turned) / curvature - turned)
        inverse -= np.outer(turned, step)
    return x


def _line_search(
    function: Callable[[Array], tuple[float, Array]],
    x: Array,
    direction: Array,
    value: float,
    gradient: Array,
) -> tuple[float, float, Array]:
    """A length that meets the weak Wolfe conditions, with the value and gradient there."""
    derivative, best = gradient @ direction, (0.0, value, gradient)
    length, too_long = 1.0, math.inf
    for _ in range(_TRIALS if derivative < 0 else 0):
        reached, after = function(x + length * direction)
        if reached <= value + 1e-4 * length * derivative and np.isfinite(after).all():
            best = length, reached, after
            if after @ direction >= 0.5 * derivative:
                break
        else:
            too_long = length
        if (too_long - best[0]) * -derivative < 1e-16 * abs(value):
            break
        length = 4 * length if too_long == math.inf else (best[0] + too_long) / 2
    return best
