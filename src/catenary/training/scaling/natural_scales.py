"""The place and the size of a few parameters in any units, found from the gradient alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import representative
from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.training.objective import Objective, row_costs, row_gradients
from catenary.training.units import Units

_STEPS = 400  # doubling or halving, they cross the range of floats that data have
ONE_BY_ONE = 64  # parameters, up to which each is given its scale apart


def on_a_sample(objective: Objective, model: Model, sample: Examples | None = None) -> Objective:
    """The objective's cost of another model, on a few rows."""
    sample, weights = sample or representative(objective.examples), objective.target_weights
    # NumPy takes a loop step by step, and the searches make hundreds of calls.
    engine = objective.engine if model.signal_stages else "numpy"
    found = Objective(model, objective.cost, 0.0, sample, FLOAT64, Units(), weights, engine, 1)
    return replace(found, calls=_STEPS)


def minimized(objective: Objective, free: Array, guesses: Iterable[float]) -> Array:
    """The best values for the `free` parameters, from the first guess at which they matter.

    Each goes by the sign of its gradient, with a step of its own that grows and shrinks (Rprop, by
    Riedmiller and Braun). That has no unit, crosses kinks, and keeps a mixture's components alike.
    """
    for guess in (*guesses, 0.0):
        params = free * guess
        value, gradient = objective.value_and_gradient(params)
        if math.isfinite(value + gradient.sum()) and gradient[free].any():
            break
    steps, before, good = free * (abs(guess) / 8 or 1.0), np.zeros(len(free)), params
    growth = np.full(len(free), 2.0)
    for _ in range(_STEPS):
        signs = np.sign(gradient) * free
        turns = signs * before
        growth = np.where(turns < 0, 1.2, np.minimum(growth * 1.05, 2))
        steps = steps * np.where(turns < 0, 0.4, np.where(turns > 0, growth, 1))
        before = signs * (turns >= 0)
        if (abs(steps * signs) <= 1e-15 * abs(params)).all():
            break
        good, params = params, params - before * steps
        value, after = objective.value_and_gradient(params)
        if math.isfinite(value + after.sum()) and after.any():
            gradient = after
        else:  # out of the domain, or into a dead zone
            params, steps, before = good, steps / 4, 0 * before
    return np.asarray(params)


def scales(objective: Objective, params: Array, groups: Iterable[Array]) -> tuple[Array, Array]:
    """For each parameter, twice the move that changes the rows' gradients by half their size.

    For a mean that is the deviation, and for a rate about the reciprocal of the time. The second
    array has the change in the cost that goes with it. Both are 0 where no move changes the cost.
    The positions in a group move together, so they should have no outputs in common.
    """
    (here,), found = objective.run(row_gradients, params), np.zeros(len(params))
    sizes = np.sqrt(np.mean(here**2, axis=0))

    def ratios(group: Array, move: Array) -> Array:
        changes = objective.run(row_gradients, _moved(params, group, move))[0] - here
        changed = np.sqrt(np.mean(changes[:, group] ** 2, axis=0))
        return np.asarray(np.nan_to_num(2 * changed / sizes[group], nan=math.inf))

    for group in groups:
        if len(group := group[(sizes[group] > 0) & (sizes[group] < math.inf)]):
            found[group] = 2 * _where_it_is_one(functools.partial(ratios, group), len(group))
        if len(group) == 1 and found[group] < 1 and _is_idle(objective, params, group):
            found[group] = 0
    return found, np.where(found > 0, found * sizes, 0)


def _where_it_is_one(rising: Callable[[Array], Array], count: int) -> Array:
    """For each of `count` functions that rise from 0, where it reaches 1, or 0 if it never does."""
    x, low, high = np.ones(count), np.zeros(count), np.full(count, math.inf)
    for trial in range(120):
        y = rising(x)
        low, high = np.where(y < 1, x, low), np.where(y < 1, high, x)
        if (found := (abs(y - 1) < 1e-9) | (high < low * (1 + 1e-9))).all():
            break
        # A step in proportion is exact where the function is linear. Elsewhere, halve the bracket.
        guess, middle = x / np.clip(y, 1e-9, 1e9), np.sqrt(low * high)
        guess = np.where(low == 0, np.minimum(guess, x / 2 ** (trial // 2)), guess)
        halves = (
            ((trial % 2 == 1) | (guess <= low) | (guess >= high)) & (low > 0) & (high < math.inf)
        )
        x = np.where(found, x, np.where(halves, middle, guess))
    return np.where(found | (high < math.inf), x, 0)


def _moved(params: Array, group: Array, move: Array | float) -> Array:
    moved = params.copy()
    moved[group] += move
    return moved


def _is_idle(objective: Objective, params: Array, group: Array) -> bool:
    """As the weights of a mixture are while its components are alike. Their gradient is noise."""
    before, after = (objective.run(row_costs, x)[0] for x in (params, _moved(params, group, 1)))
    return bool((abs(after - before) <= 1e-11 * abs(before).max()).all())
