"""Gradient descent on any function."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_numbers
from catenary.errors import ConvergenceWarning, DataError, DivergenceError, SizeError
from catenary.graph.primitives import Array
from catenary.models.term import real, whole

_RUNAWAY = 1e6  # times the size of the start and of the first change


@dataclass(frozen=True)
class Descent:
    """Where a descent ended, after how many updates, and why."""

    params: Array
    steps: int
    status: Literal["converged", "limit", "stopped"]


def descend(
    gradient: Callable[[Array], ArrayLike],
    start: ArrayLike,
    rate: float | Callable[[int], float],
    steps: int | None = None,
    tolerance: float | None = None,
    stop: Callable[[int, Array], object] | None = None,
) -> Descent:
    """Repeat `v ← v - rate * gradient(v)`. `rate` may be a function of the step, counted from 0.

    It ends after `steps` updates, once the largest change is under `tolerance`, or when
    `stop(updates so far, v)` is true. `steps` is 1,000 by default, or 100,000 with one of the
    other two.

    >>> descend(lambda v: 2 * (v - 3), [0.0], rate=0.25, tolerance=1e-3)
    Descent(params=array([2.99926758]), steps=12, status='converged')
    """
    default = 1000 if tolerance is None and stop is None else 100_000
    limit = default if steps is None else whole("steps", steps, 0)
    enough = 0 if tolerance is None else real("tolerance", tolerance, 0, ends="(]")
    params = as_numbers(start, "start").astype(float)
    if not np.isfinite(params).all():
        raise DataError("start must be finite. Replace its NaN or infinity.")
    scale, change = max(np.abs(params).max(initial=0), 1), 0.0
    for step in range(limit):
        with np.errstate(over="ignore", invalid="ignore"):
            direction = as_numbers(gradient(params.copy()), "The gradient")
            if direction.shape != params.shape:
                raise SizeError(
                    f"The gradient has shape {direction.shape}, but start has {params.shape}."
                )
            following = params - real("rate", rate(step) if callable(rate) else rate, 0) * direction
            change = np.abs(following - params).max(initial=0)
        if not np.isfinite(change):
            raise _diverged(step + 1)
        params, scale = following, scale if step else max(scale, change)
        if change < enough:
            return Descent(params, step + 1, "converged")
        if stop is not None and stop(step + 1, params.copy()):
            return Descent(params, step + 1, "stopped")
    if change > _RUNAWAY * scale:
        raise _diverged(limit)
    if tolerance is not None:
        message = (
            f"Descent stopped at its limit of {limit} steps, still changing by {change:.3g}. "
            "Allow more steps, or change the rate."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Descent(params, limit, "limit")


def _diverged(steps: int) -> DivergenceError:
    return DivergenceError(f"Descent diverged within {steps} steps. Use a smaller rate.")
