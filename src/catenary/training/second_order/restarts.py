"""Better places from which a curve's search can go on: off a saddle, or at the right height."""

from __future__ import annotations

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.linearity import linear_positions
from catenary.training.objective import Objective
from catenary.training.quadratic import first_form
from catenary.training.second_order.trust_region import Region

_SIZES = 10.0 ** np.arange(-15, 16)  # tried for a parameter whose unit nothing reveals


def _bounded(objective: Objective, params: Array) -> Array:
    limits = objective.limits
    return params if limits is None else np.clip(params, limits.low, limits.high)


def _region(objective: Objective, params: Array) -> Region | None:
    params, limits = _bounded(objective, params), objective.limits
    quadratic = first_form(objective)(objective, params)
    if not quadratic.is_finite:
        return None
    return Region(quadratic, params, quadratic.unit_scale, limits)


def off_the_saddle(objective: Objective, region: Region) -> list[Array]:
    """Points nearby at which the data see more of the parameters than in `region`.

    Zeros that multiply each other, and terms that start alike, have no gradient to part them.
    """
    params, quadratic, (directions, _, _, resolved) = (
        region.params,
        region.quadratic,
        region.spectrum,
    )
    free = np.zeros(len(params), bool)
    free[region.free] = True
    if (asleep := free & (quadratic.norms == 0)).any() and not params[asleep].any():
        points = [np.where(asleep, size, params) for size in (*_SIZES, *-_SIZES)]
        points = [with_linear_parameters_solved(objective, x) for x in points]
    else:
        hidden, move = directions[~resolved], np.zeros(len(params))
        # Each parameter alone would move the outputs by about as much as the residuals.
        move[free] = np.cos(np.arange(len(hidden))) @ hidden * np.sqrt(abs(quadratic.cost))
        points = [params + move / region.scale * (quadratic.norms > 0)]
    around = [x for x in (_region(objective, point) for point in points) if x is not None]
    better = [x for x in around if x.spectrum.resolved.sum() > resolved.sum()]
    # The margin is for the digits that the difference loses.
    better.sort(key=lambda x: x.quadratic.cost + 1e-9 * abs(x.quadratic.cost) - x.decrement)
    return [x.params for x in better[:2]]


def with_linear_parameters_solved(objective: Objective, start: Array) -> Array:
    """`start`, after Newton's step in its amplitudes and offsets alone."""
    linear, region = linear_positions(objective.model), _region(objective, start)
    if region is None or not linear.any():
        return start
    linear = linear & (region.quadratic.norms > 0)
    directions, curvatures, derivatives, _ = region.quadratic.spectrum(linear, region.scale)
    params = start.copy()
    params[linear] -= (derivatives / curvatures) @ directions / region.scale[linear]
    return _bounded(objective, params)
