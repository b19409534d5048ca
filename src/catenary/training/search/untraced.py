"""The search for a Python function's starts, which can try only one candidate at a time."""

from __future__ import annotations

import itertools

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.search.candidates import Scales
from catenary.training.second_order.solver import searched

_DRAWN, _ITERATED, _ROUNDS = 600, 12, 4


def lowest_minimum(
    objective: Objective, scales: Scales, start: Array, seed: int, kept: Array
) -> Array:
    rng, ends = np.random.default_rng(seed), [start]
    for number in range(_ROUNDS):
        (drawn,) = scales.drawn(rng, _DRAWN, start[None], np.zeros(scales.present.shape))
        if number:
            drawn = np.where(rng.random(drawn.shape) < 0.6, ends[0], drawn)
        drawn = np.where(kept, start, drawn)
        linear = _linear_positions(objective, drawn[:40]) & ~kept
        costs, solved = zip(*(_with_heights(objective, x, linear) for x in drawn), strict=True)
        ends += [_ended(objective, solved[k]) for k in np.argsort(costs)[:_ITERATED]]
        ends.sort(key=lambda x: np.nan_to_num(objective.value(x), nan=np.inf))
    best, outputs = ends[0], _errors(objective, ends[0])
    for k in np.flatnonzero(best < 0):  # as a width may be
        flipped = np.where(np.arange(len(best)) == k, -best, best)
        same = np.allclose(_errors(objective, _bounded(objective, flipped)), outputs, 1e-12, 0)
        best = _bounded(objective, flipped) if same and not kept[k] else best
    return best


def _bounded(objective: Objective, params: Array) -> Array:
    limits = objective.limits
    return params if limits is None else np.clip(params, limits.low, limits.high)


def _errors(objective: Objective, params: Array) -> Array:
    """NaN where the function fails, as it may well do for a candidate that makes no sense."""
    try:
        weights, errors = objective.run(curvature.residuals, params)
    except (ArithmeticError, ValueError):
        return np.full(objective.examples.Y.size, np.nan)
    return np.where(weights > 0, errors * np.sqrt(weights), 0).ravel()


def _linear_positions(objective: Objective, probes: Array) -> Array:
    """Those along which, all together, the second differences vanish wherever the first do not."""
    linear = np.zeros(probes.shape[1], bool)

    def is_straight(probe: Array, moved: Array) -> bool | None:
        points = (_bounded(objective, probe * (1 + moved * k)) for k in range(3))
        first, second, third = (_errors(objective, x) for x in points)
        if not abs(third - first).max() > 1e-4 * abs(first).max():
            return None
        return bool(abs(first - 2 * second + third).max() < 1e-9 * abs(third - first).max())

    for k in np.flatnonzero(free_positions(objective.model)):
        tried = linear | (np.arange(len(linear)) == k)
        alone = (x for x in probes if is_straight(x, tried & ~linear) is not None)
        verdicts = [is_straight(x, tried) for x in itertools.islice(alone, 3)]
        linear = tried if verdicts and all(verdicts) else linear
    return linear


def _with_heights(objective: Objective, params: Array, linear: Array) -> tuple[float, Array]:
    """The sum of squares with the linear parameters solved for, and the parameters."""
    base = _bounded(objective, np.where(linear, 0, params))
    errors, size = _errors(objective, base), np.nanmax(abs(objective.examples.Y)) or 1.0
    moves = np.eye(len(base))[linear] * size
    columns = np.array([_errors(objective, base + x) - errors for x in moves]).reshape(
        -1, len(errors)
    )
    lengths = np.linalg.norm(columns, axis=1)
    if not np.isfinite(errors @ errors + lengths.sum()):
        return np.inf, params
    lengths = np.where(lengths > 0, lengths, 1)
    shares = np.linalg.lstsq((columns / lengths[:, None]).T, -errors)[0] / lengths
    errors = errors + shares @ columns
    return float(errors @ errors), _bounded(objective, base + shares @ moves)


def _ended(objective: Objective, start: Array) -> Array:
    try:
        return searched(objective, start, 30, explores=False)[0]
    except (ArithmeticError, ValueError):
        return start
