"""The place and the size of a few parameters in any units, found from the gradient alone."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from catenary.algebra.objective import Objective, row_costs, row_gradients
from catenary.graph.primitives import Array

_STEPS = 400  # doubling or halving, they cross the range of floats that data have


def minimized(objective: Objective, free: Array, guesses: Iterable[float]) -> Array:
    """The best values for the `free` parameters, from the first guess at which the cost feels them.

    Each goes by the sign of its gradient, with a step of its own that doubles and halves (Riedmiller
    and Braun, 1993). That has no unit, crosses kinks, and keeps a mixture's components alike.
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
        if math.isfinite(value + after.sum()):
            gradient = after
        else:
            params, steps, before = good, steps / 4, 0 * before
    return np.asarray(params)


def scales(objective: Objective, params: Array, groups: Iterable[Array]) -> tuple[Array, Array]:
    """For each parameter, twice the move that changes the rows' gradients by half their size.

    For a mean that is the deviation, and for a rate about the reciprocal of the time. The second
    array has the change in the cost that goes with it. Both are 0 where the cost feels no move.
    The positions in a group move together, so they should have no outputs in common.
    """

    def gradients(params: Array) -> Array:
        return objective.run(row_gradients, params)[0]

    here, found = gradients(params), np.zeros(len(params))
    sizes = np.sqrt(np.mean(here**2, axis=0))
    for group in groups:
        group = group[(sizes[group] > 0) & (sizes[group] < math.inf)]
        move, low, high = np.ones(len(group)), np.zeros(len(group)), np.full(len(group), math.inf)
        for trial in range(120 if len(group) else 0):
            moved = params.copy()
            moved[group] += move
            changes = (gradients(moved) - here)[:, group]
            ratio = np.nan_to_num(2 * np.sqrt(np.mean(changes**2, axis=0)) / sizes[group], nan=1e9)
            low, high = np.where(ratio < 1, move, low), np.where(ratio < 1, high, move)
            if (settled := (abs(ratio - 1) < 1e-9) | (high < low * (1 + 1e-9))).all():
                break
            # In proportion where the response is linear, and else by halving the bracket.
            guess, middle = move / np.clip(ratio, 1e-9, 1e9), np.sqrt(low * high)
            halves = (trial % 2 == 1) | (guess <= low) | (guess >= high)
            guess = np.where(halves & (middle > 0) & (middle < math.inf), middle, guess)
            guess = np.where(low == 0, np.minimum(guess, move / 2 ** (trial // 2)), guess)
            move = np.where(settled, move, guess)
        found[group] = (
            np.where(high < math.inf, 2 * move, 2 * move * (abs(ratio - 1) < 1e-9))
            if len(group)
            else 0
        )
        if len(group) == 1 and found[group] < 1 and _is_idle(objective, params, group):
            found[group] = 0
    return found, np.where(found > 0, found * sizes, 0)


def _is_idle(objective: Objective, params: Array, group: Array) -> bool:
    """As the weights of a mixture are while its components are alike. Their gradient is noise."""
    moved = params.copy()
    moved[group] += 1
    before, after = (objective.run(row_costs, x)[0] for x in (params, moved))
    return bool((abs(after - before) <= 1e-11 * abs(before).max()).all())
